//! JSON as gzip in base64, for a field of an object on the hub.

use std::io::{self, Read, Write};

use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use serde::{Serialize, de::DeserializeOwned};

use crate::api::limits;

/// The error says by how much it is too large.
pub fn pack(value: &impl Serialize) -> Result<String, String> {
    let too_large =
        |size: usize, limit: usize, form: &str| Err(format!("takes {size} bytes {form}, and may take {limit}"));
    let text = serde_json::to_string(value).map_err(|error| error.to_string())?;
    if text.len() > limits::REVISION_TEXT {
        return too_large(text.len(), limits::REVISION_TEXT, "as JSON");
    }
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    let bytes =
        encoder.write_all(text.as_bytes()).and_then(|()| encoder.finish()).map_err(|error| error.to_string())?;
    if bytes.len() > limits::REVISION {
        return too_large(bytes.len(), limits::REVISION, "compressed");
    }
    Ok(BASE64_STANDARD.encode(bytes))
}

pub fn unpack<T: DeserializeOwned>(packed: &str) -> Option<T> {
    let bytes = BASE64_STANDARD.decode(packed).ok()?;
    serde_json::from_str(&io::read_to_string(GzDecoder::new(&bytes[..]).take(limits::REVISION_TEXT as u64)).ok()?).ok()
}
