//! Why a pass left something undone. `explain` and `plan` show these, and so does the log.

use std::fmt;

use crate::{
    api::{object::ObjectKey, resource::Resource},
    decide::{brake, moves::order::Hold},
};

#[derive(Debug, PartialEq)]
pub enum Wait {
    /// The template has not been listed yet, or cannot be read.
    Unknown(String),
    InvalidPolicy(String),
    /// The policy that wins has yet to get its id and finalizer.
    UnstampedPolicy,
    /// Its policy names an object that does not exist.
    Missing(&'static Resource, String),
    /// An interpreter failed, or the template has a fault.
    Failure(String),
    /// A workload that may need it is between two bindings.
    ParentsBinding,
    /// A quota's owner is still counting.
    QuotaCount,
    /// It leaves new room to a binding of higher priority.
    HigherPriority,
    /// An eviction is due, and cannot begin.
    Eviction(String),
    /// The watch on bindings may have yet to show a workload that needs the copy.
    Watch,
    /// A cluster's Work cannot be rendered, and stays as it is. An interpreter's failure `may_pass` by itself.
    Unrenderable {
        cluster: String,
        cause: String,
        may_pass: bool,
    },
    /// A cluster is sent nothing while a dependency's copy there may be about to go.
    Dependency {
        cluster: String,
        dependency: ObjectKey,
    },
    /// A rollout leaves a cluster's content as it is.
    Rollout {
        cluster: String,
        cause: String,
    },
    /// A FleetRollout that has a say in it has not been listed, or has yet to be made again.
    Rollouts,
    /// Make before break.
    Make {
        cluster: String,
        hold: Hold,
    },
    /// Break before make.
    Break {
        cluster: String,
        gainer: String,
    },
    /// Many copies are being removed just now, so this one waits a moment to see if the deletion brake takes hold.
    Burst {
        cluster: String,
    },
    /// The deletion brake holds its removal.
    Brake {
        cluster: String,
        cause: String,
    },
    /// A cluster is leaving the fleet, and its replicas have no other place yet.
    Stranded {
        cluster: String,
    },
}

impl Wait {
    /// Nothing wakes the template when this is over, so it looks again, soon at first.
    pub(super) fn is_polled(&self) -> bool {
        matches!(self, Self::Watch | Self::Dependency { .. } | Self::Rollouts)
    }

    pub fn is_of_a_move(&self) -> bool {
        matches!(self, Self::Make { .. } | Self::Break { .. } | Self::Stranded { .. })
    }
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Unknown(cause) | Self::Failure(cause) | Self::Eviction(cause) => f.write_str(cause),
            Self::InvalidPolicy(fault) => write!(f, "its policy is invalid: {fault}"),
            Self::UnstampedPolicy => f.write_str("its policy has yet to get an id"),
            Self::Missing(resource, name) => write!(f, "its policy waits for {} {name}", resource.kind),
            Self::ParentsBinding => f.write_str("a workload that may need it has no binding"),
            Self::QuotaCount => f.write_str("a quota is still being counted"),
            Self::HigherPriority => f.write_str("it leaves new room to a workload of higher priority"),
            Self::Watch => f.write_str("the watch on bindings has yet to catch up"),
            Self::Unrenderable { cluster, cause, .. } => write!(f, "{cluster} is frozen: {cause}"),
            Self::Dependency { cluster, dependency } => {
                write!(f, "{cluster} gets it once {} {} is sure to stay", dependency.kind, dependency.name.name)
            }
            Self::Rollout { cluster, cause } => write!(f, "{cluster} stays as it is: {cause}"),
            Self::Rollouts => f.write_str("it stays as it is until the FleetRollouts that concern it are known"),
            Self::Make { cluster, hold: Hold { replicas, awaited } } => match replicas {
                Some(replicas) => write!(f, "{cluster} keeps a share of {replicas} while it waits for {awaited}"),
                None => write!(f, "{cluster} keeps its copy while it waits for {awaited}"),
            },
            Self::Break { cluster, gainer } => write!(f, "{gainer} waits for {cluster} to stop what it gives up"),
            Self::Burst { cluster } => write!(f, "{cluster} keeps its copy for a moment, since many are being removed"),
            Self::Brake { cluster, cause } => {
                write!(f, "the deletion brake keeps its copy in {cluster}. Cause: {cause}. {}", brake::remedy(cause))
            }
            Self::Stranded { cluster } => {
                write!(f, "{cluster} is leaving the fleet, and keeps its copy until it is placed elsewhere")
            }
        }
    }
}
