//! Which change a binding or a Work was last written for. A stored format.

use serde::{Deserialize, Serialize};

use super::{marks::CHANGE, object::Meta};

/// The W3C header, and the annotation by which a template joins the trace of whatever deployed it.
pub const TRACEPARENT: &str = "traceparent";
/// In milliseconds. What happens this soon after a change is taken to come from it.
const AFTERMATH: i64 = 600_000;

#[serde_with::apply(Option => #[serde(skip_serializing_if = "Option::is_none")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Change {
    /// When Fairlead heard of it, in milliseconds on the hub's clock.
    pub at: i64,
    /// The span that made the write, if traces are on.
    pub parent: Option<String>,
    /// The template's `traceparent` that was last joined.
    pub joined: Option<String>,
}

impl Change {
    pub fn on(object: &Meta) -> Option<Self> {
        serde_json::from_str(object.annotation(CHANGE)?).ok()
    }

    pub fn latest<'a>(objects: impl IntoIterator<Item = &'a Meta>) -> Option<Self> {
        objects.into_iter().filter_map(Self::on).max_by_key(|change| change.at)
    }

    pub fn is_recent(&self, now: i64) -> bool {
        now.saturating_sub(self.at) < AFTERMATH
    }

    pub fn trace_id(&self) -> Option<&str> {
        self.parent.as_ref()?.split('-').nth(1).filter(|id| id.len() == 32 && id.bytes().all(|b| b.is_ascii_hexdigit()))
    }

    /// Puts it on an object, or on a patch.
    pub fn note_on(&self, write: &mut serde_json::Value) {
        super::json::set_annotation(write, CHANGE, &serde_json::json!(self).to_string());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_a_stored_format() {
        let (id, mut object) = ("0af7651916cd43dd8448eb211c80319c", serde_json::json!({}));
        let change = Change { at: 5, parent: Some(format!("00-{id}-b7ad6b7169203331-01")), joined: None };
        change.note_on(&mut object);
        let text = format!(r#"{{"at":5,"parent":"00-{id}-b7ad6b7169203331-01"}}"#);
        assert_eq!(object["metadata"]["annotations"]["fairlead.dev/change"], text);
        assert_eq!(Change::on(&Meta::of(&object)).unwrap().trace_id(), Some(id));
    }
}
