//! Shares a process's connections out among its roles.

use std::collections::BTreeMap;

use super::Role;

/// One for `LISTEN`, and one for the lock on webhooks.
const DEDICATED: usize = 2;

#[derive(Debug, thiserror::Error)]
#[error(
    "DATABASE_MAX_CONNECTIONS is {allowed}, and this process needs at least {needed}: \
     one for each chain that it indexes, and {} more", .needed - .chains
)]
pub struct TooFewConnections {
    allowed: usize,
    needed: usize,
    chains: usize,
}

/// The size of each role's pool, after reserving a connection for each chain's lock and the dedicated ones.
pub fn shares(allowed: usize, chains: usize) -> Result<BTreeMap<Role, usize>, TooFewConnections> {
    // Each role, with its weight and the most connections that it can use.
    let demands = [
        (Role::Api, 5, 16),
        (Role::Writer, 5, chains + 1),
        (Role::Indexer, 4, if chains == 0 { 1 } else { 2 * chains + 4 }),
        (Role::Sql, 2, 4),
        (Role::Feed, 1, 4),
    ];
    let needed = chains + DEDICATED + demands.len();
    let spare = allowed.checked_sub(needed).ok_or(TooFewConnections { allowed, needed, chains })?;
    let mut shares = BTreeMap::from(demands.map(|(role, ..)| (role, 1)));
    for _ in 0..spare {
        let wanting = demands.iter().filter(|(role, _, most)| shares[role] < *most);
        let Some((neediest, ..)) = wanting.min_by_key(|(role, weight, _)| 100 * shares[role] / weight) else { break };
        *shares.entry(*neediest).or_default() += 1;
    }
    Ok(shares)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_role_goes_without_and_the_sum_is_within_the_bound() {
        for (allowed, chains) in (0..120).flat_map(|allowed| (0..16).map(move |chains| (allowed, chains))) {
            let Ok(shares) = shares(allowed, chains) else {
                assert!(allowed < chains + 7);
                continue;
            };
            assert!(shares.values().all(|share| *share > 0));
            assert!(shares.values().sum::<usize>() + chains + DEDICATED <= allowed);
        }
    }

    #[test]
    fn twelve_chains_leave_the_api_about_half_of_the_pooled_connections() {
        let expected = [(Role::Writer, 4), (Role::Indexer, 4), (Role::Api, 5), (Role::Sql, 2), (Role::Feed, 1)];
        assert_eq!(shares(30, 12).unwrap(), expected.into());
    }
}
