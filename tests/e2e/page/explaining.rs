//! The page explains an object from what it watches, where the command lists the hub.

use serde_json::{Value, json};

use super::serve;
use crate::{
    autoscaling::autoscaler,
    harness::{
        api::Api,
        eventually,
        objects::*,
        proxy::Proxy,
        world::{Space, shared},
    },
};

/// The kinds of which a large fleet has thousands.
const MANY: [&str; 6] = ["resourcebindings", "works", "events", "propagationpolicies", "clusters", "federatedhpas"];

fn view(page: &Api, space: &Space, object: &str) -> String {
    let (kind, name) = object.split_once('/').unwrap();
    let path = format!("/view/explain?kind={kind}&namespace={}&name={name}", space.namespace);
    page.must("GET", &path, &Value::Null).as_str().unwrap().replace("&quot;", "\"")
}

/// Of what the command says in these fields, each of which must say something, all that the page does not.
fn left_out(page: &str, said: &Value, fields: &[(&str, &str)]) -> Vec<String> {
    let mut missing = Vec::new();
    for (field, pointer) in fields {
        let items = said[field].as_array().unwrap();
        let texts = items.iter().map(|item| item.pointer(pointer).unwrap().as_str().unwrap());
        missing.extend(texts.filter(|text| !page.contains(text)).map(String::from));
        missing.extend(items.is_empty().then(|| format!("any {field}")));
    }
    missing
}

#[test]
fn the_page_says_what_the_command_does_without_a_long_list_and_tells_a_tenant_no_more() {
    let (world, space, other) = (shared(), shared().space(), shared().space());
    let mounts = spec(json!({"template": {"spec": {"volumes": [{"name": "v", "configMap": {"name": "settings"}}]}}}));
    let in_two = placing(json!({"spreadConstraints": [{"spreadByField": "cluster", "minGroups": 2, "maxGroups": 2}]}));
    space.create(policy("web", "Deployment/web", &[1, 2]).with(in_two).with(spec(json!({"propagateDeps": true}))));
    let by_mistake = selector("Deployment/web").with(json!({"namespace": space.namespace, "apiVersion": "apps/v9"}));
    let fleet_wide = format!("fleet-wide-{}", space.namespace);
    space.create(cluster_policy(&fleet_wide, by_mistake, &[1]));
    space.create(policy("misspelt", "Deployment/wbe", &[1]));
    other.create(policy("next-door", "Deployment/wbe", &[1]));
    space.create(config_map("settings", "1"));
    let uid = space.create(deployment("web", 2).with(mounts))["metadata"]["uid"].clone();
    let cpu = json!({"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 50}});
    space.create(autoscaler("FederatedHPA", "web", json!({"type": "Resource", "resource": cpu})));
    let about = json!({"uid": uid, "namespace": space.namespace});
    space.create(object("Event", "odd").with(json!({"type": "Warning", "reason": "Odd", "involvedObject": about})));

    let (proxy, flag) = Proxy::before_hub(world);
    let mut page = serve(world, "explaining", flag.split_once('=').unwrap().1, &[]);
    let of_workload = [
        ("problems", "/cause"),
        ("nearMisses", "/policy/name"),
        ("clusters", "/name"),
        ("scaling", ""),
        ("warnings", ""),
    ];
    for (object, fields) in
        [("deploy/web", &of_workload[..]), ("cm/settings", &[("requiredBy", ""), ("clusters", "/name")])]
    {
        eventually(&format!("what the page lists for {object}, or leaves out"), [""; 0], || {
            let said = world.succeed(&["explain", object, "-n", &space.namespace, "-ojson"]).parse().unwrap();
            proxy.take_log();
            let shown = view(&page, &space, object);
            let is_long = |uri: &String| {
                MANY.iter().any(|plural| uri.contains(&format!("/{plural}?")))
                    && !["watch=1", "metadata.name", "resourceVersion=0"].iter().any(|part| uri.contains(part))
            };
            let long = proxy.take_log().into_iter().map(|seen| seen.uri).filter(is_long);
            let is_followed = object != "deploy/web" || shown.contains("ConfigMap settings: applied");
            let unfollowed = (!is_followed).then(|| "its dependency".into());
            long.chain(left_out(&shown, &said, fields)).chain(unfollowed).collect::<Vec<_>>()
        });
    }
    let whole = view(&page, &space, "deploy/web");
    assert!(whole.contains("member3") && whole.contains(&fleet_wide) && !whole.contains("next-door"), "{whole}");

    page.token = space.reader_token();
    let own = view(&page, &space, "deploy/web");
    let (seen, unseen) = (["misspelt", "is applied in all 2", "Not readable by you"], ["member3", &fleet_wide]);
    assert!(seen.iter().all(|it| own.contains(it)) && !unseen.iter().any(|it| own.contains(it)), "{own}");
    space.delete(&format!("ClusterPropagationPolicy/{fleet_wide}"));
    world.fleet.processes.kill("explaining");
}
