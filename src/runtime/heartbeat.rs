//! Notices when a thread that runs passes is stuck. Leases and probes have threads of their own, and would not.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::error::{Error, Result};

const PERIOD: Duration = Duration::from_secs(1);
/// Far longer than any one piece of work should keep the thread.
const LONGEST_SILENCE: Duration = Duration::from_secs(10);

/// When each thread last got round to its other tasks, from the moment that its `beat` has begun.
#[derive(Clone, Default)]
pub struct Heartbeat(Arc<Mutex<BTreeMap<usize, Instant>>>);

impl Heartbeat {
    /// Never ends. Run it on the thread that is to be watched.
    pub async fn beat(self, thread: usize) {
        loop {
            self.0.lock().insert(thread, Instant::now());
            sleep(PERIOD).await;
        }
    }

    pub fn require_recent(&self) -> Result<()> {
        match self.0.lock().values().map(Instant::elapsed).max().filter(|silence| *silence > LONGEST_SILENCE) {
            Some(silence) => Err(Error::Invalid(format!("passes have been stuck for {} s", silence.as_secs()))),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_thread_is_stuck_after_ten_seconds_without_a_beat_and_until_the_next() {
        let heartbeat = Heartbeat::default();
        let mut beats = Box::pin(heartbeat.clone().beat(0));
        for (beats_first, seconds, is_stuck) in
            [(false, 99, false), (true, 10, false), (false, 1, true), (true, 0, false)]
        {
            if beats_first {
                assert!(futures::poll!(&mut beats).is_pending());
            }
            tokio::time::advance(Duration::from_secs(seconds)).await;
            assert_eq!(heartbeat.require_recent().is_err(), is_stuck);
        }
    }
}
