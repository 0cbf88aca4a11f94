//! Reads the API server's JSON one object at a time, so that an object we cannot parse spoils no list and no watch.

use std::{borrow::Cow, fmt};

use serde::{
    Deserialize, Deserializer, Serialize,
    de::{DeserializeSeed, MapAccess, Visitor},
};
use serde_json::{Map, Value, json, value::RawValue};

use crate::api::{
    json,
    names::CONTROL_PLANES,
    object::{EDITED_AT, FILLED_BY_ADMISSION, HAS_OTHER_WRITERS, Meta, Name},
    time,
};

const UNREADABLE: &str = "fairlead.dev/unreadable";

#[derive(Deserialize)]
pub struct List<'a> {
    pub metadata: ListMeta,
    #[serde(borrow)]
    pub items: Option<Vec<&'a RawValue>>,
    pub kind: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ListMeta {
    pub resource_version: String,
    #[serde(rename = "continue")]
    pub next: String,
}

#[derive(Deserialize)]
struct Envelope<'a, T> {
    #[serde(rename = "type")]
    type_: &'a str,
    object: T,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Identity {
    namespace: String,
    name: String,
    uid: String,
    resource_version: String,
}

#[derive(Default, Deserialize)]
struct Outline {
    #[serde(default)]
    metadata: Identity,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Salvaged {
    api_version: String,
    kind: String,
    metadata: Meta,
}

#[derive(Deserialize)]
struct Specified {
    spec: Selecting,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Selecting {
    resource_selectors: Value,
}

/// Most events are echoes of our own writes, so the object is parsed only when it is asked for.
pub struct WatchEvent<'a> {
    pub type_: &'a str,
    pub name: Name,
    pub uid: String,
    pub resource_version: String,
    line: &'a str,
}

impl<'a> WatchEvent<'a> {
    pub fn read(line: &'a [u8]) -> Option<Self> {
        let line = str::from_utf8(line).ok()?;
        let Envelope { type_, object: Outline { metadata } } = serde_json::from_str(line).ok()?;
        let Identity { namespace, name, uid, resource_version } = metadata;
        Some(Self { type_, name: Name { namespace, name }, uid, resource_version, line })
    }

    pub fn object(&self) -> Value {
        let envelope = serde_json::from_str::<Envelope<&RawValue>>(self.line).ok();
        envelope.and_then(|envelope| object(envelope.object.get().as_bytes())).unwrap_or_default()
    }
}

/// None if the text is not JSON.
/// An API server stores deeper nesting than serde_json reads. Such an object comes back as its type, its metadata and
/// its `spec.resourceSelectors`, which say what a policy that cannot be read might have applied to.
pub fn object(text: &[u8]) -> Option<Value> {
    let text = str::from_utf8(text).ok()?;
    let (mut managers, mut reader) = (Vec::new(), serde_json::Deserializer::from_str(text));
    let lean = Lean { managers: &mut managers, is_metadata: false }.deserialize(&mut reader);
    // The managedFields are the only record of which ports a Service's author chose, and of what admission filled in.
    let needs_managers = |spec: &Value| {
        let is_unmanaged = |field: &&str| !spec[field].is_null() && !text.contains(&format!("\"f:{field}\""));
        spec["clusterIP"].is_string() || FILLED_BY_ADMISSION.iter().any(is_unmanaged)
    };
    let lean = lean.ok().filter(|object| reader.end().is_ok() && !needs_managers(&object["spec"]));
    let mut object = lean.or_else(|| serde_json::from_str(text).ok()).or_else(|| {
        serde_json::from_str::<&RawValue>(text).ok()?;
        let mut salvaged = json!(serde_json::from_str::<Salvaged>(text).unwrap_or_default());
        if let Ok(Specified { spec }) = serde_json::from_str(text) {
            salvaged["spec"] = json!(spec);
        }
        salvaged[UNREADABLE] = true.into();
        Some(salvaged)
    })?;
    let edits = managers.iter().filter(|it| !CONTROL_PLANES.contains(&&*it.manager) && it.subresource != "status");
    if edits.clone().next().is_some() {
        json::set(&mut object, &HAS_OTHER_WRITERS, true);
    }
    let times = edits.filter_map(|edit| edit.time).chain(object["metadata"]["creationTimestamp"].as_str());
    if let Some(edited_at) = times.max().and_then(time::parse) {
        json::set(&mut object, &EDITED_AT, edited_at);
    }
    Some(object)
}

/// Like `object`, but it keeps the managedFields.
pub fn object_with_managers(text: &[u8]) -> Option<Value> {
    let mut read = object(text)?;
    if let Ok(whole) = serde_json::from_slice(text) {
        json::copy(&whole, &mut read, &["metadata", "managedFields"]);
    }
    Some(read)
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Manager<'a> {
    #[serde(borrow)]
    manager: Cow<'a, str>,
    subresource: &'a str,
    time: Option<&'a str>,
}

/// Reads an object without its managedFields, which are often half of it. The server keeps them when an update has none.
struct Lean<'a, 'de> {
    managers: &'a mut Vec<Manager<'de>>,
    is_metadata: bool,
}

impl<'de> DeserializeSeed<'de> for Lean<'_, 'de> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for Lean<'_, 'de> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        let mut fields = Map::new();
        while let Some(key) = map.next_key::<String>()? {
            match (key.as_str(), self.is_metadata) {
                ("managedFields", true) => *self.managers = map.next_value()?,
                ("metadata", false) => {
                    _ = fields.insert(key, map.next_value_seed(Lean { managers: self.managers, is_metadata: true })?)
                }
                _ => _ = fields.insert(key, map.next_value()?),
            }
        }
        Ok(fields.into())
    }
}

pub fn require_readable(object: &Value) -> Result<(), String> {
    if object[UNREADABLE] == true { Err("it is nested too deeply to read".into()) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_not_json_is_no_object_and_no_event() {
        for text in [&b""[..], b"<html>", b"{\"a\":", b"{} {}", b"{\"a\":\"\xff\"}"] {
            assert_eq!(object(text), None);
            assert!(WatchEvent::read(&[b"{\"type\":\"ADDED\",\"object\":", text, b"}\n"].concat()).is_none());
        }
    }

    #[test]
    fn an_event_names_its_object_even_if_that_is_nested_too_deeply_to_read() {
        for (depth, is_readable) in [(1, true), (200, false)] {
            let metadata = json!({"namespace": "n", "name": "a<b", "uid": "u", "resourceVersion": "7"});
            let spec = "[".repeat(depth) + &"]".repeat(depth);
            let line = format!(r#"{{"type":"ADDED","object":{{"spec":{spec},"metadata":{metadata}}}}}"#);
            let line = line.replace('<', "\\u003c");
            let event = WatchEvent::read(line.as_bytes()).unwrap();
            assert_eq!((&event.name, &*event.uid, &*event.resource_version), (&Name::new("n", "a<b"), "u", "7"));
            assert_eq!(event.object()["metadata"], metadata);
            assert_eq!(require_readable(&event.object()).is_ok(), is_readable);
        }
    }

    #[test]
    fn only_a_service_keeps_its_managed_fields_and_only_an_authors_write_is_an_edit() {
        let write = |manager, subresource, at| json!({"manager": manager, "subresource": subresource, "time": time::format(at), "fieldsV1": {"f:spec": {}}});
        let writes = [
            write("a \"tool\"", "", 2),
            write("fairlead", "", 3),
            write("karmada-controller-manager", "", 4),
            write("b", "status", 5),
        ];
        for (spec, keeps) in [(json!({"managedFields": 1}), false), (json!({"clusterIP": "None"}), true)] {
            let metadata = json!({"creationTimestamp": time::format(1), "managedFields": writes});
            let read = object(json!({"metadata": metadata, "spec": spec}).to_string().as_bytes()).unwrap();
            assert_eq!((Meta::of(&read).edited_at, read["metadata"]["managedFields"].is_array()), (2, keeps));
            assert_eq!(read["spec"], spec);
        }
    }
}
