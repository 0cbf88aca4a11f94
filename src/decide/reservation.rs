//! Placements that are promised on a shared hub object before they are written, so that two shards cannot both have them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::api::{marks::RESERVATIONS, object::Meta, quantity::Quantity, time::Seconds};

/// Far longer than the write that follows a reservation can be on its way.
const LIFETIME: Seconds = 120;

/// A stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reservations {
    /// By the binding's name.
    pub pending: BTreeMap<String, Reservation>,
    /// The newest revision of a binding that a quota's status has counted.
    pub counted: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reservation {
    /// The binding's generation before the write, or zero if the write creates it.
    pub generation: i64,
    pub until: Seconds,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub amounts: BTreeMap<String, Quantity>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub clusters: Vec<String>,
}

impl Reservation {
    pub fn before(binding: &Meta, now: Seconds) -> Self {
        Self { generation: binding.generation, until: now + LIFETIME, ..Self::default() }
    }
}

impl Reservations {
    pub fn on(object: &Meta) -> Self {
        object.annotation(RESERVATIONS).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }

    pub fn noted_on(&self, object: &Meta) -> Meta {
        let mut meta = object.clone();
        meta.annotations.insert(RESERVATIONS.into(), json!(self).to_string());
        meta
    }

    /// Drops those whose write has landed, or never will. `generation_of` is zero for a binding that does not exist.
    pub fn settle(&mut self, generation_of: impl Fn(&str) -> i64, now: Seconds) {
        self.pending
            .retain(|name, reservation| generation_of(name) <= reservation.generation && now < reservation.until);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reservation_is_a_stored_format_and_lasts_until_its_write_is_seen_or_hopeless() {
        let made = Reservation::before(&Meta { generation: 2, ..Meta::default() }, 1000);
        let noted = Reservations { pending: [("web".into(), made)].into(), counted: 7 }.noted_on(&Meta::default());
        let text = r#"{"counted":7,"pending":{"web":{"generation":2,"until":1120}}}"#;
        assert_eq!(noted.annotation("fairlead.dev/reservations"), Some(text));
        for (generation, now, remains) in [(2, 1119, 1), (1, 1000, 1), (3, 1000, 0), (2, 1120, 0)] {
            let mut reservations = Reservations::on(&noted);
            reservations.settle(|_| generation, now);
            assert_eq!(reservations.pending.len(), remains);
        }
    }
}
