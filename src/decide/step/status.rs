//! The stages that write what the members report onto the binding and the template, in as few writes as they can.

use serde_json::json;

use super::{
    Progress, Role, Stage, Staged,
    batch::{About, Count, Write},
    facts::{Facts, Need},
    rollout,
    wait::Wait,
};
use crate::{
    api::{
        binding::{BindingStatus, CopyStatus, DRIFTED, FROZEN, MOVE_HELD, POLICY_UNMET, SCHEDULED},
        common::{Condition, Health},
        json::merge_diff,
        time,
    },
    decide::{
        aggregate::{Aggregate, aggregate},
        autoscale::members,
        drift, interpret, running,
        schedule::Scheduling,
    },
};

/// Older drift has had its event, which a restart must not record again after the hub has let it expire.
const NEWS_SECONDS: i64 = 600;

// All in milliseconds.
/// How long a status is held back for clusters that have not answered yet, and for a rollout's next step.
const WAIT_FOR_ANSWERS: i64 = 3000;
const WAIT_FOR_PROGRESS: i64 = 500;
/// With more copies than this, each one that is not healthy yet adds to those waits.
const NARROW: usize = 10;
const WAIT_PER_COPY: i64 = 100;
const LONGEST_WAIT: i64 = 60_000;
const REST_PER_COPY: i64 = 10;

pub fn of_binding(facts: &Facts, progress: &mut Progress) -> Staged {
    announce_drift(facts, progress);
    let Some(binding) = &facts.binding else { return progress.go_to(Stage::Done) };
    let (now, is_in_touch) = (time::format(facts.now()), |name: &str| facts.is_in_touch(name));
    let mut summary = aggregate(binding, &progress.scheduling, &facts.works, &progress.blocked, is_in_touch, &now);
    note_held_move(&mut summary.status.conditions, &progress.waits, &now);
    note_frozen(&mut summary.status.conditions, &progress.waits, &now);
    note_unmet(&mut summary.status.conditions, progress, &now);
    note_drift(&mut summary.status.conditions, facts, &now);
    let differs = binding.status != summary.status;
    let Some(patch) = differs.then(|| merge_diff(&json!(binding.status), &json!(summary.status))).flatten() else {
        progress.timers.status = None;
        return progress.go_to(Stage::TemplateStatus);
    };
    let since = *progress.timers.status.get_or_insert(facts.now_millis);
    let wait = patience(&binding.status, &summary) - (facts.now_millis - since).max(0);
    if wait > 0 {
        // A pass looks at every copy, so one for each answer from a wide fleet would cost the square of its width.
        let copies = summary.status.aggregated_status.len();
        progress.ignores_status = copies > NARROW;
        progress.revisit_after(if copies > NARROW { wait.min(REST_PER_COPY * copies as i64) } else { wait });
        return progress.go_to(Stage::Done);
    }
    progress.timers.status = None;
    if let Scheduling::Failed { reason, .. } = progress.scheduling {
        let is_news = Condition::find(&binding.status.conditions, SCHEDULED).is_none_or(|known| known.reason != reason);
        progress.counts.extend(is_news.then_some(Count::Scheduling(reason)));
    }
    if facts.template().is_some() {
        for (reason, message) in new_failures(&binding.status, &summary.status) {
            let about = if reason == "SyncFailed" { About::Template } else { About::Both };
            progress.events.push(about.warning(reason, message));
        }
        let unmet = |status: &BindingStatus| Condition::find(&status.conditions, POLICY_UNMET).cloned();
        if let Some(news) = unmet(&summary.status).filter(|it| unmet(&binding.status).as_ref() != Some(it)) {
            progress.events.push(match news.reason == running::GOES_WHOLE {
                true => About::Template.normal(POLICY_UNMET, news.message),
                false => About::Template.warning(POLICY_UNMET, news.message),
            });
        }
        let applied = summary.status.aggregated_status.iter().filter(|copy| copy.applied.is_some());
        let event = |copy: &CopyStatus| About::Template.routine("SyncSucceed", format!("{} has it", copy.cluster_name));
        progress.events.extend(applied.map(event));
        progress.events.push(About::Both.routine("AggregateStatusSucceed", "its status is up to date"));
    }
    // A status takes nothing away, and the next pass corrects it, so nothing is read live for it.
    progress.reads.clear();
    progress.write(vec![Write::BindingStatus(json!({"status": patch}))], Stage::TemplateStatus)
}

/// An applier cannot tell the template's owners itself: a pull agent has no rights in their namespace.
fn announce_drift(facts: &Facts, progress: &mut Progress) {
    let is_news =
        |it: &Condition| time::parse(&it.last_transition_time).is_some_and(|at| facts.now() - at < NEWS_SECONDS);
    for work in facts.works.iter().filter(|work| !work.meta.is_deleting()) {
        if let Some(drifted) = work.drifted.as_deref().filter(|it| is_news(it)) {
            let fields: Vec<_> = drift::listed_in(drifted).map(|drift| drift.to_string()).collect();
            let message = format!("in {}, {}", work.cluster(), fields.join("; "));
            progress.events.push(About::Template.warning("Drifted", message));
        }
    }
}

fn note_held_move(conditions: &mut Vec<Condition>, waits: &[Wait], now: &str) {
    let is_brake = |wait: &Wait| matches!(wait, Wait::Brake { .. });
    let held: Vec<_> = waits.iter().filter(|it| it.is_of_a_move() || is_brake(it)).map(ToString::to_string).collect();
    if held.is_empty() {
        conditions.retain(|condition| condition.type_ != MOVE_HELD);
    } else {
        let reason = if waits.iter().any(is_brake) { "DeletionBrake" } else { "WaitingForCluster" };
        Condition::new(MOVE_HELD, true, reason, &held.join("; ")).record(conditions, now);
    }
}

fn note_frozen(conditions: &mut Vec<Condition>, waits: &[Wait], now: &str) {
    match waits.iter().find(|wait| matches!(wait, Wait::InvalidPolicy(_) | Wait::Missing(..) | Wait::Failure(_))) {
        Some(fault) => Condition::new(FROZEN, true, "Fault", &fault.to_string()).record(conditions, now),
        None => conditions.retain(|condition| condition.type_ != FROZEN),
    }
}

fn note_unmet(conditions: &mut Vec<Condition>, progress: &Progress, now: &str) {
    match &progress.unmet {
        Some(Some((reason, message))) => Condition::new(POLICY_UNMET, true, reason, message).record(conditions, now),
        Some(None) => conditions.retain(|condition| condition.type_ != POLICY_UNMET),
        None => {}
    }
}

fn note_drift(conditions: &mut Vec<Condition>, facts: &Facts, now: &str) {
    let drifted = facts.works.iter().filter(|work| work.drifted.as_ref().is_some_and(|it| it.holds()));
    let mut clusters: Vec<_> = drifted.map(|work| work.cluster()).collect();
    if clusters.is_empty() {
        return conditions.retain(|condition| condition.type_ != DRIFTED);
    }
    clusters.sort_unstable();
    let message = format!("it was changed in {}", clusters.join(", "));
    Condition::new(DRIFTED, true, "ChangedInMember", &message).record(conditions, now);
}

pub fn of_template(facts: &Facts, progress: &mut Progress) -> Staged {
    let (Some(binding), Some(_)) = (&facts.binding, facts.template()) else { return progress.go_to(Stage::Done) };
    let template = facts.whole(None)?;
    let copies = &binding.status.aggregated_status;
    let patch = match facts
        .answers
        .status
        .as_ref()
        .ok_or_else(|| Need::Status(rollout::status::reports(facts, progress, copies)))?
    {
        Ok(status) => status.clone().and_then(|mut status| {
            rollout::status::show_failure(facts, progress, &template.body, &mut status);
            merge_diff(&template.body["status"], &status)
        }),
        Err(cause) => {
            progress.events.push(About::Both.warning("AggregateStatusFailed", cause));
            progress.waits.push(Wait::Failure(cause.clone()));
            None
        }
    };
    progress.reads.clear();
    if facts.has_autoscaler
        && facts.writes_counts_back
        && progress.role == Role::Owned
        && let Ok(Some(count)) = interpret::replica_count(&template.body)
        && let Some(total) = members::written_back(binding, count)
    {
        progress.revisit_after(0);
        // The status goes first, so that a count which the hub refuses does not hold it up.
        if patch.is_none() {
            let writes = vec![Write::PatchTemplate(json!({"spec": {"replicas": total}}))];
            let warning = About::Template.warning("FailedRescale", "cannot write the members' total to it: ");
            return progress.write_or_warn(writes, vec![warning], Stage::Done);
        }
    }
    let writes = patch.map(|patch| Write::TemplateStatus(json!({"status": patch}))).into_iter().collect();
    progress.write_or_warn(writes, vec![About::Both.warning("AggregateStatusFailed", "")], Stage::Done)
}

fn patience(old: &BindingStatus, new: &Aggregate) -> i64 {
    let unsettled = new.status.aggregated_status.iter().filter(|copy| copy.health != Some(Health::Healthy)).count();
    let least = if new.awaits_answers {
        WAIT_FOR_ANSWERS
    } else if unsettled == 0 || old.conditions != new.status.conditions {
        return 0;
    } else {
        WAIT_FOR_PROGRESS
    };
    (least + WAIT_PER_COPY * unsettled.saturating_sub(NARROW) as i64).min(LONGEST_WAIT)
}

fn new_failures(old: &BindingStatus, new: &BindingStatus) -> Vec<(&'static str, String)> {
    let failures = |status: &BindingStatus| -> Vec<_> {
        let unscheduled = Condition::find(&status.conditions, SCHEDULED).filter(|scheduled| !scheduled.holds());
        let unscheduled = unscheduled.map(|condition| ("ScheduleBindingFailed", condition.message.clone()));
        let unapplied = status.aggregated_status.iter().filter_map(|copy| {
            Some(("SyncFailed", format!("{}: {}", copy.cluster_name, copy.applied_message.as_ref()?)))
        });
        unscheduled.into_iter().chain(unapplied).collect()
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
            assert_eq!(patience(&BindingStatus::default(), &new), millis, "{healthy} {unsettled}");
        }
    }
}
