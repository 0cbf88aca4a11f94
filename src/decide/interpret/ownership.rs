//! Fields that belong to the cluster where an object is stored: the hub's do not travel, and a member's are kept.

use serde_json::{Value, json};

use super::{group_and_kind, service};
use crate::api::{
    json::{self, items, items_mut},
    marks::{ACTIVATED, APPLIED_FIELDS, LAST_APPLIED, RELEASED, RETAIN_REPLICAS, SHARD},
    object::FILLED_BY_ADMISSION,
};
use crate::decide::{bypass, merge::managers::Managers, skip::is_service_account_token};

const JOB_LABELS: [&str; 4] =
    ["controller-uid", "batch.kubernetes.io/controller-uid", "job-name", "batch.kubernetes.io/job-name"];
/// Admission works these out from a Pod's classes, and refuses a Pod that has other values.
const DERIVED_IN_POD: [&str; 3] = ["priority", "preemptionPolicy", "overhead"];
const HUB_ANNOTATIONS: [&str; 6] = [
    ACTIVATED,
    APPLIED_FIELDS,
    RELEASED,
    "deployment.kubernetes.io/revision",
    "deployment.kubernetes.io/revision-history",
    "volume.kubernetes.io/selected-node",
];

pub fn is_hub_annotation(key: &str) -> bool {
    HUB_ANNOTATIONS.contains(&key)
}

/// A template without what the hub filled in.
pub fn prune(template: &Value) -> Value {
    let mut object = template.clone();
    bypass::undo(&mut object);
    json::remove(&mut object, &["status"]);
    if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.retain(|field, _| ["name", "namespace", "labels", "annotations"].contains(&field.as_str()));
    }
    // A template that had no labels of its own must give the same manifest as before it got this one.
    if json::remove(&mut object, &["metadata", "labels", SHARD]).is_some() && object["metadata"]["labels"] == json!({})
    {
        json::remove(&mut object, &["metadata", "labels"]);
    }
    let mut remove = |path: &[&str]| drop(json::remove(&mut object, path));
    HUB_ANNOTATIONS.iter().for_each(|key| remove(&["metadata", "annotations", key]));
    if has_default_class(template) {
        FILLED_BY_ADMISSION
            .iter()
            .filter(|field| !is_authors(template, field))
            .for_each(|field| remove(&["spec", field]));
    }
    match group_and_kind(template) {
        ("", "Service") => service::prune(template, &mut object),
        ("", "Secret") if is_service_account_token(template) => {
            remove(&["data"]);
            remove(&["metadata", "annotations", "kubernetes.io/service-account.uid"]);
        }
        ("", "PersistentVolume") => {
            ["uid", "resourceVersion"].iter().for_each(|field| remove(&["spec", "claimRef", field]));
        }
        ("", "Pod") => {
            DERIVED_IN_POD.iter().for_each(|field| remove(&["spec", field]));
            prune_token_volume(&mut object);
            if let Some(Value::Array(tolerations)) = object.pointer_mut("/spec/tolerations") {
                tolerations.retain(|toleration| !is_default_toleration(toleration));
            }
        }
        ("batch", "Job") => {
            // A member that cleaned up a finished Job would be sent it again, and run it again.
            remove(&["spec", "ttlSecondsAfterFinished"]);
            if template["spec"]["manualSelector"] != true {
                remove(&["spec", "selector"]);
                for label in JOB_LABELS {
                    remove(&["spec", "template", "metadata", "labels", label]);
                    remove(&["metadata", "labels", label]);
                }
            }
        }
        ("", "ServiceAccount") => {
            if let Some(Value::Array(secrets)) = object.get_mut("secrets") {
                secrets.retain(|secret| !is_generated_secret(template, secret));
            }
        }
        _ => {}
    }
    object
}

fn has_default_class(object: &Value) -> bool {
    matches!(group_and_kind(object), ("", "Pod" | "PersistentVolumeClaim") | ("networking.k8s.io", "Ingress"))
}

/// Whether someone wrote this field of the spec. The server records no manager for what it filled in itself.
/// Without any record, all is taken for the author's.
pub(super) fn is_authors(template: &Value, field: &str) -> bool {
    let managers = Managers::of(template);
    managers.is_empty()
        || !managers.field("spec").field(field).is_empty()
        || !last_applied(template)["spec"][field].is_null()
}

/// Applying the value that a field already has makes no manager of the applier, and shows only here.
pub(super) fn last_applied(template: &Value) -> Value {
    let text = json::annotation(template, LAST_APPLIED);
    text.and_then(|text| text.parse().ok()).unwrap_or_default()
}

/// Every server gives a Pod these, for as long as it is set to.
fn is_default_toleration(toleration: &Value) -> bool {
    let default = |key| json!({"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300});
    ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"]
        .into_iter()
        .any(|key| *toleration == default(key))
}

/// A hub with the ServiceAccount admission plugin adds this volume to every Pod, and so will the member.
fn prune_token_volume(pod: &mut Value) {
    let prune = |list: Option<&mut Value>| {
        if let Some(Value::Array(list)) = list {
            list.retain(|item| !item["name"].as_str().is_some_and(|name| name.starts_with("kube-api-access-")));
        }
    };
    prune(pod.pointer_mut("/spec/volumes"));
    for list in ["/spec/containers", "/spec/initContainers"] {
        items_mut(pod, list).iter_mut().for_each(|container| prune(container.get_mut("volumeMounts")));
    }
}

fn is_generated_secret(account: &Value, secret: &Value) -> bool {
    let prefix = format!("{}-token-", account["metadata"]["name"].as_str().unwrap_or_default());
    secret["name"].as_str().is_some_and(|name| name.starts_with(&prefix))
}

/// Carries what the member owns from its copy into the update.
pub fn retain(update: &mut Value, copy: &Value) {
    let keeps_replicas = update["metadata"]["labels"][RETAIN_REPLICAS] == "true";
    // A copy without a record may have the hub's default class, which once travelled. It would stop serving without it.
    if has_default_class(copy) && json::annotation(copy, APPLIED_FIELDS).is_none() {
        for field in FILLED_BY_ADMISSION {
            if update["spec"][field].is_null() {
                json::copy(copy, update, &["spec", field]);
            }
        }
    }
    let mut keep_spec = |fields: &[&str]| fields.iter().for_each(|field| json::copy(copy, update, &["spec", field]));
    match group_and_kind(copy) {
        ("apps", "Deployment" | "StatefulSet") if keeps_replicas => keep_spec(&["replicas"]),
        ("", "Service") => service::retain(update, copy),
        ("", "Secret") if is_service_account_token(copy) => json::copy(copy, update, &["data"]),
        ("", "PersistentVolume") => keep_spec(&["claimRef"]),
        ("", "PersistentVolumeClaim") => {
            keep_spec(&["volumeName"]);
            if update["spec"]["storageClassName"].is_null() {
                json::copy(copy, update, &["spec", "storageClassName"]);
            }
        }
        ("batch", "Job") => {
            keep_spec(&["selector"]);
            json::copy(copy, update, &["spec", "template", "metadata", "labels"]);
            JOB_LABELS.iter().for_each(|label| json::copy(copy, update, &["metadata", "labels", label]));
        }
        ("", "Pod") => {
            keep_spec(&["nodeName", "serviceAccount", "serviceAccountName", "volumes"]);
            keep_spec(&DERIVED_IN_POD);
            retain_mounts(update, copy);
        }
        ("", "ServiceAccount") => {
            let wanted = items(&update["secrets"]);
            let added = items(&copy["secrets"]).iter().filter(|s| is_generated_secret(copy, s) && !wanted.contains(s));
            let secrets: Vec<Value> = wanted.iter().chain(added).cloned().collect();
            if !secrets.is_empty() {
                json::set(update, &["secrets"], secrets);
            }
        }
        ("rbac.authorization.k8s.io", "ClusterRole") if !update["aggregationRule"].is_null() => {
            json::set(update, &["rules"], copy["rules"].clone());
        }
        _ => {}
    }
}

fn retain_mounts(update: &mut Value, copy: &Value) {
    for list in ["containers", "initContainers"] {
        for container in items_mut(update, &format!("/spec/{list}")) {
            if let Some(running) = items(&copy["spec"][list]).iter().find(|c| c["name"] == container["name"]) {
                json::copy(running, container, &["volumeMounts"]);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn object(api_version: &str, kind: &str, spec: Value) -> Value {
        json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "a"}, "spec": spec})
    }

    #[test]
    fn the_hubs_fields_do_not_travel_and_a_members_are_kept() {
        let job = |uid: &str| {
            let labels = json!({"controller-uid": uid});
            json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}}})
        };
        let bare_job = json!({"template": {"metadata": {"labels": {}}}});
        let headless = json!({"clusterIP": "None"});
        for (api_version, kind, on_hub, travels, in_member) in [
            ("v1", "Service", json!({"clusterIP": "10.0.0.1"}), json!({}), json!({"clusterIP": "10.9.9.9"})),
            ("v1", "Service", headless.clone(), headless.clone(), headless),
            ("batch/v1", "Job", job("hub"), bare_job, job("member")),
            (
                "v1",
                "PersistentVolumeClaim",
                json!({}),
                json!({}),
                json!({"volumeName": "v", "storageClassName": "ssd"}),
            ),
            ("v1", "Pod", json!({}), json!({}), json!({"nodeName": "n"})),
        ] {
            let mut update = prune(&object(api_version, kind, on_hub));
            assert_eq!(update["spec"], travels, "{kind}");
            retain(&mut update, &object(api_version, kind, in_member.clone()));
            assert_eq!(update["spec"], in_member, "{kind}");
        }
    }

    #[test]
    fn a_class_travels_only_if_its_author_chose_it() {
        let toleration = |seconds| json!({"key": "node.kubernetes.io/not-ready", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": seconds});
        let pod = json!({"priorityClassName": "c", "priority": 7, "tolerations": [toleration(300), toleration(5)]});
        for (api_version, kind, on_hub, managed, travels) in [
            ("v1", "PersistentVolumeClaim", json!({"storageClassName": "c"}), "f:accessModes", json!({})),
            (
                "v1",
                "PersistentVolumeClaim",
                json!({"storageClassName": "c"}),
                "f:storageClassName",
                json!({"storageClassName": "c"}),
            ),
            ("networking.k8s.io/v1", "Ingress", json!({"ingressClassName": "c"}), "f:rules", json!({})),
            (
                "test.example/v1",
                "Ingress",
                json!({"ingressClassName": "c"}),
                "f:rules",
                json!({"ingressClassName": "c"}),
            ),
            ("v1", "Pod", pod, "f:containers", json!({"tolerations": [toleration(5)]})),
        ] {
            let mut template = object(api_version, kind, on_hub);
            template["metadata"]["managedFields"] = json!([{"manager": "m", "fieldsV1": {"f:spec": {managed: {}}}}]);
            assert_eq!(prune(&template)["spec"], travels, "{kind} {managed}");
        }
    }
}
