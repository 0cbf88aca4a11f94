//! A move: some clusters give up replicas or their copy, and others gain them.
//!
//! The binding changes at once, and records who loses and who gains. The Works follow in a safe order: see `order`.

pub mod order;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{aggregate::WorkSummary, schedule::shares_of};
use crate::api::{
    binding::{Binding, TargetCluster},
    marks::{BREAK_BEFORE_MAKE, MOVE, MOVE_ORDER},
    object::Meta,
};

/// A stored format. The Works alone cannot tell a move from a scale-down once the gainer has been sent its share.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Move {
    /// The clusters that lose, each with the share that it is to keep. None if its copy is to go.
    pub from: BTreeMap<String, Option<i32>>,
    /// The clusters that gain.
    pub to: BTreeSet<String>,
    /// Those of `from` that are or were being evicted.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub evicted: BTreeSet<String>,
    /// Set if the deletion brake covers the copies that are to go.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cause>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Cause {
    pub what: String,
    /// The placement to go back to if it is mended.
    pub before: Vec<TargetCluster>,
}

pub fn breaks_before_making(binding: &Binding) -> bool {
    binding.metadata.annotation(MOVE_ORDER) == Some(BREAK_BEFORE_MAKE)
}

/// Whether pods still run that the binding no longer counts. A copy that is kept until someone lets it go is no move.
pub fn is_under_way(binding: &Binding) -> bool {
    let tasks = &binding.spec.graceful_eviction_tasks;
    let is_kept =
        |cluster: &String| tasks.iter().any(|it| it.from_cluster == *cluster && it.suppress_deletion == Some(true));
    let losers = Move::on(&binding.metadata).unwrap_or_default().from;
    !losers.keys().chain(tasks.iter().map(|task| &task.from_cluster)).all(is_kept)
}

impl Move {
    /// None if it cannot be read.
    pub fn on(binding: &Meta) -> Option<Self> {
        binding.annotation(MOVE).map_or_else(|| Some(Self::default()), |text| serde_json::from_str(text).ok())
    }

    /// For a binding that is made again from its Works: any of them may be the one that has yet to serve.
    pub fn among(works: &[Arc<WorkSummary>]) -> Self {
        let from: BTreeMap<_, _> =
            living(works).map(|(cluster, work)| (cluster.to_owned(), Some(work.replicas.unwrap_or(0)))).collect();
        Self { to: from.keys().cloned().collect(), from, ..Self::default() }
    }

    pub fn note_on(&self, binding: &mut Meta) {
        binding.annotations.remove(MOVE);
        if !self.from.is_empty() {
            binding.annotations.insert(MOVE.into(), json!(self).to_string());
        }
    }

    /// The move that is under way once the binding has changed from `before` to `after`.
    pub fn next(before: &Binding, after: &Binding, works: &[Arc<WorkSummary>]) -> Self {
        // A dependency without a policy goes where its parents go, and they have moves of their own.
        if after.spec.placement.is_none() && after.spec.clusters.is_empty() {
            return Self::default();
        }
        let (was, now, destinations) = (shares_of(before), shares_of(after), after.spec.destinations());
        let sent: HashMap<_, _> = living(works).map(|(cluster, work)| (cluster, work.replicas.unwrap_or(0))).collect();
        let mut losing = BTreeMap::new();
        for (cluster, had) in sent.iter().chain(&was) {
            match now.get(cluster) {
                Some(share) if after.spec.is_divided() && had > share => losing.insert(*cluster, Some(*share)),
                None if !destinations.contains(cluster) => losing.insert(*cluster, None),
                _ => None,
            };
        }
        // A copy that is being deleted still runs, even if the binding that dropped it was lost since.
        let is_stopping = |work: &&Arc<WorkSummary>| work.meta.is_deleting() && !destinations.contains(work.cluster());
        if breaks_before_making(after) {
            losing.extend(works.iter().filter(is_stopping).map(|work| (work.cluster(), None)));
        }
        let recorded = Self::on(&before.metadata);
        let (is_unreadable, mut next) = (recorded.is_none(), recorded.unwrap_or_default());
        let is_shrinking = |work: &Arc<WorkSummary>| match next.from.get(work.cluster()) {
            Some(None) => !destinations.contains(work.cluster()),
            Some(Some(_)) => !work.has_shrunk(),
            None => false,
        };
        if losing.is_empty() && !(breaks_before_making(after) && works.iter().any(is_shrinking)) {
            return Self::default();
        }

        let is_scale_down = after.spec.replicas < before.spec.replicas;
        let all_gain = is_unreadable || (after.spec.is_divided() && !before.spec.is_divided());
        let gains = |cluster: &str, share: i32| {
            let lacks = |had: Option<&i32>| had.is_none_or(|had| *had < share);
            all_gain
                || lacks(was.get(cluster))
                || next.is_reversed_for(cluster, share)
                || (!is_scale_down && lacks(sent.get(cluster)))
        };
        let gaining: Vec<_> = now.iter().filter(|(name, share)| gains(name, **share)).map(|(name, _)| *name).collect();
        next.to.retain(|cluster| now.contains_key(cluster.as_str()));
        next.to.extend(gaining.iter().map(ToString::to_string));
        // A smaller share is part of a move only if some other cluster is to make up for it.
        let is_made_up_for = if is_scale_down { !gaining.is_empty() } else { !next.to.is_empty() };
        let was_losing = std::mem::take(&mut next.from);
        for (cluster, kept) in &was_losing {
            match now.get(cluster.as_str()) {
                Some(share) if Some(*share) <= *kept => next.from.insert(cluster.clone(), Some(*share)),
                _ if !destinations.contains(cluster.as_str()) => next.from.insert(cluster.clone(), None),
                _ => None,
            };
        }
        losing.retain(|cluster, kept| kept.is_none() || is_made_up_for || was_losing.contains_key(*cluster));
        next.from.extend(losing.into_iter().map(|(cluster, kept)| (cluster.to_owned(), kept)));
        next.evicted.extend(after.spec.graceful_eviction_tasks.iter().map(|task| task.from_cluster.clone()));
        next.evicted.retain(|cluster| next.from.contains_key(cluster));
        if next.from.is_empty() { Self::default() } else { next }
    }

    /// Whether a cluster that is now to have `share` was on its way to less.
    pub fn is_reversed_for(&self, cluster: &str, share: i32) -> bool {
        self.from.get(cluster).is_some_and(|kept| *kept < Some(share))
    }
}

/// The Works that a binding placed and that are not being deleted, by cluster.
pub fn living(works: &[Arc<WorkSummary>]) -> impl Iterator<Item = (&str, &Arc<WorkSummary>)> {
    works.iter().filter(|work| work.is_bound() && !work.meta.is_deleting()).map(|work| (work.cluster(), work))
}

/// The Works that were on their way out or down, and that `after` wants again.
pub fn taken_back(before: &Binding, after: &Binding, works: &[Arc<WorkSummary>]) -> Vec<Arc<WorkSummary>> {
    let recorded = Move::on(&before.metadata).unwrap_or_default();
    let is_unchanged = before.spec.clusters == after.spec.clusters && before.spec.required_by == after.spec.required_by;
    if is_unchanged && recorded.from.is_empty() {
        return Vec::new();
    }
    let (was_wanted, is_wanted, shares) = (before.spec.destinations(), after.spec.destinations(), shares_of(after));
    let is_back = |cluster: &str| {
        (is_wanted.contains(cluster) && !was_wanted.contains(cluster))
            || shares.get(cluster).is_some_and(|share| recorded.is_reversed_for(cluster, *share))
    };
    living(works).filter(|(cluster, _)| is_back(cluster)).map(|(_, work)| work.clone()).collect()
}
