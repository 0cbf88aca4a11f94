//! The page while something is wrong.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{HOSTILE, NAMES, Scene, serve};
use crate::{
    harness::{
        eventually,
        objects::*,
        proxy::{Fault, Proxy},
    },
    rollouts::image,
};

pub fn a_fault_of_the_hub_is_not_a_missing_right(Scene { world, browser, .. }: &Scene) {
    let (proxy, kubeconfig) = Proxy::before_hub(world);
    let kubeconfig = kubeconfig.trim_start_matches("--kubeconfig=");
    let page = serve(world, "proxied", kubeconfig, &[]);
    let web = "kind=deploy&namespace=shop&name=web";
    for failing in ["/leases", "/namespaces/shop", "/works", "/deployments"] {
        let fails = move |uri: &str| uri.split('?').next().unwrap().trim_end_matches("/web").ends_with(failing);
        proxy.inject(move |seen| if fails(&seen.uri) { Fault::Refuse(500) } else { Fault::None });
        let (status, reply) = page.call("GET", &format!("/view/explain?{web}"), &Value::Null);
        assert!(status == 502 && reply.to_string().contains("The hub has a fault of its own"), "{failing}: {reply}");
        world.fail(&["explain", "deploy/web", "-n", "shop", "--kubeconfig", kubeconfig], "cannot ");
    }
    browser.open(&format!("{}/#{web}", page.url));
    browser.expect_words("#offline", &["The hub has a fault of its own", "nothing to show"]);
    proxy.heal();
    browser.expect("#explanation h2, #offline:not([hidden])", json!(["Deployment shop/web"]));

    browser.open(&format!("{}/#", page.url));
    browser.expect_words("#workloads", &["in all"]);
    proxy.inject(|seen| if seen.uri.contains("/resourcebindings") { Fault::Refuse(403) } else { Fault::None });
    proxy.sever_watches();
    browser.expect_words("#offline", &["The hub refuses Fairlead's own account", "not live"]);
    proxy.heal();
    eventually("the notices", 0, || browser.count("#offline:not([hidden]), .stale"));
    world.fleet.processes.kill("proxied");
}

pub fn what_waits_is_shown_with_its_command(scene @ Scene { world, browser, shop, .. }: &Scene) {
    scene.visit("");
    shop.patch("ConfigMap/map54", annotated("fairlead.dev/drift", "Report"));
    shop.member(1).expect("ConfigMap/map54", "/metadata/annotations/fairlead.dev~1drift", "Report");
    shop.member(1).patch_as("kubectl-edit", "ConfigMap/map54", data("by hand"));
    browser
        .expect_words("#workloads tbody tr:first-child", &["Drifted", "map54", "in member1", "fairlead drift -n shop"]);
    browser.click("#workloads td a");
    browser.expect_words("#explanation dd", &["in member1, data.key was changed by kubectl-edit"]);
    scene.visit("kind=pp&namespace=shop&name=nowhere");
    browser.expect_words("#explanation dd", &["Deployment shop/web"]);
    scene.visit("");
    shop.member(1).patch("ConfigMap/map54", data("1"));
    shop.expect("ResourceBinding/map54-configmap", "/status/conditions/type=Drifted", Value::Null);

    let stages = json!([{"name": "canary", "approval": true}, {"name": "production"}]);
    world.hub.create(object("RolloutStrategy", "careful").with(spec(json!({"stages": stages}))));
    shop.patch("PropagationPolicy/nowhere", annotated("fairlead.dev/rollout-strategy", "careful"));
    shop.expect("FleetRollout/web-deployment", "/status/phase", "Complete");
    shop.patch("Deployment/web", image("app:2"));
    let approve = "fairlead rollout approve deployment.apps/web -n shop";
    browser.expect_words("#rollouts tr", &["AwaitingApproval", "▶ canary", "production", approve]);

    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "missing"});
    shop.create(object("FederatedHPA", "lost").with(spec(json!({"scaleTargetRef": target, "maxReplicas": 9}))));
    browser.expect_words("#autoscalers tr", &["Stuck", "lost", "from 1 to 9"]);

    world.succeed(&["cordon", "member1"]);
    browser.expect_words(".card", &["member1", "unschedulable:NoSchedule", "fairlead uncordon member1"]);
    world.succeed(&["uncordon", "member1"]);

    shop.patch("PropagationPolicy/maps", placed_on(&[2]));
    browser.expect_words("#holds", &["fairlead approve-removals"]);
    let id = world.status()["holds"][0]["id"].clone();
    browser.expect_words("#holds code", &[id.as_str().unwrap()]);
    scene.visit("cluster=member1&kind=ConfigMap");
    browser.expect_words("#workloads tr", &["leaving member1"]);
}

pub fn a_frozen_server_is_noticed(scene @ Scene { world, browser, .. }: &Scene) {
    scene.visit("");
    browser.expect_words("#workloads", &[]);
    world.signal("open", Signal::STOP);
    browser.expect_words("#offline", &["does not answer", "not live", " s old"]);
    assert_eq!(browser.count(".stale #workloads"), 1);
    browser.fill("#search", "web");
    browser.expect_words("#offline", &["nothing to show"]);
    assert_eq!(browser.count("#workloads"), 0);
    world.signal("open", Signal::CONT);
    eventually("the notices", 0, || browser.count("#offline:not([hidden]), .stale"));
}

pub fn a_dead_members_workloads_come_first(scene @ Scene { world, browser, .. }: &Scene) {
    scene.visit("kind=Role");
    browser.expect("#workloads td:first-child", json!(["Applied"]));
    world.fleet.processes.kill("member2");
    browser.expect_words("#workloads tr", &["Stuck", HOSTILE, "member2: the cluster is not Ready"]);
    browser.expect_words(".card:first-child", &["member2", "Not ready"]);
    scene.visit("workloads=1");
    browser.expect_words("#workloads tr:last-child", &["shop/web"]);
    // Each row that the page calls stuck is one that `status` lists.
    eventually("the difference from `status`", 0, || {
        let stuck = world.status()["stuck"].as_array().unwrap().clone();
        let names = stuck.iter().filter(|it| it["kind"] == "ResourceBinding").map(|it| it["name"].to_string());
        let on_page = browser.read("#workloads h2 small", "textContent")[0].to_string();
        let on_page: usize = on_page.split(' ').nth(3).unwrap().parse().unwrap();
        std::collections::BTreeSet::from_iter(names).len().abs_diff(on_page)
    });
}

pub fn old_data_is_called_old(scene @ Scene { world, browser, .. }: &Scene) {
    scene.visit("");
    ["a", "b"].into_iter().for_each(|replica| world.kill(replica));
    browser.expect_words("#gaps", &["No decision-engine serves 64 of the 64 shards", "at least", "s old"]);
    assert_eq!([".shards .unserved", ".stale #workloads"].map(|it| browser.count(it)), [128, 1]);
    assert!(world.succeed(&["explain", "deploy/web", "-n", "shop"]).contains("no replica of Fairlead is serving it"));
    world.fleet.processes.kill("hub");
    browser.expect_words("#offline", &["The hub", "not live", " s old"]);
    assert_eq!(browser.count(NAMES), 50);
}
