//! Stands in front of the devnet's orderbook, and can answer in its place.

use std::{
    net::TcpListener,
    sync::{Arc, Mutex, mpsc},
    thread,
};

use actix_web::{App, HttpRequest, HttpResponse, HttpServer, dev::ServerHandle, http::StatusCode, rt, web};
use reqwest::Client;

use crate::harness::{Launch, Stage};

#[derive(Default)]
struct Rules {
    reply: Option<(u16, &'static str)>,
    intercepted: usize,
}

pub struct Gateway {
    url: String,
    rules: Arc<Mutex<Rules>>,
    server: ServerHandle,
}

impl Gateway {
    pub fn start(stage: &Stage) -> Self {
        let (listener, rules) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Mutex<Rules>>::default());
        let url = format!("http://{}/book", listener.local_addr().unwrap());
        let devnet = url::Url::parse(&stage.gnosis.rpc_url(0)).unwrap().origin().ascii_serialization();
        let data = web::Data::new((devnet, rules.clone()));
        let (report, started) = mpsc::channel();
        thread::spawn(move || {
            rt::System::new().block_on(async {
                let app = move || App::new().app_data(data.clone()).default_service(web::to(answer));
                let server = HttpServer::new(app).workers(1).disable_signals().listen(listener).unwrap().run();
                report.send(server.handle()).unwrap();
                server.await
            })
        });
        Self { url, rules, server: started.recv().unwrap() }
    }

    pub fn launch(&self, stage: &Stage) -> Launch {
        stage.launch().env("ORDERBOOK_API_URL", &self.url)
    }

    /// From now on every request gets this status and body, or with `None` the orderbook's answer.
    pub fn reply(&self, reply: Option<(u16, &'static str)>) {
        self.rules.lock().unwrap().reply = reply;
    }

    pub fn intercepted(&self) -> usize {
        self.rules.lock().unwrap().intercepted
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        drop(self.server.stop(false));
    }
}

async fn answer(data: web::Data<(String, Arc<Mutex<Rules>>)>, request: HttpRequest, body: web::Bytes) -> HttpResponse {
    let (devnet, rules) = &**data;
    let reply = rules.lock().unwrap().reply;
    if let Some((status, body)) = reply {
        rules.lock().unwrap().intercepted += 1;
        return HttpResponse::build(StatusCode::from_u16(status).unwrap()).body(body);
    }
    let client = Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let forwarded = client.request(request.method().as_str().parse().unwrap(), format!("{devnet}{}", request.uri()));
    match forwarded.header("content-type", "application/json").body(body).send().await {
        Ok(reply) => HttpResponse::build(StatusCode::from_u16(reply.status().as_u16()).unwrap())
            .body(reply.bytes().await.unwrap_or_default()),
        Err(_) => HttpResponse::BadGateway().finish(),
    }
}
