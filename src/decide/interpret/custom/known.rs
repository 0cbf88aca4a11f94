//! The kinds of other projects that their CRDs do not say enough about. `known.yaml` has them, and explains each field.

use std::{collections::BTreeMap, sync::LazyLock};

use serde::Deserialize;
use serde_json::Value;

use super::{components::Part, pointers};
use crate::api::json::condition;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Known {
    pub group: String,
    pub kinds: Vec<String>,
    pub replicas: Option<String>,
    pub components: Vec<Part>,
    pub pods: Vec<String>,
    pub pod_fields: Vec<String>,
    pub references: BTreeMap<String, Vec<String>>,
    pub paused: Signs,
    pub unhealthy: Signs,
    pub succeeded: Signs,
    pub healthy: Signs,
    pub at_least: BTreeMap<String, String>,
    pub sums: Vec<String>,
    pub ignores_generation: bool,
}

pub static ALL: LazyLock<Vec<Known>> =
    LazyLock::new(|| serde_saphyr::from_str(include_str!("known.yaml")).expect("a test reads known.yaml"));

pub fn find(group: &str, kind: &str) -> Option<&'static Known> {
    let among = if group.contains('.') { &ALL[..] } else { &[] };
    among.iter().find(|known| known.group == group && known.kinds.iter().any(|it| it == kind))
}

/// By the pointer to a field or the type of a condition, the values that are a sign of one state.
#[derive(Debug, Default, Deserialize)]
pub struct Signs(BTreeMap<String, Vec<Value>>);

impl Signs {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn values<'a>(&'a self, spec: &'a Value, status: &'a Value) -> impl Iterator<Item = (&'a String, &'a Value)> {
        self.0.keys().map(move |key| match (key.strip_prefix("/spec"), key.strip_prefix("/status")) {
            (Some(pointer), _) => (key, pointers::get(spec, pointer)),
            (_, Some(pointer)) => (key, pointers::get(status, pointer)),
            _ => (key, &condition(status, key)["status"]),
        })
    }

    /// The first that shows, in words.
    pub fn shown(&self, spec: &Value, status: &Value) -> Option<String> {
        let (key, value) = self.values(spec, status).find(|(key, value)| self.0[*key].contains(value))?;
        Some(describe(key, value, status))
    }

    /// What there is in place of one, in words.
    pub fn instead(&self, status: &Value) -> String {
        let found = self.values(&Value::Null, status).find(|(_, value)| !value.is_null());
        found.map_or_else(|| "it does not report that it runs".into(), |(key, value)| describe(key, value, status))
    }
}

pub fn describe(key: &str, value: &Value, status: &Value) -> String {
    let value = value.as_str().map_or_else(|| value.to_string(), Into::into);
    let why =
        ["message", "reason"].iter().find_map(|it| condition(status, key)[it].as_str().filter(|it| !it.is_empty()));
    format!("{} is {value}{}", pointers::dotted(key), why.map(|why| format!(": {why}")).unwrap_or_default())
}
