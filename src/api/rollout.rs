//! Staged rollouts: the strategy, each workload's progress, and approvals.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use super::{
    names::{SYSTEM_NAMESPACE, binding_names},
    object::{Name, Object, ObjectKey},
    placement::ClusterAffinity,
};

pub type Strategy = Object<StrategySpec>;
pub type Rollout = Object<RolloutSpec, RolloutStatus>;
pub type Approval = Object<ApprovalSpec, ApprovalStatus>;

choices! {
    pub enum OnFailure { #[default] Pause, Abort }
    pub enum Phase { #[default] Complete, Progressing, Soaking, AwaitingApproval, Paused, Failed, Aborted, Blocked }
    pub enum Action { #[default] Abort, Retry, Resume }
    pub enum Outcome { #[default] Released, Replaced, Aborted }
    pub enum ApprovalState { #[default] Ignored, Accepted }
}

impl Phase {
    pub const ALL: [Self; 8] = {
        use Phase::*;
        [Complete, Progressing, Soaking, AwaitingApproval, Paused, Failed, Aborted, Blocked]
    };

    pub fn name(self) -> &'static str {
        match self {
            Self::Complete => "Complete",
            Self::Progressing => "Progressing",
            Self::Soaking => "Soaking",
            Self::AwaitingApproval => "AwaitingApproval",
            Self::Paused => "Paused",
            Self::Failed => "Failed",
            Self::Aborted => "Aborted",
            Self::Blocked => "Blocked",
        }
    }

    /// Whether the latest edit will not reach every cluster until something is put right.
    pub fn is_trouble(self) -> bool {
        matches!(self, Self::Failed | Self::Aborted | Self::Blocked)
    }
}

/// A number of clusters, or a percentage of a stage's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum CountOrPercent {
    Count(i64),
    Percent(String),
}

impl JsonSchema for CountOrPercent {
    fn schema_name() -> Cow<'static, str> {
        "CountOrPercent".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"x-kubernetes-int-or-string": true, "minimum": 1, "pattern": "^([1-9][0-9]?|100)%$"})
    }
}

impl CountOrPercent {
    /// A percentage is rounded down, but never to zero. None if it is neither a count nor a percentage.
    pub fn of(&self, total: usize) -> Option<usize> {
        match self {
            Self::Count(count) => usize::try_from(*count).ok().filter(|count| *count > 0),
            Self::Percent(text) => {
                let percent: usize = text.strip_suffix('%')?.parse().ok().filter(|it| (1..=100).contains(it))?;
                Some((total * percent / 100).max(1))
            }
        }
    }
}

objects! {
    pub struct StrategySpec {
        /// When a stage misses its deadline: Pause leaves every cluster as it is, and Abort restores the stable revision.
        #[serde(default)]
        pub on_failure: OnFailure,
        /// In order. A cluster is in the first that matches it, and those that match none form a last stage.
        #[serde_with(skip_apply)]
        #[schemars(length(min = 1, max = 32))]
        #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
        pub stages: Vec<StageSpec>,
    }

    pub struct StageSpec {
        /// The stage's name, unique in the strategy.
        #[schemars(length(max = 63), regex(pattern = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
        pub name: String,
        /// Its clusters. Unset means all that no earlier stage has.
        pub clusters: Option<ClusterAffinity>,
        /// How long its clusters must stay healthy before the next stage begins.
        #[schemars(range(min = 0))]
        pub soak_seconds: Option<i32>,
        /// The stage fails once it has spent this long waiting for clusters to be healthy. Unset means never.
        #[schemars(range(min = 1))]
        pub deadline_seconds: Option<i32>,
        /// How many of its clusters get the revision at a time, as a number or a percentage. Unset means all.
        pub max_concurrent: Option<CountOrPercent>,
        /// Whether the stage begins only with a RolloutApproval.
        pub approval: Option<bool>,
    }

    pub struct RolloutSpec {
        /// The template that is rolled out.
        #[schemars(extend("x-kubernetes-validations" = [{"rule": "self == oldSelf", "message": "cannot change"}]))]
        pub workload: RolloutWorkload,
        /// While true, no further cluster gets the target.
        pub paused: Option<bool>,
        /// Something to do once.
        pub request: Option<Request>,
    }

    pub struct RolloutWorkload {
        /// Its group and version.
        pub api_version: String,
        /// Its kind.
        pub kind: String,
        /// Its name.
        pub name: String,
        /// Its uid.
        pub uid: String,
    }

    pub struct Request {
        /// Any text that differs from the last request's.
        #[schemars(length(max = 64))]
        pub id: String,
        /// Abort restores the stable revision, Retry begins again from the first stage, and Resume goes on after a failure.
        pub action: Action,
        /// The request does nothing unless this is the target.
        #[schemars(length(max = 64))]
        pub revision: String,
    }

    pub struct RolloutStatus {
        /// Where the rollout stands.
        pub phase: Option<Phase>,
        /// The same, for people.
        pub message: Option<String>,
        /// The RolloutStrategy in use.
        pub strategy: Option<String>,
        /// The last revision to pass every stage. A cluster has it unless it is listed under another.
        pub stable: Option<String>,
        /// The revision that is being rolled out, or that was aborted.
        pub target: Option<String>,
        /// Counts each start from the first stage. An approval holds for one.
        pub attempt: Option<i64>,
        /// The stage that the target has reached.
        pub stage: Option<String>,
        /// The stages that it has passed.
        pub passed_stages: Vec<String>,
        /// When the stage's deadline began to run. It moves on by the time spent soaking.
        #[schemars(extend("format" = "date-time"))]
        pub waiting_since: Option<String>,
        /// The soak that is under way.
        pub soak: Option<Soak>,
        /// Why the target failed or was aborted.
        pub failure: Option<String>,
        /// How many clusters have been admitted to the latest revision, of how many.
        pub admitted: Option<String>,
        /// The stored revisions, oldest first.
        pub revisions: Vec<RevisionRecord>,
        /// The template that this status is about.
        pub observed: Option<Observed>,
        /// The id of the last request that was dealt with.
        pub handled_request: Option<String>,
        /// The span that began the rollout, if traces are on.
        pub trace_parent: Option<String>,
    }

    pub struct Observed {
        /// Its generation.
        pub generation: i64,
        /// A digest of its content, which shows the edits that a generation does not.
        pub template: String,
        /// A digest of the overrides that select it.
        pub overrides: String,
    }

    pub struct Soak {
        /// When it began.
        #[schemars(extend("format" = "date-time"))]
        pub since: String,
        /// A digest of the clusters, and of when each became healthy. The soak begins again if it changes.
        pub health: String,
    }

    pub struct RevisionRecord {
        /// A digest of the revision.
        pub name: String,
        /// When it last became the target.
        #[schemars(extend("format" = "date-time"))]
        pub seen_at: String,
        /// How its rollout ended, once it has.
        pub outcome: Option<Outcome>,
        /// The clusters that are to run it in place of the stable revision.
        pub clusters: Vec<String>,
        /// True once no pod can be left from it, so that its dependencies may go.
        pub retired: Option<bool>,
        /// The objects that it names.
        pub dependencies: Vec<DependencyRecord>,
    }

    pub struct DependencyRecord {
        /// Its group and version.
        pub api_version: String,
        /// Its kind.
        pub kind: String,
        /// Its name.
        pub name: String,
        /// A digest of its content. Unset if the hub did not propagate it.
        pub digest: Option<String>,
    }

    #[schemars(extend("x-kubernetes-validations" = [{"rule": "self == oldSelf", "message": "cannot change"}]))]
    pub struct ApprovalSpec {
        /// The FleetRollout, in this namespace.
        #[schemars(length(max = 253))]
        pub rollout: String,
        /// Its target.
        #[schemars(length(max = 64))]
        pub revision: String,
        /// The stage that may begin.
        #[schemars(length(max = 63))]
        pub stage: String,
    }

    pub struct ApprovalStatus {
        /// Whether it counted. It is judged once.
        pub state: Option<ApprovalState>,
        /// Why it did not.
        pub message: Option<String>,
        /// The FleetRollout's uid and the attempt that it was accepted for.
        pub attempt: Option<String>,
    }
}

/// Where a template's FleetRollout and its approvals are.
pub fn namespace_of(template: &ObjectKey) -> &str {
    if template.name.is_namespaced() { &template.name.namespace } else { SYSTEM_NAMESPACE }
}

/// The names that a template's FleetRollout may have, which are those of its binding.
pub fn rollout_names(template: &ObjectKey) -> impl Iterator<Item = Name> {
    binding_names(template).into_iter().map(|name| Name::new(namespace_of(template), name.name))
}

impl Rollout {
    /// Nothing propagates from the system namespace, so the rollouts there are those of cluster-scoped templates.
    pub fn template(&self) -> ObjectKey {
        let (workload, namespace) = (&self.spec.workload, self.metadata.namespace.as_str());
        let namespace = if namespace == SYSTEM_NAMESPACE { "" } else { namespace };
        ObjectKey::new(&workload.api_version, &workload.kind, Name::new(namespace, &workload.name))
    }

    /// What an approval's status names.
    pub fn attempt(&self) -> String {
        format!("{}/{}", self.metadata.uid, self.status.attempt.unwrap_or(0))
    }

    /// The dependencies of the revisions that matter still.
    pub fn dependencies(&self) -> impl Iterator<Item = ObjectKey> {
        let matters = |it: &&RevisionRecord| !it.is_retired() || self.status.target.as_ref() == Some(&it.name);
        let listed = self.status.revisions.iter().filter(matters).flat_map(|revision| &revision.dependencies);
        listed.map(|dependency| dependency.key(&self.metadata.namespace))
    }
}

impl RolloutStatus {
    pub fn revision(&self, name: &str) -> Option<&RevisionRecord> {
        self.revisions.iter().find(|revision| revision.name == name)
    }

    /// The revision that a cluster is to run. None leaves it as it is.
    pub fn revision_for(&self, cluster: &str) -> Option<&RevisionRecord> {
        let admitted = self.revisions.iter().find(|revision| revision.clusters.iter().any(|name| name == cluster));
        admitted.or_else(|| self.revision(self.stable.as_ref()?))
    }

    /// The target, unless it was aborted.
    pub fn active(&self) -> Option<&RevisionRecord> {
        self.revision(self.target.as_ref()?).filter(|target| target.outcome.is_none())
    }

    /// The trace is filled in as a status is written.
    pub fn says_the_same_as(&self, other: &Self) -> bool {
        *self == Self { trace_parent: self.trace_parent.clone(), ..other.clone() }
    }

    /// Whether the target has other content for a dependency than the stable revision.
    pub fn changes(&self, dependency: &ObjectKey) -> bool {
        let in_revision = |name: &Option<String>| self.revision(name.as_ref()?)?.dependency(dependency);
        self.target.is_some() && in_revision(&self.target) != in_revision(&self.stable)
    }

    /// The revision that the hub had when it was last looked at.
    pub fn latest(&self) -> Option<&str> {
        self.target.as_deref().or(self.stable.as_deref())
    }
}

impl RevisionRecord {
    pub fn is_retired(&self) -> bool {
        self.retired == Some(true)
    }

    pub fn dependency(&self, key: &ObjectKey) -> Option<&DependencyRecord> {
        self.dependencies.iter().find(|it| it.name == key.name.name && it.key(&key.name.namespace) == *key)
    }
}

impl DependencyRecord {
    pub fn key(&self, namespace: &str) -> ObjectKey {
        ObjectKey::new(&self.api_version, &self.kind, Name::new(namespace, &self.name))
    }
}
