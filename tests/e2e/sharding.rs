//! Replicas that watch only their own shards, and serve before their lists have ended.

use std::collections::{BTreeSet, HashMap};

use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::harness::{
    eventually,
    objects::*,
    proxy::{Fault, Proxy},
    world::{Space, World, shared},
};

const SHARD: &str = "fairlead.dev/shard";

fn fnv1a(text: &str) -> u32 {
    text.bytes().fold(0x811c_9dc5, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193))
}

/// As docs/architecture.md defines it.
fn shard_of(namespace: &str, binding: &str) -> u32 {
    fnv1a(&format!("{namespace}/{binding}")).wrapping_mul(0x9e37_79b1) >> 26
}

fn label_on(object: &Value) -> Option<u32> {
    object["metadata"]["labels"][SHARD].as_str()?.parse().ok()
}

/// The Works of a template of this name, in the first member.
fn works_of(world: &World, name: &str) -> Vec<Value> {
    let mut works = world.hub.within("karmada-es-member1").list("Work");
    works.retain(|work| work["spec"]["workload"]["manifests"][0]["metadata"]["name"] == name);
    works
}

/// Those of a Deployment, of its binding and of its Work in the first member.
fn labels(world: &World, space: &Space, name: &str) -> [Option<u32>; 3] {
    let [template, binding] = [format!("Deployment/{name}"), format!("ResourceBinding/{name}-deployment")];
    let work = works_of(world, name).first().and_then(label_on);
    [label_on(&space.read(&template, "")), label_on(&space.read(&binding, "")), work]
}

fn engine_shards(world: &World, name: &str) -> BTreeSet<u32> {
    serde_json::from_value(world.replica_in(&world.status(), name)["shards"]["decision-engine"].take()).unwrap()
}

#[test]
fn a_replica_watches_only_its_shards_and_a_wrong_label_heals_with_no_change_to_a_copy() {
    let world = World::running(2, &["a"], &[]);
    let space = world.space_named("shop");
    space.create(policy("p", "Deployment", &[1]));
    let names: Vec<_> = (0..8).map(|index| format!("app-{index}")).collect();
    names.iter().for_each(|name| drop(space.create(deployment(name, 1))));
    names.iter().for_each(|name| space.expect_replicas(name, json!([1, null])));
    let own = |name: &str| shard_of("shop", &format!("{name}-deployment"));
    let expect_labels = |wanted: &dyn Fn(&str) -> Option<u32>| {
        names.iter().for_each(|name| eventually(name, [wanted(name); 3], || labels(&world, &space, name)));
    };
    expect_labels(&|name| Some(own(name)));
    let (link, through_proxy) = Proxy::before_hub(&world);
    world.start("b", &[&through_proxy, "--roles=decision-engine"]);
    world.settle();
    let (copies, log) = (space.member(1).list("Deployment"), link.take_log());
    assert!(copies.iter().all(|copy| label_on(copy).is_none()), "{copies:?}");
    let others: Vec<_> = engine_shards(&world, "a").iter().map(u32::to_string).collect();
    for plural in ["/deployments?", "/resourcebindings?", "/clusterresourcebindings?", "/works?"] {
        let reads: Vec<_> = log.iter().filter(|seen| seen.uri.contains(plural)).collect();
        assert!(reads.iter().all(|seen| seen.uri.contains("labelSelector=fairlead.dev%2Fshard")), "{reads:?}");
        let watch = &reads.iter().rfind(|seen| seen.uri.contains("watch=1")).unwrap().uri;
        assert!(watch.contains(&format!("notin+%28{}%29", others.join("%2C"))), "{watch}");
    }

    // The other replica's shard, another of the same replica's, no shard, and no label.
    for (index, name) in names.iter().enumerate() {
        let wrong = [(own(name) ^ 32).to_string().into(), (own(name) ^ 1).to_string().into(), json!("07"), json!(null)];
        let work = format!("Work/{}", works_of(&world, name)[0]["metadata"]["name"].as_str().unwrap());
        space.patch(&format!("Deployment/{name}"), labelled(SHARD, &wrong[index % 4]));
        space.patch(&format!("ResourceBinding/{name}-deployment"), labelled(SHARD, &wrong[(index + 1) % 4]));
        world.hub.within("karmada-es-member1").patch(&work, labelled(SHARD, &wrong[index / 2]));
    }
    expect_labels(&|name| Some(own(name)));
    assert_eq!(space.read("Deployment/app-2", "/metadata/labels/fairlead.dev~1shard"), own("app-2").to_string());

    // One replica that does not take the label, as one of 20a67ab does not, has the others remove it.
    world.start("c", &["--roles=applier", "--no-shard-labels"]);
    expect_labels(&|_| None);
    world.stop("c");
    expect_labels(&|name| Some(own(name)));
    world.settle();
    assert_eq!(space.member(1).list("Deployment"), copies);

    // A manifest that was exported from the hub and renamed has another template's label.
    space.create(deployment("twin", 1).with(labelled(SHARD, (own("twin") ^ 32).to_string())));
    space.expect_replicas("twin", json!([1, null]));
    assert_eq!(label_on(&space.member(1).read("Deployment/twin", "")), None);

    // An unjoin waits for the Works of every shard.
    space.patch("PropagationPolicy/p", placed_on(&[1, 2]));
    names.iter().for_each(|name| space.expect_replicas(name, json!([1, 1])));
    world.succeed(&["unjoin", "member1"]);
    assert_eq!(space.member(1).list("Deployment"), [Value::Null; 0]);
    assert_eq!(["a", "b"].map(|name| world.metric(name, &["writes_withheld"])), [0; 2]);
}

#[test]
fn what_crosses_shards_stays_right_and_a_quota_makes_the_replicas_watch_all_bindings() {
    let world = World::running(2, &["a"], &[]);
    let (link, through_proxy) = Proxy::before_hub(&world);
    world.start("b", &[&through_proxy, "--roles=decision-engine"]);
    world.settle();
    let (space, of_a) = (world.space_named("shop"), engine_shards(&world, "a"));
    // One for each replica.
    let names = |stem: &str, kind: &str| {
        let all = || (0..).map(|number| format!("{stem}{number}"));
        let is_as = |name: &String| of_a.contains(&shard_of("shop", &format!("{name}-{kind}")));
        [all().find(is_as).unwrap(), all().find(|name| !is_as(name)).unwrap()]
    };
    let is_labelled = |binding: String| label_on(&space.read(&format!("ResourceBinding/{binding}"), "")).is_some();

    // A dependency with a policy of its own follows the other replica's workload, and leaves it again.
    let ([web, plain], [_, config]) = (names("web", "deployment"), names("config", "configmap"));
    space.create(policy("config", "ConfigMap", &[1]));
    space.create(config_map(&config, "hub"));
    space.create(policy("web", &format!("Deployment/{web}"), &[2]));
    space.create(deployment(&web, 1).with(mounting(&config)).with(requesting("1")));
    space.expect_replicas(&web, json!([null, 1]));
    for follows in [false, true, false] {
        space.patch("PropagationPolicy/web", spec(json!({"propagateDeps": follows})));
        space.expect_data(&config, json!(["hub", follows.then_some("hub")]));
        eventually("the dependency's label", !follows, || is_labelled(format!("{config}-configmap")));
    }

    // The first of an anti-affinity group keeps the other replica's out.
    let ([first, second], team) = (names("rival", "deployment"), labelled("team", "a"));
    let apart = json!({"placement": {"workloadAffinity": {"antiAffinity": {"groupByLabelKey": "team"}}}});
    for (name, members, expected) in [(&first, &[1][..], json!([1, null])), (&second, &[1, 2], json!([null, 1]))] {
        space.create(policy(name, &format!("Deployment/{name}"), members).with(spec(apart.clone())));
        space.create(deployment(name, 1).with(team.clone()));
        space.expect_replicas(name, expected);
    }

    // Whichever replica has the rebalancer, one of these is the other's.
    space.create(policy("plain", &format!("Deployment/{plain}"), &[1]));
    space.create(deployment(&plain, 2).with(requesting("1")));
    space.expect_replicas(&plain, json!([2, null]));
    space.patch(&format!("Deployment/{web}"), spec(json!({"replicas": 3})));
    [&web, &plain].iter().for_each(|name| eventually(name, true, || is_labelled(format!("{name}-deployment"))));
    let workloads =
        [&web, &plain].map(|name| selector(&format!("Deployment/{name}")).with(json!({"namespace": "shop"})));
    space.create(object("WorkloadRebalancer", "r").with(spec(json!({"workloads": workloads}))));
    for at in 0..2 {
        space.expect("WorkloadRebalancer/r", &format!("/status/observedWorkloads/{at}/result"), "Successful");
    }

    let watches_all = || {
        let is_watch = |uri: &str| uri.contains("/resourcebindings?") && uri.contains("watch=1");
        link.take_log().iter().any(|seen| is_watch(&seen.uri) && !seen.uri.contains("labelSelector"))
    };
    assert!(!watches_all());

    // While the other's bindings are being listed, what does not need them goes on.
    let (release, is_held) = (CancellationToken::new(), CancellationToken::new());
    let (hold, has_asked) = (release.clone(), is_held.clone());
    link.inject(move |seen| match seen.uri.contains("/resourcebindings?") && !seen.uri.contains("watch=1") {
        true => {
            has_asked.cancel();
            Fault::HoldUntil(hold.clone())
        }
        false => Fault::None,
    });
    space.create(object("FederatedResourceQuota", "q").with(spec(json!({"overall": {"cpu": "6"}}))));
    eventually("a list of the other's bindings", true, || is_held.is_cancelled());
    space.delete(&format!("Deployment/{second}"));
    space.expect_replicas(&second, json!([null, null]));
    let [_, spread] = names("roomy", "deployment");
    space.create(policy(&spread, &format!("Deployment/{spread}"), &[1]).with(spec(json!({"placement": on_one()}))));
    space.create(deployment(&spread, 1));
    eventually("a template that waits for the list", true, || world.metric("b", &["queue_depth", "template"]) > 0);
    space.expect_replicas(&spread, json!([null, null]));
    release.cancel();
    space.expect_replicas(&spread, json!([1, null]));
    space.expect("FederatedResourceQuota/q", "/status/overallUsed/cpu", "5");
    eventually("a watch of all bindings", true, watches_all);
    space.patch(&format!("Deployment/{plain}"), spec(json!({"replicas": 4})));
    let binding = format!("ResourceBinding/{plain}-deployment");
    space.expect(&binding, "/status/conditions/type=Scheduled/reason", "QuotaExceeded");
    assert_eq!(["a", "b"].map(|name| world.metric(name, &["writes_withheld"])), [0; 2]);
}

#[test]
fn edits_are_sent_while_a_list_is_under_way_and_nothing_is_taken_away_until_it_ends() {
    let world = World::running(2, &["a"], &[]);
    let space = world.space();
    space.create(policy("p", "Deployment", &[1]));
    for name in ["edited", "shrunk", "deleted"] {
        space.create(deployment(name, 3));
        space.expect_replicas(name, json!([3, null]));
    }
    world.settle();
    world.stop("a");

    let ((link, through_proxy), release) = (Proxy::before_hub(&world), CancellationToken::new());
    let hold = release.clone();
    link.inject(move |seen| match seen.uri.contains("/resourcebindings?") {
        true => Fault::HoldUntil(hold.clone()),
        false => Fault::None,
    });
    world.launch("a", &[&through_proxy, "--roles=decision-engine,applier"]);
    space.delete("Deployment/deleted");
    space.patch("Deployment/shrunk", spec(json!({"replicas": 1})));
    // An edit counts as new for ten seconds, which a start on a busy machine may outlast.
    let mut replicas = 3;
    eventually("an edit in the member", true, || {
        replicas += 1;
        space.patch("Deployment/edited", spec(json!({"replicas": replicas})));
        space.member(1).read("Deployment/edited", "/spec/replicas") != 3
    });
    space.patch("Deployment/shrunk", spec(json!({"replicas": 2})));
    space.create(deployment("new", 1));
    space.expect_replicas("new", json!([1, null]));
    world.expect_ready("a", false);
    let log = link.take_log();
    let scans: Vec<_> = log.iter().filter(|seen| seen.uri.contains("/works?fieldSelector=metadata.name")).collect();
    assert!(scans.is_empty(), "the hub would read every Work to answer {scans:?}");
    ["shrunk", "deleted"].iter().for_each(|name| space.expect_replicas(name, json!([3, null])));

    release.cancel();
    world.expect_ready("a", true);
    space.expect_replicas("edited", json!([replicas, null]));
    space.expect_replicas("shrunk", json!([2, null]));
    space.expect_replicas("deleted", json!([null, null]));
    space.expect("ResourceBinding/new-deployment", "/status/conditions/type=FullyApplied/status", "True");
    assert_eq!(world.metric("a", &["writes_withheld"]), 0);
}

#[test]
fn two_replicas_templates_whose_works_would_have_the_same_name_both_arrive() {
    let world = shared();
    let of_a = engine_shards(world, "a");
    // The kinds differ, since with one kind such a pair is always in one shard.
    let namespaces = |binding: &'static str, is_as: bool| {
        let (of_a, mut random) = (&of_a, fastrand::Rng::with_seed(is_as.into()));
        let all = std::iter::repeat_with(move || format!("n{:x}", random.u64(..))).take(600_000);
        all.filter(move |namespace| of_a.contains(&shard_of(namespace, binding)) == is_as)
            .map(move |namespace| (fnv1a(&format!("{namespace}-{binding}")), namespace))
    };
    let firsts: HashMap<_, _> = namespaces("twin-configmap", true).collect();
    let pair = namespaces("twin-secret", false).find_map(|(hash, second)| Some([firsts.get(&hash)?.clone(), second]));
    let [first, second] = pair.unwrap().map(|namespace| world.space_named(&namespace));

    first.create(policy("p", "ConfigMap/twin", &[1]));
    first.create(config_map("twin", "first"));
    first.expect_data("twin", json!(["first", null, null]));
    second.create(policy("p", "Secret/twin", &[1]));
    second.create(object("Secret", "twin").with(json!({"data": {"key": "c2Vjb25k"}})));
    second.expect_copies("Secret/twin", "/data/key", json!(["c2Vjb25k", null, null]));
    assert_eq!(works_of(world, "twin").len(), 2);
    first.expect_data("twin", json!(["first", null, null]));
}

#[test]
fn two_busy_members_do_not_stay_with_one_applier_while_another_is_idle() {
    let world = World::running(2, &["a"], &[]);
    world.start("b", &[]);
    world.settle();
    let appliers = || {
        let status = world.status();
        [0, 1].map(|at| status["clusters"][at]["applier"].clone())
    };
    assert_eq!(appliers()[0], appliers()[1]);
    for space in ["karmada-es-member1", "karmada-es-member2"].map(|name| world.hub.within(name)) {
        (0..500).for_each(|index| drop(space.create(object("Work", &format!("work-{index}")).with(spec(json!({}))))));
    }
    eventually("the members' appliers differ", true, || {
        let [first, second] = appliers();
        first.is_string() && second.is_string() && first != second
    });
    world.settle();
    let space = world.space();
    space.create(policy("p", "ConfigMap", &[]));
    space.create(config_map("c", "hub"));
    space.expect_data("c", json!(["hub", "hub"]));
}

#[test]
fn a_label_that_the_hub_refuses_holds_up_nothing_and_one_that_it_will_not_remove_is_reported() {
    let (world, has_label) = (shared(), |object: &str| format!("{object}.metadata.?labels['{SHARD}'].hasValue()"));
    let space = world.space();
    let mut stuck = config_map("stuck", "hub");
    stuck = stuck.with(labelled(SHARD, (shard_of(&space.namespace, "stuck-configmap") ^ 32).to_string()));
    let rules =
        json!([{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["UPDATE"]}]);
    let here = json!({"matchLabels": {"kubernetes.io/metadata.name": space.namespace}});
    let unchanged = json!({"expression": format!("{} == {}", has_label("object"), has_label("oldObject"))});
    let guard =
        json!({"matchConstraints": {"resourceRules": rules, "namespaceSelector": here}, "validations": [unchanged]});
    world.hub.create(object("ValidatingAdmissionPolicy", &space.namespace).with(spec(guard)));
    let binding = json!({"policyName": space.namespace, "validationActions": ["Deny"]});
    world.hub.create(object("ValidatingAdmissionPolicyBinding", &space.namespace).with(spec(binding)));
    space.create(config_map("c", "hub"));
    let path = format!("/api/v1/namespaces/{}/configmaps/c?dryRun=All", space.namespace);
    eventually("the hub's refusal", 422, || space.call("PATCH", &path, &labelled(SHARD, "1")).0);

    space.create(policy("p", "ConfigMap", &[1]));
    space.expect_data("c", json!(["hub", null, null]));
    space.expect_event("ConfigMap/c", "ShardLabelRefused: cannot change its shard label");
    space.patch("ConfigMap/c", data("edited"));
    space.expect_data("c", json!(["edited", null, null]));
    space.create(stuck);
    space.expect_event("ConfigMap/stuck", "ShardLabelRefused: it does not propagate");

    world.hub.delete(&format!("ValidatingAdmissionPolicyBinding/{}", space.namespace));
    space.expect_data("stuck", json!(["hub", null, null]));
}

#[test]
fn a_template_of_a_lazy_policy_has_no_label() {
    let space = shared().space();
    space.create(policy("p", "ConfigMap", &[1]));
    space.create(config_map("c", "hub"));
    let label = || label_on(&space.read("ConfigMap/c", ""));
    eventually("the label", Some(shard_of(&space.namespace, "c-configmap")), label);
    space.patch("PropagationPolicy/p", spec(json!({"activationPreference": "Lazy"})));
    eventually("the label", None, label);
}
