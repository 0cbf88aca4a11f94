//! A Service's addresses and ports, which each cluster allocates for itself unless the author chose them.

use serde_json::Value;

use super::ownership::{is_authors, last_applied};
use crate::{
    api::json::{self, items, items_mut},
    decide::merge::managers::Managers,
};

const ALLOCATED: [&str; 3] = ["healthCheckNodePort", "ipFamilies", "ipFamilyPolicy"];

pub fn prune(template: &Value, pruned: &mut Value) {
    if template["spec"]["clusterIP"] != "None" {
        ["clusterIP", "clusterIPs"].iter().for_each(|field| drop(json::remove(pruned, &["spec", field])));
    }
    for field in ALLOCATED.into_iter().filter(|field| !is_authors(template, field)) {
        json::remove(pruned, &["spec", field]);
    }
    let (managers, applied) = (Managers::of(template), last_applied(template));
    let ports = managers.field("spec").field("ports");
    let managers_of = ports.items();
    for port in items_mut(pruned, "/spec/ports").iter_mut().filter(|_| !managers.is_empty()) {
        let was_applied = items(&applied["spec"]["ports"]).iter().any(|given| given["nodePort"] == port["nodePort"]);
        if managers_of(port).field("nodePort").is_empty() && !was_applied {
            json::remove(port, &["nodePort"]);
        }
    }
}

/// What a member makes of an update to a Service that leaves out what was allocated to the one `before` it.
pub fn keep_allocations(update: &mut Value, before: &Value) {
    if update["spec"]["type"] != before["spec"]["type"] {
        return;
    }
    for field in ALLOCATED.into_iter().filter(|field| update["spec"][field].is_null()).collect::<Vec<_>>() {
        json::copy(before, update, &["spec", field]);
    }
    for port in items_mut(update, "/spec/ports").iter_mut().filter(|port| port["nodePort"].is_null()) {
        if let Some(old) = items(&before["spec"]["ports"]).iter().find(|old| old["name"] == port["name"]) {
            json::copy(old, port, &["nodePort"]);
        }
    }
}

pub fn retain(update: &mut Value, copy: &Value) {
    if update["spec"]["type"] == "ExternalName" {
        return;
    }
    ["clusterIP", "clusterIPs"].iter().for_each(|field| json::copy(copy, update, &["spec", field]));
    // The member keeps the rest by itself where an update leaves it out, and drops it when the type no longer has it.
    if ["type", "externalTrafficPolicy"].iter().all(|field| update["spec"][field] == copy["spec"][field]) {
        json::copy(copy, update, &["spec", "healthCheckNodePort"]);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::decide::{fixtures::merged, interpret::prune};

    #[test]
    fn only_the_ports_that_the_author_chose_travel() {
        let port = |port: i32| json!({"port": port, "protocol": "TCP", "nodePort": 30000 + port});
        let spec = json!({"ipFamilies": ["IPv4"], "ports": [port(1), port(2), port(3)]});
        let service = json!({"apiVersion": "v1", "kind": "Service", "spec": spec});
        assert_eq!(prune(&service)["spec"], spec);

        let fields = json!({"f:spec": {"f:ports": {r#"k:{"port":1,"protocol":"TCP"}"#: {"f:nodePort": {}}}}});
        let applied = json!({"spec": {"ports": [port(3)]}}).to_string();
        let annotations = json!({"kubectl.kubernetes.io/last-applied-configuration": applied});
        let stored = json!({"metadata": {"managedFields": [{"fieldsV1": fields}], "annotations": annotations}});
        let expected = json!({"ports": [port(1), {"port": 2, "protocol": "TCP"}, port(3)]});
        assert_eq!(prune(&merged(service, stored))["spec"], expected);
    }
}
