//! Signing in and out.

use serde_json::{Value, json};

use super::{HOSTILE, NAMES, Scene, serve};
use crate::harness::objects::*;

pub fn a_token_shows_what_it_may_read(Scene { world, browser, other, .. }: &Scene) {
    let mut guarded = serve(world, "guarded", "hub.kubeconfig", &["--page-requires-token"]);
    let explained = "/view/explain?kind=deploy&namespace=shop&name=web";
    for token in ["", "forged"] {
        guarded.token = token.into();
        assert_eq!(["/view/fleet", explained].map(|path| guarded.call("GET", path, &Value::Null).0), [401, 401]);
    }
    let sign_in = |token: &str| {
        browser.fill("#token", token);
        browser.click("#login button");
    };
    browser.open(&guarded.url);
    sign_in("forgé");
    browser.expect_words("#view", &["does not accept this token", "expired"]);
    browser.expect_words("#login", &["kubectl -n NAMESPACE create token"]);

    other.create(object("ServiceAccount", "nobody"));
    sign_in(&other.token_of("nobody"));
    browser.expect_words("#view", &["This token may not list"]);
    assert_eq!(browser.count("#workloads"), 0);
    browser.click("#logout");
    browser.expect_words("#view", &["needs a Kubernetes token"]);

    guarded.token = other.reader_token();
    sign_in(&guarded.token);
    browser.expect(NAMES, json!([format!("shop-eu/{HOSTILE}")]));
    assert_eq!([".card", ".shards"].map(|it| browser.count(it)), [0, 0]);
    let (status, reply) = guarded.call("GET", explained, &Value::Null);
    assert!(status == 403 && reply.to_string().contains("forbidden"), "{reply}");
    world.fleet.processes.kill("guarded");
}
