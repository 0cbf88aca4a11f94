//! The one thread that runs watchers and passes. Handing requests and replies between several costs a third more CPU.

use std::{cell::Cell, io, time::Duration};

use tokio::{
    runtime::{Builder, Runtime},
    time::Instant,
};

/// A pause adds at most one part in this many to the time that a write takes anyway.
const PAUSES_PER_WRITE: u32 = 8;
const SHORTEST_PAUSE: Duration = Duration::from_millis(3);
const LONGEST_PAUSE: Duration = Duration::from_millis(25);

thread_local! {
    /// How long the hub's last write took, and when it ended.
    static LAST_WRITE: Cell<Option<(Duration, Instant)>> = const { Cell::new(None) };
}

/// While the hub is slow, the thread pauses when it runs out of work and lets replies and events gather.
/// Waking for each of them, to cold caches, takes half as much CPU again.
pub fn runtime() -> io::Result<Runtime> {
    let gather = || {
        if let Some(pause) = LAST_WRITE.get().and_then(|(took, ended)| pause_after(took, ended.elapsed())) {
            std::thread::sleep(pause);
        }
    };
    Builder::new_current_thread().enable_all().on_thread_park(gather).build()
}

pub fn note_hub_write(took: Duration) {
    LAST_WRITE.set(Some((took, Instant::now())));
}

fn pause_after(took: Duration, ago: Duration) -> Option<Duration> {
    let pause = LONGEST_PAUSE.min(took / PAUSES_PER_WRITE);
    (pause >= SHORTEST_PAUSE && ago < pause * PAUSES_PER_WRITE).then_some(pause)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_slow_and_recent_write_causes_a_pause() {
        for (took, ago, pause) in [
            (5, 0, None),
            (23, 0, None),
            (24, 0, Some(3)),
            (160, 159, Some(20)),
            (160, 160, None),
            (30_000, 199, Some(25)),
            (30_000, 200, None),
        ] {
            let [took, ago] = [took, ago].map(Duration::from_millis);
            assert_eq!(pause_after(took, ago), pause.map(Duration::from_millis), "{took:?}, {ago:?} ago");
        }
    }
}
