//! Reads the first bytes of many contracts' code in one `eth_call`, by running a small program as creation code.

use alloy::primitives::{Address, Bytes};

use crate::{
    domain::chain::blocks::Block,
    net::Lane,
    rpc::{Call, Cause, Endpoint, Routing, Rpc, RpcError, transport::wire::CALL},
};

/// This much of a minimal proxy's code includes the address of its implementation.
const START_BYTES: usize = 32;
/// Creation code may return at most 24,576 bytes, and 750 contracts need 24,001.
const MOST_AT_ONCE: usize = 750;
/// For fewer contracts we use `eth_getCode`, because the saving is small and a node may refuse creation code.
const FEWEST_AT_ONCE: usize = 3;
const PLAIN_AT_ONCE: usize = 100;

const PUSH1: u8 = 0x60;
const PUSH2: u8 = 0x61;
const PUSH20: u8 = 0x73;
const EXTCODECOPY: u8 = 0x3c;
const RETURN: u8 = 0xf3;

/// Builds creation code that returns a zero byte, followed by the first bytes of each address's code. The zero is there
/// because the EVM refuses returned code that begins with 0xef. The program uses only opcodes that every chain has.
fn program(addresses: &[Address]) -> Bytes {
    let end_of = |count: usize| ((1 + START_BYTES * count) as u16).to_be_bytes();
    let mut code = Vec::new();
    for (index, address) in addresses.iter().enumerate() {
        code.extend([PUSH1, START_BYTES as u8, PUSH1, 0, PUSH2].into_iter().chain(end_of(index)));
        code.extend([PUSH20].into_iter().chain(address.into_array()).chain([EXTCODECOPY]));
    }
    code.extend([PUSH2].into_iter().chain(end_of(addresses.len())).chain([PUSH1, 0, RETURN]));
    code.into()
}

impl Rpc {
    /// Reads at least the first 32 bytes of the code of contracts that are known to exist. `pin` gives the block to
    /// read at. It is called again for each request, because a node keeps only recent states.
    pub async fn code_starts(
        &self,
        lane: Lane,
        pin: impl Fn() -> Block,
        mut addresses: &[Address],
    ) -> Result<Vec<Bytes>, RpcError> {
        let mut codes = Vec::with_capacity(addresses.len());
        while !addresses.is_empty() {
            let (at, first) = (pin(), |most: usize| &addresses[..most.min(addresses.len())]);
            let route = Routing { needs: at.number, ..Routing::new(lane) };
            let found = match self.starts_in_one_call(route, at, first(MOST_AT_ONCE)).await {
                Some(found) => found,
                None => {
                    let calls =
                        Vec::from_iter(first(PLAIN_AT_ONCE).iter().map(|address| Call::code(*address, at.hash)));
                    self.many::<Bytes>(route, &calls).await?
                }
            };
            addresses = &addresses[found.len()..];
            codes.extend(found);
        }
        if codes.iter().any(|code| code.is_empty()) {
            return Err(self.blame(
                "eth_getCode",
                Cause::NotYet,
                "it shows no code for a contract that has just answered",
            ));
        }
        Ok(codes)
    }

    /// Returns `None` if the caller must fall back to `eth_getCode`. If the endpoint refuses creation code, we remember
    /// that and don't count it as a failure.
    async fn starts_in_one_call(&self, route: Routing, at: Block, addresses: &[Address]) -> Option<Vec<Bytes>> {
        if addresses.len() < FEWEST_AT_ONCE || !self.preferred().state().limits.runs_creation_code {
            return None;
        }
        let call = Call::creation(program(addresses), at.hash);
        let request = async |endpoint: &Endpoint, failures| {
            let answer = self.ask::<Bytes>(endpoint, route.lane, &call, failures).await;
            let answer = answer.and_then(|answer| match answer.len() == 1 + START_BYTES * addresses.len() {
                true => Ok(answer),
                false => Err(endpoint.error(CALL, Cause::Unreadable, "its answer is unreadable")),
            });
            match answer {
                Err(error) if error.cause == Cause::RateLimited || failures == 0 && is_transient(error.cause) => {
                    Err(error)
                }
                Err(_) => {
                    endpoint.state().limits.runs_creation_code = false;
                    Ok(None)
                }
                Ok(answer) => Ok(Some(answer)),
            }
        };
        let answer = self.send(route, 1, request).await.ok()??;
        let start = |word: &[u8]| if word == [0; START_BYTES] { Bytes::new() } else { Bytes::copy_from_slice(word) };
        Some(answer[1..].chunks(START_BYTES).map(start).collect())
    }
}

fn is_transient(cause: Cause) -> bool {
    matches!(cause, Cause::NotYet | Cause::TimedOut | Cause::Unreachable)
}
