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
        let actual = look();
        if actual == expected {
            return;
        }
        assert!(began.elapsed() < PATIENCE, "{what} is {actual:?}, and never became {expected:?}");
        sleep(Duration::from_millis(50));
    }
}
