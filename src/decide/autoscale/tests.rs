use std::{collections::BTreeMap, sync::Arc};

use serde_json::{Value, json};

use super::{
    federated::{Decision, Facts, decide},
    measure,
};
use crate::{
    api::{
        autoscaling::{Autoscaler, MetricReport, PodCount, Reading},
        binding::Binding,
        time,
    },
    decide::fixtures::{divided, merged, typed},
};

/// Two clusters with half of the replicas each, whose pods request one core.
struct World {
    autoscaler: Autoscaler,
    replicas: i32,
    is_divided: bool,
    reports: BTreeMap<String, Arc<MetricReport>>,
    /// The cluster whose applier answers nothing new.
    stalled: &'static str,
    now: i64,
}

fn pods(count: i64) -> PodCount {
    PodCount { pods: count, requests: count * 1000 }
}

fn using(millis: i64, measured: i64) -> Reading {
    Reading { value: millis, measured: pods(measured), ..Reading::default() }
}

fn at_once() -> Value {
    let (up, down) = (
        json!({"policies": [{"type": "Pods", "value": 999, "periodSeconds": 1}]}),
        json!({"stabilizationWindowSeconds": 0}),
    );
    json!({"behavior": {"scaleUp": up, "scaleDown": down}})
}

impl World {
    fn new(replicas: i32, spec: Value) -> Self {
        let cpu = json!({"type": "Resource", "resource": {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 50}}});
        let base =
            json!({"scaleTargetRef": {"kind": "Deployment", "name": "web"}, "maxReplicas": 100, "metrics": [cpu]});
        let autoscaler = typed(json!({"metadata": {}, "spec": merged(base, spec)}));
        Self { autoscaler, replicas, is_divided: true, reports: BTreeMap::new(), stalled: "", now: 1000 }
    }

    fn binding(&self) -> Binding {
        let half = self.replicas / 2;
        let mut binding = divided(&if self.is_divided {
            [("a", self.replicas - half), ("b", half)]
        } else {
            [("a", self.replicas), ("b", self.replicas)]
        });
        binding.spec.placement = binding.spec.placement.filter(|_| self.is_divided);
        binding
    }

    /// Runs passes until the count changes or nothing does. Only what is stored goes from one to the next.
    fn run(&mut self, readings: [Reading; 2]) -> i32 {
        let before = self.replicas;
        for _ in 0..4 {
            let (scale, binding) =
                (json!({"spec": {"replicas": before}, "status": {"selector": "app"}}), self.binding());
            let (autoscaler, reports, now) = (&self.autoscaler, &self.reports, self.now);
            let facts = Facts {
                autoscaler,
                scale: Ok(&scale),
                rival: None,
                binding: Some(&binding),
                reports,
                is_ready: &|_| true,
                now,
            };
            let first = self.reports.values().zip(&readings).all(|(report, it)| report.status.readings == [it.clone()]);
            let Decision { questions, metadata, rescale, status, .. } = decide(&facts);
            // A pass on the readings from before is no part of this step.
            if first || self.reports.is_empty() {
                (self.autoscaler.metadata, self.autoscaler.status) = (metadata, status);
                if let Some((count, _)) = rescale {
                    self.replicas = count;
                    break;
                }
            }
            for ((cluster, question), reading) in questions.into_iter().zip(&readings) {
                let is_stalled = cluster == self.stalled;
                let report = Arc::make_mut(self.reports.entry(cluster).or_default());
                report.metadata.generation += i64::from(report.spec != question);
                (report.spec, report.status.readings) = (question, vec![reading.clone()]);
                report.status.observed_generation = Some(if is_stalled { 1 } else { report.metadata.generation });
            }
        }
        self.replicas
    }

    fn reasons(&self) -> String {
        self.autoscaler.status.conditions.iter().map(|it| it.reason.as_str()).collect::<Vec<_>>().join(" ")
    }
}

#[test]
fn the_pods_of_all_clusters_count_together_and_doubt_slows_a_change() {
    let (down, half) = (|| measure::failed("down"), || using(2500, 5));
    for (readings, expected) in [
        ([using(5000, 5), half()], 15),
        ([using(2900, 5), half()], 10),
        ([using(500, 5), using(1500, 5)], 4),
        ([Reading { missing: pods(3), ..using(200, 2) }, using(500, 5)], 8),
        ([Reading { unready: pods(4), ..using(700, 1) }, using(3500, 5)], 10),
        ([Reading { unready: pods(4), ..using(2000, 1) }, using(10_000, 5)], 24),
        ([using(0, 5), down()], 10),
        ([using(5000, 5), down()], 20),
        ([using(0, 5), Reading { missing: pods(1), ..Reading::default() }], 10),
        ([down(), down()], 10),
        ([using(i64::MAX, 5), using(i64::MAX, i64::MAX / 2000)], 100),
    ] {
        assert_eq!(World::new(10, at_once()).run(readings.clone()), expected, "{readings:?}");
    }
    let mut duplicated = World { is_divided: false, ..World::new(5, at_once()) };
    assert_eq!(duplicated.run([using(5000, 5), half()]), 8);
}

#[test]
fn an_object_is_summed_over_the_clusters_and_an_external_metric_is_not() {
    let (each, whole) = (json!({"type": "AverageValue", "averageValue": 2}), json!({"type": "Value", "value": 20}));
    let object = json!({"describedObject": {"kind": "Service", "name": "web"}});
    for (type_, target, second, expected) in [
        ("Object", &each, using(10_000, 5), 20),
        ("Object", &whole, using(10_000, 5), 20),
        ("External", &each, using(10_000, 5), 15),
        ("External", &each, measure::failed("down"), 15),
        ("External", &whole, measure::failed("down"), 15),
        ("Pods", &each, using(0, 5), 15),
    ] {
        let source = merged(json!({"metric": {"name": "queue"}, "target": target}), object.clone());
        let metrics = json!({"metrics": [{"type": type_, type_.to_lowercase(): source}]});
        assert_eq!(
            World::new(10, merged(at_once(), metrics)).run([using(30_000, 5), second]),
            expected,
            "{type_} {target}"
        );
    }
}

#[test]
fn a_cut_waits_out_its_window_and_for_a_new_answer_from_every_cluster() {
    let (mut world, idle) = (World::new(10, json!({})), || [using(500, 5), using(500, 5)]);
    assert_eq!(world.run(idle()), 10);
    world.now += 200;
    assert_eq!(world.run([using(2000, 5), using(2000, 5)]), 10);
    assert_eq!(world.reasons(), "ScaleDownStabilized ValidMetricFound DesiredWithinRange");
    world.now += 50;
    assert_eq!(world.run(idle()), 10);
    (world.now, world.stalled) = (world.now + 50, "b");
    assert_eq!(world.run(idle()), 10);
    world.stalled = "";
    assert_eq!(world.run(idle()), 8);
    world.now += 250;
    assert_eq!(world.run(idle()), 2);
}

#[test]
fn policies_and_bounds_set_the_pace() {
    let up = |rules| json!({"behavior": {"scaleUp": rules}});
    let policies = json!([{"type": "Pods", "value": 3, "periodSeconds": 30}, {"type": "Percent", "value": 100, "periodSeconds": 30}]);
    for (spec, expected) in [
        (json!({}), [4, 8, 16]),
        (json!({"maxReplicas": 5}), [4, 5, 5]),
        (json!({"minReplicas": 7}), [7, 14, 28]),
        (up(json!({})), [6, 12, 24]),
        (up(json!({"policies": policies})), [5, 5, 10]),
        (up(json!({"policies": policies, "selectPolicy": "Min"})), [4, 4, 7]),
        (up(json!({"selectPolicy": "Disabled"})), [2, 2, 2]),
        (up(json!({"stabilizationWindowSeconds": 20})), [2, 2, 6]),
        (up(json!({"tolerance": 99})), [2, 2, 2]),
    ] {
        let mut world = World::new(2, spec.clone());
        let counts = [0, 1, 2].map(|step| {
            world.now = 1000 + 15 * step;
            world.run([using(20_000, 1), using(20_000, 1)])
        });
        assert_eq!(counts, expected, "{spec}");
    }
}

#[test]
fn a_silent_cluster_never_causes_a_cut_and_no_count_leaves_its_bounds() {
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut world = World::new(random.i32(2..40), merged(at_once(), json!({"minReplicas": 2, "maxReplicas": 40})));
        for _ in 0..10 {
            let mut reading = || {
                let guessed = Reading {
                    missing: pods(random.i64(0..2)),
                    unready: pods(random.i64(0..2)),
                    ..using(random.i64(0..9000), random.i64(0..9))
                };
                if random.u8(..4) == 0 { measure::failed("down") } else { guessed }
            };
            let (readings, before) = ([reading(), reading()], world.replicas);
            world.now += 15;
            let after = world.run(readings.clone());
            assert!((2..=40).contains(&after), "seed {seed}");
            assert!(after >= before || readings.iter().all(|it| it.error.is_none()), "seed {seed}");
        }
    }
}

#[test]
fn pods_are_sorted_by_whether_their_value_can_be_trusted() {
    let metric = &World::new(1, json!({})).autoscaler.metrics()[0];
    let ready = |status, at| json!({"conditions": [{"type": "Ready", "status": status, "lastTransitionTime": time::format(at)}]});
    let sample = json!({"metadata": {"name": "p"}, "timestamp": time::format(100), "window": "30s", "containers": [{"usage": {"cpu": "250000000n"}}]});
    for (fields, now, expected) in [
        (json!({"status": ready("True", 70)}), 100, using(250, 1)),
        (json!({"status": ready("True", 71)}), 100, Reading { unready: pods(1), ..Reading::default() }),
        (json!({"status": ready("False", 29)}), 300, Reading { unready: pods(1), ..Reading::default() }),
        (json!({"status": ready("False", 30)}), 300, using(250, 1)),
        (json!({"metadata": {"name": "other"}}), 100, Reading { missing: pods(1), ..Reading::default() }),
        (json!({"metadata": {"deletionTimestamp": "now"}}), 100, Reading::default()),
        (json!({"spec": {"containers": [{"name": "app"}]}}), 100, measure::failed("container app requests no cpu")),
    ] {
        let spec = json!({"containers": [{"resources": {"requests": {"cpu": 1}}}]});
        let pod = json!({"metadata": {"name": "p"}, "spec": spec, "status": {"phase": "Running", "startTime": time::format(0)}});
        assert_eq!(
            measure::reading(metric, &[merged(pod, fields.clone())], std::slice::from_ref(&sample), now),
            expected,
            "{fields}"
        );
    }
    assert_eq!([100, 101].map(|value| measure::is_news(metric, &using(0, 4), &using(value, 4))), [false, true]);
}
