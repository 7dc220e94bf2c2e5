//! The devnet's HTTP server, which runs on its own thread. It has routes for RPC, new heads and the orderbook.

use std::{
    net::{SocketAddr, TcpListener},
    sync::mpsc,
    thread::{self, JoinHandle},
    time::Duration,
};

use actix_web::{
    App, HttpRequest, HttpResponse, HttpServer, Result,
    dev::ServerHandle,
    error::{ErrorBadRequest, ErrorNotFound, ErrorServiceUnavailable},
    http::StatusCode,
    rt,
    web::{self, Data, Json, Path, Payload, Query},
};
use alloy::primitives::{Address, B256};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Chain, chain::World, node, posts::NewOrder};
use crate::{
    domain::ids::OrderUid,
    orderbook::{ORDERS_PER_PAGE, UIDS_PER_REQUEST},
};

type Chains = Data<Vec<Chain>>;

pub struct Server {
    pub address: SocketAddr,
    handle: ServerHandle,
    thread: Option<JoinHandle<()>>,
}

impl Server {
    pub fn start(listener: TcpListener, chains: Vec<Chain>) -> anyhow::Result<Self> {
        let (address, chains) = (listener.local_addr()?, Data::new(chains));
        let app = move || {
            App::new()
                .app_data(chains.clone())
                .app_data(web::JsonConfig::default().limit(16 << 20))
                .route("/rpc/{chain}/{endpoint}/{key}", web::post().to(rpc))
                .route("/heads/{chain}/{key}", web::get().to(heads))
                .route("/book/{chain}/api/v1/orders", web::post().to(new_order))
                .route("/book/{chain}/api/v1/orders/by_uids", web::post().to(by_uids))
                .route("/book/{chain}/api/v1/account/{owner}/orders", web::get().to(account))
                .route("/book/{chain}/api/v1/app_data/{hash}", web::get().to(app_data))
        };
        let (report, started) = mpsc::channel();
        let thread = thread::Builder::new().name("devnet".into()).spawn(move || {
            rt::System::new().block_on(async {
                let server = HttpServer::new(app).workers(1).disable_signals().tcp_nodelay(true).listen(listener);
                match server.map(HttpServer::run) {
                    Ok(server) => {
                        let _ = report.send(Ok(server.handle()));
                        let _ = server.await;
                    }
                    Err(error) => drop(report.send(Err(error))),
                }
            });
        })?;
        Ok(Self { address, handle: started.recv()??, thread: Some(thread) })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // `stop` sends its command at once, so we need not await the future. Joining the thread does the waiting.
        drop(self.handle.stop(false));
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

fn find<'a>(chains: &'a Chains, name: &str) -> Result<&'a Chain> {
    let named = |chain: &&Chain| [chain.network.name(), chain.network.orderbook_path()].contains(&name);
    chains.iter().find(named).ok_or_else(|| ErrorNotFound("no such chain"))
}

async fn rpc(chains: Chains, path: Path<(String, usize, String)>, body: Json<Value>) -> Result<HttpResponse> {
    let world = &find(&chains, &path.0)?.world;
    let script = world.lock().before_range_read.take_if(|_| body.to_string().contains("fromBlock"));
    script.into_iter().for_each(|script| script());
    let World { ledger, nodes, .. } = &mut *world.lock();
    let (status, answer) = nodes.get_mut(path.1).ok_or_else(|| ErrorNotFound("no such endpoint"))?.serve(ledger, &body);
    Ok(HttpResponse::build(status).json(answer))
}

async fn heads(
    chains: Chains,
    path: Path<(String, String)>,
    request: HttpRequest,
    body: Payload,
) -> Result<HttpResponse> {
    let chain = find(&chains, &path.0)?.clone();
    let (response, mut session, mut messages) = actix_ws::handle(&request, body)?;
    rt::spawn(async move {
        let mut new_heads = chain.new_heads.subscribe();
        loop {
            let message = tokio::select! {
                received = messages.recv() => match received {
                    Some(Ok(actix_ws::Message::Text(_))) => json!({ "jsonrpc": "2.0", "id": 1, "result": "0x1" }),
                    _ => return,
                },
                _ = new_heads.changed() => {
                    let params = json!({ "subscription": "0x1", "result": node::header(chain.world.lock().ledger.head()) });
                    json!({ "jsonrpc": "2.0", "method": "eth_subscription", "params": params })
                }
            };
            if session.text(message.to_string()).await.is_err() {
                return;
            }
        }
    });
    Ok(response)
}

async fn new_order(chains: Chains, name: Path<String>, order: Json<NewOrder>) -> Result<HttpResponse> {
    let chain = find(&chains, &name)?;
    let (status, body) = chain.receive_post(order.0);
    while chain.world.lock().posts.holds_answers {
        rt::time::sleep(Duration::from_millis(20)).await;
    }
    Ok(HttpResponse::build(StatusCode::from_u16(status).map_err(ErrorBadRequest)?).json(body))
}

async fn by_uids(chains: Chains, name: Path<String>, uids: Json<Vec<OrderUid>>) -> Result<Json<Value>> {
    if uids.len() > UIDS_PER_REQUEST {
        return Err(ErrorBadRequest("too many UIDs"));
    }
    let World { ledger, book, .. } = &mut *find(&chains, &name)?.world.lock();
    book.by_uids(ledger, &uids).map(Json).ok_or_else(|| ErrorServiceUnavailable("down"))
}

async fn app_data(chains: Chains, path: Path<(String, B256)>) -> Result<Json<Value>> {
    let book = &find(&chains, &path.0)?.world.lock().book;
    if book.down {
        return Err(ErrorServiceUnavailable("down"));
    }
    let document = book.documents.get(&path.1).cloned().unwrap_or(Some(json!({})));
    let document = document.ok_or_else(|| ErrorNotFound("full app data not found"))?;
    Ok(Json(json!({ "fullAppData": document.to_string() })))
}

#[derive(Deserialize)]
struct Page {
    offset: usize,
    limit: usize,
}

async fn account(chains: Chains, path: Path<(String, Address)>, page: Query<Page>) -> Result<Json<Value>> {
    if !(1..=ORDERS_PER_PAGE).contains(&page.limit) {
        return Err(ErrorBadRequest("LIMIT_OUT_OF_BOUNDS"));
    }
    let World { ledger, book, .. } = &mut *find(&chains, &path.0)?.world.lock();
    book.account(ledger, path.1, page.offset, page.limit).map(Json).ok_or_else(|| ErrorServiceUnavailable("down"))
}
