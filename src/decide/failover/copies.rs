//! How a binding's copies are doing, as far as failover can trust it.

use std::{collections::HashMap, sync::Arc};

use serde_json::Value;

use crate::{
    api::{binding::Binding, common::Health, json::number},
    decide::{
        aggregate::{WorkSummary, finished_copy},
        interpret,
        schedule::fleet::ClusterInfo,
    },
};

pub struct Copies<'a> {
    pub works: HashMap<&'a str, &'a WorkSummary>,
    pub members: HashMap<&'a str, &'a ClusterInfo>,
}

impl<'a> Copies<'a> {
    pub fn new(works: &'a [Arc<WorkSummary>], members: &'a [Arc<ClusterInfo>]) -> Self {
        let living = works.iter().filter(|work| !work.meta.is_deleting());
        Self {
            works: living.map(|work| (work.cluster(), &**work)).collect(),
            members: members.iter().map(|member| (member.name(), &**member)).collect(),
        }
    }

    pub fn is_in_touch(&self, cluster: &str) -> bool {
        self.members.get(cluster).is_some_and(|member| !member.is_lost())
    }

    /// What a member said before it went away, or about an older generation, is Unknown.
    pub fn health(&self, cluster: &str) -> Health {
        let work = self.works.get(cluster).filter(|work| work.is_applied() && self.is_in_touch(cluster));
        work.map_or(Health::Unknown, |work| work.health)
    }

    /// The Work hears of it a write before the binding does.
    pub fn has_finished(&self, binding: &Binding, cluster: &str) -> bool {
        self.status(cluster).is_some_and(|status| interpret::has_finished(&binding.template(), status))
            || finished_copy(binding, cluster).is_some()
    }

    pub fn status(&self, cluster: &str) -> Option<&'a Value> {
        Some(&self.works.get(cluster)?.status.as_ref()?.0)
    }

    /// How many replicas are known to be serving.
    pub fn ready(&self, cluster: &str) -> i64 {
        match self.health(cluster) {
            Health::Healthy => self.works[cluster].replicas.unwrap_or(0).into(),
            _ => self.status(cluster).map_or(0, |status| number(&status["readyReplicas"])),
        }
    }

    /// Whether every cluster that the binding is placed on has its share, and it passes `test`.
    pub fn all_placed(&self, binding: &Binding, test: impl Fn(Health) -> bool) -> bool {
        let targets = &binding.spec.clusters;
        !targets.is_empty()
            && targets.iter().all(|target| {
                let has_share =
                    self.works.get(target.name.as_str()).is_some_and(|work| work.replicas >= target.replicas);
                (has_share && test(self.health(&target.name))) || finished_copy(binding, &target.name).is_some()
            })
    }
}
