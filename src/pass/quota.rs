//! A FederatedResourceQuota's pass: a ResourceQuota for each assignment, and the count of what is in use.

use std::{collections::HashMap, time::Duration};

use serde_json::json;

use super::{Host, Pass, cached::quota_term, needs::require_caught_up, require_all_bindings};
use crate::{
    api::{
        json::merge_diff,
        object::{Meta, Name},
        quantity::Amounts,
        resource::{QUOTAS, RESOURCE_QUOTAS},
    },
    decide::{
        capacity, quota,
        reservation::Reservations,
        step::{batch::Level, facts::Facts, quota::assign},
    },
    runtime::{client::Part, error::Result, events::Event, store::revision, workers::Revisit},
};

const RECHECK_RESERVATIONS: Duration = Duration::from_secs(30);

/// Brings the quota's Works in line with its assignments.
pub async fn sync_works(host: &dyn Host, name: &Name) -> Result<()> {
    let (cache, key) = (host.cache(), RESOURCE_QUOTAS.key(name.clone()));
    let (works, stored) = (cache.works.find(&quota_term(name)), cache.quotas.get(name));
    let mut pass = Pass::of(host, Facts { key, works, members: cache.clusters.all(), ..Facts::default() });
    let mut batch = loop {
        match assign(&pass.facts, stored.as_deref()) {
            Ok(batch) => break batch,
            Err(need) => pass.meet(need).await?,
        }
    };
    if batch.writes.is_empty() {
        batch.verify.clear();
    }
    pass.execute(batch, None).await?;
    pass.failure.map_or(Ok(()), Err)
}

/// The count is written before the reservations that it includes are dropped, so nothing is ever in neither.
pub async fn count(host: &dyn Host, name: &Name) -> Result<Revisit> {
    let (cache, hub) = (host.cache(), host.hub());
    let _lock = cache.lock_quotas(&name.namespace).await;
    let Some(quota) = cache.quotas.get(name).filter(|quota| !quota.metadata.is_deleting()) else { return Ok(None) };
    let (mut meta, mut reservations) = (quota.metadata.clone(), Reservations::on(&quota.metadata));
    require_caught_up(&cache.bindings.namespaced, &reservations, &meta)?;
    let had_all = host.has_all_bindings();
    let (placed, mut usage) = (cache.bindings.namespaced.within(&name.namespace), Amounts::new());
    require_all_bindings(host, had_all)?;
    placed.iter().for_each(|binding| capacity::add(&mut usage, &binding.edges().usage, 1));
    let status = quota::status(&quota, &cache.works.find(&quota_term(name)), &usage);
    if let Some(patch) = merge_diff(&json!(quota.status), &json!(status)) {
        meta = Meta::of(&cache.quotas.patch(hub, &meta, Part::Status, json!({"status": patch})).await?);
        for reason in ["AggregateStatusSucceed", "CollectOverallStatusSucceed"] {
            if host.wants_events(Level::Routine) {
                host.record(Level::Routine, Event::normal(&QUOTAS, &meta, reason, "its status is up to date")).await;
            }
        }
    }
    let before = reservations.pending.len();
    let generations: HashMap<_, _> = placed.iter().map(|it| (it.meta.name.as_str(), it.meta.generation)).collect();
    reservations.settle(|binding| generations.get(binding).copied().unwrap_or(0), host.now_millis() / 1000);
    if reservations.pending.len() < before {
        reservations.counted = placed.iter().map(|it| revision(&it.meta.resource_version)).max().unwrap_or(0);
        cache.quotas.set_metadata(hub, &meta, &reservations.noted_on(&meta)).await?;
    }
    Ok((!reservations.pending.is_empty()).then_some(RECHECK_RESERVATIONS))
}
