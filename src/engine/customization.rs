//! Tells the author of a script that does not compile, before any template has to fail on it.

use std::sync::Arc;

use super::{Engine, held::shard_of_name};
use crate::{
    api::{object::Name, resource::CUSTOMIZATIONS},
    interpreter::faults_of,
    runtime::{
        error::Result,
        events::Event,
        queue::{Job, Lane},
        workers::Revisit,
    },
};

pub async fn check(engine: Arc<Engine>, Job { key: name, .. }: Job<Name>) -> Result<Revisit> {
    let customization = engine.interpreter.customizations().get(&name);
    if let (Some(hub), Some(customization)) = (engine.writer(shard_of_name(&name)), customization) {
        let checked = customization.clone();
        for fault in tokio::task::spawn_blocking(move || faults_of(&checked)).await.unwrap_or_default() {
            let event = Event::warning(&CUSTOMIZATIONS, &customization.metadata, "InvalidScript", &fault);
            engine.events.persists(&hub, event).await;
        }
    }
    Ok(None)
}

impl Engine {
    pub(super) fn wake_customizations(&self) {
        let names = self.interpreter.customizations().names();
        names.into_iter().for_each(|name| self.wakers.customizations.add(name, Lane::Replay));
    }
}
