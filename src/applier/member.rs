//! One member: its connection, its queue of Works and the watches on its copies. It shares none with another.

use std::{collections::BTreeMap, sync::Arc};

use dashmap::DashMap;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

use super::{
    Context,
    key::WorkKey,
    released::Released,
    stray,
    troubles::Troubles,
    work,
    writer::{StoredCopy, StoredWork},
};
use crate::{
    api::{
        cluster::Cluster,
        json,
        marks::MANAGED,
        names::execution_namespace,
        object::{Meta, ObjectKey, type_of},
        resource::{Resource, WORKS},
    },
    decide::{apply::Memory, copy::Origin, interpret},
    runtime::{
        actors::Actors,
        client::{Client, Selection},
        discovery::Catalog,
        error::{Error, Result},
        packed::Packed,
        queue::Lane,
        shard::{Fence, Shard},
        store::{Change, Store, no_terms},
        watch::{Sink, follow, start_watcher},
        workers::Workers,
    },
};

/// The outcome of the last look at the member.
#[derive(Clone)]
pub enum Contact {
    NotTried,
    Lost(String),
    Made(Arc<Catalog>),
}

pub struct Member {
    pub name: String,
    pub origin: Origin,
    pub context: Context,
    pub actors: Actors,
    /// Fails if the credentials cannot be used.
    pub client: Result<Client>,
    pub contact: watch::Sender<Contact>,
    /// Asks for a look at the member ahead of time.
    pub look_again: Arc<Notify>,
    pub queue: Workers<WorkKey>,
    pub works: Arc<Store<StoredWork>>,
    pub copies: DashMap<Resource, Arc<Store<StoredCopy>>>,
    pub memories: DashMap<ObjectKey, Memory>,
    pub released: Released,
    pub held_strays: Mutex<stray::Held>,
    pub troubles: Mutex<Troubles>,
    /// Copies that finished and were deleted, perhaps before their Work could say so.
    pub finished: Arc<DashMap<ObjectKey, Packed>>,
}

pub fn managed(resource: &Resource) -> Selection {
    Selection::all(resource).labelled(MANAGED, "true")
}

impl Member {
    pub fn watching(actors: Actors, context: Context, cluster: &Cluster, client: Result<Client>) -> Arc<Self> {
        let queue = Workers::new("work", context.settings.work_syncs, |key: &WorkKey| Shard::of(&key.work.name));
        let waker = queue.clone();
        let works = Store::new(&WORKS, StoredWork::of, no_terms, move |change: Change<StoredWork>| {
            let tenant = change.both().last().map(|work| work.tenant.clone()).unwrap_or_default();
            waker.add(WorkKey { work: change.name.clone(), tenant }, change.lane);
        });
        let Meta { name, uid, .. } = cluster.metadata.clone();
        start_watcher(&actors, &context.hub, Selection::all(&WORKS).within(&execution_namespace(&name)), works.clone());
        context.works.lock().insert(name.clone(), Arc::downgrade(&works));
        Arc::new(Self {
            origin: Origin { hub: context.hub_id.clone(), cluster: uid },
            contact: watch::Sender::new(Contact::NotTried),
            look_again: Arc::default(),
            copies: DashMap::new(),
            memories: DashMap::new(),
            released: Released::default(),
            held_strays: Mutex::default(),
            troubles: Mutex::default(),
            finished: Arc::default(),
            name,
            context,
            actors,
            client,
            queue,
            works,
        })
    }

    /// Starts on the Works when the shard arrives, and until then gets ready for them.
    pub async fn serve(self: Arc<Self>, fence: Fence, warm: CancellationToken) {
        if !fence.is_current() {
            tokio::select! {
                () = fence.opened() => {}
                () = self.list_everything() => warm.cancel(),
            }
            fence.opened().await;
            self.look_again.notify_one();
        }
        let worker = self.clone();
        self.queue.start(&self.actors, self.context.settings.retries, move |job| work::reconcile(worker.clone(), job));
        self.actors.run("metrics", super::metrics::follow(self.clone()));
        stray::search(self).await;
    }

    async fn list_everything(&self) {
        self.works.synced().await;
        let mut copies = BTreeMap::new();
        for work in self.works.all() {
            let stores = self.copies_for(json::items(&work.body.unpack()["spec"]["workload"]["manifests"])).await;
            copies.extend(stores.into_iter().map(|store| (store.resource.clone(), store)));
            tokio::task::coop::consume_budget().await;
        }
        for store in copies.values() {
            store.synced().await;
        }
    }

    /// The stores that hold the copies of these manifests, as far as the member can be reached and serves them.
    pub async fn copies_for(&self, manifests: impl IntoIterator<Item = &Value>) -> Vec<Arc<Store<StoredCopy>>> {
        let Ok((client, catalog)) = self.reach().await else { return Vec::new() };
        let served =
            manifests.into_iter().map(type_of).filter_map(|(api_version, kind)| catalog.find(api_version, kind));
        served.map(|served| self.copies_of(client, &served.resource)).collect()
    }

    /// The connection and what it serves. It fails at once while the member is out of reach.
    pub async fn reach(&self) -> Result<(&Client, Arc<Catalog>)> {
        let mut contact = self.contact.subscribe();
        let known = contact.wait_for(|contact| !matches!(contact, Contact::NotTried)).await.map(|known| known.clone());
        match (known, &self.client) {
            (Ok(Contact::Made(catalog)), Ok(client)) => Ok((client, catalog)),
            (Ok(Contact::Lost(reason)), _) => Err(Error::Unreachable(reason)),
            _ => Err(Error::Stale),
        }
    }

    pub fn replay(&self) {
        self.works
            .names()
            .into_iter()
            .for_each(|work| self.queue.add(WorkKey { work, tenant: String::new() }, Lane::Replay));
    }

    /// The watch rests while the member does not serve the kind, as after its CRD was deleted.
    pub fn watch_while_served(&self, client: &Client, selection: Selection, sink: Arc<impl Sink>) {
        let (client, mut contact) = (client.clone(), self.contact.subscribe());
        self.actors.run(format!("watcher of {}", selection.resource.plural), async move {
            let Resource { api_version, kind, .. } = &selection.resource;
            let is_served = |contact: &Contact| match contact {
                Contact::Made(catalog) => Some(catalog.find(api_version, kind).is_some()),
                _ => None,
            };
            loop {
                tokio::select! {
                    () = follow(client.clone(), selection.clone(), sink.clone()) => {}
                    true = async { contact.wait_for(|it| is_served(it) == Some(false)).await.is_ok() } => {}
                }
                sink.begin_list();
                let _ = contact.wait_for(|it| is_served(it) == Some(true)).await;
            }
        });
    }

    /// Our copies of one kind. The watch outlasts the kind's last Work, to catch a write that lands late.
    pub fn copies_of(&self, client: &Client, resource: &Resource) -> Arc<Store<StoredCopy>> {
        let start = || {
            let (queue, space) = (self.queue.clone(), execution_namespace(&self.name));
            let keep = move |copy: &Value| Ok(StoredCopy::of(copy, &space));
            let terms = |copy: &StoredCopy| copy.work.iter().map(|work| work.name.clone()).collect();
            let (finished, kind) = (self.finished.clone(), resource.clone());
            let store = Store::new(resource, keep, terms, move |change: Change<StoredCopy>| {
                if let (Some(gone), None) = (change.old, change.new) {
                    let key = kind.key(change.name.clone());
                    if gone.work.is_some() && interpret::has_finished(&key, &gone.body.unpack()["status"]) {
                        finished.insert(key, gone.body.clone());
                    }
                }
                for work in change.both().filter_map(|copy| copy.work.clone()) {
                    queue.add(WorkKey { work, tenant: change.name.namespace.clone() }, change.lane);
                }
            });
            self.watch_while_served(client, managed(resource), store.clone());
            store
        };
        self.copies.entry(resource.clone()).or_insert_with(start).clone()
    }
}
