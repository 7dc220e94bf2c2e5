//! GraphQL over WebSocket, in both of the usual protocols.
//!
//! async-graphql speaks the protocols, and actix-ws carries the frames. `GraphQLSubscription`, from
//! async-graphql-actix-web, does not fit a public server: it queues messages without a limit in both directions, and
//! cannot close a socket with a reason.

mod operations;
mod sender;

use std::{pin::pin, sync::Arc, time::Duration};

use actix_web::{
    HttpMessage, HttpRequest, HttpResponse,
    body::MessageBody,
    error::ErrorBadRequest,
    http::header::{HeaderValue, SEC_WEBSOCKET_PROTOCOL},
    web,
};
use actix_ws::{AggregatedMessage, CloseCode, CloseReason, MessageStream, ProtocolError, Session};
use async_graphql::{
    Data,
    http::{WebSocket, WebSocketProtocols, WsMessage},
};
use futures_util::{StreamExt, stream};
use operations::Operations;
use sender::{PacedSender, SendError};
use serde_json::{Value, json};
use tokio::{
    sync::{Notify, mpsc, watch},
    time::timeout,
};

use super::error::Failure;
use crate::api::{Api, ApiError, clients::Client, limits, load::Observed};

/// The protocol's code for a client that never sends `connection_init`.
const INIT_TIMED_OUT: CloseCode = CloseCode::Other(4408);
/// Keeps proxies from closing a quiet socket, and finds clients that are gone.
const PING_INTERVAL: Duration = Duration::from_secs(25);
/// How long we try to deliver the close frame to a client that is not reading.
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
    let sender = PacedSender { session: session.clone(), taken: taken.subscribe() };
    actix_web::rt::spawn(async move {
        let reason = serve(Arc::clone(&api), client, protocol, sender, messages).await;
        let _ = timeout(CLOSE_PATIENCE, session.close(reason)).await;
        drop(place);
    });
    Ok(response.map_body(|_, body| Observed(body, move || taken.send_replace(())).boxed()))
}

fn reason(code: CloseCode, text: impl Into<String>) -> Option<CloseReason> {
    let mut text = text.into();
    // A close frame has room for 123 bytes.
    text.truncate(text.floor_char_boundary(120));
    Some(CloseReason { code, description: Some(text) })
}

/// Runs the socket until it has to be closed, and gives the reason.
async fn serve(
    api: Arc<Api>,
    client: Option<Client>,
    protocol: WebSocketProtocols,
    sender: PacedSender,
    messages: MessageStream,
) -> Option<CloseReason> {
    let ((requests, inbox), initialised) = (mpsc::channel(4), Arc::new(Notify::new()));
    let (mut closing, pongs) = (api.state.closing.subscribe(), sender.session.clone());
    tokio::select! {
        reason = read(messages, pongs, requests) => reason,
        reason = write(Operations::new(api, client), protocol, inbox, sender, initialised.clone()) => reason,
        Err(_) = timeout(limits::SOCKET_INIT, initialised.notified()) => {
            reason(INIT_TIMED_OUT, format!("no connection_init came within {:?}", limits::SOCKET_INIT))
        }
        _ = closing.wait_for(|closing| *closing) => {
            reason(CloseCode::Restart, "the server is shutting down; resume with `since`")
        }
    }
}

/// Passes the client's messages on to `requests`.
async fn read(messages: MessageStream, mut pongs: Session, requests: mpsc::Sender<web::Bytes>) -> Option<CloseReason> {
    let mut messages =
        messages.max_frame_size(limits::BODY_BYTES).aggregate_continuations().max_continuation_size(limits::BODY_BYTES);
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
}

/// Runs the protocol on the messages in `inbox`, and sends its replies.
async fn write(
    operations: Operations,
    protocol: WebSocketProtocols,
    mut inbox: mpsc::Receiver<web::Bytes>,
    mut sender: PacedSender,
    initialised: Arc<Notify>,
) -> Option<CloseReason> {
    let requests = stream::poll_fn(move |cx| inbox.poll_recv(cx));
    let mut replies = pin!(WebSocket::new(operations.clone(), requests, protocol).on_connection_init(move |_| {
        initialised.notify_one();
        std::future::ready(Ok(Data::default()))
    }));
    loop {
        if operations.is_flooded() {
            let most = limits::UNANSWERED_PER_SOCKET;
            return reason(CloseCode::Policy, format!("over the limit on unanswered operations, which is {most}"));
        }
        let sent = match timeout(PING_INTERVAL, replies.next()).await {
            Err(_) => sender.ping().await,
            Ok(Some(WsMessage::Text(text))) => {
                // `outgoing` holds the message's memory permit until it is sent.
                let mut outgoing = operations.take_outgoing();
                match outgoing.failure.take() {
                    Some(failure) => sender.send(error_message(&text, failure, protocol)).await,
                    None => sender.send(text).await,
                }
            }
            Ok(Some(WsMessage::Close(_, text))) if text.starts_with("recursion limit") => {
                return reason(CloseCode::Policy, format!("over the limit on nesting, which is {}", limits::NESTING));
            }
            Ok(Some(WsMessage::Close(code, text))) => return reason(code.into(), text),
            Ok(None) => return None,
        };
        match sent {
            Ok(()) => {}
            Err(SendError::Closed) => return None,
            // Clients reconnect after "try again later". They take most other codes as fatal.
            Err(SendError::TooSlow) => {
                let wait = limits::SLOW_READER;
                return reason(
                    CloseCode::Again,
                    format!("too slow: nothing was read for {wait:?}; resume with `since`"),
                );
            }
        }
    }
}

/// async-graphql ends every operation with `complete`, which a client takes for success. For one that has failed, this
/// gives the `error` message to send in its place.
fn error_message(complete: &str, failure: Failure, protocol: WebSocketProtocols) -> String {
    let complete: Value = serde_json::from_str(complete).unwrap_or_default();
    let errors = failure.into_errors();
    let payload = match protocol {
        WebSocketProtocols::GraphQLWS => json!(errors),
        WebSocketProtocols::SubscriptionsTransportWS => json!(errors.first()),
    };
    json!({ "type": "error", "id": complete["id"], "payload": payload }).to_string()
}
