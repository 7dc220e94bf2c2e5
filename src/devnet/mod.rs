//! A small scriptable chain and orderbook over real HTTP.
