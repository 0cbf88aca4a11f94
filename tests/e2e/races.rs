//! Changes that land in the middle of a pass, and watches that lag behind one another.

use serde_json::{Value, json};

use crate::harness::{
    eventually,
    objects::*,
    proxy::{Fault, Proxy, Seen},
    world::World,
};

#[test]
fn no_copy_suffers_from_the_order_in_which_changes_are_heard_of() {
    let world = World::joined(2);
    let (proxy, through) = Proxy::before_hub(&world);
    let start = |name: &str| world.start(name, &[&through, "--rate-limiter-max-delay=1s"]);
    a_namespace_is_made_again_unseen(&world, &proxy, || start("a"));
    world.await_clusters();
    a_dependent_override_is_deleted_during_a_pass(&world, &proxy);
    a_cluster_is_labelled_while_a_policy_widens(&world, &proxy);
    a_policy_names_namespaces_during_a_discovery(&world, &proxy);
    an_override_takes_anothers_place_unseen(&world, &proxy);
    a_policy_takes_anothers_place_unseen(&world, &proxy);
    a_dependency_is_looked_at_before_its_parent_has_a_binding(&world, &proxy, || start("b"));
    a_parent_has_a_work_unseen(&world, &proxy);
    a_successor_was_deleted_unseen(&world, &proxy);
    a_workload_leaves_its_group_before_anyone_else_chooses(&world);
    a_cluster_is_tainted_unseen_and_another_replica_evicts(&world, &proxy);
    a_member_joins_again_unseen(&world, &proxy);
}

fn creates_a_binding(seen: &Seen) -> bool {
    seen.method == "POST" && seen.uri.ends_with("/resourcebindings")
}

fn overriding(kind: &str, name: &str) -> Value {
    let replace = json!({"plaintext": [{"path": "/data/key", "operator": "replace", "value": "ready"}]});
    object(kind, name).with(spec(json!({"overrideRules": [{"overriders": replace}]})))
}

fn finalizers(names: Value) -> Value {
    json!({"metadata": {"finalizers": names}})
}

fn a_namespace_is_made_again_unseen(world: &World, proxy: &Proxy, start: impl FnOnce()) {
    let space = world.existing_space("again");
    world.hub.create(object("Namespace", "again").with(finalizers(json!(["test.example/slow"]))));
    world.hub.delete("Namespace/again");
    proxy.stall_watches("/namespaces?");
    start();
    world.hub.patch("Namespace/again", finalizers(Value::Null));
    world.hub.expect_gone("Namespace/again");
    world.hub.create(object("Namespace", "again"));
    space.create(policy("p", "ConfigMap/c", &[1]));
    space.create(config_map("c", "hub"));
    space.uid("ResourceBinding/c-configmap");
    proxy.heal();
}

fn a_dependent_override_is_deleted_during_a_pass(world: &World, proxy: &Proxy) {
    let space = world.space();
    space.create(overriding("OverridePolicy", "o"));
    space.create(policy("p", "ConfigMap/c", &[1]).with(spec(json!({"dependentOverrides": ["o"]}))));
    space.create(policy("witness", "ConfigMap/witness", &[1]));
    space.create(config_map("witness", "hub"));
    space.expect_data("witness", json!(["ready", null]));
    let delete = || {
        space.delete("OverridePolicy/o");
        space.expect_data("witness", json!(["hub", null]));
    };
    proxy.interrupt(creates_a_binding, || drop(space.create(config_map("c", "hub"))), delete);
    space.expect_data("c", json!(["ready", null]));
}

fn a_cluster_is_labelled_while_a_policy_widens(world: &World, proxy: &Proxy) {
    let space = world.space();
    let tiers = |values: &[&str]| {
        let selector = json!({"matchExpressions": [{"key": "tier", "operator": "In", "values": values}]});
        spec(json!({"placement": {"clusterAffinity": {"labelSelector": selector}}}))
    };
    world.hub.patch("Cluster/member1", labelled("tier", "old"));
    for (name, reach) in [("c", &["old"][..]), ("witness", &["old", "new"])] {
        space.create(policy(name, &format!("ConfigMap/{name}"), &[]).with(tiers(reach)));
        space.create(config_map(name, "hub"));
        space.expect(&format!("ResourceBinding/{name}-configmap"), "/status/aggregatedStatus/0/applied", true);
    }
    let label = || {
        world.hub.patch("Cluster/member2", labelled("tier", "new"));
        space.expect_data("witness", json!(["hub", "hub"]));
    };
    // A write's echo that overtook its reply would wake the key anyway.
    proxy.stall_watches("/resourcebindings?");
    proxy.interrupt(
        |seen| seen.method == "PATCH" && seen.uri.ends_with("/c-configmap"),
        || drop(space.patch("PropagationPolicy/c", tiers(&["old", "new"]))),
        label,
    );
    space.expect_data("c", json!(["hub", "hub"]));
    proxy.heal();
}

fn a_policy_names_namespaces_during_a_discovery(world: &World, proxy: &Proxy) {
    world.hub.create(object("Namespace", "own").with(labelled("namespace.karmada.io/skip-auto-propagation", "true")));
    world.space();
    let claim = || {
        world.hub.create(cluster_policy("own", selector("Namespace/own"), &[2]));
        let id = "/metadata/labels/clusterpropagationpolicy.karmada.io~1permanent-id";
        eventually("the policy's id", true, || world.hub.read("ClusterPropagationPolicy/own", id).is_string());
        world.settle();
    };
    proxy.interrupt(|seen| seen.uri == "/apis", || drop(world.hub.create(definition("Spur"))), claim);
    world.members[1].uid("Namespace/own");
}

fn an_override_takes_anothers_place_unseen(world: &World, proxy: &Proxy) {
    let space = world.space();
    space.create(overriding("OverridePolicy", "old"));
    space.create(policy("p", "ConfigMap/moved", &[1]));
    space.create(config_map("moved", "hub"));
    space.expect_data("moved", json!(["ready", null]));
    let mut changes = space.member(1).watch("ConfigMap");

    proxy.stall_watches("/clusteroverridepolicies?");
    let marking = json!({"plaintext": [
        {"path": "/data/key", "operator": "replace", "value": "ready"},
        {"path": "/data/by", "operator": "add", "value": "new"},
    ]});
    let new = object("ClusterOverridePolicy", "new").with(selecting(&[selector("ConfigMap/moved")]));
    world.hub.create(new.with(spec(json!({"overrideRules": [{"overriders": marking}]}))));
    space.delete("OverridePolicy/old");
    space.member(1).expect("ConfigMap/moved", "/data/by", "new");
    let next = changes.find(|change| change["type"] == "MODIFIED").unwrap();
    assert_eq!(next["object"]["data"], json!({"key": "ready", "by": "new"}));
    proxy.heal();
}

fn a_policy_takes_anothers_place_unseen(world: &World, proxy: &Proxy) {
    let space = world.space();
    let for_team = |team: &str| {
        let selector = selector("Deployment").with(json!({"labelSelector": {"matchLabels": {"team": team}}}));
        policy(team, "Deployment", &[1]).with(selecting(&[selector]))
    };
    space.create(for_team("old"));
    space.create(policy("rest", "Deployment", &[2]));
    space.create(deployment("web", 1).with(labelled("team", "old")));
    space.create(deployment("other", 1));
    space.expect_replicas("web", json!([1, null]));
    space.expect_replicas("other", json!([null, 1]));
    let copies = space.uids("Deployment/web");

    proxy.stall_watches("/propagationpolicies?");
    space.create(for_team("new"));
    space.patch("Deployment/web", labelled("team", "new"));
    space.member(1).expect("Deployment/web", "/metadata/labels/team", "new");
    assert_eq!(space.uids("Deployment/web"), copies);
    proxy.heal();
}

fn a_dependency_is_looked_at_before_its_parent_has_a_binding(world: &World, proxy: &Proxy, start: impl FnOnce()) {
    let space = world.space();
    let volumes = json!([{"name": "v", "secret": {"secretName": "s"}}]);
    space.create(policy("p", "Deployment", &[1]).with(spec(json!({"propagateDeps": true}))));
    space.create(object("Secret", "s"));
    space.create(deployment("web", 1).with(spec(json!({"template": {"spec": {"volumes": volumes}}}))));
    let copy = space.member(1).uid("Secret/s");
    space.expect_replicas("web", json!([1, null]));
    world.stop("a");
    for binding in ["ResourceBinding/web-deployment", "ResourceBinding/s-secret"] {
        space.patch(binding, finalizers(Value::Null));
        space.delete(binding);
    }
    proxy.inject(|seen| if creates_a_binding(seen) { Fault::Refuse(503) } else { Fault::None });
    start();
    eventually("a pass that waits", true, || world.metric("b", &["passes_total", "template", "conflict"]) > 1);
    proxy.heal();
    space.uid("ResourceBinding/s-secret");
    world.settle();
    assert_eq!(space.member(1).uid("Secret/s"), copy);
}

fn a_parent_has_a_work_unseen(world: &World, proxy: &Proxy) {
    // Enough that some workload is the other replica's and its dependency is not.
    const PAIRS: usize = 16;
    world.start("other", &["--roles=decision-engine"]);
    let space = world.space();
    let works = |member: u8| -> Vec<_> {
        let is_kept = |meta: &Value| {
            meta["annotations"]["resourcebinding.karmada.io/namespace"] == space.namespace
                && meta["deletionTimestamp"].is_null()
        };
        let all = world.hub.within(&format!("karmada-es-member{member}")).list("Work").into_iter();
        all.filter(|work| is_kept(&work["metadata"])).map(|work| work["metadata"]["uid"].clone()).collect()
    };
    world.settle();
    proxy.stall_watches("/works?");
    space.create(policy("p", "Deployment", &[1]).with(spec(json!({"propagateDeps": true}))));
    for name in (0..PAIRS).map(|index| format!("app-{index}")) {
        let volumes = json!([{"name": "v", "configMap": {"name": name}}]);
        space.create(config_map(&name, "hub"));
        space.create(deployment(&name, 1).with(spec(json!({"template": {"spec": {"volumes": volumes}}}))));
    }
    eventually("the first member's Works", 2 * PAIRS, || works(1).len());
    let before = works(1);
    let suspended = spec(json!({"suspension": {"dispatchingOnClusters": {"clusterNames": ["member1"]}}}));
    space.patch("PropagationPolicy/p", placed_on(&[2]).with(suspended));
    eventually("the second member's Works", 2 * PAIRS, || works(2).len());
    world.settle();
    assert_eq!(works(1), before);
    proxy.heal();
    world.stop("other");
}

fn a_successor_was_deleted_unseen(world: &World, proxy: &Proxy) {
    let (space, works) = (world.space(), world.hub.within("karmada-es-member1"));
    space.create(policy("p", "ConfigMap", &[1, 2]));
    space.create(config_map("c", "hub"));
    space.expect("ResourceBinding/c-configmap", "/status/conditions/type=FullyApplied/status", "True");
    let name = space.member(1).read("ConfigMap/c", "/metadata/annotations/work.karmada.io~1name");
    let work = format!("Work/{}", name.as_str().unwrap());

    proxy.stall_watches("/works?");
    works.await_replacement(&work, || {
        works.patch(&work, finalizers(Value::Null));
        works.delete(&work);
        space.patch("PropagationPolicy/p", placed_on(&[1]));
    });
    proxy.heal();
    space.expect_data("c", json!(["hub", null]));
}

fn a_workload_leaves_its_group_before_anyone_else_chooses(world: &World) {
    let space = world.space();
    space.create(placing(on_one().with(json!({"workloadAffinity": {"antiAffinity": {"groupByLabelKey": "team"}}}))));
    let home = |name: &str| {
        let binding = format!("ResourceBinding/{name}-deployment");
        space.create(deployment(name, 1).with(labelled("team", "a")));
        space.expect(&binding, "/status/conditions/type=Scheduled/status", "True");
        space.read(&binding, "/spec/clusters")
    };
    let [_, vacated] = ["stayer", "leaver"].map(home);
    space.delete("Deployment/leaver");
    space.expect_gone("ResourceBinding/leaver-deployment");
    assert_eq!(home("newcomer"), vacated);
}

fn a_cluster_is_tainted_unseen_and_another_replica_evicts(world: &World, proxy: &Proxy) {
    let (space, binding) = (world.space(), "ResourceBinding/web-deployment");
    space.create(placing(on_one()));
    space.create(deployment("web", 1));
    space.expect(binding, "/status/conditions/type=FullyApplied/status", "True");
    let (from, to) = if space.read(binding, "/spec/clusters/0/name") == "member1" { (1, 2) } else { (2, 1) };
    space.roll_out(from, "web", 1);
    space.expect(binding, "/status/aggregatedStatus/0/health", "Healthy");

    proxy.stall_watches("/clusters?");
    let (cluster, from) = (format!("Cluster/member{from}"), format!("member{from}"));
    world.hub.patch(&cluster, spec(json!({"taints": [{"key": "drain", "effect": "NoExecute"}]})));
    let task = json!({
        "fromCluster": from, "replicas": 1, "reason": "TaintUntolerated", "producer": "TaintManager",
        "purgeMode": "Gracefully", "clustersBeforeFailover": [from],
    });
    let stand_in = json!({"name": format!("member{to}"), "replicas": 1});
    space.patch(binding, spec(json!({"clusters": [stand_in], "gracefulEvictionTasks": [task]})));
    space.expect_replicas("web", json!([1, 1]));
    proxy.heal();
    world.hub.patch(&cluster, spec(json!({"taints": null})));
}

fn a_member_joins_again_unseen(world: &World, proxy: &Proxy) {
    let works = world.hub.within("karmada-es-gone");
    let cluster = object("Cluster", "gone").with(spec(json!({"syncMode": "Push"})));
    world.hub.create(cluster.clone());
    world.hub.uid("Namespace/karmada-es-gone");
    works.create(object("Work", "slow").with(spec(json!({}))).with(finalizers(json!(["test.example/slow"]))));
    eventually("a Work that Fairlead knows of", true, || works.list("Work").len() > 1);
    world.hub.delete("Cluster/gone");
    eventually("the departure", true, || works.read("Work/slow", "/metadata/deletionTimestamp").is_string());

    let join_again = || {
        world.hub.patch("Cluster/gone", finalizers(Value::Null));
        world.hub.create(cluster);
        works.create(object("Work", "new").with(spec(json!({}))));
    };
    let stall = || proxy.stall_watches("/clusters?");
    proxy.interrupt(|seen| seen.method == "GET" && seen.uri.ends_with("/clusters/gone"), stall, join_again);
    world.hub.expect("Cluster/gone", "/metadata/finalizers/0", "karmada.io/cluster-controller");
    let state = ["/kind", "/metadata/deletionTimestamp"].map(|field| works.read("Work/new", field));
    assert_eq!(state, [json!("Work"), Value::Null]);
}
