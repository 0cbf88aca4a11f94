use std::{collections::BTreeMap, sync::Arc};

use serde_json::{Value, json};

use super::{
    advance::{Latest, Placed, Situation, advance},
    dependency::{Dependent, Wanted, is_kept_in, wanted},
    is_stalled,
    revision::{Content, Revision},
    secret_name,
};
use crate::{
    api::{
        cluster::Cluster,
        marks::{POLICY_ID, RESTART_ON_CHANGE},
        object::{Name, ObjectKey},
        rollout::{CountOrPercent, Outcome, Phase, RevisionRecord, RolloutSpec, RolloutStatus, StrategySpec},
        time,
    },
    decide::{
        fixtures::{cluster, deployment, merged, typed},
        validate,
    },
};

/// A workload on the clusters a to d, whose stable revision is "old". A cluster runs at once what it is admitted to.
#[derive(Clone)]
struct Story {
    status: RolloutStatus,
    spec: RolloutSpec,
    strategy: Option<StrategySpec>,
    clusters: Vec<Arc<Cluster>>,
    latest: String,
    /// The clusters that are healthy, each with when it became so.
    healthy: BTreeMap<char, i64>,
    away: String,
    approved: Vec<&'static str>,
    may_abort: bool,
    now: i64,
}

fn record(name: &str) -> RevisionRecord {
    RevisionRecord { name: name.into(), seen_at: time::format(0), ..RevisionRecord::default() }
}

impl Story {
    /// The canary is a, and production is b and c. The arguments are patches to those stages.
    fn new(canary: Value, production: Value) -> Self {
        let stage = |name, clusters: &[&str], patch| {
            merged(json!({"name": name, "clusters": {"clusterNames": clusters}}), patch)
        };
        let stages = [
            stage("canary", &["a"], canary),
            stage("empty", &["z"], json!({"approval": true})),
            stage("production", &["a", "b", "c"], production),
        ];
        let revisions = vec![RevisionRecord { outcome: Some(Outcome::Released), ..record("old") }];
        Self {
            status: RolloutStatus { stable: Some("old".into()), revisions, ..RolloutStatus::default() },
            spec: RolloutSpec::default(),
            strategy: Some(typed(json!({"stages": stages}))),
            clusters: ["a", "b", "c", "d"].map(|name| cluster(name, json!({}))).into(),
            latest: "new".into(),
            healthy: BTreeMap::new(),
            away: String::new(),
            approved: Vec::new(),
            may_abort: true,
            now: 0,
        }
    }

    fn revision_in(&self, cluster: &Cluster) -> &str {
        &self.status.revision_for(&cluster.metadata.name).unwrap().name
    }

    fn next(&self) -> RolloutStatus {
        let letter = |cluster: &Cluster| cluster.metadata.name.chars().next().unwrap();
        let placed = self.clusters.iter().map(|cluster| Placed {
            cluster,
            is_reachable: !self.away.contains(letter(cluster)),
            healthy: self.healthy.get(&letter(cluster)).map(|since| (self.revision_in(cluster), since.to_string())),
        });
        let situation = Situation {
            now: self.now,
            spec: &self.spec,
            strategy: self.strategy.as_ref().ok_or("it is missing".into()),
            latest: Latest::Is { revision: record(&self.latest), observed: Default::default() },
            placed: placed.collect(),
            sent: self.clusters.iter().map(|it| (&*it.metadata.name, Some(self.revision_in(it)))).collect(),
            is_settled: true,
            approved: self.approved.iter().copied().collect(),
            may_abort_by_itself: self.may_abort,
        };
        advance(&self.status, &situation).status
    }

    /// Lets time pass with just these clusters healthy, and returns the phase and each cluster's revision.
    fn after(&mut self, seconds: i64, healthy: &str) -> String {
        self.now += seconds;
        self.healthy =
            healthy.chars().map(|name| (name, self.healthy.get(&name).copied().unwrap_or(self.now))).collect();
        self.status = self.next();
        let revisions: Vec<_> = self.clusters.iter().map(|cluster| self.revision_in(cluster)).collect();
        format!("{}: {}", self.status.phase.unwrap().name(), revisions.join(" "))
    }

    fn ask(&mut self, action: &str, revision: &str) {
        self.now += 1;
        self.spec.request = Some(typed(json!({"id": self.now.to_string(), "action": action, "revision": revision})));
    }
}

#[test]
fn an_edit_goes_through_a_soak_an_approval_waves_and_the_rest() {
    let mut story = Story::new(json!({"soakSeconds": 10}), json!({"approval": true, "maxConcurrent": "50%"}));
    assert_eq!(story.after(0, "abcd"), "Progressing: new old old old", "the old revision's health admits nothing");
    assert_eq!(story.after(1, "abcd"), "Soaking: new old old old");
    assert_eq!(story.after(10, "abcd"), "Soaking: new old old old");
    story.healthy.insert('a', 5);
    assert_eq!(story.after(1, "abcd"), "Soaking: new old old old", "a flap that only its time shows");
    assert_eq!(story.after(9, "bcd"), "Progressing: new old old old");
    assert_eq!(story.after(9, "abcd"), "Soaking: new old old old");
    assert_eq!(story.after(11, "abcd"), "AwaitingApproval: new old old old");
    story.approved = vec!["production"];
    assert_eq!(story.after(1, "bcd"), "Progressing: new old old old", "the canary still counts");
    assert_eq!(story.after(1, "abcd"), "Progressing: new new old old");
    assert_eq!(story.after(1, "acd"), "Progressing: new new old old");
    assert_eq!(story.after(1, "abcd"), "Progressing: new new new old");
    assert_eq!(story.after(1, "abcd"), "Progressing: new new new new");
    assert_eq!(story.status.stage.as_deref(), Some("(rest)"));
    assert_eq!(story.after(1, "abcd"), "Complete: new new new new");
    assert_eq!((story.status.stable.as_deref(), &story.status.target), (Some("new"), &None));
}

#[test]
fn a_missed_deadline_pauses_or_aborts_and_only_a_retry_or_an_edit_undoes_that() {
    for (on_failure, may_abort, expected) in [
        ("Pause", true, "Failed: new old old old"),
        ("Abort", true, "Aborted: old old old old"),
        ("Abort", false, "Failed: new old old old"),
    ] {
        let mut story =
            Story { may_abort, ..Story::new(json!({"deadlineSeconds": 10, "soakSeconds": 100}), json!({})) };
        story.strategy.as_mut().unwrap().on_failure = typed(on_failure.into());
        story.after(0, "");
        assert_eq!(story.after(4, "a"), "Soaking: new old old old");
        assert_eq!(story.after(50, ""), "Progressing: new old old old", "time in a soak does not count");
        assert_eq!(story.after(6, ""), "Progressing: new old old old");
        assert_eq!(story.after(1, ""), expected);
        assert_eq!(story.after(1000, "abcd"), expected);
        story.ask("Retry", "other");
        assert_eq!(story.after(0, ""), expected);
        story.ask("Retry", "new");
        assert_eq!(story.after(0, ""), "Progressing: new old old old");
        assert_eq!((story.status.attempt, story.after(11, "").as_str()), (Some(2), expected));
        story.latest = "newer".into();
        assert_eq!(story.after(0, ""), "Progressing: newer old old old");
    }
}

#[test]
fn a_new_edit_starts_again_and_one_back_to_the_stable_revision_is_an_abort() {
    let mut story = Story::new(json!({}), json!({"approval": true, "maxConcurrent": 1}));
    story.approved = vec!["production"];
    story.after(0, "");
    assert_eq!(story.after(0, "a"), "Progressing: new new old old");
    story.latest = "newer".into();
    assert_eq!(story.after(0, "abcd"), "Progressing: newer new old old");
    story.approved.clear();
    assert_eq!(story.after(0, "abcd"), "AwaitingApproval: newer new old old");
    story.latest = "old".into();
    assert_eq!(story.after(0, ""), "Complete: old old old old");
    assert_eq!(story.status.revision("newer").unwrap().outcome, Some(Outcome::Aborted));
}

#[test]
fn a_cluster_out_of_reach_takes_no_slot_gives_no_evidence_and_catches_up() {
    let mut story = Story::new(json!({"deadlineSeconds": 5}), json!({"maxConcurrent": 1}));
    story.away = "ab".into();
    assert_eq!(story.after(100, "abcd"), "Progressing: old old old old", "a stage needs one healthy cluster");
    assert!(!is_stalled(&story.status, 1800) && is_stalled(&story.status, 1801));
    story.away = "b".into();
    assert_eq!(story.after(100, ""), "Progressing: new old old old");
    assert_eq!(story.after(0, "a"), "Progressing: new old new old");
    assert_eq!(story.after(0, "ac"), "Progressing: new old new new");
    story.away.clear();
    assert_eq!(story.after(0, "acd"), "Progressing: new new new new");
    assert_eq!(story.after(0, "abcd"), "Complete: new new new new");
}

#[test]
fn a_canary_that_leaves_before_it_has_passed_stops_the_rollout() {
    for (on_failure, healthy, expected) in [
        ("Pause", "", "Failed: old old old"),
        ("Pause", "a", "Failed: old old old"),
        ("Abort", "", "Aborted: old old old"),
    ] {
        let mut story = Story::new(json!({"soakSeconds": 10}), json!({}));
        story.strategy.as_mut().unwrap().on_failure = typed(on_failure.into());
        story.after(0, "");
        story.after(1, healthy);
        story.clusters.remove(0);
        assert_eq!([story.after(1, "bcd"), story.after(100, "bcd")], [expected; 2]);
        assert_eq!(story.status.failure.as_deref(), Some("stage canary lost its clusters before it passed"));
        story.ask(if on_failure == "Pause" { "Resume" } else { "Retry" }, "new");
        assert_eq!(story.after(0, "bcd"), "Progressing: new new old");
    }
}

#[test]
fn a_pause_and_a_missing_strategy_hold_every_cluster_and_an_abort_still_works() {
    for (pauses, phase) in [(true, "Paused"), (false, "Blocked")] {
        let mut story = Story::new(json!({"deadlineSeconds": 5}), json!({}));
        story.after(0, "");
        story.spec.paused = Some(pauses);
        story.strategy.take_if(|_| !pauses);
        assert_eq!(story.after(100, "abcd"), format!("{phase}: new old old old"));
        story.ask("Abort", "new");
        assert_eq!(story.after(0, "abcd"), "Aborted: old old old old");
    }
}

#[test]
fn whatever_happens_production_waits_for_its_approval_and_waiting_changes_no_status() {
    for seed in 0..500 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut story =
            Story::new(json!({"soakSeconds": 3, "deadlineSeconds": 20}), json!({"approval": true, "maxConcurrent": 1}));
        let mut allowed = vec!["old".to_owned()];
        for edit in 0..60 {
            match random.u8(..12) {
                0 => story.latest = [format!("v{edit}"), "old".into(), "new".into()][random.usize(..3)].clone(),
                1 => story.ask(["Abort", "Retry", "Resume"][random.usize(..3)], &story.latest.clone()),
                2 => story.away = ["", "a", "b", "bc"][random.usize(..4)].into(),
                3..6 if story.status.phase == Some(Phase::AwaitingApproval) => {
                    allowed.extend(story.status.target.clone());
                    story.approved = vec!["production"];
                }
                _ => {}
            }
            let before = story.status.clone();
            story.after(random.i64(0..4), ["abcd", "abcd", "abcd", "bcd", "acd"][random.usize(..5)]);
            if story.status.attempt != before.attempt {
                story.approved.clear();
            }
            assert!(
                story.clusters[1..].iter().all(|it| allowed.iter().any(|name| name == story.revision_in(it))),
                "seed {seed}"
            );
            assert!(story.status.revisions.len() <= 9, "seed {seed}");
            if matches!(story.status.phase, Some(Phase::Soaking | Phase::AwaitingApproval))
                && story.status.admitted == before.admitted
            {
                assert_eq!(Story { status: story.next(), ..story.clone() }.next(), story.next(), "seed {seed}");
            }
        }
    }
}

#[test]
fn a_percentage_is_rounded_down_but_never_to_zero() {
    for (written, expected) in [
        (json!(3), Some(3)),
        (json!("1%"), Some(1)),
        (json!("39%"), Some(3)),
        (json!("100%"), Some(10)),
        (json!(0), None),
        (json!(-1), None),
        (json!("0%"), None),
        (json!("101%"), None),
        (json!("3"), None),
    ] {
        assert_eq!(typed::<CountOrPercent>(written.clone()).of(10), expected, "{written}");
    }
}

#[test]
fn a_strategy_that_the_hub_let_in_is_checked_again() {
    for (second, fault) in [
        (json!({}), None),
        (json!({"name": "a"}), Some("spec.stages[1].name: is used twice")),
        (json!({"soakSeconds": -1}), Some("spec.stages[1].soakSeconds: must not be negative")),
        (
            json!({"maxConcurrent": "x"}),
            Some("spec.stages[1].maxConcurrent: must be at least 1, or a percentage from 1% to 100%"),
        ),
    ] {
        let stages = json!([{"name": "a"}, merged(json!({"name": "b"}), second)]);
        assert_eq!(
            validate::strategy(typed(json!({"metadata": {}, "spec": {"stages": stages}}))).fault.as_deref(),
            fault
        );
    }
}

fn revision(template: Value, data: &str, image: Option<&str>) -> Revision {
    let edit = json!({"plaintext": [{"path": "/spec/template/spec/containers/0/image", "operator": "replace", "value": image}]});
    let selectors = json!([{"apiVersion": "apps/v1", "kind": "Deployment"}]);
    let spec = json!({"resourceSelectors": selectors, "overrideRules": [{"overriders": edit}]});
    let policy =
        validate::override_policy(typed(json!({"metadata": {"namespace": "shop", "name": "o"}, "spec": spec})));
    let overrides = Vec::from_iter(image.map(|_| Arc::new(policy)));
    let config_map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": "shop", "name": "c"}, "data": {"k": data}});
    let content = Arc::new(Content::of(&config_map, &overrides).unwrap());
    let record = typed(json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "c", "digest": content.digest}));
    Revision::new(Content::of(&deployment(template), &overrides).unwrap(), vec![(record, Some(content))]).unwrap()
}

#[test]
fn a_revision_is_the_content_and_not_the_count_the_claim_or_the_status() {
    let plain = revision(json!({}), "1", None).name();
    let applied = json!({"kubectl.kubernetes.io/last-applied-configuration": "{}"});
    for (patch, data, image, is_same) in [
        (json!({"spec": {"replicas": 9}, "metadata": {"generation": 9, "annotations": applied}}), "1", None, true),
        (json!({"status": {"replicas": 1}, "metadata": {"labels": {POLICY_ID.namespaced: "1"}}}), "1", None, true),
        (json!({"spec": {"paused": true}}), "1", None, false),
        (json!({"metadata": {"labels": {"team": "a"}}}), "1", None, false),
        (json!({}), "2", None, false),
        (json!({}), "1", Some("other"), false),
    ] {
        assert_eq!(revision(patch.clone(), data, image).name() == plain, is_same, "{patch} {data} {image:?}");
    }
}

/// Were any of these to change, an upgrade would roll every workload out again, and restart those with a digest.
#[test]
fn the_stored_digests_are_the_same_in_every_release() {
    let restarting = revision(json!({"metadata": {"annotations": {RESTART_ON_CHANGE: "true"}}}), "1", Some("other"));
    let secret = secret_name(&ObjectKey::of(&deployment(json!({}))), &restarting.name());
    assert_eq!(
        format!("{} {:?} {secret}", restarting.name(), restarting.configuration),
        r#"796e94d2281ff51c Some("941571aee7a01ffd") karmada-system/revision-web-aa23946580d0fa74"#
    );
}

#[test]
fn a_shared_dependency_moves_with_the_first_rollout_that_admits_the_cluster() {
    let key = ObjectKey::new("v1", "ConfigMap", Name::new("shop", "c"));
    let dependent = |name: &str, stable: Option<Option<&str>>, target: Option<&str>, admitted: &[&str]| {
        let names =
            |digest: Option<&str>| json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "c", "digest": digest});
        let revisions = json!([
            {"name": "old", "seenAt": "1", "outcome": "Released", "dependencies": Vec::from_iter(stable.map(names))},
            {"name": "new", "seenAt": "2", "clusters": admitted, "dependencies": [names(target)]},
        ]);
        let spec = json!({"workload": {"apiVersion": "apps/v1", "kind": "Deployment", "name": name, "uid": ""}});
        let rollout = typed(
            json!({"metadata": {"namespace": "shop"}, "spec": spec, "status": {"stable": "old", "revisions": revisions}}),
        );
        Dependent { rollout: Arc::new(rollout), clusters: ["a", "b"].map(String::from).into(), edges: None }
    };
    let edit = |name, admitted| dependent(name, Some(Some("1")), Some("2"), admitted);
    for (dependents, expected) in [
        (vec![edit("web", &[])], ["1 kept", "1 kept", "anything"]),
        (vec![edit("web", &[]), edit("api", &["a"])], ["2 kept", "1 kept", "anything"]),
        (vec![dependent("web", None, Some("2"), &["a"])], ["2 kept", "anything kept", "anything"]),
        (vec![dependent("web", Some(Some("1")), None, &["a"])], ["nothing", "1 kept", "anything"]),
    ] {
        let describe = |cluster| {
            let content = match wanted(&dependents, &key, cluster) {
                Wanted::Content { digest, .. } => digest.into(),
                other => format!("{other:?}").to_lowercase(),
            };
            if is_kept_in(&dependents, &key, cluster) { format!("{content} kept") } else { content }
        };
        assert_eq!(["a", "b", "z"].map(describe), expected);
    }
}
