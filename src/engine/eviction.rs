//! The pace at which evictions begin.

use std::{cmp::Reverse, collections::BTreeSet, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, sleep, sleep_until},
};

use super::Engine;
use crate::{
    api::object::ObjectKey,
    runtime::{queue::Lane, shard::Shard},
};

/// How long a template that was called has to take its slot before the next is called too.
const CALL_NEXT: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Pace {
    /// Who had the last slot, and when the next is. A slot can be used again until then, since its write may fail.
    last: Mutex<Option<(ObjectKey, Instant)>>,
    waiting: Mutex<BTreeSet<(Reverse<i32>, ObjectKey)>>,
    bell: Notify,
}

impl Pace {
    fn take_slot(&self, key: &ObjectKey, priority: i32, interval: Duration) -> bool {
        let (mut last, now) = (self.last.lock(), Instant::now());
        match last.as_ref().filter(|(_, next)| now < *next) {
            None => *last = Some((key.clone(), now + interval)),
            Some((holder, _)) if holder == key => {}
            Some(_) => {
                self.waiting.lock().insert((Reverse(priority), key.clone()));
                self.bell.notify_one();
                return false;
            }
        }
        true
    }

    /// The next template to try for a slot, once one is free.
    async fn call(&self) -> ObjectKey {
        loop {
            let next = self.last.lock().as_ref().map(|(_, next)| *next);
            sleep_until(next.unwrap_or_else(Instant::now)).await;
            let first = self.waiting.lock().pop_first();
            match first {
                Some((_, key)) => return key,
                None => self.bell.notified().await,
            }
        }
    }
}

pub async fn keep_pace(engine: Arc<Engine>) {
    loop {
        engine.wakers.templates.add(engine.pace.call().await, Lane::Live);
        sleep(CALL_NEXT).await;
    }
}

impl Engine {
    /// Each replica has the part of the fleet's rate that it has of the shards.
    pub(super) fn has_eviction_slot(&self, key: &ObjectKey, priority: i32) -> bool {
        let rate = self.settings.eviction_rate * self.ownership.owned().len().max(1) as f64 / Shard::COUNT as f64;
        self.pace.take_slot(key, priority, Duration::from_secs_f64(rate.recip()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::object::Name;

    #[tokio::test(start_paused = true)]
    async fn slots_come_one_an_interval_and_the_highest_priority_is_called_first() {
        let (pace, interval, began) = (Pace::default(), Duration::from_secs(2), Instant::now());
        let key = |name: &str| ObjectKey::new("v1", "Pod", Name::global(name));
        let asks = [("a", 0), ("b", 0), ("a", 0), ("c", 5)]
            .map(|(name, priority)| pace.take_slot(&key(name), priority, interval));
        assert_eq!(asks, [true, false, true, false]);
        for (expected, slot) in [("c", 1), ("b", 2)] {
            let called = pace.call().await;
            assert_eq!((called.name.name.as_str(), began.elapsed()), (expected, interval * slot));
            assert!(pace.take_slot(&called, 0, interval));
        }
    }
}
