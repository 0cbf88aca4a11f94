//! How many replicas fit on a member's nodes, and within its ResourceQuotas.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::json;

use super::{Requests, narrow};
use crate::{
    api::{
        binding::{BindingSpec, Component, NodeClaim, NodeSelectorTerm, PodRequirements},
        capacity::{Node, Pool, Report},
        common::Requirement,
        json::fingerprint,
        quantity::Amounts,
    },
    decide::{capacity, selector::passes, taints::tolerates},
};

/// What one unit of a workload needs: a replica, or the whole of one that is made of components.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Demand {
    pub unit: Amounts,
    is_one_pod: bool,
    /// Each component's pod, and how many of it.
    parts: Vec<(Demand, i64)>,
    claim: Option<Box<NodeClaim>>,
    namespace: String,
    class: Option<String>,
}

impl Demand {
    pub fn of(spec: &BindingSpec) -> Self {
        let unit = capacity::unit_with_pods(spec);
        let namespace = spec.resource.namespace.clone().filter(|_| !unit.is_empty()).unwrap_or_default();
        let of_pod = |pod: Option<&PodRequirements>, unit| Self {
            is_one_pod: true,
            claim: pod.and_then(|pod| pod.node_claim.clone()).map(Box::new),
            namespace: namespace.clone(),
            class: pod.and_then(|pod| pod.priority_class_name.clone()),
            parts: Vec::new(),
            unit,
        };
        let part = |part: &Component| {
            let pod = part.replica_requirements.as_ref();
            (of_pod(pod, capacity::one_pod(pod)), part.replicas.into())
        };
        let parts = spec.components.iter().filter(|part| spec.replicas.is_none() && part.replicas > 0).map(part);
        let pod = spec.replica_requirements.as_ref().map(|needs| &needs.pod);
        Self { is_one_pod: spec.replicas.is_some(), parts: parts.collect(), ..of_pod(pod, unit) }
    }

    pub fn has_pods(&self) -> bool {
        self.is_one_pod || self.is_of_components()
    }

    pub fn is_of_components(&self) -> bool {
        !self.parts.is_empty()
    }

    /// Each kind of pod in one unit, and how many of it.
    fn pods(&self) -> impl Iterator<Item = (&Self, i64)> {
        self.parts.iter().map(|(pod, count)| (pod, *count)).chain(self.parts.is_empty().then_some((self, 1)))
    }

    pub fn only(&self, resource: &str) -> Self {
        let unit = self.unit.iter().filter(|(name, _)| *name == resource).map(|(name, each)| (name.clone(), *each));
        let parts = self.parts.iter().map(|(pod, count)| (pod.only(resource), *count));
        Self { unit: unit.collect(), parts: parts.filter(|(pod, _)| !pod.unit.is_empty()).collect(), ..self.clone() }
    }

    /// For each node, in the order of the pools, whether the pod may run there.
    fn eligible<'a>(&'a self, report: &'a Report) -> impl Iterator<Item = bool> {
        let claim = self.claim.as_deref();
        report.pools.iter().flat_map(move |pool| {
            let tolerations = claim.map_or(&[][..], |claim| &claim.tolerations);
            let is_tolerated = pool.taints.iter().all(|taint| tolerations.iter().any(|it| tolerates(it, taint)));
            let allows = move |node| is_tolerated && claim.is_none_or(|claim| selects(claim, pool, node));
            let tells_apart = claim.is_some_and(|claim| tells_apart(claim, pool));
            let of_all = pool.nodes.first().filter(|_| !tells_apart).map(allows);
            pool.nodes.iter().map(move |node| of_all.unwrap_or_else(|| allows(node)))
        })
    }

    pub fn has_a_node(&self, report: &Report) -> bool {
        self.pods().all(|(pod, _)| pod.eligible(report).any(|is_eligible| is_eligible))
    }
}

fn tells_apart(claim: &NodeClaim, pool: &Pool) -> bool {
    let terms = || claim.hard_node_affinity.iter().flat_map(|it| &it.node_selector_terms);
    let mut keys =
        terms().flat_map(|term| &term.match_expressions).map(|test| &test.key).chain(claim.node_selector.keys());
    keys.any(|key| pool.own_keys.contains(key)) || terms().any(|term| !term.match_fields.is_empty())
}

fn selects(claim: &NodeClaim, pool: &Pool, node: &Node) -> bool {
    let label =
        |key: &String| pool.labels.get(key).or_else(|| node.own.get(pool.own_keys.iter().position(|it| it == key)?));
    let holds = |test: &Requirement, actual: Option<&String>| {
        let numbers = || actual?.parse::<i64>().ok().zip(test.values.first()?.parse().ok());
        match test.operator.as_str() {
            "Gt" => numbers().is_some_and(|(actual, bound)| actual > bound),
            "Lt" => numbers().is_some_and(|(actual, bound)| actual < bound),
            _ => passes(test, actual.as_slice()),
        }
    };
    let has_term = |NodeSelectorTerm { match_expressions: of_labels, match_fields: of_name }: &NodeSelectorTerm| {
        !(of_labels.is_empty() && of_name.is_empty())
            && of_labels.iter().all(|test| holds(test, label(&test.key)))
            && of_name.iter().all(|test| holds(test, Some(&node.name)))
    };
    claim.node_selector.iter().all(|(key, value)| label(key) == Some(value))
        && claim.hard_node_affinity.iter().all(|affinity| affinity.node_selector_terms.iter().any(has_term))
}

/// The replicas that are placed in a cluster, and have no pods yet.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Unborn {
    /// Those of one size and node claim are counted together.
    alike: BTreeMap<u64, (Arc<Demand>, i64)>,
    by_namespace: BTreeMap<String, Amounts>,
}

impl Unborn {
    pub fn add(&mut self, demand: &Demand, units: i64) {
        demand.pods().for_each(|(pod, count)| self.add_pods(pod, count * units));
    }

    fn add_pods(&mut self, demand: &Demand, count: i64) {
        if count == 0 {
            return;
        }
        let likeness = fingerprint(&(&demand.unit, json!(demand.claim)));
        let (_, sum) = self.alike.entry(likeness).or_insert_with(|| (Arc::new(demand.clone()), 0));
        *sum += count;
        if *sum == 0 {
            self.alike.remove(&likeness);
        }
        let requests = self.by_namespace.entry(demand.namespace.clone()).or_default();
        capacity::add(requests, &demand.unit, count.into());
        requests.retain(|_, amount| *amount != 0);
        if requests.is_empty() {
            self.by_namespace.remove(&demand.namespace);
        }
    }
}

/// Pods of one size, and the nodes that they may run on.
struct Batch {
    requests: Requests,
    eligible: Vec<bool>,
    count: i64,
}

impl Batch {
    fn of((pod, count): (&Demand, i64), report: &Report) -> Option<Self> {
        Some(Self { requests: Requests::of(&pod.unit, report)?, eligible: pod.eligible(report).collect(), count })
    }

    fn fitting(&self, free: &[i64], width: usize) -> i64 {
        let usable = free.chunks(width).zip(&self.eligible).filter(|(_, is_eligible)| **is_eligible);
        usable.fold(0, |sum: i64, (free, _)| sum.saturating_add(self.requests.fitting(free)))
    }

    /// Whether all found a node.
    fn place(&self, free: &mut [i64], width: usize, times: i64) -> bool {
        let mut left = self.count.saturating_mul(times);
        let mut usable = free.chunks_mut(width).zip(&self.eligible).filter(|(_, is_eligible)| **is_eligible);
        left <= 0
            || usable.any(|(free, _)| {
                left = self.requests.place(free, left);
                left <= 0
            })
    }
}

pub fn on_nodes(report: &Report, demand: &Demand, unborn: &Unborn) -> i64 {
    let Some(mut batches) = demand.pods().map(|pods| Batch::of(pods, report)).collect::<Option<Vec<_>>>() else {
        return 0;
    };
    let width = report.resources.len().max(1);
    let nodes = report.pools.iter().flat_map(|pool| &pool.nodes);
    let mut free: Vec<_> =
        nodes.flat_map(|node| node.free.iter().copied().chain(std::iter::repeat(0)).take(width)).collect();
    for other in unborn.alike.values().filter_map(|(pod, count)| Batch::of((pod, *count), report)) {
        other.place(&mut free, width, 1);
    }
    let most = batches.iter().map(|batch| batch.fitting(&free, width) / batch.count).min().unwrap_or(0);
    if batches.len() == 1 {
        return most;
    }
    // The pods that fit in the fewest places go first, or small ones would take the nodes that only they can use.
    batches.sort_by_cached_key(|batch| batch.fitting(&free, width));
    let fits = |units: i64| {
        let mut free = free.clone();
        batches.iter().all(|batch| batch.place(&mut free, width, units))
    };
    let (mut known, mut bound) = (0, most);
    while known < bound {
        let units = known + (bound - known + 1) / 2;
        if fits(units) { known = units } else { bound = units - 1 }
    }
    known
}

pub fn within_quotas(report: &Report, demand: &Demand, unborn: &Unborn) -> i64 {
    let promised = |name: &String| unborn.by_namespace.get(&demand.namespace).and_then(|it| it.get(name)).unwrap_or(&0);
    let mut room = i64::MAX;
    for quota in report.quotas.get(&demand.namespace).into_iter().flatten() {
        let is_in_scope =
            |pod: &Demand| quota.classes.iter().all(|all| pod.class.as_ref().is_some_and(|own| all.contains(own)));
        let mut unit = Amounts::new();
        demand
            .pods()
            .filter(|(pod, _)| is_in_scope(pod))
            .for_each(|(pod, count)| capacity::add(&mut unit, &pod.unit, count.into()));
        let fitting =
            |(name, left): (&String, &i128)| left.saturating_sub(*promised(name)).checked_div(*unit.get(name)?);
        room = quota.left.iter().filter_map(fitting).map(narrow).fold(room, i64::min);
    }
    room
}
