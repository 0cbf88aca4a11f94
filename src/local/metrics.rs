//! Stands in for metrics-server. The ConfigMap `simulated-load` gives the CPU that each `app` uses in a member.

use std::{collections::HashSet, time::Duration};

use serde_json::{Value, json};

use crate::{
    api::{
        json::items,
        object::{Meta, Name, OwnerReference},
        quantity::Quantity,
        resource::{CRDS, POD_METRICS, PODS, Resource},
    },
    runtime::{
        client::{Client, Part, Selection},
        error::Result,
        timestamp,
    },
};

static CONFIG_MAPS: Resource = Resource::namespaced("v1", "ConfigMap", "configmaps");
const PERIOD: Duration = Duration::from_secs(2);

/// A CRD serves the metrics API as well as an API server of its own would.
pub async fn register(member: &Client) -> Result<()> {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let version = json!({"name": POD_METRICS.version(), "served": true, "storage": true, "schema": schema});
    let names = json!({"kind": POD_METRICS.kind, "plural": POD_METRICS.plural});
    let approval = json!({"api-approved.kubernetes.io": "unapproved, simulated"});
    let crd = json!({
        "metadata": {"name": format!("{}.{}", POD_METRICS.plural, POD_METRICS.group()), "annotations": approval},
        "spec": {"group": POD_METRICS.group(), "scope": "Namespaced", "names": names, "versions": [version]},
    });
    member.create(&CRDS, crd).await.map(drop)
}

pub async fn run(member: Client) {
    loop {
        tokio::time::sleep(PERIOD).await;
        let loads = member.list(&Selection::all(&CONFIG_MAPS).with_fields("metadata.name=simulated-load")).await;
        for load in loads.unwrap_or_default() {
            for (app, cpu) in load["data"].as_object().into_iter().flatten() {
                // A pod that has just gone fails one round, and the next one mends it.
                let _ = spread(&member, &Meta::of(&load).namespace, app, cpu).await;
            }
        }
    }
}

async fn spread(member: &Client, namespace: &str, app: &str, cpu: &Value) -> Result<()> {
    let running = Selection::all(&PODS).within(namespace).labelled("app", app).with_fields("status.phase=Running");
    let mut pods = member.list(&running).await?;
    // Old samples shrink before new ones come, so that no reader sees more than the load.
    let sampled = member.list(&Selection::all(&POD_METRICS).within(namespace)).await?;
    let sampled: HashSet<_> = sampled.iter().map(Name::of).collect();
    pods.sort_by_key(|pod| !sampled.contains(&Name::of(pod)));
    let each = Quantity::from_millis("cpu", Quantity(cpu.clone()).millis().unwrap_or(0) / pods.len().max(1) as i128);
    for pod in &pods {
        let (meta, first) = (Meta::of(pod), items(&pod["spec"]["containers"]).first().map(|it| &it["name"]));
        let owner = OwnerReference::controller(&PODS.api_version, &PODS.kind, &meta);
        let metadata = Meta { labels: meta.labels.clone(), owner_references: vec![owner], ..Meta::named(meta.key()) };
        let containers = json!([{"name": first, "usage": {"cpu": each, "memory": "64Mi"}}]);
        let sample = json!({"metadata": metadata, "timestamp": timestamp(), "window": "0s", "containers": containers});
        let stored = member.ensure(&POD_METRICS, sample.clone()).await?;
        if stored["containers"] != sample["containers"] {
            member.patch(&POD_METRICS, &Meta::of(&stored), Part::Main, sample).await?;
        }
    }
    Ok(())
}
