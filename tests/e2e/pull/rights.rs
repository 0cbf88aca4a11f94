//! What the hub refuses an agent.

use serde_json::{Value, json};

use super::pod::mounted;
use crate::harness::{api::Api, objects::*, world::World};

pub fn as_agent(world: &World, member: &Api) -> Api {
    let token = &mounted(member).1["users"][0]["user"]["token"];
    Api::new("hub", &world.hub.url, token.as_str().unwrap(), world.fleet.processes.dir())
}

/// Every request is about an object that exists, so that only a refusal can be what stops it.
pub fn check(world: &World) {
    let agent = as_agent(world, &world.members[0]);
    let work_in =
        |space| format!("Work/{}", world.hub.within(space).list("Work")[0]["metadata"]["name"].as_str().unwrap());
    let (own, other, system) = ("karmada-es-member1", "karmada-es-member2", "karmada-cluster");
    let (work, others_work) = (work_in(own), work_in(other));
    let [status, others_status] = [&work, &others_work].map(|work| format!("{work}/status"));
    let metadata = |fields: Value| json!({"metadata": fields});
    let owner = json!({"apiVersion": "v1", "kind": "Namespace", "name": own, "uid": world.hub.uid(&format!("Namespace/{own}"))});
    let nothing = || json!({});
    let lease = |namespace, name: &str| {
        let lease = world.hub.within(namespace).read(&format!("Lease/{name}"), "");
        lease.with(metadata(json!({"resourceVersion": null})))
    };
    let new = |kind| object(kind, "new").with(json!({"apiVersion": crate::harness::api::api_version(kind)}));
    let ask = |method: &str, namespace: &str, what: &str, body: &Value| {
        let path = agent.within(namespace).path(what);
        agent.call(method, &if method == "GET" { path } else { format!("{path}?dryRun=All") }, body)
    };

    for (method, namespace, what, body) in [
        ("GET", own, "Work", Value::Null),
        ("PATCH", own, &work, metadata(json!({"finalizers": null}))),
        ("PATCH", own, &status, nothing()),
        ("GET", "", "Cluster/member1", Value::Null),
        ("PATCH", "", "Cluster/member1/status", json!({"status": {"kubernetesVersion": "v9"}})),
        ("GET", system, "Lease/member1", Value::Null),
        ("POST", own, "Event", new("Event").with(json!({"involvedObject": {"namespace": own}}))),
    ] {
        let (code, reply) = ask(method, namespace, what, &body);
        assert!([200, 201].contains(&code), "{method} {namespace} {what}: {reply}");
    }

    assert_eq!(
        ask("GET", "default", "Service/interpreter", &Value::Null).0,
        404,
        "a webhook's Service may be looked up"
    );

    let (by_role, by_guard) = ("cannot", "an agent may not change");
    for (method, namespace, what, body, reason) in [
        ("POST", own, "Work", new("Work"), by_role),
        ("DELETE", own, &work, Value::Null, by_role),
        ("PATCH", own, &work, spec(json!({"preserveResourcesOnDeletion": true})), by_guard),
        ("PATCH", own, &work, spec(json!({"workload": {"manifests": [config_map("other", "1")]}})), by_guard),
        ("PATCH", own, &work, labelled("a", "b"), by_guard),
        ("PATCH", own, &work, metadata(json!({"annotations": {"a": "b"}})), by_guard),
        ("PATCH", own, &work, metadata(json!({"ownerReferences": [owner]})), by_guard),
        ("PATCH", own, &work, metadata(json!({"finalizers": ["test.example/hold"]})), by_guard),
        ("GET", "", "Work", Value::Null, by_role),
        ("GET", other, "Work", Value::Null, by_role),
        ("GET", other, &others_work, Value::Null, by_role),
        ("PATCH", other, &others_work, nothing(), by_role),
        ("PATCH", other, &others_status, nothing(), by_role),
        ("POST", other, "Event", new("Event"), by_role),
        ("POST", "default", "Event", new("Event"), by_role),
        ("PATCH", "", "Cluster/member1", spec(json!({"region": "east"})), by_role),
        ("PATCH", "", "Cluster/member1", labelled("env", "prod"), by_role),
        ("DELETE", "", "Cluster/member1", Value::Null, by_role),
        ("GET", "", "Cluster", Value::Null, by_role),
        ("GET", "", "Cluster/member2", Value::Null, by_role),
        ("PATCH", "", "Cluster/member2/status", nothing(), by_role),
        ("GET", system, "Lease/member2", Value::Null, by_role),
        ("PUT", system, "Lease/member2", lease(system, "member2"), by_role),
        ("POST", system, "Lease", new("Lease"), by_role),
        ("DELETE", system, "Lease/member1", Value::Null, by_role),
        ("GET", "karmada-system", "Lease", Value::Null, by_role),
        ("PUT", "karmada-system", "Lease/fairlead-leader", lease("karmada-system", "fairlead-leader"), by_role),
        ("POST", "karmada-system", "Lease", new("Lease"), by_role),
        ("GET", system, "Secret/fairlead-agent.member1", Value::Null, by_role),
        ("GET", system, "Secret/fairlead-agent.member2", Value::Null, by_role),
        ("GET", own, "Secret", Value::Null, by_role),
        ("POST", own, "Secret", new("Secret"), by_role),
        ("GET", "", "Namespace/karmada-es-member2", Value::Null, by_role),
        ("GET", "default", "Service/kubernetes", Value::Null, by_role),
        ("GET", "shop", "ConfigMap/settings", Value::Null, by_role),
    ] {
        let (code, reply) = ask(method, namespace, what, &body);
        let is_refused = code == 403 && reply["message"].as_str().unwrap().contains(reason);
        assert!(is_refused, "{method} {namespace} {what} {body}: {reply}");
    }

    let smuggled = labelled("env", "prod").with(spec(json!({"region": "east"})));
    let (_, cluster) = ask("PATCH", "", "Cluster/member1/status", &smuggled);
    assert_eq!(cluster["spec"]["syncMode"], "Pull");
    assert_eq!([&cluster["metadata"]["labels"], &cluster["spec"]["region"]], [&Value::Null; 2]);
}
