//! Cluster: one member of the fleet.

use std::collections::BTreeMap;

use super::{common::Condition, object::Object, quantity::Quantity};

pub type Cluster = Object<ClusterSpec, ClusterStatus>;

pub const READY: &str = "Ready";
pub const COMPLETE_API_ENABLEMENTS: &str = "CompleteAPIEnablements";
pub const COPIES_RELEASED: &str = "CopiesReleased";
pub const BUSY: &str = "Busy";
pub const PUSH: &str = "Push";
/// Keys in a cluster's credential Secret.
pub const TOKEN_KEY: &str = "token";
pub const CA_KEY: &str = "caBundle";
/// The name that the member's certificate has, if that is not the endpoint's.
pub const SERVER_NAME_KEY: &str = "tlsServerName";

choices! {
    #[derive(Hash)]
    pub enum TaintEffect { NoExecute, #[default] NoSchedule, PreferNoSchedule }
}

objects! {
    pub struct ClusterSpec {
        /// What identifies the member whatever it is called: the uid of its kube-system namespace.
        pub id: Option<String>,
        /// Push if the hub writes to the member, Pull if an agent in the member fetches its Works.
        pub sync_mode: String,
        /// The URL of the member's API server.
        pub api_endpoint: Option<String>,
        /// The hub Secret with the member's token and caBundle.
        pub secret_ref: Option<SecretReference>,
        /// The hub Secret with a token that may impersonate users in the member.
        pub impersonator_secret_ref: Option<SecretReference>,
        /// Accepts any certificate from the member.
        #[serde(rename = "insecureSkipTLSVerification")]
        pub insecure_skip_tls_verification: Option<bool>,
        /// A proxy through which to reach the member.
        #[serde(rename = "proxyURL")]
        pub proxy_url: Option<String>,
        /// Headers for that proxy.
        pub proxy_header: BTreeMap<String, String>,
        /// The cloud provider, for placement.
        pub provider: Option<String>,
        /// The region, for placement.
        pub region: Option<String>,
        /// A single zone. Prefer zones.
        pub zone: Option<String>,
        /// The zones, for placement.
        pub zones: Vec<String>,
        /// Marks that keep away the workloads that do not tolerate them.
        pub taints: Vec<Taint>,
        /// Size classes in which to count nodes by their free room.
        #[schemars(extend("default" = default_models()))]
        pub resource_models: Vec<ResourceModel>,
    }

    pub struct SecretReference {
        /// The Secret's namespace.
        pub namespace: String,
        /// The Secret's name.
        pub name: String,
    }

    #[derive(Hash)]
    pub struct Taint {
        /// The taint's name.
        pub key: String,
        /// Its value.
        pub value: Option<String>,
        /// NoSchedule keeps new workloads away. NoExecute also drives out those that are there.
        pub effect: TaintEffect,
        /// When it was added.
        #[schemars(extend("format" = "date-time"))]
        pub time_added: Option<String>,
    }

    pub struct ResourceModel {
        /// The class's number.
        pub grade: i64,
        /// The free room of a node in this class.
        #[serde_with(skip_apply)]
        pub ranges: Vec<ResourceRange>,
    }

    pub struct ResourceRange {
        /// The resource.
        pub name: String,
        /// The lower bound, included.
        pub min: Quantity,
        /// The upper bound, excluded.
        pub max: Quantity,
    }

    pub struct ClusterStatus {
        /// The member's Kubernetes version.
        pub kubernetes_version: Option<String>,
        /// The kinds that the member serves.
        pub api_enablements: Vec<ApiEnablement>,
        /// Ready and CompleteAPIEnablements, and while they hold, Busy and CopiesReleased.
        pub conditions: Vec<Condition>,
        /// The member's nodes, counted.
        pub node_summary: Option<NodeSummary>,
        /// The member's resources, summed.
        pub resource_summary: Option<ResourceSummary>,
        /// Actions that a remedy asks for.
        pub remedy_actions: Vec<String>,
    }

    pub struct ApiEnablement {
        /// An API group and version.
        pub group_version: String,
        /// Its kinds.
        pub resources: Vec<ApiResource>,
    }

    pub struct ApiResource {
        /// The kind's plural name.
        pub name: String,
        /// The kind.
        pub kind: String,
    }

    pub struct NodeSummary {
        /// All nodes.
        pub total_num: Option<i32>,
        /// Those that are Ready.
        pub ready_num: Option<i32>,
    }

    pub struct ResourceSummary {
        /// What the nodes offer to pods.
        pub allocatable: BTreeMap<String, Quantity>,
        /// What pods that wait for a node request.
        pub allocating: BTreeMap<String, Quantity>,
        /// What pods on nodes request.
        pub allocated: BTreeMap<String, Quantity>,
        /// Nodes counted by resourceModels.
        pub allocatable_modelings: Vec<GradeCount>,
    }

    pub struct GradeCount {
        /// The class's number.
        pub grade: i64,
        /// The nodes in it.
        pub count: i64,
    }
}

/// Karmada's nine grades.
pub fn default_models() -> Vec<ResourceModel> {
    const CORES_AND_GIB: [[u32; 2]; 9] =
        [[0, 0], [1, 4], [2, 16], [4, 32], [8, 64], [16, 128], [32, 256], [64, 512], [128, 1024]];
    let range = |grade: usize, (index, name, unit): (usize, &str, i128)| {
        let bound = |grade: usize| CORES_AND_GIB.get(grade).map_or(i64::MAX.into(), |it| i128::from(it[index]) * unit);
        let [min, max] = [grade, grade + 1].map(|grade| Quantity::from_millis(name, 1000 * bound(grade)));
        ResourceRange { name: name.into(), min, max }
    };
    let ranges = |grade| [(0, "cpu", 1), (1, "memory", 1 << 30)].map(|resource| range(grade, resource)).into();
    (0..CORES_AND_GIB.len()).map(|grade| ResourceModel { grade: grade as i64, ranges: ranges(grade) }).collect()
}

impl Cluster {
    /// It was looked at and found wanting, which is not so of one that has only just joined.
    pub fn is_lost(&self) -> bool {
        Condition::find(&self.status.conditions, READY).is_some_and(|ready| !ready.holds())
    }

    pub fn is_ready(&self) -> bool {
        Condition::find(&self.status.conditions, READY).is_some_and(Condition::holds)
    }
}
