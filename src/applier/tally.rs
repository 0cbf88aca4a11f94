//! A member's nodes or pods, kept as a sum. Each costs a hash and a pointer to a share that its likes have too.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::Notify;

use crate::{
    api::{json::fingerprint, object::Name, quantity::Amounts},
    decide::capacity::{Share, add},
    runtime::{queue::Lane, watch::Sink},
};

#[derive(Default)]
struct State {
    /// By the hash of the object's name: its share, and the last list that had it.
    objects: HashMap<u64, (Arc<Share>, u32)>,
    counts: HashMap<Arc<Share>, usize>,
    list: u32,
    is_synced: bool,
}

pub struct Tally {
    share_of: fn(&Value) -> Share,
    listed: Arc<Notify>,
    state: Mutex<State>,
}

impl Tally {
    pub fn new(share_of: fn(&Value) -> Share, listed: Arc<Notify>) -> Arc<Self> {
        Arc::new(Self { share_of, listed, state: Mutex::default() })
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

impl Sink for Tally {
    fn begin_list(&self) {
        let mut state = self.state.lock();
        (state.list, state.is_synced) = (state.list + 1, false);
    }

    fn end_list(&self, _: &str) {
        let State { objects, counts, list, is_synced } = &mut *self.state.lock();
        objects.extract_if(|_, (_, seen)| seen != list).for_each(|(_, (share, _))| uncount(counts, &share));
        *is_synced = true;
        self.listed.notify_one();
    }

    fn put(&self, object: Value, _: Lane) {
        let State { objects, counts, list, .. } = &mut *self.state.lock();
        let entry = counts.entry(Arc::new((self.share_of)(&object)));
        let share = entry.key().clone();
        *entry.or_default() += 1;
        if let Some((old, _)) = objects.insert(fingerprint(&Name::of(&object)), (share, *list)) {
            uncount(counts, &old);
        }
    }

    fn remove(&self, object: &Value) {
        let State { objects, counts, .. } = &mut *self.state.lock();
        if let Some((old, _)) = objects.remove(&fingerprint(&Name::of(object))) {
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
        let tally = Tally::new(node_share, Arc::default());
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
