//! The nodes and pods that a simulated member makes up as they are listed.

use bytes::Bytes;
use serde_json::json;

/// One of `count`, which share a large cluster's resources. It has labels like those of a cloud's node.
pub fn node(number: usize, count: usize) -> Bytes {
    let name = format!("node-{number}");
    let mut labels =
        json!({"kubernetes.io/hostname": name, "topology.kubernetes.io/zone": format!("zone-{}", number % 3)});
    (0..14).for_each(|label| labels[format!("cloud.example/trait-{label}")] = format!("pool-{}", number % 10).into());
    let room = json!({"cpu": 64_000 / count, "memory": format!("{}Gi", 262_144 / count), "pods": 1_000_000 / count});
    let status = json!({"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]});
    json!({"metadata": {"name": name, "uid": name, "labels": labels}, "status": status}).to_string().into()
}

/// Their requests come in a hundred sizes.
pub fn pod(number: usize, nodes: usize) -> Bytes {
    let metadata =
        format!(r#"{{"namespace":"kube-system","name":"pod-{number}","uid":"{number}","resourceVersion":"1"}}"#);
    let requests = format!(r#"{{"cpu":"{}m","memory":"128Mi"}}"#, 10 + number % 100);
    let container =
        format!(r#"{{"name":"app","image":"registry.example/app:1","resources":{{"requests":{requests}}}}}"#);
    let spec = format!(r#"{{"nodeName":"node-{}","containers":[{container}]}}"#, number / 7 % nodes);
    format!(r#"{{"metadata":{metadata},"spec":{spec},"status":{{"phase":"Running"}}}}"#).into()
}

/// It stands for a workload's one pod and for that pod's metrics, which stay within 2% of 1000.
pub fn measured_pod(app: &str) -> Bytes {
    let containers = json!([{"name": "app", "usage": {"memory": fastrand::u32(980..=1020)}}]);
    json!({"metadata": {"name": app}, "status": {"phase": "Running"}, "containers": containers}).to_string().into()
}
