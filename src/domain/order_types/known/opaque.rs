//! Types that we can name but whose input we do not decode.

use crate::domain::order_types::Definition;

inventory::submit!(Definition::opaque("CurveCowSwapBurner", 8));
inventory::submit!(Definition::opaque("BalancerCowSwapFeeBurner", 9));
// An AMM posts orders all day long, so its history is vast.
inventory::submit!(Definition { reads_history: false, ..Definition::opaque("CowAmmConstantProduct", 10) });
