//! The newest block, and the newest final one.

use futures_util::future::join_all;

use super::{Call, Endpoint, Header, Route, Rpc, RpcError};
use crate::{
    domain::ids::BlockNumber,
    net::{Lane, pulse},
};

impl Rpc {
    /// With `suspect_frozen`, every endpoint is asked, and those that are behind lose their place.
    pub async fn latest(&self, suspect_frozen: bool) -> Result<Header, RpcError> {
        if suspect_frozen && self.endpoints.len() > 1 {
            let answers = join_all(self.endpoints.iter().map(|endpoint| self.latest_of(endpoint, 0))).await;
            let height = |answer: &Result<Header, RpcError>| answer.as_ref().ok().map(|header| header.block().number);
            let best = answers.iter().map(height).max().flatten();
            for (endpoint, answer) in self.endpoints.iter().zip(&answers) {
                if height(answer) < best.map(|best| best.minus(1)) {
                    endpoint.failed(true);
                } else if answer.is_ok() {
                    endpoint.learnt().resting_until = tokio::time::Instant::now();
                }
            }
        }
        let mut failures = 0;
        loop {
            let endpoint = self.pick(false);
            match self.latest_of(endpoint, failures).await {
                Ok(header) => return Ok(header),
                Err(error) => {
                    endpoint.failed(matches!(error, RpcError::WrongChain(_)));
                    failures += 1;
                    if failures as usize > self.endpoints.len() + 1 {
                        return Err(error);
                    }
                    pulse::waiting(tokio::time::sleep(std::time::Duration::from_millis(50))).await;
                }
            }
        }
    }

    pub(super) async fn latest_of(&self, endpoint: &Endpoint, failures: u32) -> Result<Header, RpcError> {
        let route = Route::new(Lane::Live, BlockNumber(0));
        let mut headers: Vec<Header> = self.ask(endpoint, route, &[Call::header("latest")], failures).await?;
        let header = headers.pop().ok_or_else(|| RpcError::not_yet("the answer is empty"))?;
        endpoint.learnt().head = header.block().number;
        Ok(header)
    }

    /// By the `finalized` tag, or by depth where a node refuses the tag.
    pub async fn finalized(&self, head: BlockNumber) -> BlockNumber {
        let by_depth = head.minus(self.config.finality_blocks);
        let route = Route::new(Lane::Backlog, BlockNumber(0));
        let tagged = self.ask::<Header>(self.pick(false), route, &[Call::header("finalized")], 0).await;
        let tagged = tagged.ok().and_then(|headers| Some(headers.first()?.block().number));
        tagged.filter(|number| *number > BlockNumber(0)).unwrap_or(by_depth).min(head)
    }
}
