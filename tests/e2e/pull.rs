//! Pull agents, from `join` to `unjoin`. The stories share one fleet, and run side by side since they mostly wait.

mod pod;
mod rights;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
    thread,
    time::Duration,
};

use serde_json::{Value, json};

use self::pod::{DEPLOYMENT, Pod, home};
use crate::autoscaling::{autoscaler, create_pod, create_sample};
use crate::harness::{
    api::Api,
    eventually,
    objects::*,
    proxy::{Fault, Proxy, Seen},
    world::{Space, World},
};
use crate::rollouts::{IMAGE, STRATEGY, image, strategy};

const READY: &str = "/status/conditions/type=Ready";
const SETTINGS: &str = "ConfigMap/settings";
const GRACE: Duration = Duration::from_secs(6);
const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";

fn join_args(world: &World, name: &str, context: &str) -> Vec<String> {
    let (kubeconfig, hub) = (world.fleet.kubeconfig().display().to_string(), &world.hub.url);
    let flags = format!(
        "--cluster-context={context} --mode=pull --agent-image=registry.example/fairlead:1 --hub-endpoint={hub}"
    );
    ["join", name, "--cluster-kubeconfig", &kubeconfig].into_iter().chain(flags.split(' ')).map(Into::into).collect()
}

fn words(args: &[String]) -> Vec<&str> {
    args.iter().map(String::as_str).collect()
}

fn join(world: &World, member: &Api) {
    world.succeed(&words(&join_args(world, &member.name, &member.name)));
}

fn holder(world: &World, cluster: &str) -> Value {
    world.hub.within("karmada-cluster").read(&format!("Lease/{cluster}"), "/spec/holderIdentity")
}

fn refused_if(is_refused: bool) -> Fault {
    if is_refused { Fault::Refuse(503) } else { Fault::None }
}

/// Counts from the last time that the log was taken.
#[track_caller]
fn await_requests(proxy: &Proxy, count: usize, wanted: impl Fn(&Seen) -> bool) {
    let mut seen = 0;
    eventually("whether enough requests came", true, || {
        seen += proxy.take_log().iter().filter(|request| wanted(request)).count();
        seen >= count
    });
}

/// Sends an edit all the way to one member.
#[track_caller]
fn edit(shop: &Space, member: usize) {
    let (key, value) = (format!("for{member}"), fastrand::u64(..).to_string());
    shop.patch(SETTINGS, json!({"data": {&key: value}}));
    shop.member(member).expect(SETTINGS, &format!("/data/{key}"), value);
}

#[test]
fn agents_serve_their_own_clusters_and_delete_only_what_was_meant_to_go() {
    let world = &World::bare(2);
    world.succeed(&["install"]);
    let service = json!({"service": {"namespace": "default", "name": "interpreter"}});
    let webhook =
        json!({"name": "w.test.example", "clientConfig": service, "interpreterContextVersions": ["v1alpha1"]});
    world.hub.create(object("ResourceInterpreterWebhookConfiguration", "w").with(json!({"webhooks": [webhook]})));
    thread::scope(|scope| world.members.iter().for_each(|member| drop(scope.spawn(|| join(world, member)))));
    let (engines_proxy, route) = Proxy::before_hub(world);
    let grace = format!("--cluster-monitor-grace-period={GRACE:?}");
    world.launch("a", &[&route, &grace, "--unjoin-grace-period=30s", "--rate-limiter-max-delay=1s"]);
    let [(first_proxy, first_route), (second_proxy, second_route)] = [(); 2].map(|()| pod::proxy(world));
    let _second = Pod::start(world, "second", &world.members[1], Some(&second_route));
    joining_is_checked_and_safe_to_repeat(world);
    let old = Pod::start(world, "old", &world.members[0], None);
    world.await_clusters();
    let new = Pod::start(world, "new", &world.members[0], Some(&first_route));

    let shop = &world.space_named("shop");
    shop.create(policy("p", SETTINGS, &[1, 2]));
    shop.create(config_map("settings", "1"));
    shop.expect_data("settings", json!(["1", "1"]));
    shop.expect("ResourceBinding/settings-configmap", "/status/conditions/type=FullyApplied/status", "True");
    rights::check(world);
    an_agent_reports_drift_obeys_a_pause_and_keeps_data(world);
    agents_take_part_in_a_rollout(world);
    agents_report_metrics_and_room(world);

    thread::scope(|scope| {
        scope.spawn(|| a_hub_that_loses_a_namespace_or_a_cluster_costs_no_copy(world, shop, &second_proxy));
        scope.spawn(|| a_cluster_whose_agent_is_dead_is_unjoined(world));
        let copy = shop.member(1).uid(SETTINGS);
        of_two_pods_only_the_leases_holder_writes(world, shop, old, &new);
        a_create_that_lands_after_its_work_has_gone_is_undone(shop);
        a_hub_outage_stops_writes_and_turns_no_cluster_unknown(world, shop, &new, [&engines_proxy, &first_proxy]);
        scope.spawn(|| karmadas_agent_counts_as_alive(world));
        let new = a_refused_agents_cluster_is_unknown_until_it_is_back(world, new, &first_proxy, &first_route);
        edit(shop, 1);
        assert_eq!(shop.member(1).uid(SETTINGS), copy);
        unjoin_removes_the_copies_and_then_the_agent(world, shop, &new);
    });
}

fn agents_take_part_in_a_rollout(world: &World) {
    let space = world.space();
    space.create(strategy("careful", json!({}), json!({})));
    space.create(policy("p", "Deployment", &[1, 2]).with(annotated(STRATEGY, "careful")));
    space.create(deployment("web", 1));
    [1, 2].into_iter().for_each(|member| space.roll_out(member, "web", 1));
    space.patch("Deployment/web", image("app:2"));
    space.expect_copies("Deployment/web", IMAGE, json!(["app:2", "registry.example/app:1"]));
    space.roll_out(1, "web", 1);
    space.member(2).expect("Deployment/web", IMAGE, "app:2");
    space.delete("Deployment/web");
    space.expect_replicas("web", json!([null, null]));
}

fn agents_report_metrics_and_room(world: &World) {
    let (space, member) = (world.space(), &world.members[0]);
    let samples = definition("PodMetrics").with(annotated("api-approved.kubernetes.io", "unapproved"));
    let names = json!({"metadata": {"name": "pods.metrics.k8s.io"}, "spec": {"group": "metrics.k8s.io", "names": {"plural": "pods"}}});
    let mut samples = samples.with(names);
    samples["spec"]["versions"][0]["name"] = "v1beta1".into();
    member.create(samples);
    eventually("the metrics API", 200, || member.call("GET", &member.path("PodMetrics"), &Value::Null).0);
    create_pod(space.member(1), "web", "web-1", "registry.example/app:1");
    space.member(1).patch("Pod/web-1/status", json!({"status": {"phase": "Running"}}));
    create_sample(space.member(1), "web", "web-1", 300);
    space.create(policy("p", "Deployment", &[1]));
    space.create(deployment("web", 1));
    let memory = json!({"type": "Resource", "resource": {"name": "memory", "target": {"type": "AverageValue", "averageValue": 100}}});
    space.create(autoscaler("FederatedHPA", "web", memory));
    space.expect_replicas("web", json!([3, null]));
    world.resize(1, 4);
    world.hub.within("karmada-es-member1").uid("ClusterCapacity/member1");
    member.delete("Node/node");
    space.delete("FederatedHPA/web");
    space.delete("Deployment/web");
    space.expect_replicas("web", json!([null, null]));
    world.await_clusters();
}

fn joining_is_checked_and_safe_to_repeat(world: &World) {
    let (member, pull) = (&world.members[0], join_args(world, "member1", "member1"));
    for (args, complaint) in [
        (join_args(world, "alias", "member1"), "already joined as member1"),
        (join_args(world, "member1", "member2"), "already joined as"),
        (join_args(world, "itself", "hub"), "leads to the hub itself"),
        (pull[..5].into(), "has joined in Pull mode"),
        (pull[..6].into(), "--agent-image"),
        (pull[..7].into(), "give --hub-endpoint"),
        ([&pull[..5], &pull[6..]].concat(), "need --mode pull"),
        ([&pull[..7], &["--hub-endpoint=http://hub.example".into()]].concat(), "use an https URL"),
        (vec!["run".into(), "--cluster=member1".into()], "needs --roles applier"),
    ] {
        world.fail(&words(&args), complaint);
    }

    let role = "ClusterRole/fairlead-agent-member1";
    let marks = member.read(role, "/metadata/annotations");
    member.patch(role, json!({"metadata": {"annotations": {"fairlead.dev/hub": "another"}}}));
    world.fail(&words(&pull), "for another hub");
    member.patch(role, json!({"metadata": {"annotations": marks}}));

    let additions = json!({"replicas": 2, "template": {"spec": {"imagePullSecrets": [{"name": "registry"}]}}});
    let before = home(member).patch(DEPLOYMENT, spec(additions));
    join(world, member);
    assert_eq!(home(member).read(DEPLOYMENT, ""), before);

    let pod = |template: &Value| object("Pod", "p").with(spec(template["spec"].clone()));
    let (code, reply) = home(member).try_create(pod(&pod_template("plain")));
    assert!(code == 403 && reply["message"].as_str().unwrap().contains("restricted"), "{reply}");
    home(member).create(pod(&before["spec"]["template"]));
}

fn of_two_pods_only_the_leases_holder_writes(world: &World, shop: &Space, old: Pod, new: &Pod) {
    new.expect("/readyz", 200);
    edit(shop, 1);
    let status = world.status();
    let shown = status["clusters"].as_array().unwrap().iter().find(|cluster| cluster["name"] == "member1").unwrap();
    assert!(old.is(&holder(world, "member1")) && old.is(&shown["applier"]), "{shown}");
    assert!(old.writes_to_member() > 0 && new.writes_to_member() == 0);
    world.stop(old.name);
    eventually("whether the new pod holds the Lease", true, || new.is(&holder(world, "member1")));
    edit(shop, 1);
}

fn a_create_that_lands_after_its_work_has_gone_is_undone(shop: &Space) {
    let (member, name) = (shop.member(1), "ConfigMap/brief");
    shop.create(policy("brief", name, &[1]));
    shop.create(config_map("brief", "1"));
    member.uid(name);
    let copy = member.read(name, "").with(json!({"metadata": {"uid": null, "resourceVersion": null}}));
    shop.delete(name);
    member.expect_gone(name);
    shop.expect_gone("ResourceBinding/brief-configmap");
    member.create(copy);
    member.expect_gone(name);
}

fn a_hub_outage_stops_writes_and_turns_no_cluster_unknown(
    world: &World,
    shop: &Space,
    pod: &Pod,
    proxies: [&Proxy; 2],
) {
    let [engines, agents] = proxies;
    let is_roll_call = |seen: &Seen| seen.method == "GET" && seen.uri.contains("/karmada-cluster/leases?");
    let unknowns =
        || world.hub.within("default").events("Cluster/member1").into_iter().filter(|it| it.contains("Unknown"));
    let before = unknowns().count();
    // Only Leases fail, so that the other stories go on, and nothing but its Lease holds the agent back.
    // The engine hears the last renewal, is away for the grace period, and is back two roll calls before the agent.
    let (answered, may_end) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicBool::new(false)));
    let count = answered.clone();
    agents.inject(move |seen| refused_if(seen.is_lease() && count.load(Ordering::SeqCst) < 3));
    let (count, has_leave, mut first) = (answered.clone(), may_end.clone(), None);
    engines.inject(move |seen| {
        if !is_roll_call(seen) {
            return Fault::None;
        }
        let is_away = first.is_some_and(|first| seen.at - first < GRACE || !has_leave.load(Ordering::SeqCst));
        first.get_or_insert(seen.at);
        count.fetch_add((!is_away).into(), Ordering::SeqCst);
        refused_if(is_away)
    });
    pod.expect("/readyz", 503);
    let writes = pod.writes_to_member();
    shop.member(1).patch(SETTINGS, data("drifted"));
    may_end.store(true, Ordering::SeqCst);
    eventually("whether the outage is over", true, || {
        let (written, is_over) = (pod.writes_to_member(), answered.load(Ordering::SeqCst) >= 3);
        assert!(is_over || written == writes, "it wrote without its Lease");
        is_over
    });
    shop.member(1).expect(SETTINGS, "/data/key", "1");
    assert_eq!(unknowns().count(), before);
}

fn a_refused_agents_cluster_is_unknown_until_it_is_back<'a>(
    world: &'a World,
    pod: Pod,
    proxy: &Proxy,
    route: &Value,
) -> Pod<'a> {
    for code in [401, 403, 404] {
        proxy.inject(move |_| Fault::Refuse(code));
        proxy.take_log();
        proxy.sever_watches();
        await_requests(proxy, 1, |seen| seen.uri.contains("/works"));
    }
    drop(pod);
    let digest = "/spec/template/metadata/annotations";
    let (member, before) = (&world.members[0], home(&world.members[0]).read(DEPLOYMENT, digest));
    world.hub.within("karmada-cluster").delete("ServiceAccount/fairlead-agent.member1");
    world.hub.within("karmada-cluster").expect_gone("Secret/fairlead-agent.member1");
    join(world, member);
    assert_ne!(home(member).read(DEPLOYMENT, digest), before, "a new token needs a new pod");
    let pod = Pod::start(world, "restarted", member, Some(route));
    pod.expect("/healthz", 200);
    world.hub.expect("Cluster/member1", &format!("{READY}/reason"), "ClusterStatusUnknown");
    assert_eq!(world.hub.read("Cluster/member1", &format!("{READY}/status")), "Unknown");
    world.hub.expect("Cluster/member1", "/spec/taints/0/key", "cluster.karmada.io/unreachable");
    pod.expect("/readyz", 503);
    assert_eq!(pod.writes_to_member(), 0);

    proxy.heal();
    world.hub.expect("Cluster/member1", &format!("{READY}/status"), "True");
    world.hub.expect("Cluster/member1", "/spec/taints", Value::Null);
    pod
}

fn unjoin_removes_the_copies_and_then_the_agent(world: &World, shop: &Space, pod: &Pod) {
    let (member, credentials) = (&world.members[0], rights::as_agent(world, &world.members[0]));
    let kubeconfig = world.fleet.members()[0].kubeconfig.to_str().unwrap();
    thread::scope(|scope| {
        world.signal(pod.name, rustix::process::Signal::STOP);
        scope.spawn(|| world.succeed(&["unjoin", "member1", "--cluster-kubeconfig", kubeconfig]));
        let works = world.hub.within("karmada-es-member1");
        let are_deleted = || works.list("Work").iter().all(|work| work["metadata"]["deletionTimestamp"].is_string());
        eventually("whether the Works are being deleted", true, are_deleted);
        assert_eq!(member.read("ClusterRole/fairlead-agent-member1", "/kind"), "ClusterRole");
        world.signal(pod.name, rustix::process::Signal::CONT);
    });
    assert_eq!(shop.member(1).read(SETTINGS, ""), Value::Null);
    assert_eq!(member.read("Namespace/shop", "/status/phase"), "Active");
    for path in made_on_hub(&world.hub, "member1") {
        assert_eq!(world.hub.call("GET", &path, &Value::Null).0, 404, "{path}");
    }
    let is_refused =
        || [401, 403].contains(&credentials.call("GET", &credentials.path("Cluster/member1"), &Value::Null).0);
    eventually("whether the agent's token is refused", true, is_refused);
    home(member).expect_gone(DEPLOYMENT);
    eventually("whether its namespace is going", true, || {
        member.read("Namespace/fairlead-agent-member1", "/status/phase") != "Active"
    });
}

/// The two in the cluster's own namespace come first.
fn made_on_hub(hub: &Api, cluster: &str) -> Vec<String> {
    let (account, system) = (format!("fairlead-agent.{cluster}"), hub.within("karmada-cluster"));
    let scopes = [&format!("namespaces/karmada-es-{cluster}/"), "namespaces/karmada-cluster/", "cluster"];
    let roles =
        scopes.iter().flat_map(|scope| ["roles", "rolebindings"].map(|kind| format!("{RBAC}/{scope}{kind}/{account}")));
    let rest = [format!("ServiceAccount/{account}"), format!("Secret/{account}"), format!("Lease/{cluster}")];
    roles.chain(rest.map(|object| system.path(&object))).collect()
}

/// The agent keeps its rights throughout, as it does for a moment in real life, so only its own checks hold it back.
fn a_hub_that_loses_a_namespace_or_a_cluster_costs_no_copy(world: &World, shop: &Space, proxy: &Proxy) {
    let (hub, copy, made) = (&world.hub, shop.member(2).uid(SETTINGS), made_on_hub(&world.hub, "member2"));
    let set = |paths: &[String], fields: Value| {
        paths.iter().for_each(|path| drop(hub.must("PATCH", path, &json!({"metadata": fields}))))
    };
    let (space, works) = ("Namespace/karmada-es-member2", hub.within("karmada-es-member2"));
    set(&made[..2], json!({"finalizers": ["test.example/hold"]}));
    hub.await_replacement(space, || {
        hub.delete(space);
        eventually("the Works that are left", 0, || works.list("Work").len());
        proxy.take_log();
        await_requests(proxy, 2, Seen::is_lease);
        set(&made[..2], json!({"finalizers": null}));
    });
    let leases = hub.within("karmada-cluster");
    leases.await_replacement("Lease/member2", || leases.delete("Lease/member2"));
    join(world, &world.members[1]);
    edit(shop, 2);
    assert_eq!(shop.member(2).uid(SETTINGS), copy);

    set(&made, json!({"ownerReferences": null}));
    proxy.stall_watches("/clusters");
    let is_lookup = |seen: &Seen| seen.method == "GET" && seen.uri.ends_with("/clusters/member2");
    let mut work = works.list("Work").into_iter().map(|work| work["metadata"]["name"].as_str().unwrap().to_owned());
    let work = format!("Work/{}", work.find(|name| name.starts_with("settings")).unwrap());
    // Until the Cluster is gone it is leaving, which the agent would be right to act on.
    proxy.inject(|seen| refused_if(seen.uri.contains("/clusters")));
    proxy.take_log();
    hub.delete("Cluster/member2");
    hub.patch("Cluster/member2", json!({"metadata": {"finalizers": null}}));
    assert_eq!(hub.read("Cluster/member2", ""), Value::Null);
    works.delete(&work);
    await_requests(proxy, 2, is_lookup);
    proxy.inject(|seen| refused_if(seen.uri.contains("/clusters?")));
    await_requests(proxy, 1, is_lookup);
    await_requests(proxy, 2, Seen::is_lease);
    assert_eq!(shop.member(2).read(SETTINGS, "/metadata/uid"), copy);
}

/// It renews as Karmada's agent does, on a clock that is decades behind.
fn karmadas_agent_counts_as_alive(world: &World) {
    let (hub, leases) = (&world.hub, world.hub.within("karmada-cluster"));
    leases.create(object("Lease", "legacy").with(spec(json!({"holderIdentity": "legacy", "leaseDurationSeconds": 4}))));
    for name in ["legacy", "mute"] {
        hub.create(object("Cluster", name).with(spec(json!({"syncMode": "Pull"}))));
    }
    let mut renewals = 0;
    eventually("the reason of a cluster that never had an agent", "ClusterStatusNeverUpdated", || {
        renewals += 1;
        leases.patch("Lease/legacy", spec(json!({"renewTime": format!("2001-01-01T00:00:00.{renewals:06}Z")})));
        thread::sleep(Duration::from_millis(200));
        hub.read("Cluster/mute", &format!("{READY}/reason"))
    });
    assert_eq!(hub.read("Cluster/legacy", READY), Value::Null);
}

fn a_cluster_whose_agent_is_dead_is_unjoined(world: &World) {
    world.hub.create(object("Cluster", "dead").with(spec(json!({"syncMode": "Pull"}))));
    eventually("whether it has Works", true, || !world.hub.within("karmada-es-dead").list("Work").is_empty());
    let output = world.command(&["unjoin", "dead"]);
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && said.contains("delete its ClusterRole fairlead-agent-dead"), "{output:?}");
    world.hub.within("default").expect_event("Cluster/dead", "CopiesAbandoned");
}

fn an_agent_reports_drift_obeys_a_pause_and_keeps_data(world: &World) {
    let (space, claim) = (world.space(), "PersistentVolumeClaim/data");
    let member = space.member(1);
    space.create(policy("p", "PersistentVolumeClaim", &[1, 2]));
    space.create(volume_claim("data").with(labelled("tier", "hub")));
    space.members.iter().for_each(|member| bind_claim(member, "data"));
    world.succeed(&["pause-repair", "member1"]);
    member.patch_as("kubectl-label", claim, labelled("tier", "local"));
    crate::drift::expect_drift(world, &space, &["metadata.labels.tier changed kubectl-label Paused"]);
    space.expect_event(claim, "Drifted: in member1, metadata.labels.tier was changed by kubectl-label");
    world.succeed(&["resume-repair", "member1"]);
    member.expect(claim, "/metadata/labels/tier", "hub");

    space.patch("PropagationPolicy/p", placed_on(&[2]));
    let listed = format!("1 left running, unmanaged: PersistentVolumeClaim {}/data", space.namespace);
    world.hub.expect("Cluster/member1", "/status/conditions/type=CopiesReleased/message", listed);
    space.delete(claim);
    space.member(2).expect_gone(claim);
    world.succeed(&[
        "purge",
        "member1",
        "--all",
        "--cluster-kubeconfig",
        world.fleet.members()[0].kubeconfig.to_str().unwrap(),
    ]);
    member.expect_gone(claim);
}
