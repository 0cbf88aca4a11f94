//! What pods request and nodes offer.

use serde_json::Value;

use crate::api::{
    binding::{BindingSpec, PodRequirements, TargetCluster},
    json::items,
    quantity::{Amounts, amounts, amounts_of},
};

const PODS: &str = "pods";

pub fn add(total: &mut Amounts, more: &Amounts, times: i128) {
    for (resource, amount) in more {
        let sum = total.entry(resource.clone()).or_default();
        *sum = sum.saturating_add(amount.saturating_mul(times));
    }
}

/// What one replica requests, or the whole of a workload that is made of components.
fn unit_requests(spec: &BindingSpec) -> Amounts {
    let mut unit =
        spec.replica_requirements.as_ref().map(|needs| amounts_of(&needs.pod.resource_request)).unwrap_or_default();
    for part in spec.components.iter().filter(|_| spec.replicas.is_none()) {
        part.replica_requirements
            .iter()
            .for_each(|needs| add(&mut unit, &amounts_of(&needs.resource_request), part.replicas.into()));
    }
    unit
}

/// The same, with the pods that it takes.
pub fn unit_with_pods(spec: &BindingSpec) -> Amounts {
    let pods = if spec.replicas.is_some() {
        1
    } else {
        spec.components.iter().map(|part| i128::from(part.replicas.max(0))).sum()
    };
    let mut unit = unit_requests(spec);
    unit.extend((pods > 0).then(|| (PODS.into(), pods * 1000)));
    unit
}

/// What one pod of a component takes.
pub fn one_pod(needs: Option<&PodRequirements>) -> Amounts {
    let requests = needs.map(|needs| amounts_of(&needs.resource_request)).unwrap_or_default();
    requests.into_iter().chain([(PODS.into(), 1000)]).collect()
}

/// How many units a cluster was given.
pub fn units(spec: &BindingSpec, target: &TargetCluster) -> i32 {
    target.replicas.unwrap_or((!spec.components.is_empty()).into()).max(0)
}

/// What a workload requests across the fleet.
pub fn usage(spec: &BindingSpec) -> Amounts {
    let mut total = Amounts::new();
    add(&mut total, &unit_requests(spec), spec.clusters.iter().map(|target| i128::from(units(spec, target))).sum());
    total.retain(|_, amount| *amount > 0);
    total
}

fn raise(floor: &mut Amounts, other: Amounts) {
    for (resource, amount) in other {
        floor.entry(resource).and_modify(|held| *held = amount.max(*held)).or_insert(amount);
    }
}

/// A limit without a request is also the request.
fn requests_of(holder: &Value) -> Amounts {
    let mut requests = amounts(&holder["resources"]["limits"]);
    requests.extend(amounts(&holder["resources"]["requests"]));
    requests
}

/// The room that Kubernetes' scheduler sets aside for a pod.
pub fn pod_requests(spec: &Value) -> Amounts {
    let (mut running, mut starting) = (Amounts::new(), Amounts::new());
    for container in items(&spec["initContainers"]) {
        let mut needed = requests_of(container);
        add(&mut needed, &running, 1);
        if container["restartPolicy"] == "Always" {
            running = needed.clone();
        }
        raise(&mut starting, needed);
    }
    items(&spec["containers"]).iter().for_each(|container| add(&mut running, &requests_of(container), 1));
    raise(&mut running, starting);
    running.extend(amounts(&spec["resources"]["requests"]));
    add(&mut running, &amounts(&spec["overhead"]), 1);
    running.retain(|_, amount| *amount > 0);
    running
}

/// What one node or pod adds to its cluster's summary.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Share {
    /// A node is Ready, or a pod has a node.
    pub is_active: bool,
    pub amounts: Amounts,
}

pub fn node_share(node: &Value) -> Share {
    let is_ready = |condition: &Value| condition["type"] == "Ready" && condition["status"] == "True";
    let status = &node["status"];
    Share { is_active: items(&status["conditions"]).iter().any(is_ready), amounts: amounts(&status["allocatable"]) }
}

pub fn pod_share(pod: &Value) -> Share {
    let mut amounts = pod_requests(&pod["spec"]);
    amounts.insert(PODS.into(), 1000);
    Share { is_active: pod["spec"]["nodeName"].as_str().is_some_and(|node| !node.is_empty()), amounts }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_needs_the_most_that_it_ever_runs_at_once() {
        let cpu = |amount: &str| json!({"resources": {"requests": {"cpu": amount}}});
        let sidecar = json!({"restartPolicy": "Always", "resources": {"requests": {"cpu": "1"}}});
        for (spec, millis) in [
            (json!({"containers": [cpu("100m"), cpu("1")]}), 1100),
            (json!({"containers": [{"resources": {"limits": {"cpu": "2"}}}]}), 2000),
            (json!({"initContainers": [cpu("3"), cpu("2")], "containers": [cpu("1")]}), 3000),
            (json!({"initContainers": [sidecar], "containers": [cpu("1")]}), 2000),
            (json!({"initContainers": [sidecar, cpu("3")], "containers": [cpu("1")]}), 4000),
            (json!({"containers": [cpu("1")], "overhead": {"cpu": "250m"}}), 1250),
        ] {
            assert_eq!(pod_requests(&spec)["cpu"], millis, "{spec}");
        }
    }
}
