//! One operator is active. Its Lease is written by resourceVersion, and timed by each one's own clock.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use crate::{
    api::{
        names::is_dns_label,
        object::{Meta, Name},
        resource::LEASES,
    },
    runtime::{
        client::Client,
        error::Result,
        poll,
        shard::{Fence, Ownership, Shard, Shards},
    },
};

const LEASE: &str = "fairlead-operator";
const DURATION: Duration = Duration::from_secs(10);
/// How long the holder may write after it sent a renewal. The rest is a margin for clocks that run at different rates.
const VALIDITY: Duration = Duration::from_secs(8);
const PERIOD: Duration = Duration::from_secs(1);
const DEADLINE: Duration = Duration::from_secs(3);

/// What this process has seen of the Lease.
struct Sighting {
    /// Empty if the Lease is free.
    holder: String,
    /// Empty if the Lease is missing.
    resource_version: String,
    since: Instant,
}

impl Sighting {
    /// A Lease that was deleted is timed like one that is not renewed, since its holder may still be writing.
    fn note(&mut self, lease: Option<&Value>, now: Instant) {
        let version = lease.map(|lease| Meta::of(lease).resource_version).unwrap_or_default();
        if version != self.resource_version {
            (self.resource_version, self.since) = (version, now);
        }
        if let Some(lease) = lease {
            self.holder = lease["spec"]["holderIdentity"].as_str().unwrap_or_default().into();
        }
    }

    fn is_open_to(&self, identity: &str, now: Instant) -> bool {
        self.holder.is_empty() || self.holder == identity || now >= self.since + DURATION
    }
}

struct Candidate {
    client: Client,
    lease: Name,
    identity: String,
    seen: Sighting,
}

impl Candidate {
    /// Takes or renews the Lease, and says until when that holds. None if it is another's.
    async fn claim(&mut self) -> Result<Option<Instant>> {
        let lease = self.client.get(&LEASES, &self.lease).await?;
        let sent = Instant::now();
        self.seen.note(lease.as_ref(), sent);
        if !self.seen.is_open_to(&self.identity, sent) {
            return Ok(None);
        }
        let stored = self.write(lease.as_ref(), &self.identity).await?;
        self.seen.note(Some(&stored), sent);
        Ok(Some(sent + VALIDITY))
    }

    async fn release(&self) -> Result<()> {
        match self.client.get(&LEASES, &self.lease).await? {
            Some(lease) if lease["spec"]["holderIdentity"] == self.identity => {
                self.write(Some(&lease), "").await.map(drop)
            }
            _ => Ok(()),
        }
    }

    async fn write(&self, seen: Option<&Value>, holder: &str) -> Result<Value> {
        let meta = seen.map_or_else(|| Meta::named(self.lease.clone()), Meta::of);
        let renewed = format!("{:.6}", jiff::Timestamp::now());
        let spec = json!({"holderIdentity": holder, "leaseDurationSeconds": DURATION.as_secs(), "renewTime": renewed});
        let lease = json!({"metadata": meta, "spec": spec});
        match seen {
            Some(_) => self.client.replace(&LEASES, &meta, lease).await,
            None => self.client.create(&LEASES, lease).await,
        }
    }
}

/// Calls `lead` at the start of each term, and drops what it returned at the end.
pub async fn campaign<Term>(
    config: kube::Config,
    namespace: &str,
    lead: impl Fn(Fence) -> Term,
    stop: impl Future<Output = ()>,
) -> Result<()> {
    let pod = std::env::var("HOSTNAME").ok().filter(|host| is_dns_label(host)).unwrap_or_else(|| LEASE.into());
    let mut candidate = Candidate {
        client: Client::new(config, None, DEADLINE)?,
        lease: Name::new(namespace, LEASE),
        identity: format!("{pod}-{:08x}", uuid::Uuid::new_v4().as_fields().0),
        seen: Sighting { holder: String::new(), resource_version: String::new(), since: Instant::now() },
    };
    let (ownership, mut stop) = (Ownership::new(Default::default()), std::pin::pin!(stop));
    let (mut term, mut failures) = (None, 0u32);
    loop {
        let claim = candidate.claim().await;
        failures = if claim.is_ok() { 0 } else { failures.wrapping_add(1) };
        match claim {
            Ok(Some(until)) => {
                ownership.extend(until);
                ownership.hold(Shards::ALL, Shards::NONE);
                if term.is_none() {
                    tracing::info!(identity = candidate.identity, namespace, "this operator is now the active one");
                    term = ownership.fence(Shard::of(LEASE)).map(&lead);
                }
            }
            Ok(None) => {
                ownership.hold(Shards::NONE, Shards::NONE);
                if term.take().is_some() {
                    tracing::warn!(holder = candidate.seen.holder, "another operator has taken over");
                }
            }
            // The fence closes by itself if this goes on.
            Err(error) if failures % 30 == 3 => {
                tracing::warn!(%error, "cannot keep the operator's Lease; still trying")
            }
            Err(_) => {}
        }
        if timeout(PERIOD, &mut stop).await.is_ok() {
            break;
        }
    }
    ownership.hold(Shards::NONE, Shards::NONE);
    drop(term);
    let hand_over = async {
        while !ownership.busy().is_empty() {
            sleep(PERIOD / 20).await;
        }
        poll(DURATION, async || candidate.release().await).await
    };
    if !matches!(timeout(DURATION, hand_over).await, Ok(Ok(()))) {
        tracing::warn!("could not give the Lease up; the others will wait for it to expire");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each look is a second, and the Lease's holder and version if it exists. The answer is for "me" at the last one.
    #[test]
    fn a_lease_is_open_when_free_ours_or_unchanged_for_its_whole_duration() {
        for (looks, is_open) in [
            (&[(0, None)][..], true),
            (&[(0, Some(("", "1")))], true),
            (&[(0, Some(("me", "1")))], true),
            (&[(60, Some(("rival", "1")))], false),
            (&[(0, Some(("rival", "1"))), (9, Some(("rival", "1")))], false),
            (&[(0, Some(("rival", "1"))), (10, Some(("rival", "1")))], true),
            (&[(0, Some(("rival", "1"))), (10, Some(("rival", "2")))], false),
            (&[(0, Some(("rival", "1"))), (1, Some(("", "2")))], true),
            (&[(0, Some(("rival", "1"))), (9, None), (18, None)], false),
            (&[(0, Some(("rival", "1"))), (9, None), (19, None)], true),
            (&[(0, Some(("me", "1"))), (1, None)], true),
        ] {
            let start = Instant::now();
            let mut seen = Sighting { holder: String::new(), resource_version: String::new(), since: start };
            let mut now = start;
            for (second, lease) in looks {
                now = start + Duration::from_secs(*second);
                // The holder's own clock says that it expired long ago, which must count for nothing.
                let lease = lease.map(|(holder, version)| {
                    let spec = json!({"holderIdentity": holder, "renewTime": "2001-01-01T00:00:00.000000Z"});
                    json!({"metadata": {"resourceVersion": version}, "spec": spec})
                });
                seen.note(lease.as_ref(), now);
            }
            assert_eq!(seen.is_open_to("me", now), is_open, "{looks:?}");
        }
    }
}
