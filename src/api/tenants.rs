//! The ClusterRoles that the hub adds to `view`, `edit` and `admin`. docs/reference/security.md lists the same.

use serde_json::{Value, json};

use super::{
    accounts::{READ, allow},
    resource::{APPROVALS, AUTOSCALERS, BINDINGS, CRON_AUTOSCALERS, OVERRIDES, POLICIES, QUERIES, QUOTAS, ROLLOUTS},
};

/// `edit` gets what `view` has, and `admin` what `edit` has.
pub fn roles() -> [Value; 3] {
    const WRITE: &[&str] = &["create", "update", "patch", "delete", "deletecollection"];
    let writable = [&POLICIES.namespaced, &OVERRIDES.namespaced, &AUTOSCALERS, &CRON_AUTOSCALERS];
    let readable = writable.into_iter().chain([&BINDINGS.namespaced, &QUOTAS, &ROLLOUTS, &APPROVALS]);
    // Nobody may list queries, so only the command that chose a query's random name reads its answer.
    let view = readable.map(|it| allow(it, READ)).chain([allow(&QUERIES, &["create", "get", "delete"])]).collect();
    let edit = writable.map(|it| allow(it, WRITE)).into_iter().chain([allow(&ROLLOUTS, &["patch"])]).collect();
    [("view", view), ("edit", edit), ("admin", vec![allow(&APPROVALS, &["create", "delete"])])].map(|(name, rules)| {
        let labels = json!({format!("rbac.authorization.k8s.io/aggregate-to-{name}"): "true"});
        json!({"metadata": {"name": format!("fairlead:{name}"), "labels": labels}, "rules": rules})
    })
}
