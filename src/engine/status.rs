//! Writes what the members report onto the binding and the template, in as few writes as it can.

use std::time::Duration;

use serde_json::json;
use tokio::time::Instant;

use super::{
    binding::Bound,
    notices::About,
    pass::{Pass, Template},
    works::HeldBack,
};
use crate::{
    api::{
        binding::{BindingStatus, CopyStatus, SCHEDULED},
        common::{Condition, Health},
        json::merge_diff,
        object::Name,
        time,
    },
    decide::{
        aggregate::{Aggregate, aggregate},
        schedule::Scheduling,
    },
    runtime::{
        client::Part,
        error::{Error, Result},
        workers::Revisit,
    },
};

/// How long a status is held back for clusters that have not answered yet, and for a rollout's next step.
const WAIT_FOR_ANSWERS: Duration = Duration::from_secs(3);
const WAIT_FOR_PROGRESS: Duration = Duration::from_millis(500);
/// With more copies than this, each one that is not healthy yet adds to those waits.
const NARROW: usize = 10;
const WAIT_PER_COPY: Duration = Duration::from_millis(100);
const LONGEST_WAIT: Duration = Duration::from_secs(60);
const REST_PER_COPY: Duration = Duration::from_millis(10);

impl Pass<'_> {
    pub(super) async fn report(
        &mut self,
        template: Option<&Template>,
        bound: &Bound,
        held_back: &HeldBack,
    ) -> Result<Revisit> {
        let (binding, now) = (&bound.binding, time::format(self.hub.now()));
        self.trace_as_status(binding);
        let is_in_touch =
            |name: &str| self.engine.stores.clusters.get(&Name::global(name)).is_some_and(|c| !c.is_lost());
        let summary = aggregate(binding, &bound.scheduling, &self.works(), &held_back.reasons, is_in_touch, &now);
        let differs = binding.status != summary.status;
        if let Some(patch) = differs.then(|| merge_diff(&json!(binding.status), &json!(summary.status))).flatten() {
            let since = *self.engine.unreported.entry(self.key.clone()).or_insert_with(Instant::now);
            let wait = patience(&binding.status, &summary).saturating_sub(since.elapsed());
            if !wait.is_zero() {
                return Ok(Some(self.rest(wait, summary.status.aggregated_status.len())));
            }
            self.bindings().patch(&self.hub, &binding.metadata, Part::Status, json!({"status": patch})).await?;
            if let Scheduling::Failed { reason, .. } = bound.scheduling {
                let is_news =
                    Condition::find(&binding.status.conditions, SCHEDULED).is_none_or(|known| known.reason != reason);
                self.engine.metrics.schedules.of([reason]).inc_by(is_news.into());
            }
            if let Some(template) = template {
                for (reason, message) in new_failures(&binding.status, &summary.status) {
                    self.warn(About(template, Some(binding).filter(|_| reason != "SyncFailed")), reason, &message)
                        .await;
                }
                let copies = summary.status.aggregated_status.iter();
                for applied in copies.filter(|copy| copy.applied.is_some()) {
                    self.tell_routine(template.alone(), "SyncSucceed", &format!("{} has it", applied.cluster_name))
                        .await;
                }
                self.tell_routine(About(template, Some(binding)), "AggregateStatusSucceed", "its status is up to date")
                    .await;
            }
        }
        self.engine.unreported.remove(self.key);
        if let Some(template) = template
            && let Err(error) = self.sum_up(template, &summary.status.aggregated_status, &now).await
        {
            return Err(self.explain(About(template, Some(binding)), "AggregateStatusFailed", error).await);
        }
        Ok(None)
    }

    /// A pass looks at every copy, so one for each answer from a wide fleet would cost the square of its width.
    fn rest(&self, wait: Duration, copies: usize) -> Duration {
        if copies <= NARROW {
            return wait;
        }
        self.engine.wakers.resting.insert(self.key.clone());
        wait.min(REST_PER_COPY * copies as u32)
    }

    async fn sum_up(&mut self, template: &Template, copies: &[CopyStatus], now: &str) -> Result<()> {
        let status = self.engine.interpreter.aggregate_status(&template.body, copies, now).await?;
        let Some(patch) = status.and_then(|status| merge_diff(&template.body["status"], &status)) else {
            return Ok(());
        };
        match template.store.patch(&self.hub, &template.meta, Part::Status, json!({"status": patch})).await {
            // The server said that it is not there, and then that it is, unchanged.
            Err(Error::Stale)
                if template
                    .store
                    .get(&self.key.name)
                    .is_some_and(|held| held.meta.resource_version == template.meta.resource_version) =>
            {
                Err(Error::Invalid(format!("{} has no status subresource on the hub", self.key.kind)))
            }
            reply => reply.map(drop),
        }
    }
}

fn patience(old: &BindingStatus, new: &Aggregate) -> Duration {
    let unsettled = new.status.aggregated_status.iter().filter(|copy| copy.health != Some(Health::Healthy)).count();
    let least = if new.awaits_answers {
        WAIT_FOR_ANSWERS
    } else if unsettled == 0 || old.conditions != new.status.conditions {
        return Duration::ZERO;
    } else {
        WAIT_FOR_PROGRESS
    };
    (least + WAIT_PER_COPY * unsettled.saturating_sub(NARROW) as u32).min(LONGEST_WAIT)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_status_waits_longer_the_more_copies_have_yet_to_settle() {
        for (healthy, unsettled, awaits_answers, millis) in [
            (2, 0, false, 0),
            (1, 1, false, 500),
            (0, 2, true, 3000),
            (499, 1, true, 3000),
            (0, 110, false, 10_500),
            (0, 500, true, 52_000),
            (0, 5000, true, 60_000),
        ] {
            let copies = |count, health| vec![CopyStatus { health: Some(health), ..CopyStatus::default() }; count];
            let aggregated_status = [copies(healthy, Health::Healthy), copies(unsettled, Health::Unknown)].concat();
            let new = Aggregate { status: BindingStatus { aggregated_status, ..Default::default() }, awaits_answers };
            assert_eq!(patience(&BindingStatus::default(), &new).as_millis(), millis, "{healthy} {unsettled}");
        }
    }
}
