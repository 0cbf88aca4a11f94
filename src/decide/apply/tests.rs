use serde_json::json;

use super::*;
use crate::{
    api::marks::{DRIFT, REPAIR_PAUSED_UNTIL},
    decide::fixtures::{deployment, merged, typed},
};

pub fn work(patch: Value) -> Work {
    let metadata = json!({"namespace": "karmada-es-a", "name": "w", "uid": "u", "generation": 2});
    typed(merged(json!({"metadata": metadata, "spec": {}}), patch))
}

pub fn origin() -> Origin {
    Origin { hub: "h".into(), cluster: "c".into() }
}

/// The copy that a Work with this patch would have made.
pub fn written(patch: Value) -> Value {
    let mut copy = copy::desired(&deployment(json!({})), &work(patch), &origin());
    let fields = copy::fields(&copy, &copy);
    record::note(&mut copy, &fields, &Default::default());
    copy
}

fn applied() -> Value {
    json!({"status": {"conditions": [Condition::new(APPLIED, true, "R", "")]}})
}

/// A Work's passes against a member that has no managedFields.
struct Trial {
    work: Work,
    manifest: Value,
    copy: Option<Value>,
    memory: Memory,
    now_millis: i64,
    cluster: Value,
    /// Whether the member refuses to change the first object into the second.
    refuses: fn(&Value, &Value) -> bool,
    would_create: bool,
}

impl Trial {
    fn of(patch: Value, copy: Option<Value>) -> Self {
        let (manifest, memory) = (deployment(json!({})), Memory::default());
        Self {
            work: work(patch),
            manifest,
            copy,
            memory,
            now_millis: 1_000_000,
            cluster: json!({}),
            refuses: |_, _| false,
            would_create: true,
        }
    }

    fn tamper(&mut self, patch: Value) {
        self.copy = Some(merged(self.copy.take().unwrap(), patch));
    }

    fn edit(&mut self, patch: Value) {
        self.manifest = merged(self.manifest.take(), patch);
        self.work.metadata.generation += 1;
    }

    fn spec(&self, field: &str) -> &Value {
        &self.copy.as_ref().unwrap()["spec"][field]
    }

    /// Every step in a word, and how the pass ends.
    fn pass(&mut self) -> (String, Findings) {
        let (origin, mut said) = (origin(), Vec::new());
        let (desired, copy) = (copy::desired(&self.manifest, &self.work, &origin), self.copy.clone());
        let (work, now_millis, memory, answers) =
            (&self.work, self.now_millis, self.memory.clone(), Answers::default());
        let mut facts = Facts {
            work,
            origin: &origin,
            desired,
            now_millis,
            copy,
            memory,
            has_written: false,
            finished: None,
            answers,
        };
        let findings = loop {
            assert!(said.len() < 100, "{said:?}");
            let next = step(&facts);
            let words = format!("{next:?}").replace("Need(", "");
            said.push(words.split(|c: char| !c.is_alphabetic()).next().unwrap().to_owned());
            let refuses = |update: &Value| facts.copy.as_ref().is_some_and(|copy| (self.refuses)(copy, update));
            match next {
                Step::Need(Need::Copy) => facts.see(facts.copy.clone()),
                Step::Need(Need::Managers) => facts.see_managers(facts.copy.clone()),
                Step::Need(Need::VerifiedWork) => facts.answers.is_work_verified = true,
                Step::Need(Need::OtherWork(_)) => facts.answers.other_work_exists = Some(true),
                Step::Need(Need::Cluster) => facts.answers.cluster = Some(Meta::of(&self.cluster)),
                Step::Need(Need::DryRunCreate) => facts.answers.would_create = Some(self.would_create),
                Step::Need(Need::Retained) => {
                    facts.answers.retained =
                        Some(copy::with_members_metadata(&facts.desired, facts.copy.as_ref().unwrap()))
                }
                Step::Need(Need::DryRun(update)) => {
                    let stored = if refuses(&update) { Err("no".into()) } else { Ok(update.clone()) };
                    facts.answers.dry_runs.insert(json::fingerprint(&update), stored);
                }
                Step::Update(write) if refuses(&write.object) => {
                    _ = facts.answers.dry_runs.insert(write.attempt, Err("no".into()))
                }
                Step::Create(write) | Step::Update(write) => {
                    let reply = write.object.clone();
                    facts.note_written(write, reply);
                }
                Step::Settle(findings) => {
                    facts.note_settled(&findings);
                    break findings;
                }
                Step::Refuse(why) => break Findings { failure: Some(why), ..Findings::default() },
                Step::Rest | Step::Finished(_) => break Findings::default(),
            }
        };
        (self.copy, self.memory) = (facts.copy, facts.memory);
        (said.join(" "), findings)
    }

    fn outcomes(&mut self) -> Vec<Outcome> {
        let found = self.pass().1.drift;
        found.into_iter().chain(std::mem::take(&mut self.memory.unreported)).map(|drift| drift.outcome).collect()
    }
}

#[test]
fn a_copy_is_written_only_by_its_own_work_and_only_after_the_reads_that_prove_it() {
    let overwriting = json!({"metadata": {"annotations": {"work.karmada.io/conflict-resolution": "overwrite"}}});
    let drifted = merged(written(json!({})), json!({"spec": {"replicas": 1}}));
    let (plain, stamped) = (json!({}), |metadata| Some(written(json!({"metadata": metadata}))));
    let unrecorded = copy::desired(&deployment(json!({})), &work(json!({})), &origin());
    for (patch, copy, expected) in [
        (&plain, None, "Create Retained Settle"),
        (&applied(), None, "Copy VerifiedWork Cluster Create Retained Settle"),
        (&json!({"spec": {"suspendDispatching": true}}), None, "Rest"),
        (&plain, stamped(json!({})), "Retained Settle"),
        (&plain, Some(unrecorded), "Retained Settle"),
        (&plain, stamped(json!({"generation": 1})), "Retained Update Retained Settle"),
        (&plain, stamped(json!({"generation": 3})), "VerifiedWork Retained Update Retained Settle"),
        (&plain, Some(drifted), "Retained Managers DryRun VerifiedWork Cluster Update Retained Settle"),
        (&plain, Some(deployment(json!({}))), "Refuse"),
        (&overwriting, Some(deployment(json!({}))), "VerifiedWork Retained Update Retained Settle"),
        (&overwriting, stamped(json!({"name": "x", "uid": "v"})), "OtherWork Refuse"),
    ] {
        let mut trial = Trial::of(patch.clone(), copy);
        assert_eq!(trial.pass().0, expected);
        assert!(!expected.ends_with("Settle") || trial.pass().0 == "Settle", "a second pass reads nothing");
    }
}

#[test]
fn drift_stays_while_repair_is_off_or_paused_and_edits_still_arrive() {
    let pause = json!({"metadata": {"annotations": {REPAIR_PAUSED_UNTIL: time::format(2000)}}});
    let reporting = json!({"metadata": {"annotations": {DRIFT: "Report"}}});
    for (on_work, on_cluster, on_manifest, outcome) in [
        (&pause, &json!({}), &json!({}), Outcome::Paused),
        (&json!({}), &pause, &json!({}), Outcome::Paused),
        (&json!({}), &json!({}), &reporting, Outcome::Reported),
    ] {
        let mut trial = Trial {
            cluster: on_cluster.clone(),
            ..Trial::of(merged(applied(), on_work.clone()), Some(written(json!({}))))
        };
        trial.tamper(json!({"spec": {"replicas": 1}}));
        trial.edit(merged(json!({"spec": {"minReadySeconds": 5}}), on_manifest.clone()));
        assert_eq!(trial.outcomes(), [outcome]);
        assert_eq!([trial.spec("replicas"), trial.spec("minReadySeconds")], [1, 5]);

        let copy = trial.copy.take();
        assert_eq!((trial.outcomes(), &trial.copy), (vec![outcome], &None), "one that was deleted stays so");
        (trial.copy, trial.now_millis) = (copy, 2_000_000);
        trial.pass();
        assert_eq!(trial.spec("replicas"), if outcome == Outcome::Paused { 6 } else { 1 });
    }
}

#[test]
fn a_fight_backs_off_to_minutes_and_a_restart_does_not_begin_it_again() {
    let (mut trial, mut repairs) = (Trial::of(applied(), Some(written(json!({})))), Vec::new());
    for second in 0..3600 {
        trial.now_millis = 1_000_000 + 1000 * second;
        trial.tamper(json!({"spec": {"replicas": 1}}));
        repairs.extend((trial.outcomes() == [Outcome::Repaired]).then_some(second));
    }
    assert_eq!(repairs, [0, 1, 2, 3, 4, 64, 184, 424, 904, 1864, 2824]);
    let found = trial.pass().1;
    assert!(found.failure.unwrap().contains("keeps changing it back"));
    drift::report(&mut trial.work.status.conditions, found.drift, &time::format(trial.now_millis / 1000));
    trial.memory = Memory::of(&trial.work);
    assert_eq!(trial.outcomes(), [Outcome::Contested]);
}

#[test]
fn what_the_member_takes_of_an_update_goes_through_unless_the_rest_needs_what_it_refuses() {
    let refuses = |old: &Value, new: &Value| old["spec"]["fixed"] != new["spec"]["fixed"];
    let begin = || {
        let mut trial = Trial::of(json!({}), None);
        trial.edit(json!({"spec": {"fixed": 1}}));
        trial.pass();
        Trial { refuses, ..trial }
    };
    let mut grown = begin();
    grown.tamper(json!({"spec": {"fixed": 3, "replicas": 1}}));
    grown.edit(json!({"spec": {"paused": true}}));
    assert_eq!(grown.outcomes(), [Outcome::Unrepairable, Outcome::Repaired]);
    assert_eq!((grown.pass().1.failure, grown.spec("replicas"), grown.spec("paused")), (None, &json!(6), &json!(true)));

    let mut edited = begin();
    edited.edit(json!({"spec": {"fixed": 2, "replicas": 7}}));
    for _restart in 0..2 {
        assert_eq!(edited.pass().1.failure.as_deref(), Some("all but spec.fixed is up to date: no"));
        edited.memory = Memory::default();
    }
    assert_eq!([edited.spec("fixed"), edited.spec("replicas")], [1, 7]);
    edited.edit(json!({"spec": {"fixed": 1, "replicas": 6}}));
    assert_eq!((edited.pass().1, edited.spec("replicas")), (Findings::default(), &json!(6)));

    let needing = json!({"spec": {"fixed": [{"name": "disk"}], "mounts": [{"name": "disk"}], "replicas": 7}});
    for (patch, would_create) in [(needing, true), (json!({"spec": {"fixed": 2, "replicas": 7}}), false)] {
        let mut trial = Trial { would_create, ..begin() };
        let before = trial.copy.clone();
        trial.edit(patch);
        assert_eq!((trial.pass().1.failure.as_deref(), &trial.copy), (Some("no"), &before));
    }
}

#[test]
fn a_copy_that_keeps_being_deleted_is_made_again_ever_more_slowly() {
    let mut trial = Trial::of(applied(), None);
    let outcomes: Vec<_> = (0..6).flat_map(|_| (trial.copy.take(), trial.outcomes()).1).collect();
    assert_eq!(outcomes, [&[Outcome::Repaired; 5][..], &[Outcome::Contested]].concat());
    trial.now_millis = trial.pass().1.recheck_at.unwrap();
    assert_eq!(trial.outcomes(), [Outcome::Repaired]);
}

#[test]
fn a_fix_to_an_earlier_releases_copy_outlasts_the_next_edit_while_repair_is_paused() {
    let pause = json!({"metadata": {"annotations": {REPAIR_PAUSED_UNTIL: time::format(2000)}}});
    let old = copy::desired(&deployment(json!({})), &work(json!({})), &origin());
    let mut trial = Trial { cluster: pause, ..Trial::of(applied(), Some(old)) };
    let managers = json!([{"manager": "kubectl", "fieldsV1": {"f:spec": {"f:replicas": {}}}}]);
    trial.tamper(json!({"metadata": {"managedFields": managers}, "spec": {"replicas": 1}}));
    trial.pass();
    trial.edit(json!({"spec": {"minReadySeconds": 5}}));
    assert_eq!(trial.outcomes(), [Outcome::Paused]);
    assert_eq!([trial.spec("replicas"), trial.spec("minReadySeconds")], [1, 5]);
}
