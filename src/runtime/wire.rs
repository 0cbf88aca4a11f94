//! Reads the API server's JSON one object at a time, so that an object we cannot parse spoils no list and no watch.

use std::{borrow::Cow, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{DeserializeSeed, MapAccess, Visitor},
};
use serde_json::{Map, Value, json, value::RawValue};

use crate::api::{
    json,
    object::{EDITED_AT, Meta},
    time,
};

const UNREADABLE: &str = "fairlead.dev/unreadable";
/// The field managers whose writes are claims, and not edits.
const CONTROL_PLANES: [&str; 3] = ["fairlead", "karmada-controller-manager", "controller-manager"];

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
pub struct WatchEvent<'a> {
    #[serde(rename = "type")]
    pub type_: &'a str,
    #[serde(borrow)]
    pub object: &'a RawValue,
}

/// An API server stores deeper nesting than serde_json reads. Such an object comes back as its bare metadata.
pub fn object(text: &str) -> Value {
    #[derive(Default, Deserialize)]
    struct Outline {
        metadata: Meta,
    }
    let mut managers = Vec::new();
    let lean =
        Lean { managers: &mut managers, is_metadata: false }.deserialize(&mut serde_json::Deserializer::from_str(text));
    // A Service's managedFields are the only record of which ports its author chose.
    let lean = lean.ok().filter(|object| !object["spec"]["clusterIP"].is_string());
    let mut object = lean.or_else(|| serde_json::from_str(text).ok()).unwrap_or_else(|| {
        let outline: Outline = serde_json::from_str(text).unwrap_or_default();
        json!({"metadata": outline.metadata, UNREADABLE: true})
    });
    let edits = managers.iter().filter(|it| !CONTROL_PLANES.contains(&&*it.manager) && it.subresource != "status");
    let times = edits.filter_map(|edit| edit.time).chain(object["metadata"]["creationTimestamp"].as_str());
    if let Some(edited_at) = times.max().and_then(time::parse) {
        json::set(&mut object, &EDITED_AT, edited_at);
    }
    object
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
            let read = object(&json!({"metadata": metadata, "spec": spec}).to_string());
            assert_eq!((Meta::of(&read).edited_at, read["metadata"]["managedFields"].is_array()), (2, keeps));
            assert_eq!(read["spec"], spec);
        }
    }
}
