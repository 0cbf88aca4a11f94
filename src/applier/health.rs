//! Looks at a member now and then, and keeps its Cluster's status true. It writes only what has changed.

use std::{sync::Arc, time::Duration};

use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{
    capacity::Room,
    connect::other_cluster,
    debounce::Streak,
    member::{Contact, Member},
    probe::{Finding, probe},
};
use crate::{
    api::{
        cluster::{ApiEnablement, ApiResource, BUSY, COMPLETE_API_ENABLEMENTS, ClusterStatus, READY},
        common::Condition,
        json::merge_diff,
        object::Name,
        resource::{CLUSTERS, CRDS},
    },
    runtime::{
        client::{Client, Part},
        discovery::Catalog,
        error::{Error, Result},
        events::{Event, Recorder},
        timestamp,
        watch::start_alarm,
    },
};

/// How soon to look again after a failure, and at most how often when something asks for a look.
const RETRY: Duration = Duration::from_secs(2);
const COALESCE: Duration = Duration::from_millis(300);
/// One slow answer is not an outage.
const FAILURES_UNTIL_LOST: u32 = 2;

struct Monitor {
    member: Arc<Member>,
    prober: Result<Client>,
    room: Room,
    /// None until a discovery has succeeded in this session.
    catalog: Option<Arc<Catalog>>,
    discovery_failure: Option<String>,
    version: Option<String>,
}

pub async fn follow(member: Arc<Member>, prober: Result<Client>) {
    let room = Room::watching(&member);
    if let Ok(client) = &member.client {
        start_alarm(&member.actors, client, &CRDS, member.look_again.clone());
    }
    let (mut resyncs, period) = (member.context.hub.resyncs(), member.context.settings.status_period);
    let mut monitor =
        Monitor { member: member.clone(), prober, room, catalog: None, discovery_failure: None, version: None };
    let (mut streak, mut busy_since) = (Streak::default(), None);
    let (mut failures, mut reinterpreted) = (0u32, member.context.interpreter.changes());
    loop {
        let Some(look) = monitor.look().await.transpose() else {
            if busy_since.get_or_insert_with(Instant::now).elapsed() >= member.context.settings.thresholds.failure {
                let _ = monitor.publish_busy().await;
            }
            sleep(RETRY.min(period)).await;
            continue;
        };
        busy_since = None;
        failures = if look.is_ok() { 0 } else { failures.saturating_add(1) };
        let cluster = member.context.clusters.get(&Name::global(&member.name));
        let published =
            cluster.and_then(|cluster| Condition::find(&cluster.status.conditions, READY).map(Condition::holds));
        let doubt = streak.note(look.is_ok(), published, member.context.settings.thresholds);
        let mut is_calm = look.is_ok() && doubt.is_zero();
        if look.is_ok() || failures >= FAILURES_UNTIL_LOST {
            monitor.announce(&look);
            if let Err(error) = monitor.publish(&look, doubt.is_zero()).await {
                tracing::debug!(cluster = member.name, %error, "cannot write the Cluster's status");
                is_calm = false;
            }
        }
        tokio::select! {
            () = sleep(if is_calm { period } else { RETRY.min(period) }) => {}
            () = member.look_again.notified() => sleep(COALESCE).await,
            _ = resyncs.changed() => member.replay(),
            _ = reinterpreted.changed() => member.replay(),
        }
    }
}

impl Monitor {
    /// None if the member is too busy to tell.
    async fn look(&mut self) -> Result<Option<Arc<Catalog>>> {
        let client = self.prober.clone()?;
        match probe(&client, &self.member.client.clone()?).await {
            Finding::Up(identity) => self.require_joined(&identity)?,
            Finding::Busy => return Ok(None),
            Finding::Down(error) => return Err(error),
        }
        let known = self.catalog.clone().unwrap_or_default();
        let (version, discovered) =
            tokio::join!(client.get_path("/version", "application/json"), known.refreshed(&client));
        // As in a probe, a silence may mean that all connections are dead.
        if [version.as_ref().err(), discovered.as_ref().err()]
            .iter()
            .any(|it| matches!(it, Some(Error::Unreachable(_))))
        {
            self.member.client.iter().chain([&client]).for_each(Client::reconnect);
        }
        self.version =
            version.ok().and_then(|version| version["gitVersion"].as_str().map(Into::into)).or(self.version.take());
        match discovered {
            Ok(catalog) => {
                self.discovery_failure = (!catalog.failed.is_empty()).then(|| catalog.failed.join(", "));
                Ok(Some(self.catalog.insert(Arc::new(catalog)).clone()))
            }
            Err(error) if error.code() == Some(429) => Ok(self.catalog.clone()),
            Err(error) => {
                self.discovery_failure = Some(error.to_string());
                self.catalog.clone().map(Some).ok_or(error)
            }
        }
    }

    /// The endpoint must still lead to the cluster that joined.
    fn require_joined(&self, identity: &str) -> Result<()> {
        let cluster = self.member.context.clusters.get(&Name::global(&self.member.name));
        let Some(joined) = cluster.as_ref().and_then(|it| other_cluster(&it.spec, identity)) else { return Ok(()) };
        let is_agent = self.member.context.settings.agent.is_some();
        let route = if is_agent { "the agent is in" } else { "spec.apiEndpoint leads to" };
        Err(Error::Invalid(format!("{route} cluster {identity}, and spec.id is {joined}")))
    }

    fn announce(&self, look: &Result<Arc<Catalog>>) {
        let member = &self.member;
        let now = match look {
            Ok(catalog) => Contact::Made(catalog.clone()),
            Err(_) => Contact::Lost(format!("cluster {} is not ready", member.name)),
        };
        match (member.contact.send_replace(now), look) {
            (Contact::Lost(_), Ok(_)) => {
                tracing::info!(cluster = member.name, "the member is back");
                member.client.iter().for_each(Client::resync);
                member.replay();
            }
            (Contact::Made(old), Ok(new)) if old.versions != new.versions => member.replay(),
            (Contact::Made(_) | Contact::NotTried, Err(error)) => {
                tracing::warn!(cluster = member.name, %error, "lost the member")
            }
            _ => {}
        }
    }

    /// Ready stays as it is, since a taint would move workloads that may be serving well.
    async fn publish_busy(&self) -> Result<()> {
        let context = &self.member.context;
        let cluster = context.clusters.get(&Name::global(&self.member.name));
        let Some(cluster) = cluster.filter(|it| Condition::find(&it.status.conditions, BUSY).is_none()) else {
            return Ok(());
        };
        let message = "the member throttles or delays reads, so changes may not reach it and its reports may be old";
        tracing::warn!(cluster = self.member.name, "{message}");
        let mut conditions = cluster.status.conditions.clone();
        Condition::new(BUSY, true, "Throttled", message).record(&mut conditions, &timestamp());
        let patch = json!({"status": {"conditions": conditions}});
        context.clusters.patch(&context.hub, &cluster.metadata, Part::Status, patch).await.map(drop)
    }

    /// Unless the look `is_settled`, the Ready condition stays as it is.
    async fn publish(&mut self, look: &Result<Arc<Catalog>>, is_settled: bool) -> Result<()> {
        let context = &self.member.context;
        let Some(cluster) = context.clusters.get(&Name::global(&self.member.name)) else { return Ok(()) };
        let (mut status, now) = (cluster.status.clone(), timestamp());
        status.conditions.retain(|condition| condition.type_ != BUSY);
        let ready = match look {
            Ok(_) => Condition::new(READY, true, "ClusterReady", "the member answers and is healthy"),
            Err(error @ Error::Unreachable(_)) => {
                Condition::new(READY, false, "ClusterNotReachable", &error.to_string())
            }
            Err(error) => Condition::new(READY, false, "ClusterNotReady", &error.to_string()),
        };
        // The words of a network error vary from try to try, and are not worth a write each.
        let known = Condition::find(&status.conditions, READY);
        let is_news = is_settled && known.is_none_or(|known| known.reason != ready.reason);
        if is_news || (is_settled && !matches!(look, Err(Error::Unreachable(_)))) {
            ready.clone().record(&mut status.conditions, &now);
        }
        if let Ok(catalog) = look {
            self.summarize(&mut status, catalog, &now);
            self.room.report(&self.member, &cluster, &mut status).await;
        }
        let Some(patch) = merge_diff(&json!(cluster.status), &json!(status)) else { return Ok(()) };
        context.clusters.patch(&context.hub, &cluster.metadata, Part::Status, json!({"status": patch})).await?;
        // An agent may not write where a Cluster's events go.
        if is_news && !ready.holds() && context.settings.agent.is_none() {
            let message = format!("since {now}: {}", ready.message);
            Recorder::happened(&context.hub, Event::warning(&CLUSTERS, &cluster.metadata, &ready.reason, &message))
                .await;
        }
        Ok(())
    }

    fn summarize(&self, status: &mut ClusterStatus, catalog: &Catalog, now: &str) {
        status.kubernetes_version = self.version.clone().or(status.kubernetes_version.take());
        // What an API that is failing served before this process started is known only from the status.
        status.api_enablements.retain(|api| {
            catalog.failed.contains(&api.group_version) && !catalog.versions.contains_key(&api.group_version)
        });
        status.api_enablements.extend(catalog.versions.iter().map(|(api_version, kinds)| {
            let resources = kinds.iter().map(|served| &served.resource);
            let resources =
                resources.map(|r| ApiResource { name: r.plural.to_string(), kind: r.kind.to_string() }).collect();
            ApiEnablement { group_version: api_version.clone(), resources }
        }));
        status.api_enablements.sort_by(|a, b| a.group_version.cmp(&b.group_version));
        let complete = match &self.discovery_failure {
            None => Condition::new(COMPLETE_API_ENABLEMENTS, true, "Complete", "every API was discovered"),
            Some(what) => {
                Condition::new(COMPLETE_API_ENABLEMENTS, false, "Partial", &format!("discovery failed: {what}"))
            }
        };
        complete.record(&mut status.conditions, now);
        self.member.released.report(catalog, &mut status.conditions, now);
    }
}
