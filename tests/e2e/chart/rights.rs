//! Each role's hub account allows all that the role does, and refuses the rest.

use serde_json::{Value, json};

use super::kubelet::{Kubelet, decoded};
use crate::{
    harness::{api::Api, eventually, objects::*},
    rollouts::{STRATEGY, strategy},
};

/// Has the roles make every kind of write that they know. `hub` and `member` are in one namespace, with Deployment/web.
pub fn exercise(hub: &Api, member: &Api) {
    hub.patch("Deployment/web", spec(json!({"replicas": 5})));
    member.expect("Deployment/web", "/spec/replicas", 5);
    member.patch("Deployment/web/status", json!({"status": {"replicas": 5, "readyReplicas": 4}}));
    hub.expect("Deployment/web", "/status/readyReplicas", 4);

    // These grant more than the engine has, so the hub lets it mark them only with `escalate` and `bind`.
    let everything = json!({"rules": [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]});
    hub.create(object("ClusterRole", "owner").with(everything.clone()));
    hub.create(object("Role", "owner").with(everything));
    for (name, kind) in [("near", "Role"), ("far", "ClusterRole")] {
        hub.create(object("RoleBinding", name).with(json!({"roleRef": {"kind": kind, "name": "owner"}})));
    }
    hub.create(object("Secret", "key").with(json!({"stringData": {"key": "1"}})));
    hub.create(cluster_policy("owner", selector("ClusterRole/owner"), &[]));
    hub.create(policy("rights", "Role", &[]).with(selecting(&["Role", "RoleBinding", "Secret/key"].map(selector))));
    for copy in ["ClusterRole/owner", "Role/owner", "RoleBinding/near", "RoleBinding/far", "Secret/key"] {
        member.uid(copy);
    }
    for template in ["ClusterRole/owner", "Secret/key"] {
        hub.delete(template);
        member.expect_gone(template);
    }
    hub.expect_gone("ClusterResourceBinding/owner-clusterrole");

    let together = json!({"workloadAffinity": {"affinity": {"groupByLabelKey": "team"}}});
    hub.create(policy("grouped", "Deployment/grouped", &[]).with(spec(json!({"placement": together}))));
    hub.create(deployment("grouped", 1).with(labelled("team", "a")));
    member.uid("Deployment/grouped");

    let assigned = json!([{"clusterName": "member1", "hard": {"pods": "50"}}]);
    hub.create(
        object("FederatedResourceQuota", "q")
            .with(spec(json!({"overall": {"pods": "50"}, "staticAssignments": assigned}))),
    );
    member.expect("ResourceQuota/q", "/spec/hard/pods", "50");
    hub.expect("FederatedResourceQuota/q", "/status/overall/pods", "50");

    let web = selector("Deployment/web").with(json!({"namespace": hub.namespace}));
    hub.create(
        object("WorkloadRebalancer", "once").with(spec(json!({"workloads": [web], "ttlSecondsAfterFinished": 0}))),
    );
    hub.expect_gone("WorkloadRebalancer/once");

    hub.create(strategy("careful", json!({"approval": true}), json!({})));
    hub.create(policy("staged", "ConfigMap/staged", &[]).with(annotated(STRATEGY, "careful")));
    hub.create(config_map("staged", "1"));
    member.uid("ConfigMap/staged");
    hub.patch("ConfigMap/staged", data("2"));
    let rollout = "FleetRollout/staged-configmap";
    hub.expect(rollout, "/status/phase", "AwaitingApproval");
    let approval =
        json!({"rollout": "staged-configmap", "revision": hub.read(rollout, "/status/target"), "stage": "canary"});
    hub.create(object("RolloutApproval", "go").with(spec(approval)));
    member.expect("ConfigMap/staged", "/data/key", "2");
    hub.patch("PropagationPolicy/staged", annotated(STRATEGY, Value::Null));
    hub.expect_gone(rollout);
    let is_revision = |secret: &Value| secret["type"] == "fairlead.dev/revision";
    eventually("whether a revision is stored", false, || {
        hub.within("karmada-system").list("Secret").iter().any(is_revision)
    });

    // Events are a courtesy whose failure stops nothing, so each role's are looked for.
    member.create(config_map("taken", "theirs"));
    hub.create(config_map("taken", "ours"));
    hub.create(policy("taken", "ConfigMap/taken", &[]));
    hub.expect_event("ConfigMap/taken", "SyncFailed");
    let works = hub.within("karmada-es-member1");
    let names = works.list("Work").into_iter().map(|work| work["metadata"]["name"].as_str().unwrap().to_owned());
    let work = names.into_iter().find(|name| name.starts_with("taken-")).unwrap();
    works.expect_event(&format!("Work/{work}"), "SyncFailed");
}

/// `secret` gives the name of the Secret that a role's pods mount.
pub fn expect_refusals(hub: &Api, kubelet: &Kubelet, secret: impl Fn(&str) -> String) {
    let shop = hub.namespace.as_str();
    let work = hub.within("karmada-es-member1").list("Work")[0]["metadata"]["name"].take();
    let work = format!("Work/{}", work.as_str().unwrap());
    // The method, the namespace and the object, and the roles that may.
    let table: [(&str, &str, &str, &[&str]); 19] = [
        ("GET", shop, "ResourceBinding/web-deployment", &["api", "decision-engine"]),
        ("GET", shop, "Deployment/web", &["decision-engine"]),
        ("PATCH", shop, "Deployment/web", &["decision-engine"]),
        ("PATCH", shop, "PropagationPolicy/web", &["decision-engine"]),
        ("PATCH", shop, "ResourceBinding/web-deployment", &["decision-engine"]),
        ("PATCH", "", "Cluster/member1", &["decision-engine"]),
        ("PATCH", "", "Cluster/member1/status", &["decision-engine", "applier"]),
        ("PATCH", "karmada-es-member1", &work, &["decision-engine", "applier"]),
        ("DELETE", "karmada-es-member1", &work, &["decision-engine"]),
        ("GET", "karmada-cluster", "Secret/member1", &["decision-engine", "applier"]),
        ("GET", "karmada-system", "Secret/fairlead-decision-engine", &["decision-engine"]),
        ("GET", shop, "Secret", &["decision-engine"]),
        ("PATCH", "karmada-system", "Lease/fairlead-leader", &["decision-engine"]),
        ("DELETE", "karmada-system", "Lease/fairlead-leader", &["decision-engine", "applier"]),
        ("POST", shop, "Deployment", &[]),
        ("DELETE", shop, "Deployment/web", &[]),
        ("DELETE", shop, "PropagationPolicy/web", &[]),
        ("DELETE", "", "Cluster/member1", &[]),
        ("DELETE", "", "CustomResourceDefinition/works.work.karmada.io", &[]),
    ];
    for role in ["api", "decision-engine", "applier"] {
        let mut account = hub.clone();
        account.token = decoded(&kubelet.api.read(&format!("Secret/{}", secret(role)), "/data/token"));
        for (method, namespace, object, allowed) in table {
            let body = match method {
                "GET" => Value::Null,
                "DELETE" => json!({"dryRun": ["All"]}),
                _ => json!({}),
            };
            let (status, reply) =
                account.call(method, &format!("{}?dryRun=All", hub.within(namespace).path(object)), &body);
            assert_eq!(status, if allowed.contains(&role) { 200 } else { 403 }, "{role}: {method} {object}: {reply}");
        }
    }
}

/// The sum of the series that contain every one of `parts`.
pub fn metric(server: &Api, parts: &[&str]) -> f64 {
    let text = server.must("GET", "/metrics", &Value::Null);
    let lines = text.as_str().unwrap().lines();
    let series = lines.filter(|line| !line.starts_with('#') && parts.iter().all(|part| line.contains(part)));
    series.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
}
