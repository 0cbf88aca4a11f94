use serde_json::json;

use super::*;

/// An object that has only these managers' fields.
fn managed(by: &[(&str, Value)]) -> Value {
    let entry = |(name, fields): &(&str, Value)| json!({"manager": name, "time": "T", "fieldsV1": fields});
    json!({"metadata": {"managedFields": by.iter().map(entry).collect::<Value>()}})
}

/// The result, and the drift in words.
fn merge(
    applied: Option<&Value>,
    wanted: &Value,
    copy: &Value,
    by: &[(&str, Value)],
    repairs: bool,
) -> (Value, String) {
    let (object, nobody) = (managed(by), BTreeSet::new());
    let clearing = if applied.is_some() { Clearing::None } else { Clearing::WrittenBy(&nobody) };
    let rules = Merge { clearing, repairs: &|_| repairs, is_unmanaged: by.is_empty(), standing: &Standing::new() };
    let merged = rules.run(Versions { applied, wanted: Some(wanted), copy: Some(copy) }, &Managers::of(&object));
    let words = |(it, _): &(Drift, _)| format!("{} {:?} {}", it.path, it.change, it.manager.as_deref().unwrap_or("-"));
    (merged.fields, merged.drift.iter().map(words).collect::<Vec<_>>().join("; "))
}

#[test]
fn an_edit_goes_through_and_what_the_member_filled_in_stays() {
    let named = |name: &str| json!({"name": name});
    let ours = [("fairlead", json!({"f:a": {}, "f:alias": {}, "f:m": {".": {}, "f:x": {}, "f:default": {}}}))];
    for (applied, wanted, copy, expected) in [
        (json!({"a": 1}), json!({"a": 2}), json!({"a": 1, "class": "c"}), json!({"a": 2, "class": "c"})),
        (json!({"a": 1}), json!({}), json!({"a": 1, "class": "c"}), json!({"class": "c"})),
        (
            json!({"a": "tag", "b": 1}),
            json!({"a": "tag", "b": 2}),
            json!({"a": "pinned", "b": 1}),
            json!({"a": "pinned", "b": 2}),
        ),
        (json!({"a": 1}), json!({}), json!({"a": 1, "alias": 1}), json!({})),
        (json!({"a": "tag"}), json!({"a": "next"}), json!({"a": "pinned"}), json!({"a": "next"})),
        (json!({"m": {"x": 1}}), json!({}), json!({"m": {"x": 1, "default": 1, "own": 1}}), json!({"m": {"own": 1}})),
        (json!({"m": {"x": 1}}), json!({}), json!({"m": {"x": 1, "default": 1}}), json!({})),
        (
            json!({"l": [named("app"), named("old")]}),
            json!({"l": [named("new"), {"name": "app", "v": 2}]}),
            json!({"l": [named("first"), {"name": "app", "ca": 1}, named("old"), named("last")]}),
            json!({"l": [named("first"), named("new"), {"name": "app", "ca": 1, "v": 2}, named("last")]}),
        ),
        (json!({"l": [named("a")]}), json!({}), json!({"l": [named("a"), named("own")]}), json!({"l": [named("own")]})),
        (
            json!({"l": ["a", "b"]}),
            json!({"l": ["c", "a"]}),
            json!({"l": ["a", "b", "own"]}),
            json!({"l": ["c", "a", "own"]}),
        ),
        (
            json!({"l": [{"host": "a"}, {"host": "b"}]}),
            json!({"l": [{"host": "a"}, {"host": "c"}]}),
            json!({"l": [{"own": 1}, {"host": "a"}, {"host": "b", "ca": 1}]}),
            json!({"l": [{"own": 1}, {"host": "a"}, {"host": "c", "ca": 1}]}),
        ),
        // Admission changed the item that is to go beyond recognition.
        (json!({"l": ["a", "b"]}), json!({"l": ["a"]}), json!({"l": ["a", "B", "own"]}), json!({"l": ["a"]})),
        (json!({"a": 1}), json!({"a": {"b": 1}}), json!({"a": 1}), json!({"a": {"b": 1}})),
    ] {
        assert_eq!(
            merge(Some(&applied), &wanted, &copy, &ours, true),
            (expected, String::new()),
            "{applied} {wanted} {copy}"
        );
    }
}

#[test]
fn the_managers_tell_drift_from_the_members_own() {
    let (a, b, list) = (json!({"f:a": {}}), json!({"f:b": {}}), json!({"f:l": {}}));
    let port = |port: u8| json!({"f:l": {format!("k:{{\"port\":{port}}}"): {".": {}, "f:port": {}}}});
    let restart = json!({"f:t": {"f:metadata": {"f:annotations": {".": {}, "f:at": {}}}}});
    let pods = |metadata| json!({"t": {"metadata": metadata}});
    for (wanted, copy, by, expected) in [
        (json!({"a": 1}), json!({"a": 2}), vec![("fairlead", a.clone())], ""),
        (json!({"a": 1}), json!({"a": 2}), vec![("autoscaler", a.clone())], "a Changed autoscaler"),
        (json!({"a": 1}), json!({"a": 0}), vec![("fairlead", b.clone())], "a Changed -"),
        (json!({"a": 1}), json!({"a": 2}), vec![], "a Changed -"),
        (json!({"a": 1}), json!({}), vec![("fairlead", a.clone())], ""),
        (json!({"a": 1}), json!({}), vec![("fairlead", b.clone())], "a Removed -"),
        (json!({"m": {"a": 1}}), json!({"m": {}}), vec![("fairlead", json!({"f:m": {}}))], "m.a Removed -"),
        (json!({}), json!({"b": 1}), vec![("operator", b.clone())], ""),
        (json!({}), json!({"b": 1}), vec![("kubectl-edit", b)], "b Added kubectl-edit"),
        (pods(json!({})), pods(json!({"annotations": {"at": "now"}})), vec![("kubectl-rollout", restart)], ""),
        (json!({"m": {}}), json!({"m": {"own": 1}}), vec![("kubectl-create", json!({"f:m": {}}))], ""),
        (json!({"l": ["a"]}), json!({"l": ["a", "b"]}), vec![("operator", list.clone())], ""),
        (json!({"l": ["a"]}), json!({"l": ["a", "b"]}), vec![("kubectl", list.clone())], "l[1] Changed kubectl"),
        (json!({"l": ["a", "b"]}), json!({"l": ["b", "a"]}), vec![("kubectl", list.clone())], "l Changed kubectl"),
        (json!({"l": ["a", "b"]}), json!({"l": ["b", "a"]}), vec![("fairlead", list.clone())], ""),
        (json!({"l": ["a", "b"]}), json!({"l": ["a"]}), vec![("fairlead", list.clone())], ""),
        (json!({"l": ["a", "b"]}), json!({"l": ["a"]}), vec![("operator", list.clone())], "l[1] Removed operator"),
        (
            json!({"l": [{"port": 1, "to": 8}]}),
            json!({"l": [{"port": 2, "to": 8}]}),
            vec![("operator", port(2))],
            "l[port=1] Removed -",
        ),
    ] {
        let case = format!("{wanted} {copy} {by:?}");
        assert_eq!(merge(Some(&wanted), &wanted, &copy, &by, false), (copy.clone(), expected.into()), "{case}");
        let repaired = merge(Some(&wanted), &wanted, &copy, &by, true).0;
        assert_eq!(&repaired, if expected.is_empty() { &copy } else { &wanted }, "{case}");
    }
    // Someone took the last of our items out of a list, which left the one that admission had added.
    let (wanted, copy) = (json!({"l": [{"port": 1}]}), json!({"l": [{"port": 2}]}));
    let both = (json!({"l": [{"port": 1}, {"port": 2}]}), "l[port=1] Removed -".into());
    assert_eq!(merge(Some(&wanted), &wanted, &copy, &[("fairlead", list)], true), both);
    assert_eq!(merge(Some(&wanted), &wanted, &copy, &[("operator", port(2))], true), both, "or an operator");
}

#[test]
fn drift_in_an_atomic_list_is_still_known_after_an_edit_has_made_us_its_manager() {
    let hosts = |hosts: &[&str]| json!({"l": hosts.iter().map(|host| json!({"host": host})).collect::<Value>()});
    let (applied, wanted, copy) = (hosts(&["a", "b"]), hosts(&["a", "b", "c"]), hosts(&["fix", "b"]));
    let run = |applied, copy, manager, standing, repairs| {
        let object = managed(&[(manager, json!({"f:l": {}}))]);
        let rules = Merge { clearing: Clearing::None, repairs: &move |_| repairs, is_unmanaged: false, standing };
        rules.run(Versions { applied: Some(applied), wanted: Some(&wanted), copy: Some(copy) }, &Managers::of(&object))
    };
    let nothing = Standing::new();
    let edited = run(&applied, &copy, "kubectl", &nothing, false);
    assert_eq!(edited.fields, hosts(&["fix", "b", "c"]));
    let repaired = run(&wanted, &edited.fields, "fairlead", &edited.standing, true);
    assert_eq!((&repaired.fields, repaired.standing.len()), (&wanted, 0));
    assert_eq!((&*repaired.drift[0].0.path, repaired.drift[0].0.manager.as_deref()), ("l[0].host", Some("kubectl")));
}

#[test]
fn without_a_record_what_a_control_plane_wrote_is_taken_for_the_last_manifest() {
    let copy = json!({"m": {"old": 1, "own": 1}, "l": [{"host": "old"}], "r": {"limits": 1}, "class": "c"});
    let fields = json!({"f:m": {".": {}, "f:old": {}}, "f:l": {}, "f:r": {}});
    let wanted = json!({"l": [{"host": "new"}], "r": {}});
    for manager in ["fairlead", "karmada-controller-manager"] {
        let expected = json!({"m": {"own": 1}, "l": [{"host": "new"}], "r": {"limits": 1}, "class": "c"});
        assert_eq!(merge(None, &wanted, &copy, &[(manager, fields.clone())], true).0, expected);
    }
    assert_eq!(merge(None, &wanted, &copy, &[], true).0, wanted);
}

fn random_value(random: &mut fastrand::Rng, depth: u8) -> Value {
    let items = |random: &mut fastrand::Rng, item: &dyn Fn(&mut fastrand::Rng) -> Value| {
        (0..random.u8(..4)).map(|_| item(random)).collect()
    };
    match random.u8(..if depth == 0 { 2 } else { 7 }) {
        0 => json!(random.u8(..3)),
        1 => json!(random.char('a'..='b').to_string().repeat(random.usize(1..3) * 20)),
        2 => items(random, &|random| random_value(random, depth - 1)),
        3 => items(random, &|random| json!({"name": random.u8(..4), "v": random_value(random, depth - 1)})),
        _ => random_map(random, depth - 1),
    }
}

fn random_map(random: &mut fastrand::Rng, depth: u8) -> Value {
    Value::Object(
        (0..random.u8(..4)).map(|_| (random.char('a'..='c').to_string(), random_value(random, depth))).collect(),
    )
}

fn recorded(manifest: &Value) -> Value {
    let mut object = json!({});
    record::note(&mut object, manifest, &Standing::new());
    record::on(&object).unwrap().0
}

/// Adds a field to every map.
fn filled_in(value: &Value) -> Value {
    match value {
        Value::Object(fields) => {
            fields.iter().map(|(name, it)| (name.clone(), filled_in(it))).chain([("own".into(), true.into())]).collect()
        }
        Value::Array(items) => items.iter().map(filled_in).collect(),
        scalar => scalar.clone(),
    }
}

#[test]
fn any_edit_of_any_manifest_arrives_whole_and_at_rest_nothing_changes() {
    let (mut random, ours) = (fastrand::Rng::with_seed(13), [("fairlead", json!({"f:z": {}}))]);
    for _ in 0..20_000 {
        let [old, new, other] = [(); 3].map(|()| random_map(&mut random, 3));
        let case = format!("{old} {new} {other}");
        assert_eq!(merge(Some(&recorded(&old)), &new, &old, &ours, false), (new.clone(), String::new()), "{case}");
        assert_eq!(merge(Some(&old), &old, &filled_in(&old), &ours, true), (filled_in(&old), String::new()), "{case}");
        let edited = merge(Some(&recorded(&old)), &new, &filled_in(&old), &ours, false).0;
        assert!(record::is_within(&new, &edited) && edited["own"] == true, "{case} gave {edited}");

        // Whatever the copy has become, a report changes nothing, and a repair leaves no drift.
        assert_eq!(merge(Some(&old), &old, &other, &[], false).0, other, "{case}");
        let repaired = merge(Some(&old), &old, &other, &[], true).0;
        assert_eq!(merge(Some(&old), &old, &repaired, &[], false).1, "", "{case} gave {repaired}");
    }
}
