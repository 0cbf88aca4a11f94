//! A member's nodes or pods, kept small. Those that offer or request the same have one share between them.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::Notify;

use crate::{
    api::{json::fingerprint, object::Name, quantity::Amounts},
    decide::capacity::{Share, add},
    runtime::{queue::Lane, watch::Sink},
};

/// An object's share, what else is kept of it, and the last list that had it.
type Entry<T> = (Arc<Share>, T, u32);

struct State<T> {
    /// By the hash of the object's name.
    objects: HashMap<u64, Entry<T>>,
    counts: HashMap<Arc<Share>, usize>,
    list: u32,
    is_synced: bool,
}

pub struct Tally<T> {
    read: fn(&Value) -> (Share, T),
    listed: Arc<Notify>,
    state: Mutex<State<T>>,
}

impl<T> Tally<T> {
    pub fn new(read: fn(&Value) -> (Share, T), listed: Arc<Notify>) -> Arc<Self> {
        let state = State { objects: HashMap::new(), counts: HashMap::new(), list: 0, is_synced: false };
        Arc::new(Self { read, listed, state: Mutex::new(state) })
    }

    /// None while they are being listed.
    pub fn with_all<R>(
        &self,
        look: impl for<'a> FnOnce(&mut dyn Iterator<Item = (&'a T, &'a Amounts)>) -> R,
    ) -> Option<R> {
        let state = self.state.lock();
        state.is_synced.then(|| look(&mut state.objects.values().map(|(share, kept, _)| (kept, &share.amounts))))
    }

    /// How many objects pass `filter`, and what they add up to. None while they are being listed.
    pub fn sum(&self, filter: impl Fn(&Share) -> bool) -> Option<(usize, Amounts)> {
        let (state, mut total) = (self.state.lock(), (0, Amounts::new()));
        for (share, count) in state.counts.iter().filter(|(share, _)| filter(share)) {
            total.0 += count;
            add(&mut total.1, &share.amounts, *count as i128);
        }
        state.is_synced.then_some(total)
    }
}

fn uncount(counts: &mut HashMap<Arc<Share>, usize>, share: &Share) {
    match counts.get_mut(share) {
        Some(count) if *count > 1 => *count -= 1,
        _ => drop(counts.remove(share)),
    }
}

impl<T: Send + 'static> Sink for Tally<T> {
    fn begin_list(&self) {
        let mut state = self.state.lock();
        (state.list, state.is_synced) = (state.list + 1, false);
    }

    fn end_list(&self, _: &str) {
        let State { objects, counts, list, is_synced } = &mut *self.state.lock();
        objects.extract_if(|_, (.., seen)| seen != list).for_each(|(_, (share, ..))| uncount(counts, &share));
        *is_synced = true;
        self.listed.notify_one();
    }

    fn put(&self, object: Value, _: Lane) {
        let State { objects, counts, list, .. } = &mut *self.state.lock();
        let (share, kept) = (self.read)(&object);
        let entry = counts.entry(Arc::new(share));
        let share = entry.key().clone();
        *entry.or_default() += 1;
        if let Some((old, ..)) = objects.insert(fingerprint(&Name::of(&object)), (share, kept, *list)) {
            uncount(counts, &old);
        }
    }

    fn remove(&self, object: &Value) {
        let State { objects, counts, .. } = &mut *self.state.lock();
        if let Some((old, ..)) = objects.remove(&fingerprint(&Name::of(object))) {
            uncount(counts, &old);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::decide::capacity::node_share;

    #[test]
    fn the_sum_follows_edits_deletions_and_new_lists() {
        let node = |name, cpu| json!({"metadata": {"name": name}, "status": {"allocatable": {"cpu": cpu}}});
        let tally = Tally::new(|node| (node_share(node), ()), Arc::default());
        let cpu = || tally.sum(|_| true).map(|(count, amounts)| (count, amounts["cpu"] / 1000));
        tally.begin_list();
        [("a", 1), ("b", 1), ("c", 1), ("a", 4)]
            .into_iter()
            .for_each(|(name, cpu)| tally.put(node(name, cpu), Lane::Live));
        assert_eq!(cpu(), None);
        tally.end_list("");
        assert_eq!(cpu(), Some((3, 6)));
        tally.remove(&node("b", 1));
        assert_eq!(cpu(), Some((2, 5)));
        tally.begin_list();
        tally.put(node("c", 1), Lane::Replay);
        tally.end_list("");
        assert_eq!(cpu(), Some((1, 1)));
    }
}
