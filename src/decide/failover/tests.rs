use serde_json::json;

use super::*;
use crate::{
    api::{scoring::Profile, time},
    decide::{
        edges::Edges,
        fixtures::{binding, merged, typed},
        schedule::{describe, tests::*},
    },
};

/// A binding, its fleet, and the health that each cluster's copy reports.
struct Story {
    fleet: Fleet,
    web: Binding,
    health: BTreeMap<String, Health>,
    last: Option<Decision>,
    /// Added to every Work.
    manifest: Value,
    status: Value,
}

fn lost() -> Value {
    let condition = json!({"type": "Ready", "status": "False", "reason": "", "message": "", "lastTransitionTime": ""});
    merged(tainted("NoExecute"), json!({"status": {"conditions": [condition]}}))
}

impl Story {
    fn begin(spec: Value) -> Self {
        let mut story = Self {
            fleet: Fleet::plain(),
            web: binding(json!({"spec": spec})),
            health: BTreeMap::new(),
            last: None,
            manifest: json!({}),
            status: json!({"id": 7}),
        };
        story.step();
        story.health.extend(story.web.spec.clusters.iter().map(|target| (target.name.clone(), Health::Healthy)));
        story
    }

    fn works(&self) -> Vec<Arc<WorkSummary>> {
        let assigned = schedule::shares_of(&self.web);
        let work = |(cluster, health): (&String, &Health)| {
            let applied =
                json!({"type": "Applied", "status": "True", "reason": "", "message": "", "lastTransitionTime": ""});
            let identifier = json!({"ordinal": 0, "version": "", "kind": "", "resource": "", "name": ""});
            let status = json!({"conditions": [applied], "manifestStatuses": [{"identifier": identifier, "health": health, "status": self.status}]});
            let mut work = WorkSummary::of(typed(
                json!({"metadata": {"namespace": format!("karmada-es-{cluster}")}, "spec": {"workload": {"manifests": [self.manifest]}}, "status": status}),
            ));
            work.replicas = assigned.get(cluster.as_str()).copied();
            Arc::new(work)
        };
        self.health.iter().map(work).collect()
    }

    /// One pass. Returns where it is, and what it is leaving.
    fn step(&mut self) -> String {
        let works = self.works();
        let mut decision = place(&mut self.web, &works, self.fleet.snapshot(), |_| false, || true);
        let works = self.works();
        tasks::finish(
            &mut self.web,
            decision.scheduling.is_placed(),
            &Copies::new(&works, &self.fleet.members),
            self.fleet.now,
            &mut decision.alarm,
        );
        self.last = Some(decision);
        let leaving =
            self.web.spec.graceful_eviction_tasks.iter().map(|task| format!(", leaving {}", task.from_cluster));
        describe(&self.web.spec.clusters) + &leaving.collect::<String>()
    }

    fn report(&mut self, cluster: &str, health: Health) -> String {
        self.health.insert(cluster.into(), health);
        self.step()
    }

    fn change(&mut self, cluster: &str, patch: Value) -> String {
        self.fleet.change(cluster, patch);
        self.step()
    }

    fn at(&mut self, now: Seconds) -> String {
        self.fleet.now = now;
        self.step()
    }

    fn last(&self) -> &Decision {
        self.last.as_ref().unwrap()
    }
}

#[test]
fn the_old_copy_stays_however_long_the_new_one_takes_to_be_healthy() {
    let tolerating = json!({"clusterTolerations": [{"key": "repair", "tolerationSeconds": 30}]});
    let mut story = Story::begin(json!({"placement": merged(groups(&["a", "b"]), tolerating)}));
    assert_eq!((story.change("a", tainted("NoExecute")), story.last().alarm.0), ("a (6)".into(), Some(30)));
    assert_eq!(story.at(30), "b (6), leaving a");
    let task = json!({
        "fromCluster": "a", "purgeMode": "Gracefully", "replicas": 6, "reason": "TaintUntolerated", "producer": "TaintManager",
        "message": "the cluster has a NoExecute taint", "creationTimestamp": time::format(30), "clustersBeforeFailover": ["a"],
    });
    assert_eq!(json!(story.web.spec.graceful_eviction_tasks), json!([task]));
    assert_eq!(story.report("b", Health::Unhealthy), "b (6), leaving a");
    assert_eq!(story.at(1_000_000), "b (6), leaving a");
    assert_eq!(story.report("b", Health::Healthy), "b (6)");
    assert_eq!(story.change("a", json!({})), "b (6)");
}

#[test]
fn an_eviction_is_taken_back_if_the_old_cluster_recovers_first() {
    for (placement, during, after) in [
        (groups(&["a", "b"]), "b (6), leaving a", "a (6)"),
        (merged(groups(&["ab"]), weighted(&[])), "b (6), leaving a", "a (3), b (3)"),
    ] {
        let mut story = Story::begin(json!({"placement": placement}));
        story.health.insert("b".into(), Health::Unhealthy);
        assert_eq!(story.change("a", lost()), during);
        assert_eq!(story.change("a", json!({})), after);
    }
}

#[test]
fn with_nowhere_to_go_it_stays_says_so_and_still_scales() {
    let purging = json!({"cluster": {"purgeMode": "Directly"}});
    for placement in [groups(&["a"]), merged(groups(&["a", "b"]), dynamic()), merged(groups(&["ab"]), weighted(&[]))] {
        let mut story = Story::begin(json!({"placement": placement, "failover": purging}));
        story.fleet.change("b", merged(tainted("NoSchedule"), room(0)));
        let before = describe(&story.web.spec.clusters);
        assert_eq!(story.change("a", lost()), before);
        assert!(
            matches!(&story.last().scheduling, Scheduling::Failed { message, .. } if message.starts_with("it stays in a"))
        );
        story.web.spec.replicas = Some(8);
        assert!(["a (8)", "a (4), b (4)"].contains(&story.step().as_str()));
        story.change("a", json!({}));
        assert!(story.last().scheduling.is_placed());
    }
}

#[test]
fn nothing_is_evicted_out_of_turn_or_while_most_clusters_look_down() {
    let mut story = Story::begin(json!({"placement": groups(&["a", "c"])}));
    story.fleet.change("b", lost());
    assert_eq!(story.change("a", lost()), "a (6)");
    assert!(story.last().obstacle.is_some());
    story.fleet.change("b", json!({}));
    let before = story.web.clone();
    place(&mut story.web, &[], story.fleet.snapshot(), |_| false, || false);
    assert_eq!(story.web, before);
    assert_eq!(story.step(), "c (6), leaving a");
}

#[test]
fn an_application_fails_over_after_an_unbroken_spell_of_ill_health() {
    let rules = |purge: &str, path: &str| {
        let state = json!({"rules": [{"aliasLabelName": "id", "jsonPath": path}]});
        json!({"application": {"decisionConditions": {"tolerationSeconds": 10}, "purgeMode": purge, "statePreservation": state}})
    };
    for (purge, after_grace, when_healthy) in
        [("Gracefully", "b (6)", "b (6)"), ("Never", "b (6), leaving a", "b (6), leaving a")]
    {
        let mut story = Story::begin(json!({"placement": groups(&["a", "b"]), "failover": rules(purge, "{.id}")}));
        story.report("a", Health::Unhealthy);
        story.fleet.now = 9;
        story.report("a", Health::Healthy);
        story.report("a", Health::Unhealthy);
        assert_eq!(story.web.metadata.annotation("fairlead.dev/scheduling"), Some(r#"{"unhealthySince":{"a":9}}"#));
        assert_eq!([story.at(18), story.at(19)], ["a (6)", "b (6), leaving a"]);
        assert_eq!(story.web.spec.graceful_eviction_tasks[0].preserved_label_state["id"], "7");
        assert_eq!(story.at(619), "b (6), leaving a", "the grace period is over, but the new copy is not even there");
        assert_eq!(story.report("b", Health::Unhealthy), after_grace);
        assert_eq!(story.report("b", Health::Healthy), when_healthy);
    }
    for (placement, path) in [(json!({}), "{.id}"), (groups(&["a", "b"]), "{.none}")] {
        let mut story = Story::begin(json!({"placement": placement, "failover": rules("Directly", path)}));
        let before = story.report("a", Health::Unhealthy);
        assert_eq!(story.at(99), before);
        assert!(story.last().obstacle.is_some() || !story.last().scheduling.is_placed());
    }
}

#[test]
fn a_healthy_cluster_that_an_eviction_displaces_keeps_its_copy_and_comes_back_with_the_other() {
    for (cluster, ending) in [("c", "c (6)"), ("a", "a (3), b (3)")] {
        let mut story = Story::begin(json!({"placement": merged(groups(&["ab", "c"]), dynamic())}));
        story.fleet.change("b", room(0));
        assert_eq!([story.change("a", lost()), story.step()], ["c (6), leaving a, leaving b"; 2]);
        story.fleet.change(cluster, json!({}));
        assert_eq!(story.report(cluster, Health::Healthy), ending);
    }
}

#[test]
fn a_group_that_is_outgrown_keeps_its_copy_until_the_next_one_works() {
    let mut story = Story::begin(json!({"placement": merged(groups(&["a", "b"]), dynamic())}));
    story.web.spec.replicas = Some(7);
    assert_eq!([story.change("a", room(0)), story.report("b", Health::Healthy)], ["b (7), leaving a", "b (7)"]);
}

#[test]
fn a_recovered_copy_gets_its_replicas_back_from_those_that_took_them() {
    for strategy in [aggregated(), dynamic()] {
        let clusters = json!([{"name": "a", "replicas": 3}, {"name": "b", "replicas": 3}]);
        let mut story = Story::begin(json!({"placement": merged(groups(&["ab"]), strategy), "clusters": clusters}));
        story.health.insert("b".into(), Health::Unhealthy);
        assert_eq!([story.change("a", lost()), story.change("a", json!({}))], ["b (6), leaving a", "a (3), b (3)"]);
    }
}

#[test]
fn another_scheduler_has_to_place_the_replicas_before_the_old_copy_goes() {
    let clusters = json!([{"name": "a", "replicas": 3}, {"name": "b", "replicas": 3}]);
    let mut story = Story::begin(json!({"placement": dynamic(), "clusters": clusters, "schedulerName": "other"}));
    assert_eq!([story.change("a", lost()), story.step()], ["b (3), leaving a"; 2]);
    story.web.spec.clusters[0].replicas = Some(6);
    assert_eq!(story.step(), "b (6)");
}

#[test]
fn a_suspended_cluster_is_no_refuge() {
    let suspension = json!({"dispatchingOnClusters": {"clusterNames": ["b"]}});
    let mut story = Story::begin(json!({"placement": groups(&["a", "b"]), "suspension": suspension}));
    assert_eq!(story.change("a", lost()), "a (6)");
}

#[test]
fn a_task_does_not_bar_its_cluster_for_ever() {
    let mut story = Story::begin(json!({"placement": groups(&["a", "b"])}));
    story.health.insert("a".into(), Health::Unhealthy);
    story.change("a", lost());
    story.web.spec.placement = Some(typed(groups(&["a"])));
    assert_eq!(story.change("a", json!({})), "b (6), leaving a");
    assert_eq!([story.report("b", Health::Healthy), story.step()], ["b (6)", "a (6)"]);

    let mut story =
        Story::begin(json!({"placement": groups(&["a", "b"]), "failover": {"cluster": {"purgeMode": "Directly"}}}));
    story.change("a", lost());
    story.health.remove("a");
    assert_eq!((story.report("b", Health::Unhealthy), story.last().alarm.0), ("b (6), leaving a".into(), Some(600)));
    assert_eq!(story.at(600), "b (6)");
}

fn job(placement: Value) -> Story {
    let mut story = Story::begin(json!({"placement": placement}));
    (story.web.spec.resource.api_version, story.web.spec.resource.kind) = ("batch/v1".into(), "Job".into());
    let apis = json!([{"groupVersion": "batch/v1", "resources": [{"name": "jobs", "kind": "Job"}]}]);
    story.fleet = Fleet::of(vec![json!({"status": {"apiEnablements": apis}}); 3]);
    story.manifest = json!({"apiVersion": "batch/v1", "kind": "Job", "spec": {"completions": 5}});
    story
}

#[test]
fn a_job_that_has_just_failed_is_not_run_again() {
    for (conditions, expected) in
        [(json!([]), "b (6), leaving a"), (json!([{"type": "Failed", "status": "True"}]), "a (6)")]
    {
        let mut story = job(groups(&["a", "b"]));
        story.status = json!({"conditions": conditions});
        assert_eq!(story.change("a", tainted("NoExecute")), expected);
    }
}

#[test]
fn a_divided_job_drops_a_cluster_only_for_a_new_one() {
    for (group, expected, is_placed) in [("b", "a (3), b (3)", false), ("bc", "b (3), c (3)", true)] {
        let mut story = job(merged(groups(&["ab"]), weighted(&[])));
        story.web.spec.placement = Some(typed(merged(groups(&[group]), weighted(&[]))));
        assert_eq!((story.step(), story.last().scheduling.is_placed()), (expected.into(), is_placed));
    }
}

fn profile(scorers: Value) -> Option<Profile> {
    Some(typed(json!({"metadata": {}, "spec": {"scorers": scorers}})))
}

#[test]
fn scores_move_a_workload_only_if_steady_is_listed_and_then_gracefully() {
    let favouring = |cluster: &str| {
        vec![Arc::new(typed(
            json!({"metadata": {}, "spec": {"clusterName": cluster, "scores": [{"name": "s", "value": 100}]}}),
        ))]
    };
    let add_on = json!({"name": "AddOn", "score": "s", "weight": 10});
    let mut story = Story::begin(json!({"placement": spread(&[("cluster", 1, 1)]), "clusters": [{"name": "a"}]}));
    (story.fleet.scores, story.fleet.profile) = (favouring("b"), profile(json!([add_on])));
    assert_eq!(story.step(), "a (6)");
    story.fleet.profile = profile(json!([add_on, {"name": "Steady", "weight": 10}]));
    assert_eq!(story.step(), "a (6)", "a tie moves nothing");
    story.fleet.profile = profile(json!([add_on, {"name": "Steady", "weight": 9}]));
    assert_eq!([story.step(), story.report("b", Health::Healthy)], ["b (6), leaving a", "b (6)"]);
    story.fleet.scores = favouring("c");
    assert_eq!([story.at(19), story.at(40)], ["b (6)", "c (6), leaving b"]);
}

#[test]
fn workloads_that_balance_moves_come_to_rest() {
    for seed in 0..40 {
        let (mut random, mut fleet) = (fastrand::Rng::with_seed(seed), Fleet::plain());
        let weights = [("Steady", random.i32(-2..2)), ("Balance", random.choice([-3, 2, 10]).unwrap())];
        fleet.profile = profile(weights.iter().map(|(name, weight)| json!({"name": name, "weight": weight})).collect());
        let one = |uid: u32| json!({"placement": spread(&[("cluster", 1, 1)]), "replicas": 1, "resource": {"uid": uid.to_string()}});
        let start = |uid| {
            binding(
                json!({"spec": merged(one(uid), json!({"clusters": [{"name": if uid < 17 { "a" } else { "b" }}]}))}),
            )
        };
        let mut all: Vec<_> = (0..20).map(start).collect();
        all.iter().for_each(|web| fleet.loads.shift(None, Some(&Edges::of(web))));
        let mut moves = [0; 6];
        for round in &mut moves {
            fleet.now += 60;
            random.shuffle(&mut all);
            for web in &mut all {
                let before = Edges::of(web);
                place(web, &[], fleet.snapshot(), |_| false, || true);
                *round += std::mem::take(&mut web.spec.graceful_eviction_tasks).len();
                fleet.loads.shift(Some(&before), Some(&Edges::of(web)));
            }
        }
        assert!(moves[0] > 0 && moves[2..] == [0; 4], "seed {seed}: {moves:?}");
    }
}

#[test]
fn old_pods_that_serve_are_not_given_up_for_a_copy_that_is_just_as_unhealthy() {
    let stalled = json!({"replicas": 7, "updatedReplicas": 1, "readyReplicas": 6});
    for (purge_mode, expected) in [("Gracefully", "b (6), leaving a"), ("Directly", "a (6)")] {
        let application =
            json!({"decisionConditions": {"tolerationSeconds": 10}, "purgeMode": purge_mode, "gracePeriodSeconds": 10});
        let mut story =
            Story::begin(json!({"placement": groups(&["a", "b"]), "failover": {"application": application}}));
        (story.manifest, story.status) = (json!({"apiVersion": "apps/v1", "kind": "Deployment"}), stalled.clone());
        story.report("a", Health::Unhealthy);
        assert_eq!(story.at(10), expected);
        story.report("b", Health::Unhealthy);
        assert_eq!(story.at(1_000_000), expected);
    }
}

#[test]
fn an_eviction_is_not_taken_back_to_a_cluster_that_the_policy_has_since_ruled_out() {
    let mut story = Story::begin(json!({"placement": groups(&["a", "b"])}));
    assert_eq!(story.change("a", tainted("NoExecute")), "b (6), leaving a");
    story.web.spec.placement = Some(typed(groups(&["b"])));
    story.step();
    assert_eq!(story.change("a", json!({"spec": {"taints": null}})), "b (6), leaving a");
}

#[test]
fn an_eviction_is_taken_back_if_the_only_new_place_leaves_the_fleet() {
    let application = json!({"decisionConditions": {"tolerationSeconds": 10}, "purgeMode": "Gracefully"});
    let mut story = Story::begin(json!({"placement": groups(&["a", "b"]), "failover": {"application": application}}));
    story.report("a", Health::Unhealthy);
    assert_eq!(story.at(10), "b (6), leaving a");
    assert_eq!(story.change("b", json!({"metadata": {"deletionTimestamp": time::format(10)}})), "a (6)");
}
