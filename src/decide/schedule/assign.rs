//! Shares a workload's replicas among the clusters that were selected.

use std::{cmp::Reverse, collections::HashMap};

use super::{candidate::Candidate, divide::by_weight};
use crate::{
    api::placement::{DivisionPreference, Placement, StaticWeight},
    decide::selector::ClusterMatcher,
};

#[derive(Clone, Copy, PartialEq)]
pub enum Strategy<'a> {
    Duplicated,
    Static(&'a [StaticWeight]),
    Dynamic,
    Aggregated,
}

impl<'a> Strategy<'a> {
    pub fn of(placement: &'a Placement) -> Self {
        let Some(rules) = placement.division() else { return Self::Duplicated };
        match &rules.weight_preference {
            _ if rules.replica_division_preference == Some(DivisionPreference::Aggregated) => Self::Aggregated,
            Some(weights) if weights.dynamic_weight.is_some() => Self::Dynamic,
            weights => Self::Static(weights.as_ref().map_or(&[], |weights| &weights.static_weight_list)),
        }
    }

    pub fn counts_room(self) -> bool {
        matches!(self, Self::Dynamic | Self::Aggregated)
    }
}

pub struct Division<'a> {
    pub strategy: Strategy<'a>,
    pub replicas: i32,
    pub uid: &'a str,
    /// The present split counts for nothing.
    pub is_fresh: bool,
    /// The rules are those that made the present split.
    pub is_same_placement: bool,
    /// If every cluster is closed, they grow all the same: a taint must not stop a workload from scaling at all.
    pub may_force: bool,
    /// Aggregated fills the best-scored cluster first, and not the roomiest.
    pub follows_scores: bool,
    /// The members' autoscalers have set the shares, so static weights divide only what is added.
    pub is_autoscaled: bool,
}

impl Division<'_> {
    /// A share for each cluster. The error is how many replicas there is no room for.
    pub fn shares(&self, clusters: &[&Candidate]) -> Result<Vec<i32>, i64> {
        match self.strategy {
            Strategy::Duplicated => Ok(vec![self.replicas; clusters.len()]),
            Strategy::Static(rules) => self.by_rules(clusters, static_weights(rules, clusters)),
            Strategy::Dynamic | Strategy::Aggregated => self.by_room(clusters),
        }
    }

    fn by_rules(&self, clusters: &[&Candidate], mut weights: Vec<i64>) -> Result<Vec<i32>, i64> {
        if weights.iter().all(|weight| *weight <= 0) {
            weights.fill(1);
        }
        let mut shares = by_weight(self.replicas, &weights, self.uid);
        if !clusters.iter().zip(&weights).any(|(cluster, weight)| cluster.is_open && *weight > 0) {
            let growth =
                clusters.iter().zip(&shares).map(|(cluster, share)| i64::from(share - cluster.replicas()).max(0)).sum();
            return if self.may_force || growth == 0 { Ok(shares) } else { Err(growth) };
        }
        let kept: Vec<_> =
            clusters.iter().zip(&weights).map(|(it, weight)| if *weight > 0 { it.replicas() } else { 0 }).collect();
        let rest = kept.iter().fold(self.replicas, |rest, share| rest.saturating_sub(*share));
        if self.is_autoscaled && !self.is_fresh && rest >= 0 {
            let open: Vec<_> =
                clusters.iter().zip(weights).map(|(it, weight)| if it.is_open { weight } else { 0 }).collect();
            return Ok(by_weight(rest, &open, self.uid)
                .into_iter()
                .zip(kept)
                .map(|(more, kept)| more + kept)
                .collect());
        }
        let placed: i64 = clusters.iter().map(|cluster| i64::from(cluster.replicas())).sum();
        let keeps_all = self.is_same_placement && !self.is_fresh && placed <= self.replicas.into();
        let (mut rest, mut closed) = (self.replicas, Vec::new());
        for (index, cluster) in clusters.iter().enumerate().filter(|(_, cluster)| !cluster.is_open) {
            closed.push((index, if keeps_all { cluster.replicas() } else { cluster.replicas().min(shares[index]) }));
            rest -= closed[closed.len() - 1].1;
            weights[index] = 0;
        }
        if !closed.is_empty() {
            shares = by_weight(rest, &weights, self.uid);
            closed.into_iter().for_each(|(index, share)| shares[index] = share);
        }
        Ok(shares)
    }

    /// Growth goes where there is room, and a cut comes from where there are replicas. Overflow is used last and cut first.
    fn by_room(&self, clusters: &[&Candidate]) -> Result<Vec<i32>, i64> {
        let is_forced = self.may_force && clusters.iter().all(|cluster| !cluster.is_open);
        let room = |cluster: &Candidate| if cluster.is_open || is_forced { cluster.room } else { 0 };
        let placed: i64 = clusters.iter().map(|cluster| i64::from(cluster.replicas())).sum();
        let grows = !self.is_fresh && placed <= self.replicas.into();
        let limit = |cluster: &&Candidate| match (grows, self.is_fresh) {
            (true, _) => room(cluster),
            (_, true) => room(cluster) + i64::from(cluster.replicas()),
            _ => cluster.replicas().into(),
        };
        let mut shares: Vec<_> = clusters.iter().map(|cluster| if grows { cluster.replicas() } else { 0 }).collect();
        let mut rest = i64::from(self.replicas) - if grows { placed } else { 0 };
        for tier in 0..=clusters.iter().map(|cluster| cluster.tier).max().unwrap_or(0) {
            let mut limits: Vec<_> =
                clusters.iter().map(|cluster| if cluster.tier == tier { limit(cluster) } else { 0 }).collect();
            let count = rest.min(limits.iter().sum());
            if count > 0 {
                if self.strategy == Strategy::Aggregated {
                    self.keep_fewest(clusters, &mut limits, count);
                }
                shares
                    .iter_mut()
                    .zip(by_weight(count as i32, &limits, self.uid))
                    .for_each(|(share, more)| *share += more);
                rest -= count;
            }
        }
        if rest > 0 { Err(rest) } else { Ok(shares) }
    }

    /// Zeroes the limits of all but the first clusters that can take `count` between them.
    fn keep_fewest(&self, clusters: &[&Candidate], limits: &mut [i64], mut count: i64) {
        let mut order: Vec<_> = (0..clusters.len()).collect();
        order.sort_by_cached_key(|index| {
            let (cluster, limit) = (clusters[*index], limits[*index]);
            let score = (self.follows_scores && limit >= count).then_some(cluster.score);
            (Reverse((!self.is_fresh && cluster.replicas() > 0, score, limit, cluster.assigned.is_some())), cluster.lot)
        });
        for index in order {
            count -= if count > 0 { limits[index] } else { std::mem::take(&mut limits[index]) };
        }
    }
}

/// A rule that names its clusters is looked up by those names, so that a rule for each costs no more than one for all.
pub fn static_weights(rules: &[StaticWeight], clusters: &[&Candidate]) -> Vec<i64> {
    let mut weights = vec![0; clusters.len()];
    let has_names = rules.iter().any(|rule| !rule.target_cluster.cluster_names.is_empty());
    let positions: HashMap<_, _> =
        clusters.iter().filter(|_| has_names).enumerate().map(|(index, c)| (c.member.name(), index)).collect();
    for rule in rules {
        let (names, matcher) = (&rule.target_cluster.cluster_names, ClusterMatcher::new(&rule.target_cluster));
        let all = 0..if names.is_empty() { clusters.len() } else { 0 };
        for index in all.chain(names.iter().filter_map(|name| positions.get(name.as_str()).copied())) {
            if matcher.matches(clusters[index].member) {
                weights[index] = weights[index].max(rule.weight);
            }
        }
    }
    weights
}

/// Gives a replica to each of the `core` that has none. It comes from what was just added if it can,
/// and from what runs already only if `may_move`.
pub fn seed(shares: &mut [i32], candidates: &[Candidate], core: &[usize], may_move: bool) {
    let mut floors = vec![0; shares.len()];
    core.iter().for_each(|index| floors[*index] = 1);
    let mut needy: Vec<_> = core.iter().copied().filter(|index| shares[*index] == 0).collect();
    let mut donors: Vec<_> = (0..shares.len()).collect();
    donors.sort_by_key(|index| Reverse(shares[*index]));
    for takes_running in [false, true].into_iter().take(1 + usize::from(may_move)) {
        for donor in &donors {
            let floor = floors[*donor].max(if takes_running { 0 } else { candidates[*donor].replicas() });
            while shares[*donor] > floor
                && let Some(receiver) = needy.pop()
            {
                shares[*donor] -= 1;
                shares[receiver] += 1;
            }
        }
    }
}
