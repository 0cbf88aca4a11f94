//! What a large member's room costs, and FederatedHPAs at rest. It starts from a new process, as `bystanders` does.

use std::time::Instant;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{Profile, bystanders::whole_number, checked};
use crate::{
    api::{AUTOSCALERS, CLUSTERS, JSON, PODS},
    driver::{in_bulk, pace},
    objects::is_true,
    options::Options,
    report::{Outcome, Report},
    stage::{Layout, Stage},
    until,
};

const LARGE: &str = "large";
const NEW_PODS_A_SECOND: usize = 50;

pub async fn run(options: &Options, report: &mut Report) -> Result<()> {
    let stage = &Stage::start(options, Layout::simulated(options, 2)).await?;
    let outcome = checked(stage, Profile::Autoscaling, async |outcome| {
        let namespace = stage.new_namespace().await?;
        stage.propagate(&namespace).await?;
        large_member(stage, outcome).await?;
        at_rest(stage, &namespace, outcome).await
    });
    report.add(outcome.await?)
}

async fn large_member(stage: &Stage, outcome: &mut Outcome) -> Result<()> {
    let Options { nodes, pods, patience, watch_for, .. } = stage.options;
    stage.settle().await?;
    let before = stage.usage()?.unwrap_or_default();
    let member = stage.simulator.as_ref().context("no member is simulated")?.join(LARGE, nodes, pods).await?;
    let are_counted = async || {
        let cluster = stage.hub.get(CLUSTERS, "", LARGE).await?;
        Ok(cluster["status"]["resourceSummary"]["allocated"]["pods"].as_str().and_then(whole_number) == Some(pods))
    };
    until("the pods to be counted in their Cluster's status", patience, are_counted).await?;
    let (writes, began, mut ticks, mut number) = (stage.settle().await?, Instant::now(), pace(NEW_PODS_A_SECOND), 0);
    while began.elapsed() < watch_for {
        ticks.tick().await;
        let containers = json!([{"name": "app", "resources": {"requests": {"cpu": "10m"}}}]);
        let spec = json!({"nodeName": format!("node-{}", number % nodes), "containers": containers});
        member
            .create(PODS, "kube-system", json!({"metadata": {"name": format!("new-{number}")}, "spec": spec}))
            .await?;
        number += 1;
    }
    let written = stage.hub.writes().await?.since(&writes).total() as f64;
    outcome.note("hub writes in 10 s, while its pods churn", 10.0 * written / began.elapsed().as_secs_f64(), "");
    let added = stage.usage()?.unwrap_or_default().resident_mib - before.resident_mib;
    outcome.note(format!("memory added by a member of {nodes} nodes and {pods} pods"), added, "MiB");
    let report = stage
        .hub
        .read(&format!("/apis/fairlead.dev/v1alpha1/namespaces/karmada-es-{LARGE}/clustercapacities/{LARGE}"), JSON)
        .await?;
    outcome.note("its ClusterCapacity", report.len() as f64 / 1024.0, "KiB");
    Ok(())
}

async fn at_rest(stage: &Stage, namespace: &str, outcome: &mut Outcome) -> Result<()> {
    let Options { autoscalers, patience, watch_for, .. } = stage.options;
    let create = async |_| {
        let name = stage.create(namespace).await?;
        let memory = json!({"name": "memory", "target": {"type": "AverageValue", "averageValue": 1000}});
        let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": name});
        let spec = json!({"scaleTargetRef": target, "maxReplicas": 100, "metrics": [{"type": "Resource", "resource": memory}]});
        stage.hub.create(AUTOSCALERS, namespace, json!({"metadata": {"name": name}, "spec": spec})).await
    };
    in_bulk("FederatedHPAs", autoscalers, create).await?;
    stage.converge().await?;
    let are_active = async || {
        let all: Value = serde_json::from_slice(&stage.hub.read(&AUTOSCALERS.path(namespace, ""), JSON).await?)?;
        Ok(all["items"].as_array().into_iter().flatten().all(|it| is_true(it, "ScalingActive")))
    };
    until("every FederatedHPA to have metrics", patience, are_active).await?;
    let (writes, before) = (stage.settle().await?, stage.usage()?.unwrap_or_default());
    tokio::time::sleep(watch_for).await;
    let (writes, after) = (stage.hub.writes().await?.since(&writes), stage.usage()?.unwrap_or_default());
    outcome.note("watched for", watch_for.as_secs_f64(), "s");
    outcome.note(format!("hub writes for {autoscalers} FederatedHPAs at rest"), writes.total() as f64, "");
    let share = (after.cpu_seconds - before.cpu_seconds) / watch_for.as_secs_f64();
    outcome.note("controllers' CPU meanwhile", 100.0 * share, "% of a core");
    outcome.writes.push(("at rest".into(), writes));
    Ok(())
}
