//! What is known of one kind, from its watch and from the replies to our own requests, whichever is newer.

mod compact;
mod entries;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::RwLock;
use serde_json::Value;
use tokio::{
    sync::{Mutex, watch},
    time::Instant,
};

pub use self::compact::Compaction;
use self::entries::{Entries, Entry};
use super::{
    client::Part,
    error::{Error, Result},
    queue::Lane,
    server::{Propagation, Server},
    trace,
    watch::Sink,
    wire::{self, WatchEvent},
};
use crate::api::{
    json::fingerprint,
    marks::SHARD,
    object::{Meta, Name},
    resource::{NAMESPACES, Resource},
    shard::{Shard, Shards},
};

/// For how long a list is remembered, for callers that could share it.
const LISTS_SHARED_FOR: Duration = Duration::from_secs(10);

/// Orders two versions of an object. Zero if the server's versions are not numbers.
pub fn revision(resource_version: &str) -> u64 {
    resource_version.parse().unwrap_or(0)
}

pub struct Change<'a, T> {
    pub name: &'a Name,
    pub old: Option<&'a T>,
    pub new: Option<&'a T>,
    pub lane: Lane,
    pub is_own_write: bool,
}

impl<'a, T> Change<'a, T> {
    pub fn both(&self) -> impl Iterator<Item = &'a T> + use<'a, T> {
        self.old.into_iter().chain(self.new)
    }

    pub fn alters<V: PartialEq>(&self, view: impl Fn(&'a T) -> V) -> bool {
        self.old.map(&view) != self.new.map(&view)
    }
}

struct State<T> {
    entries: Entries<T>,
    /// The objects whose latest version could not be read, and why.
    unreadable: BTreeMap<Name, String>,
    reached: u64,
    list: u32,
    /// While pages are still to come, `reached` says nothing of the objects on them.
    is_listing: bool,
    /// An object whose label has another shard is not taken in, since no watch would keep it up to date.
    watched: Shards,
    /// Those of the watched shards of which it has every object.
    listed: Shards,
}

#[derive(Clone, Copy, PartialEq)]
enum Source {
    Watch(Lane),
    Read,
    OwnWrite,
}

type Keep<T> = Box<dyn Fn(&Value) -> Result<T, String> + Send + Sync>;
type Notify<T> = Box<dyn Fn(Change<T>) + Send + Sync>;

pub struct Store<T> {
    pub resource: Resource,
    keep: Keep<T>,
    listeners: RwLock<Vec<Notify<T>>>,
    state: RwLock<State<T>>,
    /// Held from a change until its listeners have heard of it, so that no other thread finds it half done.
    changing: parking_lot::Mutex<()>,
    synced: watch::Sender<bool>,
    /// Since when its watcher has been failing, and how it last did.
    failure: parking_lot::Mutex<Option<(Instant, Error)>>,
    /// By namespace, when the last list that `catch_up` finished was asked for.
    caught_up: Mutex<BTreeMap<String, Instant>>,
}

fn identify(object: &Value) -> (Name, u64, u64) {
    let metadata = &object["metadata"];
    let uid = fingerprint(&metadata["uid"].as_str().unwrap_or_default());
    (Name::of(object), uid, revision(metadata["resourceVersion"].as_str().unwrap_or_default()))
}

/// Makes a `keep` refuse the objects that could be read only in part.
pub fn readable<T>(keep: impl Fn(&Value) -> Result<T, String>) -> impl Fn(&Value) -> Result<T, String> {
    move |object| wire::require_readable(object).and_then(|()| keep(object))
}

impl<T: Send + Sync + 'static> Store<T> {
    /// `keep` picks what to hold of each object, and `terms` what to find it by.
    /// `notify` hears of every change but our own writes.
    pub fn new(
        resource: &Resource,
        keep: impl Fn(&Value) -> Result<T, String> + Send + Sync + 'static,
        terms: fn(&T) -> Vec<String>,
        notify: impl Fn(Change<T>) + Send + Sync + 'static,
    ) -> Arc<Self> {
        let store = Self::silent(resource, readable(keep), terms);
        store.on_change(notify);
        store
    }

    /// Like `new`, but `notify` hears of our own writes too, for objects that matter to other keys than their writer.
    pub fn echoing(
        resource: &Resource,
        keep: impl Fn(&Value) -> Result<T, String> + Send + Sync + 'static,
        terms: fn(&T) -> Vec<String>,
        notify: impl Fn(Change<T>) + Send + Sync + 'static,
    ) -> Arc<Self> {
        let store = Self::silent(resource, readable(keep), terms);
        store.on_any_change(notify);
        store
    }

    /// A store that nothing listens to yet. Its `keep` also gets objects that could be read only in part.
    pub fn silent(
        resource: &Resource,
        keep: impl Fn(&Value) -> Result<T, String> + Send + Sync + 'static,
        terms: fn(&T) -> Vec<String>,
    ) -> Arc<Self> {
        let (entries, unreadable) = (Entries::new(terms), BTreeMap::new());
        let (watched, listed) = (Shards::ALL, Shards::NONE);
        let state = RwLock::new(State { entries, unreadable, reached: 0, list: 0, is_listing: false, watched, listed });
        let (resource, keep) = (resource.clone(), Box::new(keep));
        let (listeners, changing, synced, failure, caught_up) = Default::default();
        Arc::new(Self { resource, keep, listeners, state, changing, synced, failure, caught_up })
    }

    /// Holds some items in a fifth of the memory, and makes them anew for each reader. `all` and `within` give them last.
    pub fn compact_with(&self, compaction: Compaction<T>) {
        self.state.write().entries.compact_with(compaction);
    }

    /// `notify` hears of every change but our own writes.
    pub fn on_change(&self, notify: impl Fn(Change<T>) + Send + Sync + 'static) {
        self.on_any_change(move |change| {
            if !change.is_own_write {
                notify(change);
            }
        });
    }

    pub fn on_any_change(&self, notify: impl Fn(Change<T>) + Send + Sync + 'static) {
        self.listeners.write().push(Box::new(notify));
    }

    /// Why the latest version of an object could not be read. `get` has the one before, if there was one.
    pub fn fault(&self, name: &Name) -> Option<String> {
        self.state.read().unreadable.get(name).cloned()
    }

    /// Why it is behind, if its watcher has been failing for this long.
    pub fn failure_for(&self, least: std::time::Duration) -> Option<Error> {
        self.failure.lock().clone().filter(|(since, _)| since.elapsed() >= least).map(|(_, error)| error)
    }

    pub fn is_synced(&self) -> bool {
        *self.synced.borrow()
    }

    pub async fn synced(&self) {
        // The sender is our own field, so the wait cannot fail.
        let _ = self.synced.subscribe().wait_for(|synced| *synced).await;
    }

    /// The shards of which it has every object. Of any other, an object that it lacks may exist.
    pub fn listed(&self) -> Shards {
        self.state.read().listed
    }

    pub fn count(&self) -> usize {
        self.state.read().entries.count()
    }

    /// The revision up to which the watch has delivered every change.
    pub fn progress(&self) -> u64 {
        let state = self.state.read();
        if state.is_listing { 0 } else { state.reached }
    }

    /// Whether we know more of an object than the watch has brought. If not, it has brought all earlier changes too.
    pub fn is_ahead_of_watch(&self, name: &Name) -> bool {
        let state = self.state.read();
        let is_ahead = |entry: Entry<T>| entry.item.is_none() || entry.revision > state.reached;
        state.is_listing || state.entries.get(name).is_some_and(is_ahead)
    }

    pub fn get(&self, name: &Name) -> Option<Arc<T>> {
        self.state.read().entries.get(name)?.item
    }

    /// The objects in a namespace. The empty namespace selects all of them.
    pub fn within(&self, namespace: &str) -> Vec<Arc<T>> {
        self.state.read().entries.within(namespace, |_, entry| entry.item.clone())
    }

    /// The objects of one name in a namespace. The empty namespace selects all of them, at one lookup for each.
    pub fn named(&self, name: &str, namespace: &str) -> Vec<Arc<T>> {
        let entries = &self.state.read().entries;
        let namespaces = if namespace.is_empty() { entries.namespaces() } else { [namespace.into()].into() };
        namespaces.into_iter().filter_map(|namespace| entries.get(&Name::new(namespace, name))?.item).collect()
    }

    pub fn all(&self) -> Vec<Arc<T>> {
        self.within("")
    }

    pub fn names(&self) -> Vec<Name> {
        self.state.read().entries.within("", |name, entry| entry.item.as_ref().map(|_| name.clone()))
    }

    pub fn find(&self, term: &str) -> Vec<Arc<T>> {
        self.find_within(term, "")
    }

    pub fn find_within(&self, term: &str, namespace: &str) -> Vec<Arc<T>> {
        self.state.read().entries.find(term, namespace).collect()
    }

    pub fn has_within(&self, term: &str, namespace: &str) -> bool {
        self.state.read().entries.find(term, namespace).next().is_some()
    }

    /// The rest of each term in use that starts with `prefix`.
    pub fn terms_after(&self, prefix: &str) -> Vec<String> {
        self.state.read().entries.terms_after(prefix)
    }

    /// Replaces items with smaller forms of themselves.
    pub fn shrink(&self, smaller: impl Fn(&T) -> Option<T>) {
        for item in self.state.write().entries.items_mut() {
            if let Some(smaller) = smaller(item) {
                *item = Arc::new(smaller);
            }
        }
    }

    /// Reads an object live, and learns from the answer.
    pub async fn fetch(&self, client: &dyn Server, name: &Name) -> Result<Option<Value>> {
        let known = self.state.read().entries.get(name).map(|entry| entry.uid);
        let live = client.read(&self.resource, name).await?;
        match (&live, known) {
            (Some(object), _) => drop(self.accept(object, Source::Read)?),
            (None, Some(uid)) => self.tombstone(name, uid, Source::Read),
            (None, None) => {}
        }
        Ok(live)
    }

    /// Fails with `Stale` unless the server has exactly the resourceVersion `seen`, or nothing if that is None.
    pub async fn confirm(&self, client: &dyn Server, name: &Name, seen: Option<&str>) -> Result<()> {
        let live = self.fetch(client, name).await?;
        let version = live.as_ref().and_then(|object| object["metadata"]["resourceVersion"].as_str());
        if version == seen { Ok(()) } else { Err(Error::Stale) }
    }

    /// Learns of every change in a namespace, made before `time`, that the watch has yet to bring.
    /// Callers share a list where they can.
    pub async fn catch_up(&self, client: &dyn Server, namespace: &str, time: Instant) -> Result<()> {
        let mut caught_up = self.caught_up.lock().await;
        if caught_up.get(namespace).is_some_and(|asked| *asked > time) {
            return Ok(());
        }
        let asked = Instant::now();
        let listed = client.list_metadata(&self.resource, namespace).await?;
        let mut differing: BTreeMap<_, _> = listed.iter().map(identify).map(|(name, _, at)| (name, at)).collect();
        for (name, known) in self.revisions_in(namespace) {
            if differing.remove(&name) != Some(known) {
                differing.insert(name, known);
            }
        }
        for name in differing.keys() {
            // The store takes in no read that its watch seems to have overtaken.
            if self.fetch(client, name).await?.map(|live| identify(&live).2) != self.revision_of(name) {
                return Err(Error::Stale);
            }
        }
        caught_up.retain(|_, asked| asked.elapsed() < LISTS_SHARED_FOR);
        caught_up.insert(namespace.into(), asked);
        Ok(())
    }

    fn revision_of(&self, name: &Name) -> Option<u64> {
        self.state.read().entries.get(name).filter(|entry| entry.item.is_some()).map(|entry| entry.revision)
    }

    fn revisions_in(&self, namespace: &str) -> Vec<(Name, u64)> {
        self.state.read().entries.within(namespace, |name, entry| {
            (name.namespace == namespace && entry.item.is_some()).then(|| (name.clone(), entry.revision))
        })
    }

    pub async fn create(&self, client: &dyn Server, object: Value) -> Result<Value> {
        let name = Name::of(&object);
        self.settle(client, &name, client.create(&self.resource, object).await).await
    }

    pub async fn patch(&self, client: &dyn Server, seen: &Meta, part: Part, patch: Value) -> Result<Value> {
        self.settle(client, &seen.key(), client.patch(&self.resource, seen, part, patch).await).await
    }

    /// Changes labels, annotations or finalizers, if they differ.
    pub async fn set_metadata(&self, client: &dyn Server, seen: &Meta, wanted: &Meta) -> Result<Option<Value>> {
        match seen.patch_to(wanted) {
            Some(patch) => self.patch(client, seen, Part::Main, patch).await.map(Some),
            None => Ok(None),
        }
    }

    pub async fn delete(&self, client: &dyn Server, seen: &Meta) -> Result<()> {
        match client.delete(&self.resource, seen, Propagation::Background).await.transpose() {
            Some(reply) => drop(self.settle(client, &seen.key(), reply).await?),
            None => self.tombstone(&seen.key(), fingerprint(&seen.uid.as_str()), Source::OwnWrite),
        }
        Ok(())
    }

    /// Takes in the reply to a write, so that the next pass reads it and its echo wakes nothing.
    pub fn record(&self, reply: &Value) -> Result<Arc<T>> {
        let item = self.accept(reply, Source::OwnWrite)?;
        let metadata = &reply["metadata"];
        let lingers = metadata["finalizers"][0].is_string()
            || metadata["deletionGracePeriodSeconds"].as_i64().is_some_and(|seconds| seconds > 0)
            || self.resource == NAMESPACES;
        if metadata["deletionTimestamp"].is_string() && !lingers {
            let (name, uid, _) = identify(reply);
            self.tombstone(&name, uid, Source::OwnWrite);
        }
        Ok(item)
    }

    async fn settle(&self, client: &dyn Server, name: &Name, reply: Result<Value>) -> Result<Value> {
        match reply {
            Ok(object) => self.record(&object).map(|_| object),
            Err(error) if error.code() == Some(409) || error.says_absent(&name.name) => {
                self.fetch(client, name).await?;
                Err(Error::Stale)
            }
            Err(error) => Err(error),
        }
    }

    fn accept(&self, object: &Value, source: Source) -> Result<Arc<T>> {
        let (name, uid, revision) = identify(object);
        // A read may be meant to fill in an item that was shrunk.
        if source != Source::Read
            && let Some(item) = self.see_again(&name, uid, revision, source)
        {
            return Ok(item);
        }
        let kept = (self.keep)(object).map_err(|error| format!("{} {name}: {error}", self.resource.kind));
        let shard = Shard::in_label(object["metadata"]["labels"][SHARD].as_str());
        let _changing = self.changing.lock();
        let mut state = self.state.write();
        if shard.is_some_and(|shard| !state.watched.contains(shard)) {
            return Ok(Arc::new(kept?));
        }
        let (list, reached) = (state.list, state.reached);
        let watched = matches!(source, Source::Watch(_));
        let known = state.entries.get(&name);
        let watched_in = if watched { list } else { known.as_ref().map_or(0, |entry| entry.watched_in) };
        let is_news = known.as_ref().is_none_or(|entry| entry.revision != revision || revision == 0);
        let is_outdated = match known {
            Some(entry) => {
                state.entries.confirm(&name, watched_in, entry.written_in);
                // A new list is believed over what came before it, even if versions went back, as after a restore.
                let comparable = !watched || entry.written_in == list;
                comparable && (revision < entry.revision || (entry.item.is_none() && entry.uid == uid))
            }
            None => !watched && revision <= reached,
        };
        // An object that cannot be read keeps its last good form, so that nothing is decided on its absence.
        let item = match kept {
            Ok(item) => Arc::new(item),
            Err(fault) => {
                if watched && !is_outdated {
                    state.unreadable.insert(name, fault.clone());
                }
                return Err(fault.into());
            }
        };
        if !is_outdated {
            state.unreadable.remove(&name);
            let entry = Entry { item: Some(item.clone()), uid, revision, shard, watched_in, written_in: list };
            let old = state.entries.replace(&name, Some(entry));
            drop(state);
            if is_news || old.is_none() {
                self.announce(&name, old, Some(&item), source);
            }
        }
        Ok(item)
    }

    /// Each write comes twice, as its reply and from the watch. The second only confirms the entry.
    fn see_again(&self, name: &Name, uid: u64, revision: u64, source: Source) -> Option<Arc<T>> {
        let _changing = self.changing.lock();
        let State { entries, list, .. } = &mut *self.state.write();
        let entry = entries.get(name).filter(|entry| (entry.uid, entry.revision) == (uid, revision) && revision > 0)?;
        let item = entry.item?;
        entries.confirm(name, if matches!(source, Source::Watch(_)) { *list } else { entry.watched_in }, *list);
        Some(item)
    }

    fn tombstone(&self, name: &Name, uid: u64, source: Source) {
        let _changing = self.changing.lock();
        let mut state = self.state.write();
        let Some(known) = state.entries.get(name).filter(|entry| entry.uid == uid) else { return };
        let tombstone = Entry { item: None, written_in: state.list, ..known };
        let old = state.entries.replace(name, Some(tombstone));
        drop(state);
        self.announce(name, old, None, source);
    }

    fn announce(&self, name: &Name, old: Option<Arc<T>>, new: Option<&T>, source: Source) {
        let lane = if let Source::Watch(lane) = source { lane } else { Lane::Live };
        if old.is_some() || new.is_some() {
            for notify in self.listeners.read().iter() {
                notify(Change { name, old: old.as_deref(), new, lane, is_own_write: source == Source::OwnWrite });
            }
        }
    }

    fn evict(&self, name: &Name, lane: Lane, is_gone: impl FnOnce(&Entry<T>, u32) -> bool) {
        let _changing = self.changing.lock();
        let mut state = self.state.write();
        if state.entries.get(name).is_some_and(|entry| is_gone(&entry, state.list)) {
            let old = state.entries.replace(name, None);
            drop(state);
            self.announce(name, old, None, Source::Watch(lane));
        }
    }

    fn evict_all(&self, is_gone: impl Fn(&Entry<T>, u32) -> bool) {
        let gone: Vec<_> = {
            let state = self.state.read();
            state.entries.within("", |name, entry| is_gone(entry, state.list).then(|| name.clone()))
        };
        gone.iter().for_each(|name| self.evict(name, Lane::Replay, &is_gone));
    }
}

impl<T: Send + Sync + 'static> Sink for Store<T> {
    fn begin_list(&self) {
        self.synced.send_replace(false);
        let mut state = self.state.write();
        state.list += 1;
        (state.listed, state.is_listing) = (Shards::NONE, true);
        state.unreadable.clear();
    }

    fn end_list(&self, resource_version: &str) {
        let listed = revision(resource_version);
        self.evict_all(|entry, list| entry.watched_in < list && (entry.written_in < list || entry.revision <= listed));
        self.end_list_of_shards();
        self.synced.send_replace(true);
    }

    fn note_failure(&self, error: Option<&Error>) {
        let mut failure = self.failure.lock();
        let since = failure.as_ref().map_or_else(Instant::now, |(since, _)| *since);
        *failure = error.map(|error| (since, error.clone()));
    }

    fn watch_only(&self, shards: Shards) {
        {
            let mut state = self.state.write();
            (state.watched, state.listed) = (shards, state.listed & shards);
        }
        self.evict_all(|entry, _| entry.shard.is_some_and(|shard| !shards.contains(shard)));
    }

    fn end_list_of_shards(&self) {
        let mut state = self.state.write();
        (state.listed, state.is_listing) = (state.watched, false);
    }

    fn put(&self, object: Value, lane: Lane) {
        if let Err(error) = trace::watching(&self.resource, || self.accept(&object, Source::Watch(lane))) {
            tracing::warn!(%error, "cannot read an object; what depends on it is frozen");
        }
    }

    fn take_as_echo(&self, WatchEvent { name, uid, resource_version, .. }: &WatchEvent) -> bool {
        self.see_again(name, fingerprint(uid), revision(resource_version), Source::Watch(Lane::Live)).is_some()
    }

    fn remove(&self, object: &Value) {
        let (name, _, revision) = identify(object);
        self.state.write().unreadable.remove(&name);
        let is_gone = |entry: &Entry<T>, list| entry.revision <= revision || entry.written_in < list;
        trace::watching(&self.resource, || self.evict(&name, Lane::Live, is_gone));
    }

    fn sync_flag(&self) -> Option<watch::Receiver<bool>> {
        Some(self.synced.subscribe())
    }

    fn reached(&self, resource_version: &str) {
        self.state.write().reached = revision(resource_version);
    }
}

/// For a store that is never searched.
pub fn no_terms<T>(_: &T) -> Vec<String> {
    Vec::new()
}

#[cfg(test)]
mod tests;
