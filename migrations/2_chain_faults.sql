-- What keeps a chain from being ready, as its leader last said it, so that every process can tell.
create table chain_fault (
    chain_id integer not null,
    message text not null
);
create index on chain_fault (chain_id);
