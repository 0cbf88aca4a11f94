//! Edits to untyped objects. None panics, whatever shape the object has.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::{Map, Value};

pub fn get<'a>(object: &'a Value, path: &[&str]) -> &'a Value {
    path.iter().fold(object, |value, key| &value[key])
}

/// Sets a field, making objects of whatever is in the way.
pub fn set(object: &mut Value, path: &[&str], value: impl Into<Value>) {
    let slot = path.iter().fold(object, |parent, key| {
        if !parent.is_object() {
            *parent = Value::Object(Map::new());
        }
        &mut parent[key]
    });
    *slot = value.into();
}

pub fn remove(object: &mut Value, path: &[&str]) -> Option<Value> {
    let (last, parents) = path.split_last()?;
    parents.iter().try_fold(object, |value, key| value.get_mut(key))?.as_object_mut()?.remove(*last)
}

/// Copies a field if `from` has it.
pub fn copy(from: &Value, to: &mut Value, path: &[&str]) {
    let value = get(from, path);
    if !value.is_null() {
        set(to, path, value.clone());
    }
}

pub fn set_label(object: &mut Value, key: &str, value: &str) {
    set(object, &["metadata", "labels", key], value);
}

pub fn set_annotation(object: &mut Value, key: &str, value: &str) {
    set(object, &["metadata", "annotations", key], value);
}

pub fn annotation<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    object["metadata"]["annotations"][key].as_str()
}

/// A whole number, and zero for anything else.
pub fn number(value: &Value) -> i64 {
    value.as_i64().unwrap_or(0)
}

/// The condition of this type in a status, or null.
pub fn condition<'a>(status: &'a Value, type_: &str) -> &'a Value {
    items(&status["conditions"]).iter().find(|condition| condition["type"] == type_).unwrap_or(&Value::Null)
}

/// The items of a list, and none of anything else.
pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub fn items_mut<'a>(object: &'a mut Value, pointer: &str) -> &'a mut [Value] {
    object.pointer_mut(pointer).and_then(Value::as_array_mut).map_or(&mut [], Vec::as_mut_slice)
}

/// The merge patch that turns `old` into `new`, if they differ. Fields that neither has stay as they are.
pub fn merge_diff(old: &Value, new: &Value) -> Option<Value> {
    let (Some(old_fields), Some(new_fields)) = (old.as_object(), new.as_object()) else {
        return (old != new).then(|| new.clone());
    };
    let removed = old_fields.keys().filter(|key| !new_fields.contains_key(*key)).map(|key| (key.clone(), Value::Null));
    let changed = new_fields.iter().filter_map(|(key, value)| Some((key.clone(), merge_diff(&old[key], value)?)));
    let patch: Map<_, _> = removed.chain(changed).collect();
    (!patch.is_empty()).then_some(Value::Object(patch))
}

/// The API server's merge patches drop null fields at any depth, even inside lists.
pub fn without_nulls(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(without_nulls).collect(),
        Value::Object(fields) => fields
            .iter()
            .filter(|(_, field)| !field.is_null())
            .map(|(key, field)| (key.clone(), without_nulls(field)))
            .collect(),
        other => other.clone(),
    }
}

/// Hashes as `without_nulls` would, and copies nothing.
pub struct IgnoringNulls<'a>(pub &'a Value);

impl Hash for IgnoringNulls<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::mem::discriminant(self.0).hash(state);
        match self.0 {
            Value::Array(items) => items.iter().for_each(|item| Some(Self(item)).hash(state)),
            Value::Object(fields) => {
                fields.iter().filter(|(_, it)| !it.is_null()).for_each(|(key, it)| Some((key, Self(it))).hash(state))
            }
            scalar => scalar.hash(state),
        }
        None::<()>.hash(state);
    }
}

/// Tells values apart within one process. Never store it.
pub fn fingerprint(value: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn random_value(random: &mut fastrand::Rng, depth: u8) -> Value {
        match random.u8(..if depth == 0 { 2 } else { 5 }) {
            0 => json!(random.u8(..3)),
            1 => json!([random.u8(..2)]),
            _ => (0..random.u8(..4))
                .map(|_| (random.char('a'..='c').to_string(), random_value(random, depth - 1)))
                .collect(),
        }
    }

    #[test]
    fn a_merge_diff_turns_old_into_new() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..2000 {
            let (mut old, new) = (random_value(&mut random, 3), random_value(&mut random, 3));
            if let Some(patch) = merge_diff(&old, &new) {
                assert_ne!(old, new);
                json_patch::merge(&mut old, &patch);
            }
            assert_eq!(old, new);
        }
    }

    #[test]
    fn values_hash_alike_only_if_they_differ_in_null_fields_alone() {
        let (mut random, hash) = (fastrand::Rng::with_seed(3), |value: &Value| fingerprint(&IgnoringNulls(value)));
        for _ in 0..2000 {
            let (one, other) = (random_value(&mut random, 3), random_value(&mut random, 3));
            assert_eq!(hash(&one) == hash(&other), one == other, "{one} {other}");
            assert_eq!(hash(&json!([{"a": one, "b": null}])), hash(&json!([{"a": one}])));
        }
    }

    #[test]
    fn edits_survive_the_wrong_shape() {
        let mut object = json!({"spec": [1]});
        assert_eq!(remove(&mut object, &["spec", "replicas"]), None);
        set(&mut object, &["spec", "replicas"], 2);
        assert_eq!(object, json!({"spec": {"replicas": 2}}));
    }
}
