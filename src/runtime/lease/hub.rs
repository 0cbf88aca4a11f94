//! Runs the keeper against the hub, on a thread and a connection of its own, outside every rate limit.

use std::{sync::Arc, time::Duration};

use serde_json::Value;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::{
    election::{Contender, Seat},
    keeper::{Keeper, Setup},
    record::{LABEL, Leases, Record},
};
use crate::{
    api::{
        marks::SETTINGS,
        names::{SYSTEM_NAMESPACE, is_dns_label},
        object::{Meta, Name},
        resource::LEASES,
    },
    runtime::{
        actors::Actors,
        client::{Client, Selection},
        control,
        error::Result,
        heartbeat::Heartbeat,
        shard::Ownership,
        store::{Change, Store, no_terms},
        watch::follow,
    },
};

fn ours() -> Selection {
    Selection::all(&LEASES).within(SYSTEM_NAMESPACE).labelled(LABEL.0, LABEL.1)
}

pub async fn read_leases(hub: &Client) -> Result<Vec<Record>> {
    Ok(hub.list(&ours()).await?.iter().map(Record::from_lease).collect())
}

/// The hub, and what this replica says about its flags on each Lease that it writes.
/// A replica whose passes are stuck writes none, so its Lease expires and the others take its shards.
struct OnHub(Client, String, Heartbeat);

impl Leases for OnHub {
    async fn list(&self) -> Result<Vec<Record>> {
        read_leases(&self.0).await
    }

    async fn write(&self, mut record: Record) -> Result<Record> {
        self.2.require_recent()?;
        record.meta.annotations.insert(SETTINGS.into(), self.1.clone());
        let reply = if record.meta.uid.is_empty() {
            control::require_ours(&self.0).await?;
            self.0.create(&LEASES, record.to_lease()).await?
        } else {
            self.0.replace(&LEASES, &record.meta, record.to_lease()).await?
        };
        Ok(Record::from_lease(&reply))
    }

    async fn delete(&self, record: &Record) -> Result<()> {
        self.0.delete_existing(&LEASES, &record.meta).await.map(drop)
    }
}

struct OneOnHub(Client, Name, Heartbeat);

impl Seat for OneOnHub {
    async fn read(&self) -> Result<Option<Value>> {
        self.0.get(&LEASES, &self.1).await
    }

    async fn write(&self, lease: Value) -> Result<Value> {
        self.2.require_recent()?;
        self.0.replace(&LEASES, &Meta::of(&lease), lease).await
    }
}

/// This process's place among the replicas.
pub struct Membership {
    roles: Vec<(String, Arc<Ownership>)>,
    news: Arc<Notify>,
    leave: CancellationToken,
    left: CancellationToken,
    pub heartbeat: Heartbeat,
    pub takes_shard_labels: bool,
}

impl Membership {
    pub fn new() -> Self {
        let (roles, news, leave, left, heartbeat) = Default::default();
        Self { roles, news, leave, left, heartbeat, takes_shard_labels: true }
    }

    pub fn add_role(&mut self, role: &str) -> Arc<Ownership> {
        let ownership = Ownership::new(self.news.clone());
        self.roles.push((role.into(), ownership.clone()));
        ownership
    }

    /// Whether every role has synced, and may write.
    pub fn is_ready(&self) -> bool {
        !self.leave.is_cancelled() && self.roles.iter().all(|(_, role)| role.is_ready())
    }

    /// `hub` is the connection that the roles use, whose watches start over after a lapse.
    pub fn start(&self, actors: &Actors, config: kube::Config, hub: &Client, duration: Duration, settings: String) {
        let heartbeat = self.heartbeat.clone();
        self.keep(actors, config, hub, duration, |client, setup| async move {
            let hints = follow(client.clone(), ours(), hints_to(setup.news.clone()));
            tokio::select! {
                () = Keeper::new(OnHub(client, settings, heartbeat), setup).run() => {}
                () = hints => {}
            }
        });
    }

    /// Instead of `start`: the process has every shard while it holds `lease`, and otherwise none.
    pub fn contend(&self, actors: &Actors, config: kube::Config, hub: &Client, duration: Duration, lease: Name) {
        let heartbeat = self.heartbeat.clone();
        self.keep(actors, config, hub, duration, |client, setup| {
            Contender::new(OneOnHub(client, lease, heartbeat), setup).run()
        });
    }

    /// `protocol` returns once the process has left.
    fn keep<F: Future<Output = ()> + Send>(
        &self,
        actors: &Actors,
        config: kube::Config,
        hub: &Client,
        duration: Duration,
        protocol: impl FnOnce(Client, Setup) -> F + Send + 'static,
    ) {
        if self.roles.is_empty() {
            return self.left.cancel();
        }
        for thread in 0..actors.thread_count() {
            actors.on_thread(thread).run("heartbeat", self.heartbeat.clone().beat(thread));
        }
        let takes_shard_labels = self.takes_shard_labels;
        let (hub, roles, news, leave, left) =
            (hub.clone(), self.roles.clone(), self.news.clone(), self.leave.clone(), self.left.clone());
        actors.on_own_thread().run("Lease keeper", async move {
            let client = match Client::new(config, None, duration) {
                Ok(client) => client,
                Err(error) => return tracing::error!(%error, "cannot connect to the hub"),
            };
            let connections = [hub, client.clone()];
            let on_lapse = Box::new(move || connections.iter().for_each(Client::resync));
            let new_identity = Box::new(new_identity);
            let setup = Setup { duration, roles, takes_shard_labels, news, leave, new_identity, on_lapse };
            protocol(client, setup).await;
            left.cancel();
            std::future::pending().await
        });
    }

    /// Hands the shards over. Until it returns, others may have to wait for the Lease to expire.
    pub async fn leave(&self) {
        self.leave.cancel();
        self.left.cancelled().await;
    }
}

/// The watch only hurries the next round along. Decisions are made from lists.
fn hints_to(news: Arc<Notify>) -> Arc<Store<String>> {
    let keep = |lease: &Value| Ok(Record::from_lease(lease).state);
    Store::new(&LEASES, keep, no_terms, move |change: Change<String>| {
        if change.old != change.new {
            news.notify_one();
        }
    })
}

/// In a pod, HOSTNAME is the pod's name.
fn new_identity() -> String {
    let host = std::env::var("HOSTNAME").ok().filter(|host| is_dns_label(host)).unwrap_or_else(|| "fairlead".into());
    format!("{host}-{}-{:08x}", std::process::id(), uuid::Uuid::new_v4().as_fields().0)
}
