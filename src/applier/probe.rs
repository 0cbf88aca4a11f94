//! Tells a member that is down from one that is draining, busy or far away.

use std::time::Duration;

use tokio::time::timeout;

use super::connect::identity_of;
use crate::runtime::{
    client::Client,
    error::{Error, Result},
};

const DEADLINE: Duration = Duration::from_secs(5);
/// An API server that drains fails its `shutdown` check for minutes, and serves all the while.
const READY: &str = "/readyz?exclude=shutdown";

#[derive(Debug)]
pub enum Finding {
    /// With the cluster's identity.
    Up(String),
    /// It is there, and has not said which cluster it is. That is no reason to change its readiness.
    Busy,
    Down(Error),
}

/// `prober` has connections of its own, so that no probe waits behind the writes of `worker`.
pub async fn probe(prober: &Client, worker: &Client) -> Finding {
    let before = worker.successes();
    let (identity, ready) =
        tokio::join!(timeout(DEADLINE, identity_of(prober)), timeout(DEADLINE, prober.probe(READY)));
    let has_served = worker.successes() > before;
    // After a NAT has lost its state, every connection from before is dead, and none says so.
    let silences = [identity.is_err(), ready.is_err()];
    if silences.contains(&true) {
        prober.reconnect();
    }
    if silences == [true; 2] && !has_served {
        worker.reconnect();
    }
    judge(identity.ok(), ready.ok(), has_served)
}

/// None is no answer in time. The server lets /readyz past its queues, and not the read of the identity.
fn judge(identity: Option<Result<String>>, ready: Option<Result<()>>, has_served_meanwhile: bool) -> Finding {
    let is_throttled = |error: &Error| error.code() == Some(429);
    match (identity, ready) {
        (Some(Err(error)), _) if !is_throttled(&error) => Finding::Down(error),
        (_, Some(Err(error))) if !is_throttled(&error) => Finding::Down(error),
        (Some(Ok(identity)), _) => Finding::Up(identity),
        (None, None) if !has_served_meanwhile => {
            Finding::Down(Error::Unreachable(format!("no answer within {} s", DEADLINE.as_secs())))
        }
        _ => Finding::Busy,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_refusal_or_a_complete_silence_is_down() {
        // Each answer is an HTTP status, or 0 for none in time.
        for (identity, ready, has_served, expected) in [
            (200, 200, false, "Up"),
            (429, 200, false, "Busy"),
            (0, 200, false, "Busy"),
            (200, 0, false, "Up"),
            (0, 0, true, "Busy"),
            (0, 0, false, "Down"),
            (429, 429, false, "Busy"),
            (401, 200, true, "Down"),
            (200, 500, true, "Down"),
            (0, 500, true, "Down"),
        ] {
            let answer = |code| match code {
                0 => None,
                200 => Some(Ok(())),
                _ => Some(Err(Error::from_status(code, &Default::default()))),
            };
            let found = judge(answer(identity).map(|it| it.map(|()| "id".into())), answer(ready), has_served);
            assert!(format!("{found:?}").starts_with(expected), "{identity} {ready} {has_served}: {found:?}");
        }
    }
}
