//! The queries and subscriptions of one socket.

use std::sync::Arc;

use async_graphql::{Executor, Name, Request, Response, Value, parser::types::OperationType};
use async_graphql_value::RAW_VALUE_TOKEN;
use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use parking_lot::Mutex;
use tokio::{
    sync::{Semaphore, mpsc},
    task::JoinSet,
};

use crate::api::{
    Api,
    clients::Client,
    graphql::{
        error::Failure,
        execute::{Data, GraphqlResponse, execute},
        subscription::Subscription,
    },
    limits,
    load::MemoryPermit,
};

type Reply = Result<(Response, Option<MemoryPermit>), Failure>;

/// Data that belongs to the message that async-graphql has just produced, but that its types cannot carry.
#[derive(Default)]
pub struct Outgoing {
    _permit: Option<MemoryPermit>,
    /// Set if the message ends an operation that has failed.
    pub failure: Option<Failure>,
}

#[derive(Clone)]
pub struct Operations {
    api: Arc<Api>,
    client: Option<Client>,
    places: Arc<Semaphore>,
    /// Counts unanswered operations. async-graphql accepts requests faster than it sends their errors, so they could
    /// pile up.
    unfinished: Arc<Semaphore>,
    outgoing: Arc<Mutex<Outgoing>>,
}

/// Wraps the data as raw JSON, since a tree of values would take many times the memory.
fn reply(Data { json, errors, permit, .. }: Data) -> Reply {
    let mut response = Response::new(Value::Object([(Name::new(RAW_VALUE_TOKEN), Value::String(json))].into()));
    response.errors = errors;
    Ok((response, Some(permit)))
}

impl Operations {
    pub fn new(api: Arc<Api>, client: Option<Client>) -> Self {
        let [places, unfinished] =
            [limits::SUBSCRIPTIONS_PER_SOCKET, limits::UNANSWERED_PER_SOCKET].map(|most| Semaphore::new(most).into());
        Self { api, client, places, unfinished, outgoing: Arc::default() }
    }

    pub fn is_flooded(&self) -> bool {
        self.unfinished.available_permits() == 0
    }

    pub fn take_outgoing(&self) -> Outgoing {
        std::mem::take(&mut self.outgoing.lock())
    }

    async fn run(self, request: Request, replies: &mpsc::Sender<Reply>) -> Result<(), Failure> {
        let full = |_| Failure::over_limit("subscriptions on one socket", limits::SUBSCRIPTIONS_PER_SOCKET);
        let _place = self.places.try_acquire().map_err(full)?;
        self.client.as_ref().map(Client::count_request).transpose()?;
        let document = self.api.state.graphql.document(&request).await?;
        if document.operation.ty == OperationType::Query {
            let _in_flight = self.client.as_ref().map(Client::begin_statement).transpose()?;
            let reply = match execute(&self.api, &request, &document, "").await? {
                GraphqlResponse::Schema(response) => Ok((response, None)),
                GraphqlResponse::Data(data) => reply(data),
            };
            let _ = replies.send(reply).await;
            // Keep the query's place until the socket has taken its response.
            let _ = replies.reserve().await;
            return Ok(());
        }
        let shared = self.api.state.subscriptions.try_acquire();
        let _shared = shared.map_err(|_| Failure::over_limit("subscriptions", limits::SUBSCRIPTIONS))?;
        let mut subscription = Subscription::open(self.api.clone(), &request, &document).await?;
        while let Ok(slot) = replies.reserve().await {
            slot.send(reply(subscription.next().await?));
        }
        Ok(())
    }
}

impl Executor for Operations {
    async fn execute(&self, request: Request) -> Response {
        self.execute_stream(request, None).next().await.unwrap_or_default()
    }

    /// Runs each operation as its own task. Otherwise a stalled client could suspend it while it holds a database
    /// connection.
    fn execute_stream(&self, request: Request, _: Option<Arc<async_graphql::Data>>) -> BoxStream<'static, Response> {
        let ((replies, mut reader), mut task) = (mpsc::channel(1), JoinSet::new());
        let (operations, outgoing) = (self.clone(), self.outgoing.clone());
        task.spawn(async move {
            if let Err(failure) = operations.run(request, &replies).await {
                let _ = replies.send(Err(failure)).await;
            }
        });
        let counted = self.unfinished.clone().try_acquire_owned();
        let hand_over = move |reply: Option<Reply>| {
            let _ends_with_the_stream = (&task, &counted);
            match reply? {
                Ok((response, permit)) => {
                    outgoing.lock()._permit = permit;
                    Some(response)
                }
                Err(failure) => {
                    outgoing.lock().failure = Some(failure);
                    None
                }
            }
        };
        stream::poll_fn(move |cx| reader.poll_recv(cx).map(&hand_over)).boxed()
    }
}
