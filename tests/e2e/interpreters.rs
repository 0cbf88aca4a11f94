//! Custom kinds, as Lua scripts and webhooks explain them.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use serde_json::{Value, json};

use crate::harness::{
    objects::*,
    webhook::Webhook,
    world::{World, shared},
};

const SIZE: (&str, &str) = ("replicaResource", "function GetReplicas(o) return o.spec.size end");

fn divided(kind: &str) -> Value {
    policy("p", kind, &[1, 2]).with(weighted(&[(1, 1), (2, 3)])).with(spec(json!({"propagateDeps": true})))
}

#[test]
fn scripts_explain_a_custom_kind_and_reach_nothing_outside_its_namespace() {
    let (space, elsewhere) = (shared().space(), shared().space());
    shared().define("Widget");
    let dependencies = "function GetDependencies(o) return {
        {apiVersion = 'v1', kind = 'ConfigMap', labelSelector = {matchLabels = {widget = o.metadata.name}}},
        {apiVersion = 'v1', kind = 'ConfigMap', namespace = o.spec.covets, name = 'vault'},
        {apiVersion = 'rbac.authorization.k8s.io/v1', kind = 'ClusterRole', name = o.spec.covets}} end";
    let scripts = [
        SIZE,
        ("replicaRevision", "function ReviseReplica(o, n) o.spec.size = n; return o end"),
        ("retention", "function Retain(new, old) new.spec.paused = old.spec.paused; new.metadata.annotations = nil; return new end"),
        ("statusReflection", "function ReflectStatus(o) return {up = o.status and o.status.up} end"),
        ("healthInterpretation", "function InterpretHealth(o) return o.status ~= nil and o.status.up == o.spec.size end"),
        (
            "statusAggregation",
            "function AggregateStatus(o, items) o.status = {up = 0}
            for _, item in ipairs(items or {}) do o.status.up = o.status.up + (item.status and item.status.up or 0) end return o end",
        ),
        ("dependencyInterpretation", dependencies),
    ];
    space.create(divided("Widget"));
    let rest = json!({"list": [], "map": {}, "big": 9_007_199_254_740_993_u64, "covets": elsewhere.namespace});
    space.create(object("Widget", "w").with(spec(rest.clone().with(json!({"size": 8})))));
    space.expect_copies("Widget/w", "/spec/size", json!([8, 8, null]));
    elsewhere.create(config_map("vault", "theirs"));
    elsewhere.create(object("ClusterRole", &elsewhere.namespace));
    space.create(config_map("vault", "namesake"));
    space.create(config_map("c", "hub").with(labelled("widget", "w")));

    space.create(customization("widget", "Widget", &scripts));
    let share = |size: i32| rest.clone().with(json!({"size": size}));
    space.expect_copies("Widget/w", "/spec", json!([share(2), share(6), null]));
    space.expect_data("c", json!(["hub", "hub", null]));
    space.expect_event("Widget/w", "GetDependenciesFailed: a ConfigMap in namespace");
    space.member(1).patch("Widget/w/status", json!({"status": {"up": 2, "detail": 1}}));
    space.member(2).patch("Widget/w/status", json!({"status": {"up": 5}}));
    space.expect("Widget/w", "/status", json!({"up": 7}));
    for (member, up, health) in [("member1", 2, "Healthy"), ("member2", 5, "Unhealthy")] {
        let expected = json!({"clusterName": member, "applied": true, "status": {"up": up}, "health": health});
        space.expect("ResourceBinding/w-widget", &format!("/status/aggregatedStatus/clusterName={member}"), expected);
    }
    space.member(1).patch("Widget/w", spec(json!({"paused": true})));
    space.patch("Widget/w", spec(json!({"size": 4})));
    space.member(1).expect("Widget/w", "/spec", share(1).with(json!({"paused": true})));
    space.expect("ResourceBinding/w-widget", "/status/conditions/type=FullyApplied/status", "True");

    [&space, &elsewhere].iter().for_each(|space| space.expect_data("vault", json!([null, null, null])));
    assert_eq!(space.member(1).read(&format!("ClusterRole/{}", elsewhere.namespace), "/kind"), Value::Null);
    space.patch("ConfigMap/c", labelled("widget", "other"));
    space.expect_data("c", json!([null, null, null]));
    space.delete("Widget/w");
    space.expect_copies("Widget/w", "/kind", json!([null, null, null]));
}

#[test]
fn a_workload_whose_interpreter_goes_is_frozen_until_its_policy_needs_none() {
    let space = shared().space();
    shared().define("Orphan");
    let needs = "function GetDependencies() return {{apiVersion = 'v1', kind = 'ConfigMap', name = 'c'}} end";
    let revise = ("replicaRevision", "function ReviseReplica(o, n) o.spec.size = n; return o end");
    space.create(customization("orphan", "Orphan", &[SIZE, revise, ("dependencyInterpretation", needs)]));
    space.create(config_map("c", "hub"));
    space.create(divided("Orphan"));
    space.create(object("Orphan", "o").with(spec(json!({"size": 8}))));
    space.expect_copies("Orphan/o", "/spec/size", json!([2, 6, null]));
    space.expect_data("c", json!(["hub", "hub", null]));

    let without_revision = spec(json!({"customizations": {"replicaRevision": null}}));
    space.patch("ResourceInterpreterCustomization/orphan", without_revision);
    space.expect_event("Orphan/o", "SyncWorkFailed: no interpreter can set its replicas");
    space.delete("ResourceInterpreterCustomization/orphan");
    space.expect_event("Orphan/o", "GetReplicasFailed: no interpreter");
    space.expect_copies("Orphan/o", "/spec/size", json!([2, 6, null]));
    space.patch("PropagationPolicy/p", spec(json!({"placement": {"replicaScheduling": null}})));
    space.expect_event("Orphan/o", "GetDependenciesFailed: no interpreter");
    space.expect_data("c", json!(["hub", "hub", null]));
    space.patch("PropagationPolicy/p", spec(json!({"propagateDeps": false})));
    space.expect_copies("Orphan/o", "/spec/size", json!([8, 8, null]));
    space.expect_data("c", json!([null, null, null]));
}

#[test]
fn a_script_that_loops_or_does_not_compile_freezes_its_own_objects_alone() {
    let space = shared().space();
    shared().define("Looper");
    let looping = ("replicaResource", "function GetReplicas(o) while o.spec.loops do end return 1 end");
    space.create(customization("looper", "Looper", &[looping]));
    space.create(policy("p", "Looper", &[1]));
    for name in ["bad", "good"] {
        space.create(object("Looper", name).with(spec(json!({"edit": 1}))));
        space.member(1).expect(&format!("Looper/{name}"), "/spec/edit", 1);
    }
    space.patch("Looper/bad", spec(json!({"edit": 2, "loops": true})));
    space.patch("Looper/good", spec(json!({"edit": 2})));
    space.member(1).expect("Looper/good", "/spec/edit", 2);
    space
        .expect_event("Looper/bad", "GetReplicasFailed: GetReplicas in customization looper: it ran for more than 1 s");
    assert_eq!(space.member(1).read("Looper/bad", "/spec/edit"), 1);

    let rewritten = |script| customization("looper", "Looper", &[("replicaResource", script)]);
    space.patch("ResourceInterpreterCustomization/looper", rewritten("function ("));
    let complaint = "InvalidScript: spec.customizations.replicaResource.luaScript: line:1:";
    shared().hub.expect_event("ResourceInterpreterCustomization/looper", complaint);
    space.patch("ResourceInterpreterCustomization/looper", rewritten("function GetReplicas() return 1 end"));
    space.member(1).expect("Looper/bad", "/spec/edit", 2);
}

fn gadget_answer(review: &Value) -> Value {
    let (request, object) = (&review["request"], &review["request"]["object"]);
    let set =
        |path: &str, value: &Value| Webhook::patching(review, json!([{"op": "add", "path": path, "value": value}]));
    let plain = |response: Value| Webhook::replying(review, response);
    let answer = match request["operation"].as_str().unwrap() {
        "InterpretReplica" => {
            plain(json!({"replicas": object["spec"]["size"], "replicaRequirements": {"resourceRequest": {"cpu": "1"}}}))
        }
        "ReviseReplica" => set("/spec/size", &request["replicas"]),
        "Retain" => set("/spec/paused", &json!(request["observedObject"]["spec"]["paused"] == true)),
        "InterpretDependency" => {
            plain(json!({"dependencies": [{"apiVersion": "v1", "kind": "ConfigMap", "name": "c"}]}))
        }
        "InterpretStatus" => plain(json!({"rawStatus": {"size": object["spec"]["size"]}})),
        "InterpretHealth" => plain(json!({"healthy": true})),
        _ => {
            let items = request["aggregatedStatus"].as_array().into_iter().flatten();
            set("/status", &json!({"size": items.filter_map(|item| item["status"]["size"].as_i64()).sum::<i64>()}))
        }
    };
    answer.with(json!({"response": {"successful": true}}))
}

#[test]
fn a_webhook_explains_a_custom_kind_and_its_outage_freezes_nothing_else() {
    let world = World::running(2, &["a"], &["--rate-limiter-max-delay=2s", "--concurrent-resource-template-syncs=2"]);
    let (space, hangs) = (world.space(), Arc::new(AtomicBool::new(false)));
    world.define("Gadget");
    let switch = hangs.clone();
    let webhook = Webhook::answering(move |review| (!switch.load(SeqCst)).then(|| gadget_answer(review)));
    let configuration = |client: Value, seconds: u8| {
        let rule =
            json!({"operations": ["*"], "apiGroups": ["test.example"], "apiVersions": ["v1"], "kinds": ["Gadget"]});
        let hook = json!({"name": "a.example", "clientConfig": client, "rules": [rule], "timeoutSeconds": seconds, "interpreterContextVersions": ["v1alpha1"]});
        object("ResourceInterpreterWebhookConfiguration", "gadget").with(json!({"webhooks": [hook]}))
    };
    let reconfigure =
        |client, seconds| space.patch("ResourceInterpreterWebhookConfiguration/gadget", configuration(client, seconds));
    let stranger = json!({"caBundle": Webhook::answering(|_| None).client_config()["caBundle"]});
    space.create(configuration(webhook.client_config().with(stranger), 5));
    space.create(divided("Gadget"));
    space.create(config_map("c", "hub"));
    space.create(object("Gadget", "g").with(spec(json!({"size": 8}))));
    space.expect_event(
        "Gadget/g",
        "GetReplicasFailed: InterpretReplica by webhook a.example of gadget: invalid peer certificate",
    );

    world
        .hub
        .within("default")
        .create(object("Service", "hook").with(spec(json!({"type": "ExternalName", "externalName": "localhost"}))));
    let service = json!({"namespace": "default", "name": "hook", "port": webhook.port, "path": "/ask"});
    reconfigure(webhook.client_config().with(json!({"url": null, "service": service})), 5);
    space.expect_copies("Gadget/g", "/spec/size", json!([2, 6]));
    space.expect_data("c", json!(["hub", "hub"]));
    space.expect("Gadget/g", "/status/size", 8);
    assert_eq!(space.read("ResourceBinding/g-gadget", "/spec/replicaRequirements/resourceRequest/cpu"), "1");
    space.member(1).patch("Gadget/g", spec(json!({"paused": true})));
    space.patch("Gadget/g", spec(json!({"size": 4})));
    space.member(1).expect("Gadget/g", "/spec", json!({"size": 1, "paused": true}));
    space.expect("Gadget/g", "/status/size", 4);

    // Were each of these to hold one of the two workers until its timeout, the ConfigMap would be ten minutes late.
    hangs.store(true, SeqCst);
    reconfigure(webhook.client_config(), 30);
    (0..40).for_each(|index| drop(space.create(object("Gadget", &format!("g{index}")).with(spec(json!({"size": 4}))))));
    space.patch("Gadget/g", spec(json!({"size": 12})));
    space.patch("ConfigMap/c", data("edited"));
    space.expect_data("c", json!(["edited", "edited"]));
    reconfigure(webhook.client_config(), 1);
    space.expect_event(
        "Gadget/g",
        "GetReplicasFailed: InterpretReplica by webhook a.example of gadget: no answer within 1s",
    );
    space.expect_copies("Gadget/g", "/spec/size", json!([1, 3]));
    hangs.store(false, SeqCst);
    space.expect_copies("Gadget/g", "/spec/size", json!([3, 9]));
}

#[test]
fn no_secrets_content_reaches_a_log_an_event_a_status_or_a_metric() {
    let world = World::joined(1);
    world.start("a", &["--events=all"]);
    let space = world.space();
    let secret = |name: &str| object("Secret", name).with(json!({"stringData": {"key": "hunter2: [hunter2"}}));
    let tell = "function InterpretHealth(o) error(o.data.key) end";
    let blabbing = customization("secret", "Secret", &[("healthInterpretation", tell)]);
    space.create(blabbing.with(spec(json!({"target": {"apiVersion": "v1"}}))));
    let inside = json!({"fieldPath": "/data/key", "json": [{"subPath": "/a", "operator": "remove"}]});
    let rules = spec(json!({"overrideRules": [{"overriders": {"fieldOverrider": [inside]}}]}));
    space.create(object("OverridePolicy", "o").with(selecting(&[selector("Secret/overridden")])).with(rules));
    space.member(1).create(object("Secret", "refused").with(json!({"immutable": true})));
    let terms = spec(json!({"conflictResolution": "Overwrite", "activationPreference": "Lazy"}));
    space.create(policy("p", "Secret", &[1]).with(terms));
    ["scripted", "overridden", "refused"].iter().for_each(|name| drop(space.create(secret(name))));

    space.expect_event("Secret/overridden", "ApplyOverridePolicyFailed");
    space.expect_event("Secret/refused", "SyncFailed");
    space.member(1).uid("Secret/scripted");
    let work = space.member(1).read("Secret/scripted", "/metadata/annotations/work.karmada.io~1name");
    world.hub.expect_event(&format!("Work/{}", work.as_str().unwrap()), "InterpretHealthFailed");
    let statuses: Vec<_> = world.hub.list("Work").into_iter().map(|mut work| work["status"].take()).collect();
    let shown = json!([
        world.log("a"),
        world.ask("a", "/metrics").1,
        world.hub.list("Event"),
        space.list("ResourceBinding"),
        statuses,
        world.status()
    ]);
    let encoded = space.read("Secret/scripted", "/data/key");
    assert!(
        !shown.to_string().contains("hunter2") && !shown.to_string().contains(&encoded.as_str().unwrap()[..8]),
        "{shown}"
    );
}

#[test]
fn interpret_tries_a_script_before_it_is_applied_and_names_each_source() {
    let (world, space) = (shared(), shared().space());
    let file = |name: &str, api_version: &str, object: Value| {
        world.write(
            &format!("{}-{name}.json", space.namespace),
            &object.with(json!({"apiVersion": api_version})).to_string(),
        )
    };
    let script =
        |text| file("script", "config.karmada.io/v1alpha1", customization("s", "Gadget", &[("replicaResource", text)]));
    let gadget = file("gadget", "test.example/v1", object("Gadget", "g").with(spec(json!({"size": 6}))));
    let sound = script("function GetReplicas(it) return it.spec.size, {resourceRequest = {cpu = 0.5}} end");
    let args = ["interpret", "--offline", "-f", &sound, "-f", &gadget];
    let answer =
        world.succeed(&[&args[..], &["-o", "json"]].concat()).parse::<Value>().unwrap()[0]["answers"][0].take();
    assert_eq!(
        [&answer["source"], &answer["answer"]["requirements"]["resourceRequest"]["cpu"]],
        ["GetReplicas in customization s", "0.5"]
    );
    let undivided = world.command(&[&args[..], &["--replicas=2"]].concat());
    assert!(
        !undivided.status.success() && String::from_utf8_lossy(&undivided.stdout).contains("no interpreter can set")
    );
    script("function GetReplicas(it)\n  return return\nend");
    world.fail(&args, "spec.customizations.replicaResource.luaScript: line:2");

    space.create(deployment("web", 3));
    let copy = file("copy", "apps/v1", deployment("web", 3).with(json!({"status": {"replicas": 1}})));
    let said = world.succeed(&["interpret", "deploy/web", "-n", &space.namespace, "--replicas=2", "--copy", &copy]);
    for line in [r#"revision (built in): {"spec":{"replicas":2}}"#, r#"health (built in): "Unhealthy""#] {
        assert!(said.contains(line), "{said}");
    }
}
