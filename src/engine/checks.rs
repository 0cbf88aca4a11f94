//! Tells the author of a script or a profile what is wrong with it, before any template has to suffer from it.

use std::sync::Arc;

use super::Engine;
use crate::{
    api::{
        object::{Meta, Name},
        resource::{CUSTOMIZATIONS, PROFILES, Resource},
    },
    decide::schedule::profile,
    interpreter::faults_of,
    runtime::{
        error::Result,
        events::Event,
        queue::{Job, Lane},
        shard::shard_of_name,
        workers::Revisit,
    },
};

/// Checks whichever of the two kinds has an object of this name.
pub async fn check(engine: Arc<Engine>, Job { key: name, .. }: Job<Name>) -> Result<Revisit> {
    let Some(hub) = engine.writer(shard_of_name(&name)) else { return Ok(None) };
    let warn = async |resource: &Resource, about: &Meta, reason, faults: Vec<String>| {
        for fault in faults {
            engine.events.persists(&hub, Event::warning(resource, about, reason, &fault)).await;
        }
    };
    if let Some(customization) = engine.interpreter.customizations().get(&name) {
        let checked = customization.clone();
        let faults = tokio::task::spawn_blocking(move || faults_of(&checked)).await.unwrap_or_default();
        warn(&CUSTOMIZATIONS, &customization.metadata, "InvalidScript", faults).await;
    }
    if let Some(profile) = engine.cache.profiles.get(&name) {
        warn(&PROFILES, &profile.metadata, "InvalidProfile", profile::faults(&profile)).await;
    }
    Ok(None)
}

impl Engine {
    pub(super) fn wake_checks(&self) {
        let names = self.interpreter.customizations().names().into_iter().chain(self.cache.profiles.names());
        names.for_each(|name| self.wakers.checks.add(name, Lane::Replay));
    }
}
