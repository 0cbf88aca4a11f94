//! A queue of keys. Each is held once, runs once at a time, and waits longer after each failure.

use std::{
    collections::{BTreeMap, HashMap, HashSet, VecDeque},
    hash::Hash,
    time::Duration,
};

use tokio::time::Instant;

use crate::api::object::{Name, ObjectKey};

/// Live changes go before the replay that follows a start or a handover.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    Live,
    Replay,
}

/// The replay gets one turn in this many, so that steady live traffic cannot starve it.
const REPLAY_TURN: u32 = 8;

const DISTANT: Duration = Duration::from_secs(5);

pub trait Key: Clone + Eq + Hash + std::fmt::Display + Unpin + Send + Sync + 'static {
    /// Keys with different tenants take turns.
    fn tenant(&self) -> &str;
}

impl Key for Name {
    fn tenant(&self) -> &str {
        &self.namespace
    }
}

impl Key for ObjectKey {
    fn tenant(&self) -> &str {
        &self.name.namespace
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    pub base: Duration,
    pub max: Duration,
}

impl Backoff {
    /// Doubles with each failure, less up to a quarter so that keys which failed together drift apart.
    pub fn delay(self, failures: u32) -> Duration {
        let full = self.base.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1))).min(self.max);
        full.mul_f64(1.0 - fastrand::f64() / 4.0)
    }
}

/// A list queues every object of a kind once, and a map would keep that size for good.
pub fn give_back_room<K: Eq + Hash, V>(map: &mut HashMap<K, V>) {
    if map.capacity() > 256.max(8 * map.len()) {
        map.shrink_to(2 * map.len());
    }
}

pub struct Job<K> {
    pub key: K,
    pub lane: Lane,
    /// How many passes in a row have failed for this key.
    pub failures: u32,
}

pub enum Outcome {
    Done,
    Again(Duration),
    Failed(Duration),
}

enum Place {
    /// The ticket tells this entry from one that was left behind in the other lane.
    Waiting(Lane, u64),
    Running {
        lane: Lane,
        again: Option<Lane>,
    },
    Delayed(Instant, u64),
}

struct Turns<K> {
    by_tenant: HashMap<String, VecDeque<(K, u64)>>,
    order: VecDeque<String>,
}

impl<K: Key> Turns<K> {
    fn push(&mut self, key: K, ticket: u64) {
        let keys = self.by_tenant.entry(key.tenant().to_owned()).or_default();
        if keys.is_empty() {
            self.order.push_back(key.tenant().to_owned());
        }
        keys.push_back((key, ticket));
    }

    fn pop(&mut self) -> Option<(K, u64)> {
        let tenant = self.order.pop_front()?;
        let keys = self.by_tenant.get_mut(&tenant)?;
        let next = keys.pop_front();
        if keys.is_empty() {
            self.by_tenant.remove(&tenant);
        } else {
            self.order.push_back(tenant);
        }
        next
    }
}

pub struct Queue<K> {
    places: HashMap<K, Place>,
    failures: HashMap<K, u32>,
    /// Keys that wait for a distant timer, which is no backlog.
    dormant: HashSet<K>,
    lanes: [Turns<K>; 2],
    delayed: BTreeMap<(Instant, u64), (K, Lane)>,
    tickets: u64,
    turns: u32,
}

impl<K: Key> Default for Queue<K> {
    fn default() -> Self {
        let lanes = [(); 2].map(|()| Turns { by_tenant: HashMap::new(), order: VecDeque::new() });
        Self {
            places: HashMap::new(),
            failures: HashMap::new(),
            dormant: HashSet::new(),
            lanes,
            delayed: BTreeMap::new(),
            tickets: 0,
            turns: 0,
        }
    }
}

impl<K: Key> Queue<K> {
    /// A fresh change overtakes a slow retry of the same key.
    pub fn add(&mut self, key: K, lane: Lane) {
        match self.places.get_mut(&key) {
            Some(Place::Waiting(waiting, _)) if *waiting <= lane => return,
            Some(Place::Running { again, .. }) => return *again = Some(again.map_or(lane, |asked| asked.min(lane))),
            Some(Place::Delayed(due, ticket)) => drop(self.delayed.remove(&(*due, *ticket))),
            _ => {}
        }
        self.dormant.remove(&key);
        self.tickets += 1;
        self.places.insert(key.clone(), Place::Waiting(lane, self.tickets));
        self.lanes[lane as usize].push(key, self.tickets);
    }

    pub fn take(&mut self, now: Instant, may_replay: bool) -> Option<Job<K>> {
        while let Some(due) = self.delayed.first_entry().filter(|entry| entry.key().0 <= now) {
            let (key, lane) = due.remove();
            self.add(key, lane);
        }
        let replay_first = (self.turns + 1).is_multiple_of(REPLAY_TURN);
        for lane in if replay_first { [Lane::Replay, Lane::Live] } else { [Lane::Live, Lane::Replay] } {
            if lane == Lane::Replay && !may_replay {
                continue;
            }
            while let Some((key, ticket)) = self.lanes[lane as usize].pop() {
                if let Some(place) = self.places.get_mut(&key)
                    && matches!(place, Place::Waiting(_, current) if *current == ticket)
                {
                    *place = Place::Running { lane, again: None };
                    self.turns = (self.turns + 1) % REPLAY_TURN;
                    return Some(Job { failures: self.failures.get(&key).copied().unwrap_or(0), key, lane });
                }
            }
        }
        None
    }

    pub fn finish(&mut self, key: K, outcome: Outcome, now: Instant) {
        match outcome {
            Outcome::Failed(_) => *self.failures.entry(key.clone()).or_default() += 1,
            _ => drop(self.failures.remove(&key)),
        }
        let is_distant = matches!(outcome, Outcome::Again(delay) if delay > DISTANT);
        match (self.places.remove(&key), outcome) {
            (Some(Place::Running { again: Some(lane), .. }), _) => self.add(key, lane),
            (Some(Place::Running { lane, .. }), Outcome::Again(delay) | Outcome::Failed(delay)) => {
                self.dormant.extend(is_distant.then(|| key.clone()));
                self.tickets += 1;
                self.places.insert(key.clone(), Place::Delayed(now + delay, self.tickets));
                self.delayed.insert((now + delay, self.tickets), (key, lane));
            }
            _ => give_back_room(&mut self.places),
        }
    }

    /// The keys that have a pass coming or under way, apart from those whose last one failed and the dormant.
    pub fn depth(&self) -> usize {
        self.places.len().saturating_sub(self.failures.len() + self.dormant.len())
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.delayed.first_key_value().map(|((due, _), _)| *due)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn queue_of(keys: &[(&str, &str, Lane)]) -> Queue<Name> {
        let mut queue = Queue::default();
        keys.iter().for_each(|(namespace, name, lane)| queue.add(Name::new(*namespace, *name), *lane));
        queue
    }

    fn drain(queue: &mut Queue<Name>, now: Instant) -> String {
        std::iter::from_fn(|| queue.take(now, true)).map(|job| job.key.name).collect()
    }

    #[test]
    fn a_key_is_held_once_and_a_live_change_moves_it_ahead() {
        use Lane::*;
        let mut queue =
            queue_of(&[("", "a", Replay), ("", "b", Replay), ("", "a", Replay), ("", "b", Live), ("", "b", Replay)]);
        assert_eq!(drain(&mut queue, Instant::now()), "ba");
    }

    #[test]
    fn namespaces_take_turns() {
        let mut queue =
            queue_of(&[("x", "a"), ("x", "b"), ("x", "c"), ("y", "d")].map(|(ns, name)| (ns, name, Lane::Live)));
        assert_eq!(drain(&mut queue, Instant::now()), "adbc");
    }

    #[test]
    fn live_traffic_does_not_starve_the_replay() {
        let mut queue = queue_of(&[("", "R", Lane::Replay)]);
        ('a'..='j').for_each(|name| queue.add(Name::global(name), Lane::Live));
        assert_eq!(drain(&mut queue, Instant::now()), "abcdefgRhij");
    }

    #[test]
    fn a_key_added_while_it_runs_waits_and_then_runs_again() {
        let (mut queue, now) = (queue_of(&[("", "a", Lane::Live)]), Instant::now());
        let job = queue.take(now, true).unwrap();
        queue.add(job.key.clone(), Lane::Live);
        assert_eq!(drain(&mut queue, now), "");
        queue.finish(job.key, Outcome::Done, now);
        assert_eq!(drain(&mut queue, now), "a");
    }

    #[test]
    fn a_failed_key_waits_for_its_delay_unless_it_changes() {
        let (mut queue, now) = (queue_of(&[("", "a", Lane::Live)]), Instant::now());
        let key = queue.take(now, true).unwrap().key;
        queue.finish(key.clone(), Outcome::Failed(SECOND * 2), now);
        assert_eq!(drain(&mut queue, now + SECOND), "");
        assert_eq!(queue.take(now + SECOND * 2, true).unwrap().failures, 1);
        queue.finish(key.clone(), Outcome::Failed(SECOND * 60), now);
        queue.add(key.clone(), Lane::Live);
        assert_eq!(queue.take(now, true).unwrap().failures, 2);
        queue.finish(key.clone(), Outcome::Done, now);
        assert_eq!(queue.next_due(), None);
        queue.add(key, Lane::Live);
        assert_eq!(queue.take(now, true).unwrap().failures, 0);
    }

    #[test]
    fn backoff_doubles_up_to_its_limit() {
        let backoff = Backoff { base: SECOND, max: SECOND * 60 };
        for (failures, full) in [(1, 1), (2, 2), (4, 8), (7, 60), (u32::MAX, 60)] {
            assert!((SECOND * full * 3 / 4..=SECOND * full).contains(&backoff.delay(failures)), "after {failures}");
        }
    }
}
