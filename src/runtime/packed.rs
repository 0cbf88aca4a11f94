//! Objects held as compressed JSON, which takes a small part of the memory of a parsed tree.

use std::sync::{Arc, LazyLock};

use dashmap::DashMap;
use lz4_flex::block::{compress_with_dict, decompress_with_dict};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::api::object::decode;

const USUAL_LIMIT: usize = 4096;
const MOST_KINDS: usize = 1000;

/// Objects of one kind share most of their text, so the start of the first one is the dictionary for the rest.
static DICTIONARIES: LazyLock<DashMap<String, Arc<[u8]>>> = LazyLock::new(DashMap::new);

#[derive(Clone)]
pub struct Packed {
    bytes: Box<[u8]>,
    dictionary: Arc<[u8]>,
    size: usize,
}

impl Packed {
    pub fn new(object: &Value) -> Self {
        let mut text = Vec::with_capacity(USUAL_LIMIT);
        let _ = serde_json::to_writer(&mut text, object);
        let dictionary = dictionary_for(object["kind"].as_str().unwrap_or_default(), &text);
        // Copied out, since an allocator need not give back the spare part of a buffer.
        Self { bytes: compress_with_dict(&text, &dictionary)[..].into(), dictionary, size: text.len() }
    }

    /// Of its text.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Of the memory that it holds.
    pub fn packed_size(&self) -> usize {
        self.bytes.len()
    }

    pub fn unpack(&self) -> Value {
        self.read().unwrap_or_default()
    }

    /// As `decode` of `unpack`, without the tree in between.
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T, String> {
        self.read().map_or_else(|| decode(&self.unpack()), Ok)
    }

    fn read<T: DeserializeOwned>(&self) -> Option<T> {
        let text = decompress_with_dict(&self.bytes, self.size, &self.dictionary).ok()?;
        serde_json::from_str(str::from_utf8(&text).ok()?).ok()
    }
}

/// A script's answers can name any number of kinds.
fn dictionary_for(kind: &str, text: &[u8]) -> Arc<[u8]> {
    let known = DICTIONARIES.get(kind).map(|known| known.clone());
    known.unwrap_or_else(|| {
        let kind = if DICTIONARIES.len() < MOST_KINDS && kind.len() < 64 { kind } else { "" };
        DICTIONARIES.entry(kind.into()).or_insert_with(|| text[..text.len().min(USUAL_LIMIT)].into()).clone()
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn anything_comes_back_whole_whatever_came_first() {
        let mut random = fastrand::Rng::with_seed(4);
        for round in 0..300 {
            let length = [0, 1, 20, 5000, 70_000][random.usize(..5)];
            let text: String = (0..length).map(|_| ['a', 'b', '"', 'é'][random.usize(..4)]).collect();
            let object =
                if round % 9 == 0 { json!(round) } else { json!({"kind": format!("K{}", round % 20), "data": text}) };
            assert_eq!(Packed::new(&object).unpack(), object);
        }
    }
}
