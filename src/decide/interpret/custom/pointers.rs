//! JSON Pointers in which `*` stands for each item of a list, or each field of an object.

use serde_json::Value;

use crate::api::json::items;

pub fn escape(key: &str) -> String {
    key.replace('~', "~0").replace('/', "~1")
}

/// Each value that is there and not null, with its own pointer.
pub fn find<'a>(root: &'a Value, pattern: &str) -> Vec<(String, &'a Value)> {
    let descend = |found: Vec<(String, &'a Value)>, step: &str| {
        let mut next = Vec::new();
        for (at, value) in found {
            if step == "*" {
                let fields = value.as_object().into_iter().flatten();
                next.extend(fields.map(|(key, field)| (format!("{at}/{}", escape(key)), field)));
                next.extend(items(value).iter().enumerate().map(|(index, item)| (format!("{at}/{index}"), item)));
            } else {
                next.extend(value.pointer(&format!("/{step}")).map(|field| (format!("{at}/{step}"), field)));
            }
        }
        next.retain(|(_, value)| !value.is_null());
        next
    };
    pattern.split('/').skip(1).fold(vec![(String::new(), root)], descend)
}

pub fn get<'a>(root: &'a Value, pointer: &str) -> &'a Value {
    root.pointer(pointer).unwrap_or(&Value::Null)
}

/// Makes objects of whatever is in the way, unless the field is there.
pub fn set(root: &mut Value, pointer: &str, value: impl Into<Value>) {
    let keys: Vec<_> = pointer.split('/').skip(1).map(|key| key.replace("~1", "/").replace("~0", "~")).collect();
    match root.pointer_mut(pointer) {
        Some(field) => *field = value.into(),
        None => crate::api::json::set(root, &Vec::from_iter(keys.iter().map(String::as_str)), value),
    }
}

/// As people write it: `spec.replicas`.
pub fn dotted(pointer: &str) -> String {
    pointer.trim_start_matches('/').replace('/', ".")
}
