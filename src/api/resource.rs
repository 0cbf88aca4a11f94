//! Where an API server keeps each kind.

use std::borrow::Cow;

use super::object::{Name, ObjectKey, split_api_version};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Resource {
    pub api_version: Cow<'static, str>,
    pub kind: Cow<'static, str>,
    pub plural: Cow<'static, str>,
    pub namespaced: bool,
}

impl Resource {
    pub const fn global(api_version: &'static str, kind: &'static str, plural: &'static str) -> Self {
        Self::fixed(api_version, kind, plural, false)
    }

    pub const fn namespaced(api_version: &'static str, kind: &'static str, plural: &'static str) -> Self {
        Self::fixed(api_version, kind, plural, true)
    }

    const fn fixed(api_version: &'static str, kind: &'static str, plural: &'static str, namespaced: bool) -> Self {
        let (api_version, kind, plural) = (Cow::Borrowed(api_version), Cow::Borrowed(kind), Cow::Borrowed(plural));
        Self { api_version, kind, plural, namespaced }
    }

    pub fn group(&self) -> &str {
        split_api_version(&self.api_version).0
    }

    pub fn version(&self) -> &str {
        split_api_version(&self.api_version).1
    }

    pub fn key(&self, name: Name) -> ObjectKey {
        ObjectKey::new(&self.api_version, &self.kind, name)
    }
}

/// The namespaced and the cluster-scoped form of one thing. An object's name says which it is.
#[derive(Clone, Copy, Debug, Default)]
pub struct Scoped<T> {
    pub namespaced: T,
    pub cluster: T,
}

impl<T> Scoped<T> {
    pub fn of(&self, name: &Name) -> &T {
        if name.is_namespaced() { &self.namespaced } else { &self.cluster }
    }

    pub fn both(&self) -> [&T; 2] {
        [&self.namespaced, &self.cluster]
    }

    pub fn map<U>(&self, mut f: impl FnMut(&T) -> U) -> Scoped<U> {
        Scoped { namespaced: f(&self.namespaced), cluster: f(&self.cluster) }
    }
}

const POLICY: &str = "policy.karmada.io/v1alpha1";
const AUTOSCALING: &str = "autoscaling.karmada.io/v1alpha1";
const CONFIG: &str = "config.karmada.io/v1alpha1";
const ADMISSION: &str = "admissionregistration.k8s.io/v1";
const OWN: &str = "fairlead.dev/v1alpha1";
const RBAC: &str = "rbac.authorization.k8s.io/v1";

pub static POLICIES: Scoped<Resource> = Scoped {
    namespaced: Resource::namespaced(POLICY, "PropagationPolicy", "propagationpolicies"),
    cluster: Resource::global(POLICY, "ClusterPropagationPolicy", "clusterpropagationpolicies"),
};
pub static OVERRIDES: Scoped<Resource> = Scoped {
    namespaced: Resource::namespaced(POLICY, "OverridePolicy", "overridepolicies"),
    cluster: Resource::global(POLICY, "ClusterOverridePolicy", "clusteroverridepolicies"),
};
pub static BINDINGS: Scoped<Resource> = Scoped {
    namespaced: Resource::namespaced("work.karmada.io/v1alpha2", "ResourceBinding", "resourcebindings"),
    cluster: Resource::global("work.karmada.io/v1alpha2", "ClusterResourceBinding", "clusterresourcebindings"),
};
pub static WORKS: Resource = Resource::namespaced("work.karmada.io/v1alpha1", "Work", "works");
pub static CLUSTERS: Resource = Resource::global("cluster.karmada.io/v1alpha1", "Cluster", "clusters");
pub static TAINT_POLICIES: Resource = Resource::global(POLICY, "ClusterTaintPolicy", "clustertaintpolicies");
pub static QUOTAS: Resource = Resource::namespaced(POLICY, "FederatedResourceQuota", "federatedresourcequotas");
pub static REBALANCERS: Resource =
    Resource::global("apps.karmada.io/v1alpha1", "WorkloadRebalancer", "workloadrebalancers");
pub static CUSTOMIZATIONS: Resource =
    Resource::global(CONFIG, "ResourceInterpreterCustomization", "resourceinterpretercustomizations");
pub static INTERPRETER_WEBHOOKS: Resource =
    Resource::global(CONFIG, "ResourceInterpreterWebhookConfiguration", "resourceinterpreterwebhookconfigurations");
pub static AUTOSCALERS: Resource = Resource::namespaced(AUTOSCALING, "FederatedHPA", "federatedhpas");
pub static CRON_AUTOSCALERS: Resource = Resource::namespaced(AUTOSCALING, "CronFederatedHPA", "cronfederatedhpas");
pub static METRIC_REPORTS: Resource = Resource::namespaced(OWN, "MetricReport", "metricreports");
pub static CAPACITIES: Resource = Resource::namespaced(OWN, "ClusterCapacity", "clustercapacities");
pub static PROFILES: Resource = Resource::global(OWN, "SchedulingProfile", "schedulingprofiles");
pub static CLUSTER_SCORES: Resource = Resource::global(OWN, "ClusterScore", "clusterscores");
pub static STRATEGIES: Resource = Resource::global(OWN, "RolloutStrategy", "rolloutstrategies");
pub static ROLLOUTS: Resource = Resource::namespaced(OWN, "FleetRollout", "fleetrollouts");
pub static QUERIES: Resource = Resource::namespaced(OWN, "FleetQuery", "fleetqueries");
pub static APPROVALS: Resource = Resource::namespaced(OWN, "RolloutApproval", "rolloutapprovals");

pub static PRIORITY_CLASSES: Resource = Resource::global("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses");
pub static NAMESPACES: Resource = Resource::global("v1", "Namespace", "namespaces");
pub static NODES: Resource = Resource::global("v1", "Node", "nodes");
pub static PODS: Resource = Resource::namespaced("v1", "Pod", "pods");
pub static CLAIMS: Resource = Resource::namespaced("v1", "PersistentVolumeClaim", "persistentvolumeclaims");
pub static SECRETS: Resource = Resource::namespaced("v1", "Secret", "secrets");
pub static EVENTS: Resource = Resource::namespaced("v1", "Event", "events");
pub static SERVICE_ACCOUNTS: Resource = Resource::namespaced("v1", "ServiceAccount", "serviceaccounts");
pub static DEPLOYMENTS: Resource = Resource::namespaced("apps/v1", "Deployment", "deployments");
pub static REPLICA_SETS: Resource = Resource::namespaced("apps/v1", "ReplicaSet", "replicasets");
pub static STATEFUL_SETS: Resource = Resource::namespaced("apps/v1", "StatefulSet", "statefulsets");
pub static HPAS: Resource =
    Resource::namespaced("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers");
pub static POD_METRICS: Resource = Resource::namespaced("metrics.k8s.io/v1beta1", "PodMetrics", "pods");
pub static LEASES: Resource = Resource::namespaced("coordination.k8s.io/v1", "Lease", "leases");
pub static ACCESS_REVIEWS: Resource =
    Resource::global("authorization.k8s.io/v1", "SelfSubjectAccessReview", "selfsubjectaccessreviews");
pub static CLUSTER_ROLES: Resource = Resource::global(RBAC, "ClusterRole", "clusterroles");
pub static CLUSTER_ROLE_BINDINGS: Resource = Resource::global(RBAC, "ClusterRoleBinding", "clusterrolebindings");
pub static ROLES: Resource = Resource::namespaced(RBAC, "Role", "roles");
pub static ROLE_BINDINGS: Resource = Resource::namespaced(RBAC, "RoleBinding", "rolebindings");
pub static CRDS: Resource =
    Resource::global("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions");
pub static API_SERVICES: Resource = Resource::global("apiregistration.k8s.io/v1", "APIService", "apiservices");
pub static SERVICES: Resource = Resource::namespaced("v1", "Service", "services");
pub static ENDPOINT_SLICES: Resource = Resource::namespaced("discovery.k8s.io/v1", "EndpointSlice", "endpointslices");
pub static RESOURCE_QUOTAS: Resource = Resource::namespaced("v1", "ResourceQuota", "resourcequotas");
pub static MUTATING_WEBHOOKS: Resource =
    Resource::global(ADMISSION, "MutatingWebhookConfiguration", "mutatingwebhookconfigurations");
pub static VALIDATING_WEBHOOKS: Resource =
    Resource::global(ADMISSION, "ValidatingWebhookConfiguration", "validatingwebhookconfigurations");
pub static ADMISSION_POLICIES: Resource =
    Resource::global(ADMISSION, "ValidatingAdmissionPolicy", "validatingadmissionpolicies");
pub static ADMISSION_BINDINGS: Resource =
    Resource::global(ADMISSION, "ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings");
