//! Picks clusters within the spread constraints: the fewest groups that will do, and as many of their clusters as allowed.
//!
//! To meet several constraints at once is a covering problem, so this tries a few orders greedily.

use std::{cmp::Reverse, collections::HashMap};

use super::{candidate::Candidate, fleet::ClusterInfo};
use crate::api::placement::{SpreadConstraint, SpreadField};

/// How many of the best clusters are passed over, one more each time, when no other order has worked.
const FRESH_STARTS: usize = 8;

pub fn groups_of<'a>(
    constraint: &SpreadConstraint,
    member: &'a ClusterInfo,
) -> impl Iterator<Item = &'a str> + use<'a> {
    let (spec, label) = (&member.spec, constraint.spread_by_label.as_ref().filter(|label| !label.is_empty()));
    let (one, more) = match (label, constraint.spread_by_field.unwrap_or_default()) {
        (Some(label), _) => (member.metadata.labels.get(label), &[][..]),
        (_, SpreadField::Cluster) => (Some(&member.metadata.name), &[][..]),
        (_, SpreadField::Region) => (spec.region.as_ref(), &[][..]),
        (_, SpreadField::Provider) => (spec.provider.as_ref(), &[][..]),
        (_, SpreadField::Zone) => (spec.zone.as_ref().filter(|_| spec.zones.is_empty()), &spec.zones[..]),
    };
    one.into_iter().chain(more).map(String::as_str).filter(|group| !group.is_empty())
}

#[derive(Clone, Copy)]
struct Bounds {
    min: usize,
    max: usize,
}

impl Bounds {
    fn of(constraint: &SpreadConstraint) -> Self {
        let count = |groups: Option<i64>| usize::try_from(groups?).ok().filter(|groups| *groups > 0);
        Self { min: count(constraint.min_groups).unwrap_or(1), max: count(constraint.max_groups).unwrap_or(usize::MAX) }
    }
}

/// One constraint other than by cluster, with its groups numbered.
struct Dimension {
    bounds: Bounds,
    /// Each candidate's groups are `groups[starts[index]..starts[index + 1]]`.
    groups: Vec<usize>,
    starts: Vec<usize>,
    /// How many candidates each group has.
    sizes: Vec<usize>,
}

impl Dimension {
    fn new(constraint: &SpreadConstraint, candidates: &[Candidate]) -> Self {
        let (mut numbers, mut groups, mut starts, mut sizes) = (HashMap::new(), Vec::new(), vec![0], Vec::new());
        for candidate in candidates {
            for name in groups_of(constraint, candidate.member) {
                let number = *numbers.entry(name).or_insert_with(|| (sizes.len(), sizes.push(0)).0);
                if !groups[starts[starts.len() - 1]..].contains(&number) {
                    sizes[number] += 1;
                    groups.push(number);
                }
            }
            starts.push(groups.len());
        }
        Self { bounds: Bounds::of(constraint), groups, starts, sizes }
    }

    fn of(&self, index: usize) -> &[usize] {
        &self.groups[self.starts[index]..self.starts[index + 1]]
    }
}

pub struct Spread<'a> {
    candidates: &'a [Candidate<'a>],
    clusters: Bounds,
    dimensions: Vec<Dimension>,
}

/// Some of the candidates, by index.
struct Selection<'a> {
    spread: &'a Spread<'a>,
    chosen: Vec<usize>,
    is_chosen: Vec<bool>,
    /// For each dimension, which groups are in use, and how many.
    used: Vec<(Vec<bool>, usize)>,
    capacity: i64,
}

impl<'a> Spread<'a> {
    pub fn new(constraints: &[SpreadConstraint], candidates: &'a [Candidate<'a>]) -> Self {
        let (by_cluster, others): (Vec<_>, Vec<_>) =
            constraints.iter().partition(|constraint| constraint.is_by_cluster());
        let mut clusters = Bounds::of(by_cluster.first().copied().unwrap_or(&SpreadConstraint::default()));
        // As in Karmada, each region that is asked for gets a cluster, even if that is more than `maxGroups` allows.
        let by_region = others.iter().filter(|other| other.spread_by_field == Some(SpreadField::Region));
        clusters.max = by_region.map(|regions| Bounds::of(regions).min).fold(clusters.max, usize::max);
        Self {
            candidates,
            clusters,
            dimensions: others.into_iter().map(|other| Dimension::new(other, candidates)).collect(),
        }
    }

    fn nothing(&self) -> Selection<'_> {
        let used = self.dimensions.iter().map(|dimension| (vec![false; dimension.sizes.len()], 0)).collect();
        Selection { spread: self, chosen: Vec::new(), is_chosen: vec![false; self.candidates.len()], used, capacity: 0 }
    }

    /// `ranked` has the best first. The clusters chosen have room for `needed` replicas between them.
    /// With `keeps_all`, they include every one that holds the workload.
    pub fn select(&self, ranked: &[usize], is_firm: bool, keeps_all: bool, needed: i64) -> Option<Vec<usize>> {
        let holds = |index: &usize| is_firm && self.candidates[*index].assigned.is_some();
        let mut present = self.nothing();
        let all_fit = ranked.iter().copied().filter(holds).all(|index| present.admit(index));
        if all_fit && present.is_enough(needed) {
            present.admit_where(ranked, |selection, index| !selection.widens(index));
            return Some(present.chosen);
        }
        let sorted = |key: &dyn Fn(usize) -> (bool, i64)| {
            let mut order = ranked.to_vec();
            order.sort_by_cached_key(|index| Reverse(key(*index)));
            order
        };
        let capacity = |index: usize| self.candidates[index].capacity();
        let company = |index| {
            self.dimensions.iter().flat_map(|d| d.of(index).iter().map(|g| d.sizes[*g] as i64)).min().unwrap_or(0)
        };
        let assigned = |some: &[usize]| some.iter().filter(|index| holds(index)).count();
        let attempt = |order: &[usize]| {
            self.attempt(order, ranked, &holds, needed)
                .filter(|chosen| !keeps_all || assigned(chosen) == assigned(ranked))
        };
        attempt(ranked)
            .or_else(|| attempt(&sorted(&|index| (holds(&index), capacity(index)))))
            .or_else(|| attempt(&sorted(&|index| (false, capacity(index)))))
            .or_else(|| attempt(&sorted(&|index| (false, company(index)))))
            .or_else(|| {
                (1..ranked.len().min(FRESH_STARTS + 1))
                    .find_map(|skip| attempt(&[&ranked[skip..], &ranked[..skip]].concat()))
            })
    }

    fn attempt(
        &self,
        order: &[usize],
        ranked: &[usize],
        holds: &dyn Fn(&usize) -> bool,
        needed: i64,
    ) -> Option<Vec<usize>> {
        let mut selection = self.nothing();
        selection.cover(order);
        selection.admit_where(order, |selection, _| !selection.is_enough(needed));
        selection.admit_where(ranked, |_, index| holds(&index));
        selection.admit_where(ranked, |selection, index| !selection.widens(index));
        selection.is_enough(needed).then_some(selection.chosen)
    }

    /// The fewest of `order`, taken from its front, that meet every lower bound.
    pub fn core(&self, order: &[usize]) -> Vec<usize> {
        let mut selection = self.nothing();
        selection.cover(order);
        selection.admit_where(order, |selection, _| selection.chosen.len() < self.clusters.min);
        selection.chosen
    }

    pub fn is_met_by(&self, chosen: impl IntoIterator<Item = usize>) -> bool {
        let mut selection = self.nothing();
        chosen.into_iter().all(|index| selection.admit(index)) && selection.is_enough(0)
    }
}

impl Selection<'_> {
    /// For each dimension, its bounds, the groups in use, and how many more this candidate would bring.
    fn effects(&self, index: usize) -> impl Iterator<Item = (Bounds, usize, usize)> {
        self.spread.dimensions.iter().zip(&self.used).map(move |(dimension, (is_used, count))| {
            (dimension.bounds, *count, dimension.of(index).iter().filter(|group| !is_used[**group]).count())
        })
    }

    fn widens(&self, index: usize) -> bool {
        self.effects(index).any(|(_, _, more)| more > 0)
    }

    fn is_covered(&self) -> bool {
        self.spread.dimensions.iter().zip(&self.used).all(|(dimension, (_, count))| *count >= dimension.bounds.min)
    }

    fn is_enough(&self, needed: i64) -> bool {
        self.is_covered() && self.chosen.len() >= self.spread.clusters.min && self.capacity >= needed
    }

    /// Takes the candidate, unless that would pass an upper bound.
    fn admit(&mut self, index: usize) -> bool {
        let is_full = self.chosen.len() >= self.spread.clusters.max;
        if is_full
            || self.is_chosen[index]
            || self.effects(index).any(|(bounds, count, more)| count + more > bounds.max)
        {
            return false;
        }
        for (dimension, (is_used, count)) in self.spread.dimensions.iter().zip(&mut self.used) {
            *count +=
                dimension.of(index).iter().filter(|group| !std::mem::replace(&mut is_used[**group], true)).count();
        }
        self.is_chosen[index] = true;
        self.capacity += self.spread.candidates[index].capacity();
        self.chosen.push(index);
        true
    }

    fn admit_where(&mut self, order: &[usize], is_wanted: impl Fn(&Self, usize) -> bool) {
        for index in order {
            if self.chosen.len() < self.spread.clusters.max && is_wanted(self, *index) {
                self.admit(*index);
            }
        }
    }

    /// Reaches the lower bounds of the groups, never spending a cluster that another bound is going to need.
    fn cover(&mut self, order: &[usize]) {
        let helps = |(bounds, count, more): (Bounds, usize, usize)| count < bounds.min && more > 0;
        self.admit_where(order, |selection, index| {
            let spare = selection.spread.clusters.max - selection.chosen.len() - 1;
            selection.effects(index).any(helps)
                && selection
                    .effects(index)
                    .all(|(bounds, count, more)| more > 0 || bounds.min.saturating_sub(count) <= spare)
        });
    }
}
