//! A CronFederatedHPA's pass: sets what is due, and then records it. After a crash between the two, it is set again.

use std::{sync::Arc, time::Duration};

use serde_json::json;

use super::Engine;
use crate::{
    api::{
        cron::CronAutoscaler,
        json::{self, merge_diff, number},
        object::{Meta, Name},
        resource::{AUTOSCALERS, CRON_AUTOSCALERS},
    },
    decide::autoscale::cron::{self, Targets},
    runtime::{
        client::{Client, Part},
        error::{Error, Result},
        events::Event,
        queue::Job,
        shard::shard_of_name,
        workers::Revisit,
    },
};

/// In seconds. A timer does not follow a clock that is set, so a long wait is taken in parts.
const LONGEST_WAIT: i64 = 600;

pub async fn reconcile(engine: Arc<Engine>, Job { key: name, .. }: Job<Name>) -> Result<Revisit> {
    let store = &engine.autoscalers.crons;
    let (Some(hub), Some(autoscaler)) = (engine.writer(shard_of_name(&name)), store.get(&name)) else {
        return Ok(None);
    };
    let (meta, now, mut failure) = (&autoscaler.metadata, hub.now(), None);
    if let Some(targets) = cron::due(&autoscaler, now) {
        // An earlier owner may have made this run already.
        store.confirm(&hub, &name, Some(&meta.resource_version)).await?;
        match engine.set(&hub, &autoscaler, targets).await {
            Err(error) if error.is_lasting() => failure = Some(error.to_string()),
            other => other?,
        }
    }
    let after = CronAutoscaler { status: cron::status(&autoscaler, failure.as_deref(), now), ..(*autoscaler).clone() };
    if let Some(patch) = merge_diff(&json!(autoscaler.status), &json!(after.status)) {
        store.patch(&hub, meta, Part::Status, json!({"status": patch})).await?;
    }
    if let Some(fault) = cron::fault(&after) {
        engine.events.persists(&hub, Event::warning(&CRON_AUTOSCALERS, meta, "ScaleFailed", &fault)).await;
    }
    Ok(cron::next_run(&after.status)
        .map(|next| Duration::from_secs((next - now).clamp(1, LONGEST_WAIT).unsigned_abs())))
}

impl Engine {
    async fn set(&self, hub: &Client, autoscaler: &CronAutoscaler, targets: Targets) -> Result<()> {
        let (reference, namespace) = (&autoscaler.spec.scale_target_ref, &autoscaler.metadata.namespace);
        let target = reference.key(namespace);
        if target.is(AUTOSCALERS.group(), &AUTOSCALERS.kind) {
            let live = hub.get(&AUTOSCALERS, &target.name).await?.ok_or_else(|| format!("there is no {target}"))?;
            let patch = json::without_nulls(&json!({"spec": {"minReplicas": targets.min, "maxReplicas": targets.max}}));
            return hub.patch(&AUTOSCALERS, &Meta::of(&live), Part::Main, patch).await.map(drop);
        }
        if !self.autoscalers.federated.is_synced() {
            return Err(Error::Stale);
        }
        let count = targets.replicas.ok_or_else(|| "it has no targetReplicas".to_owned())?;
        let (resource, scale) = self.scale_of(hub, reference, namespace).await??;
        // An autoscaler leaves a workload at zero alone, so going there and back is no fight.
        match self.scaler_of(&target).filter(|_| count > 0 && number(&scale["spec"]["replicas"]) > 0) {
            Some(rival) => Err(Error::Invalid(format!("{rival} scales the same target; set its bounds instead"))),
            None => hub.set_scale(&resource, &scale, count).await,
        }
    }
}
