//! GraphQL over WebSocket, in both of the usual protocols.
//!
//! async-graphql speaks the protocols, and actix-ws carries the frames. `GraphQLSubscription`, from its actix-web crate,
//! is not used: it joins a message's fragments and queues messages without a limit, and cannot close with our reason.

mod operations;

use std::{sync::Arc, time::Duration};

use actix_web::{
    HttpMessage, HttpRequest, HttpResponse,
    body::MessageBody,
    error::ErrorBadRequest,
    http::header::{HeaderValue, SEC_WEBSOCKET_PROTOCOL},
    web,
};
use actix_ws::{AggregatedMessage, CloseCode, CloseReason, Closed, Item, MessageStream, ProtocolError, Session};
use async_graphql::http::{WebSocket, WebSocketProtocols, WsMessage};
use futures_util::{StreamExt, stream};
use operations::Operations;
use tokio::{
    sync::{mpsc, watch},
    time::{error::Elapsed, timeout},
};

use super::error::Failure;
use crate::api::{Api, ApiError, clients::Client, limits, load::Observed};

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
    let full = |_| ApiError::Busy(format!("over the limit on sockets, which is {}", limits::SOCKETS));
    let place = api.state.sockets.clone().try_acquire_owned().map_err(full)?;
    let (mut response, session, messages) = actix_ws::handle(request, payload)?;
    response.headers_mut().insert(SEC_WEBSOCKET_PROTOCOL, HeaderValue::from_static(protocol.sec_websocket_protocol()));
    let (taken, client) = (watch::Sender::new(()), request.extensions().get::<Client>().cloned());
    let outlet = Outlet { session: session.clone(), taken: taken.subscribe() };
    actix_web::rt::spawn(async move {
        let reason = serve(Arc::clone(&api), client, protocol, outlet, messages).await;
        let _ = timeout(CLOSE_PATIENCE, session.close(reason)).await;
        drop(place);
    });
    Ok(response.map_body(|_, body| Observed(body, move || taken.send_replace(())).boxed()))
}

/// actix-ws would queue dozens of messages of any size. This lets it hold one small frame.
struct Outlet {
    session: Session,
    taken: watch::Receiver<()>,
}

impl Outlet {
    async fn send(&mut self, text: String) -> Result<Result<(), Closed>, Elapsed> {
        if text.len() <= limits::CHUNK_BYTES {
            return self.frame(async |session| session.text(text).await).await;
        }
        let last = text.len().div_ceil(limits::CHUNK_BYTES) - 1;
        for (index, chunk) in text.as_bytes().chunks(limits::CHUNK_BYTES).enumerate() {
            let item = if index == 0 {
                Item::FirstText
            } else if index < last {
                Item::Continue
            } else {
                Item::Last
            };
            let item = item(web::Bytes::copy_from_slice(chunk));
            if let Err(closed) = self.frame(async |session| session.continuation(item).await).await? {
                return Ok(Err(closed));
            }
        }
        Ok(Ok(()))
    }

    async fn frame(
        &mut self,
        queue: impl AsyncFnOnce(&mut Session) -> Result<(), Closed>,
    ) -> Result<Result<(), Closed>, Elapsed> {
        let send = async {
            queue(&mut self.session).await?;
            self.taken.mark_unchanged();
            self.taken.changed().await.map_err(|_| Closed)
        };
        timeout(limits::SLOW_READER, send).await
    }
}

fn reason(code: CloseCode, text: impl Into<String>) -> Option<CloseReason> {
    let mut text = text.into();
    // A close frame has room for 123 bytes.
    text.truncate(text.floor_char_boundary(120));
    Some(CloseReason { code, description: Some(text) })
}

/// Gives the reason for closing.
async fn serve(
    api: Arc<Api>,
    client: Option<Client>,
    protocol: WebSocketProtocols,
    mut outlet: Outlet,
    messages: MessageStream,
) -> Option<CloseReason> {
    let (requests, mut inbox) = mpsc::channel::<web::Bytes>(4);
    let mut pongs = outlet.session.clone();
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

    let (mut closing, operations) = (api.state.closing.subscribe(), Operations::new(api, client));
    let write = async move {
        let mut replies = std::pin::pin!(WebSocket::new(
            operations.clone(),
            stream::poll_fn(move |cx| inbox.poll_recv(cx)),
            protocol
        ));
        loop {
            if operations.is_flooded() {
                let most = limits::UNANSWERED_PER_SOCKET;
                return reason(CloseCode::Policy, format!("over the limit on unanswered operations, which is {most}"));
            }
            let sent = match timeout(PING_INTERVAL, replies.next()).await {
                Err(_) => timeout(limits::SLOW_READER, outlet.session.ping(b"")).await,
                Ok(Some(WsMessage::Text(text))) => {
                    let _permits = operations.take_permits();
                    timeout(limits::READING_TIME, outlet.send(text)).await.flatten()
                }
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
