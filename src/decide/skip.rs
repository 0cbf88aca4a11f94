//! What never propagates.

use std::str::FromStr;

use regex::Regex;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::api::{
    marks,
    names::{is_dns_subdomain, is_reserved_namespace},
    object::{Labels, Meta, ObjectKey, split_api_version},
};

pub const DEFAULT_NAMESPACES: &str = "kube-.*";

/// As they were typed. A replica shows them on its Lease, for `explain` and `plan`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SkipFlags {
    pub skipped_apis: Option<String>,
    pub skipped_namespaces: Vec<String>,
}

impl Default for SkipFlags {
    fn default() -> Self {
        Self { skipped_apis: None, skipped_namespaces: vec![DEFAULT_NAMESPACES.into()] }
    }
}

impl SkipFlags {
    pub fn parsed(&self) -> Result<Skips, String> {
        let namespaces =
            self.skipped_namespaces.iter().map(|pattern| pattern.parse().map_err(|error| format!("{error}")));
        let apis = self.skipped_apis.as_deref().map(str::parse).transpose()?;
        Ok(Skips { apis: apis.unwrap_or_default(), namespaces: namespaces.collect::<Result<_, _>>()? })
    }
}

#[derive(Clone, Debug, Default)]
pub struct Skips {
    pub apis: SkippedApis,
    pub namespaces: Vec<NamespacePattern>,
}

impl Skips {
    pub fn namespace(&self, namespace: &str) -> bool {
        is_reserved_namespace(namespace) || self.namespaces.iter().any(|pattern| pattern.0.is_match(namespace))
    }

    /// Whether the object is in a skipped namespace, or is one.
    pub fn object(&self, key: &ObjectKey) -> bool {
        let namespace = if key.is("", "Namespace") { &key.name.name } else { &key.name.namespace };
        !namespace.is_empty() && self.namespace(namespace)
    }

    /// Whether a namespace goes to every member without a policy. Every member has its own `default`.
    pub fn syncs_namespace(&self, namespace: &Meta) -> bool {
        let opted_out =
            namespace.label(marks::SKIP_NAMESPACE_SYNC).is_some_and(|value| value.eq_ignore_ascii_case("true"));
        namespace.name != "default" && !self.namespace(&namespace.name) && !opted_out
    }

    pub fn api(&self, api_version: &str, kind: &str) -> bool {
        let (group, version) = split_api_version(api_version);
        let is_control_plane = KARMADA_GROUPS.iter().any(|name| group.strip_suffix(".karmada.io") == Some(name))
            || ["events.k8s.io", "coordination.k8s.io", "fairlead.dev"].contains(&group)
            || (group, kind) == ("", "Event");
        is_control_plane || self.apis.0.iter().any(|rule| rule.covers(group, version, kind))
    }
}

const KARMADA_GROUPS: [&str; 8] =
    ["apps", "autoscaling", "cluster", "config", "networking", "policy", "remedy", "work"];

/// Whether every cluster makes its own object of this name. Only a policy that names one can claim it.
pub fn is_made_by_each_cluster(key: &ObjectKey, labels: &Labels) -> bool {
    let name = key.name.name.as_str();
    let is_known = match (key.group.as_str(), key.kind.as_str()) {
        ("", "ConfigMap") => ["kube-root-ca.crt", "openshift-service-ca.crt", "istio-ca-root-cert"].contains(&name),
        ("", "ServiceAccount") => name == "default",
        ("", "Service" | "Endpoints") | ("discovery.k8s.io", "EndpointSlice") => {
            name == "kubernetes" && key.name.namespace == "default"
        }
        ("", "Namespace") => name == "default",
        ("", "Node") | ("storage.k8s.io", "CSINode") | ("networking.k8s.io", "IPAddress") => true,
        ("networking.k8s.io", "ServiceCIDR") => name == "kubernetes",
        ("scheduling.k8s.io", "PriorityClass") => name.starts_with("system-"),
        ("flowcontrol.apiserver.k8s.io", _) => BUILT_IN_FLOWS.split(' ').any(|built_in| built_in == name),
        _ => false,
    };
    is_known || MADE_BY_CLUSTER.iter().any(|label| labels.get(*label).is_some())
}

/// The labels of the built-in roles and APIServices, and of the hub's own accounts.
const MADE_BY_CLUSTER: [&str; 3] =
    ["kubernetes.io/bootstrapping", "kube-aggregator.kubernetes.io/automanaged", marks::SYSTEM];
/// The API server's own FlowSchemas and priority levels.
const BUILT_IN_FLOWS: &str = "catch-all endpoint-controller exempt global-default kube-controller-manager kube-scheduler \
    kube-system-service-accounts leader-election node-high probes service-accounts system system-leader-election \
    system-node-high system-nodes workload-high workload-leader-election workload-low";

/// A token is signed by the hub, and would give every member a credential for it.
pub fn is_service_account_token(object: &Value) -> bool {
    object["kind"] == "Secret" && object["type"] == "kubernetes.io/service-account-token"
}

/// A regular expression for a whole namespace name.
#[derive(Clone, Debug)]
pub struct NamespacePattern(Regex);

impl FromStr for NamespacePattern {
    type Err = regex::Error;

    fn from_str(pattern: &str) -> Result<Self, Self::Err> {
        Regex::new(pattern)?;
        Regex::new(&format!("^(?:{pattern})$")).map(Self)
    }
}

#[derive(Clone, Debug, Default)]
pub struct SkippedApis(Vec<ApiRule>);

#[derive(Clone, Debug)]
struct ApiRule {
    group: String,
    version: Option<String>,
    kind: Option<String>,
}

impl ApiRule {
    fn covers(&self, group: &str, version: &str, kind: &str) -> bool {
        self.group == group && self.version.iter().all(|v| v == version) && self.kind.iter().all(|k| k == kind)
    }

    fn parse(text: &str) -> Option<Self> {
        let parts: Vec<&str> = text.split('/').map(str::trim).collect();
        let (group, version, kind) = match parts[..] {
            ["v1"] => ("", Some("v1"), None),
            ["v1", kind] => ("", Some("v1"), Some(kind)),
            [group] => (group, None, None),
            [group, version] => (group, Some(version), None),
            [group, version, kind] => (group, Some(version), Some(kind)),
            _ => return None,
        };
        let is_valid = (parts[0] == "v1" || is_dns_subdomain(group))
            && version.is_none_or(is_dns_subdomain)
            && kind.is_none_or(|kind| kind.starts_with(|c: char| c.is_ascii_uppercase()));
        is_valid.then(|| Self { group: group.into(), version: version.map(Into::into), kind: kind.map(Into::into) })
    }
}

impl FromStr for SkippedApis {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut rules: Vec<ApiRule> = Vec::new();
        for entry in text.split(';').filter(|entry| !entry.trim().is_empty()) {
            let mut api_version = "";
            for item in entry.split(',') {
                // After a comma, a bare kind belongs to the apiVersion before it.
                let is_bare_kind = !api_version.is_empty() && !item.contains('/');
                let whole = if is_bare_kind { format!("{api_version}/{item}") } else { item.into() };
                let expected =
                    || format!("{item:?} is not GROUP, GROUP/VERSION or GROUP/VERSION/Kind (v1/Kind for core kinds)");
                let rule = ApiRule::parse(&whole).ok_or_else(expected)?;
                if let Some((before, _)) = item.rsplit_once('/') {
                    api_version = if rule.kind.is_some() { before } else { "" };
                }
                rules.push(rule);
            }
        }
        Ok(Self(rules))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_match_whole_names_and_reserved_namespaces_are_always_skipped() {
        let skips = Skips { namespaces: vec!["kube-.*".parse().unwrap(), "a|b".parse().unwrap()], ..Skips::default() };
        for skipped in ["kube-system", "a", "karmada-system", "karmada-cluster", "karmada-es-member1"] {
            assert!(skips.namespace(skipped), "{skipped}");
        }
        for propagated in ["karmada-test", "my-kube-app", "ab", "default"] {
            assert!(!skips.namespace(propagated), "{propagated}");
        }
    }

    #[test]
    fn apis_are_skipped_by_group_version_or_kind() {
        let apis = "batch; apps/v1beta1;v1/Secret,Pod;networking.k8s.io/v1/Ingress,IngressClass".parse().unwrap();
        let skips = Skips { apis, ..Skips::default() };
        for (api_version, kind, expected) in [
            ("batch/v1", "Job", true),
            ("apps/v1beta1", "Deployment", true),
            ("apps/v1", "Deployment", false),
            ("v1", "Pod", true),
            ("v1", "ConfigMap", false),
            ("networking.k8s.io/v1", "IngressClass", true),
            ("networking.k8s.io/v1", "NetworkPolicy", false),
            ("v1", "Event", true),
            ("work.karmada.io/v1alpha1", "Work", true),
            ("workload.example.karmada.io/v1", "Workload", false),
        ] {
            assert_eq!(skips.api(api_version, kind), expected, "{api_version} {kind}");
        }
        for malformed in ["apps/Deployment", "a/b/C/d", "Secret", "apps/v1/", "v1/secrets"] {
            assert!(malformed.parse::<SkippedApis>().is_err(), "{malformed}");
        }
    }

    #[test]
    fn what_each_cluster_makes_for_itself_is_known_by_its_name_or_its_label() {
        for (api_version, kind, namespace, name, label, expected) in [
            ("v1", "ConfigMap", "shop", "kube-root-ca.crt", "a", true),
            ("v1", "Secret", "shop", "kube-root-ca.crt", "a", false),
            ("v1", "Service", "default", "kubernetes", "a", true),
            ("v1", "Service", "shop", "kubernetes", "a", false),
            ("v1", "ServiceAccount", "shop", "default", "a", true),
            ("rbac.authorization.k8s.io/v1", "ClusterRole", "", "view", "kubernetes.io/bootstrapping", true),
            ("rbac.authorization.k8s.io/v1", "ClusterRole", "", "view", "a", false),
            ("flowcontrol.apiserver.k8s.io/v1", "FlowSchema", "", "kube-system-service-accounts", "a", true),
            ("flowcontrol.apiserver.k8s.io/v1", "FlowSchema", "", "systems-team", "a", false),
        ] {
            let key = ObjectKey::new(api_version, kind, crate::api::object::Name::new(namespace, name));
            let labels = crate::decide::fixtures::typed(serde_json::json!({label: "x"}));
            assert_eq!(is_made_by_each_cluster(&key, &labels), expected, "{key}");
        }
    }
}
