//! Every decision, as a pure function. Nothing here has a client, a clock or a source of chance.

pub mod activation;
pub mod aggregate;
pub mod apply;
pub mod autoscale;
pub mod bind;
pub mod brake;
pub mod bypass;
pub mod capacity;
pub mod claim;
pub mod copy;
pub mod dependency;
pub mod drift;
pub mod edges;
pub mod failover;
#[cfg(test)]
pub mod fixtures;
pub mod interpret;
pub mod merge;
pub mod moves;
pub mod near_miss;
pub mod nodes;
pub mod promises;
pub mod quota;
pub mod rebalance;
pub mod render;
pub mod reservation;
pub mod rollout;
pub mod schedule;
pub mod selector;
pub mod skip;
pub mod step;
pub mod taints;
pub mod typos;
pub mod unjoin;
pub mod validate;
pub mod verdict;
