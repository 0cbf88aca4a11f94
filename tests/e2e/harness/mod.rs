pub mod api;
pub mod checker;
pub mod collector;
pub mod guide;
pub mod link;
pub mod objects;
pub mod programs;
pub mod prometheus;
pub mod proxy;
pub mod timeline;
pub mod webhook;
pub mod world;

use std::{
    fmt::Debug,
    sync::LazyLock,
    thread::sleep,
    time::{Duration, Instant},
};

use tokio::runtime::Runtime;

const PATIENCE: Duration = Duration::from_secs(90);

pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

/// Waits until `look` gives `expected`, and otherwise fails with what it gave last.
#[track_caller]
pub fn eventually<T: PartialEq<E> + Debug, E: Debug>(what: &str, expected: E, mut look: impl FnMut() -> T) {
    let began = Instant::now();
    loop {
        let (asked, actual) = (Instant::now(), look());
        if actual == expected {
            return;
        }
        assert!(began.elapsed() < PATIENCE, "{what} is {actual:?}, and never became {expected:?}");
        // Looking takes the same cores as what it waits for, so a long wait or a slow look pauses longer.
        sleep(asked.elapsed().max(began.elapsed() / 10).clamp(Duration::from_millis(50), Duration::from_millis(500)));
    }
}
