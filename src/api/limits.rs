//! How large things may be.

use serde_json::{Map, Value};

use super::json::items;

pub const SELECTORS: usize = 1000;
pub const SCRIPT: usize = 256 << 10;
/// These two share a Work, which has to fit in etcd's 1.5 MiB. The first leaves room for the largest Secret.
pub const MANIFEST: usize = 1_440_000;
pub const STATUS: usize = 100_000;
/// What the overrides of one copy may read, as `render::patch::cost` counts it.
pub const OVERRIDE_WORK: usize = 8_000_000;
/// They are listed in an annotation, and an object's annotations may take 256 KiB in all.
pub const DEPENDENCY_LIST: usize = 200_000;
/// A revision, compressed. It is stored in one Secret.
pub const REVISION: usize = 1_000_000;
/// The same as text.
pub const REVISION_TEXT: usize = 16_000_000;
/// serde_json reads 128 levels, and the objects that wrap a value take some of them.
pub const DEPTH: usize = 100;

/// Whether the value can be put inside a Work or a status, and still be stored and read back.
pub fn require_fit(value: &Value, limit: usize) -> Result<(), String> {
    fn depth(value: &Value) -> usize {
        let fields = value.as_object().into_iter().flat_map(Map::values);
        1 + fields.chain(items(value)).map(depth).max().unwrap_or(0)
    }
    if depth(value) > DEPTH {
        return Err(format!("it is nested more than {DEPTH} levels deep"));
    }
    // The API server stores each of these three as a six-byte escape.
    let text = serde_json::to_vec(value).unwrap_or_default();
    let size = text.len() + 5 * text.iter().filter(|byte| matches!(byte, b'<' | b'>' | b'&')).count();
    if size > limit { Err(format!("it takes {size} bytes as JSON, and the limit is {limit}")) } else { Ok(()) }
}

/// For each step of a patch. Steps that build on each other could otherwise nest deeper than the stack.
pub fn require_shallow(pointer: &str) -> Result<(), String> {
    if pointer.matches('/').count() > DEPTH { Err(format!("a path is more than {DEPTH} levels deep")) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn size_is_counted_as_the_server_stores_it() {
        assert_eq!(require_fit(&json!("abc"), 5), Ok(()));
        assert_eq!(require_fit(&json!("a<c"), 5), Err("it takes 10 bytes as JSON, and the limit is 5".into()));
        assert!(require_fit(&(0..DEPTH).fold(json!(1), |inner, _| json!([inner])), usize::MAX).is_err());
    }
}
