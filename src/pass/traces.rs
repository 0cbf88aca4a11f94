//! Which trace a template's pass belongs to, and the spans of its stages.

use crate::{
    api::{
        change::{Change, TRACEPARENT},
        rollout::RolloutStatus,
    },
    decide::{
        moves,
        step::{Stage, facts::Facts},
    },
    runtime::trace,
};

fn last_change(facts: &Facts) -> Option<Change> {
    Change::latest(facts.works.iter().map(|work| &work.meta).chain(facts.binding.iter().map(|it| &it.metadata)))
}

/// A rollout is one trace, with its dependencies and its abort, however long it waits between stages.
fn rollout_of(facts: &Facts) -> Option<String> {
    let dependents = facts.rollouts.dependents.iter().map(|dependent| &dependent.rollout);
    let is_under_way = |status: &&RolloutStatus| {
        status.target.as_ref().and_then(|target| status.revision(target)).is_some_and(|target| !target.is_retired())
    };
    facts.rollouts.own.iter().chain(dependents).map(|it| &it.status).find(is_under_way)?.trace_parent.clone()
}

fn has_reached_every_work(facts: &Facts, traceparent: &Option<String>) -> bool {
    let has_joined = |work: &_| Change::on(work).and_then(|change| change.joined) == *traceparent;
    !facts.works.is_empty() && facts.works.iter().map(|work| &work.meta).all(has_joined)
}

/// The steps of a move or an eviction are one trace, unless the template is edited meanwhile.
fn is_moving(facts: &Facts, generation: i64) -> bool {
    facts.binding.as_ref().is_some_and(moves::is_under_way)
        && facts.works.iter().any(|work| work.template_generation == generation)
}

/// If the pass changes anything, it is for the pipeline that deployed the template, or for a parent, or a change of its own.
pub fn begin_change(facts: &Facts) {
    let Some(template) = facts.template().filter(|_| trace::is_on()) else { return };
    trace::describe("fairlead.namespace", &template.meta.namespace);
    let (last, now) = (last_change(facts).unwrap_or_default(), facts.now_millis);
    // The annotation stays on the template, and must not draw in every change from then on.
    let offered = template.meta.annotation(TRACEPARENT).filter(|offered| offered.len() < 100).map(String::from);
    let is_underway = last.is_recent(now)
        && offered.as_ref().zip(last.trace_id()).is_some_and(|(text, id)| text.contains(id))
        && !has_reached_every_work(facts, &offered);
    let pipeline = offered.clone().filter(|_| offered != last.joined || is_underway);
    let parents = facts.living_parents().filter_map(|parent| Some(&parent.binding.as_ref()?.meta));
    let parent = Change::latest(parents).filter(|change| change.is_recent(now) && change.at > last.at);
    let moved_by = Some(last).filter(|last| last.is_recent(now) && is_moving(facts, template.meta.generation));
    let earlier = parent.or(moved_by).and_then(|change| change.parent);
    trace::belongs_to("propagate", rollout_of(facts).or(pipeline).or(earlier), offered);
}

/// The span of a stage that has one. It ends when it is dropped.
pub fn begin_stage(facts: &Facts, stage: Stage) -> Option<trace::Stage> {
    if !trace::is_on() {
        return None;
    }
    // A pass that has changed nothing so far is bringing back the status of the last change.
    if matches!(stage, Stage::BindingStatus | Stage::TemplateStatus) {
        let last = last_change(facts).filter(|change| change.is_recent(facts.now_millis));
        trace::belongs_to("status back", last.and_then(|change| change.parent), None);
    }
    Some(trace::stage(match stage {
        Stage::Claim => "claim",
        Stage::Place => "schedule",
        Stage::Render => "render",
        _ => return None,
    }))
}
