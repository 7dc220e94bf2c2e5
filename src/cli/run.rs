//! The main job: check everything, start the actors and the server, and stop them on a signal.

use std::{
    net::{Shutdown, SocketAddr, TcpListener, TcpStream, ToSocketAddrs},
    os::fd::OwnedFd,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, anyhow};
use futures_util::future::OptionFuture;
use tokio::{
    net::TcpSocket,
    signal::unix::{SignalKind, signal},
};

use super::{database::Opened, progress, terminal::Terminal};
use crate::{
    VERSION,
    actors::{ActorRegistry, Supervision},
    api::{self, State},
    config::{SecretUrl, Settings, Sources},
    rpc,
    store::schema,
};

const SHUTDOWN_GRACE: Duration = Duration::from_millis(300);
/// Each socket and live stream is an open file, and the usual limit of 1,024 is lower than our limits on those.
const OPEN_FILES: u64 = 65_536;

#[derive(Clone, Copy, PartialEq)]
pub enum Job {
    IndexAndServe,
    Serve,
}

/// `on_ready` is called when `/readyz` first passes.
pub async fn run(
    job: Job,
    settings: Settings,
    sources: Sources,
    terminal: Terminal,
    on_ready: impl FnOnce(SocketAddr),
) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut hangup = signal(SignalKind::hangup())?;
    let mut stop = std::pin::pin!(futures_util::future::select(Box::pin(terminate.recv()), Box::pin(interrupt.recv())));

    // Check the settings before touching the database.
    let (settings, indexes) = (Arc::new(settings), job == Job::IndexAndServe);
    if indexes {
        settings.require_a_chain()?;
    }
    log_start(&settings, indexes);
    if let Err(error) = rlimit::increase_nofile_limit(OPEN_FILES) {
        tracing::warn!(%error, "the limit on open files could not be raised");
    }
    let listener = listen(&settings)?;
    let address = listener.local_addr()?;
    let prepare = async {
        rpc::check_chain_ids(settings.active_chains().filter(|_| indexes)).await?;
        let opened = Opened::new(&settings.database)?;
        if indexes {
            opened.database.make_room_for(settings.active_chains().count())?;
            schema::prepare(&opened.database).await?
        } else {
            schema::open(&opened.database).await?
        };
        anyhow::Ok(opened)
    };
    let opened = tokio::select! {
        opened = prepare => opened?,
        _ = &mut stop => return Ok(()),
    };

    let (database, registry) = (opened.database.clone(), ActorRegistry::default());
    let (supervision, actors) =
        indexes.then(|| Supervision::start(settings.clone(), database.clone(), &registry)).unzip();
    let state = Arc::new(State::new(settings, sources, database.clone(), registry, supervision)?);
    let listening_socket = TcpStream::from(OwnedFd::from(listener.try_clone()?));
    let server = api::serve(listener, state.clone())?;
    let (handle, mut server) = (server.handle(), actix::spawn(server));
    tracing::info!("listening on http://{address}");

    let reloads = async {
        while hangup.recv().await.is_some() {
            if let Err(error) = state.reload().await {
                tracing::error!("the old settings stay in force: {error:#}");
            }
        }
    };
    let progress =
        OptionFuture::from(indexes.then(|| progress::report(&state, &database, &terminal, || on_ready(address))));
    let background = async { tokio::join!(state.follow_commits(), opened.keep_alive(), reloads, progress) };
    // When this ends the actors are dropped, so a standby can take over the chains while our requests finish.
    let outcome = tokio::select! {
        _ = stop => Ok(()),
        _ = background => Ok(()),
        Some(cause) = OptionFuture::from(actors) => Err(anyhow!(cause)),
        ended = &mut server => return Err(anyhow!("the HTTP server stopped: {ended:?}")),
    };
    tracing::info!("shutting down");
    state.closing.send_replace(true);
    // On stopping, actix drops connections that it has accepted but not yet read from. So close the port first, which
    // also sends new connections to any process that shares it, and give the last ones a moment to send their request.
    let _ = listening_socket.shutdown(Shutdown::Both);
    handle.pause().await;
    tokio::time::sleep(SHUTDOWN_GRACE).await;
    handle.stop(true).await;
    outcome
}

fn log_start(settings: &Settings, indexes: bool) {
    let (schema, database) = (&settings.database.schema, settings.database.place());
    tracing::info!(version = VERSION, schema, database, "cow-indexer is starting");
    for chain in settings.active_chains().filter(|_| indexes) {
        let hosts = |urls: &[SecretUrl]| Vec::from_iter(urls.iter().map(SecretUrl::host)).join(",");
        let (rpc, sockets) = (hosts(&chain.rpc_urls), Some(hosts(&chain.ws_urls)).filter(|hosts| !hosts.is_empty()));
        tracing::info!(chain = chain.name, rpc, sockets, orderbook = chain.orderbook_url.host(), "a chain is active");
    }
}

fn listen(settings: &Settings) -> anyhow::Result<TcpListener> {
    let Settings { host, port, .. } = settings;
    let address =
        (host.trim_matches(['[', ']']), *port).to_socket_addrs().ok().and_then(|mut addresses| addresses.next());
    let address = address.with_context(|| {
        format!("HOST is {host:?}, which is no address: set it to one such as 127.0.0.1 or 0.0.0.0")
    })?;
    let bind = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.set_reuseport(settings.reuse_port)?;
        socket.bind(address)?;
        socket.listen(2_048)?.into_std()
    };
    bind().map_err(|error| match error.kind() {
        std::io::ErrorKind::AddrInUse => {
            anyhow!("port {port} is in use on {host}: stop what listens there, or set PORT to another")
        }
        _ => anyhow!("cannot listen on {address}: {error}. Check HOST and PORT"),
    })
}
