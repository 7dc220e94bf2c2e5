-- With these the API stops a statement whose values outgrow a limit, before all are built. `cow_indexer.bytes` counts
-- until the transaction ends.
create function counted_bytes() returns bigint language sql stable
return coalesce(nullif(current_setting('cow_indexer.bytes', true), '')::bigint, 0);

create function count_bytes(total bigint, most bigint) returns boolean language plpgsql as $$
begin
    if total > most then
        raise program_limit_exceeded using message = format('over the limit on the size of values, which is %s bytes', most);
    end if;
    return set_config('cow_indexer.bytes', total::text, true) is not null;
end $$;

-- `before` is the count from before `value` was built, so what that has counted is not counted twice.
create function counted(before bigint, value anyelement, most bigint) returns anyelement language plpgsql as $$
declare
    is_within boolean := count_bytes(before + coalesce(octet_length(value::text), 0), most);
begin
    return value;
end $$;

-- Like `counted`, for a value that an aggregate gathers. As JSON it can be many times as long as it is as text.
create function gathered(before bigint, value anyelement, most bigint) returns anyelement language plpgsql as $$
declare
    is_within boolean := count_bytes(before + coalesce(octet_length(to_json(value)::text), 4), most);
begin
    return value;
end $$;

create function bounded(value anyelement, most bigint) returns anyelement language plpgsql stable as $$
begin
    return case when coalesce(octet_length(value::text), 0) <= most or count_bytes(most + 1, most) then value end;
end $$;

create function bounded_replace(value text, old text, new text, most bigint) returns text language plpgsql stable strict as $$
declare
    found bigint := (octet_length(value) - octet_length(replace(value, old, ''))) / greatest(octet_length(old), 1);
    size bigint := octet_length(value) + found * (octet_length(new) - octet_length(old));
begin
    return case when size <= most or count_bytes(size, most) then replace(value, old, new) end;
end $$;
