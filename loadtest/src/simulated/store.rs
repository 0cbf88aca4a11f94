//! One simulated member's objects, and the watches on them.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use bytes::Bytes;
use serde_json::Value;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

const HISTORY: usize = 1000;

/// A resource, a namespace and a name.
type Key = [String; 3];

fn key_of(resource: &str, object: &Value) -> Key {
    let text = |field: &str| object["metadata"][field].as_str().unwrap_or_default();
    [resource, text("namespace"), text("name")].map(Into::into)
}

struct Stored {
    key: Key,
    labels: Value,
    json: Bytes,
}

struct Change {
    version: u64,
    old: Option<Arc<Stored>>,
    new: Arc<Stored>,
    is_deletion: bool,
}

/// An event's version, type and object.
pub type Event = (u64, &'static str, Bytes);

pub struct Filter {
    pub resource: String,
    /// Empty for all.
    pub namespace: String,
    pub labels: Vec<(String, String)>,
}

impl Filter {
    fn passes(&self, Stored { key: [resource, namespace, _], labels, .. }: &Stored) -> bool {
        *resource == self.resource
            && (self.namespace.is_empty() || *namespace == self.namespace)
            && self.labels.iter().all(|(key, value)| labels[key] == *value)
    }

    fn event(&self, change: &Change) -> Option<Event> {
        let was_in = change.old.as_ref().is_some_and(|old| self.passes(old));
        let type_ = match (was_in, !change.is_deletion && self.passes(&change.new)) {
            (false, true) => "ADDED",
            (true, true) => "MODIFIED",
            (true, false) => "DELETED",
            (false, false) => return None,
        };
        Some((change.version, type_, change.new.json.clone()))
    }
}

#[derive(Default)]
pub struct Store {
    pub version: u64,
    objects: BTreeMap<Key, Arc<Stored>>,
    history: VecDeque<Change>,
    watches: Vec<(Filter, UnboundedSender<Event>)>,
}

impl Store {
    pub fn get(&self, key: [&str; 3]) -> Option<Value> {
        serde_json::from_slice(&self.objects.get(&key.map(String::from))?.json).ok()
    }

    pub fn list(&self, filter: &Filter) -> Vec<Bytes> {
        self.objects.values().filter(|stored| filter.passes(stored)).map(|stored| stored.json.clone()).collect()
    }

    /// Returns the object with its new resourceVersion.
    pub fn put(&mut self, resource: &str, object: Value) -> Bytes {
        self.change(resource, object, false)
    }

    pub fn remove(&mut self, resource: &str, object: Value) -> Bytes {
        self.change(resource, object, true)
    }

    fn change(&mut self, resource: &str, mut object: Value, is_deletion: bool) -> Bytes {
        self.version += 1;
        object["metadata"]["resourceVersion"] = self.version.to_string().into();
        let (key, json) = (key_of(resource, &object), Bytes::from(object.to_string()));
        let new =
            Arc::new(Stored { key: key.clone(), labels: object["metadata"]["labels"].take(), json: json.clone() });
        let old = if is_deletion { self.objects.remove(&key) } else { self.objects.insert(key, new.clone()) };
        let change = Change { version: self.version, old, new, is_deletion };
        self.watches.retain(|(filter, watch)| filter.event(&change).is_none_or(|event| watch.send(event).is_ok()));
        if self.history.len() == HISTORY {
            self.history.pop_front();
        }
        self.history.push_back(change);
        json
    }

    /// None if the history no longer goes back that far.
    pub fn watch(&mut self, filter: Filter, after: u64) -> Option<UnboundedReceiver<Event>> {
        if self.history.front().is_some_and(|oldest| oldest.version - 1 > after) {
            return None;
        }
        let (watch, events) = unbounded_channel();
        let missed = self.history.iter().filter(|change| change.version > after);
        missed.filter_map(|change| filter.event(change)).for_each(|event| drop(watch.send(event)));
        self.watches.retain(|(_, watch)| !watch.is_closed());
        self.watches.push((filter, watch));
        Some(events)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_watch_resumes_follows_its_selector_and_expires() {
        let filter =
            || Filter { resource: "pods".into(), namespace: "".into(), labels: vec![("a".into(), "1".into())] };
        let pod = |label: &str| json!({"metadata": {"name": "p", "labels": {"a": label}}});
        let mut store = Store::default();
        store.put("pods", pod("1"));
        store.put("pods", pod("1"));
        let mut events = store.watch(filter(), 1).unwrap();
        store.put("nodes", pod("1"));
        store.put("pods", pod("2"));
        assert!(store.list(&filter()).is_empty());
        store.put("pods", pod("1"));
        store.remove("pods", pod("1"));
        let seen: Vec<_> = std::iter::from_fn(|| events.try_recv().ok()).map(|event| (event.0, event.1)).collect();
        assert_eq!(seen, [(2, "MODIFIED"), (4, "DELETED"), (5, "ADDED"), (6, "DELETED")]);
        (0..HISTORY).for_each(|_| drop(store.put("nodes", pod("1"))));
        assert_eq!([5, 6].map(|after| store.watch(filter(), after).is_some()), [false, true]);
    }
}
