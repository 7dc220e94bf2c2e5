//! Why a request failed. The message names the method, the endpoint and what the operator can do.

use std::{fmt, sync::Arc};

use crate::domain::ids::BlockNumber;

/// The kinds of failure, distinguished by how we should react.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// We are sending too fast. Wait, then send the same request again.
    RateLimited,
    /// The plan's quota is used up. Neither waiting nor splitting helps.
    Quota,
    /// The endpoint caps the span of `eth_getLogs`, at this many blocks if it says so.
    RangeTooWide(Option<u64>),
    /// The answer would be too large.
    TooManyResults {
        /// The number of blocks that would fit.
        fitting: Option<u64>,
        /// A limit that the error message names. It may count logs, bytes or blocks.
        named: Option<u64>,
    },
    TooManyTopics,
    BatchTooLarge(Option<u64>),
    /// The node does not have the block: it is behind, or the block was reorged.
    NotYet,
    /// The node has pruned the data. Holds the block where its logs begin, if that is known.
    Pruned(Option<BlockNumber>),
    /// The call ran out of gas or reverted as a whole, as it would on any node.
    Execution,
    /// We or the node gave up waiting. This says nothing about the data that was requested.
    TimedOut,
    /// No connection, or an error page.
    Unreachable,
    Unreadable,
    /// A list of logs is truncated, and the rest cannot be fetched.
    CutShort,
    WrongChain,
    Other,
}

impl Cause {
    /// Whether the failure could mean either an unhealthy server or a limit that the server does not name.
    pub fn is_vague(self) -> bool {
        matches!(self, Self::TimedOut | Self::Unreachable | Self::Other)
    }

    /// Whether retrying soon is unlikely to help.
    pub fn is_lasting(self) -> bool {
        matches!(self, Self::Quota | Self::Pruned(_) | Self::CutShort | Self::WrongChain)
    }

    fn cure(self) -> &'static str {
        match self {
            Self::RateLimited => "Raise the plan's rate limit, or add another URL",
            Self::Quota => "Raise the plan's quota, or add another URL",
            Self::RangeTooWide(_) | Self::TooManyResults { .. } | Self::TooManyTopics | Self::BatchTooLarge(_) => {
                "Raise the node's limit, or add another URL"
            }
            Self::NotYet => "If the node is behind, let it catch up or take it out of its balancer, or add another URL",
            Self::Pruned(_) => "Add the URL of a node that is not pruned",
            Self::Execution => "Raise the node's gas cap for calls, or add another URL",
            Self::TimedOut | Self::Unreachable | Self::Other => "Check the node and its URL, or add another URL",
            Self::Unreadable => "Check what stands in front of the node, or add another URL",
            Self::CutShort => "Lift the node's cap on logs, let it answer eth_getBlockReceipts, or add another URL",
            Self::WrongChain => "Point it at a node of the right chain",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Origin {
    pub method: &'static str,
    /// The endpoint's number, from 1.
    pub endpoint: usize,
    /// The setting that lists the endpoint.
    pub variable: Arc<str>,
}

#[derive(Clone, Debug, thiserror::Error)]
pub struct RpcError {
    pub cause: Cause,
    /// `None` if no single request failed, but the responses to several contradict each other.
    pub origin: Option<Origin>,
    /// The message, with secrets removed.
    pub(in crate::rpc) message: String,
}

impl RpcError {
    pub fn new(cause: Cause, message: impl Into<String>) -> Self {
        Self { cause, origin: None, message: message.into() }
    }

    pub fn not_yet(why: &str) -> Self {
        Self::new(Cause::NotYet, why)
    }
}

impl fmt::Display for RpcError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(Origin { method, endpoint, variable }) = &self.origin else { return f.write_str(&self.message) };
        let message = self.message.trim_end_matches(['.', ' ']);
        write!(f, "{method} failed on endpoint {endpoint} of {variable}: {message}. {}", self.cause.cure())
    }
}
