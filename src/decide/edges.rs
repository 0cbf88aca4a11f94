//! The part of a binding that matters to other templates, and that every replica therefore keeps.

use super::{capacity, dependency};
use crate::api::{
    binding::{Binding, SCHEDULED},
    common::Condition,
    interpreter::Dependency,
    policy::ConflictResolution,
    quantity::Amounts,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Edges {
    pub clusters: Vec<String>,
    /// What has to follow it, and on what terms.
    pub dependencies: Vec<Dependency>,
    pub overwrites: bool,
    pub preserves: bool,
    /// The bindings that it follows.
    pub parents: Vec<String>,
    /// What it counts against a quota.
    pub usage: Amounts,
    /// The reason why it could not be scheduled.
    pub waiting: Option<String>,
}

impl Edges {
    pub fn of(binding: &Binding) -> Self {
        let (spec, scheduled) = (&binding.spec, Condition::find(&binding.status.conditions, SCHEDULED));
        Self {
            clusters: spec.clusters.iter().map(|target| target.name.clone()).collect(),
            dependencies: dependency::recorded(binding),
            overwrites: spec.conflict_resolution == ConflictResolution::Overwrite,
            preserves: spec.preserve_resources_on_deletion == Some(true),
            parents: spec.required_by.iter().map(|parent| parent.name.clone()).collect(),
            usage: capacity::usage(spec),
            waiting: scheduled.filter(|scheduled| !scheduled.holds()).map(|scheduled| scheduled.reason.clone()),
        }
    }
}
