//! The fleet page, in a real browser.

mod browser;

use std::path::Path;

use fairlead::local::free_port;
use serde_json::{Value, json};

use self::browser::Browser;
use crate::harness::{
    api::Api,
    eventually,
    objects::*,
    world::{FAIRLEAD, World},
};

const HOSTILE: &str = "<img src=x onerror=\"document.title='pwned'\">&kind=#";
const NAMES: &str = "#workloads td:nth-child(2)";

/// A replica that has no shards, and only serves the page.
fn serve(world: &World, name: &str, flags: &[&str]) -> Api {
    let (address, processes) = (format!("127.0.0.1:{}", free_port().unwrap()), &world.fleet.processes);
    let args = [&["run", "--roles=api", "--kubeconfig=hub.kubeconfig", "--listen", &address], flags].concat();
    processes.start(name, Path::new(FAIRLEAD), &args.into_iter().map(String::from).collect::<Vec<_>>()).unwrap();
    let page = Api::new(name, &format!("http://{address}"), "", processes.dir());
    eventually("the page", 200, || page.call("GET", "/", &Value::Null).0);
    page
}

#[test]
fn the_page_shows_the_fleet_live_and_each_user_only_their_own() {
    let world = World::running(1, &["a", "b"], &[]);
    let (shop, bank) = (world.space_named("shop"), world.space_named("bank"));
    shop.create(policy("maps", "ConfigMap", &[]));
    (0..55).for_each(|n| drop(shop.create(config_map(&format!("map{n:02}"), "1"))));
    shop.create(policy("nowhere", "Deployment", &[9]));
    shop.create(deployment("web", 1));
    bank.create(
        policy("roles", "Role", &[])
            .with(selecting(&[selector("Role").with(json!({"labelSelector": {"matchLabels": {"goes": "yes"}}}))])),
    );
    bank.create(object("Role", HOSTILE).with(labelled("goes", "yes")));

    let (open, browser) = (serve(&world, "open", &["--trace-url=https://traces.example/{}"]), Browser::start(&world));
    browser.open(&open.url);
    browser.expect("h2 small", json!(["1 of 1 ready", "57 in all, 1 stuck"]));
    browser.expect("#workloads tr:first-child td:nth-child(-n+2)", json!(["Stuck", "shop/web"]));
    let count = |selector| browser.read(selector, "tagName").as_array().unwrap().len();
    eventually("each replica's shards", [64, 64], || [".shards .colour0", ".shards .colour1"].map(count));
    assert_eq!(count(NAMES), 50);
    browser.click("#workloads a[rel=next]");
    browser.expect("#workloads nav span", json!(["51–57 of 57"]));

    browser.fill("#search", "WEB deploy");
    browser.expect(NAMES, json!(["shop/web"]));
    shop.patch("PropagationPolicy/nowhere", placed_on(&[1]));
    browser.expect("#workloads tr:first-child td:first-child", json!(["Unhealthy"]));
    shop.roll_out(1, "web", 1);
    browser.expect("#workloads h2 small", json!(["57 in all, 0 stuck"]));

    browser.fill("#search", "<img");
    browser.expect(NAMES, json!([format!("bank/{HOSTILE}")]));
    assert_eq!(count("img"), 0);
    browser.click("#workloads td a");
    browser.expect("#explanation h2, #explanation td:first-child", json!([format!("Role bank/{HOSTILE}"), "member1"]));
    assert_eq!(count("img"), 0);

    let trace = "0af7651916cd43dd8448eb211c80319c";
    let change = json!({"at": i64::MAX, "parent": format!("00-{trace}-b7ad6b7169203331-01")}).to_string();
    shop.patch("ResourceBinding/web-deployment", json!({"metadata": {"annotations": {"fairlead.dev/change": change}}}));
    [("kind", "deploy"), ("namespace", "shop"), ("name", "web")]
        .into_iter()
        .for_each(|(field, text)| browser.fill(&format!("[name={field}]"), text));
    browser.click("#ask button");
    eventually("the link", json!([format!("https://traces.example/{trace}")]), || browser.read("#trace", "href"));
    assert_eq!(open.call("POST", "/view/fleet", &json!({})).0, 405);

    let mut guarded = serve(&world, "guarded", &["--page-requires-token"]);
    let explained = "/view/explain?kind=deploy&namespace=shop&name=web";
    for token in ["", "forged"] {
        guarded.token = token.into();
        assert_eq!(["/view/fleet", explained].map(|path| guarded.call("GET", path, &Value::Null).0), [401, 401]);
    }
    guarded.token = bank.reader_token();
    browser.open(&guarded.url);
    browser.fill("#token", &guarded.token);
    browser.click("#login button");
    browser.expect(NAMES, json!([format!("bank/{HOSTILE}")]));
    assert_eq!([".card", ".shards"].map(count), [0, 0]);
    let (status, reply) = guarded.call("GET", explained, &Value::Null);
    assert!(status != 200 && reply.to_string().contains("forbidden"), "{reply}");

    ["a", "b"].into_iter().for_each(|replica| world.kill(replica));
    browser.open(&open.url);
    eventually("the shards without a replica", 128, || count(".shards .unserved"));
    assert!(world.succeed(&["explain", "deploy/web", "-n", "shop"]).contains("no replica of Fairlead is serving it"));
}
