//! Reads the API server's JSON one object at a time, so that an object we cannot parse spoils no list and no watch.

use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};

use crate::api::{json, object::Meta};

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
    // Often half of an object, and the server keeps it when an update leaves it out.
    json::remove(&mut object, &["metadata", "managedFields"]);
    object
}

pub fn require_readable(object: &Value) -> Result<(), String> {
    if object[UNREADABLE] == true { Err("it is nested too deeply to read".into()) } else { Ok(()) }
}
