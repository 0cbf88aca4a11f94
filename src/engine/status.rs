//! Writes what the members report onto the binding and the template, in as few writes as it can.

use std::time::Duration;

use serde_json::json;
use tokio::time::Instant;

use super::{
    pass::{Pass, Template},
    works::HeldBack,
};
use crate::{
    api::{
        binding::{Binding, BindingStatus, SCHEDULED},
        common::{Condition, Health},
        json::merge_diff,
    },
    decide::{
        aggregate::{Aggregate, aggregate},
        interpret,
        schedule::Scheduling,
    },
    runtime::{client::Part, error::Result, timestamp, workers::Revisit},
};

/// How long a status is held back for clusters that have not answered yet, and for a rollout's next step.
const WAIT_FOR_ANSWERS: Duration = Duration::from_secs(3);
const WAIT_FOR_PROGRESS: Duration = Duration::from_millis(500);

impl Pass<'_> {
    pub(super) async fn report(
        &mut self,
        template: Option<&Template>,
        binding: &Binding,
        scheduling: &Scheduling,
        held_back: &HeldBack,
    ) -> Result<Revisit> {
        let summary = aggregate(binding, scheduling, &self.works(), &held_back.reasons, &timestamp());
        if let Some(patch) = merge_diff(&json!(binding.status), &json!(summary.status)) {
            let since = *self.engine.unreported.entry(self.key.clone()).or_insert_with(Instant::now);
            let wait = patience(&binding.status, &summary).saturating_sub(since.elapsed());
            if !wait.is_zero() {
                return Ok(Some(wait));
            }
            self.bindings().patch(&self.hub, &binding.metadata, Part::Status, json!({"status": patch})).await?;
            if let Some(template) = template {
                for (reason, message) in new_failures(&binding.status, &summary.status) {
                    self.engine.events.persists(&self.hub, template.warning(reason, &message)).await;
                }
            }
        }
        self.engine.unreported.remove(self.key);

        if let Some(template) = template
            && let Some(status) = interpret::aggregate_status(&template.body, &summary.status.aggregated_status)
            && let Some(patch) = merge_diff(&template.body["status"], &status)
            && let Err(error) =
                template.store.patch(&self.hub, &template.meta, Part::Status, json!({"status": patch})).await
        {
            return Err(self.explain(template, "AggregateStatusFailed", error).await);
        }
        Ok(None)
    }
}

fn patience(old: &BindingStatus, new: &Aggregate) -> Duration {
    let is_settled = new.status.aggregated_status.iter().all(|copy| copy.health == Some(Health::Healthy));
    if new.awaits_answers {
        WAIT_FOR_ANSWERS
    } else if is_settled || old.conditions != new.status.conditions {
        Duration::ZERO
    } else {
        WAIT_FOR_PROGRESS
    }
}

fn new_failures(old: &BindingStatus, new: &BindingStatus) -> Vec<(&'static str, String)> {
    let failures = |status: &BindingStatus| -> Vec<_> {
        let unscheduled = Condition::find(&status.conditions, SCHEDULED).filter(|scheduled| !scheduled.holds());
        let unapplied = status.aggregated_status.iter().filter_map(|copy| {
            Some(("SyncFailed", format!("{}: {}", copy.cluster_name, copy.applied_message.as_ref()?)))
        });
        unscheduled
            .map(|condition| ("ScheduleBindingFailed", condition.message.clone()))
            .into_iter()
            .chain(unapplied)
            .collect()
    };
    let known = failures(old);
    failures(new).into_iter().filter(|failure| !known.contains(failure)).collect()
}
