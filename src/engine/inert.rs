//! Warns of what Fairlead stores but does not act on, so that nobody relies on it unawares.

use std::sync::Arc;

use super::{Engine, held::shard_of_template};
use crate::{
    api::{
        object::{Meta, ObjectKey},
        resource::{REBALANCERS, Resource, TAINT_POLICIES},
    },
    runtime::{client::Client, error::Result, events::Event, queue::Job, workers::Revisit},
};

pub static KINDS: [&Resource; 2] = [&REBALANCERS, &TAINT_POLICIES];

pub async fn warn(engine: Arc<Engine>, Job { key, .. }: Job<ObjectKey>) -> Result<Revisit> {
    if let Some(hub) = engine.writer(shard_of_template(&key))
        && let Some(store) = engine.stores.inert.iter().find(|store| store.resource.kind == key.kind)
        && let Some(meta) = store.get(&key.name)
    {
        engine.warn_unsupported(&hub, &store.resource, &meta, &[&key.kind]).await;
    }
    Ok(None)
}

impl Engine {
    pub(super) async fn warn_unsupported(&self, hub: &Client, resource: &Resource, about: &Meta, what: &[&str]) {
        if !what.is_empty() {
            let message = format!("Fairlead does not act on {} yet", what.join(", "));
            self.events.persists(hub, Event::warning(resource, about, "NotSupported", &message)).await;
        }
    }
}
