//! The stage that records a template's revisions and takes its rollout forward. `source` then follows that status.

mod evidence;
mod first;
pub mod latest;
pub(super) mod leftovers;
pub(super) mod outlive;
pub(super) mod source;
pub(super) mod status;

use std::sync::Arc;

use self::latest::Reading;
use super::{
    Progress, Stage, Staged, Step,
    batch::{About, Count, Read, RolloutWrite, Write, version},
    facts::{Facts, Need},
    wait::Wait,
};
use crate::{
    api::{
        binding::Binding,
        json::fingerprint,
        marks::STRATEGY,
        object::{Meta, Name, OwnerReference},
        rollout::{
            Phase, Rollout, RolloutSpec, RolloutStatus, RolloutWorkload, StrategySpec, namespace_of, rollout_names,
        },
    },
    decide::{
        moves::living,
        rollout::{
            Sight,
            advance::{Advance, Latest, News, Situation, advance},
            approval, is_never_rolled_back, require_sound,
            revision::{Revision, observe},
        },
    },
};

/// In milliseconds. For this long nothing must change, so that one `kubectl apply` makes one revision.
pub const QUIET: i64 = 3000;
/// In milliseconds. The binding's list of dependencies follows the status, and a write that was refused is tried again.
const AFTER_A_WRITE: i64 = 5000;
/// How many Works are read live before a rollout goes on, or stops, for their health.
const WITNESSES_VERIFIED: usize = 16;

/// The name of the template's strategy, if it has one.
pub(super) fn strategy_of<'a>(facts: &'a Facts, progress: &Progress) -> Option<&'a str> {
    let named = facts.binding.as_ref()?.metadata.annotation(STRATEGY);
    // A binding that was made again has lost the name, and only a policy that is due can say that there is none.
    let is_known = progress.owner.as_ref().is_some_and(|owner| owner.is_due);
    named.or_else(|| facts.rollouts.status()?.strategy.as_deref().filter(|_| !is_known))
}

/// The revision that every cluster runs, if the template is an edit that was aborted.
pub(super) fn restored(facts: &Facts) -> Result<Option<&Arc<Revision>>, Need> {
    let aborted = facts.rollouts.status().filter(|status| status.phase == Some(Phase::Aborted));
    aborted.and_then(|status| status.stable.as_ref()).map_or(Ok(None), |stable| facts.revision(&facts.key, stable))
}

/// Reads of the template's FleetRollout as the pass saw it, or of there being none.
fn reads_of_own(facts: &Facts) -> Vec<Read> {
    match &facts.rollouts.own {
        Some(rollout) => vec![Read::Rollout(rollout.metadata.key(), version(Some(&rollout.metadata)))],
        None => rollout_names(&facts.key).map(|name| Read::Rollout(name, None)).collect(),
    }
}

pub fn roll_out(facts: &Facts, progress: &mut Progress) -> Staged {
    let (template, rollouts, name) = (facts.whole(None)?, &facts.rollouts, strategy_of(facts, progress));
    if rollouts.sight == Sight::Ignored || (name.is_none() && rollouts.own.is_none()) {
        return progress.go_to(Stage::Render);
    }
    if facts.is_partial {
        return progress.go_to(Stage::Done);
    }
    progress.is_staged = name.is_some();
    if rollouts.sight == Sight::Unlisted {
        return progress.go_to(Stage::Render);
    }
    let is_over = |rollout: &&Arc<Rollout>| name.is_none() || rollout.spec.workload.uid != template.meta.uid;
    if let Some(rollout) = rollouts.own.as_ref().filter(is_over) {
        return progress.write_and_start_over(vec![Write::Rollout(RolloutWrite::Delete(rollout.metadata.clone()))]);
    }
    let (Some(name), Some(binding)) = (name, &facts.binding) else { return progress.go_to(Stage::Render) };

    let found = facts.answers.strategy.as_ref().ok_or_else(|| Need::Strategy(name.into()))?.as_deref();
    let strategy = require_sound(name, found).map(|strategy| &strategy.spec);
    if let (Ok(strategy), false) = (&strategy, progress.has_judged_approvals) {
        progress.has_judged_approvals = true;
        if let Some(step) = judge_approvals(facts, progress, strategy) {
            return Ok(step);
        }
    }
    let Reading { revision, reads } = latest::read(facts, progress)?;
    let (revision, is_quiet) = settle(facts, progress, revision)?;
    progress.latest = revision.as_ref().ok().cloned();
    let (mut before, mut to_store) = match (rollouts.status(), &revision) {
        (Some(status), _) => (status.clone(), Vec::new()),
        (None, Ok(_)) if binding.spec.destinations().is_empty() => return progress.go_to(Stage::Render),
        (None, Ok(_)) if !is_quiet && living(&facts.works).next().is_none() => return progress.go_to(Stage::Render),
        (None, Ok(revision)) => first::status(facts, progress, revision)?,
        (None, Err(fault)) => {
            warn(progress, fault);
            progress.waits.push(Wait::Failure(fault.clone()));
            return progress.go_to(Stage::Render);
        }
    };
    if before.strategy.replace(name.into()).is_some_and(|earlier| earlier != name) {
        before.passed_stages.clear();
    }

    let latest = match &revision {
        Err(fault) => Latest::Fault(fault.clone()),
        Ok(revision) if is_quiet || before.latest() == Some(&revision.name()) => {
            to_store.push(revision.clone());
            let is = |observed| Latest::Is { revision: revision.record(facts.now()), observed };
            observe(&template.body, &facts.overrides).map_or_else(Latest::Fault, is)
        }
        Ok(_) => Latest::Changing,
    };
    let next = next_status(facts, progress, &before, strategy.clone(), latest)?;
    let mut writes = store(facts, to_store)?;
    progress.alarm.set(next.alarm);
    [revision.err(), strategy.err()].iter().flatten().for_each(|fault| warn(progress, fault));
    if rollouts.status() != Some(&next.status) {
        if rollouts.status().is_none_or(|status| status.latest() != next.status.latest()) {
            progress.reads.extend(reads);
        }
        progress.reads.push(Read::Strategy(name.into(), version(found.map(|it| &it.object.metadata))));
        progress.reads.extend(next.witnesses.iter().take(WITNESSES_VERIFIED).map(|name| facts.read_of_work_in(name)));
        progress.rollout_news = Some((next.status.clone(), next.news));
        writes.extend(rollouts.own.is_none().then(|| RolloutWrite::Create(Box::new(new_rollout(facts, binding)))));
        writes.push(RolloutWrite::Status(Box::new(next.status)));
    }
    Ok(write_optional(progress, writes, Stage::Render))
}

/// Placement and scale go on even if the hub refuses these.
fn write_optional(progress: &mut Progress, writes: Vec<RolloutWrite>, then: Stage) -> Step {
    if !writes.is_empty() {
        progress.revisit_after(AFTER_A_WRITE);
    }
    let (writes, warning) = (writes.into_iter().map(Write::Rollout), "cannot record its rollout: ");
    let if_refused = vec![About::Template.warning("RolloutBlocked", warning)];
    match progress.write_or_warn(writes.collect(), if_refused, then) {
        Ok(Step::Write(mut batch)) => {
            batch.is_optional = true;
            Step::Write(batch)
        }
        _ => Step::Next,
    }
}

fn warn(progress: &mut Progress, fault: &str) {
    progress.events.push(About::Template.warning("RolloutBlocked", format!("edits are held: {fault}")));
}

fn judge_approvals(facts: &Facts, progress: &mut Progress, strategy: &StrategySpec) -> Option<Step> {
    let rollout = facts.rollouts.own.as_ref().filter(|_| facts.rollouts.status().is_some())?;
    let new = facts.rollouts.approvals.iter().filter(|approval| approval.status.state.is_none());
    let judge = |it: &Arc<_>| RolloutWrite::Judge(Arc::clone(it), approval::judge(it, rollout, strategy));
    let writes = Some(new.map(judge).collect::<Vec<_>>()).filter(|writes| !writes.is_empty())?;
    progress.reads.extend(reads_of_own(facts));
    let name = rollout.status.strategy.clone().unwrap_or_default();
    let seen = facts.answers.strategy.iter().flatten().map(|it| &it.object.metadata).find(|it| it.name == name);
    progress.reads.extend(seen.map(|seen| Read::Strategy(name, version(Some(seen)))));
    Some(write_optional(progress, writes, Stage::Rollout))
}

/// Says whether the revision has stayed the same for long enough. One that is too large to store is a fault.
fn settle(
    facts: &Facts,
    progress: &mut Progress,
    revision: Result<Revision, String>,
) -> Result<(Result<Arc<Revision>, String>, bool), Need> {
    let revision = revision.map(Arc::new);
    let known = facts.rollouts.status().and_then(RolloutStatus::latest);
    let Some((name, new)) = revision.as_ref().ok().map(|it| (it.name(), it)).filter(|(name, _)| Some(&**name) != known)
    else {
        progress.timers.edit = None;
        return Ok((revision, false));
    };
    let seen = progress.timers.edit.filter(|(edit, _)| *edit == fingerprint(&name));
    let (_, since) = *progress.timers.edit.insert(seen.unwrap_or((fingerprint(&name), facts.now_millis)));
    let left = since + QUIET - facts.now_millis;
    if left > 0 {
        progress.revisit_after(left.min(QUIET));
        return Ok((revision, false));
    }
    Ok((packed(facts, new)?.clone().and(revision), true))
}

fn packed<'a>(facts: &'a Facts, revision: &Arc<Revision>) -> Result<&'a Result<String, String>, Need> {
    facts.answers.packed.get(&revision.name()).ok_or_else(|| Need::Packed(revision.clone()))
}

/// The writes for those of the revisions that have no Secret.
fn store(facts: &Facts, mut revisions: Vec<Arc<Revision>>) -> Result<Vec<RolloutWrite>, Need> {
    revisions.dedup_by_key(|revision| revision.name());
    let mut writes = Vec::new();
    for revision in revisions.iter().filter(|revision| !facts.rollouts.stored.contains_key(&revision.name())) {
        writes.extend(
            packed(facts, revision)?.clone().map(|data| RolloutWrite::Store { revision: revision.name(), data }),
        );
    }
    Ok(writes)
}

fn next_status(
    facts: &Facts,
    progress: &Progress,
    before: &RolloutStatus,
    strategy: Result<&StrategySpec, String>,
    latest: Latest,
) -> Result<Advance, Need> {
    let (own, blank) = (facts.rollouts.own.as_deref(), RolloutSpec::default());
    let (placed, has_clusters) = evidence::placed(facts, progress, before)?;
    let approved = facts.rollouts.approvals.iter().filter_map(|approval| approval::stage_of(approval, own?));
    let situation = Situation {
        now: facts.now(),
        spec: own.map_or(&blank, |rollout| &rollout.spec),
        strategy: strategy.and_then(|it| if has_clusters { Ok(it) } else { Err("it has no cluster".into()) }),
        sent: facts.works.iter().map(|work| (work.cluster(), work.revision())).collect(),
        is_settled: evidence::is_settled(facts),
        approved: approved.collect(),
        may_abort_by_itself: !is_never_rolled_back(&facts.key),
        latest,
        placed,
    };
    Ok(advance(before, &situation))
}

/// It comes after the Works, so that none waits for an event, and tells only what the hub has recorded.
pub(super) fn announce(facts: &Facts, progress: &mut Progress) {
    let is_recorded = |wanted: &RolloutStatus| facts.rollouts.status().is_some_and(|it| it.says_the_same_as(wanted));
    let Some((wanted, news)) = progress.rollout_news.take() else { return };
    if !is_recorded(&wanted) {
        // The revision that was stored for it would be deleted, and stored again by the next try.
        progress.has_tidied = true;
        return;
    }
    for (news, message) in news {
        let about = About::Template;
        let (event, result) = match news {
            News::StageStarted => (about.normal("RolloutStageStarted", message), None),
            News::AwaitingApproval => (about.normal("RolloutAwaitingApproval", message), None),
            News::Completed => (about.normal("RolloutCompleted", message), Some("completed")),
            News::Failed => (about.warning("RolloutFailed", message), Some("failed")),
            News::Aborted => (about.warning("RolloutAborted", message), Some("aborted")),
        };
        progress.events.push(event);
        progress.counts.extend(result.map(Count::Rollout));
    }
}

fn new_rollout(facts: &Facts, binding: &Binding) -> Rollout {
    let reference = &binding.spec.resource;
    let template = Meta { uid: binding.template_uid().into(), ..Meta::named(facts.key.name.clone()) };
    let owner = OwnerReference::controller(&reference.api_version, &reference.kind, &template);
    let workload = RolloutWorkload {
        api_version: reference.api_version.clone(),
        kind: reference.kind.clone(),
        name: template.name,
        uid: template.uid,
    };
    let name = Name::new(namespace_of(&facts.key), &binding.metadata.name);
    Rollout {
        metadata: Meta {
            owner_references: vec![OwnerReference { block_owner_deletion: false, ..owner }],
            ..Meta::named(name)
        },
        spec: RolloutSpec { workload, ..RolloutSpec::default() },
        status: RolloutStatus::default(),
    }
}
