//! Stands in for a scheduler and a kubelet. It binds every pod, whether it fits or not, and reports it running, or done if it is a Job's.
//! An image with the tag `broken` cannot be pulled.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::{
    api::{
        json::items,
        object::Meta,
        resource::{NODES, PODS},
    },
    runtime::{
        client::{Client, Part, Selection},
        error::Result,
        store::{Store, no_terms},
        timestamp,
        watch::follow,
    },
};

const NAMED_NODE: &str = "/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms/0/matchFields/0/values/0";
const RETRY: Duration = Duration::from_millis(200);

pub async fn register(member: &Client, nodes: &[String]) -> Result<()> {
    let room = json!({"cpu": 64 / nodes.len(), "memory": format!("{}Gi", 256 / nodes.len()), "pods": 1000, "ephemeral-storage": "1Ti"});
    let status = json!({"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]});
    for name in nodes {
        let labels = json!({"kubernetes.io/hostname": name, "kubernetes.io/os": "linux"});
        member.create(&NODES, json!({"metadata": {"name": name, "labels": labels}, "status": status})).await?;
    }
    Ok(())
}

pub async fn run(member: Client, nodes: Vec<String>) {
    let (changed, mut changes) = mpsc::unbounded_channel();
    let again = changed.clone();
    let pods =
        Store::new(&PODS, |pod| Ok(pod.clone()), no_terms, move |change| drop(changed.send(change.name.clone())));
    let kubelet = async {
        while let Some(name) = changes.recv().await {
            // A conflict means that the pod has changed, and so is on its way here again.
            if let Some(pod) = pods.get(&name)
                && advance(&member, &pod, &nodes).await.is_err_and(|error| error.is_outage())
            {
                tokio::time::sleep(RETRY).await;
                drop(again.send(name));
            }
        }
    };
    tokio::join!(follow(member.clone(), Selection::all(&PODS), pods.clone()), kubelet);
}

async fn advance(member: &Client, pod: &Value, nodes: &[String]) -> Result<()> {
    let meta = Meta::of(pod);
    let phase = pod["status"]["phase"].as_str().unwrap_or_default();
    if meta.is_deleting() {
        member.delete_without_grace(&PODS, &meta).await
    } else if pod["spec"]["nodeName"].is_null() {
        // A DaemonSet's pod names its node.
        let named = pod.pointer(NAMED_NODE).and_then(Value::as_str).or(fastrand::choice(nodes).map(String::as_str));
        let binding = json!({"metadata": {"name": meta.name}, "target": {"name": named}});
        member.create_subresource(&PODS, &meta.key(), "binding", &binding).await
    } else if let Some(containers) = unpullable(pod) {
        let patch = json!({"status": {"containerStatuses": containers}});
        let is_told = !pod["status"]["containerStatuses"].is_null();
        if is_told { Ok(()) } else { member.patch(&PODS, &meta, Part::Status, patch).await.map(drop) }
    } else if phase == "Pending" {
        let is_job = meta.owner_references.iter().any(|owner| owner.kind == "Job");
        member.patch(&PODS, &meta, Part::Status, status(pod, is_job)).await.map(drop)
    } else {
        Ok(())
    }
}

/// The statuses of the containers whose image is broken, if any is.
fn unpullable(pod: &Value) -> Option<Vec<Value>> {
    let status = |container: &Value| {
        let image = container["image"].as_str().filter(|image| image.ends_with(":broken"))?;
        let waiting = json!({"reason": "ImagePullBackOff", "message": format!("Back-off pulling image \"{image}\"")});
        Some(json!({"name": container["name"], "image": image, "ready": false, "state": {"waiting": waiting}}))
    };
    Some(items(&pod["spec"]["containers"]).iter().filter_map(status).collect::<Vec<_>>()).filter(|all| !all.is_empty())
}

fn status(pod: &Value, has_finished: bool) -> Value {
    let now = timestamp();
    let (phase, ready, state) = if has_finished {
        ("Succeeded", "False", json!({"terminated": {"exitCode": 0, "reason": "Completed", "finishedAt": now}}))
    } else {
        ("Running", "True", json!({"running": {"startedAt": now}}))
    };
    let container = |c: &Value| json!({"name": c["name"], "image": c["image"], "ready": !has_finished, "state": state});
    let containers: Vec<_> = items(&pod["spec"]["containers"]).iter().map(container).collect();
    let conditions = ["Initialized", "Ready"].map(|type_| {
        json!({"type": type_, "status": if type_ == "Ready" { ready } else { "True" }, "lastTransitionTime": now})
    });
    json!({"status": {"phase": phase, "startTime": now, "conditions": conditions, "containerStatuses": containers}})
}
