//! Clients, watches, stores, queues, shards and Leases. Nothing here knows what a policy is.

pub mod actors;
pub mod client;
pub mod control;
pub mod discovery;
pub mod error;
pub mod events;
pub mod gzip;
pub mod heartbeat;
mod index;
pub mod lease;
pub mod memory;
pub mod metrics;
pub mod packed;
mod pools;
pub mod queries;
pub mod queue;
mod request;
pub mod server;
pub mod shard;
pub mod store;
pub mod tls;
pub mod trace;
pub mod version;
pub mod watch;
mod wire;
pub mod workers;

use std::time::Duration;

use tokio::time::{Instant, sleep};

pub use self::wire::require_readable;

/// The wall clock, for timestamps that people read. Nothing is timed by it.
pub fn timestamp() -> String {
    format!("{:.0}", jiff::Timestamp::now())
}

/// Tries until it succeeds, or returns the last failure once `patience` has run out. For commands, not controllers.
pub async fn poll<T, E>(patience: Duration, mut attempt: impl AsyncFnMut() -> Result<T, E>) -> Result<T, E> {
    let began = Instant::now();
    loop {
        match attempt().await {
            Err(_) if began.elapsed() < patience => sleep(Duration::from_millis(100)).await,
            outcome => return outcome,
        }
    }
}

/// For a command's read and write, which the server's own controllers may get between.
pub async fn despite_races<T>(mut attempt: impl AsyncFnMut() -> error::Result<T>) -> error::Result<T> {
    let is_settled = async || match attempt().await {
        Err(error) if error.is_race() || error.code() == Some(404) => Err(error),
        outcome => Ok(outcome),
    };
    poll(Duration::from_secs(10), is_settled).await?
}

#[cfg(test)]
mod tests {
    use super::{error::Error, *};

    #[tokio::test(start_paused = true)]
    async fn a_command_tries_again_after_a_race_and_after_nothing_else() {
        for (code, tries, succeeds) in [(409, 2, true), (404, 2, true), (403, 1, false), (422, 1, false)] {
            let mut tried = 0;
            let attempt = async || {
                tried += 1;
                if tried == 1 { Err(Error::from_status(code, &serde_json::Value::Null)) } else { Ok(()) }
            };
            assert_eq!((despite_races(attempt).await.is_ok(), tried), (succeeds, tries), "{code}");
        }
        assert!(despite_races(async || Err::<(), _>(Error::Stale)).await.is_err());
    }
}
