//! A store's place in a server's log of changes, and the selector that it watches with.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use parking_lot::Mutex;

use crate::{
    api::{
        marks::SHARD,
        object::ObjectKey,
        resource::Resource,
        shard::{Shard, Shards},
    },
    runtime::{memory::WatchEvent, queue::Lane, watch::Sink},
};

pub struct Watch {
    pub kind: String,
    namespace: Option<String>,
    sink: Arc<dyn Sink>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    position: usize,
    shards: Shards,
    /// Watched already, and still to be listed.
    unlisted: Shards,
    /// What each object's label said at `position`.
    labels: BTreeMap<ObjectKey, Option<Shard>>,
}

fn label_of(event: &WatchEvent) -> Option<Shard> {
    Shard::in_label(event.object["metadata"]["labels"][SHARD].as_str())
}

impl Watch {
    pub fn new(resource: &Resource, namespace: Option<String>, sink: Arc<dyn Sink>) -> Self {
        let state = Mutex::new(State { shards: Shards::ALL, ..State::default() });
        Self { kind: resource.kind.to_string(), namespace, sink, state }
    }

    fn is_for(&self, event: &WatchEvent) -> bool {
        event.key.kind == self.kind && self.namespace.as_ref().is_none_or(|it| *it == event.key.name.namespace)
    }

    /// The last event of each object, in their order.
    fn last_of<'a>(&self, log: &'a [WatchEvent]) -> impl Iterator<Item = &'a WatchEvent> + use<'a> {
        let mut seen = BTreeSet::new();
        let last: Vec<_> = log.iter().rev().filter(|event| self.is_for(event) && seen.insert(&event.key)).collect();
        last.into_iter().rev()
    }

    /// Goes on from where it is with another selector.
    pub fn watch_only(&self, shards: Shards) {
        let mut state = self.state.lock();
        (state.unlisted, state.shards) = ((state.unlisted | (shards - state.shards)) & shards, shards);
        self.sink.watch_only(shards);
    }

    pub fn is_listing(&self) -> bool {
        !self.state.lock().unlisted.is_empty()
    }

    pub fn has_all_shards(&self) -> bool {
        let state = self.state.lock();
        state.shards - state.unlisted == Shards::ALL
    }

    /// For a store that is empty: brings the last version of each object.
    pub fn list(&self, log: &[WatchEvent]) {
        let mut state = self.state.lock();
        self.last_of(log).for_each(|event| _ = self.deliver(&mut state, event));
        (state.position, state.unlisted) = (log.len(), Shards::NONE);
    }

    /// Brings at most this many changes, and says whether there were any. With no limit, it also lists new shards.
    pub fn advance(&self, log: &[WatchEvent], most: usize) -> bool {
        let (mut state, mut brought) = (self.state.lock(), 0);
        if most == usize::MAX && !state.unlisted.is_empty() {
            let gained = std::mem::take(&mut state.unlisted);
            let listed =
                self.last_of(log).filter(|it| !it.is_deleted && label_of(it).is_some_and(|it| gained.contains(it)));
            listed.for_each(|event| self.sink.put((*event.object).clone(), Lane::Replay));
            brought += 1;
        }
        while let Some(event) = log.get(state.position).filter(|_| brought < most) {
            state.position += 1;
            brought += usize::from(self.is_for(event) && self.deliver(&mut state, event));
        }
        brought > 0
    }

    /// As an API server does, it says that an object is deleted when it no longer matches the selector.
    fn deliver(&self, state: &mut State, event: &WatchEvent) -> bool {
        let (shards, label) = (state.shards, label_of(event));
        let matches = |label: Option<Shard>| label.is_none_or(|shard| shards.contains(shard));
        let has_matched = state.labels.insert(event.key.clone(), label).is_some_and(matches);
        if matches(label) {
            event.deliver_to(&*self.sink);
        } else if has_matched {
            WatchEvent { is_deleted: true, ..event.clone() }.deliver_to(&*self.sink);
        }
        matches(label) || has_matched
    }
}
