//! Runs one event stream as an actor, so that a stream which hangs or panics is restarted alone.

use std::sync::Arc;

use actix::{Actor, Context, Handler, Message, ResponseActFuture, WrapFuture};

use super::{
    context::ChainContext,
    restarter::restartable,
    streams::{Batch, Stream},
};
use crate::{domain::facts::Facts, rpc::RpcError};

pub struct StreamActor {
    pub stream: &'static dyn Stream,
    pub context: Arc<ChainContext>,
}

restartable!(StreamActor);

impl Actor for StreamActor {
    type Context = Context<Self>;
}

#[derive(Message)]
#[rtype(result = "Result<Facts, RpcError>")]
pub struct Read(pub Arc<Batch>);

impl Handler<Read> for StreamActor {
    type Result = ResponseActFuture<Self, Result<Facts, RpcError>>;

    fn handle(&mut self, Read(batch): Read, _: &mut Context<Self>) -> Self::Result {
        let (stream, context) = (self.stream, self.context.clone());
        Box::pin(async move { stream.read(&context.reader, &batch).await }.into_actor(self))
    }
}
