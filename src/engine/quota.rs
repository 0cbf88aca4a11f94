//! A FederatedResourceQuota's pass: a ResourceQuota for each assignment, and the count of what is in use.

use std::{collections::HashMap, sync::Arc, time::Duration};

use serde_json::json;

use super::{Engine, held::quota_term, pass::Pass, reserve::require_caught_up, works::Write};
use crate::{
    api::{
        json::merge_diff,
        object::{Meta, Name},
        operations::Quota,
        quantity::Amounts,
        resource::{QUOTAS, RESOURCE_QUOTAS},
    },
    decide::{aggregate::WorkSummary, capacity, quota, reservation::Reservations},
    runtime::{
        client::{Client, Part},
        error::Result,
        events::Event,
        queue::Job,
        shard::shard_of_name,
        store::revision,
        workers::Revisit,
    },
};

const RECHECK_RESERVATIONS: Duration = Duration::from_secs(30);

pub async fn reconcile(engine: Arc<Engine>, Job { key: name, .. }: Job<Name>) -> Result<Revisit> {
    let Some(hub) = engine.writer(shard_of_name(&name)) else { return Ok(None) };
    let (key, works) = (RESOURCE_QUOTAS.key(name.clone()), engine.stores.works.find(&quota_term(&name)));
    let stored = engine.stores.quotas.get(&name);
    let mut pass = Pass::new(&engine, hub.clone(), &key);
    pass.relies_on(&engine.stores.quotas, &name, stored.as_ref().map(|quota| &quota.metadata));
    let Some(quota) = stored.filter(|quota| !quota.metadata.is_deleting()) else {
        return pass.delete_works(works, None).await.map(|()| None);
    };
    let assigned = pass.assign(&quota, &works).await;
    let counted = engine.count(&hub, &name, &works).await;
    for (reason, error) in
        [("SyncWorkFailed", assigned.as_ref().err()), ("CollectOverallStatusFailed", counted.as_ref().err())]
    {
        if let Some(error) = error.filter(|error| error.is_lasting()) {
            engine.events.persists(&hub, Event::warning(&QUOTAS, &quota.metadata, reason, &error.to_string())).await;
        }
    }
    assigned.and(counted)
}

impl Pass<'_> {
    async fn assign(&mut self, quota: &Quota, works: &[Arc<WorkSummary>]) -> Result<()> {
        let (assignments, mut writes) = (&quota.spec.static_assignments, HashMap::new());
        // The first assignment for a cluster counts, so it goes in last.
        for assignment in assignments.iter().rev().filter(|one| self.open_cluster(&one.cluster_name).is_some()) {
            let cluster = &assignment.cluster_name;
            let current = works.iter().find(|work| work.cluster() == cluster);
            if current.is_none_or(|work| !work.meta.is_deleting()) {
                let meta = self.work_metadata(cluster, current)?;
                writes
                    .insert(cluster.clone(), Write::towards(&quota::work(&quota.metadata, assignment, &meta), current));
            }
        }
        let writes: Vec<_> = writes.into_iter().filter_map(|(cluster, write)| Some((cluster, write?))).collect();
        let count = writes.len();
        if let Some((_, error)) = self.send(writes).await?.pop() {
            return Err(error);
        }
        if count > 0 {
            let event = Event::normal(&QUOTAS, &quota.metadata, "SyncWorkSucceed", "its assignments are on their way");
            self.engine.events.persists(&self.hub, event).await;
        }
        let is_surplus = |work: &&Arc<WorkSummary>| assignments.iter().all(|one| one.cluster_name != work.cluster());
        self.delete_works(works.iter().filter(is_surplus).cloned().collect(), None).await
    }
}

impl Engine {
    /// The count is written before the reservations that it includes are dropped, so nothing is ever in neither.
    async fn count(&self, hub: &Client, name: &Name, works: &[Arc<WorkSummary>]) -> Result<Revisit> {
        let (quotas, bindings) = (&self.stores.quotas, &self.stores.bindings.namespaced);
        let _turn = self.turns.take(&name.namespace).await;
        let Some(quota) = quotas.get(name) else { return Ok(None) };
        let (mut meta, mut reservations) = (quota.metadata.clone(), Reservations::on(&quota.metadata));
        require_caught_up(bindings, &reservations, &meta)?;
        let (placed, mut usage) = (bindings.within(&name.namespace), Amounts::new());
        placed.iter().for_each(|binding| capacity::add(&mut usage, &binding.edges().usage, 1));
        if let Some(patch) = merge_diff(&json!(quota.status), &json!(quota::status(&quota, works, &usage))) {
            meta = Meta::of(&quotas.patch(hub, &meta, Part::Status, json!({"status": patch})).await?);
            for reason in ["AggregateStatusSucceed", "CollectOverallStatusSucceed"] {
                self.events.routine(hub, &[(&QUOTAS, &meta)], reason, "its status is up to date").await;
            }
        }
        let before = reservations.pending.len();
        let generations: HashMap<_, _> =
            placed.iter().map(|held| (held.meta.name.as_str(), held.meta.generation)).collect();
        reservations.settle(|binding| generations.get(binding).copied().unwrap_or(0), hub.now());
        if reservations.pending.len() < before {
            reservations.counted = placed.iter().map(|held| revision(&held.meta.resource_version)).max().unwrap_or(0);
            quotas.set_metadata(hub, &meta, &reservations.noted_on(&meta)).await?;
        }
        Ok((!reservations.pending.is_empty()).then_some(RECHECK_RESERVATIONS))
    }
}
