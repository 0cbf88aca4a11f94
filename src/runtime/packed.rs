//! Objects held as compressed JSON, which takes a small part of the memory of a parsed tree.

use std::{
    borrow::Cow,
    hash::Hash,
    sync::{Arc, LazyLock, Weak},
};

use dashmap::DashMap;
use lz4_flex::block::{compress_with_dict, decompress_with_dict};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::api::{json::fingerprint, object::decode};

const USUAL_LIMIT: usize = 4096;
const MOST_KINDS: usize = 1000;
/// Packed, in bytes. A smaller object has too little to share.
const SMALLEST_ORIGINAL: usize = 1024;
/// As text, in bytes. LZ4 looks no further back than 64 KiB.
const LARGEST_ORIGINAL: usize = 60_000;

/// Objects of one kind share most of their text, so the start of the first one is the dictionary for the rest.
static DICTIONARIES: LazyLock<DashMap<String, Arc<[u8]>>> = LazyLock::new(DashMap::new);

/// By what their callers know them as, the objects that others like them are compressed against.
static ORIGINALS: LazyLock<DashMap<u64, Weak<Block>>> = LazyLock::new(DashMap::new);

#[derive(Clone)]
pub struct Packed(Arc<Block>);

struct Block {
    bytes: Box<[u8]>,
    dictionary: Dictionary,
    size: usize,
    /// Its key in `ORIGINALS`.
    known_as: Option<u64>,
}

enum Dictionary {
    OfKind(Arc<[u8]>),
    /// Its own is always `OfKind`.
    Original(Arc<Block>),
}

impl Block {
    fn new(text: &[u8], dictionary: Dictionary) -> Self {
        // Copied out, since an allocator need not give back the spare part of a buffer.
        let bytes = compress_with_dict(text, &dictionary.text())[..].into();
        Self { bytes, dictionary, size: text.len(), known_as: None }
    }

    fn of_kind(object: &Value, text: &[u8]) -> Self {
        Self::new(text, Dictionary::OfKind(dictionary_for(object["kind"].as_str().unwrap_or_default(), text)))
    }

    fn text(&self) -> Option<Vec<u8>> {
        decompress_with_dict(&self.bytes, self.size, &self.dictionary.text()).ok()
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        self.known_as.inspect(|key| drop(ORIGINALS.remove_if(key, |_, original| original.strong_count() == 0)));
    }
}

impl Dictionary {
    fn text(&self) -> Cow<'_, [u8]> {
        match self {
            Self::OfKind(text) => Cow::Borrowed(text),
            Self::Original(original) => original.text().unwrap_or_default().into(),
        }
    }
}

fn text_of(object: &Value) -> Vec<u8> {
    let mut text = Vec::with_capacity(USUAL_LIMIT);
    let _ = serde_json::to_writer(&mut text, object);
    text
}

impl Packed {
    pub fn new(object: &Value) -> Self {
        Self(Arc::new(Block::of_kind(object, &text_of(object))))
    }

    /// Objects with the same `key` are mostly alike, as a template's copies are, so what they share is held once.
    pub fn like_others(object: &Value, key: impl Hash) -> Self {
        let (key, text) = (fingerprint(&key), text_of(object));
        let original = ORIGINALS.get(&key).and_then(|original| original.upgrade());
        if let Some(original) = original {
            let (limit, block) = (original.bytes.len() / 2, Block::new(&text, Dictionary::Original(original)));
            if block.bytes.len() <= limit {
                return Self(Arc::new(block));
            }
        }
        let mut block = Block::of_kind(object, &text);
        block.known_as = (block.bytes.len() >= SMALLEST_ORIGINAL && block.size <= LARGEST_ORIGINAL).then_some(key);
        let block = Arc::new(block);
        block.known_as.inspect(|key| drop(ORIGINALS.insert(*key, Arc::downgrade(&block))));
        Self(block)
    }

    /// Of its text.
    pub fn size(&self) -> usize {
        self.0.size
    }

    /// Of the memory that it alone holds.
    pub fn packed_size(&self) -> usize {
        self.0.bytes.len()
    }

    pub fn unpack(&self) -> Value {
        self.read().unwrap_or_default()
    }

    /// As `decode` of `unpack`, without the tree in between.
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T, String> {
        self.read().map_or_else(|| decode(&self.unpack()), Ok)
    }

    fn read<T: DeserializeOwned>(&self) -> Option<T> {
        let text = self.0.text()?;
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
        let (mut random, mut held) = (fastrand::Rng::with_seed(4), Vec::new());
        for round in 0..300 {
            let length = [0, 1, 20, 5000, 70_000][random.usize(..5)];
            let text: String = (0..length).map(|_| ['a', 'b', '"', 'é'][random.usize(..4)]).collect();
            let object =
                if round % 9 == 0 { json!(round) } else { json!({"kind": format!("K{}", round % 20), "data": text}) };
            assert_eq!(Packed::new(&object).unpack(), object);
            held.push((Packed::like_others(&object, round % 3), object));
            held.retain(|_| random.u8(..4) > 0);
            held.iter().for_each(|(packed, object)| assert_eq!(packed.unpack(), *object));
        }
    }

    #[test]
    fn copies_share_their_text_through_edits_and_leave_nothing_behind() {
        let (mut random, key) = (fastrand::Rng::with_seed(5), "copies");
        let mut copies = Vec::new();
        for _edit in 0..3 {
            let text: String = (0..8000).map(|_| random.alphanumeric()).collect();
            copies = (0..100).map(|uid| Packed::like_others(&json!({"data": text, "uid": uid}), key)).collect();
            assert!(copies.iter().map(Packed::packed_size).sum::<usize>() < 3 * text.len());
            assert_eq!(copies.pop().unwrap().unpack(), json!({"data": text, "uid": 99}));
        }
        assert!(ORIGINALS.contains_key(&fingerprint(&key)));
        drop(copies);
        assert!(!ORIGINALS.contains_key(&fingerprint(&key)));
    }
}
