//! Drift is reported, and repaired or not as the user chooses.

use serde_json::{Value, json};

use crate::harness::{
    eventually,
    objects::*,
    world::{Space, World, shared},
};

const CONFIG: &str = "ConfigMap/c";
const WEB: &str = "Deployment/web";

/// What `fairlead drift` lists for a namespace, in short.
#[track_caller]
pub fn expect_drift(world: &World, space: &Space, expected: &[&str]) {
    eventually("the drift", expected, || {
        let report: Value = world.succeed(&["drift", "-n", &space.namespace, "-o", "json"]).parse().unwrap();
        let line = |row: &Value| {
            ["path", "change", "manager", "outcome"].map(|field| row[field].as_str().unwrap_or("-")).join(" ")
        };
        report["drift"].as_array().unwrap().iter().map(line).collect::<Vec<_>>()
    });
}

#[test]
fn the_mode_decides_what_is_repaired_and_all_drift_is_reported() {
    let (world, space) = (shared(), shared().space());
    let (member, expect) = (space.member(1), |expected: &[&str]| expect_drift(world, &space, expected));
    space.create(policy("p", CONFIG, &[1]).with(annotated("fairlead.dev/drift", "Report")));
    space.create(config_map("c", "hub").with(json!({"data": {"other": "1"}})));
    member.uid(CONFIG);
    member.patch_as("operator", CONFIG, json!({"data": {"operators": "1"}}));
    member.patch_as(
        "kubectl-edit",
        CONFIG,
        json!({"data": {"key": "hotfix", "added": "1"}}).with(labelled("local", "yes")),
    );
    let added = "data.added added kubectl-edit Reported";
    expect(&[added, "data.key changed kubectl-edit Reported"]);
    space.expect_event(CONFIG, "Drifted: in member1, data.added was added by kubectl-edit at 20");
    assert!(
        world.succeed(&["explain", "cm/c", "-n", &space.namespace]).contains("data.key was changed by kubectl-edit")
    );
    eventually("the gauge", true, || ["a", "b"].iter().any(|it| world.metric(it, &["drifted_copies"]) > 0));
    space.patch(CONFIG, json!({"data": {"other": "2"}}));
    member.expect(CONFIG, "/data", json!({"key": "hotfix", "added": "1", "operators": "1", "other": "2"}));

    space.patch("PropagationPolicy/p", annotated("fairlead.dev/drift", Value::Null));
    expect(&[added, "data.key changed kubectl-edit Repaired"]);
    assert_eq!(member.read(CONFIG, "/data"), json!({"key": "hub", "added": "1", "operators": "1", "other": "2"}));

    let ignoring = annotated("fairlead.dev/drift-ignore-paths", "data.other")
        .with(annotated("fairlead.dev/drift-ignore-managers", "kubectl-s*"));
    space.patch(CONFIG, annotated("fairlead.dev/drift", "Strict").with(ignoring));
    expect(&["data.added added kubectl-edit Repaired"]);
    member.patch_as("kubectl-set", CONFIG, data("ignored"));
    member.patch_as("kubectl-edit", CONFIG, json!({"data": {"other": "ignored", "again": "1"}}));
    member.expect(CONFIG, "/data", json!({"key": "ignored", "operators": "1", "other": "ignored"}));
    assert_eq!(member.read(CONFIG, "/metadata/labels/local"), "yes");

    space.patch(CONFIG, annotated("fairlead.dev/drift", "strict").with(data("unsent")));
    space.expect_event(
        CONFIG,
        "SyncWorkFailed: metadata.annotations[fairlead.dev/drift]: must be Repair, Report or Strict",
    );
    assert_eq!(member.read(CONFIG, "/data/key"), "ignored");
}

#[test]
fn a_pause_lets_a_fix_stand_until_it_is_lifted_or_expires() {
    let (world, space) = (shared(), shared().space());
    let (member, image) = (space.member(1), "/spec/template/spec/containers/0/image");
    let pods = |image| spec(json!({"template": {"spec": {"containers": [{"name": "app", "image": image}]}}}));
    let command = |words: &[&str]| world.succeed(&[words, &["member1", "deploy/web", "-n", &space.namespace]].concat());
    space.create(policy("p", WEB, &[1]).with(annotated("fairlead.dev/drift", "Strict")));
    space.create(deployment("web", 2).with(pods("good")));
    member.uid(WEB);
    let first = member.read(WEB, "/metadata/annotations");
    space.patch(WEB, pods("bad"));
    member.expect(WEB, image, "bad");
    space.catch_up();

    command(&["pause-repair"]);
    let is_listed = || world.status()["pauses"].to_string().contains(&format!("{}/web", space.namespace));
    assert!(is_listed() && world.succeed(&["status"]).contains("REPAIR IS PAUSED IN"));
    // As `kubectl rollout undo` does, and then `kubectl rollout restart`.
    member.patch_as("kubectl", WEB, pods("good").with(json!({"metadata": {"annotations": first}})));
    member.patch_as(
        "kubectl-rollout",
        WEB,
        spec(json!({"template": annotated("kubectl.kubernetes.io/restartedAt", "now")})),
    );
    let path = "spec.template.spec.containers[name=app].image changed kubectl";
    expect_drift(world, &space, &[&format!("{path} Paused")]);
    space.patch(WEB, spec(json!({"replicas": 3})));
    member.expect(WEB, "/spec/replicas", 3);
    assert_eq!(member.read(WEB, image), "good");

    command(&["resume-repair"]);
    member.expect(WEB, image, "bad");
    assert!(!is_listed() && member.read(WEB, "/spec/template/metadata/annotations").is_object());
    command(&["pause-repair", "--for=8s"]);
    member.delete(WEB);
    expect_drift(world, &space, &["the copy removed - Paused", &format!("{path} Repaired")]);
    member.expect(WEB, image, "bad");
    assert!(!is_listed());
    world.fail(
        &["pause-repair", "member2", "deploy/web", "-n", &space.namespace],
        "member2 has no copy of Deployment.apps",
    );
}

#[test]
fn a_fight_backs_off_and_names_the_other_writer_but_no_secret() {
    let (world, space) = (shared(), shared().space());
    let (member, secret, [ours, theirs]) = (space.member(1), "Secret/s", ["b3Vycw==", "dGhlaXJz"]);
    space.create(policy("p", secret, &[1]));
    space.create(object("Secret", "s").with(data(ours)));
    for _ in 0..6 {
        member.expect(secret, "/data/key", ours);
        member.patch_as("rotator", secret, data(theirs));
    }
    expect_drift(world, &space, &["data.key changed rotator Contested", "data.key changed rotator Repaired"]);
    space.expect_event(
        secret,
        &format!("SyncFailed: member1: cannot apply Secret {}/s: rotator keeps changing it back", space.namespace),
    );
    space.catch_up();
    assert_eq!(member.read(secret, "/data/key"), theirs);
    let statuses: Vec<_> = world.hub.list("Work").iter().map(|work| work["status"].clone()).collect();
    let said = json!([
        statuses,
        space.list("Event"),
        world.succeed(&["drift"]),
        member.read(secret, "/metadata"),
        world.log("a"),
        world.log("b")
    ]);
    assert!(!said.to_string().contains(ours) && !said.to_string().contains(theirs));
}

#[test]
fn edits_that_a_real_server_records_oddly_are_repaired_too() {
    let (world, space) = (shared(), shared().space());
    let (member, container) = (space.member(1), "/spec/template/spec/containers/0");
    let pods = |fields: Value| {
        let container = json!({"name": "app", "image": "registry.example/app:1"}).with(fields);
        spec(json!({"template": {"spec": {"containers": [container]}}}))
    };
    let probing = pods(json!({"livenessProbe": {"tcpSocket": {"port": 80}}}));
    space.create(policy("p", WEB, &[1]));
    space.create(deployment("web", 2).with(probing));
    let probe = (member.uid(WEB), member.read(WEB, &format!("{container}/livenessProbe"))).1;

    member.patch_as("kubectl", &format!("{WEB}/scale"), spec(json!({"replicas": 0})));
    member.expect(WEB, "/spec/replicas", 2);
    // A probe may have only one handler, so ours cannot go back beside theirs.
    member.patch_as("kubectl-edit", WEB, pods(json!({"livenessProbe": {"exec": {"command": ["true"]}}})));
    member.expect(WEB, &format!("{container}/livenessProbe"), probe);

    // The member derives serviceAccount from it, and would derive it back.
    let account =
        json!({"plaintext": [{"path": "/spec/template/spec/serviceAccountName", "operator": "add", "value": "own"}]});
    space.create(
        object("OverridePolicy", "o")
            .with(selecting(&[selector(WEB)]))
            .with(spec(json!({"overrideRules": [{"overriders": account}]}))),
    );
    member.expect(WEB, "/spec/template/spec/serviceAccount", "own");
    space.delete("OverridePolicy/o");
    member.expect(WEB, "/spec/template/spec/serviceAccountName", Value::Null);
    expect_drift(
        world,
        &space,
        &["spec.template.spec.containers[name=app].livenessProbe.tcpSocket removed - Repaired"],
    );
}

#[test]
fn a_fix_in_an_atomic_list_outlasts_an_edit_and_is_still_repaired_later() {
    let (world, space) = (shared(), shared().space());
    let (member, role) = (space.member(1), "Role/r");
    let rules = |kinds: &[&str]| json!({"rules": kinds.iter().map(|kind| json!({"apiGroups": [""], "resources": [kind], "verbs": ["get"]})).collect::<Value>()});
    space.create(policy("p", role, &[1]).with(annotated("fairlead.dev/drift", "Report")));
    space.create(object("Role", "r").with(rules(&["pods"])));
    member.uid(role);
    member.patch_as("kubectl-edit", role, rules(&["pods", "secrets"]));
    expect_drift(world, &space, &["rules[1] changed kubectl-edit Reported"]);
    space.patch(role, rules(&["pods", "services"]));
    member.expect(role, "/rules", &rules(&["pods", "services", "secrets"])["rules"]);
    expect_drift(world, &space, &["rules[2] changed kubectl-edit Reported"]);
    space.patch("PropagationPolicy/p", annotated("fairlead.dev/drift", "Repair"));
    member.expect(role, "/rules", &rules(&["pods", "services"])["rules"]);
}
