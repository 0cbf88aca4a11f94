//! `get`, `describe`, `events` and `logs`. A mock stands in for the kubelet.

use std::{
    io::{BufRead, BufReader},
    process::{Command, Stdio},
    sync::{Arc, Mutex},
};

use super::*;
use crate::harness::{webhook::Webhook, world::FAIRLEAD};

#[test]
fn each_member_is_shown_and_one_that_does_not_answer_is_named() {
    let world = world_with_pods(3);
    let space = world.space();
    space.create(policy("web", WEB, &[1, 2]));
    space.create(deployment("web", 1));
    space.expect(WEB, "/status/readyReplicas", 2);
    let (code, text) = run(&world, &space, "get deploy/web");
    let cells = |line: &str| line.split_whitespace().take(3).collect::<Vec<_>>().join(" ");
    let rows: Vec<_> = text.lines().map(cells).collect();
    assert_eq!((code, rows.join("|").as_str()), (0, "CLUSTER NAME READY|member1 web 1/1|member2 web 1/1"));
    expect_said(&world, &space, "get pods -l app=web -owide --cluster member2", &["NODE", "member2   web-"]);
    assert_eq!(run(&world, &space, "get pods -l app=other"), (0, "No resources found.\n".into()));
    assert_eq!(expect_said(&world, &space, "get deploy/none", &["there is no Deployment none"]), 1);
    expect_said(&world, &space, "get secrets", &["Secrets in members are never shown"]);
    expect_said(&world, &space, "get nodes -oname", &["member3 node/"]);
    expect_said(&world, &space, "get deploy -A", &["NAMESPACE", &space.namespace]);
    (0..120)
        .for_each(|index| drop(space.member(1).create(config_map(&format!("c{index}"), "1").with(labelled("a", "b")))));
    let list: Value = run(&world, &space, "get cm -l a=b -ojson").1.parse().unwrap();
    let last = &list["items"][119];
    assert_eq!([&last["kind"], &last["metadata"]["annotations"]["fairlead.dev/cluster"]], ["ConfigMap", "member1"]);

    a_log_is_read_and_followed(&world, &space);
    space.patch(WEB, image("app:broken"));
    expect_said(&world, &space, "describe deploy/web", &["web in member2:", "cannot pull image", "ScalingReplicaSet"]);
    expect_said(&world, &space, "events deploy/web", &["member1", "member2", "SuccessfulCreate"]);

    world.signal("member2", rustix::process::Signal::STOP);
    let parts = ["member1   web", "error: member2: ", "its last report of Deployment.apps"];
    assert_eq!(expect_said(&world, &space, "get deploy/web", &parts), 1);
    world.signal("member2", rustix::process::Signal::CONT);
    world.hub.patch("Cluster/member3", spec(json!({"syncMode": "Pull"})));
    expect_said(&world, &space, "get pods --cluster member3", &["member3: it is a pull member"]);
    eventually("the queries that are left", 0, || space.list("FleetQuery").len());
}

fn a_log_is_read_and_followed(world: &World, space: &Space) {
    let log = Arc::new(Mutex::new("2026-01-01T00:00:00.1Z first \u{1b}[2J\n".to_owned()));
    let shown = log.clone();
    let kubelet =
        Webhook::answering(move |path| path.as_str()?.contains("/app?").then(|| shown.lock().unwrap().clone().into()));
    let node = format!("Node/{}/status", world.members[0].list("Node")[0]["metadata"]["name"].as_str().unwrap());
    let status = json!({"addresses": [{"type": "InternalIP", "address": "127.0.0.1"}], "daemonEndpoints": {"kubeletEndpoint": {"Port": kubelet.port}}});
    world.members[0].patch(&node, json!({"status": status}));
    assert_eq!(expect_said(world, space, "logs deploy/web --cluster member1", &["[member1/web-", "] first  [2J\n"]), 0);

    let mut command = Command::new(FAIRLEAD);
    command.args(["logs", "-f", "-l", "app=web", "--cluster", "member1", "-n", &space.namespace]);
    let mut follower = command.env("KUBECONFIG", world.fleet.kubeconfig()).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(follower.stdout.take().unwrap()).lines().map(Result::unwrap);
    let first = lines.next().unwrap();
    *log.lock().unwrap() += "2026-01-01T00:00:00.2Z second\n";
    let second = lines.next().unwrap();
    follower.kill().unwrap();
    follower.wait().unwrap();
    assert!(first.contains("first") && second.ends_with("] second"), "{first} {second}");
}
