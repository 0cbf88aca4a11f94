//! What a step asks to have done: live reads, then writes, then events.

use std::{fmt, sync::Arc};

use serde_json::{Value, json};

use crate::{
    api::{
        binding::Binding,
        json,
        object::{Meta, Name, ObjectKey},
        resource::Resource,
        rollout::{Approval, ApprovalStatus, Rollout, RolloutStatus},
        shard::Shard,
        work::Work,
    },
    decide::aggregate::WorkSummary,
};

#[derive(Default)]
pub struct Batch {
    /// A cache may lag, most of all after a handover. If any of these has changed, the pass starts over.
    pub verify: Vec<Read>,
    /// In order. A failure ends the pass, unless it is that of a `Write::Work`.
    pub writes: Vec<Write>,
    pub events: Vec<Event>,
    /// Warnings for a write that fails for good. The cause is added to each message.
    pub if_refused: Vec<Event>,
    /// The pass goes on if a write fails for good.
    pub is_optional: bool,
    pub counts: Vec<Count>,
}

/// Something that a decision rests on. A version is a resourceVersion, or None for an object that does not exist.
#[derive(Clone, Debug)]
pub enum Read {
    Template(Option<String>),
    Binding(Name, Option<String>),
    Policy(Name, Option<String>),
    Cluster(String, Option<String>),
    Quota(Name, Option<String>),
    /// As it was seen, status and all.
    Work(Arc<WorkSummary>),
    /// As it was seen, apart from its status.
    WorkSpec(Arc<WorkSummary>),
    NoWork {
        template: ObjectKey,
        cluster: String,
    },
    /// There are no other policies for the template than those in the facts. One may have been made to replace another.
    AllPolicies,
    AllOverrides,
    Rollout(Name, Option<String>),
    /// No other FleetRollouts have a say in the template than those in the facts.
    AllRollouts,
    Strategy(String, Option<String>),
    /// The template of one of its dependencies.
    Dependency(Resource, Name, Option<String>),
}

pub fn version(seen: Option<&Meta>) -> Option<String> {
    seen.map(|meta| meta.resource_version.clone())
}

/// Why a Work, and with it a copy, is deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Removal {
    TemplateDeleted,
    TemplateReplaced,
    BindingDeleted,
    Unplaced,
    Evicted,
    ParentLeft,
    ClusterLeft,
    Unassigned,
}

impl fmt::Display for Removal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::TemplateDeleted => "it was deleted on the hub",
            Self::TemplateReplaced => "it was deleted on the hub and made again",
            Self::BindingDeleted => "its binding was deleted while no policy owned it",
            Self::Unplaced => "it is no longer placed there",
            Self::Evicted => "it was evicted",
            Self::ParentLeft => "no workload there needs it any more",
            Self::ClusterLeft => "the cluster is leaving the fleet",
            Self::Unassigned => "its quota no longer has an assignment there",
        })
    }
}

/// A patch is a merge patch for the version that the facts have.
pub enum Write {
    CreateBinding(Box<Binding>),
    /// The binding as it will be, and the patch.
    PatchBinding(Box<Binding>, Value),
    BindingStatus(Value),
    /// Sets or removes the binding's shard label.
    LabelBinding(Option<Shard>),
    DeleteBinding,
    PatchTemplate(Value),
    TemplateStatus(Value),
    /// A reservation on a quota: its metadata as seen, and as wanted.
    Quota(Box<[Meta; 2]>),
    /// The same on an affinity group's Lease or the deletion brake's, which is created if it has no uid.
    Lease(Box<[Meta; 2]>),
    /// Creates a Work, or patches the `current` one. `share` is what it will have, if it has any replicas.
    Work {
        cluster: String,
        current: Option<Arc<WorkSummary>>,
        share: Option<i32>,
        body: Value,
    },
    /// Gives a Work a new resourceVersion, so that a delete or a scale-down which is still on its way fails.
    TakeBack(Arc<WorkSummary>),
    /// Sets or removes one annotation on a Work.
    Annotate {
        work: Arc<WorkSummary>,
        key: &'static str,
        value: Option<String>,
    },
    /// Sets or removes a Work's shard label.
    Label(Arc<WorkSummary>, Option<Shard>),
    /// `preserve` first tells the Work to leave its copy running, and `with_data` that its template was deleted.
    DeleteWork {
        work: Arc<WorkSummary>,
        reason: Removal,
        preserve: bool,
        with_data: bool,
    },
    Rollout(RolloutWrite),
}

pub enum RolloutWrite {
    /// Creates a revision's Secret.
    Store {
        revision: String,
        data: String,
    },
    /// Deletes one.
    Forget(Meta),
    Create(Box<Rollout>),
    Status(Box<RolloutStatus>),
    Delete(Meta),
    Judge(Arc<Approval>, ApprovalStatus),
    DeleteApproval(Meta),
}

impl Write {
    /// What turns a cluster's `current` Work into the `wanted` one, if they differ.
    pub fn work(cluster: &str, wanted: &Work, share: Option<i32>, current: Option<&Arc<WorkSummary>>) -> Option<Self> {
        let mut body = current.map_or_else(|| Some(json!(wanted)), |current| current.meta.patch_to(&wanted.metadata));
        if current.is_some_and(|current| !current.has_spec(&wanted.spec)) {
            let spec = json!({
                "workload": wanted.spec.workload,
                "suspendDispatching": wanted.spec.suspend_dispatching,
                "preserveResourcesOnDeletion": wanted.spec.preserve_resources_on_deletion,
            });
            json::set(body.get_or_insert_default(), &["spec"], spec);
        }
        Some(Self::Work { cluster: cluster.into(), current: current.cloned(), share, body: body? })
    }
}

/// Whom an event is for. Those about a stage that has a binding go on the binding too, as Karmada's do.
#[derive(Clone, Debug)]
pub enum About {
    Template,
    Binding,
    Both,
    Other(Box<(Resource, Meta)>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Level {
    /// For a stage that went as it nearly always does. It is recorded only with `--events=all`.
    Routine,
    Normal,
    Warning,
}

#[derive(Clone, Debug)]
pub struct Event {
    pub level: Level,
    pub about: About,
    pub reason: &'static str,
    pub message: String,
}

impl About {
    pub fn other(resource: &Resource, object: &Meta) -> Self {
        Self::Other(Box::new((resource.clone(), object.clone())))
    }

    pub fn routine(self, reason: &'static str, message: impl Into<String>) -> Event {
        Event { level: Level::Routine, about: self, reason, message: message.into() }
    }

    pub fn normal(self, reason: &'static str, message: impl Into<String>) -> Event {
        Event { level: Level::Normal, ..self.routine(reason, message) }
    }

    pub fn warning(self, reason: &'static str, message: impl Into<String>) -> Event {
        Event { level: Level::Warning, ..self.routine(reason, message) }
    }
}

/// One more for a counter, with the value of its label.
#[derive(Clone, Copy, Debug)]
pub enum Count {
    Match(&'static str),
    Apply(&'static str),
    Preemption(&'static str),
    Scheduling(&'static str),
    Eviction(&'static str),
    Rollout(&'static str),
}
