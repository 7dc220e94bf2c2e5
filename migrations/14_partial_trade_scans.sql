-- Blocks whose trades were fetched for only some owners. The follower fetches them again for all, in the background.
create table partial_trade_scan (
    chain_id integer primary key,
    blocks int8multirange not null
);

-- Earlier scans named the owners of as many generators as fit in a request.
-- That is usually 1,000, but some providers allow fewer.
insert into partial_trade_scan
select chain_id, blocks from coverage
where source = 'trades' and (select count(*) from generator_state where chain_id = coverage.chain_id) > 100;
