//! What Fairlead writes, and what it makes of changes that it missed.

use serde_json::{Value, json};

use crate::harness::{
    eventually,
    objects::*,
    proxy::{Fault, Proxy},
    world::World,
};

#[test]
fn a_new_template_on_two_members_costs_eight_writes_and_a_restart_none() {
    const TEMPLATES: u64 = 40;
    let world = World::running(2, &["a"], &[]);
    let space = world.space();
    (0..TEMPLATES).for_each(|index| drop(space.create(deployment(&format!("app-{index}"), 4))));
    world.settle();
    let total = || world.hub.writes().values().sum::<u64>();
    let before = total();
    space.create(policy("p", "Deployment", &[]).with(weighted(&[])));
    for index in 0..TEMPLATES {
        space.expect(
            &format!("ResourceBinding/app-{index}-deployment"),
            "/status/conditions/type=FullyApplied/status",
            "True",
        );
    }
    world.settle();
    // A status waits three seconds for the members, and is then written again as each answers. Times have whole seconds.
    let second = |time: &Value| time.as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second();
    let has_waited = |binding: &&Value| {
        let reported = second(&binding["status"]["conditions"][0]["lastTransitionTime"]);
        reported - second(&binding["metadata"]["creationTimestamp"]) >= 3
    };
    let spare = 20 + 2 * space.list("ResourceBinding").iter().filter(has_waited).count() as u64;
    // Two more are the policy's own.
    assert!((8 * TEMPLATES..8 * TEMPLATES + spare).contains(&(total() - before - 2)), "{:?}", world.hub.writes());

    // Things that are wrong must not be reported again either.
    space.create(policy("odd", "ConfigMap/lost", &[9]).with(spec(json!({"failover": {}}))));
    space.create(policy("clash", "ConfigMap/clash", &[1]));
    space.member(1).create(config_map("clash", "local"));
    for (name, reason) in [("lost", "ScheduleBindingFailed"), ("clash", "SyncFailed")] {
        space.create(config_map(name, "hub"));
        space.expect_event(&format!("ConfigMap/{name}"), reason);
    }
    // Nor must a null that the hub drops from a patch, a suspended Work, or an object too deep to read, cause a write.
    let adding = |name, value: Value| {
        let edit = json!({"path": "/spec/template/metadata/creationTimestamp", "operator": "add"})
            .with(json!({"value": value}));
        let target = selecting(&[selector(&format!("Deployment/{name}"))]);
        object("OverridePolicy", name).with(target).with(spec(json!({"overriders": {"plaintext": [edit]}})))
    };
    let nested = |levels| (0..levels).fold(json!(1), |inner, _| json!([inner]));
    space.create(adding("app-0", Value::Null));
    space.create(adding("app-1", nested(200)));
    space.create(adding("app-2", nested(110)));
    space.expect_event("Deployment/app-2", "SyncWorkFailed: it is nested more than 100 levels deep");
    space.create(policy("paused", "ConfigMap/paused", &[1]));
    space.create(config_map("paused", "hub"));
    space.expect_data("paused", json!(["hub", null]));
    space.patch("PropagationPolicy/paused", spec(json!({"suspension": {"dispatching": true}})));
    space.catch_up();
    world.settle();
    let before = world.writes();
    world.stop("a");
    world.start("a", &[]);
    eventually("the Works replayed", true, || {
        world.metric("a", &["passes_total", "work", "done"]) >= 2 * TEMPLATES as i64
    });
    world.settle();
    assert_eq!(world.writes(), before);
}

#[test]
fn changes_made_while_fairlead_was_down_take_effect() {
    let world = World::running(1, &["a"], &[]);
    let space = world.space();
    let objects =
        ["ConfigMap/deleted", "ConfigMap/forced", "Secret/reselected", "ConfigMap/removed", "ConfigMap/swept"];
    for what in objects {
        let (kind, name) = what.split_once('/').unwrap();
        space.create(policy(name, what, &[1]));
        space.create(object(kind, name));
        space.member(1).uid(what);
    }
    world.stop("a");
    let no_finalizers = json!({"metadata": {"finalizers": null}});
    space.delete("PropagationPolicy/deleted");
    space.patch("PropagationPolicy/forced", no_finalizers.clone());
    space.delete("PropagationPolicy/forced");
    space.patch("PropagationPolicy/reselected", selecting(&[selector("Service")]));
    space.delete("ConfigMap/removed");
    space.patch("ResourceBinding/swept-configmap", no_finalizers);
    space.delete("ResourceBinding/swept-configmap");
    space.delete("ConfigMap/swept");

    world.start(
        "a",
        &["--skipped-propagating-apis=v1/Service;batch", "--skipped-propagating-namespaces=private-.*,other"],
    );
    space.expect_gone("PropagationPolicy/deleted");
    objects[3..].iter().for_each(|what| space.member(1).expect_gone(what));
    for what in &objects[..3] {
        space.expect(what, "/metadata/labels", Value::Null);
        assert_eq!(space.read(what, "/metadata/annotations"), Value::Null);
        assert_ne!(space.member(1).read(what, ""), Value::Null);
    }

    space.create(object("Service", "web").with(spec(json!({"ports": [{"port": 80}]}))));
    space.create(object("Namespace", "private-a"));
    world.space_named("kube-now-synced");
    space.catch_up();
    assert_eq!(
        [space.read("ResourceBinding/web-service", ""), space.member(1).read("Namespace/private-a", "")],
        [Value::Null, Value::Null]
    );
}

#[test]
fn a_members_webhook_that_edits_our_copy_starts_no_loop_even_across_a_restart() {
    let world = World::joined(1);
    let proxy = Proxy::before_member(&world, 1);
    proxy.inject(|seen| match seen.method != "GET" && seen.uri.contains("/deployments") {
        true => Fault::Mutate(|copy| {
            copy["spec"]["template"]["spec"]["containers"][0]["image"] = "mirror.example/app".into()
        }),
        false => Fault::None,
    });
    world.start("a", &[]);
    let space = world.space();
    space.create(policy("p", "Deployment", &[]));
    space.create(deployment("web", 2));
    space.member(1).uid("Deployment/web");
    space.member(1).patch("Deployment/web", labelled("local", "yes"));
    world.settle();
    world.stop("a");
    world.start("a", &[]);
    eventually("the Works replayed", true, || world.metric("a", &["passes_total", "work", "done"]) >= 2);
    world.settle();
    let log = proxy.take_log();
    assert_eq!(log.iter().filter(|seen| seen.is_write() && seen.uri.contains("/deployments")).count(), 1);
}
