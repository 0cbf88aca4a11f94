//! PropagationPolicy and ClusterPropagationPolicy.

use super::{common::LabelSelector, limits, object::Object, placement::Placement};

pub type Policy = Object<PropagationSpec>;

pub const DEFAULT_SCHEDULER: &str = "default-scheduler";

choices! {
    pub enum ActivationPreference { #[default] Lazy }
    pub enum ConflictResolution { #[default] Abort, Overwrite }
    pub enum Preemption { Always, #[default] Never }
    pub enum PurgeMode { Directly, #[default] Gracefully, Never, Immediately, Graciously }
    pub enum ClusterPurgeMode { Directly, #[default] Gracefully }
    pub enum PriorityClassSource { #[default] KubePriorityClass }
}

objects! {
    pub struct PropagationSpec {
        /// The templates that this policy may claim.
        #[serde_with(skip_apply)]
        #[schemars(length(min = 1, max = limits::SELECTORS))]
        pub resource_selectors: Vec<ResourceSelector>,
        /// Where the templates go.
        pub placement: Option<Placement>,
        /// Of the policies that match an unclaimed template, the highest gets it.
        #[serde(default)]
        pub priority: i32,
        /// Always lets this policy take templates from a policy of lower priority.
        #[serde(default)]
        pub preemption: Preemption,
        /// Lazy holds back edits to this policy until the template itself changes.
        pub activation_preference: Option<ActivationPreference>,
        /// Has no effect. Use propagateDeps.
        pub association: Option<bool>,
        /// Sends the ConfigMaps, Secrets and the like that a workload names along with it.
        pub propagate_deps: Option<bool>,
        /// Override policies that must exist before a template propagates.
        pub dependent_overrides: Vec<String>,
        /// The scheduler that picks the clusters.
        #[serde(default = "default_scheduler")]
        pub scheduler_name: String,
        /// Which workloads are scheduled first when there is a queue.
        pub schedule_priority: Option<SchedulePriority>,
        /// When and how a workload leaves a cluster where it cannot run.
        pub failover: Option<Failover>,
        /// If a member has an object of this name already: Abort leaves it alone, Overwrite takes it over.
        #[serde(default)]
        pub conflict_resolution: ConflictResolution,
        /// Pauses changes to members' copies.
        pub suspension: Option<Suspension>,
        /// Leaves the copies running, unmanaged, when they would be deleted.
        pub preserve_resources_on_deletion: Option<bool>,
    }

    pub struct ResourceSelector {
        /// The templates' group and version, such as apps/v1.
        pub api_version: String,
        /// The templates' kind.
        pub kind: String,
        /// Only templates in this namespace. A namespaced policy can name only its own.
        pub namespace: Option<String>,
        /// Only the template with this name. If set, labelSelector is not looked at.
        pub name: Option<String>,
        /// Only templates with these labels.
        pub label_selector: Option<LabelSelector>,
    }

    pub struct SchedulePriority {
        /// The kind of object that holds the priority.
        pub priority_class_source: PriorityClassSource,
        /// That object's name.
        pub priority_class_name: String,
    }

    pub struct Suspension {
        /// Pauses every cluster.
        pub dispatching: Option<bool>,
        /// Pauses some clusters.
        pub dispatching_on_clusters: Option<SuspendedClusters>,
    }

    pub struct SuspendedClusters {
        /// The clusters to pause.
        pub cluster_names: Vec<String>,
    }

    pub struct Failover {
        /// For a workload that stays unhealthy in a cluster.
        pub application: Option<ApplicationFailover>,
        /// For a cluster that fails.
        pub cluster: Option<ClusterFailover>,
    }

    pub struct ApplicationFailover {
        /// When to give up on a cluster.
        pub decision_conditions: DecisionConditions,
        /// When the old copy goes: Directly, Gracefully (once the new one is healthy) or Never.
        /// Immediately and Graciously are older spellings of the first two.
        #[serde(default)]
        pub purge_mode: PurgeMode,
        /// The longest that a graceful purge waits for the new copy.
        pub grace_period_seconds: Option<i32>,
        /// Status to carry over to the new copy.
        pub state_preservation: Option<StatePreservation>,
    }

    pub struct DecisionConditions {
        /// How long the workload may stay unhealthy.
        #[serde(default = "default_toleration_seconds")]
        pub toleration_seconds: i32,
    }

    pub struct ClusterFailover {
        /// When the old copy goes: Directly, or Gracefully (once the new one is healthy).
        #[serde(default)]
        pub purge_mode: ClusterPurgeMode,
        /// Status to carry over to the new copy.
        pub state_preservation: Option<StatePreservation>,
    }

    pub struct StatePreservation {
        /// One rule for each value to carry over.
        #[serde_with(skip_apply)]
        pub rules: Vec<StatePreservationRule>,
    }

    pub struct StatePreservationRule {
        /// The label that gets the value on the new copy.
        pub alias_label_name: String,
        /// Where the value is in the old copy's status.
        pub json_path: String,
    }
}

fn default_scheduler() -> String {
    DEFAULT_SCHEDULER.into()
}

fn default_toleration_seconds() -> i32 {
    300
}

impl ResourceSelector {
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref().filter(|name| !name.is_empty())
    }

    pub fn namespace(&self) -> Option<&str> {
        self.namespace.as_deref().filter(|namespace| !namespace.is_empty())
    }
}

impl Suspension {
    pub fn covers(&self, cluster: &str) -> bool {
        self.dispatching == Some(true)
            || self.dispatching_on_clusters.iter().flat_map(|some| &some.cluster_names).any(|name| name == cluster)
    }
}
