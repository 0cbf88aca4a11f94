//! Listens to the Leases of pull agents, and turns the cluster of a silent one Unknown.
//!
//! It lists and does not watch: a watch that has stalled looks just like a fleet that has fallen silent.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::StreamExt;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{CHORE_SYNCS, Engine};
use crate::{
    api::{
        cluster::{Cluster, READY},
        common::{Condition, ConditionStatus},
        names::{CLUSTER_NAMESPACE, PULL, execution_namespace},
        object::{Meta, Name, OwnerReference},
        resource::{CLUSTERS, LEASES},
    },
    runtime::{
        client::{Part, Selection},
        error::{Error, Result, Streak},
        events::{Event, Recorder},
        queue::Lane,
        shard::shard_of_name,
        timestamp,
    },
};

const LISTS_PER_GRACE: u32 = 8;

/// For each cluster, by uid: its Lease's renewTime, and since when that has stood. It is never read as a time.
#[derive(Default)]
struct Hearing {
    heard: HashMap<String, (Value, Instant)>,
    last_list: Option<Instant>,
}

impl Hearing {
    /// Takes the Leases' specs from a list that has just arrived, and says of each whether its agent is silent.
    fn note(&mut self, leases: &[(&str, &Value)], grace: Duration) -> Vec<bool> {
        let (now, mut before) = (Instant::now(), std::mem::take(&mut self.heard));
        // While we could not reach the hub, the agents may not have either.
        if self.last_list.replace(now).is_some_and(|last| now - last > grace / 3) {
            before.clear();
        }
        let mut is_silent = |(uid, spec): &(&str, &Value)| {
            let unchanged = before.remove(*uid).filter(|(renewal, _)| *renewal == spec["renewTime"]);
            let since = unchanged.map_or(now, |(_, since)| since);
            self.heard.insert((*uid).into(), (spec["renewTime"].clone(), since));
            // The successor of an agent that crashed has to wait its Lease out first.
            let duration = Duration::from_secs(spec["leaseDurationSeconds"].as_u64().unwrap_or(0));
            now - since >= grace.max(duration.saturating_mul(3) / 2)
        };
        leases.iter().map(&mut is_silent).collect()
    }
}

pub async fn follow(engine: Arc<Engine>) {
    let (mut hearing, mut failures) = (Hearing::default(), Streak::default());
    loop {
        sleep(engine.settings.agent_grace / LISTS_PER_GRACE).await;
        match engine.listen(&mut hearing).await {
            Ok(()) => failures = Streak::default(),
            Err(error) if failures.lengthen() => tracing::warn!(%error, "cannot list the agents' Leases; still trying"),
            Err(_) => {}
        }
    }
}

impl Engine {
    async fn listen(&self, hearing: &mut Hearing) -> Result<()> {
        // Taken before the list, so that a status which an agent writes after it makes our write fail.
        let (mut clusters, owned) = (self.cache.clusters.all(), self.ownership.owned());
        clusters
            .retain(|cluster| cluster.spec.sync_mode == PULL && owned.contains(shard_of_name(&cluster.metadata.key())));
        if clusters.is_empty() {
            return Ok(());
        }
        // A terminating namespace's Works turn to deleting one by one, and those changes wake no Cluster.
        for meta in clusters.iter().map(|cluster| &cluster.metadata) {
            let space = self.cache.namespaces.get(&Name::global(execution_namespace(&meta.name)));
            if space.is_some_and(|space| space.meta.is_deleting()) {
                self.wakers.clusters.add(meta.key(), Lane::Live);
            }
        }
        let leases = self.hub.list(&Selection::all(&LEASES).within(CLUSTER_NAMESPACE)).await?;
        // A hub that answers reads and takes no renewal from us may take none from them.
        if !self.ownership.is_valid() {
            return Ok(());
        }
        let leases: HashMap<_, _> = leases.iter().map(|lease| (Name::of(lease).name, &lease["spec"])).collect();
        let specs = clusters.iter().map(|cluster| &cluster.metadata);
        let specs: Vec<_> = specs.map(|meta| (&*meta.uid, *leases.get(&meta.name).unwrap_or(&&Value::Null))).collect();
        let verdicts = hearing.note(&specs, self.settings.agent_grace);
        let chores = clusters.iter().zip(verdicts).map(|(cluster, is_silent)| {
            self.look_after(cluster, is_silent, leases.contains_key(&cluster.metadata.name))
        });
        let chores: Vec<_> = chores.collect();
        futures::stream::iter(chores).buffer_unordered(CHORE_SYNCS).collect::<()>().await;
        Ok(())
    }

    async fn look_after(&self, cluster: &Cluster, is_silent: bool, has_lease: bool) {
        let meta = &cluster.metadata;
        let marked = if is_silent { self.mark_unknown(cluster).await } else { Ok(()) };
        let made = if has_lease || meta.is_deleting() { Ok(()) } else { self.make_lease(meta).await };
        if let Some(error) = marked.and(made).err().filter(Error::is_lasting) {
            tracing::warn!(cluster = meta.name, %error, "cannot write a pull cluster's status or Lease");
        }
    }

    /// An agent cannot: RBAC has no way to let it create one Lease and no other.
    async fn make_lease(&self, cluster: &Meta) -> Result<()> {
        let hub = self.writer(shard_of_name(&cluster.key())).ok_or(Error::Fenced)?;
        let owner = OwnerReference::controller(&CLUSTERS.api_version, &CLUSTERS.kind, cluster);
        let metadata = json!({"namespace": CLUSTER_NAMESPACE, "name": cluster.name, "ownerReferences": [owner]});
        hub.create(&LEASES, json!({"metadata": metadata})).await.map(drop)
    }

    async fn mark_unknown(&self, Cluster { metadata, status, .. }: &Cluster) -> Result<()> {
        let (reason, message) = match Condition::find(&status.conditions, READY) {
            Some(ready) if ready.status == ConditionStatus::Unknown => return Ok(()),
            Some(_) => ("ClusterStatusUnknown", "its agent has stopped renewing its Lease"),
            None => ("ClusterStatusNeverUpdated", "its agent has never reported"),
        };
        let hub = self.writer(shard_of_name(&metadata.key())).ok_or(Error::Fenced)?;
        let (mut conditions, now) = (status.conditions.clone(), timestamp());
        Condition { status: ConditionStatus::Unknown, ..Condition::new(READY, false, reason, message) }
            .record(&mut conditions, &now);
        self.cache.clusters.patch(&hub, metadata, Part::Status, json!({"status": {"conditions": conditions}})).await?;
        Recorder::happened(&hub, Event::warning(&CLUSTERS, metadata, reason, &format!("since {now}: {message}"))).await;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Lists every 5 s, and returns how many seconds pass until the agent counts as silent.
    async fn until_silent(hearing: &mut Hearing, spec_at: impl Fn(u64) -> Value) -> Option<u64> {
        for seconds in (0..600).step_by(5) {
            if hearing.note(&[("uid", &spec_at(seconds))], Duration::from_secs(40)) == [true] {
                return Some(seconds);
            }
            tokio::time::advance(Duration::from_secs(5)).await;
        }
        None
    }

    #[tokio::test(start_paused = true)]
    async fn silence_is_timed_from_the_last_change_that_was_seen() {
        type SpecAt = fn(u64) -> Value;
        let cases: [(SpecAt, _); 6] = [
            (|_| Value::Null, Some(40)),
            (|_| json!({"renewTime": "2001-01-01T00:00:00.000000Z", "leaseDurationSeconds": 20}), Some(40)),
            (|_| json!({"renewTime": "2999-01-01T00:00:00.000000Z", "leaseDurationSeconds": 40}), Some(60)),
            (|seconds| json!({"renewTime": seconds.min(100)}), Some(140)),
            (|seconds| json!({"renewTime": 1000 - seconds / 30}), None),
            (|_| json!({"leaseDurationSeconds": u64::MAX}), None),
        ];
        for (spec_at, expected) in cases {
            assert_eq!(until_silent(&mut Hearing::default(), spec_at).await, expected, "{}", spec_at(0));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn after_an_outage_every_agent_gets_the_whole_grace_period_again() {
        for (gap, expected) in [(10, 30), (15, 40), (3600, 40)] {
            let mut hearing = Hearing::default();
            hearing.note(&[("uid", &Value::Null)], Duration::from_secs(40));
            tokio::time::advance(Duration::from_secs(gap)).await;
            assert_eq!(until_silent(&mut hearing, |_| Value::Null).await, Some(expected), "{gap}");
        }
    }
}
