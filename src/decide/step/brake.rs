//! The deletion brake's gate on the removal of Works.

use super::{
    Progress,
    batch::{About, Removal, Write},
    facts::{Facts, Need},
    wait::Wait,
};
use crate::{
    api::{
        binding::Binding,
        marks::{HELD, UNJOIN_FORCED},
    },
    decide::{
        aggregate::WorkSummary,
        brake::{Ledger, Verdict, cause, remedy},
        moves::{Cause, Move, living},
        selector::allows,
    },
};

/// None for a removal that the brake does not cover.
fn cause_of(facts: &Facts, work: &WorkSummary, reason: Removal) -> Option<String> {
    let (cluster, binding) = (work.cluster(), facts.binding.as_ref());
    let is_forced = || facts.member(cluster).is_some_and(|it| it.metadata.annotation(UNJOIN_FORCED).is_some());
    let cause = match reason {
        Removal::Evicted | Removal::Unassigned => return None,
        Removal::ClusterLeft if is_forced() => return None,
        Removal::TemplateDeleted | Removal::TemplateReplaced if binding.is_some() || facts.is_terminating() => {
            facts.brake.covers_deleted_templates.then_some(cause::DELETED_TEMPLATES)?.into()
        }
        // Whatever else happens to it meanwhile does not give it a new allowance.
        _ if work.is_held() => return work.meta.annotation(HELD).map(Into::into),
        Removal::ClusterLeft => cause::unjoin(cluster),
        Removal::Unplaced => Move::on(&binding?.metadata)?.cause?.what,
        Removal::TemplateDeleted | Removal::TemplateReplaced => cause::NO_BINDING.into(),
        Removal::BindingDeleted => cause::DELETED_BINDINGS.into(),
        // Ordinarily a dependency goes after its workload has, or has come to need another.
        Removal::ParentLeft => {
            let mut parents = facts.parents.iter().filter(|parent| parent.has_work_in(cluster));
            let is_cut_off = parents.any(|parent| parent.living().is_some_and(|it| it.edges.dependencies.is_empty()));
            is_cut_off.then_some(cause::NO_DEPENDENCIES)?.into()
        }
    };
    Some(cause)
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
                    marks.push(Write::Hold { work: work.clone(), cause: cause.clone() });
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
    let what =
        dropped.filter(|(it, _)| !moving.evicted.contains(*it) && !is_of_the_mistake(it)).find_map(|(cluster, _)| {
            let member = facts.member(cluster).filter(|member| !member.metadata.is_deleting())?;
            let is_allowed = allows(after.spec.placement.as_ref(), member);
            cause::of_dropping(cluster, is_allowed, before, after, &owner.policy.object.metadata)
        });
    if let Some(what) = what {
        let before = moving.cause.take().map_or_else(|| before.spec.clusters.clone(), |first| first.before);
        moving.cause = Some(Cause { what, before });
    }
}
