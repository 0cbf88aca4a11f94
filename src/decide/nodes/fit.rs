//! How many replicas fit on a member's nodes, and within its ResourceQuotas.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::json;

use super::{Requests, narrow};
use crate::{
    api::{
        binding::{BindingSpec, NodeClaim, NodeSelectorTerm},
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
    pub is_one_pod: bool,
    claim: Option<Box<NodeClaim>>,
    namespace: String,
    class: Option<String>,
}

impl Demand {
    pub fn of(spec: &BindingSpec) -> Self {
        let pod = spec.replica_requirements.as_ref().map(|needs| &needs.pod);
        let unit = capacity::unit_with_pods(spec);
        Self {
            is_one_pod: spec.replicas.is_some(),
            claim: pod.and_then(|pod| pod.node_claim.clone()).map(Box::new),
            namespace: spec.resource.namespace.clone().filter(|_| !unit.is_empty()).unwrap_or_default(),
            class: pod.and_then(|pod| pod.priority_class_name.clone()),
            unit,
        }
    }

    pub fn only(&self, resource: &str) -> Self {
        let unit = self.unit.iter().filter(|(name, _)| *name == resource).map(|(name, each)| (name.clone(), *each));
        Self { unit: unit.collect(), ..self.clone() }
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
        self.eligible(report).any(|is_eligible| is_eligible)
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
    pub fn add(&mut self, demand: &Demand, count: i64) {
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

pub fn on_nodes(report: &Report, demand: &Demand, unborn: &Unborn) -> i64 {
    let Some(requests) = Requests::of(&demand.unit, report) else { return 0 };
    let width = report.resources.len().max(1);
    let nodes = report.pools.iter().flat_map(|pool| &pool.nodes);
    let mut free: Vec<_> =
        nodes.flat_map(|node| node.free.iter().copied().chain(std::iter::repeat(0)).take(width)).collect();
    for (other, count) in unborn.alike.values() {
        let (Some(requests), mut count) = (Requests::of(&other.unit, report), *count) else { continue };
        for (free, _) in free.chunks_mut(width).zip(other.eligible(report)).filter(|(_, is_eligible)| *is_eligible) {
            count = requests.place(free, count);
            if count <= 0 {
                break;
            }
        }
    }
    let usable = free.chunks(width).zip(demand.eligible(report)).filter(|(_, is_eligible)| *is_eligible);
    usable.fold(0, |sum: i64, (free, _)| sum.saturating_add(requests.fitting(free)))
}

pub fn within_quotas(report: &Report, demand: &Demand, unborn: &Unborn) -> i64 {
    let promised = |name: &String| unborn.by_namespace.get(&demand.namespace).and_then(|it| it.get(name)).unwrap_or(&0);
    let quotas = report.quotas.get(&demand.namespace).into_iter().flatten();
    let quotas =
        quotas.filter(|it| it.classes.iter().all(|all| demand.class.as_ref().is_some_and(|own| all.contains(own))));
    let fitting =
        |(name, left): (&String, &i128)| left.saturating_sub(*promised(name)).checked_div(*demand.unit.get(name)?);
    quotas.flat_map(|quota| &quota.left).filter_map(fitting).min().map_or(i64::MAX, narrow)
}
