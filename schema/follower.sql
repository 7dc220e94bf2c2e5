-- Blocks whose trades were fetched for only some owners. The follower fetches them again for all, in the background.
create table partial_trade_scan (
    chain_id integer primary key,
    blocks int8multirange not null
);
