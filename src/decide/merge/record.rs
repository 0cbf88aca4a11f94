//! The last manifest that was applied to a copy, in short. It tells a field that left the manifest from one that the
//! member added.

use serde_json::{Value, json};

use super::Standing;
use crate::api::{
    json,
    marks::{APPLIED_FIELDS, STAMP},
    names::digest,
    object::decode,
};

/// In bytes. A longer string is recorded by its digest.
const LONGEST_STRING: usize = 24;
const LARGEST_RECORD: usize = 32 << 10;
/// Kubernetes allows 256 KiB of annotations. The rest is for those that the member adds.
const ROOM_FOR_ANNOTATIONS: usize = 240 << 10;
/// Tried in turn until the record fits. What lies deeper is recorded by one digest, and so is replaced as a whole.
const DEPTHS: [usize; 6] = [64, 8, 4, 2, 1, 0];

fn digest_of(value: &Value) -> Value {
    format!("#{}", digest(value.to_string().as_bytes())).into()
}

/// The same for a scalar and for its record.
pub fn short(scalar: &Value) -> Value {
    if scalar.as_str().is_some_and(|text| text.len() > LONGEST_STRING) { digest_of(scalar) } else { scalar.clone() }
}

fn outline(value: &Value, depth: usize) -> Value {
    match value {
        Value::Object(_) | Value::Array(_) if depth == 0 => digest_of(value),
        Value::Object(fields) => fields.iter().map(|(key, field)| (key.clone(), outline(field, depth - 1))).collect(),
        Value::Array(items) => items.iter().map(|item| outline(item, depth - 1)).collect(),
        scalar => short(scalar),
    }
}

/// Whether `value` is what was recorded. A value counts as its own record.
pub fn is_same(recorded: &Value, value: &Value) -> bool {
    match (recorded, value) {
        (Value::Object(old), Value::Object(new)) => {
            old.len() == new.len() && old.iter().all(|(key, it)| new.get(key).is_some_and(|new| is_same(it, new)))
        }
        (Value::Array(old), Value::Array(new)) => {
            old.len() == new.len() && old.iter().zip(new).all(|(old, new)| is_same(old, new))
        }
        _ => {
            recorded == value
                || (recorded.as_str().is_some_and(|text| text.len() == 17 && text.starts_with('#'))
                    && *recorded == digest_of(value))
        }
    }
}

/// Whether `value` has all that was recorded, and perhaps more fields.
pub fn is_within(recorded: &Value, value: &Value) -> bool {
    match (recorded, value) {
        (Value::Object(old), Value::Object(_)) => old.iter().all(|(key, field)| is_within(field, &value[key])),
        (Value::Array(old), Value::Array(new)) => {
            old.len() <= new.len() && old.iter().zip(new).all(|(old, new)| is_within(old, new))
        }
        _ => is_same(recorded, value),
    }
}

/// Records `fields` on an object that is about to be written. A stored format.
pub fn note(object: &mut Value, fields: &Value, standing: &Standing) {
    json::remove(object, &["metadata", "annotations", APPLIED_FIELDS]);
    let annotations = object["metadata"]["annotations"].as_object().into_iter().flatten();
    let taken: usize = annotations.map(|(key, text)| key.len() + text.as_str().map_or(0, str::len)).sum();
    let (room, is_secret) =
        (LARGEST_RECORD.min(ROOM_FOR_ANNOTATIONS.saturating_sub(taken)), object["kind"] == "Secret");
    let stamp = digest_of(&object["metadata"]["annotations"][STAMP]);
    let at_depth = |depth| {
        let mut outline = outline(fields, depth);
        for field in ["data", "stringData"].into_iter().filter(|_| is_secret) {
            for (key, value) in outline.get_mut(field).and_then(Value::as_object_mut).into_iter().flatten() {
                *value = digest_of(&fields[field][key]);
            }
        }
        let drift = Some(standing).filter(|standing| !standing.is_empty() && depth > 0);
        let mut record = json!({"fields": outline, "stamp": stamp});
        drift.into_iter().for_each(|drift| record["drift"] = json!(drift));
        record.to_string()
    };
    if let Some(text) = DEPTHS.into_iter().map(at_depth).find(|text| text.len() <= room) {
        json::set_annotation(object, APPLIED_FIELDS, &text);
    }
}

/// None if there is no record, or if a release that keeps none has written the copy since.
pub fn on(copy: &Value) -> Option<(Value, Standing)> {
    let mut record: Value = json::annotation(copy, APPLIED_FIELDS)?.parse().ok()?;
    let stamp = &copy["metadata"]["annotations"][STAMP];
    let is_current = stamp.is_null() || record["stamp"] == digest_of(stamp);
    let standing = decode(&record["drift"]).unwrap_or_default();
    Some((json::remove(&mut record, &["fields"]).filter(|_| is_current)?, standing))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn noted(kind: &str, fields: &Value) -> Value {
        let mut object = json!({"kind": kind, "metadata": {"annotations": {STAMP: "s"}}});
        note(&mut object, fields, &Standing::new());
        object
    }

    #[test]
    fn the_record_is_a_stored_format_and_holds_only_for_the_stamp_that_it_was_made_with() {
        let mut copy = noted("ConfigMap", &json!({"data": {"a": "short", "b": "x".repeat(25)}, "list": [1]}));
        let text =
            r##"{"fields":{"data":{"a":"short","b":"#4533c7a66d877961"},"list":[1]},"stamp":"#0f4657778ae14ff7"}"##;
        assert_eq!(json::annotation(&copy, "fairlead.dev/applied-fields"), Some(text));
        assert!(on(&copy).is_some());
        let standing = Standing::from([(".list".into(), ("kubectl".into(), Some("T".into())))]);
        note(&mut copy, &json!({}), &standing);
        assert!(json::annotation(&copy, APPLIED_FIELDS).unwrap().starts_with(r#"{"drift":{".list":["kubectl","T"]},"#));
        assert_eq!(on(&copy), Some((json!({}), standing)));
        json::set_annotation(&mut copy, STAMP, "later");
        assert_eq!(on(&copy), None);
    }

    #[test]
    fn a_record_has_none_of_a_secrets_values_and_fits_however_large_the_manifest_is() {
        let secret = json!({"data": {"pin": "MTIzNA=="}, "stringData": {"word": "hunter2"}});
        let many = json!({"data": Value::from_iter((0..20_000).map(|key| (key.to_string(), "v"))), "immutable": true});
        for (kind, fields) in [("Secret", secret), ("ConfigMap", many)] {
            let copy = noted(kind, &fields);
            let text = json::annotation(&copy, APPLIED_FIELDS).unwrap();
            assert!(text.len() < 200 && !text.contains("MTIzNA") && !text.contains("hunter2"), "{text}");
            let (record, mut edited) = (on(&copy).unwrap().0, fields.clone());
            edited["data"]["pin"] = "other".into();
            assert!(is_same(&record, &fields) && !is_same(&record, &edited));
        }
    }
}
