-- Like `counted`, for a value that an aggregate gathers. As JSON it can be many times as long as it is as text.
create function gathered(before bigint, value anyelement, most bigint) returns anyelement language plpgsql as $$
declare
    is_within boolean := count_bytes(before + coalesce(octet_length(to_json(value)::text), 4), most);
begin
    return value;
end $$;

create or replace function bounded(value anyelement, most bigint) returns anyelement language plpgsql stable as $$
begin
    return case when coalesce(octet_length(value::text), 0) <= most or count_bytes(most + 1, most) then value end;
end $$;
