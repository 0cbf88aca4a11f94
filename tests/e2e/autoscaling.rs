//! Members' own autoscalers, FederatedHPAs and CronFederatedHPAs. The stories share one fleet, since they mostly wait.

use std::{collections::BTreeSet, thread};

use fairlead::local::Nodes;
use serde_json::{Value, json};

use crate::harness::{
    api::Api,
    eventually,
    guide::Terminal,
    objects::*,
    programs::Kubernetes::Usual,
    proxy::{Fault, Proxy},
    world::{Space, World},
};

const ACTIVE: &str = "/status/conditions/type=ScalingActive/reason";
const ABLE: &str = "/status/conditions/type=AbleToScale/reason";
const COUNT: &str = "/spec/replicas";

/// It scales the Deployment of its name at once, as far as its metric asks.
pub fn autoscaler(kind: &str, name: &str, metric: Value) -> Value {
    let up = json!({"policies": [{"type": "Pods", "value": 100, "periodSeconds": 1}]});
    object(kind, name).with(spec(json!({
        "scaleTargetRef": selector(&format!("Deployment/{name}")),
        "maxReplicas": 40,
        "metrics": [metric],
        "behavior": {"scaleUp": up, "scaleDown": {"stabilizationWindowSeconds": 0}},
    })))
}

fn cpu(percent: u32) -> Value {
    json!({"type": "Resource", "resource": {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": percent}}})
}

pub fn create_pod(member: &Api, app: &str, name: &str, image: &str) {
    let container = json!({"name": "app", "image": image, "resources": {"requests": {"cpu": 1, "memory": 1000}}});
    member.create(object("Pod", name).with(labelled("app", app)).with(spec(json!({"containers": [container]}))));
}

pub fn create_sample(member: &Api, app: &str, pod: &str, amount: u32) {
    let containers = json!([{"name": "app", "usage": {"cpu": format!("{amount}m"), "memory": amount.to_string()}}]);
    let sample = json!({"timestamp": "2100-01-01T00:00:00Z", "window": "30s", "containers": containers});
    member.create(object("PodMetrics", pod).with(labelled("app", app)).with(sample));
}

fn set_load(space: &Space, member: usize, cores: u32) {
    let load = object("ConfigMap", "simulated-load").with(json!({"data": {"web": cores.to_string()}}));
    space.member(member).try_create(load.clone());
    space.member(member).replace(load);
}

#[test]
fn workloads_scale_with_their_load_and_the_clock() {
    let world = &World::of(Usual, &[Usual; 2], Nodes::Several).join_all();
    world.start("a", &[]);
    let proxy = &Proxy::before_member(world, 2);
    thread::scope(|scope| {
        scope.spawn(|| the_guide_scales_its_example(world));
        scope.spawn(|| the_count_is_the_one_that_kubernetes_comes_to(world));
        scope.spawn(|| custom_and_external_metrics_count_and_a_silent_cluster_cuts_nothing(world, proxy));
        members_autoscalers_are_followed_and_a_move_takes_what_runs(world);
    });
    windows_and_runs_outlast_a_restart(world);
}

fn the_guide_scales_its_example(world: &World) {
    let terminal = Terminal::new(&world.fleet.kubeconfig(), &[]);
    let (mut guide, space) = (terminal.open("autoscale"), world.existing_space("checkout"));
    guide.step();
    space.expect_replicas("api", json!([2, 2]));
    guide.step();
    eventually("whether it has tripled", true, || space.read("Deployment/api", COUNT).as_i64() >= Some(11));
    space.expect("FederatedHPA/api", ACTIVE, "ValidMetricFound");
    let said = guide.step();
    assert!(said.contains("FederatedHPA api keeps it from") && said.contains("rule opening"), "{said}");
}

/// Both autoscalers scale a paused Deployment, so the pods that they measure stay the same.
fn the_count_is_the_one_that_kubernetes_comes_to(world: &World) {
    let space = world.space();
    let member = space.member(1);
    space.create(policy("p", "Deployment", &[1]));
    let start = |seed: u64| {
        let (mut random, app) = (fastrand::Rng::with_seed(seed), format!("case{seed}"));
        let (count, level) = (random.u32(2..8), random.u32(100..1500));
        for number in 0..count {
            let (name, state) = (format!("{app}-{number}"), if number == 0 { 9 } else { random.u8(..8) });
            create_pod(member, &app, &name, if state == 0 { "app:broken" } else { "app:1" });
            if state > 0 {
                member.expect(&format!("Pod/{name}"), "/status/phase", "Running");
            }
            if state > 1 {
                create_sample(member, &app, &name, level + random.u32(..200));
            }
        }
        let each = json!({"name": "memory", "target": {"type": "AverageValue", "averageValue": 700}});
        let metric = match seed % 3 {
            0 => cpu(random.u32(40..120)),
            1 => json!({"type": "Resource", "resource": each}),
            _ => {
                json!({"type": "ContainerResource", "containerResource": cpu(70)["resource"].take().with(json!({"container": "app"}))})
            }
        };
        let (paused, twin) = (deployment(&app, count).with(spec(json!({"paused": true}))), format!("{app}-twin"));
        member.create(paused.clone().with(object("Deployment", &twin)));
        member.create(autoscaler("HorizontalPodAutoscaler", &twin, metric.clone()));
        space.create(paused);
        space.create(autoscaler("FederatedHPA", &app, metric));
        (app, i64::from(count))
    };
    let mut directions = BTreeSet::new();
    for (app, at_first) in (0..18).map(start).collect::<Vec<_>>() {
        let (ours, theirs) = (format!("FederatedHPA/{app}"), format!("HorizontalPodAutoscaler/{app}-twin"));
        member.expect(&theirs, ACTIVE, "ValidMetricFound");
        let status = member.read(&theirs, "/status");
        space.expect(&ours, ACTIVE, "ValidMetricFound");
        space.expect(&ours, ABLE, "ReadyForNewScale");
        space.expect(&format!("Deployment/{app}"), COUNT, &status["desiredReplicas"]);
        assert_eq!(space.read(&ours, "/status/currentMetrics"), status["currentMetrics"], "{app}");
        directions.insert(status["desiredReplicas"].as_i64().unwrap().cmp(&at_first));
    }
    assert_eq!(directions.len(), 3, "the cases must go up, down and nowhere");
}

/// The proxy stands in for member2's metrics adapters. member1 has none.
fn custom_and_external_metrics_count_and_a_silent_cluster_cuts_nothing(world: &World, proxy: &Proxy) {
    let space = world.space();
    let within = format!("metrics.k8s.io/v1beta1/namespaces/{}", space.namespace);
    let paths = [
        format!("/apis/custom.{within}/pods/%2A/rps?labelSelector=app%3Dpods&metricLabelSelector=queue%3Da"),
        format!("/apis/custom.{within}/ingresses.networking.k8s.io/door/rps?metricLabelSelector=queue%3Da"),
        format!("/apis/external.{within}/rps?labelSelector=queue%3Da"),
    ];
    let values = json!({"items": [{"describedObject": {"name": "pods-1"}, "value": "30"}]});
    proxy.inject(move |seen| if paths.contains(&seen.uri) { Fault::Answer(values.clone()) } else { Fault::None });
    create_pod(space.member(2), "pods", "pods-1", "app:1");
    space.member(2).expect("Pod/pods-1", "/status/phase", "Running");
    space.create(policy("p", "Deployment", &[2]));
    space.create(policy("both", "Deployment/silent", &[]).with(weighted(&[])));
    let source = json!({"metric": {"name": "rps", "selector": {"matchLabels": {"queue": "a"}}}, "target": {"type": "AverageValue", "averageValue": 10}});
    let of_door = source.clone().with(json!({"describedObject": selector("Ingress/door")}));
    for (name, type_, source, count) in [
        ("pods", "Pods", &source, 1),
        ("object", "Object", &of_door, 1),
        ("external", "External", &source, 8),
        ("silent", "External", &source, 8),
    ] {
        space.create(autoscaler("FederatedHPA", name, json!({"type": type_, type_.to_lowercase(): source})));
        space.expect(&format!("FederatedHPA/{name}"), ABLE, "FailedGetScale");
        space.create(deployment(name, count).with(spec(json!({"paused": true}))));
    }
    ["pods", "object", "external"].iter().for_each(|name| space.expect_replicas(name, json!([null, 3])));
    eventually("whether member1 is named", true, || {
        space
            .read("FederatedHPA/silent", "/status/conditions/type=ScalingActive/message")
            .to_string()
            .contains("in member1, no metrics API")
    });
    space.expect("FederatedHPA/silent", "/status/currentMetrics/0/type", "External");
    assert!(world.status()["stuck"].to_string().contains(&format!("{}/silent", space.namespace)));

    let second = autoscaler("FederatedHPA", "object", cpu(1)).with(object("FederatedHPA", "second"));
    space.create(second.with(spec(json!({"minReplicas": 9}))));
    space.expect("FederatedHPA/second", ACTIVE, "AmbiguousSelector");
    assert_eq!(["object", "silent"].map(|name| space.read(&format!("Deployment/{name}"), COUNT)), [3, 8]);
    space.delete("FederatedHPA/object");
    space.expect("Deployment/object", COUNT, 9);
    space.delete("FederatedHPA/silent");
    let reports = || world.hub.list("MetricReport").iter().filter(|it| it["spec"]["autoscaler"] == "silent").count();
    eventually("its reports", 0, reports);
}

fn members_autoscalers_are_followed_and_a_move_takes_what_runs(world: &World) {
    let space = world.space();
    let kinds = selecting(&[selector("Deployment"), selector("HorizontalPodAutoscaler")]);
    space.create(policy("p", "Deployment", &[]).with(kinds).with(weighted(&[])));
    // The simulated load does not follow a move, so the autoscaler that gains would cut its share again.
    let only_up = spec(json!({"behavior": {"scaleDown": {"selectPolicy": "Disabled"}}}));
    space.create(autoscaler("HorizontalPodAutoscaler", "web", cpu(100)).with(only_up));
    space.create(deployment("web", 2).with(requesting("1")));
    space.member(1).expect("HorizontalPodAutoscaler/web", ACTIVE, "FailedGetResourceMetric");
    space.expect_replicas("web", json!([1, 1]));
    set_load(&space, 1, 8);
    set_load(&space, 2, 2);
    space.expect_replicas("web", json!([8, 2]));
    space.expect("Deployment/web", COUNT, 10);
    let pods = || Vec::from_iter(space.member(1).list("Pod").iter().map(|pod| pod["metadata"]["uid"].clone()));
    space.member(1).expect("Deployment/web", "/status/readyReplicas", 8);
    let running = pods();

    space.patch("Deployment/web", spec(json!({"replicas": 2})).with(labelled("applied", "again")));
    space.expect_copies("Deployment/web", "/metadata/labels/applied", json!(["again", "again"]));
    space.expect("Deployment/web", COUNT, 10);
    assert_eq!(pods(), running);
    assert!(!space.events("Deployment/web").iter().any(|event| event.starts_with("Drifted")));
    assert!(world.succeed(&["explain", "deploy/web", "-n", &space.namespace]).contains("10 is the sum of theirs"));

    space.patch("PropagationPolicy/p", placed_on(&[2]));
    space.expect_replicas("web", json!([null, 10]));
    space.member(2).delete("ConfigMap/simulated-load");
    for count in [0, 3] {
        space.patch("Deployment/web", spec(json!({"replicas": count})));
        space.expect_replicas("web", json!([null, count]));
        space.expect("ResourceBinding/web-deployment", COUNT, (count > 0).then_some(count));
        eventually("the pods", count, || space.member(2).list("Pod").len());
    }
}

fn windows_and_runs_outlast_a_restart(world: &World) {
    let space = world.space();
    create_pod(space.member(1), "idle", "idle-1", "app:1");
    create_sample(space.member(1), "idle", "idle-1", 1);
    let kinds = selecting(&[selector("Deployment"), selector("HorizontalPodAutoscaler")]);
    space.create(policy("p", "Deployment", &[1]).with(kinds).with(weighted(&[])));
    for name in ["idle", "night", "own"] {
        space.create(deployment(name, 5).with(spec(json!({"paused": true}))));
    }
    space.create(autoscaler("FederatedHPA", "idle", cpu(50)).with(spec(json!({"behavior": null}))));
    let rule = json!({"name": "year", "schedule": "0 0 1 1 *", "targetReplicas": 2, "targetMaxReplicas": 30});
    let targets = [("count", "Deployment/night"), ("bounds", "FederatedHPA/idle"), ("rival", "Deployment/idle")];
    let history = |name: &str, field: &str| {
        space.read(&format!("CronFederatedHPA/{name}"), &format!("/status/executionHistories/0/{field}"))
    };
    for (name, target) in targets {
        space.create(
            object("CronFederatedHPA", name).with(spec(json!({"scaleTargetRef": selector(target), "rules": [rule]}))),
        );
        eventually("whether it has a next run", true, || history(name, "nextExecutionTime").is_string());
    }
    space.expect("FederatedHPA/idle", ABLE, "ScaleDownStabilized");
    let window = "/metadata/annotations/fairlead.dev~1autoscaling";
    let (before, missed) = (
        space.read("FederatedHPA/idle", window),
        json!({"ruleName": "year", "nextExecutionTime": "2020-01-01T00:00:00Z"}),
    );

    world.kill("a");
    for (name, _) in targets {
        space.patch(&format!("CronFederatedHPA/{name}/status"), json!({"status": {"executionHistories": [missed]}}));
    }
    ["b", "c"].iter().for_each(|name| world.launch(name, &["--no-replica-write-back"]));
    space.expect_replicas("night", json!([2, null]));
    space.expect("FederatedHPA/idle", "/status/observedGeneration", 2);
    space.expect_event("CronFederatedHPA/rival", "ScaleFailed");
    space.patch("Deployment/night", spec(json!({"replicas": 4})));
    world.stop("b");
    space.create(autoscaler("HorizontalPodAutoscaler", "own", cpu(50)).with(spec(json!({"minReplicas": 7}))));
    space.expect("ResourceBinding/own-deployment", COUNT, 7);
    space.catch_up();
    assert_eq!(["idle", "night", "own"].map(|name| space.read(&format!("Deployment/{name}"), COUNT)), [5, 4, 5]);
    assert_eq!(history("count", "successfulExecutions").as_array().unwrap().len(), 1);
    assert_eq!(
        [space.read("FederatedHPA/idle", window), space.read("FederatedHPA/idle", "/spec/maxReplicas")],
        [before, 30.into()]
    );
}
