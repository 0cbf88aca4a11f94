use serde_json::{Value, json};

use super::*;
use crate::{
    api::{
        marks::{INTERPRETATION, SHARE},
        object::{Name, ObjectKey},
    },
    decide::{
        bind::describe_workload,
        fixtures::{binding, merged, typed, work},
    },
};

/// A custom kind's Works in a and b, with these annotations.
fn works(annotations: Value) -> Vec<Arc<WorkSummary>> {
    let one = |cluster| {
        let mut work = work(cluster, 0, 0);
        work.template = ObjectKey::new("test.example/v1", "Pool", Name::new("shop", "web"));
        work.meta
            .annotations
            .extend(annotations.as_object().unwrap().iter().map(|(key, it)| (key.clone(), typed(it.clone()))));
        Arc::new(work)
    };
    vec![one("a"), one("b")]
}

fn placed(replicas: Option<i32>, is_divided: bool) -> Binding {
    let clusters = ["a", "b"].map(|name| json!({"name": name, "replicas": replicas.map(|count| count / 2)}));
    let placement = json!({"replicaScheduling": is_divided.then(|| json!({}))});
    binding(json!({"spec": {"replicas": replicas, "clusters": clusters, "placement": placement}}))
}

fn situation<'a>(current: Option<&'a Binding>, works: &'a [Arc<WorkSummary>]) -> Situation<'a> {
    Situation { current, works, is_asked: false, edits_containers: false, has_pods: false }
}

fn settled(now: &Situation, workload: &Workload, mut wanted: Binding) -> (Result<Outcome, String>, Binding) {
    describe_workload(&mut wanted.spec, workload.clone());
    (settle(now, workload, &mut wanted), wanted)
}

#[test]
fn what_runs_whole_or_divided_stays_so_until_its_owner_asks() {
    let described = Some(Described { gives_count: true, ..Described::default() });
    let counted = Workload { replicas: Some(6), described: described.clone(), ..Workload::default() };
    let scripted = Workload { described: None, ..counted.clone() };
    let half_scripted =
        Workload { described: Some(Described { sets_count: true, ..Described::default() }), ..counted.clone() };
    let note = Note { replicas: Some("/spec/new".into()), ..Note::default() };
    let moved = Workload {
        described: Some(Described { note, gives_count: true, sets_count: true, ..Described::default() }),
        ..counted.clone()
    };
    let by_old_field = works(json!({SHARE: "3", INTERPRETATION: r#"{"replicas":"/spec/old"}"#}));
    let parts = Workload { components: typed(json!([{"name": "w", "replicas": 6}])), ..Workload::default() };
    let (both, neither) =
        (Workload { replicas: Some(6), ..parts.clone() }, Workload { described, ..Workload::default() });
    let (whole, shares, none) = (works(json!({})), works(json!({SHARE: "3"})), Vec::new());
    let (undivided, divided, duplicated) = (placed(None, true), placed(Some(6), true), placed(None, false));
    for (why, current, works, workload, is_asked, expected) in [
        ("new", None, &none, &counted, false, "Some(6) "),
        ("upgraded", Some(&undivided), &whole, &counted, false, "None AwaitsOwner"),
        ("its binding was lost", None, &whole, &counted, false, "None AwaitsOwner"),
        ("asked", Some(&undivided), &whole, &counted, true, "Some(6) "),
        ("the policy now divides", Some(&duplicated), &whole, &counted, false, "Some(6) "),
        ("a script was written for it", Some(&undivided), &whole, &scripted, false, "Some(6) "),
        ("Karmada divided it", Some(&divided), &whole, &counted, false, "Some(6) "),
        ("a script counts it, and none set its share", Some(&divided), &whole, &half_scripted, false, "frozen"),
        ("until that is asked for", Some(&divided), &whole, &half_scripted, true, "Some(6) "),
        ("or was done", Some(&divided), &shares, &half_scripted, false, "Some(6) "),
        ("its CRD names another count", Some(&divided), &by_old_field, &moved, false, "frozen"),
        ("which is asked for", Some(&divided), &by_old_field, &moved, true, "Some(6) "),
        ("it is divided from zero", Some(&undivided), &shares, &counted, false, "Some(6) "),
        ("components come first", None, &none, &both, false, "None GoesWhole"),
        ("unless it runs divided", Some(&divided), &shares, &both, false, "Some(6) "),
        ("even with no binding", None, &shares, &both, false, "Some(6) "),
        ("and nothing else counts it", Some(&divided), &whole, &parts, false, "frozen"),
        ("asked for components", Some(&divided), &shares, &both, true, "None GoesWhole"),
        ("no count", None, &none, &neither, false, "None NotDivisible"),
        ("no workload", None, &none, &Workload::default(), false, "None "),
    ] {
        let (outcome, wanted) =
            settled(&Situation { is_asked, ..situation(current, works) }, workload, placed(None, true));
        let found = outcome.map_or("frozen".into(), |outcome| {
            assert_eq!(outcome.is_counted, wanted.spec.replicas.is_some(), "{why}");
            assert!(!outcome.is_counted || wanted.spec.components.is_empty(), "{why}");
            format!("{:?} {}", wanted.spec.replicas, outcome.unmet.unwrap_or_default().0)
        });
        assert_eq!(found, expected, "{why}");
    }
}

#[test]
fn a_pod_template_is_used_only_where_that_changes_nothing_that_runs() {
    let pods_in_use = BTreeSet::from(["/spec/new".to_owned()]);
    let note = Note { pods: Some(pods_in_use.clone()), ..Note::default() };
    let dependencies = typed(json!([{"apiVersion": "v1", "kind": "Secret", "name": "s"}]));
    let workload = Workload {
        described: Some(Described { note, pods_in_use, dependencies, ..Described::default() }),
        ..Workload::default()
    };
    let (old, noted) = (works(json!({})), works(json!({INTERPRETATION: r#"{"pods":["/spec/old"]}"#})));
    for (works, edits_containers, follows, is_asked, expected) in [
        (&Vec::new(), true, true, false, json!(["/spec/new"])),
        (&old, false, false, false, json!(["/spec/new"])),
        (&old, true, false, false, json!(null)),
        (&old, false, true, false, json!(null)),
        (&old, true, true, true, json!(["/spec/new"])),
        (&noted, true, true, false, json!(["/spec/old"])),
        (&noted, true, true, true, json!(["/spec/new", "/spec/old"])),
        (&noted, false, true, false, json!(["/spec/new", "/spec/old"])),
    ] {
        let start = typed(merged(json!(placed(None, false)), json!({"spec": {"propagateDeps": follows}})));
        let (outcome, wanted) =
            settled(&Situation { edits_containers, is_asked, ..situation(None, works) }, &workload, start);
        let outcome = outcome.unwrap();
        assert_eq!(json!(Note::on(&wanted.metadata).pods), expected);
        assert_eq!(
            [outcome.keeps_dependencies, outcome.unmet.is_some()],
            [expected.is_null(), expected[0] != "/spec/new"]
        );
    }
}

#[test]
fn a_copy_that_was_sent_whole_counts_as_the_whole() {
    for (annotations, expected) in [(json!({}), Some(6)), (json!({SHARE: "0"}), None)] {
        let (mut works, mut wanted) = (works(annotations), placed(None, true));
        wanted.spec.replicas = Some(6);
        count_clusters(&mut wanted, &works);
        count_works(&mut works, 6);
        assert_eq!([wanted.spec.clusters[0].replicas, works[0].replicas], [expected; 2]);
    }
}

#[test]
fn only_requests_that_run_already_are_past_a_quotas_refusal() {
    let (plain, running) = (placed(None, true), works(json!({})));
    let measured = typed(merged(json!(plain), json!({"spec": {"components": [{"name": "w", "replicas": 6}]}})));
    let sent = running[0].template_generation;
    for (current, works, generation, expected) in [
        (&plain, &running[..], sent, true),
        (&plain, &running, sent + 1, false),
        (&plain, &[], sent, false),
        (&measured, &running, sent, false),
    ] {
        assert_eq!(is_newly_measured(&situation(Some(current), works), &measured, generation), expected);
    }
}
