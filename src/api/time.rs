//! Stored times.

use jiff::Timestamp;

/// Seconds since 1970.
pub type Seconds = i64;

pub fn parse(text: &str) -> Option<Seconds> {
    text.parse().ok().map(Timestamp::as_second)
}

pub fn format(time: Seconds) -> String {
    Timestamp::from_second(time).unwrap_or(Timestamp::MAX).to_string()
}
