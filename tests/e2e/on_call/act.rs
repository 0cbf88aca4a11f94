//! `cordon`, `uncordon`, `taint`, `drain`, `rebalance` and `promote`

use super::*;

#[test]
fn a_drain_makes_before_it_breaks_and_names_what_has_nowhere_to_go() {
    let world = World::running(2, &["a"], &["--cluster-status-update-frequency=1s", "--cluster-failure-threshold=1s"]);
    let space = world.space();
    let taints = || world.hub.read("Cluster/member1", "/spec/taints");
    space.create(policy("web", WEB, &[1, 2]).with(weighted(&[(1, 1), (2, 1)])));
    space.create(policy("pinned", "ConfigMap/pinned", &[1]));
    space.create(config_map("pinned", "1"));
    space.create(deployment("web", 2));
    (1..=2).for_each(|member| space.roll_out(member, "web", 1));
    expect_causes(&world, &space, json!([[], []]));

    world.succeed(&["taint", "member1", "gpu=a:PreferNoSchedule"]);
    world.fail(&["taint", "member1", "gpu=b:PreferNoSchedule"], "give --overwrite");
    world.succeed(&["taint", "member1", "gpu-"]);
    world.fail(&["taint", "member1", "gpu-"], "no such taint");
    world.fail(&["cordon", "member9"], "no cluster has joined as member9");
    assert!(world.succeed(&["cordon", "member1", "--dry-run"]).starts_with("No changes to the fleet."));
    let plan = world.succeed(&["drain", "member1", "--dry-run"]);
    assert!(plan.contains("web, from member1") && plan.contains("pinned stays in member1"), "{plan}");
    assert!(taints().as_array().is_none_or(Vec::is_empty));
    world.succeed(&["cordon", "member1"]);
    expect_causes(&world, &space, json!([[], ["Cordoned"]]));
    expect_said(&world, &space, "explain deploy/web", &["in member1: cordoned"]);

    space.patch("PropagationPolicy/web", spec(json!({"failover": {"cluster": {"purgeMode": "Directly"}}})));
    space.expect("ResourceBinding/web-deployment", "/spec/failover/cluster/purgeMode", "Directly");
    world.fail(&["drain", "member1"], "would stop before they start elsewhere");
    space.patch("PropagationPolicy/web", spec(json!({"failover": null})));
    space.expect("ResourceBinding/web-deployment", "/spec/failover", Value::Null);
    world.fail(&["drain", "member1", "--timeout=3s"], "1 copies have yet to leave member1");
    space.expect_replicas("web", json!([1, 2]));
    space.roll_out(2, "web", 2);
    world.fail(&["drain", "member1"], "1 copies stay in member1");
    assert_eq!(
        [space.member(1).read(WEB, "/kind"), space.member(1).read("ConfigMap/pinned", "/kind")],
        [json!(null), json!("ConfigMap")]
    );
    space.patch("PropagationPolicy/pinned", placed_on(&[1, 2]));
    assert!(world.succeed(&["drain", "member1"]).contains("member1 is drained"));

    world.succeed(&["uncordon", "member1"]);
    assert!(taints().as_array().is_none_or(Vec::is_empty));
    expect_said(&world, &space, "rebalance deploy/web --dry-run", &["create in member1 (replicas 0 -> 1)"]);
    assert_eq!(world.hub.list("WorkloadRebalancer").len(), 0);
    assert_eq!(run(&world, &space, "rebalance --all").0, 0);
    space.roll_out(1, "web", 1);
    space.expect_replicas("web", json!([1, 1]));

    world.fleet.processes.kill("member2");
    world.hub.expect("Cluster/member2", "/status/conditions/type=Ready/status", "False");
    world.fail(&["drain", "member2", "--timeout=1s"], "yet to leave");
    space.roll_out(1, "web", 2);
    assert!(world.succeed(&["drain", "member2"]).contains("deleted once it is back"));
}

#[test]
fn a_promoted_object_keeps_its_pods_and_one_that_would_change_is_refused() {
    let (world, space) = (shared(), shared().space());
    space.create(policy("everywhere", "Deployment", &[1, 2, 3]));
    space.member(2).create(deployment("web", 3));
    let identity = || [space.member(2).uid(WEB), space.member(2).read(WEB, "/spec")];
    let before = identity();
    let edit =
        json!({"plaintext": [{"path": "/spec/template/spec/containers/0/image", "operator": "replace", "value": "x"}]});
    let rules = spec(json!({"overrideRules": [{"overriders": edit}]}));
    space.create(object("OverridePolicy", "o").with(selecting(&[selector(WEB)])).with(rules));
    let promote = "promote deploy/web --cluster member2";
    assert_eq!(expect_said(world, &space, promote, &["could move or restart it", "/o would change it"]), 1);
    space.delete("OverridePolicy/o");
    expect_said(world, &space, &format!("{promote} --dry-run"), &["1 to create", "create in member2"]);
    assert_eq!((space.read(WEB, "/kind"), space.list("PropagationPolicy").len()), (Value::Null, 1));

    let (code, text) = run(world, &space, promote);
    assert_eq!(code, 0, "{text}");
    assert_eq!(identity(), before);
    space.patch(WEB, spec(json!({"replicas": 4})));
    space.expect_replicas("web", json!([null, 4, null]));
    expect_said(world, &space, promote, &["the hub has Deployment.apps"]);
}
