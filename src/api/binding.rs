//! ResourceBinding and ClusterResourceBinding.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    common::{AnyObject, Condition, Health, Requirement, Toleration},
    object::{Name, Object, ObjectKey},
    placement::Placement,
    policy::{ConflictResolution, Failover, PurgeMode, Suspension},
    quantity::Quantity,
};

pub type Binding = Object<BindingSpec, BindingStatus>;

pub const SCHEDULED: &str = "Scheduled";
pub const FULLY_APPLIED: &str = "FullyApplied";
/// There, and True, only while a move waits.
pub const MOVE_HELD: &str = "MoveHeld";
/// There, and True, only while a fault keeps edits from the copies.
pub const FROZEN: &str = "Frozen";
/// There, and True, only while the policy asks for something that the workload does not get.
pub const POLICY_UNMET: &str = "PolicyUnmet";
/// Fairlead's own. It names the clusters whose copies have drift that stays.
pub const DRIFTED: &str = super::work::DRIFTED;

objects! {
    pub struct BindingSpec {
        /// The template.
        pub resource: TemplateReference,
        /// The template's replica count.
        pub replicas: Option<i32>,
        /// What one replica needs.
        pub replica_requirements: Option<ReplicaRequirements>,
        /// The parts of a workload that has several pod templates.
        pub components: Vec<Component>,
        /// The scheduler's result.
        pub clusters: Vec<TargetCluster>,
        /// The policy's placement.
        pub placement: Option<Placement>,
        /// Clusters that the workload is leaving.
        pub graceful_eviction_tasks: Vec<EvictionTask>,
        /// The workloads that depend on this template, and where they are.
        pub required_by: Vec<BindingSnapshot>,
        /// Whether the template's dependencies follow it.
        pub propagate_deps: Option<bool>,
        /// The scheduler that fills in clusters.
        pub scheduler_name: Option<String>,
        /// The binding's rank in the scheduler's queue.
        pub schedule_priority: Option<BindingPriority>,
        /// The policy's failover rules.
        pub failover: Option<Failover>,
        /// If a member has an object of this name already: Abort leaves it alone, Overwrite takes it over.
        #[serde(default)]
        pub conflict_resolution: ConflictResolution,
        /// A time after lastScheduledTime asks for a fresh placement.
        #[schemars(extend("format" = "date-time"))]
        pub reschedule_triggered_at: Option<String>,
        /// Pauses scheduling, or changes to members' copies.
        pub suspension: Option<BindingSuspension>,
        /// Leaves the copies running, unmanaged, when they would be deleted.
        pub preserve_resources_on_deletion: Option<bool>,
        /// The workload affinity groups that the template is in.
        pub workload_affinity_groups: Option<AffinityGroups>,
    }

    pub struct TemplateReference {
        /// Its group and version.
        pub api_version: String,
        /// Its kind.
        pub kind: String,
        /// Its namespace, if it has one.
        pub namespace: Option<String>,
        /// Its name.
        pub name: String,
        /// Its uid.
        pub uid: Option<String>,
        /// Its resourceVersion when this spec last changed.
        pub resource_version: Option<String>,
    }

    pub struct TargetCluster {
        /// The cluster.
        pub name: String,
        /// Its share of the replicas.
        pub replicas: Option<i32>,
    }

    pub struct PodRequirements {
        /// The nodes that a replica can run on.
        pub node_claim: Option<NodeClaim>,
        /// The resources that a replica requests.
        pub resource_request: BTreeMap<String, Quantity>,
        /// A replica's PriorityClass.
        pub priority_class_name: Option<String>,
    }

    pub struct ReplicaRequirements {
        #[serde(flatten)]
        pub pod: PodRequirements,
        /// The namespace whose quota the replicas count against.
        pub namespace: Option<String>,
    }

    pub struct NodeClaim {
        /// The pod's required node affinity.
        pub hard_node_affinity: Option<NodeSelector>,
        /// The pod's node selector.
        pub node_selector: BTreeMap<String, String>,
        /// The pod's tolerations.
        pub tolerations: Vec<Toleration>,
    }

    pub struct NodeSelector {
        /// A node must pass one of these.
        #[serde_with(skip_apply)]
        pub node_selector_terms: Vec<NodeSelectorTerm>,
    }

    pub struct NodeSelectorTerm {
        /// Tests of the node's labels.
        pub match_expressions: Vec<Requirement>,
        /// Tests of the node's fields.
        pub match_fields: Vec<Requirement>,
    }

    pub struct Component {
        /// The part's name.
        #[schemars(length(max = 32))]
        pub name: String,
        /// Its replica count.
        pub replicas: i32,
        /// What one of its replicas needs.
        pub replica_requirements: Option<PodRequirements>,
    }

    pub struct EvictionTask {
        /// The cluster being left.
        pub from_cluster: String,
        /// When the old copy goes.
        pub purge_mode: Option<PurgeMode>,
        /// The replicas that it had.
        pub replicas: Option<i32>,
        /// Why, as one word for programs.
        #[schemars(length(max = 32))]
        pub reason: String,
        /// Why, for people.
        #[schemars(length(max = 1024))]
        pub message: Option<String>,
        /// Who started the eviction.
        pub producer: String,
        /// The longest to wait for the new copy.
        pub grace_period_seconds: Option<i32>,
        /// While true, the old copy stays.
        pub suppress_deletion: Option<bool>,
        /// Labels to put on the new copy, taken from the old one's status.
        pub preserved_label_state: BTreeMap<String, String>,
        /// When the eviction began.
        #[schemars(extend("format" = "date-time"))]
        pub creation_timestamp: Option<String>,
        /// Where the workload was until then.
        pub clusters_before_failover: Vec<String>,
    }

    pub struct BindingSnapshot {
        /// The other binding's namespace, if it has one.
        pub namespace: Option<String>,
        /// The other binding's name.
        pub name: String,
        /// Where it is placed.
        pub clusters: Vec<TargetCluster>,
    }

    pub struct BindingPriority {
        /// Higher goes first.
        #[serde(default)]
        pub priority: i32,
    }

    pub struct BindingSuspension {
        #[serde(flatten)]
        pub dispatch: Suspension,
        /// While true, the binding is not scheduled. For queueing systems.
        pub scheduling: Option<bool>,
    }

    pub struct AffinityGroups {
        /// The group to stay with, as key=value.
        pub affinity_group: Option<String>,
        /// The group to stay away from, as key=value.
        pub anti_affinity_group: Option<String>,
    }

    pub struct BindingStatus {
        /// The generation that the scheduler last looked at.
        pub scheduler_observed_generation: Option<i64>,
        /// The group of clusterAffinities that is in use.
        pub scheduler_observing_affinity_name: Option<String>,
        /// When the binding was last scheduled.
        #[schemars(extend("format" = "date-time"))]
        pub last_scheduled_time: Option<String>,
        /// Scheduled, FullyApplied, MoveHeld while a move waits, Frozen while a fault holds edits back, and PolicyUnmet.
        pub conditions: Vec<Condition>,
        /// The state of each cluster's copy.
        pub aggregated_status: Vec<CopyStatus>,
    }

    pub struct CopyStatus {
        /// The cluster.
        pub cluster_name: String,
        /// The status that the copy reports.
        pub status: Option<AnyObject>,
        /// Whether the copy was written.
        pub applied: Option<bool>,
        /// Why it was not.
        pub applied_message: Option<String>,
        /// Whether the copy is working.
        pub health: Option<Health>,
    }
}

impl Binding {
    /// The template, always in the binding's own namespace: a binding reaches no further.
    pub fn template(&self) -> ObjectKey {
        let TemplateReference { api_version, kind, name, .. } = &self.spec.resource;
        ObjectKey::new(api_version, kind, Name::new(&self.metadata.namespace, name))
    }

    pub fn template_uid(&self) -> &str {
        self.spec.resource.uid.as_deref().unwrap_or_default()
    }
}

impl EvictionTask {
    pub fn is_direct(&self) -> bool {
        matches!(self.purge_mode, Some(PurgeMode::Directly | PurgeMode::Immediately))
    }
}

impl BindingSpec {
    pub fn targets(&self, cluster: &str) -> bool {
        self.clusters.iter().any(|target| target.name == cluster)
    }

    /// The clusters that should have a copy: its own, and those of the workloads that depend on it.
    pub fn destinations(&self) -> BTreeSet<&str> {
        self.clusters.iter().map(|target| target.name.as_str()).chain(self.required_in()).collect()
    }

    pub fn required_in(&self) -> BTreeSet<&str> {
        self.required_by.iter().flat_map(|parent| &parent.clusters).map(|target| target.name.as_str()).collect()
    }

    /// Whether its clusters share one count of replicas.
    pub fn is_divided(&self) -> bool {
        self.replicas.is_some() && self.asks_to_divide()
    }

    /// Whether its policy divides replicas, though it may have no count.
    pub fn asks_to_divide(&self) -> bool {
        self.placement.as_ref().is_some_and(|placement| placement.division().is_some())
    }

    pub fn is_leaving(&self, cluster: &str) -> bool {
        self.graceful_eviction_tasks.iter().any(|task| task.from_cluster == cluster)
    }

    pub fn suspends_dispatch_to(&self, cluster: &str) -> bool {
        self.suspension.as_ref().is_some_and(|suspension| suspension.dispatch.covers(cluster))
    }
}
