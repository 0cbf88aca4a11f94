//! The deletion brake's gate on the removal of Works.

use std::sync::Arc;

use super::{
    Progress,
    batch::{About, Removal, Write},
    facts::{Facts, Need},
    wait::Wait,
};
use crate::{
    api::{
        binding::Binding,
        marks::{HELD, TEMPLATE_DELETED, UNJOIN_FORCED},
    },
    decide::{
        aggregate::WorkSummary,
        brake::{Ledger, Verdict, cause, remedy},
        moves::{Cause, Move, living},
        selector::allows,
    },
};

/// In seconds. A template that changes hands this soon after an edit does so because of it.
const JUST_NOW: i64 = 30;

/// None for a removal that the brake does not cover.
fn cause_of(facts: &Facts, work: &WorkSummary, reason: Removal) -> Option<String> {
    let (cluster, binding) = (work.cluster(), facts.binding.as_ref());
    let is_forced = || facts.member(cluster).is_some_and(|it| it.metadata.annotation(UNJOIN_FORCED).is_some());
    // A Work that has outlived its template for a revision's sake was told of the deletion while there was a binding.
    let was_told = work.revision().is_some() && work.meta.annotation(TEMPLATE_DELETED).is_some();
    let is_asked = binding.is_some() || facts.is_terminating() || was_told;
    let cause = match reason {
        Removal::Evicted | Removal::Unassigned => return None,
        Removal::ClusterLeft if is_forced() => return None,
        Removal::TemplateDeleted | Removal::TemplateReplaced if is_asked && !facts.brake.covers_deleted_templates => {
            return None;
        }
        // Whatever else happens to it meanwhile does not give it a new allowance.
        _ if work.is_held() => return work.meta.annotation(HELD).map(Into::into),
        Removal::ClusterLeft => cause::unjoin(cluster),
        Removal::Unplaced => Move::on(&binding?.metadata)?.cause?.what,
        Removal::TemplateDeleted | Removal::TemplateReplaced if is_asked => cause::DELETED_TEMPLATES.into(),
        Removal::TemplateDeleted | Removal::TemplateReplaced => cause::NO_BINDING.into(),
        Removal::BindingDeleted => cause::DELETED_BINDINGS.into(),
        Removal::ParentLeft => is_cut_off(facts, cluster).then_some(cause::NO_DEPENDENCIES)?.into(),
    };
    Some(cause)
}

/// Whether a workload in that cluster has had `propagateDeps` turned off. Ordinarily a dependency goes after its
/// workload has, or has come to need another.
fn is_cut_off(facts: &Facts, cluster: &str) -> bool {
    let mut parents = facts.parents.iter().filter(|parent| parent.has_work_in(cluster));
    parents.any(|parent| parent.living().is_some_and(|it| !it.edges.propagates_dependencies))
}

fn mark(work: &Arc<WorkSummary>, cause: Option<&str>) -> Write {
    Write::Annotate { work: work.clone(), key: HELD, value: cause.map(Into::into) }
}

/// Once the binding has dropped such a workload, only the mark says why the Work is to go.
pub fn mark_cut_off(facts: &Facts, before: &Binding, after: &Binding) -> Vec<Write> {
    if !facts.brake.is_on || before.spec.required_by == after.spec.required_by {
        return Vec::new();
    }
    let (was_required, is_wanted) = (before.spec.required_in(), after.spec.destinations());
    let dropped =
        living(&facts.works).filter(|(cluster, _)| was_required.contains(cluster) && !is_wanted.contains(cluster));
    let cut_off = dropped.filter(|(cluster, work)| !work.is_held() && is_cut_off(facts, cluster));
    cut_off.map(|(_, work)| mark(work, Some(cause::NO_DEPENDENCIES))).collect()
}

/// Takes the mark off Works whose hold is over, and that wait for something else now. They would keep it open.
pub fn unmark<'a>(facts: &Facts, staying: impl Iterator<Item = &'a Arc<WorkSummary>>) -> Result<Vec<Write>, Need> {
    let mut writes = Vec::new();
    for (work, cause) in staying.filter_map(|work| Some((work, work.meta.annotation(HELD)?))) {
        let ledger = Ledger::on(facts.answers.brake.as_ref().ok_or(Need::Brake)?);
        writes.extend((!ledger.holds_for(cause, facts.now())).then(|| mark(work, None)));
    }
    Ok(writes)
}

/// Leaves out the deletions that have to wait, and adds the writes that record the others and mark those.
/// Also says whether none waits.
pub fn gate(facts: &Facts, progress: &mut Progress, deletions: Vec<Write>) -> Result<(Vec<Write>, bool), Need> {
    let (mut passed, mut marks, mut ledger, mut is_clear) = (Vec::new(), Vec::new(), None, true);
    for write in deletions {
        let braked = match &write {
            Write::DeleteWork { work, reason, preserve: false, .. } if facts.brake.is_on && !work.preserves => {
                cause_of(facts, work, *reason).map(|cause| (work, cause))
            }
            _ => None,
        };
        let Some((work, cause)) = braked else {
            passed.push(write);
            continue;
        };
        let lease = facts.answers.brake.as_ref().ok_or(Need::Brake)?;
        let ledger = ledger.get_or_insert_with(|| Ledger::on(lease));
        let cluster = work.cluster().to_owned();
        match ledger.admit(&facts.brake, &cause, &work.meta.uid, facts.now()) {
            Verdict::Go => {
                passed.push(write);
                continue;
            }
            Verdict::From(time) => {
                progress.alarm.set(time);
                progress.waits.push(Wait::Burst { cluster });
            }
            Verdict::Held(cause) => {
                if work.meta.annotation(HELD) != Some(&cause) {
                    let message = format!("the deletion brake keeps its copies. Cause: {cause}. {}", remedy(&cause));
                    if progress.events.iter().all(|event| event.message != message) {
                        progress.events.push(About::Template.warning("RemovalHeld", message));
                    }
                    marks.push(mark(work, Some(&cause)));
                    // The cause may have been mended already, which is noticed only for a Work that has the mark.
                    progress.revisit_after(0);
                }
                progress.waits.push(Wait::Brake { cluster, cause });
            }
        }
        is_clear = false;
    }
    let changed = ledger.zip(facts.answers.brake.as_ref()).filter(|(ledger, lease)| *ledger != Ledger::on(lease));
    let entry = changed.map(|(ledger, lease)| Write::Lease(Box::new([lease.clone(), ledger.noted_on(lease)])));
    Ok((entry.into_iter().chain(marks).chain(passed).collect(), is_clear))
}

/// Notes on a move why it drops the clusters that it has just begun to.
pub fn note_cause(facts: &Facts, progress: &Progress, before: &Binding, after: &Binding, moving: &mut Move) {
    let earlier = Move::on(&before.metadata).unwrap_or_default();
    let (Some(owner), true) = (&progress.owner, progress.is_placed()) else { return };
    // To take a held copy back is to undo a mistake, and the copies that the mistake made may go at once.
    let is_undoing = living(&facts.works).any(|(cluster, work)| work.is_held() && after.spec.targets(cluster));
    let is_of_the_mistake = |cluster: &str| {
        is_undoing && earlier.cause.as_ref().is_some_and(|cause| cause.before.iter().all(|it| it.name != cluster))
    };
    if is_undoing && !living(&facts.works).any(|(cluster, work)| work.is_held() && !after.spec.targets(cluster)) {
        moving.cause = None;
    }
    let dropped =
        moving.from.iter().filter(|(cluster, kept)| kept.is_none() && earlier.from.get(*cluster) != Some(&None));
    let required = before.spec.required_in();
    let is_ordinary = |cluster: &str| {
        moving.evicted.contains(cluster)
            || is_of_the_mistake(cluster)
            || (required.contains(cluster) && !before.spec.targets(cluster))
    };
    let (policy, edited_at) = (&owner.policy.object.metadata, facts.template().map_or(0, |it| it.meta.edited_at));
    let was_relabelled = !owner.was_holder && edited_at > policy.edited_at && facts.now() - edited_at < JUST_NOW;
    let what = dropped.filter(|(cluster, _)| !is_ordinary(cluster)).find_map(|(cluster, _)| {
        let member = facts.member(cluster).filter(|member| !member.metadata.is_deleting())?;
        let cause = cause::of_dropping(cluster, allows(after.spec.placement.as_ref(), member), before, after, policy)?;
        Some(if was_relabelled { cause::relabelled(&facts.key) } else { cause })
    });
    if let Some(what) = what {
        let before = moving.cause.take().map_or_else(|| before.spec.clusters.clone(), |first| first.before);
        moving.cause = Some(Cause { what, before });
    }
}
