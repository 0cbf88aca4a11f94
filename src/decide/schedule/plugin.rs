//! What filters and scorers are given, and what they give back.

use std::collections::HashMap;

use super::fleet::{ClusterInfo, Snapshot};
use crate::{
    api::{binding::Binding, placement::Placement, time::Seconds},
    decide::selector::ClusterMatcher,
};

/// Declares each plugin's module, and lists its `PLUGIN` in `ALL`.
macro_rules! plugins {
    ($type:ty: $($module:ident),* $(,)?) => {
        $(pub mod $module;)*
        pub static ALL: &[&$type] = &[$(&$module::PLUGIN),*];
    };
}
pub(super) use plugins;

/// One try at placing a binding, in one of its groups of clusters.
pub struct Request<'a> {
    pub binding: &'a Binding,
    pub placement: &'a Placement,
    /// The group, and then those that it overflows into. None means every cluster.
    pub tiers: Vec<ClusterMatcher<'a>>,
    /// The clusters that it is in, and the replicas in each.
    pub assigned: &'a HashMap<&'a str, i32>,
    pub fleet: Snapshot<'a>,
}

impl Request<'_> {
    pub fn holds(&self, member: &ClusterInfo) -> bool {
        self.assigned.contains_key(member.name())
    }

    pub fn tier_of(&self, member: &ClusterInfo) -> Option<usize> {
        if self.tiers.is_empty() { Some(0) } else { self.tiers.iter().position(|tier| tier.matches(member)) }
    }
}

/// A reason reads on from "the cluster is".
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Fits,
    /// It fits, and is to be looked at again then.
    FitsUntil(Seconds),
    /// It keeps what it has of the workload, and takes no more.
    Closed(&'static str),
    Refused(&'static str),
}

impl Verdict {
    pub fn admits(self, holds: bool) -> bool {
        match self {
            Self::Fits | Self::FitsUntil(_) => true,
            Self::Closed(_) => holds,
            Self::Refused(_) => false,
        }
    }

    pub fn object_if(applies: bool, objection: Self) -> Self {
        if applies { objection } else { Self::Fits }
    }
}

pub type Judge<'a> = Box<dyn Fn(&ClusterInfo) -> Verdict + 'a>;

pub struct Filter {
    pub name: &'static str,
    pub description: &'static str,
    /// Does the work that is the same for every cluster. None if the filter has nothing to say about this request.
    pub prepare: for<'a> fn(&'a Request<'a>) -> Option<Judge<'a>>,
}

/// One for each cluster, from -100 to 100.
pub struct Scores {
    pub values: Vec<i32>,
    /// When they may change with no event to say so.
    pub look_again: Option<Seconds>,
}

impl FromIterator<i32> for Scores {
    fn from_iter<I: IntoIterator<Item = i32>>(values: I) -> Self {
        Self { values: values.into_iter().collect(), look_again: None }
    }
}

pub struct Scorer {
    pub name: &'static str,
    pub description: &'static str,
    pub default_weight: i32,
    /// Scores the clusters that passed the filters. The text is the profile's `score` for this scorer.
    pub score: fn(&Request, &[&ClusterInfo], &str) -> Scores,
}
