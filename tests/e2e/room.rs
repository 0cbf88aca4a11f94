//! Room, node by node.

use serde_json::{Value, json};

use crate::{
    chart::kubelet::program_of,
    harness::{eventually, objects::*, world::World},
};

const OFTEN: &str = "--cluster-status-update-frequency=500ms";
const SCHEDULED: &str = "/status/conditions/type=Scheduled/message";

fn node(name: &str, cpu: u32, gib: u32, pods: u32) -> Value {
    let offer = json!({"cpu": cpu, "memory": format!("{gib}Gi"), "pods": pods});
    object("Node", name).with(labelled("kubernetes.io/hostname", name)).with(json!({"status": {"allocatable": offer}}))
}

fn pod_spec(millicores: u32, mib: u32) -> Value {
    let requests = json!({"cpu": format!("{millicores}m"), "memory": format!("{mib}Mi")});
    json!({"containers": [{"name": "app", "image": "app", "resources": {"requests": requests}}], "terminationGracePeriodSeconds": 0})
}

#[test]
fn the_estimate_is_what_a_real_scheduler_places() {
    let world = World::running(1, &["a"], &[OFTEN]);
    let (space, scheduler) = (world.space(), program_of(&world, "member1").with_file_name("kube-scheduler"));
    let flags = ["--kubeconfig=member1.kubeconfig", "--leader-elect=false", "--secure-port=0"].map(String::from);
    world.fleet.processes.start("scheduler", &scheduler, &flags).unwrap();
    space.create(placing(by_room()).with(spec(json!({"suspension": {"dispatching": true}}))));
    let term = |key, operator, values| json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": key, "operator": operator, "values": values}]}]});
    let affinity =
        |terms| json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}});
    let claims = [
        json!({}),
        json!({"nodeSelector": {"zone": "1"}}),
        json!({"tolerations": [{"key": "special", "operator": "Exists"}]}),
        affinity(term("zone", "Gt", ["0"])),
        affinity(term("kubernetes.io/hostname", "NotIn", ["node3"])),
    ];
    let (member, mut all_placed) = (space.member(1), 0);
    for seed in 0..3 {
        let (mut random, mut cores) = (fastrand::Rng::with_seed(seed), 0);
        for number in 0..12 {
            let (name, cpu) = (format!("node{number}"), random.u32(2..12));
            let taints = (random.u8(..4) == 0).then(|| json!([{"key": "special", "effect": "NoSchedule"}]));
            let traits = spec(json!({"taints": taints, "unschedulable": random.u8(..8) == 0}))
                .with(labelled("zone", random.u8(..3).to_string()));
            let resident = pod_spec(random.u32(100..2000), random.u32(100..4000)).with(json!({"nodeName": name}));
            member.create(object("Pod", &name).with(spec(resident)));
            member.create(node(&name, cpu, random.u32(4..32), random.u32(2..6)).with(traits));
            cores += cpu;
        }
        let summary = |field| world.hub.read("Cluster/member1", &format!("/status/resourceSummary/{field}"));
        let sums = || [summary("allocatable/cpu"), summary("allocated/pods")];
        eventually("the sums", [cores.to_string(), "12".into()], sums);
        let estimate = |(index, claim): (usize, &Value)| {
            let (name, pod) = (
                format!("web{seed}-{index}"),
                pod_spec(random.u32(300..4000), random.u32(500..8000)).with(claim.clone()),
            );
            space.create(deployment(&name, 1).with(spec(json!({"template": {"spec": pod}}))));
            space.uid(&format!("ResourceBinding/{name}-deployment"));
            let said = world.succeed(&["explain", "deploy", &name, "-n", &space.namespace, "-o", "json"]);
            (pod, said.parse::<Value>().unwrap()["clusters"][0]["room"].as_u64().unwrap() as usize)
        };
        for (pod, estimate) in claims.iter().enumerate().map(estimate).collect::<Vec<_>>() {
            for number in 0..estimate + 2 {
                member.create(
                    object("Pod", &format!("try{number}")).with(labelled("try", "true")).with(spec(pod.clone())),
                );
            }
            let count = |test: fn(&Value) -> bool| member.list("Pod").into_iter().filter(test).count();
            let outcomes = || {
                [
                    count(|it| it["spec"]["nodeName"].is_string()) - 12,
                    count(|it| it["status"]["conditions"][0]["reason"] == "Unschedulable"),
                ]
            };
            eventually(&format!("the placed and the refused of seed {seed}, {pod}"), [estimate, 2], outcomes);
            member.must("DELETE", &format!("{}?labelSelector=try", member.path("Pod")), &Value::Null);
            all_placed += estimate;
        }
        ["Pod", "Node"].iter().for_each(|kind| drop(member.must("DELETE", &member.path(kind), &Value::Null)));
        eventually("the sums", [Value::Null, Value::Null], sums);
    }
    assert!(all_placed > 100, "{all_placed}");
}

#[test]
fn replicas_go_where_a_node_and_a_quota_take_them_and_leave_where_none_does() {
    let world = World::running(2, &["a"], &[OFTEN]);
    let space = world.space();
    space.member(2).create(object("ResourceQuota", "team").with(spec(json!({"hard": {"requests.cpu": 8}}))));
    (0..4).for_each(|number| drop(world.members[0].create(node(&format!("small{number}"), 3, 8, 110))));
    world.members[1].create(node("large", 16, 64, 110));
    let grade = |member: u8, grade: u8| {
        world.hub.read(
            &format!("Cluster/member{member}"),
            &format!("/status/resourceSummary/allocatableModelings/{grade}/count"),
        )
    };
    eventually("the nodes in their grades", [4, 1], || [grade(1, 1), grade(2, 4)]);
    let own = json!([{"grade": 0, "ranges": [{"name": "cpu", "min": 0, "max": 3}]}, {"grade": 1, "ranges": [{"name": "cpu", "min": 3, "max": 99}]}]);
    world.hub.patch("Cluster/member2", spec(json!({"resourceModels": own})));
    eventually("the node in its owner's grade", 1, || grade(2, 1));

    space.create(placing(by_room()));
    space.create(deployment("wide", 3).with(requesting("4")));
    let lacks = "4 more cpu on nodes that can take a whole replica in member1, or a larger ResourceQuota in member2";
    space.expect(
        "ResourceBinding/wide-deployment",
        SCHEDULED,
        format!("there is no room for 1 of its 3 replicas; that takes up to {lacks}"),
    );
    space.member(2).delete("ResourceQuota/team");
    space.expect_replicas("wide", json!([null, 3]));

    space.create(deployment("web", 4).with(requesting("3")));
    space.expect_replicas("web", json!([3, 1]));
    space.delete("Deployment/wide");
    space.roll_out(2, "web", 1);
    space.roll_out(1, "web", 3);
    let owner = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web", "uid": space.member(1).uid("Deployment/web"), "controller": true});
    let refused = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "lastTransitionTime": "2020-01-01T00:00:00Z"});
    for name in ["web-1", "web-2", "web-3"] {
        space.member(1).create(
            object("Pod", name).with(json!({"metadata": {"ownerReferences": [owner]}, "spec": pod_spec(3000, 1)})),
        );
        space.member(1).patch(&format!("Pod/{name}/status"), json!({"status": {"conditions": [refused]}}));
    }
    // Pods come by another watch than the Deployment, and those that are known by then would move first.
    space.member(1).patch("Deployment/web/status", json!({"status": {"availableReplicas": 2}}));
    let stuck = "/status/aggregatedStatus/clusterName=member1/status/fairlead.dev~1unschedulable/pods";
    space.expect("ResourceBinding/web-deployment", stuck, 3);
    space.member(1).patch("Deployment/web/status", json!({"status": {"readyReplicas": 1, "availableReplicas": 1}}));
    space.expect_replicas("web", json!([3, 3]));
    space.roll_out(2, "web", 3);
    space.expect_replicas("web", json!([1, 3]));
}
