//! State preservation: values from the old copy's status, for labels on the new one.

use std::collections::BTreeMap;

use jsonpath_rust::JsonPath;
use serde_json::Value;

use crate::api::{names::is_label_value, policy::StatePreservation};

/// The parser and the search take time that grows fast with the nesting of a path.
const MOST_BRACKETS: usize = 8;
const LONGEST_PATH: usize = 512;

pub fn preserve(wanted: &StatePreservation, status: &Value) -> Result<BTreeMap<String, String>, String> {
    let mut labels = BTreeMap::new();
    for rule in &wanted.rules {
        let fault = |problem: &str| format!("statePreservation: {} {problem}", rule.json_path);
        let found = standard_form(&rule.json_path).and_then(|path| status.query(&path).ok());
        let text = match found.ok_or_else(|| fault("is not a JSONPath that can be read"))?.first() {
            None | Some(Value::Null) => return Err(fault("finds nothing in the copy's status")),
            Some(Value::String(text)) => text.clone(),
            Some(other) => other.to_string(),
        };
        if !is_label_value(&text) {
            return Err(fault("finds a value that no label can have"));
        }
        labels.insert(rule.alias_label_name.clone(), text);
    }
    Ok(labels)
}

/// From kubectl's `{.a.b-c[0]}` to RFC 9535's `$['a']['b-c'][0]`.
fn standard_form(template: &str) -> Option<String> {
    let path = template.trim().strip_prefix('{')?.strip_suffix('}')?.trim();
    if path.len() > LONGEST_PATH || path.matches(['[', '(']).count() + 2 * path.matches("..").count() > MOST_BRACKETS {
        return None;
    }
    let (mut rest, mut standard) = (path.trim_start_matches('$').replace("\\.", "\0"), String::from("$"));
    while !rest.is_empty() {
        let end = match rest.starts_with('[') {
            true => rest.find(']')? + 1,
            false => rest.strip_prefix('.')?.find(['.', '[']).map_or(rest.len(), |length| length + 1),
        };
        let step: String = rest.drain(..end).collect();
        standard += &match step.strip_prefix('.') {
            Some("") if rest.starts_with('.') => "..".into(),
            Some("") => String::new(),
            Some("*") => "[*]".into(),
            Some(name) => format!("['{name}']"),
            None => step,
        };
    }
    Some(standard.replace('\0', "."))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::decide::fixtures::typed;

    #[test]
    fn kubectls_paths_find_label_values() {
        let status =
            json!({"job": {"id-1": "abc", "a.b": 7}, "list": [{"type": "A", "at": true}, {"type": "B", "at": "x y"}]});
        for (path, expected) in [
            ("{.job.id-1}", Ok("abc")),
            ("{ $.job.a\\.b }", Ok("7")),
            ("{..id-1}", Ok("abc")),
            ("{.list[0].type}", Ok("A")),
            (r#"{.list[?(@.type=="A")].at}"#, Ok("true")),
            ("{.list[1].at}", Err("no label can have")),
            ("{.none}", Err("finds nothing")),
            (".job", Err("can be read")),
            ("{.list[é}", Err("can be read")),
            ("{.list[?(((((((((@.a)))))))))]}", Err("can be read")),
        ] {
            let result = preserve(&typed(json!({"rules": [{"aliasLabelName": "l", "jsonPath": path}]})), &status);
            match (result, expected) {
                (Err(said), Err(part)) => assert!(said.contains(part), "{said}"),
                (result, expected) => {
                    assert_eq!(result.ok().map(|labels| labels["l"].clone()).as_deref(), expected.ok(), "{path}")
                }
            }
        }
    }
}
