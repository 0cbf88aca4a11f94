//! Why a request or a pass failed.

use serde_json::Value;

use crate::api::{common::abridge, json};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("{}", .0.message)]
    Refused(Box<Refusal>),
    #[error("{0}")]
    Unreachable(String),
    #[error("{0}")]
    Invalid(String),
    #[error("this replica may not write for the shard")]
    Fenced,
    #[error("an object changed since it was read")]
    Stale,
}

/// Counts failures in a row.
#[derive(Default)]
pub struct Streak(pub u32);

impl Streak {
    /// Adds one, and says whether it is worth a warning: the first two may be a blip, and later ones repeat.
    pub fn lengthen(&mut self) -> bool {
        self.0 = self.0.wrapping_add(1);
        self.0 % 30 == 3
    }
}

/// An API server's answer that was not a success.
#[derive(Clone, Debug, Default)]
pub struct Refusal {
    pub code: u16,
    pub reason: String,
    pub message: String,
    /// The kind and name of the object that the answer is about, if it says.
    pub kind: String,
    pub name: String,
    pub fields: Vec<String>,
}

impl Error {
    pub fn from_status(code: u16, status: &Value) -> Self {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let details = &status["details"];
        Self::Refused(Box::new(Refusal {
            code,
            reason: text(&status["reason"]),
            message: status["message"].as_str().map_or_else(|| format!("the server answered HTTP {code}"), abridge),
            kind: text(&details["kind"]),
            name: text(&details["name"]),
            fields: json::items(&details["causes"])
                .iter()
                .filter_map(|c| c["field"].as_str())
                .map(Into::into)
                .collect(),
        }))
    }

    pub fn refusal(&self) -> Option<&Refusal> {
        if let Self::Refused(refusal) = self { Some(refusal) } else { None }
    }

    pub fn code(&self) -> Option<u16> {
        self.refusal().map(|refusal| refusal.code)
    }

    /// Whether the server said that this very object does not exist. A bare 404 may mean only that its API is away.
    pub fn says_absent(&self, name: &str) -> bool {
        self.refusal()
            .is_some_and(|refusal| refusal.code == 404 && refusal.reason == "NotFound" && refusal.name == name)
    }

    pub fn is_missing_namespace(&self) -> bool {
        self.refusal().is_some_and(|refusal| refusal.code == 404 && refusal.kind == "namespaces")
    }

    /// Whether the server's validation or admission turned the object down.
    pub fn is_rejection(&self) -> bool {
        matches!(self.code(), Some(400 | 403 | 422))
    }

    /// Whether another writer got there first, so that reading again settles it.
    pub fn is_race(&self) -> bool {
        matches!(self, Self::Stale | Self::Fenced) || self.code() == Some(409)
    }

    /// Whether the failure is the server's or the network's, and says nothing about the request.
    pub fn is_outage(&self) -> bool {
        matches!(self, Self::Unreachable(_)) || matches!(self.code(), Some(401 | 429 | 502..=504))
    }

    /// Whether it is worth telling the object's owner, since it will not pass by itself.
    pub fn is_lasting(&self) -> bool {
        !self.is_race() && !self.is_outage() && !self.is_missing_namespace()
    }

    /// Drops the server's own words, which may quote the object that it refused.
    pub fn redacted(mut self) -> Self {
        if let Self::Refused(refusal) = &mut self {
            let fields =
                if refusal.fields.is_empty() { String::new() } else { format!(" at {}", refusal.fields.join(", ")) };
            refusal.message = format!("the server answered HTTP {} {}{fields}", refusal.code, refusal.reason);
        }
        self
    }
}

impl From<String> for Error {
    fn from(message: String) -> Self {
        Self::Invalid(message)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_an_answer_about_the_object_shows_that_it_is_absent() {
        let absent = |status| Error::from_status(404, &status).says_absent("web");
        assert!(absent(json!({"reason": "NotFound", "details": {"name": "web"}})));
        assert!(!absent(json!({"reason": "NotFound", "details": {}})));
        assert!(!absent(Value::Null));
    }
}
