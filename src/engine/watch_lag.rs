//! Holds writes to Works back while the hub's watch is behind.
//!
//! An API server stores Works faster than its watch cache reads them back, and appliers hear of them only from that cache.
//! Left alone, a burst puts every other change minutes behind it.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use parking_lot::{Mutex, MutexGuard};
use tokio::time::{Instant, sleep};

use crate::{
    decide::aggregate::WorkSummary,
    runtime::store::{Store, revision},
};

/// About a second of a small hub's writes.
const MOST_UNSEEN: usize = 200;
/// A watch that brings nothing for this long is broken and not slow, and waiting would not help it.
const LONGEST_STANDSTILL: Duration = Duration::from_secs(5);
const RECHECK: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub struct WatchLag {
    works: Arc<Store<WorkSummary>>,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// The revisions of this replica's writes that the watch has yet to bring.
    unseen: BTreeSet<u64>,
    /// How far the watch has come, and since when.
    progress: Option<(u64, Instant)>,
}

impl State {
    fn follow(&mut self, reached: u64, now: Instant) {
        match self.progress {
            Some((before, _)) if before == reached => return,
            // A new list has begun, perhaps of a restored hub whose revisions have gone back.
            Some((before, _)) if before > reached => self.unseen.clear(),
            _ => self.unseen = self.unseen.split_off(&reached.saturating_add(1)),
        }
        self.progress = Some((reached, now));
    }

    fn is_behind(&self, now: Instant) -> bool {
        self.unseen.len() > MOST_UNSEEN && self.progress.is_some_and(|(_, since)| now - since < LONGEST_STANDSTILL)
    }
}

impl WatchLag {
    pub fn of(works: &Arc<Store<WorkSummary>>) -> Self {
        let lag = Self { works: works.clone(), state: Arc::default() };
        let listener = lag.clone();
        works.on_any_change(move |change| {
            if let Some(work) = change.new.filter(|_| change.is_own_write) {
                listener.current().unseen.insert(revision(&work.meta.resource_version));
            }
        });
        lag
    }

    pub async fn wait_until_short(&self) {
        while self.is_long() {
            sleep(RECHECK).await;
        }
    }

    fn is_long(&self) -> bool {
        self.current().is_behind(Instant::now())
    }

    fn current(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock();
        state.follow(self.works.progress(), Instant::now());
        state
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{pass::cache, runtime::watch::Sink};

    #[tokio::test(start_paused = true)]
    async fn writes_wait_for_a_watch_that_is_slow_and_not_for_one_that_stands_still() {
        let works = cache::works();
        let (lag, mut written) = (WatchLag::of(&works), 0);
        for (row, (writes, seconds_later, reached, expected)) in [
            (200, 0, 0, false),
            (300, 0, 0, true),
            (0, 4, 100, true),
            (0, 4, 100, true),
            (0, 1, 100, false),
            (0, 60, 299, true),
            (0, 0, 300, false),
            (1, 0, 300, true),
            (0, 0, 50, false),
        ]
        .into_iter()
        .enumerate()
        {
            for _ in 0..writes {
                written += 1;
                let metadata = json!({"name": format!("w{written}"), "resourceVersion": written.to_string()});
                works.record(&json!({"metadata": metadata, "spec": {}})).unwrap();
            }
            tokio::time::advance(Duration::from_secs(seconds_later)).await;
            works.reached(&reached.to_string());
            assert_eq!(lag.is_long(), expected, "row {row}");
        }
    }
}
