//! Runs the binary, and talks to it over HTTP.

use std::{
    fs::{self, File},
    net::TcpListener,
    ops::Deref,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    sync::{
        LazyLock,
        atomic::{AtomicU16, Ordering},
    },
    thread,
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use reqwest::{Client, Method, RequestBuilder};
use serde_json::{Value, json};

use super::{DEADLINE, block_on, eventually};

pub const ADMIN_TOKEN: &str = "test-admin-token";

/// Below the range that the system hands out, so nothing takes it before the binary does.
pub fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicU16> = LazyLock::new(|| fastrand::u16(10_000..28_000).into());
    let mut ports = std::iter::repeat_with(|| NEXT.fetch_add(1, Ordering::Relaxed));
    ports.find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

/// A command line that is being put together.
pub struct Launch {
    command: Command,
    folder: PathBuf,
    port: u16,
}

impl Launch {
    /// The binary in `folder`, with no settings but a port, an admin token and a data directory.
    pub fn new(folder: &Path) -> Self {
        Self::of_program(env!("CARGO_BIN_EXE_cow-indexer"), folder)
    }

    /// The same for another program, such as a shell that runs the binary.
    pub fn of_program(program: &str, folder: &Path) -> Self {
        let mut command = Command::new(program);
        command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path))).current_dir(folder);
        command.env("ADMIN_TOKEN", ADMIN_TOKEN).env("DATA_DIR", folder);
        Self { command, folder: folder.into(), port: free_port() }
    }

    pub fn config(mut self, file: &Path) -> Self {
        self.command.arg("--config").arg(file);
        self
    }

    pub fn args(mut self, args: &[&str]) -> Self {
        self.command.args(args);
        self
    }

    /// An empty value unsets the setting.
    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.command.env(name, value);
        self
    }

    /// Runs it on a terminal, at which `keys` are typed. All that it prints counts as standard output.
    pub fn typing(mut self, keys: &str) -> Self {
        let words = [self.command.get_program()].into_iter().chain(self.command.get_args());
        let line = Vec::from_iter(words.map(|word| format!("'{}'", word.display()))).join(" ");
        let mut terminal = Command::new("sh");
        terminal.args([
            "-c",
            r#"printf %s "$1" | script --quiet --return --command "$2" /dev/null"#,
            "sh",
            keys,
            &line,
        ]);
        terminal.env_clear().envs(self.command.get_envs().filter_map(|(name, value)| Some((name, value?))));
        terminal.current_dir(&self.folder);
        self.command = terminal;
        self
    }

    pub fn port(self, port: u16) -> Self {
        Self { port, ..self }
    }

    pub fn spawn(mut self) -> Indexer {
        let output = self.folder.join(format!("output-{}", fastrand::u64(..)));
        let file = |stream| File::create(output.with_extension(stream)).unwrap();
        self.command.env("PORT", self.port.to_string()).stdin(Stdio::null()).stdout(file("out")).stderr(file("err"));
        Indexer { child: self.command.spawn().unwrap(), client: HttpClient { port: self.port }, output }
    }

    /// Returns once it answers requests.
    #[track_caller]
    pub fn start(self) -> Indexer {
        let mut indexer = self.spawn();
        eventually(|| {
            assert!(indexer.is_running(), "it exited at its start");
            send(indexer.request(Method::GET, "/health"))
        });
        indexer
    }

    /// Returns once it has finished with the history.
    #[track_caller]
    pub fn ready(self) -> Indexer {
        let mut indexer = self.start();
        eventually(|| {
            assert!(indexer.is_running(), "it exited before it was ready");
            let answer = send(indexer.request(Method::GET, "/readyz"))?;
            (answer.0 == 200).then_some(()).ok_or(format!("/readyz gives {answer:?}"))
        });
        indexer
    }

    /// For a command that ends by itself.
    #[track_caller]
    pub fn run(self) -> Finished {
        let mut process = self.spawn();
        Finished { code: process.exit().code(), stdout: process.stdout(), stderr: process.log() }
    }
}

#[derive(Debug)]
pub struct Finished {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// A running process. Dropping it kills it.
pub struct Indexer {
    client: HttpClient,
    child: Child,
    output: PathBuf,
}

/// The status and the body, or why there was no answer.
fn send(request: RequestBuilder) -> Result<(u16, String), String> {
    let exchange = async {
        let response = request.send().await?;
        reqwest::Result::Ok((response.status().as_u16(), response.text().await?))
    };
    block_on(exchange).map_err(|error| format!("{error:?}"))
}

/// Talks to whichever process has the port.
#[derive(Clone, Copy)]
pub struct HttpClient {
    pub port: u16,
}

impl Deref for Indexer {
    type Target = HttpClient;

    fn deref(&self) -> &HttpClient {
        &self.client
    }
}

impl HttpClient {
    /// Each request has a connection of its own.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        static CLIENT: LazyLock<Client> = LazyLock::new(|| {
            #[allow(deprecated, reason = "the binary uses this provider too")]
            let _ = rustls::crypto::ring::default_provider().install_default();
            Client::builder().no_proxy().tls_certs_only([]).pool_max_idle_per_host(0).timeout(DEADLINE).build().unwrap()
        });
        CLIENT.request(method, format!("http://127.0.0.1:{}{path}", self.port))
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> (u16, String) {
        send(self.request(Method::GET, path)).unwrap()
    }

    /// Waits until `path` answers with this status and a body that holds `words`.
    #[track_caller]
    pub fn answers(&self, path: &str, status: u16, words: &str) {
        eventually(|| {
            let answer = send(self.request(Method::GET, path))?;
            (answer.0 == status && answer.1.contains(words)).then_some(()).ok_or(format!("{path} gives {answer:?}"))
        });
    }

    #[track_caller]
    pub fn admin(&self, path: &str) -> (u16, String) {
        send(self.request(Method::POST, &format!("/admin/{path}")).bearer_auth(ADMIN_TOKEN)).unwrap()
    }

    pub fn post_graphql(&self, query: &str) -> Result<(u16, String), String> {
        send(self.request(Method::POST, "/graphql").json(&json!({ "query": query })))
    }

    /// The `data` of an answer that has no errors.
    #[track_caller]
    pub fn graphql(&self, query: &str) -> Value {
        let (status, body) = self.post_graphql(query).unwrap();
        let mut answer: Value = serde_json::from_str(&body).unwrap_or_default();
        assert!(status == 200 && answer["errors"].is_null(), "{query}\n{status} {body}");
        answer["data"].take()
    }
}

impl Indexer {
    pub fn stdout(&self) -> String {
        fs::read_to_string(self.output.with_extension("out")).unwrap_or_default()
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.output.with_extension("err")).unwrap_or_default()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id().cast_signed()), signal).unwrap();
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    #[track_caller]
    pub fn exit(&mut self) -> ExitStatus {
        eventually(|| self.child.try_wait().unwrap().ok_or_else(|| "it is still running".into()))
    }

    /// Sends SIGTERM, and expects a clean exit.
    #[track_caller]
    pub fn stop(mut self) {
        self.signal(Signal::SIGTERM);
        assert_eq!(self.exit().code(), Some(0));
    }
}

impl Drop for Indexer {
    fn drop(&mut self) {
        if thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!(
                "--- the end of the log of port {}\n{}",
                self.port,
                lines[lines.len().saturating_sub(30)..].join("\n")
            );
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
