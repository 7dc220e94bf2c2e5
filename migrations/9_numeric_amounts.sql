-- Amounts that were text become numbers, so that they sort and compare as numbers.

-- A column cannot change its type under a view. So each view on these columns, a user's own too, is dropped and made
-- again with its owner, its options and its grants.
do $$
declare
    names text[];
    definitions text[];
begin
    with recursive dependent(relation, depth) as (
        select ev_class, 1
        from pg_depend join pg_rewrite r on (classid, objid) = ('pg_rewrite'::regclass, r.oid)
        join pg_attribute on (attrelid, attnum) = (refobjid, refobjsubid)
        where refobjid in ('part'::regclass, 'flash_loan_order'::regclass) and attname ~ '(sell|buy|fee)_amount'
          and atttypid = 'text'::regtype
        union
        select ev_class, depth + 1
        from dependent join pg_depend on (refclassid, refobjid) = ('pg_class'::regclass, relation)
        join pg_rewrite r on (classid, objid) = ('pg_rewrite'::regclass, r.oid)
        where ev_class <> relation
    )
    select array_agg(oid::regclass::text order by depth), array_agg(concat(
           format('create view %s %s as %s alter view %1$s owner to %4$s; comment on view %1$s is %5$L;',
                  oid::regclass, 'with (' || array_to_string(reloptions, ', ') || ')', pg_get_viewdef(oid),
                  relowner::regrole, obj_description(oid, 'pg_class')),
           (select string_agg(format('grant %s %s on %s to %s %s;', privilege_type, columns, c.oid::regclass,
                                     case grantee when 0 then 'public' else grantee::regrole::text end,
                                     case when is_grantable then 'with grant option' end), ' ')
            from (select null, relacl union all select format('(%I)', attname), attacl from pg_attribute where attrelid = c.oid)
                 as granted(columns, acl), aclexplode(acl)
            where grantee <> relowner)) order by depth)
    into names, definitions
    from (select relation, max(depth) as depth from dependent group by relation) d
    join pg_class c on c.oid = relation where relkind = 'v';

    execute 'drop view ' || array_to_string(names, ', ');

    alter table part
        alter sell_amount type numeric(78) using sell_amount::numeric,
        alter buy_amount type numeric(78) using buy_amount::numeric,
        alter fee_amount type numeric(78) using fee_amount::numeric;
    alter table flash_loan_order
        alter executed_sell_amount type numeric(78) using executed_sell_amount::numeric,
        alter executed_buy_amount type numeric(78) using executed_buy_amount::numeric,
        alter fee_amount type numeric(78) using fee_amount::numeric,
        alter sell_amount_intended type numeric(78) using sell_amount_intended::numeric,
        alter buy_amount_intended type numeric(78) using buy_amount_intended::numeric;

    for view in 1..cardinality(names) loop
        begin
            execute definitions[view];
        exception when others then
            raise 'the view % does not work with amounts that are numbers (%): drop it, and create it again afterwards',
                names[view], sqlerrm;
        end;
    end loop;
end $$;
