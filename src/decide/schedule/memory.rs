//! What the scheduler has to remember of a binding across restarts, kept in an annotation. A stored format.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::api::{marks::SCHEDULING, object::Meta, time::Seconds};

#[serde_with::apply(
    Option => #[serde(skip_serializing_if = "Option::is_none")],
    BTreeMap => #[serde(skip_serializing_if = "BTreeMap::is_empty")],
)]
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Memory {
    /// The `rescheduleTriggeredAt` that has been honoured.
    pub rescheduled_for: Option<String>,
    /// When scores last moved it.
    pub moved_at: Option<Seconds>,
    /// By cluster, for application failover.
    pub unhealthy_since: BTreeMap<String, Seconds>,
    /// By cluster, for how many replicas there seemed to be room when its scheduler found none.
    pub unusable: BTreeMap<String, u32>,
}

impl Memory {
    pub fn of(binding: &Meta) -> Self {
        binding.annotation(SCHEDULING).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }

    pub fn edit(binding: &mut Meta, edit: impl FnOnce(&mut Self)) {
        let mut memory = Self::of(binding);
        edit(&mut memory);
        binding.annotations.remove(SCHEDULING);
        if memory != Self::default() {
            binding.annotations.insert(SCHEDULING.into(), json!(memory).to_string());
        }
    }
}
