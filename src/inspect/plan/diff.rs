//! How one copy would change, as a unified diff of its YAML.

use std::fmt;

use serde::{Serialize, Serializer};
use serde_json::Value;

use crate::{
    api::{
        json,
        marks::{LAST_APPLIED, REVISION},
        object::{Meta, ObjectKey},
    },
    decide::{copy, interpret, rollout::revision::VOLATILE},
    runtime::packed::Packed,
};

/// Its text is made only when it is shown, since a wide plan shows few.
pub enum Diff {
    None,
    Resumed,
    /// From one Work to another.
    Between([Option<Packed>; 2]),
}

impl Diff {
    /// None if nothing would change.
    pub fn of(before: Option<Packed>, after: Option<Packed>) -> Option<Self> {
        let works = [before, after];
        let [before, after] = manifests(&works);
        differing(before.as_ref(), after.as_ref()).map(|_| Self::Between(works))
    }
}

impl fmt::Display for Diff {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::None => Ok(()),
            Self::Resumed => f.write_str("(whatever changed while it was suspended)\n"),
            Self::Between(works) => {
                let [before, after] = manifests(works);
                f.write_str(&between(before.as_ref(), after.as_ref()).unwrap_or_default())
            }
        }
    }
}

impl Serialize for Diff {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

pub fn manifest_of(work: &Packed) -> Value {
    work.unpack().pointer_mut("/spec/workload/manifests/0").map(Value::take).unwrap_or_default()
}

fn manifests(works: &[Option<Packed>; 2]) -> [Option<Value>; 2] {
    works.each_ref().map(|work| work.as_ref().map(manifest_of).filter(|it| !it.is_null()))
}

/// Without the marks that change whenever anything does.
fn essence(manifest: &Value, is_staged: bool) -> Value {
    let applied = interpret::prune(manifest);
    let (mut object, mut meta) = (json::without_nulls(&applied), copy::released(&Meta::of(&applied), None));
    meta.annotations.remove(LAST_APPLIED);
    meta.annotations.retain(|key, _| !is_staged || !VOLATILE.contains(&key.as_str()));
    json::set(&mut object, &["metadata"], serde_json::json!(meta));
    object
}

/// Shows which of a Secret's keys change, and never a value. Annotations go too, since tools copy data into them.
fn mask(before: &mut Value, after: &mut Value) {
    for pointer in ["/data", "/stringData", "/metadata/annotations"] {
        let old = before.pointer(pointer).cloned().unwrap_or_default();
        for (object, is_after) in [(&mut *before, false), (&mut *after, true)] {
            match object.pointer_mut(pointer) {
                Some(Value::Object(fields)) => fields.iter_mut().for_each(|(key, value)| {
                    *value = if is_after && old[key] != *value { "(hidden, new)" } else { "(hidden)" }.into();
                }),
                Some(other) => *other = "(hidden)".into(),
                None => {}
            }
        }
    }
}

/// What is to be shown of each, if they differ.
fn differing(before: Option<&Value>, after: Option<&Value>) -> Option<[Value; 2]> {
    let key = ObjectKey::of(before.or(after)?);
    let is_staged = before.is_some_and(|manifest| json::annotation(manifest, REVISION).is_some());
    let [mut old, mut new] = [before, after].map(|object| object.map(|it| essence(it, is_staged)).unwrap_or_default());
    if key.is("", "Service") {
        interpret::service::keep_allocations(&mut new, &old);
    }
    if old == new {
        return None;
    }
    if key.is("", "Secret") {
        mask(&mut old, &mut new);
    }
    Some([old, new])
}

fn between(before: Option<&Value>, after: Option<&Value>) -> Option<String> {
    let [old, new] = differing(before, after)?.map(|object| {
        if object.is_null() { String::new() } else { serde_saphyr::to_string(&object).unwrap_or_default() }
    });
    Some(similar::TextDiff::from_lines(&old, &new).unified_diff().to_string())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_a_member_keeps_of_a_service_is_no_change() {
        let service = |spec| json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "s"}, "spec": spec});
        let before =
            service(json!({"type": "NodePort", "ipFamilies": ["IPv4"], "ports": [{"port": 80, "nodePort": 30080}]}));
        for (after, differs) in [
            (json!({"type": "NodePort", "ports": [{"port": 80}]}), false),
            (json!({"type": "NodePort", "ports": [{"port": 80, "nodePort": 30081}]}), true),
            (json!({"type": "NodePort", "ports": [{"port": 81}]}), true),
            (json!({"type": "ClusterIP", "ports": [{"port": 80}]}), true),
        ] {
            assert_eq!(between(Some(&before), Some(&service(after.clone()))).is_some(), differs, "{after}");
        }
    }

    #[test]
    fn a_secrets_diff_names_its_keys_and_hides_every_value() {
        let secret = |changing: &str| {
            let metadata = json!({"name": "s", "annotations": {LAST_APPLIED: changing, "copy": "hunter1"}});
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": {"same": "hunter1", "other": changing}})
        };
        let diff = between(Some(&secret("hunter2")), Some(&secret("hunter3"))).unwrap();
        assert_eq!(
            diff.lines().filter(|line| line.starts_with(['+', '-'])).collect::<Vec<_>>(),
            ["-  other: (hidden)", "+  other: (hidden, new)"]
        );
        let whole = [between(None, Some(&secret("hunter2"))), between(Some(&secret("hunter2")), None), Some(diff)];
        assert!(whole.iter().all(|diff| !diff.as_ref().unwrap().contains("hunter")));
        assert_eq!(between(Some(&secret("a")), Some(&secret("a"))), None);
    }
}
