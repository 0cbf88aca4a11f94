//! What the Works say of a revision's health.

use std::collections::{BTreeSet, HashMap};

use crate::{
    api::{
        common::Health,
        object::ObjectKey,
        rollout::{DependencyRecord, RevisionRecord, RolloutStatus},
    },
    decide::{
        aggregate::{WorkSummary, finished_copy},
        interpret,
        moves::living,
        rollout::{
            advance::Placed,
            dependency::{Wanted, is_kept_in, wanted},
        },
        step::{
            Progress,
            facts::{Facts, Need},
        },
    },
};

/// How far a dependency's copy is from what a revision has.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Lag {
    /// Its Work has other content, or the member has refused it.
    Unsent,
    Unanswered,
}

/// Asks for the Works of the dependencies that the status lists.
pub fn require_copies(facts: &Facts, status: Option<&RolloutStatus>) -> Result<(), Need> {
    let revisions = status.iter().flat_map(|status| &status.revisions).filter(|revision| !revision.is_retired());
    require_copies_of(facts, revisions.flat_map(|revision| &revision.dependencies))
}

pub fn require_copies_of<'a>(facts: &Facts, named: impl Iterator<Item = &'a DependencyRecord>) -> Result<(), Need> {
    let keys = named.map(|it| it.key(&facts.key.name.namespace));
    let unknown: BTreeSet<_> = keys.filter(|key| !facts.answers.copies_of.contains_key(key)).collect();
    if unknown.is_empty() { Ok(()) } else { Err(Need::CopiesOf(unknown)) }
}

/// The dependencies that differ between two revisions, and that the cluster does not have yet as they are in the second.
pub fn lagging<'a>(
    facts: &'a Facts,
    cluster: &'a str,
    from: Option<&'a RevisionRecord>,
    to: &'a RevisionRecord,
) -> impl Iterator<Item = (ObjectKey, Lag)> {
    let propagates = facts.binding.as_ref().is_some_and(|binding| binding.spec.propagate_deps == Some(true));
    let changed = to.dependencies.iter().filter(move |it| from.is_none_or(|from| !from.dependencies.contains(it)));
    changed.filter_map(move |dependency| {
        let key = dependency.key(&facts.key.name.namespace);
        let copies = facts.answers.copies_of.get(&key)?;
        let is_due = propagates || copies.binding.as_ref().is_some_and(|edges| edges.has_copy_in(cluster));
        let lag = match (&dependency.digest, copies.works.get(cluster)) {
            (None, _) => None,
            (_, None) => is_due.then_some(Lag::Unsent),
            (digest, Some(work)) if work.meta.is_deleting() || work.revision() != digest.as_deref() => {
                Some(Lag::Unsent)
            }
            // No answer will come.
            (_, Some(work)) if work.is_suspended && work.outcome.is_none() => Some(Lag::Unsent),
            (_, Some(work)) => {
                work.outcome.as_ref().map_or(Some(Lag::Unanswered), |it| it.is_err().then_some(Lag::Unsent))
            }
        };
        Some((key, lag?))
    })
}

/// A ReplicaSet never replaces its pods, and a CronJob's come and go.
fn has_old_pods(work: &WorkSummary) -> bool {
    let replaces_pods = !work.template.is("apps", "ReplicaSet") && !work.template.is("batch", "CronJob");
    let status = work.status.as_ref().filter(|_| replaces_pods);
    status.and_then(|status| interpret::has_old_pods(&work.template, &status.0)) == Some(true)
}

fn is_healthy(work: &WorkSummary) -> bool {
    work.is_applied() && work.health == Health::Healthy && !has_old_pods(work)
}

pub fn is_reachable(facts: &Facts, cluster: &str) -> bool {
    facts.is_in_touch(cluster) && facts.binding.iter().all(|binding| !binding.spec.suspends_dispatch_to(cluster))
}

pub fn is_settled(facts: &Facts) -> bool {
    facts.works.iter().all(|work| work.is_applied() && !has_old_pods(work))
}

/// The clusters that the template's own rollout decides for, and whether it has any clusters at all.
pub fn placed<'a>(
    facts: &'a Facts,
    progress: &Progress,
    status: &RolloutStatus,
) -> Result<(Vec<Placed<'a>>, bool), Need> {
    require_copies(facts, Some(status))?;
    let Some(binding) = &facts.binding else { return Ok((Vec::new(), false)) };
    let works: HashMap<_, _> = living(&facts.works).collect();
    let stable = status.stable.as_ref().and_then(|stable| status.revision(stable));
    // A kind without a status, such as a ConfigMap, is as healthy as the workloads that need it.
    let ill_parents = facts.living_parents().flat_map(|parent| living(&parent.works));
    let ill_parents: BTreeSet<_> =
        ill_parents.filter(|(_, work)| !work.is_suspended && !is_healthy(work)).map(|(cluster, _)| cluster).collect();
    let healthy = |cluster: &str| {
        let work = works.get(cluster).filter(|work| is_healthy(work))?;
        let (name, is_judged_by_parents) = (work.revision()?, !progress.is_workload && work.status.is_none());
        let is_whole = lagging(facts, cluster, stable, status.revision(name)?).next().is_none();
        let since = work.staging.as_ref()?.health_since.clone().unwrap_or_default();
        (is_whole && !(is_judged_by_parents && ill_parents.contains(cluster))).then_some((name, since))
    };
    let members: Vec<_> = (binding.spec.destinations().into_iter())
        .filter(|name| works.contains_key(name) || finished_copy(binding, name).is_none())
        .filter_map(|name| facts.member(name).filter(|member| !member.metadata.is_deleting()))
        .collect();
    let (dependents, key) = (&facts.rollouts.dependents, &facts.key);
    let is_own =
        |cluster: &str| wanted(dependents, key, cluster) == Wanted::Anything && !is_kept_in(dependents, key, cluster);
    let own = members.iter().filter(|member| is_own(member.name()));
    let placed = own.map(|member| Placed {
        cluster: member,
        is_reachable: is_reachable(facts, member.name())
            && works.get(member.name()).is_none_or(|work| !work.is_suspended),
        healthy: healthy(member.name()),
    });
    Ok((placed.collect(), !members.is_empty()))
}
