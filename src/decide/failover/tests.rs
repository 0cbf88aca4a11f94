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
}

fn lost() -> Value {
    let condition = json!({"type": "Ready", "status": "False", "reason": "", "message": "", "lastTransitionTime": ""});
    merged(tainted("NoExecute"), json!({"status": {"conditions": [condition]}}))
}

impl Story {
    fn begin(spec: Value) -> Self {
        let mut story =
            Self { fleet: Fleet::plain(), web: binding(json!({"spec": spec})), health: BTreeMap::new(), last: None };
        story.step();
        story.health.extend(story.web.spec.clusters.iter().map(|target| (target.name.clone(), Health::Healthy)));
        story
    }

    fn works(&self) -> Vec<Arc<WorkSummary>> {
        let held = schedule::held_by(&self.web);
        let work = |(cluster, health): (&String, &Health)| {
            let applied =
                json!({"type": "Applied", "status": "True", "reason": "", "message": "", "lastTransitionTime": ""});
            let identifier = json!({"ordinal": 0, "version": "", "kind": "", "resource": "", "name": ""});
            let status = json!({"conditions": [applied], "manifestStatuses": [{"identifier": identifier, "health": health, "status": {"id": 7}}]});
            let mut work = WorkSummary::of(typed(
                json!({"metadata": {"namespace": format!("karmada-es-{cluster}")}, "spec": {}, "status": status}),
            ));
            work.replicas = held.get(cluster.as_str()).copied();
            Arc::new(work)
        };
        self.health.iter().map(work).collect()
    }

    /// One pass. Returns where it is, and what it is leaving.
    fn step(&mut self) -> String {
        let works = self.works();
        let mut decision = place(&mut self.web, &works, self.fleet.snapshot(), || true);
        let works = self.works();
        tasks::finish(&mut self.web, &Copies::new(&works, &self.fleet.sites), self.fleet.now, &mut decision.alarm);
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
    place(&mut story.web, &[], story.fleet.snapshot(), || false);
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
        let mut moves = Vec::new();
        for _ in 0..6 {
            fleet.now += 60;
            random.shuffle(&mut all);
            moves.push(0);
            for web in &mut all {
                let before = Edges::of(web);
                place(web, &[], fleet.snapshot(), || true);
                *moves.last_mut().unwrap() += std::mem::take(&mut web.spec.graceful_eviction_tasks).len();
                fleet.loads.shift(Some(&before), Some(&Edges::of(web)));
            }
        }
        assert!(moves[0] > 0 && moves[2..] == [0; 4], "seed {seed}: {moves:?}");
    }
}
