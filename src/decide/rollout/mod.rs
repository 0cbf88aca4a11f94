//! Staged rollouts: which revision of a workload, and of its dependencies, each cluster is to run.

pub mod advance;
pub mod approval;
pub mod dependency;
pub mod revision;
pub mod stages;
/// Whether a person has to look. It leaves out an abort, which has ended, and a pause or an approval, which were asked for.
pub fn is_stalled(status: &RolloutStatus, now: Seconds) -> bool {
    /// In seconds, for a stage that has no deadline or a long one.
    const LONGEST_WAIT: i64 = 1800;
    let since = status.waiting_since.as_ref().or(status.active().map(|target| &target.seen_at));
    let is_slow = || since.and_then(|since| time::parse(since)).is_some_and(|since| now - since > LONGEST_WAIT);
    matches!(status.phase, Some(Phase::Failed | Phase::Blocked))
        || (status.phase == Some(Phase::Progressing) && is_slow())
}

#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, sync::Arc};

use self::dependency::Dependent;
use super::validate::Checked;
use crate::api::{
    names::{SYSTEM_NAMESPACE, unique_name},
    object::{Meta, Name, ObjectKey},
    resource::CRDS,
    rollout::{Approval, Phase, Rollout, RolloutStatus, Strategy},
    time::{self, Seconds},
};

/// What a pass knows of rollouts. For most templates it is empty.
#[derive(Default)]
pub struct Rollouts {
    pub sight: Sight,
    pub own: Option<Arc<Rollout>>,
    pub approvals: Vec<Arc<Approval>>,
    /// By revision, the Secrets that store the template's own.
    pub stored: BTreeMap<String, Meta>,
    pub dependents: Vec<Dependent>,
    /// A workload in its namespace has a strategy and no FleetRollout, so nothing says what that depends on.
    pub has_unrecorded_neighbour: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Sight {
    /// Every strategy is taken to have run to its end, as in a plan.
    #[default]
    Ignored,
    /// Their kinds are still being listed, or the hub does not serve them.
    Unlisted,
    Listed,
}

impl Rollouts {
    /// None until its first status is written.
    pub fn status(&self) -> Option<&RolloutStatus> {
        self.own.as_ref().map(|rollout| &rollout.status).filter(|status| status.phase.is_some())
    }
}

/// The strategy's stages, or why there are none to follow.
pub fn require_sound<'a>(name: &str, found: Option<&'a Checked<Strategy>>) -> Result<&'a Strategy, String> {
    match found {
        None => Err(format!("there is no RolloutStrategy {name}")),
        Some(Checked { fault: Some(fault), .. }) => Err(format!("RolloutStrategy {name} is invalid: {fault}")),
        Some(Checked { object, .. }) => Ok(object),
    }
}

/// To go back could lose data or fields that are stored by now, or a server would refuse it.
pub fn is_never_rolled_back(key: &ObjectKey) -> bool {
    key.is("", "PersistentVolumeClaim") || key.is("", "PersistentVolume") || key.is(CRDS.group(), &CRDS.kind)
}

/// Tenants can write the Secrets of their own namespace, and so could change what the stable revision holds there.
pub fn secret_name(template: &ObjectKey, revision: &str) -> Name {
    let readable = format!("revision-{}", template.name.name);
    Name::new(SYSTEM_NAMESPACE, unique_name(&readable, &format!("{template} {revision}")))
}
