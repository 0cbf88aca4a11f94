//! Runs the passes of templates and of quotas, for the shards that this replica owns.

use std::sync::Arc;

use super::{Engine, RECHECK_LISTS};
use crate::{
    api::{
        marks::SHARD,
        object::{Name, ObjectKey},
        resource::QUOTAS,
    },
    decide::step::{
        Timers,
        facts::Lookup,
        shard_label::{REFUSED, needs_all_bindings},
    },
    pass::{Host, Pass, quota, shard_label},
    runtime::{
        error::{Error, Result},
        events::Event,
        queue::Job,
        shard::{shard_of_name, shard_of_template},
        workers::Revisit,
    },
};

/// In seconds. While lists are under way a pass reads its binding and Works live, so only new edits get one.
const NEW_EDIT: i64 = 10;

pub async fn reconcile(engine: Arc<Engine>, job: Job<ObjectKey>, timers: &mut Option<Timers>) -> Result<Revisit> {
    let (cache, stores) = (&engine.cache, engine.stores_of(&job.key));
    let mended = shard_label::remove_wrong(cache, &stores, &job.key, |shard| engine.writer(shard)).await;
    if let Some(error) = mended.as_ref().err().filter(|error| error.is_lasting())
        && let Lookup::Present((store, template)) = engine.look_for(&job.key, None)
    {
        let message = format!("it does not propagate until its wrong label {SHARD} is removed: {error}");
        engine.events.persists(&engine.hub, Event::warning(&store.resource, &template.meta, REFUSED, &message)).await;
    }
    mended.and(run(&engine, job, timers).await)
}

async fn run(engine: &Engine, Job { key, lane, .. }: Job<ObjectKey>, timers: &mut Option<Timers>) -> Result<Revisit> {
    engine.wakers.resting.remove(&key);
    let Some(host) = engine.host(shard_of_template(&key)) else {
        *timers = None;
        return Ok(None);
    };
    if host.is_listing() {
        engine.shards.put_off(key.clone(), lane);
        let is_new_edit = matches!(host.find(&key, None), Lookup::Present((_, template))
            if host.hub.now() - template.meta.edited_at <= NEW_EDIT
                && !engine.cache.policies_for(&key, &template.meta.labels, None).is_empty());
        if !is_new_edit {
            return Ok(None);
        }
    }
    let mut pass = Pass::begin(&host, &key).await?;
    let revisit = match pass.run(timers).await {
        // Only the passes that need them wait, and without using up the retries.
        Err(Error::Stale) if engine.awaits_all_bindings() && needs_all_bindings(&pass.facts, &pass.progress) => {
            engine.shards.put_off(key, lane);
            return Ok(None);
        }
        ended => ended?,
    };
    if pass.progress.ignores_status {
        engine.wakers.resting.insert(key);
    }
    Ok(revisit)
}

pub async fn reconcile_quota(engine: Arc<Engine>, Job { key: name, .. }: Job<Name>) -> Result<Revisit> {
    let Some(host) = engine.host(shard_of_name(&name)) else { return Ok(None) };
    let assigned = quota::sync_works(&host, &name).await;
    if engine.cache.quotas.get(&name).is_some() && !engine.has_all_bindings() {
        return assigned.map(|()| Some(RECHECK_LISTS));
    }
    let counted = quota::count(&host, &name).await;
    if let Some((error, quota)) =
        counted.as_ref().err().filter(|it| it.is_lasting()).zip(engine.cache.quotas.get(&name))
    {
        let event = Event::warning(&QUOTAS, &quota.metadata, "CollectOverallStatusFailed", &error.to_string());
        engine.events.persists(&host.hub, event).await;
    }
    assigned.and(counted)
}
