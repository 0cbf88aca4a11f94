//! ClusterCapacity: what is free on each of a member's nodes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{cluster::Taint, object::Object, quantity::Amounts};

/// It has its cluster's name, in the namespace of that cluster's Works.
pub type Capacity = Object<CapacitySpec>;

objects! {
    pub struct CapacitySpec {
        /// The nodes and the ResourceQuotas, as gzipped JSON in base64.
        pub report: String,
    }
}

/// A stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    /// What each node's `free` lists.
    pub resources: Vec<String>,
    pub pools: Vec<Pool>,
    /// By namespace.
    pub quotas: BTreeMap<String, Vec<QuotaLeft>>,
}

/// Nodes that differ only in labels whose value no other node has.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Pool {
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<Taint>,
    pub own_keys: Vec<String>,
    pub nodes: Vec<Node>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Node {
    pub name: String,
    /// A value for each of its pool's `own_keys`.
    pub own: Vec<String>,
    /// In thousandths.
    pub free: Vec<i64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct QuotaLeft {
    /// The PriorityClasses that it is for. None is any.
    pub classes: Option<Vec<String>>,
    pub left: Amounts,
}

impl Report {
    /// Whether every node has an amount for each resource, so that work on it is bounded by its size.
    pub fn is_sound(&self) -> bool {
        self.pools.iter().flat_map(|pool| &pool.nodes).all(|node| node.free.len() == self.resources.len())
    }
}
