//! The objects that a built-in kind needs beside it.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{group_and_kind, pod_spec_pointer};
use crate::api::{interpreter::Dependency, json::items, object::Name};

const CLAIM: &str = "PersistentVolumeClaim";
/// Where a pod spec names other objects. `*` stands for each item of a list, or each field of an object.
const IN_POD: [(&str, &str); 11] = [
    ("ServiceAccount", "serviceAccountName"),
    ("ServiceAccount", "serviceAccount"),
    ("Secret", "imagePullSecrets.*.name"),
    ("Secret", "volumes.*.secret.secretName"),
    ("Secret", "volumes.*.azureFile.secretName"),
    ("Secret", "volumes.*.csi.nodePublishSecretRef.name"),
    ("Secret", "volumes.*.*.secretRef.name"),
    ("Secret", "volumes.*.projected.sources.*.secret.name"),
    ("ConfigMap", "volumes.*.projected.sources.*.configMap.name"),
    ("ConfigMap", "volumes.*.configMap.name"),
    (CLAIM, "volumes.*.persistentVolumeClaim.claimName"),
];
const IN_CONTAINER: [(&str, &str); 4] = [
    ("Secret", "env.*.valueFrom.secretKeyRef.name"),
    ("Secret", "envFrom.*.secretRef.name"),
    ("ConfigMap", "env.*.valueFrom.configMapKeyRef.name"),
    ("ConfigMap", "envFrom.*.configMapRef.name"),
];
/// Every member makes its own of these in each namespace.
const EVERYWHERE: [(&str, &str); 2] = [("ServiceAccount", "default"), ("ConfigMap", "kube-root-ca.crt")];

fn names_at<'a>(root: &'a Value, path: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    let children = |value: &'a Value| value.as_object().into_iter().flat_map(|map| map.values()).chain(items(value));
    let found = path.split('.').fold(vec![root], |values, step| match step {
        "*" => values.into_iter().flat_map(children).collect(),
        field => values.into_iter().filter_map(|value| value.get(field)).collect(),
    });
    found.into_iter().filter_map(Value::as_str).filter(|name| !name.is_empty())
}

/// Some custom kinds have a container's fields beside a pod's.
pub(super) fn named_by_pod(pod: &Value) -> BTreeSet<(&str, &str)> {
    let containers = ["containers", "initContainers", "ephemeralContainers"].map(|list| items(&pod[list]));
    let in_containers =
        containers.into_iter().flatten().chain([pod]).flat_map(|c| IN_CONTAINER.map(|place| (c, place)));
    let places = in_containers.chain(IN_POD.map(|place| (pod, place)));
    places.flat_map(|(root, (kind, path))| names_at(root, path).map(move |name| (kind, name))).collect()
}

fn references(named: BTreeSet<(&str, &str)>, namespace: &str) -> Vec<Dependency> {
    let reference = |(kind, name): (&str, &str)| Dependency {
        api_version: "v1".into(),
        kind: kind.into(),
        namespace: Some(namespace.into()),
        name: Some(name.into()),
        label_selector: None,
    };
    named.into_iter().filter(|object| !object.1.is_empty() && !EVERYWHERE.contains(object)).map(reference).collect()
}

pub fn of_pod(pod: &Value, namespace: &str) -> Vec<Dependency> {
    references(named_by_pod(pod), namespace)
}

pub fn are_built_in(object: &Value) -> bool {
    pod_spec_pointer(object).is_some() || group_and_kind(object) == ("networking.k8s.io", "Ingress")
}

pub fn of(object: &Value) -> Vec<Dependency> {
    let named = match group_and_kind(object) {
        ("networking.k8s.io", "Ingress") => names_at(object, "spec.tls.*.secretName").map(|n| ("Secret", n)).collect(),
        _ => pod_spec_pointer(object).and_then(|pointer| object.pointer(pointer)).map(named_by_pod).unwrap_or_default(),
    };
    of_named(object, named)
}

/// `named` has kinds and names.
pub(super) fn of_named<'a>(object: &'a Value, mut named: BTreeSet<(&'a str, &'a str)>) -> Vec<Dependency> {
    // A StatefulSet makes these claims itself, one for each pod.
    for name in names_at(object, "spec.volumeClaimTemplates.*.metadata.name") {
        named.remove(&(CLAIM, name));
    }
    references(named, &Name::of(object).namespace)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn listed(api_version: &str, kind: &str, spec: Value) -> String {
        let found = of(&json!({"apiVersion": api_version, "kind": kind, "spec": spec}));
        found.iter().map(|d| format!("{}/{}", d.kind, d.name.as_deref().unwrap())).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn every_place_in_a_pod_spec_is_read_in_every_kind_that_has_one() {
        let name = |name: &str| json!({"name": name});
        let volume = |volume: Value| json!({"volumes": [volume]});
        let mut cases = vec![
            (json!({"serviceAccountName": "x"}), "ServiceAccount/x"),
            (json!({"serviceAccountName": "default"}), ""),
            (json!({"imagePullSecrets": [name("x"), name("x"), name("")]}), "Secret/x"),
            (volume(json!({"secret": {"secretName": "x"}})), "Secret/x"),
            (volume(json!({"azureFile": {"secretName": "x"}})), "Secret/x"),
            (volume(json!({"csi": {"nodePublishSecretRef": name("x")}})), "Secret/x"),
            (volume(json!({"configMap": name("x")})), "ConfigMap/x"),
            (volume(json!({"configMap": name("kube-root-ca.crt")})), ""),
            (volume(json!({"persistentVolumeClaim": {"claimName": "x"}})), "PersistentVolumeClaim/x"),
            (
                volume(json!({"projected": {"sources": [{"secret": name("x")}, {"configMap": name("y")}]}})),
                "ConfigMap/y Secret/x",
            ),
        ];
        for driver in ["cephfs", "cinder", "flexVolume", "iscsi", "rbd", "scaleIO", "storageos"] {
            cases.push((volume(json!({driver: {"secretRef": name("x")}})), "Secret/x"));
        }
        for list in ["containers", "initContainers", "ephemeralContainers"] {
            let env =
                json!([{"valueFrom": {"secretKeyRef": name("x")}}, {"valueFrom": {"configMapKeyRef": name("y")}}]);
            let from = json!([{"secretRef": name("x")}, {"configMapRef": name("y")}]);
            cases.extend(
                [json!({"env": env}), json!({"envFrom": from})].map(|c| (json!({list: [c]}), "ConfigMap/y Secret/x")),
            );
        }
        for (pod, expected) in cases {
            let template = json!({"template": {"spec": pod}});
            assert_eq!(listed("v1", "Pod", pod.clone()), expected);
            assert_eq!(listed("batch/v1", "Job", template.clone()), expected);
            assert_eq!(listed("batch/v1", "CronJob", json!({"jobTemplate": {"spec": template}})), expected);
            for kind in ["Deployment", "StatefulSet", "DaemonSet", "ReplicaSet"] {
                assert_eq!(listed("apps/v1", kind, template.clone()), expected, "{pod}");
            }
        }
    }

    #[test]
    fn an_ingress_needs_its_certificates_and_a_stateful_set_makes_its_own_claims() {
        assert_eq!(listed("networking.k8s.io/v1", "Ingress", json!({"tls": [{"secretName": "x"}, {}]})), "Secret/x");
        let pod = json!({"volumes": [{"persistentVolumeClaim": {"claimName": "x"}}]});
        let spec = json!({"template": {"spec": pod}, "volumeClaimTemplates": [{"metadata": {"name": "x"}}]});
        assert_eq!(listed("apps/v1", "StatefulSet", spec), "");
    }
}
