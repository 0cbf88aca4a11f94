//! The hub accounts that Fairlead's roles run under, and what each may do. docs/reference/security.md lists the same.

use serde_json::{Value, json};

use super::{
    marks::SYSTEM,
    names::{APPLIER, BRAKES_LEASE, CLUSTER_NAMESPACE, ENGINE, IDENTITY_NAMESPACE, KARMADAS_LEASE, SYSTEM_NAMESPACE},
    resource::{
        ADMISSION_BINDINGS, ADMISSION_POLICIES, APPROVALS, AUTOSCALERS, BINDINGS, CAPACITIES, CLUSTER_ROLE_BINDINGS,
        CLUSTER_ROLES, CLUSTER_SCORES, CLUSTERS, CRON_AUTOSCALERS, CUSTOMIZATIONS, EVENTS, INTERPRETER_WEBHOOKS,
        LEASES, METRIC_REPORTS, NAMESPACES, POLICIES, QUERIES, REBALANCERS, ROLE_BINDINGS, ROLES, ROLLOUTS, Resource,
        SECRETS, SERVICE_ACCOUNTS, SERVICES, STRATEGIES, WORKS,
    },
};

pub const API: &str = "api";
/// The account of a replica that plays every role.
const ALL: &str = "all";
pub const ACCOUNTS: [&str; 4] = [API, ENGINE, APPLIER, ALL];

/// The keys of a Secret that holds an account's credentials. The kubeconfig names the token as a file beside it.
pub const KUBECONFIG_KEY: &str = "kubeconfig";
pub const TOKEN_KEY: &str = "token";

static FLOW_SCHEMAS: Resource = Resource::global("flowcontrol.apiserver.k8s.io/v1", "FlowSchema", "flowschemas");

pub(super) const READ: &[&str] = &["get", "list", "watch"];
const EVERYWHERE: &str = "";

/// Its ServiceAccount in `karmada-system`, and the Secret there with its token.
pub fn account_name(account: &str) -> String {
    format!("fairlead-{account}")
}

/// Everything but the tokens.
pub fn all() -> Vec<(&'static Resource, Value)> {
    let account =
        |account| (&SERVICE_ACCOUNTS, json!({"metadata": metadata(SYSTEM_NAMESPACE, &account_name(account))}));
    let mut objects = ACCOUNTS.map(account).to_vec();
    for (role, grants) in [(API, of_api()), (ENGINE, of_engine()), (APPLIER, of_applier())] {
        let name = format!("fairlead:{role}");
        for (namespace, rules) in grants {
            let (roles, bindings) = match namespace {
                EVERYWHERE => (&CLUSTER_ROLES, &CLUSTER_ROLE_BINDINGS),
                _ => (&ROLES, &ROLE_BINDINGS),
            };
            let subject =
                |it| json!({"kind": "ServiceAccount", "namespace": SYSTEM_NAMESPACE, "name": account_name(it)});
            let binding = json!({
                "metadata": metadata(namespace, &name),
                "roleRef": {"apiGroup": roles.group(), "kind": roles.kind, "name": name},
                "subjects": [subject(role), subject(ALL)],
            });
            objects.extend([
                (roles, json!({"metadata": metadata(namespace, &name), "rules": rules})),
                (bindings, binding),
            ]);
        }
    }
    objects.push((&FLOW_SCHEMAS, lease_flow()));
    objects
}

/// The hub's controller manager fills it in.
pub fn token_request(account: &str) -> Value {
    let name = account_name(account);
    let mut metadata = metadata(SYSTEM_NAMESPACE, &name);
    metadata["annotations"] = json!({"kubernetes.io/service-account.name": name});
    json!({"metadata": metadata, "type": "kubernetes.io/service-account-token"})
}

fn metadata(namespace: &str, name: &str) -> Value {
    json!({"namespace": namespace, "name": name, "labels": {SYSTEM: "true"}})
}

/// Rules by namespace.
type Grants = Vec<(&'static str, Vec<Value>)>;

pub(super) fn allow(resource: &Resource, verbs: &[&str]) -> Value {
    json!({"apiGroups": [resource.group()], "resources": [resource.plural], "verbs": verbs})
}

fn allow_status(resource: &Resource) -> Value {
    json!({"apiGroups": [resource.group()], "resources": [format!("{}/status", resource.plural)], "verbs": ["patch"]})
}

/// The uid of `kube-system` says which hub this is.
fn identify_hub() -> Value {
    json!({"apiGroups": [""], "resources": [NAMESPACES.plural], "resourceNames": [IDENTITY_NAMESPACE], "verbs": ["get"]})
}

fn keep_leases() -> (&'static str, Vec<Value>) {
    (SYSTEM_NAMESPACE, vec![allow(&LEASES, &["get", "list", "watch", "create", "update", "delete"])])
}

/// A visitor is shown only what their own token may list.
fn of_api() -> Grants {
    let shown =
        [&CLUSTERS, &ROLLOUTS, &STRATEGIES, &AUTOSCALERS, &CRON_AUTOSCALERS, &CLUSTER_SCORES, &CAPACITIES, &EVENTS];
    let kinds = BINDINGS.both().into_iter().chain(POLICIES.both()).chain(shown);
    let outline: Vec<_> = kinds.map(|resource| allow(resource, READ)).collect();
    vec![(EVERYWHERE, [&outline[..], &[identify_hub()]].concat()), (SYSTEM_NAMESPACE, vec![allow(&LEASES, READ)])]
}

fn of_engine() -> Grants {
    let mut rules = vec![
        // Any kind may be a template, which gets its marks and its status by patch.
        json!({"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch", "patch"]}),
        // The hub takes even a new label on a role or its binding for a grant of all that the role allows.
        allow(&ROLES, &["escalate", "bind"]),
        allow(&CLUSTER_ROLES, &["escalate", "bind"]),
        // A hub with OwnerReferencesPermissionEnforcement asks this of whoever makes a template own its binding.
        json!({"apiGroups": ["*"], "resources": ["*/finalizers"], "verbs": ["update"]}),
        // For a namespace whose deletion a bypassed APIService holds up.
        json!({"apiGroups": [""], "resources": ["namespaces/finalize"], "verbs": ["update"]}),
        allow(&REBALANCERS, &["delete"]),
        allow(&APPROVALS, &["delete"]),
        allow(&QUERIES, &["delete"]),
        allow(&EVENTS, &["create"]),
        // An affinity group's reservations are on a Lease in the group's own namespace.
        allow(&LEASES, &["create"]),
    ];
    let made = [&BINDINGS.namespaced, &BINDINGS.cluster, &WORKS, &NAMESPACES, &ROLLOUTS, &METRIC_REPORTS];
    rules.extend(made.map(|resource| allow(resource, &["create", "delete"])));
    // Revisions are stored in Secrets.
    let (system, mut own) = keep_leases();
    own.push(allow(&SECRETS, &["create", "delete"]));
    vec![(EVERYWHERE, rules), (system, own)]
}

fn of_applier() -> Grants {
    let rules = vec![
        allow(&CLUSTERS, READ),
        allow_status(&CLUSTERS),
        allow(&WORKS, &["get", "list", "watch", "patch"]),
        allow_status(&WORKS),
        allow(&CAPACITIES, &["get", "create", "update"]),
        allow(&METRIC_REPORTS, READ),
        allow_status(&METRIC_REPORTS),
        allow(&QUERIES, READ),
        allow_status(&QUERIES),
        json!({"apiGroups": [ADMISSION_POLICIES.group()], "resources": [ADMISSION_POLICIES.plural, ADMISSION_BINDINGS.plural], "resourceNames": [super::query::GUARD], "verbs": ["get"]}),
        allow(&CUSTOMIZATIONS, READ),
        allow(&INTERPRETER_WEBHOOKS, READ),
        // An interpreter webhook may be named by its Service.
        allow(&SERVICES, &["get"]),
        allow(&EVENTS, &["get", "create"]),
        // To tell which hub this is, and whether a Work is only going because its namespace is.
        allow(&NAMESPACES, &["get"]),
        json!({"apiGroups": [LEASES.group()], "resources": [LEASES.plural], "resourceNames": [KARMADAS_LEASE], "verbs": ["list"]}),
    ];
    // Copies without a Work are counted on the deletion brake's Lease.
    let (system, mut leases) = keep_leases();
    leases.push(json!({"apiGroups": [LEASES.group()], "resources": [LEASES.plural], "resourceNames": [BRAKES_LEASE], "verbs": ["patch"]}));
    vec![(EVERYWHERE, rules), (system, leases), (CLUSTER_NAMESPACE, vec![allow(&SECRETS, READ)])]
}

/// A service account's requests all share one queue, where a burst of Works could hold up a renewal until it is late.
fn lease_flow() -> Value {
    let rule = |namespace: &str, accounts: &[String]| {
        let subject =
            |name| json!({"kind": "ServiceAccount", "serviceAccount": {"namespace": namespace, "name": name}});
        let leases = json!({
            "apiGroups": [LEASES.group()],
            "resources": [LEASES.plural],
            "namespaces": [namespace],
            "verbs": ["get", "list", "create", "update", "delete"],
        });
        json!({"subjects": accounts.iter().map(subject).collect::<Value>(), "resourceRules": [leases]})
    };
    let replicas = rule(SYSTEM_NAMESPACE, &[ENGINE, APPLIER, ALL].map(account_name));
    let pull_agents = rule(CLUSTER_NAMESPACE, &["*".into()]);
    json!({
        "metadata": metadata(EVERYWHERE, "fairlead-leases"),
        "spec": {
            "priorityLevelConfiguration": {"name": "leader-election"},
            "matchingPrecedence": 300,
            "distinguisherMethod": {"type": "ByUser"},
            "rules": [replicas, pull_agents],
        },
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::json::items;

    #[test]
    fn the_api_role_has_no_verb_that_writes() {
        let rules: Vec<_> = of_api().into_iter().flat_map(|(_, rules)| rules).collect();
        let mut verbs: Vec<_> = rules.iter().flat_map(|rule| items(&rule["verbs"])).filter_map(Value::as_str).collect();
        verbs.sort();
        verbs.dedup();
        assert_eq!(verbs, READ);
    }
}
