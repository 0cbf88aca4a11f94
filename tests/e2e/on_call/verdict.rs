//! Each state that is not fine, as `status` and `explain` show it.

use super::*;

#[test]
fn the_members_own_reason_reaches_the_hub_and_a_lost_cluster_is_never_fine() {
    let world = world_with_pods(2);
    let space = world.space();
    space.create(policy("web", WEB, &[1, 2]));
    space.create(deployment("web", 1));
    assert_eq!(expect_said(&world, &space, "status --exit-code", &["member2", "Nothing is stuck."]), 0);

    space.patch(WEB, image("app:broken").with(spec(json!({"progressDeadlineSeconds": 2}))));
    let pulls = "its rollout has stopped: container app cannot pull image app:broken";
    expect_said(
        &world,
        &space,
        "explain deploy/web",
        &["but not healthy in 2", &format!("in member1, member2: {pulls}")],
    );
    assert_eq!(expect_said(&world, &space, "status --exit-code", &[pulls]), 3);
    assert_eq!(run(&world, &space, "status").0, 0);
    expect_said(
        &world,
        &space,
        "explain cluster/member1",
        &["is Ready, and has 1 copies, of which 1 are not fine", pulls],
    );
    space.patch(WEB, image("app:2").with(spec(json!({"progressDeadlineSeconds": 600}))));
    expect_causes(&world, &space, json!([[], []]));

    space.member(2).create(object("ResourceQuota", "none").with(spec(json!({"hard": {"pods": 0}}))));
    space.member(2).expect("ResourceQuota/none", "/status/hard/pods", "0");
    space.patch(WEB, spec(json!({"replicas": 2})));
    expect_said(
        &world,
        &space,
        "explain deploy/web",
        &["but not healthy in 1", "in member2: it is not healthy", "exceeded quota"],
    );
    space.patch(WEB, spec(json!({"replicas": 1})));
    expect_causes(&world, &space, json!([[], []]));

    space.create(policy("large", "Deployment/large", &[1]).with(spec(json!({"placement": by_room()}))));
    space.create(deployment("large", 2).with(requesting("100000")));
    expect_said(
        &world,
        &space,
        "status",
        &["no room for 2 of its 2 replicas; that takes up to 200", " more cpu in member1"],
    );
    space.delete("Deployment/large");

    // With Fairlead stopped, the binding keeps the last good report.
    expect_causes(&world, &space, json!([[], []]));
    world.stop("a");
    let lost = json!({"type": "Ready", "status": "False", "reason": "Lost", "message": "\u{1b}[2J\u{9b}2J", "lastTransitionTime": "2026-01-01T00:00:00Z"});
    world.hub.patch("Cluster/member2/status", json!({"status": {"conditions": [lost]}}));
    expect_said(
        &world,
        &space,
        "explain deploy/web",
        &["in member2: the cluster is not Ready", "unreachable, Unknown"],
    );
    expect_said(&world, &space, "status", &["member2: the cluster is not Ready"]);
    for line in ["status", "status -ojson", "explain cluster/member2", "explain cluster/member2 -ojson"] {
        let text = run(&world, &space, line).1;
        assert!(text.contains("2J") && !text.contains(|it: char| it.is_control() && it != '\n'), "{line}: {text:?}");
    }
}

#[test]
fn what_a_user_suspended_is_apart_from_a_held_move_and_a_terminating_namespace() {
    let (world, space) = (shared(), shared().space());
    let mounts = spec(json!({"template": {"spec": {"volumes": [{"name": "v", "configMap": {"name": "c"}}]}}}));
    space.create(policy("web", WEB, &[1]).with(spec(json!({"propagateDeps": true}))));
    space.create(config_map("c", "1"));
    space.create(deployment("web", 1).with(mounts));
    expect_causes(world, &space, json!([["Unhealthy"], []]));
    space.roll_out(1, "web", 1);
    expect_causes(world, &space, json!([[], []]));

    space.patch("PropagationPolicy/web", spec(json!({"dependentOverrides": ["missing"]})));
    expect_causes(world, &space, json!([["Frozen", "Frozen"], []]));
    world.fail(&["status", "-n", "misspelt"], "the hub has no namespace misspelt");

    space
        .patch("PropagationPolicy/web", spec(json!({"dependentOverrides": null, "suspension": {"dispatching": true}})));
    expect_causes(world, &space, json!([[], ["Suspended", "Suspended"]]));
    for line in ["explain deploy/web", "explain cluster/member1 -ojson"] {
        expect_said(world, &space, line, &["changes are suspended, as its workloads' are"]);
    }
    run(world, &space, "pause-repair member1 deploy/web");
    let waiting = "Waiting by choice:\n  in member1: changes are suspended\n  in member1: repair of drift is paused";
    expect_said(world, &space, "explain deploy/web", &[waiting]);
    assert!(!run(world, &space, "explain deploy/web").1.contains("Problems"));

    space.patch("PropagationPolicy/web", spec(json!({"suspension": null})));
    space.patch("PropagationPolicy/web", placed_on(&[2]));
    expect_said(world, &space, "status", &["member2: it is not healthy", "member1 keeps"]);

    space.create(config_map("held", "1").with(json!({"metadata": {"finalizers": ["test.example/hold"]}})));
    space.create(policy("held", "ConfigMap/held", &[1]));
    space.expect_data("held", json!(["1", null, null]));
    space.delete(&format!("Namespace/{}", space.namespace));
    expect_said(world, &space, "status -ojson", &["NamespaceTerminating"]);
    expect_said(world, &space, "explain cm/held", &["is terminating"]);
    space.patch("ConfigMap/held", json!({"metadata": {"finalizers": null}}));
}

#[test]
fn a_policy_shows_what_it_owns_and_lost_and_an_override_what_it_leaves_unchanged() {
    let (world, space) = (shared(), shared().space());
    space.create(policy("one", "ConfigMap/a", &[1]));
    space.create(policy("all", "ConfigMap", &[1, 9]));
    space.catch_up();
    ["a", "b"].iter().for_each(|name| drop(space.create(config_map(name, "1").with(labelled("tier", "gold")))));
    let lost = format!("Lost:\n  ConfigMap {0}/a: to PropagationPolicy {0}/one: ", space.namespace);
    expect_said(world, &space, "explain pp/all", &["there is no cluster member9", "/b\n", &lost]);

    for (name, what, member, said) in [
        ("same", "ConfigMap/a", "member1", "changes nothing in it"),
        ("astray", "ConfigMap/a", "member2", "has no rule for any of its clusters"),
        ("unused", "ConfigMap/z", "member1", "selects nothing that is propagated"),
    ] {
        let label = json!({"labelsOverrider": [{"operator": "add", "value": {"tier": "gold"}}]});
        let rules = json!([{"targetCluster": {"clusterNames": [member]}, "overriders": label}]);
        space.create(
            object("OverridePolicy", name)
                .with(selecting(&[selector(what)]))
                .with(spec(json!({"overrideRules": rules}))),
        );
        expect_said(world, &space, &format!("explain op/{name}"), &[said]);
    }
    expect_said(
        world,
        &space,
        "explain cm/a",
        &["OverridePolicy same selects it, and changes nothing", "astray selects it"],
    );
}

#[test]
fn a_copy_whose_health_cannot_be_read_is_not_fine() {
    let (world, space) = (shared(), shared().space());
    world.define("Riddle");
    space.create(customization(
        "riddle",
        "Riddle",
        &[("healthInterpretation", "function InterpretHealth(it) error('no idea') end")],
    ));
    space.create(policy("p", "Riddle", &[1]));
    space.create(object("Riddle", "one"));
    expect_causes(world, &space, json!([["HealthUnknown"], []]));
}
