-- Runs after each migration. A role that could read our internal tables, as for a dump, may read the new tables and
-- views too. Those of webhooks are left out, because they hold secrets.
do $$
declare
    heir record;
begin
    for heir in
        select added.oid::regclass as relation, case grantee when 0 then 'public' else grantee::regrole::text end as reader
        from pg_class added, pg_class known, aclexplode(known.relacl)
        where known.oid = 'chain_state'::regclass and privilege_type = 'SELECT' and grantee <> known.relowner
          and added.relnamespace = known.relnamespace and added.relkind in ('r', 'v') and added.relname not like 'webhook%'
          and added.relname <> all (current_setting('cow_indexer.relations_before')::name[])
    loop
        execute format('grant select on %s to %s', heir.relation, heir.reader);
    end loop;
end $$;
