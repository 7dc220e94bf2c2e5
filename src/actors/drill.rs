//! Failures on demand, for the tests of supervision.

use actix::Message;

/// Makes an actor fail for real, to test its supervision. Release builds do not have it.
#[derive(Clone, Copy, Message, serde::Deserialize)]
#[rtype(result = "()")]
#[serde(rename_all = "lowercase")]
pub enum Drill {
    Panic,
    Stop,
    Hang,
}
