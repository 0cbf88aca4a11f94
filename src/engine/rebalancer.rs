//! A WorkloadRebalancer's pass: asks each of its workloads' bindings for a fresh placement.

use std::{sync::Arc, time::Duration};

use serde_json::json;

use super::Engine;
use crate::{
    api::{json::merge_diff, names::is_dns_label, object::Name, operations::WorkloadReference, time},
    decide::rebalance,
    pass::live,
    runtime::{
        client::{Client, Part},
        error::Result,
        queue::{Job, Lane},
        shard::shard_of_name,
        workers::Revisit,
    },
};

pub async fn reconcile(engine: Arc<Engine>, Job { key: name, .. }: Job<Name>) -> Result<Revisit> {
    let store = &engine.rebalancers;
    let (Some(hub), Some(rebalancer)) = (engine.writer(shard_of_name(&name)), store.get(&name)) else {
        return Ok(None);
    };
    let (meta, pending, mut tried) = (&rebalancer.metadata, rebalance::pending(&rebalancer), Vec::new());
    if !pending.is_empty() {
        // An earlier owner may have done it already, and a second time could move replicas again.
        store.confirm(&hub, &name, Some(&meta.resource_version)).await?;
    }
    for workload in pending {
        tried.push((workload, engine.trigger(&hub, workload, meta.edited_at).await?));
    }
    if let Some(patch) = merge_diff(&json!(rebalancer.status), &json!(rebalance::status(&rebalancer, tried, hub.now())))
    {
        return store.patch(&hub, meta, Part::Status, json!({"status": patch})).await.map(|_| Some(Duration::ZERO));
    }
    match rebalance::expiry(&rebalancer).map(|expiry| expiry - hub.now()) {
        Some(..=0) => store.delete(&hub, meta).await.map(|()| None),
        left => Ok(left.map(|seconds| Duration::from_secs(seconds.unsigned_abs()))),
    }
}

impl Engine {
    /// Says whether the workload has a binding. One that was asked after `asked_at` is not asked again.
    async fn trigger(&self, hub: &Client, workload: &WorkloadReference, asked_at: time::Seconds) -> Result<bool> {
        let key = workload.key();
        if key.name.is_namespaced() && !is_dns_label(&key.name.namespace) {
            return Ok(false);
        }
        let Some(binding) = live::binding(hub, &key).await? else { return Ok(false) };
        if binding.spec.reschedule_triggered_at.as_deref().and_then(time::parse).is_none_or(|at| at < asked_at) {
            let patch = json!({"spec": {"rescheduleTriggeredAt": time::format(hub.now())}});
            self.cache.bindings.of(&key.name).patch(hub, &binding.metadata, Part::Main, patch).await?;
            self.wakers.templates.add(key, Lane::Live);
        }
        Ok(true)
    }
}
