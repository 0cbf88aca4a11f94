//! What members report, as the hub's API server lets it be shown.

use serde_json::{Value, json};

use crate::harness::{
    objects::*,
    world::{Space, shared},
};

fn report(space: &Space, member: usize, object: &str, status: Value) {
    space.member(member).uid(object);
    space.member(member).patch(&format!("{object}/status"), json!({"status": status}));
}

fn job(name: &str) -> Value {
    let template = pod_template(name).with(spec(json!({"restartPolicy": "Never"})));
    object("Job", name).with(spec(json!({"parallelism": 2, "completions": 4, "template": template})))
}

fn ended(minutes: [u8; 2], conditions: [&str; 2]) -> Value {
    let [start, end] = minutes.map(|minute| format!("2026-01-01T10:0{minute}:00Z"));
    let end = (conditions[1] == "Complete").then_some(end);
    let conditions = conditions.map(|type_| json!({"type": type_, "status": "True", "reason": "Reached"}));
    json!({"startTime": start, "completionTime": end, "succeeded": 2, "active": null, "conditions": conditions})
}

const COMPLETE: [&str; 2] = ["SuccessCriteriaMet", "Complete"];

#[test]
fn a_job_completes_with_its_last_copy_and_is_never_run_again() {
    let space = shared().space();
    space.create(policy("p", "Job", &[1, 2]).with(weighted(&[])));
    space.create(job("batch"));
    space.expect_copies("Job/batch", "/spec/completions", json!([2, 2, null]));
    report(&space, 1, "Job/batch", ended([1, 5], COMPLETE));
    space.member(1).delete("Job/batch");
    space.expect("Job/batch", "/status/succeeded", 2);
    assert_eq!(space.read("Job/batch", "/status/conditions"), Value::Null);
    report(&space, 2, "Job/batch", ended([2, 9], COMPLETE));
    space.expect("Job/batch", "/status/conditions/type=Complete/status", "True");
    let times = ["startTime", "completionTime"].map(|time| space.read("Job/batch", &format!("/status/{time}")));
    assert_eq!(times, ["2026-01-01T10:01:00Z", "2026-01-01T10:09:00Z"]);

    let work = space.member(2).read("Job/batch", "/metadata/annotations/work.karmada.io~1name");
    shared().hub.within("karmada-es-member2").delete(&format!("Work/{}", work.as_str().unwrap()));
    space.member(2).expect_gone("Job/batch");
    space.patch("PropagationPolicy/p", placed_on(&[1, 2, 3]));
    space.patch("Job/batch", labelled("touched", "yes"));
    space.expect("ResourceBinding/batch-job", "/spec/placement/clusterAffinity/clusterNames/2", "member3");
    space.catch_up();
    assert_eq!(space.uids("Job/batch"), [Value::Null, Value::Null, Value::Null]);
}

#[test]
fn a_job_fails_as_soon_as_one_copy_does() {
    let space = shared().space();
    space.create(policy("p", "Job", &[1, 2]));
    space.create(job("batch"));
    report(&space, 1, "Job/batch", json!({"active": 2, "ready": 1, "startTime": "2026-01-01T10:00:00Z"}));
    space.expect("Job/batch", "/status/active", 2);
    report(&space, 2, "Job/batch", ended([1, 2], ["FailureTarget", "Failed"]));
    space.expect("Job/batch", "/status/conditions/type=Failed/message", "failed in member2");
}

#[test]
fn every_built_in_kinds_status_is_accepted_by_the_hub() {
    let space = shared().space();
    let pods = json!({"selector": {"matchLabels": {"app": "x"}}, "template": pod_template("x")});
    let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let volume = json!({"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"}, "hostPath": {"path": "/x"}});
    let ready = json!({"observedGeneration": 1, "replicas": 1, "updatedReplicas": 1, "readyReplicas": 1, "availableReplicas": 1});
    let available = json!({"conditions": [{"type": "Available", "status": "True"}]});
    let address = json!({"loadBalancer": {"ingress": [{"hostname": "a.example"}]}});
    let running =
        json!({"name": "app", "ready": true, "restartCount": 0, "image": "a", "imageID": "", "state": {"running": {}}});
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "x"});
    let cases = [
        ("Deployment", pods.clone(), ready.clone().with(available), "conditions/type=Available/status", json!("True")),
        ("StatefulSet", pods.clone(), ready.clone(), "readyReplicas", json!(2)),
        ("ReplicaSet", pods.clone(), ready, "availableReplicas", json!(2)),
        ("DaemonSet", pods, json!({"numberReady": 2}), "numberReady", json!(4)),
        (
            "CronJob",
            json!({"schedule": "0 0 * * *", "jobTemplate": {"spec": job("x")["spec"]}}),
            json!({"lastScheduleTime": "2026-01-01T00:00:00Z"}),
            "lastScheduleTime",
            json!("2026-01-01T00:00:00Z"),
        ),
        (
            "Pod",
            pod_template("x")["spec"].take(),
            json!({"phase": "Running", "containerStatuses": [running]}),
            "containerStatuses/0/ready",
            json!(true),
        ),
        (
            "Service",
            json!({"type": "LoadBalancer", "ports": [{"port": 80}]}),
            address.clone(),
            "loadBalancer",
            address["loadBalancer"].clone(),
        ),
        (
            "Ingress",
            json!({"rules": [{"host": "a.example"}]}),
            address.clone(),
            "loadBalancer",
            address["loadBalancer"].clone(),
        ),
        ("PersistentVolume", volume, json!({"phase": "Bound"}), "phase", json!("Bound")),
        ("PersistentVolumeClaim", claim, json!({"phase": "Bound"}), "phase", json!("Bound")),
        ("PodDisruptionBudget", json!({"minAvailable": 1}), json!({"currentHealthy": 1}), "currentHealthy", json!(2)),
        (
            "HorizontalPodAutoscaler",
            json!({"scaleTargetRef": target, "maxReplicas": 5}),
            json!({"desiredReplicas": 3}),
            "desiredReplicas",
            json!(6),
        ),
    ];
    let name = &space.namespace;
    let selectors: Vec<_> = cases.iter().map(|(kind, ..)| selector(&format!("{kind}/{name}"))).collect();
    space.create(cluster_policy(name, json!(null), &[1, 2]).with(selecting(&selectors)));
    cases.iter().for_each(|(kind, fields, ..)| drop(space.create(object(kind, name).with(spec(fields.clone())))));
    for (kind, _, status, ..) in &cases {
        [1, 2].into_iter().for_each(|member| report(&space, member, &format!("{kind}/{name}"), status.clone()));
    }
    for (kind, _, _, pointer, expected) in cases {
        space.expect(&format!("{kind}/{name}"), &format!("/status/{pointer}"), expected);
    }
    for workload in ["Deployment", "StatefulSet", "ReplicaSet"].map(|kind| format!("{kind}/{name}")) {
        space.expect(&workload, "/status/observedGeneration", space.read(&workload, "/metadata/generation"));
    }
}

#[test]
fn a_node_port_travels_only_if_its_author_chose_it() {
    let space = shared().space();
    space.create(policy("p", "Service", &[1]));
    let ports = json!([{"name": "chosen", "port": 1, "nodePort": 30001}, {"name": "allocated", "port": 2}]);
    space.create(object("Service", "web").with(spec(json!({"type": "NodePort", "ports": ports}))));
    space.member(1).expect("Service/web", "/spec/ports/0/nodePort", 30001);
    let in_member = space.member(1).read("Service/web", "/spec/ports");
    let work = space.member(1).read("Service/web", "/metadata/annotations/work.karmada.io~1name");
    let works = shared().hub.within("karmada-es-member1");
    let sent = works.read(&format!("Work/{}", work.as_str().unwrap()), "/spec/workload/manifests/0/spec/ports/1");
    assert_eq!([&sent["name"], &sent["nodePort"]], [&json!("allocated"), &Value::Null]);
    space.patch("Service/web", labelled("touched", "yes"));
    space.member(1).expect("Service/web", "/metadata/labels/touched", "yes");
    assert_eq!(space.member(1).read("Service/web", "/spec/ports"), in_member);
}

#[test]
fn the_largest_secret_fits_and_what_does_not_says_so_once() {
    let space = shared().space();
    shared().define("Crate");
    space.create(policy("p", "Secret", &[1]).with(selecting(&[selector("Secret"), selector("Crate")])));
    space.create(object("Secret", "full").with(json!({"stringData": {"key": "x".repeat((1 << 20) - 3)}})));
    space.create(object("Crate", "big").with(spec(json!({"load": "x".repeat(1_450_000)}))));
    space.expect("ResourceBinding/full-secret", "/status/conditions/type=FullyApplied/status", "True");
    space.expect_event("Crate/big", "SyncWorkFailed: it takes 1450");
    space.expect("ResourceBinding/big-crate", "/status/conditions/type=FullyApplied/status", "False");
    ["Secret/full", "Crate/big"].iter().for_each(|object| space.delete(object));
}
