//! Kinds for running a fleet: WorkloadRebalancer, ClusterTaintPolicy and FederatedResourceQuota.

use std::collections::BTreeMap;

use super::{
    object::{Name, Object, ObjectKey},
    placement::ClusterAffinity,
    quantity::Quantity,
};

pub type Rebalancer = Object<RebalancerSpec, RebalancerStatus>;
pub type TaintPolicy = Object<TaintPolicySpec>;
pub type Quota = Object<QuotaSpec, QuotaStatus>;

objects! {
    pub struct RebalancerSpec {
        /// The workloads to place afresh.
        #[serde_with(skip_apply)]
        #[schemars(length(min = 1))]
        pub workloads: Vec<WorkloadReference>,
        /// How long to keep this object once it has finished. Unset means forever.
        pub ttl_seconds_after_finished: Option<i32>,
    }

    pub struct WorkloadReference {
        /// Its group and version.
        pub api_version: String,
        /// Its kind.
        pub kind: String,
        /// Its name.
        pub name: String,
        /// Its namespace, if it has one.
        pub namespace: Option<String>,
    }

    pub struct RebalancerStatus {
        /// The outcome for each workload.
        pub observed_workloads: Vec<RebalanceOutcome>,
        /// The generation that this status is about.
        pub observed_generation: Option<i64>,
        /// When the last workload was done.
        #[schemars(extend("format" = "date-time"))]
        pub finish_time: Option<String>,
    }

    pub struct RebalanceOutcome {
        /// The workload.
        pub workload: WorkloadReference,
        /// Successful or Failed.
        pub result: Option<String>,
        /// Why it failed.
        pub reason: Option<String>,
    }

    pub struct TaintPolicySpec {
        /// The clusters to look at. Unset means all.
        pub target_clusters: Option<ClusterAffinity>,
        /// The taints are added when all of these hold.
        pub add_on_conditions: Vec<ConditionTest>,
        /// The taints are removed when all of these hold.
        pub remove_on_conditions: Vec<ConditionTest>,
        /// The taints.
        #[serde_with(skip_apply)]
        #[schemars(length(min = 1))]
        pub taints: Vec<TaintTemplate>,
    }

    pub struct ConditionTest {
        /// The cluster condition to test.
        pub condition_type: String,
        /// In or NotIn.
        pub operator: String,
        /// The statuses to compare with.
        #[serde_with(skip_apply)]
        pub status_values: Vec<String>,
    }

    pub struct TaintTemplate {
        /// The taint's name.
        pub key: String,
        /// Its effect.
        pub effect: String,
        /// Its value.
        pub value: Option<String>,
    }

    pub struct QuotaSpec {
        /// The namespace's limits across the fleet.
        #[serde_with(skip_apply)]
        pub overall: BTreeMap<String, Quantity>,
        /// Its limits in single clusters.
        pub static_assignments: Vec<QuotaAssignment>,
    }

    pub struct QuotaAssignment {
        /// The cluster.
        pub cluster_name: String,
        /// The limits there.
        #[serde_with(skip_apply)]
        pub hard: BTreeMap<String, Quantity>,
    }

    pub struct QuotaStatus {
        /// The limits in force across the fleet.
        pub overall: BTreeMap<String, Quantity>,
        /// What is in use across the fleet.
        pub overall_used: BTreeMap<String, Quantity>,
        /// The same for each cluster.
        pub aggregated_status: Vec<ClusterQuotaStatus>,
    }

    pub struct ClusterQuotaStatus {
        /// The cluster.
        pub cluster_name: String,
        /// The limits in force there.
        pub hard: BTreeMap<String, Quantity>,
        /// What is in use there.
        pub used: BTreeMap<String, Quantity>,
    }
}

impl WorkloadReference {
    pub fn key(&self) -> ObjectKey {
        ObjectKey::new(&self.api_version, &self.kind, Name::new(self.namespace.clone().unwrap_or_default(), &self.name))
    }
}
