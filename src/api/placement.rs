//! Where a workload may go, and how its replicas are shared out.

use super::common::{LabelSelector, Requirement, Toleration};

choices! {
    pub enum ReplicaSchedulingType { Duplicated, #[default] Divided }
    pub enum DivisionPreference { Aggregated, #[default] Weighted }
    pub enum DynamicWeight { #[default] AvailableReplicas }
    #[serde(rename_all = "lowercase")]
    pub enum SpreadField { #[default] Cluster, Region, Zone, Provider }
}

objects! {
    pub struct Placement {
        /// The clusters that may be used. Unset means all of them.
        pub cluster_affinity: Option<ClusterAffinity>,
        /// Groups of clusters to try in order, instead of clusterAffinity.
        pub cluster_affinities: Vec<AffinityTerm>,
        /// The cluster taints that do not keep this workload away.
        pub cluster_tolerations: Vec<Toleration>,
        /// Bounds on how many clusters, zones, regions or providers are used.
        pub spread_constraints: Vec<SpreadConstraint>,
        /// How replicas are shared out. Unset gives every cluster the full count.
        pub replica_scheduling: Option<ReplicaScheduling>,
        /// Keeps workloads with a common label together, or apart.
        pub workload_affinity: Option<WorkloadAffinity>,
    }

    pub struct ClusterAffinity {
        /// Only clusters with these labels.
        pub label_selector: Option<LabelSelector>,
        /// Only clusters with this provider, region or zone.
        pub field_selector: Option<FieldSelector>,
        /// Only these clusters.
        pub cluster_names: Vec<String>,
        /// Never these clusters.
        pub exclude: Vec<String>,
    }

    pub struct FieldSelector {
        /// Tests of provider, region or zone, with In or NotIn. All must pass.
        pub match_expressions: Vec<Requirement>,
    }

    pub struct NamedAffinity {
        /// The group's name, unique in the policy.
        #[schemars(length(max = 32))]
        pub affinity_name: String,
        #[serde(flatten)]
        pub affinity: ClusterAffinity,
    }

    pub struct AffinityTerm {
        #[serde(flatten)]
        pub group: NamedAffinity,
        /// Groups that take, in order, the replicas for which this one has no room.
        pub overflow_affinities: Vec<NamedAffinity>,
    }

    pub struct SpreadConstraint {
        /// The cluster field whose values form the groups.
        pub spread_by_field: Option<SpreadField>,
        /// The cluster label whose values form the groups.
        pub spread_by_label: Option<String>,
        /// The fewest groups to use.
        pub min_groups: Option<i64>,
        /// The most groups to use.
        pub max_groups: Option<i64>,
    }

    pub struct ReplicaScheduling {
        /// Duplicated runs the full count in every cluster. Divided shares it out.
        #[serde(default)]
        pub replica_scheduling_type: ReplicaSchedulingType,
        /// Weighted (the default) shares by weight. Aggregated fills as few clusters as it can.
        pub replica_division_preference: Option<DivisionPreference>,
        /// The weights. Unset weighs all clusters alike.
        pub weight_preference: Option<WeightPreference>,
    }

    pub struct WeightPreference {
        /// Fixed weights. A cluster gets the highest that matches it, and no replicas if none does.
        pub static_weight_list: Vec<StaticWeight>,
        /// Weighs clusters by their free room instead.
        pub dynamic_weight: Option<DynamicWeight>,
    }

    pub struct StaticWeight {
        /// The clusters that get this weight, each.
        pub target_cluster: ClusterAffinity,
        /// Their share, relative to the others.
        #[schemars(range(min = 1))]
        pub weight: i64,
    }

    pub struct WorkloadAffinity {
        /// Places a group's workloads in the same clusters.
        pub affinity: Option<WorkloadGroup>,
        /// Places a group's workloads in different clusters.
        pub anti_affinity: Option<WorkloadGroup>,
    }

    pub struct WorkloadGroup {
        /// Templates with the same value of this label form a group.
        pub group_by_label_key: String,
    }
}

impl SpreadConstraint {
    pub fn is_by_cluster(&self) -> bool {
        self.spread_by_label.as_ref().is_none_or(String::is_empty)
            && self.spread_by_field.unwrap_or_default() == SpreadField::Cluster
    }
}

impl Placement {
    /// Every group of clusters that it may use. None means all clusters.
    pub fn affinities(&self) -> Vec<&ClusterAffinity> {
        let named = self
            .cluster_affinities
            .iter()
            .flat_map(|term| std::iter::once(&term.group).chain(&term.overflow_affinities));
        named.map(|named| &named.affinity).chain(&self.cluster_affinity).collect()
    }

    /// The division rules, unless replicas are duplicated.
    pub fn division(&self) -> Option<&ReplicaScheduling> {
        self.replica_scheduling.as_ref().filter(|rules| rules.replica_scheduling_type == ReplicaSchedulingType::Divided)
    }

    /// Fills in the defaults that depend on other fields, which a CRD cannot express.
    pub fn defaulted(mut self) -> Self {
        if let Some(rules) = &mut self.replica_scheduling
            && rules.replica_scheduling_type == ReplicaSchedulingType::Divided
        {
            rules.replica_division_preference.get_or_insert_default();
        }
        for constraint in &mut self.spread_constraints {
            if constraint.spread_by_label.is_none() {
                constraint.spread_by_field.get_or_insert_default();
            }
            constraint.min_groups = constraint.min_groups.filter(|groups| *groups != 0).or(Some(1));
        }
        self
    }
}
