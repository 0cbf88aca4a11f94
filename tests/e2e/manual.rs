//! The manual's examples do what it says.

use serde_json::{Value, json};

use crate::harness::{
    objects::*,
    world::{Space, World},
};

/// Creates every object in the page's YAML blocks.
fn follow(space: &Space, page: &str) {
    let blocks: Vec<_> = page.split("```yaml\n").skip(1).map(|block| block.split("```").next().unwrap()).collect();
    assert!(!blocks.is_empty());
    for object in blocks.iter().flat_map(|block| serde_saphyr::from_multiple::<Value>(block).unwrap()) {
        assert_eq!(object["apiVersion"], crate::harness::api::api_version(object["kind"].as_str().unwrap()));
        space.create(object);
    }
}

#[test]
fn each_pages_examples_have_the_effect_that_it_describes() {
    let world = World::running(2, &["a"], &[]);
    world.define("Pool");
    for (member, region) in [(1, "east"), (2, "west")] {
        world.resize(member, 8 * member as u32);
        world
            .hub
            .patch(&format!("Cluster/member{member}"), labelled("env", "prod").with(spec(json!({"region": region}))));
    }

    let shop = world.space();
    follow(&shop, include_str!("../../docs/reference/policies.md"));
    shop.expect_replicas("web", json!([1, 2]));
    shop.expect_copies("ConfigMap/settings", "/kind", json!(["ConfigMap", "ConfigMap"]));
    shop.expect_copies("ResourceQuota/team", "/spec/hard/cpu", json!(["4", null]));
    follow(&shop, include_str!("../../docs/reference/overrides.md"));
    let images = json!(["registry.example/web:1", "west.registry.example/web:1"]);
    shop.expect_copies("Deployment/web", "/spec/template/spec/containers/0/image", images);
    shop.expect_copies("ConfigMap/settings", "/data/app.yaml", json!(["log: info\n", "log: debug\n"]));

    let pools = world.space();
    follow(&pools, include_str!("../../docs/reference/interpreters.md"));
    pools.expect_copies("Pool/workers", "/spec/size", json!([3, 3]));
    pools.member(1).patch("Pool/workers/status", json!({"status": {"ready": 2}}));
    pools.expect("Pool/workers", "/status/ready", 2);

    let scored = world.space();
    follow(&scored, include_str!("../../docs/reference/scheduling.md"));
    scored.catch_up();
    scored.create(deployment("api", 2));
    scored.expect_replicas("api", json!([2, null]));

    let guarded = world.space();
    follow(&guarded, include_str!("../../docs/reference/failover.md"));
    guarded.create(deployment("checkout", 1));
    guarded.expect_replicas("checkout", json!([1, null]));
    world.hub.patch("Cluster/member1", spec(json!({"taints": [{"key": "drain", "effect": "NoExecute"}]})));
    guarded.expect_replicas("checkout", json!([1, 1]));
}
