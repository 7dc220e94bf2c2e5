//! A headless Chromium, driven through its DevTools protocol.

use std::{
    fs,
    process::{Child, Command, Stdio},
    time::Duration,
};

use futures_util::{SinkExt, StreamExt};
use nix::unistd::Uid;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{net::TcpStream, time::timeout};
use tokio_tungstenite::{
    MaybeTlsStream, WebSocketStream, connect_async_with_config,
    tungstenite::{Message, protocol::WebSocketConfig},
};

use crate::harness::{Indexer, block_on, eventually};

const PATIENCE: Duration = Duration::from_secs(60);

/// One tab, on one indexer's pages. Dropping it ends the browser.
pub struct Browser {
    origin: String,
    tab: Connection,
    _process: Process,
}

impl Browser {
    pub fn open(api: &Indexer) -> Self {
        let process = Process::start();
        let (port, path) = process.endpoint();
        let created = Connection::open(port, &path).call("Target.createTarget", json!({ "url": "about:blank" }));
        let path = format!("/devtools/page/{}", created.unwrap()["targetId"].as_str().unwrap());
        let origin = format!("http://127.0.0.1:{}", api.port);
        let mut browser = Self { origin, tab: Connection::open(port, &path), _process: process };
        for domain in ["Network", "Runtime", "Log"] {
            browser.command(&format!("{domain}.enable"), json!({}));
        }
        // A page that thinks itself hidden stops updating.
        browser.command("Emulation.setFocusEmulationEnabled", json!({ "enabled": true }));
        browser.resize(1_280);
        browser
    }

    #[track_caller]
    fn command(&mut self, method: &str, params: Value) -> Value {
        self.tab.call(method, params).unwrap()
    }

    pub fn resize(&mut self, width: u32) {
        let screen = json!({ "width": width, "height": 600, "deviceScaleFactor": 1, "mobile": false });
        self.command("Emulation.setDeviceMetricsOverride", screen);
    }

    /// Returns once the page before it is gone, so that no later check can pass on that one.
    #[track_caller]
    pub fn visit(&mut self, path: &str) {
        self.leave("Page.navigate", json!({ "url": format!("{}{path}", self.origin) }));
    }

    #[track_caller]
    pub fn reload(&mut self) {
        self.leave("Page.reload", json!({}));
    }

    #[track_caller]
    fn leave(&mut self, method: &str, params: Value) {
        self.run("window.isLeft = true");
        self.command(method, params);
        self.holds("!window.isLeft && document.readyState === 'complete'");
    }

    fn evaluate(&mut self, script: &str) -> Result<Value, String> {
        let mut answer = self.tab.call("Runtime.evaluate", json!({ "expression": script, "returnByValue": true }))?;
        if let Some(exception) = answer.get("exceptionDetails") {
            return Err(format!("{script} throws {exception}"));
        }
        Ok(answer["result"]["value"].take())
    }

    #[track_caller]
    pub fn run(&mut self, script: &str) -> Value {
        self.evaluate(script).unwrap()
    }

    /// Waits until the script gives `true`.
    #[track_caller]
    pub fn holds(&mut self, script: &str) {
        eventually(|| match self.evaluate(script)? {
            Value::Bool(true) => Ok(()),
            other => Err(format!("{script} gives {other} on {}", self.evaluate("document.body.innerText")?)),
        });
    }

    /// Waits until a reader sees all of these in the first element that the selector finds.
    #[track_caller]
    pub fn shows(&mut self, selector: &str, texts: &[&str]) {
        self.holds(&format!("{}.every((text) => {}?.innerText.includes(text))", json!(texts), element(selector)));
    }

    #[track_caller]
    pub fn click(&mut self, selector: &str) {
        self.holds(&format!("{} !== null", element(selector)));
        self.run(&format!("{}.click()", element(selector)));
    }

    #[track_caller]
    pub fn choose(&mut self, name: &str, value: &str) {
        let select = element(&format!("select[name={name}]"));
        self.run(&format!("{select}.value = {}", json!(value)));
        self.run(&format!("{select}.dispatchEvent(new Event('change', {{ bubbles: true }}))"));
    }

    /// Replaces what the field holds.
    #[track_caller]
    pub fn fill(&mut self, selector: &str, text: &str) {
        self.run(&format!("{0}.focus(); {0}.select()", element(selector)));
        self.command("Input.insertText", json!({ "text": text }));
    }

    pub fn press_enter(&mut self) {
        for phase in ["keyDown", "keyUp"] {
            let key = json!({ "type": phase, "key": "Enter", "windowsVirtualKeyCode": 13, "text": "\r" });
            self.command("Input.dispatchKeyEvent", key);
        }
    }

    /// So far no page has asked another host for anything, thrown an exception or broken its security policy.
    #[track_caller]
    pub fn assert_well_behaved(&self) {
        let own = format!("{}/", self.origin);
        let is_fault = |event: &&Value| match event["method"].as_str() {
            Some("Network.requestWillBeSent") => {
                let url = event["params"]["request"]["url"].as_str().unwrap();
                !url.starts_with(&own) && !url.starts_with("data:")
            }
            Some("Log.entryAdded") => event["params"]["entry"]["source"] == "security",
            method => method == Some("Runtime.exceptionThrown"),
        };
        let faults = Vec::from_iter(self.tab.events.iter().filter(is_fault).map(Value::to_string));
        assert!(faults.is_empty(), "{}", faults.join("\n"));
    }
}

fn element(selector: &str) -> String {
    format!("document.querySelector({})", json!(selector))
}

struct Process {
    child: Child,
    profile: TempDir,
}

impl Process {
    fn start() -> Self {
        let names = ["chromium", "chromium-browser", "google-chrome"];
        let program = names.into_iter().find_map(|name| which::which(name).ok());
        let profile = tempfile::tempdir().unwrap();
        let child = Command::new(program.expect("install Chromium for this test"))
            .args(["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"])
            .args(["--disable-background-networking", "--disable-component-update", "--no-proxy-server"])
            .args(["--disable-extensions", "--disable-dev-shm-usage", "--no-startup-window"])
            .args(["--remote-debugging-port=0", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"])
            .args(Uid::effective().is_root().then_some("--no-sandbox"))
            .arg(format!("--user-data-dir={}", profile.path().display()))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        Self { child, profile }
    }

    /// The port that it has chosen, and the path of its socket.
    fn endpoint(&self) -> (u16, String) {
        eventually(|| {
            let text = fs::read_to_string(self.profile.path().join("DevToolsActivePort")).unwrap_or_default();
            let found = text.split_once('\n').map(|(port, path)| (port.parse().unwrap(), path.trim().to_owned()));
            found.ok_or_else(|| "Chromium has not started".to_owned())
        })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

struct Connection {
    stream: WebSocketStream<MaybeTlsStream<TcpStream>>,
    /// All that came unasked.
    events: Vec<Value>,
}

impl Connection {
    fn open(port: u16, path: &str) -> Self {
        // The buffer is zeroed before each read, which an unoptimised build does slowly.
        let config = WebSocketConfig::default().read_buffer_size(4_096);
        let connecting = connect_async_with_config(format!("ws://127.0.0.1:{port}{path}"), Some(config), true);
        Self { stream: block_on(connecting).unwrap().0, events: Vec::new() }
    }

    /// One call is under way at a time, so all can have the same id.
    fn call(&mut self, method: &str, params: Value) -> Result<Value, String> {
        let request = json!({ "id": 1, "method": method, "params": params });
        block_on(self.stream.send(Message::text(request.to_string()))).unwrap();
        loop {
            let next = block_on(async { timeout(PATIENCE, self.stream.next()).await }).expect("Chromium hangs");
            let Message::Text(text) = next.expect("Chromium has gone").unwrap() else { continue };
            let mut message: Value = serde_json::from_str(&text).unwrap();
            if message["id"].is_null() {
                self.events.push(message);
            } else if message["error"].is_null() {
                return Ok(message["result"].take());
            } else {
                return Err(format!("{method} gives {message}"));
            }
        }
    }
}
