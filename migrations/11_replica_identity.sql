-- Under a publication, Postgres refuses to delete from a table without a key unless it has this.
alter table chain_fault replica identity full;
