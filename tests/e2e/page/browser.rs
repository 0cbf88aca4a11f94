//! Firefox, driven over WebDriver.

use fairlead::local::free_port;
use serde_json::{Value, json};

use crate::harness::{api::Api, eventually, programs::prefix, world::World};

pub struct Browser {
    driver: Api,
    session: String,
}

impl Browser {
    pub fn start(world: &World) -> Self {
        let (prefix, port, dir) = (prefix("browser"), free_port().unwrap(), world.fleet.processes.dir());
        let inside = |path: &str| prefix.join(path).display().to_string();
        let fonts =
            format!("<fontconfig><dir>{}</dir><cachedir>{}</cachedir></fontconfig>", inside("fonts"), dir.display());
        let (fonts, libraries, home) = (world.write("fonts.conf", &fonts), inside("lib"), dir.to_str().unwrap());
        let variables =
            [("LD_LIBRARY_PATH", &*libraries), ("FONTCONFIG_FILE", &fonts), ("HOME", home), ("TMPDIR", home)];
        let flags = [format!("--port={port}"), format!("--websocket-port={}", free_port().unwrap())];
        world.fleet.processes.start_with("geckodriver", &prefix.join("bin/geckodriver"), &flags, &variables).unwrap();
        let driver = Api::new("geckodriver", &format!("http://127.0.0.1:{port}"), "", dir);
        eventually("geckodriver", 200, || driver.call("GET", "/status", &Value::Null).0);
        let options = json!({
            "binary": inside("bin/FirefoxApp/firefox"),
            "args": ["--headless", "--width=1280", "--height=900"],
            // It can reach only addresses that it is given as numbers.
            "prefs": {"network.dns.disabled": true, "network.proxy.type": 0},
        });
        let wanted = json!({"capabilities": {"alwaysMatch": {"moz:firefoxOptions": options}}});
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

    #[track_caller]
    pub fn run(&self, script: &str) -> Value {
        let (status, value) = self.send("/execute/sync", json!({"script": script, "args": []}));
        assert_eq!(status, 200, "{value}");
        value
    }

    pub fn count(&self, selector: &str) -> usize {
        self.read(selector, "tagName").as_array().unwrap().len()
    }

    /// Waits until an element that can be seen has every one of `parts` in its text.
    #[track_caller]
    pub fn expect_words(&self, selector: &str, parts: &[&str]) {
        eventually(selector, Ok(()), || {
            let texts = self.read(&format!(":is({selector}):not([hidden], [hidden] *)"), "textContent");
            let has_all = |text: &Value| parts.iter().all(|part| text.as_str().unwrap().contains(part));
            if texts.as_array().unwrap().iter().any(has_all) { Ok(()) } else { Err((parts, texts)) }
        });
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

/// Firefox would outlive its driver.
impl Drop for Browser {
    fn drop(&mut self) {
        self.driver.call("DELETE", &self.session, &Value::Null);
    }
}
