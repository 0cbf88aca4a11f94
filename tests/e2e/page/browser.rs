//! Chromium, driven over WebDriver.

use fairlead::local::free_port;
use serde_json::{Value, json};

use crate::harness::{api::Api, eventually, world::World};

pub struct Browser {
    driver: Api,
    session: String,
}

impl Browser {
    pub fn start(world: &World) -> Self {
        let program = which::which("chromedriver").expect("the page's tests need chromium and chromedriver on PATH");
        let (port, dir) = (free_port().unwrap(), world.fleet.processes.dir());
        world.fleet.processes.start("chromedriver", &program, &[format!("--port={port}")]).unwrap();
        let driver = Api::new("chromedriver", &format!("http://127.0.0.1:{port}"), "", dir);
        eventually("chromedriver", 200, || driver.call("GET", "/status", &Value::Null).0);
        let flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update \
            disable-sync no-proxy-server window-size=1280,900";
        let mut args: Vec<_> = flags.split_whitespace().map(|flag| format!("--{flag}")).collect();
        args.push(format!("--user-data-dir={}", dir.join("chromium").display()));
        // Chromium's sandbox does not start as root.
        args.extend(rustix::process::geteuid().is_root().then(|| "--no-sandbox".into()));
        let wanted = json!({"capabilities": {"alwaysMatch": {"goog:chromeOptions": {"args": args}}}});
        let id = driver.must("POST", "/session", &wanted)["value"]["sessionId"].clone();
        Self { driver, session: format!("/session/{}", id.as_str().unwrap()) }
    }

    fn send(&self, path: &str, body: Value) -> (u16, Value) {
        let (status, reply) = self.driver.call("POST", &format!("{}{path}", self.session), &body);
        (status, reply["value"].clone())
    }

    pub fn open(&self, url: &str) {
        assert_eq!(self.send("/url", json!({"url": url})).0, 200);
    }

    /// A property of every element that the selector picks.
    pub fn read(&self, selector: &str, property: &str) -> Value {
        let script = "return [...document.querySelectorAll(arguments[0])].map(it => it[arguments[1]])";
        self.send("/execute/sync", json!({"script": script, "args": [selector, property]})).1
    }

    #[track_caller]
    pub fn expect(&self, selector: &str, texts: Value) {
        eventually(selector, texts, || self.read(selector, "textContent"));
    }

    /// The page may replace an element between finding it and using it.
    #[track_caller]
    fn act(&self, selector: &str, action: &str, body: Value) {
        eventually(&format!("{action} on {selector}"), 200, || {
            let found = self.send("/element", json!({"using": "css selector", "value": selector})).1;
            let id = found["element-6066-11e4-a52e-4f735466cecf"].as_str().unwrap_or("none");
            self.send(&format!("/element/{id}/{action}"), body.clone()).0
        });
    }

    #[track_caller]
    pub fn click(&self, selector: &str) {
        self.act(selector, "click", json!({}));
    }

    #[track_caller]
    pub fn fill(&self, selector: &str, text: &str) {
        // Clearing takes the focus away, and a refresh just then puts the old text back.
        eventually(selector, json!([text]), || {
            self.act(selector, "clear", json!({}));
            self.act(selector, "value", json!({"text": text}));
            self.read(selector, "value")
        });
    }
}

/// Chromium would outlive its driver.
impl Drop for Browser {
    fn drop(&mut self) {
        self.driver.call("DELETE", &self.session, &Value::Null);
    }
}
