//! The snapshot that one scheduling decision is made from.

use std::{
    collections::{HashMap, HashSet},
    ops::Deref,
    sync::Arc,
};

use super::resources::Resources;
use crate::{
    api::{
        capacity::Report,
        cluster::Cluster,
        json::fingerprint,
        quantity::{Amounts, Quantity, amounts_of},
        scoring::{ClusterScore, Profile},
        time::Seconds,
    },
    decide::{
        edges::Edges,
        nodes::fit::{self, Demand, Unborn},
    },
};

/// A Cluster, with what every decision asks of it worked out once.
#[derive(Debug)]
pub struct ClusterInfo {
    cluster: Cluster,
    pub apis: HashSet<u64>,
    /// The same for clusters that serve the same APIs.
    pub apis_digest: u64,
    pub allocatable: Amounts,
    pub allocated: Amounts,
    /// What no pod has or is waiting for.
    pub free: Resources,
}

pub fn api_id(api_version: &str, kind: &str) -> u64 {
    fingerprint(&(api_version, kind))
}

impl ClusterInfo {
    pub fn of(mut cluster: Cluster) -> Self {
        // The list is most of a Cluster, and the set serves instead.
        let enabled = std::mem::take(&mut cluster.status.api_enablements);
        let apis: HashSet<_> =
            enabled.iter().flat_map(|api| api.resources.iter().map(|r| api_id(&api.group_version, &r.kind))).collect();
        let summary = cluster.status.resource_summary.take().unwrap_or_default();
        let [allocatable, allocated] = [&summary.allocatable, &summary.allocated].map(amounts_of);
        let mut free = Resources::of(&allocatable);
        [&allocated, &amounts_of(&summary.allocating)].iter().for_each(|taken| free.add(taken, -1));
        let apis_digest = apis.iter().fold(0, |digest, api| digest ^ api);
        Self { cluster, apis, apis_digest, allocatable, allocated, free }
    }

    pub fn name(&self) -> &str {
        &self.cluster.metadata.name
    }

    /// How many more units fit, beside those that are promised. It goes node by node if the member reports its nodes.
    pub fn room_for(&self, demand: &Demand, load: Option<&Load>) -> i64 {
        match load.and_then(|load| load.nodes_for(demand)) {
            Some((nodes, unborn)) => {
                fit::on_nodes(nodes, demand, unborn).min(fit::within_quotas(nodes, demand, unborn)).min(i32::MAX.into())
            }
            None => self.room_in_total(&demand.unit, load),
        }
    }

    pub fn room_in_total(&self, unit: &Amounts, load: Option<&Load>) -> i64 {
        let fitting = |(resource, each): (&String, &i128)| {
            self.free.get(resource).saturating_sub(load.map_or(0, |load| load.promised.get(resource))) / each
        };
        unit.iter().filter(|(_, each)| **each > 0).map(fitting).min().unwrap_or(0).clamp(0, i32::MAX.into()) as i64
    }

    /// What it lacks to have room for `count` units. It counts whole ones, so that the text rarely changes.
    pub fn lack(&self, demand: &Demand, load: Option<&Load>, count: i64) -> String {
        let nodes = load.and_then(|load| load.nodes_for(demand));
        match nodes {
            Some((nodes, _)) if !demand.has_a_node(nodes) && !nodes.pools.is_empty() => {
                return "a node that its selector, affinity and tolerations allow".into();
            }
            Some((nodes, unborn)) if fit::within_quotas(nodes, demand, unborn) < count => {
                return "a larger ResourceQuota".into();
            }
            _ => {}
        }
        if nodes.is_some() && demand.is_of_components() && self.room_in_total(&demand.unit, load) >= count {
            return "nodes on which all of its components' pods fit at once".into();
        }
        let lack = |(resource, each): (&String, &i128)| {
            let lacking = count - self.room_for(&demand.only(resource), load);
            let amount = Quantity::from_millis(resource, each.saturating_mul(lacking.max(0).into()));
            (lacking > 0 && *each > 0).then(|| format!("{amount} more {resource}"))
        };
        let lacks: Vec<_> = demand.unit.iter().filter_map(lack).collect();
        match (lacks.is_empty(), nodes.is_some() && self.room_in_total(&demand.unit, load) >= count) {
            (true, _) => "nodes that have all of a replica's requests free".into(),
            (_, true) => format!("{} on nodes that can take a whole replica", lacks.join(" and ")),
            _ => lacks.join(" and "),
        }
    }
}

impl Deref for ClusterInfo {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

/// What the bindings have put on one cluster, and what its nodes have free.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Load {
    pub bindings: i64,
    /// What replicas that are placed, and have no pods yet, will request.
    pub promised: Resources,
    pub unborn: Unborn,
    /// The member's own report.
    pub nodes: Option<Arc<Report>>,
}

impl Load {
    fn nodes_for(&self, demand: &Demand) -> Option<(&Report, &Unborn)> {
        Some((self.nodes.as_deref().filter(|_| demand.has_pods())?, &self.unborn))
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Loads(pub HashMap<String, Load>);

impl Loads {
    pub fn set_nodes(&mut self, cluster: &str, nodes: Option<Arc<Report>>) {
        self.0.entry(cluster.into()).or_default().nodes = nodes;
        self.0.retain(|name, load| name != cluster || *load != Load::default());
    }

    /// Moves the sums from one version of a binding to another. Such moves can be made in any order.
    pub fn shift(&mut self, from: Option<&Edges>, to: Option<&Edges>) {
        for (edges, sign) in from.map(|edges| (edges, -1)).into_iter().chain(to.map(|edges| (edges, 1))) {
            for (cluster, unborn) in edges.clusters.iter().zip(&edges.unborn) {
                let load = self.0.entry(cluster.clone()).or_default();
                load.bindings += sign;
                load.promised.add(&edges.demand.unit, i128::from(sign) * i128::from(*unborn));
                load.unborn.add(&edges.demand, sign * i64::from(*unborn));
                if *load == Load::default() {
                    self.0.remove(cluster);
                }
            }
        }
    }
}

/// Where each other workload of a binding's groups is.
#[derive(Clone, Debug, Default)]
pub struct Peers {
    pub together: Vec<Vec<String>>,
    pub apart: Vec<Vec<String>>,
}

#[derive(Clone, Copy)]
pub struct Snapshot<'a> {
    pub members: &'a [Arc<ClusterInfo>],
    pub loads: &'a Loads,
    pub profile: Option<&'a Profile>,
    pub scores: &'a [Arc<ClusterScore>],
    pub peers: &'a Peers,
    pub now: Seconds,
}

impl<'a> Snapshot<'a> {
    pub fn by_name(&self) -> HashMap<&'a str, &'a ClusterInfo> {
        self.members.iter().map(|member| (member.name(), &**member)).collect()
    }
}
