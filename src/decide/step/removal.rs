//! The stages that delete Works. Each deletion carries its reason.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    Progress, Role, Stage, Staged,
    batch::{About, Read, Removal, Write},
    bind::store,
    brake::{gate, unmark},
    claim::announce,
    copies::{CopyIntent, table},
    facts::{Facts, Need},
    lifecycle::let_go,
    rollout::{
        outlive::{is_kept, tell},
        source::grounds,
    },
    wait::Wait,
};
use crate::decide::{
    aggregate::WorkSummary,
    apply::data::may_hold_data,
    claim::holder_of,
    failover::{copies::Copies, tasks},
    moves::living,
    reservation::Reservations,
    schedule::Scheduling,
};

pub fn deletions<'a>(
    facts: &Facts,
    works: impl IntoIterator<Item = &'a Arc<WorkSummary>>,
    reason: Removal,
) -> Vec<Write> {
    // A Work that was dropped by the same edit has not been told yet, nor has the binding of a frozen template.
    let holder = facts.binding.as_ref().and_then(|binding| holder_of(&binding.metadata));
    let policy = facts.policies.iter().find(|policy| Some(policy.object.metadata.key()) == holder);
    let preserves = facts.binding.as_ref().is_some_and(|it| it.spec.preserve_resources_on_deletion == Some(true))
        || policy.is_some_and(|policy| policy.object.spec.preserve_resources_on_deletion == Some(true));
    // A Work that has outlived both its template and its binding may be from a backup, and shows no intent.
    let is_asked = [Removal::TemplateDeleted, Removal::TemplateReplaced].contains(&reason)
        && (facts.binding.is_some() || facts.is_terminating());
    let delete = |work: &Arc<WorkSummary>| {
        let preserve = preserves && !work.preserves;
        let may_be_kept = preserves || work.preserves || work.is_protected || may_hold_data(&facts.key);
        let with_data = is_asked && work.is_bound() && may_be_kept;
        Write::DeleteWork { work: work.clone(), reason, preserve, with_data }
    };
    works.into_iter().filter(|work| !work.meta.is_deleting()).map(delete).collect()
}

/// Ends the tasks whose old copy is no longer needed. The Works must be up to date.
pub fn finish_evictions(facts: &Facts, progress: &mut Progress) -> Staged {
    let template = facts.whole(None)?;
    progress.blocked.extend(facts.failed_writes.clone());
    let Some(binding) = facts.binding.as_ref().filter(|_| progress.role == Role::Owned) else {
        return progress.go_to(Stage::Remove);
    };
    announce(binding, progress);
    if binding.spec.graceful_eviction_tasks.is_empty() || progress.is_over_quota || !progress.blocked.is_empty() {
        return progress.go_to(Stage::Remove);
    }
    let (mut wanted, copies) = (binding.clone(), Copies::new(&facts.works, &facts.members));
    let finished = tasks::finish(&mut wanted, progress.is_placed(), &copies, facts.now(), &mut progress.alarm);
    if finished.is_empty() {
        return progress.go_to(Stage::Remove);
    }
    let is_involved =
        |work: &&Arc<WorkSummary>| wanted.spec.targets(work.cluster()) || binding.spec.is_leaving(work.cluster());
    progress.reads.extend(facts.works.iter().filter(is_involved).cloned().map(Read::Work));
    let gone = finished.into_iter().map(|task| task.from_cluster).filter(|cluster| facts.member(cluster).is_none());
    progress.reads.extend(gone.map(|cluster| Read::Cluster(cluster, None)));
    // The cluster can be chosen again. If scheduling has failed for want of it, its copy must last until then.
    progress.alarm.set(facts.now());
    let then =
        if matches!(progress.scheduling, Scheduling::Failed { .. }) { Stage::BindingStatus } else { Stage::Remove };
    let writes = store(facts, progress, template, wanted);
    progress.write(writes, then)
}

/// Deletes the Works that the table of copies has no use for.
pub fn remove_surplus(facts: &Facts, progress: &mut Progress) -> Staged {
    let table = table(facts, progress);
    let mut by_reason = BTreeMap::<_, Vec<_>>::new();
    for (cluster, work) in living(&facts.works) {
        if let Some(CopyIntent::Remove(reason)) = table.rows.get(cluster) {
            by_reason.entry(*reason).or_default().push(work);
        }
    }
    progress.waits.extend(table.waits);
    let is_staying = |cluster: &str| !matches!(table.rows.get(cluster), Some(CopyIntent::Remove(_)));
    let unmarked =
        unmark(facts, living(&facts.works).filter(|(cluster, _)| is_staying(cluster)).map(|(_, work)| work))?;
    if by_reason.is_empty() || must_await_watch(facts, progress) {
        return progress.write(unmarked, Stage::BindingStatus);
    }
    progress.reads.extend(table.grounds);
    let writes = by_reason.into_iter().flat_map(|(reason, works)| deletions(facts, works, reason)).collect();
    let (mut writes, _) = gate(facts, progress, writes)?;
    writes.extend(unmarked);
    progress.write_or_warn(writes, vec![About::Both.warning("CleanupWorkFailed", "")], Stage::BindingStatus)
}

/// A workload that came to need the template just before its binding let go of a cluster relies on that binding as it
/// was. Once the watch has brought our own write, it has brought that workload's binding too.
fn must_await_watch(facts: &Facts, progress: &mut Progress) -> bool {
    let may_be_needed = facts.key.name.is_namespaced()
        && facts.template().is_some()
        && !facts.is_terminating()
        && facts.binding.as_ref().is_some_and(|it| it.spec.replicas.is_none() && it.spec.components.is_empty());
    let must_wait = may_be_needed && facts.is_binding_ahead_of_watch;
    progress.waits.extend(must_wait.then_some(Wait::Watch));
    must_wait
}

/// Deletes a binding and its Works. It does not wait for the copies, so a dead member holds up nothing.
pub fn tear_down(facts: &Facts, progress: &mut Progress, reason: Removal) -> Staged {
    let Some(binding) = &facts.binding else { return progress.go_to(Stage::Done) };
    if !binding.metadata.is_deleting() {
        return progress.write_and_start_over(vec![Write::DeleteBinding]);
    }
    if reason == Removal::ParentLeft && must_await_watch(facts, progress) {
        return progress.go_to(Stage::Done);
    }
    let name = binding.metadata.key();
    let is_gone = [Removal::TemplateDeleted, Removal::TemplateReplaced].contains(&reason);
    let own = facts.works.iter().filter(|work| work.binding().as_ref() == Some(&name));
    let (kept, going): (Vec<_>, Vec<_>) = own.partition(|work| is_gone && is_kept(facts, progress, work));
    if progress.waits.contains(&Wait::Rollouts) {
        return progress.go_to(Stage::Done);
    }
    progress.reads.extend(grounds(facts));
    let (mut writes, is_clear) = gate(facts, progress, deletions(facts, going, reason))?;
    writes.extend(kept.into_iter().filter(|_| reason == Removal::TemplateDeleted).filter_map(tell));
    if !is_clear {
        return progress.write(writes, Stage::Done);
    }
    // Once the binding is gone, its reservation would look like one whose write is still to come.
    if let Some(groups) = &binding.spec.workload_affinity_groups {
        for (lease, reservations) in facts.answers.group_leases.as_ref().ok_or(Need::GroupLeases(groups.clone()))? {
            if Reservations::on(lease).pending.contains_key(&name.name) {
                let mut reservations = reservations.clone();
                reservations.pending.remove(&name.name);
                writes.push(Write::Lease(Box::new([lease.clone(), reservations.noted_on(lease)])));
            }
        }
    }
    writes.extend(let_go(binding));
    if writes.is_empty() { progress.go_to(Stage::Done) } else { progress.write_and_start_over(writes) }
}
