//! GraphQL over WebSocket, in both of the usual protocols.
//!
//! async-graphql speaks the protocols, and actix-ws carries the frames. `GraphQLSubscription`, from its actix-web crate,
//! is not used: it joins a message's fragments and queues messages without a limit, and cannot close with our reason.

use std::{sync::Arc, time::Duration};

use actix_web::{
    HttpRequest, HttpResponse,
    error::{ErrorBadRequest, ErrorServiceUnavailable},
    http::header::{HeaderValue, SEC_WEBSOCKET_PROTOCOL},
    web,
};
use actix_ws::{AggregatedMessage, CloseCode, CloseReason, MessageStream, ProtocolError, Session};
use async_graphql::{
    Data, Executor, Request, Response,
    http::{WebSocket, WebSocketProtocols, WsMessage},
    parser::types::OperationType,
};
use futures_util::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use tokio::{
    sync::{Semaphore, mpsc},
    time::timeout,
};

use super::{
    error::Failure,
    execute::{Answer, execute},
    parse::Document,
    subscription::Subscription,
};
use crate::api::{Api, limits};

/// Keeps proxies from closing a quiet socket, and finds clients that are gone.
const PING_INTERVAL: Duration = Duration::from_secs(25);
/// How long the reason for closing waits for a client that does not read.
const CLOSE_PATIENCE: Duration = Duration::from_secs(120);

pub fn open(api: web::Data<Api>, request: &HttpRequest, payload: web::Payload) -> actix_web::Result<HttpResponse> {
    let offered = request.headers().get_all(SEC_WEBSOCKET_PROTOCOL).filter_map(|value| value.to_str().ok());
    let protocol: WebSocketProtocols = offered
        .flat_map(|list| list.split(','))
        .find_map(|name| name.trim().parse().ok())
        .ok_or_else(|| ErrorBadRequest("ask for the protocol graphql-transport-ws or graphql-ws"))?;
    let full = |_| ErrorServiceUnavailable(format!("over the limit on sockets, which is {}", limits::SOCKETS));
    let place = api.state.sockets.clone().try_acquire_owned().map_err(full)?;
    let (mut response, session, messages) = actix_ws::handle(request, payload)?;
    response.headers_mut().insert(SEC_WEBSOCKET_PROTOCOL, HeaderValue::from_static(protocol.sec_websocket_protocol()));
    actix_web::rt::spawn(async move {
        let client =
            Client { api: api.into_inner(), subscriptions: Arc::new(Semaphore::new(limits::SUBSCRIPTIONS_PER_SOCKET)) };
        let reason = serve(client, protocol, session.clone(), messages).await;
        let _ = timeout(CLOSE_PATIENCE, session.close(reason)).await;
        drop(place);
    });
    Ok(response)
}

fn reason(code: CloseCode, text: impl Into<String>) -> Option<CloseReason> {
    let mut text = text.into();
    // A close frame has room for 123 bytes.
    text.truncate(text.floor_char_boundary(120));
    Some(CloseReason { code, description: Some(text) })
}

/// Gives the reason for closing.
async fn serve(
    client: Client,
    protocol: WebSocketProtocols,
    mut session: Session,
    messages: MessageStream,
) -> Option<CloseReason> {
    let (requests, mut inbox) = mpsc::channel::<web::Bytes>(4);
    let mut pongs = session.clone();
    let read = async move {
        let mut messages = messages
            .max_frame_size(limits::BODY_BYTES)
            .aggregate_continuations()
            .max_continuation_size(limits::BODY_BYTES);
        loop {
            match messages.recv().await? {
                Ok(AggregatedMessage::Text(text)) => requests.send(text.into_bytes()).await.ok()?,
                Ok(AggregatedMessage::Binary(bytes)) => requests.send(bytes).await.ok()?,
                Ok(AggregatedMessage::Ping(bytes)) => pongs.pong(&bytes).await.ok()?,
                Ok(AggregatedMessage::Pong(_)) => {}
                Ok(AggregatedMessage::Close(reason)) => return reason,
                Err(ProtocolError::Overflow | ProtocolError::Io(_)) => {
                    return reason(CloseCode::Size, &Failure::body_too_large().into_errors().first()?.message);
                }
                Err(error) => return reason(CloseCode::Protocol, error.to_string()),
            }
        }
    };

    let mut closing = client.api.state.closing.subscribe();
    let write = async move {
        let mut replies =
            std::pin::pin!(WebSocket::new(client, stream::poll_fn(move |cx| inbox.poll_recv(cx)), protocol));
        loop {
            let sent = match timeout(PING_INTERVAL, replies.next()).await {
                Err(_) => timeout(limits::SLOW_READER, session.ping(b"")).await,
                Ok(Some(WsMessage::Text(text))) => timeout(limits::SLOW_READER, session.text(text)).await,
                Ok(Some(WsMessage::Close(_, text))) if text.starts_with("recursion limit") => {
                    return reason(
                        CloseCode::Policy,
                        format!("over the limit on nesting, which is {}", limits::NESTING),
                    );
                }
                Ok(Some(WsMessage::Close(code, text))) => return reason(code.into(), text),
                Ok(None) => return None,
            };
            let Ok(sent) = sent else {
                let seconds = limits::SLOW_READER.as_secs();
                return reason(
                    CloseCode::Policy,
                    format!("too slow: nothing was read for {seconds} s; resume with `since`"),
                );
            };
            sent.ok()?;
        }
    };
    tokio::select! {
        reason = read => reason,
        reason = write => reason,
        _ = closing.wait_for(|closing| *closing) => reason(CloseCode::Restart, "the server is shutting down; resume with `since`"),
    }
}

#[derive(Clone)]
struct Client {
    api: Arc<Api>,
    subscriptions: Arc<Semaphore>,
}

impl Client {
    async fn start(self, request: Request) -> Result<BoxStream<'static, Result<Response, Failure>>, Failure> {
        let own = self.subscriptions.clone().try_acquire_owned();
        let own =
            own.map_err(|_| Failure::over_limit("subscriptions on one socket", limits::SUBSCRIPTIONS_PER_SOCKET))?;
        let document = self.api.state.graphql.document(&request).await?;
        if document.operation.ty == OperationType::Query {
            return Ok(stream::iter([self.query(&request, &document).await]).boxed());
        }
        let shared = self.api.state.subscriptions.clone().try_acquire_owned();
        let shared = shared.map_err(|_| Failure::over_limit("subscriptions", limits::SUBSCRIPTIONS))?;
        let commits = self.api.state.feed.stamped_rows.subscribe();
        let subscription = Subscription::open(self.api.feed_db.clone(), commits, &request, &document).await?;
        let changes =
            stream::try_unfold((subscription, own, shared), async |mut open| Ok(Some((open.0.next().await?, open))));
        Ok(changes.boxed())
    }

    async fn query(&self, request: &Request, document: &Document) -> Result<Response, Failure> {
        Ok(match execute(&self.api, request, document).await? {
            Answer::Schema(response) => response,
            Answer::Data(data, errors) => {
                let mut response = Response::new(serde_json::from_str::<async_graphql::Value>(&data)?);
                response.errors = errors;
                response
            }
        })
    }
}

impl Executor for Client {
    async fn execute(&self, request: Request) -> Response {
        self.execute_stream(request, None).next().await.unwrap_or_default()
    }

    fn execute_stream(&self, request: Request, _: Option<Arc<Data>>) -> BoxStream<'static, Response> {
        let responses = stream::once(self.clone().start(request)).try_flatten();
        responses
            .map(|response| response.unwrap_or_else(|failure| Response::from_errors(failure.into_errors())))
            .boxed()
    }
}
