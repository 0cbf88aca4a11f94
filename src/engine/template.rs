//! Runs the passes of templates and of quotas, for the shards that this replica owns.

use std::sync::Arc;

use super::Engine;
use crate::{
    api::{
        object::{Name, ObjectKey},
        resource::QUOTAS,
    },
    pass::{Pass, quota},
    runtime::{
        error::Result,
        events::Event,
        queue::Job,
        shard::{shard_of_name, shard_of_template},
        workers::Revisit,
    },
};

pub async fn reconcile(engine: Arc<Engine>, Job { key, .. }: Job<ObjectKey>) -> Result<Revisit> {
    engine.wakers.resting.remove(&key);
    let Some(host) = engine.host(shard_of_template(&key)) else {
        engine.cache.timers.remove(&key);
        return Ok(None);
    };
    let mut pass = Pass::begin(&host, &key).await?;
    let revisit = pass.run().await?;
    if pass.progress.ignores_status {
        engine.wakers.resting.insert(key);
    }
    Ok(revisit)
}

pub async fn reconcile_quota(engine: Arc<Engine>, Job { key: name, .. }: Job<Name>) -> Result<Revisit> {
    let Some(host) = engine.host(shard_of_name(&name)) else { return Ok(None) };
    let (assigned, counted) = (quota::sync_works(&host, &name).await, quota::count(&host, &name).await);
    if let Some((error, quota)) =
        counted.as_ref().err().filter(|it| it.is_lasting()).zip(engine.cache.quotas.get(&name))
    {
        let event = Event::warning(&QUOTAS, &quota.metadata, "CollectOverallStatusFailed", &error.to_string());
        engine.events.persists(&host.hub, event).await;
    }
    assigned.and(counted)
}
