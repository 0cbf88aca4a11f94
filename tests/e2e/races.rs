//! Changes that land in the middle of a pass.

use serde_json::json;

use crate::harness::{objects::*, proxy::Proxy, world::World};

#[test]
fn a_pass_acts_on_what_it_checked() {
    let world = World::joined(1);
    let (proxy, through) = Proxy::before_hub(&world);
    world.start("a", &[&through]);
    a_dependent_override_is_deleted(&world, &proxy);
}

fn a_dependent_override_is_deleted(world: &World, proxy: &Proxy) {
    let space = world.space();
    let replace = json!({"plaintext": [{"path": "/data/key", "operator": "replace", "value": "ready"}]});
    space.create(object("OverridePolicy", "o").with(spec(json!({"overrideRules": [{"overriders": replace}]}))));
    space.create(policy("p", "ConfigMap/c", &[1]).with(spec(json!({"dependentOverrides": ["o"]}))));
    space.create(policy("witness", "ConfigMap/witness", &[1]));
    space.create(config_map("witness", "hub"));
    space.expect_data("witness", json!(["ready"]));
    let delete = || {
        space.delete("OverridePolicy/o");
        space.expect_data("witness", json!(["hub"]));
    };
    proxy.interrupt("POST /resourcebindings", || drop(space.create(config_map("c", "hub"))), delete);
    space.expect_data("c", json!(["ready"]));
}
