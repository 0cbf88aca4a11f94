//! Reads the API server's JSON one object at a time, so that an object we cannot parse spoils no list and no watch.

use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};

use crate::api::{
    json,
    object::{EDITED_AT, Meta},
    time::{self, Seconds},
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
pub fn object(raw: &RawValue) -> Value {
    #[derive(Default, Deserialize)]
    struct Outline {
        metadata: Meta,
    }
    let mut object = serde_json::from_str(raw.get()).unwrap_or_else(|_| {
        let outline: Outline = serde_json::from_str(raw.get()).unwrap_or_default();
        json!({"metadata": outline.metadata, UNREADABLE: true})
    });
    if let Some(edited_at) = last_edit(&object["metadata"]) {
        json::set(&mut object, &EDITED_AT, edited_at);
    }
    // Often half of an object, and the server keeps it when an update leaves it out.
    // A Service's is the only record of which ports its author chose.
    if !object["spec"]["clusterIP"].is_string() {
        json::remove(&mut object, &["metadata", "managedFields"]);
    }
    object
}

fn last_edit(metadata: &Value) -> Option<Seconds> {
    let managers = json::items(&metadata["managedFields"]).iter();
    let edits = managers.filter(|entry| {
        CONTROL_PLANES.iter().all(|name| entry["manager"] != *name) && entry["subresource"] != "status"
    });
    let times = edits.map(|entry| &entry["time"]).chain([&metadata["creationTimestamp"]]);
    time::parse(times.filter_map(Value::as_str).max()?)
}

pub fn require_readable(object: &Value) -> Result<(), String> {
    if object[UNREADABLE] == true { Err("it is nested too deeply to read".into()) } else { Ok(()) }
}
