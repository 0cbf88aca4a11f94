//! What a pull agent may do on the hub.

use serde_json::{Value, json};

use super::system_object;
use crate::api::{
    marks::WORK_FINALIZER,
    names::{CLUSTER_NAMESPACE, IDENTITY_NAMESPACE, agent_account, execution_namespace},
    resource::{
        ADMISSION_BINDINGS, ADMISSION_POLICIES, CAPACITIES, CLUSTER_ROLE_BINDINGS, CLUSTER_ROLES, CLUSTERS,
        CUSTOMIZATIONS, EVENTS, INTERPRETER_WEBHOOKS, LEASES, METRIC_REPORTS, NAMESPACES, ROLE_BINDINGS, ROLES,
        Resource, SERVICE_ACCOUNTS, SERVICES, WORKS,
    },
};

pub const GUARD: &str = "agents.fairlead.dev";

/// No names means every name.
fn rule(resource: &Resource, part: &str, verbs: &[&str], names: &[&str]) -> Value {
    let mut rule =
        json!({"apiGroups": [resource.group()], "resources": [format!("{}{part}", resource.plural)], "verbs": verbs});
    if !names.is_empty() {
        rule["resourceNames"] = json!(names);
    }
    rule
}

/// The account, its roles and their bindings. `services` are those that interpreter webhooks name.
pub fn rights(cluster: &str, services: &[&str]) -> Vec<(&'static Resource, Value)> {
    let (account, space) = (agent_account(cluster), execution_namespace(cluster));
    let mut everywhere = vec![
        rule(&CLUSTERS, "", &["get", "list", "watch"], &[cluster]),
        rule(&CLUSTERS, "/status", &["patch"], &[cluster]),
        rule(&NAMESPACES, "", &["get"], &[IDENTITY_NAMESPACE, &space]),
        rule(&CUSTOMIZATIONS, "", &["list", "watch"], &[]),
        rule(&INTERPRETER_WEBHOOKS, "", &["list", "watch"], &[]),
    ];
    everywhere.extend((!services.is_empty()).then(|| rule(&SERVICES, "", &["get"], services)));
    let on_works = vec![
        rule(&WORKS, "", &["get", "list", "watch", "patch"], &[]),
        rule(&WORKS, "/status", &["patch"], &[]),
        rule(&CAPACITIES, "", &["get", "create", "update"], &[]),
        rule(&METRIC_REPORTS, "", &["get", "list", "watch"], &[]),
        rule(&METRIC_REPORTS, "/status", &["patch"], &[]),
        rule(&EVENTS, "", &["get", "create"], &[]),
    ];
    let on_lease = vec![rule(&LEASES, "", &["get", "update"], &[cluster])];

    let mut objects = vec![(&SERVICE_ACCOUNTS, system_object(CLUSTER_NAMESPACE, &account, json!({})))];
    for (role, binding, namespace, rules) in [
        (&CLUSTER_ROLES, &CLUSTER_ROLE_BINDINGS, "", everywhere),
        (&ROLES, &ROLE_BINDINGS, &space, on_works),
        (&ROLES, &ROLE_BINDINGS, CLUSTER_NAMESPACE, on_lease),
    ] {
        objects.push((role, system_object(namespace, &account, json!({"rules": rules}))));
        objects.push((
            binding,
            system_object(namespace, &account, super::grant(role, &account, CLUSTER_NAMESPACE, &account)),
        ));
    }
    objects
}

/// RBAC cannot grant a finalizer without the rest of the object. This takes the rest back, from all agents at once.
pub fn guard() -> [(&'static Resource, Value); 2] {
    let updates = |(resource, part): (&Resource, &str)| {
        let resources = [format!("{}{part}", resource.plural)];
        json!({"operations": ["UPDATE"], "apiGroups": [resource.group()], "apiVersions": ["*"], "resources": resources})
    };
    let keeps = |field: &str| format!("object.{field} == oldObject.{field}");
    let others = |object| format!("{object}.metadata.?finalizers.orValue([]).filter(it, it != '{WORK_FINALIZER}')");
    let checks = [
        ("spec", format!("request.resource.resource == '{}' || {}", LEASES.plural, keeps("?spec"))),
        ("metadata.labels", keeps("metadata.?labels")),
        ("metadata.annotations", keeps("metadata.?annotations")),
        ("metadata.ownerReferences", keeps("metadata.?ownerReferences")),
        ("metadata.finalizers, other than its own", format!("{} == {}", others("object"), others("oldObject"))),
    ];
    let validations = checks.map(|(field, expression)| {
        json!({"expression": expression, "reason": "Forbidden", "message": format!("an agent may not change {field}")})
    });
    let is_agent = format!(
        "request.userInfo.username.startsWith('system:serviceaccount:{CLUSTER_NAMESPACE}:{}')",
        agent_account("")
    );
    let rules = [(&WORKS, ""), (&WORKS, "/status"), (&CLUSTERS, "/status"), (&LEASES, "")].map(updates);
    let policy = json!({
        "matchConstraints": {"resourceRules": rules},
        "matchConditions": [{"name": "is-agent", "expression": is_agent}],
        "validations": validations,
    });
    let binding = json!({"policyName": GUARD, "validationActions": ["Deny"]});
    [(&ADMISSION_POLICIES, policy), (&ADMISSION_BINDINGS, binding)]
        .map(|(resource, spec)| (resource, system_object("", GUARD, json!({"spec": spec}))))
}
