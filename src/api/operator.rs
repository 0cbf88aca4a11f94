//! The operator's kinds: Fairlead, and its child for each role. They live where the pods run, not on the hub.

use std::collections::BTreeMap;

use super::{
    common::{AnyObject, Condition, Toleration},
    quantity::Quantity,
    resource::Resource,
};

const VERSION: &str = "operator.fairlead.dev/v1alpha1";
pub static FAIRLEADS: Resource = Resource::namespaced(VERSION, "Fairlead", "fairleads");
pub static APIS: Resource = Resource::namespaced(VERSION, "FairleadAPI", "fairleadapis");
pub static ENGINES: Resource = Resource::namespaced(VERSION, "FairleadDecisionEngine", "fairleaddecisionengines");
pub static APPLIERS: Resource = Resource::namespaced(VERSION, "FairleadApplier", "fairleadappliers");

pub const READY: &str = "Ready";

objects! {
    pub struct FairleadSpec {
        /// A Secret whose key `kubeconfig` makes one an administrator of the hub. Only the install Job mounts it.
        #[schemars(length(min = 1, max = 253))]
        pub hub_kubeconfig_secret: String,
        #[serde(flatten)]
        pub program: Program,
        #[serde(flatten)]
        pub hosting: Hosting,
        /// The role that serves the fleet page.
        #[serde(default)]
        pub api: RoleTemplate<ApiTuning>,
        /// The role that places workloads.
        #[serde(default)]
        pub decision_engine: RoleTemplate<EngineTuning>,
        /// The role that writes to members.
        #[serde(default)]
        pub applier: RoleTemplate<ApplierTuning>,
    }

    pub struct RoleTemplate<Tuning> {
        /// Handed to the role's own resource only when it changes, so that scaling that resource sticks.
        #[schemars(range(min = 0))]
        pub replicas: Option<i32>,
        #[serde(flatten)]
        pub hosting: Hosting,
        #[serde(flatten)]
        pub tuning: Tuning,
    }

    pub struct RoleSpec<Tuning> {
        /// How many pods play the role.
        #[serde(default = "default_replicas")]
        #[schemars(range(min = 0))]
        pub replicas: i32,
        /// A Secret that `fairlead install --credentials` fills for this role.
        #[schemars(length(min = 1, max = 253))]
        pub credentials_secret: String,
        #[serde(flatten)]
        pub program: Program,
        #[serde(flatten)]
        pub hosting: Hosting,
        #[serde(flatten)]
        pub tuning: Tuning,
    }

    pub struct Program {
        /// The Fairlead image, with its tag or digest.
        #[schemars(length(min = 1))]
        pub image: String,
        /// The names of Secrets for pulling it.
        pub image_pull_secrets: Vec<String>,
        /// More flags for `fairlead run`.
        pub args: Vec<String>,
        /// Environment variables for `fairlead run`, as in a container.
        pub env: Vec<AnyObject>,
    }

    pub struct Hosting {
        /// Each pod's requests and limits. A role that has none takes its Fairlead's.
        pub resources: Option<Requirements>,
        /// Labels that the pods' nodes must have. A role that has none takes its Fairlead's.
        pub node_selector: Option<BTreeMap<String, String>>,
        /// The pods' tolerations. A role that has none takes its Fairlead's.
        pub tolerations: Option<Vec<Toleration>>,
        /// The pods' PriorityClass. A role that has none takes its Fairlead's.
        pub priority_class_name: Option<String>,
    }

    pub struct Requirements {
        /// What is set aside, by resource name.
        pub requests: BTreeMap<String, Quantity>,
        /// The most that may be used, by resource name.
        pub limits: BTreeMap<String, Quantity>,
    }

    pub struct ApiTuning {
        /// Where the fleet page links a trace to, with {} for its id.
        #[schemars(regex(pattern = r"^https?://.*\{\}"))]
        pub trace_url: Option<String>,
    }

    pub struct EngineTuning {
        /// Templates in flight in each pod.
        #[schemars(range(min = 1, max = 65535))]
        pub concurrent_template_syncs: Option<i32>,
        /// APIs that never propagate, such as batch or apps/v1/DaemonSet.
        pub skipped_apis: Vec<String>,
        /// Patterns for whole names of namespaces from which nothing propagates. None means kube-.*.
        pub skipped_namespaces: Vec<String>,
    }

    pub struct ApplierTuning {
        /// Works in flight for each member.
        #[schemars(range(min = 1, max = 65535))]
        pub concurrent_work_syncs: Option<i32>,
        /// Requests a second to each member.
        #[schemars(range(min = 1, max = 1_000_000))]
        pub cluster_api_qps: Option<i32>,
    }

    pub struct FairleadStatus {
        /// The generation that the conditions are about.
        pub observed_generation: Option<i64>,
        /// Reconciled, Installed, APIReady, DecisionEngineReady, ApplierReady, and Ready, which repeats one that fails.
        pub conditions: Vec<Condition>,
    }

    pub struct RoleStatus {
        /// The generation that the conditions are about.
        pub observed_generation: Option<i64>,
        /// Reconciled, Available, and Ready, which repeats one that fails.
        pub conditions: Vec<Condition>,
        /// How many pods there are.
        pub replicas: Option<i32>,
        /// How many of them are ready.
        pub ready_replicas: Option<i32>,
        /// The pods' label selector, for autoscalers.
        pub selector: Option<String>,
    }
}

pub fn default_replicas() -> i32 {
    3
}

#[cfg(test)]
mod tests {
    use schemars::JsonSchema;
    use serde_json::{Value, json};

    use super::*;
    use crate::api::crd::{WithStatus, define};

    fn definition<Root: JsonSchema>(resource: &'static Resource, about: &str, longest: u8, counts: &[Value]) -> Value {
        let path = ".status.conditions[?(@.type==\"Ready\")]";
        let ready = |name, field| json!({"name": name, "type": "string", "jsonPath": format!("{path}.{field}")});
        let age = json!({"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"});
        let columns = [counts, &[ready("Ready", "status"), ready("Reason", "reason"), age]].concat();
        let (_, mut crd) = define::<Root>(resource, about, None, &columns);
        crd["apiVersion"] = "apiextensions.k8s.io/v1".into();
        crd["kind"] = "CustomResourceDefinition".into();
        // A category named "fairlead" would hide the kind of that name from kubectl.
        crd["spec"]["names"]["categories"] = json!(["fairlead-operator"]);
        // Services and labels are named after it.
        crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["x-kubernetes-validations"] = json!([{
            "rule": format!("self.metadata.name.matches('^[a-z][-a-z0-9]*$') && size(self.metadata.name) <= {longest}"),
            "message": format!(
                "metadata.name must begin with a letter, and have no dot and at most {longest} characters"
            ),
        }]);
        crd
    }

    fn of_role<Tuning: JsonSchema>(resource: &'static Resource, about: &str) -> Value {
        let count = |name, path| json!({"name": name, "type": "integer", "jsonPath": path});
        let counts = [count("Desired", ".spec.replicas"), count("Serving", ".status.readyReplicas")];
        let mut crd = definition::<WithStatus<RoleSpec<Tuning>, RoleStatus>>(resource, about, 63, &counts);
        crd["spec"]["versions"][0]["subresources"]["scale"] = json!({
            "specReplicasPath": ".spec.replicas",
            "statusReplicasPath": ".status.replicas",
            "labelSelectorPath": ".status.selector",
        });
        crd
    }

    #[test]
    fn the_chart_has_the_crds_of_these_types() {
        let crds = [
            definition::<WithStatus<FairleadSpec, FairleadStatus>>(
                &FAIRLEADS,
                "Fairlead, running for one hub.",
                40,
                &[],
            ),
            of_role::<ApiTuning>(&APIS, "The pods that serve the fleet page."),
            of_role::<EngineTuning>(&ENGINES, "The pods that place workloads."),
            of_role::<ApplierTuning>(&APPLIERS, "The pods that write to members."),
        ];
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/charts/fairlead-operator/crds/operator.yaml");
        let how = "Made from src/api/operator.rs by: WRITE_CRDS=1 cargo test --lib the_chart_has_the_crds";
        if std::env::var_os("WRITE_CRDS").is_some() {
            std::fs::write(path, format!("# {how}\n{}", serde_saphyr::to_string_multiple(&crds).unwrap())).unwrap();
        }
        let stored: Vec<Value> = serde_saphyr::from_multiple(&std::fs::read_to_string(path).unwrap()).unwrap();
        assert!(stored == crds, "{path} is out of date. {how}");
    }
}
