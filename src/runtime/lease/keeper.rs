//! One replica's side of the protocol: renew its Lease, obey the map, and publish the next one when it leads.
//!
//! Safety rests on two things. A replica stops writing before anyone can find its Lease expired. And its shards
//! are freed only by its own report, or after its Lease is deleted, which no renewal can undo.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde_json::json;
use tokio::{
    sync::Notify,
    time::{Instant, sleep_until, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    map::{MapVersion, Replicas, Report, ShardMap, labelling},
    record::{LEADER, Leases, Record},
};
use crate::runtime::{
    error::{Error, Result, Streak},
    shard::{Ownership, Shards},
};

/// How long a replica that was told to leave goes on serving while its successors prepare.
pub const LONGEST_NOTICE: Duration = Duration::from_secs(8);

pub struct Setup {
    pub duration: Duration,
    pub roles: Vec<(String, Arc<Ownership>)>,
    pub takes_shard_labels: bool,
    /// Something changed that is worth a round now.
    pub news: Arc<Notify>,
    pub leave: CancellationToken,
    /// Makes an identity that was never used before.
    pub new_identity: Box<dyn FnMut() -> String + Send + Sync>,
    /// Called when the replica was out of touch for so long that its watches may be too.
    pub on_lapse: Box<dyn Fn() + Send + Sync>,
}

/// Another replica, as timed by our own clock.
struct Peer {
    /// None if the Lease is missing, which is timed like one that is not renewed.
    lease: Option<Record>,
    report: Option<Report>,
    duration: Duration,
    unchanged_since: Instant,
}

pub struct Keeper<L> {
    leases: L,
    setup: Setup,
    identity: String,
    own: Option<Record>,
    renewed: Option<Instant>,
    obeys: MapVersion,
    peers: BTreeMap<String, Peer>,
    last_good_round: Instant,
    /// Silence counts against a peer only while we could have been heard ourselves.
    in_touch_since: Instant,
}

impl<L: Leases> Keeper<L> {
    pub fn new(leases: L, setup: Setup) -> Self {
        let (identity, obeys, peers) = Default::default();
        let now = Instant::now();
        Self {
            leases,
            setup,
            identity,
            own: None,
            renewed: None,
            obeys,
            peers,
            last_good_round: now,
            in_touch_since: now,
        }
    }

    fn tenths(&self, count: u32) -> Duration {
        self.setup.duration * count / 10
    }

    /// Returns once the replica has been told to leave and has said that it has.
    pub async fn run(mut self) {
        let (mut failures, mut notice, mut leaving) = (Streak::default(), None, false);
        loop {
            let began = Instant::now();
            if self.setup.leave.is_cancelled() {
                leaving |=
                    notice.get_or_insert(began).elapsed() >= LONGEST_NOTICE || !self.has_successors_to_wait_for();
            }
            let round = self.round(leaving).await;
            if leaving && self.own.as_ref().is_none_or(|own| own.parse().is_some_and(|said: Report| said.has_left())) {
                return;
            }
            match round {
                Ok(true) => continue,
                Ok(false) if notice.is_some() && !leaving && !self.has_successors_to_wait_for() => continue,
                Ok(false) => failures = Streak::default(),
                Err(error) if failures.lengthen() => {
                    tracing::warn!(%error, "cannot keep this replica's Lease; still trying");
                }
                Err(_) => {}
            }
            let expiries = self.peers.values().map(|peer| self.expiry(peer)).filter(|expiry| *expiry > began);
            tokio::select! {
                biased;
                () = self.setup.leave.cancelled(), if notice.is_none() => {}
                () = self.setup.news.notified() => {}
                () = sleep_until(expiries.fold(began + self.tenths(1), Instant::min)) => {}
            }
        }
    }

    fn has_successors_to_wait_for(&self) -> bool {
        let is_wanted =
            |role: &str| self.peers.values().flat_map(|peer| &peer.report).any(|report| report.is_willing(role));
        self.setup.roles.iter().any(|(role, ownership)| !ownership.owned().is_empty() && is_wanted(role))
    }

    /// Says whether it changed something that the next round should follow up at once.
    async fn round(&mut self, leaving: bool) -> Result<bool> {
        if leaving {
            self.release_all();
        }
        let leases = match self.in_time(self.leases.list()).await {
            Ok(leases) => leases,
            Err(error) => return self.renew(leaving).await.and(Err(error)),
        };
        let mut leases: BTreeMap<_, _> = leases.into_iter().map(|lease| (lease.meta.name.clone(), lease)).collect();
        let leader = leases.remove(LEADER);
        let map = leader.as_ref().and_then(Record::parse::<ShardMap>);
        self.own = leases.remove(&self.identity);
        self.observe(leases, map.as_ref());
        if self.own.is_none() {
            // What refuses the Lease may be a webhook, whose bypass waits to know what the peers take.
            let enrolled = if leaving { Ok(()) } else { self.enrol().await };
            return enrolled.map(|()| !leaving).inspect_err(|_| self.set_labelling());
        }
        if let Some(map) = map.as_ref().filter(|_| !leaving) {
            self.set_labelling();
            for (role, ownership) in &self.setup.roles {
                let grant = map.grant(role, &self.identity);
                ownership.hold(grant.serves, grant.awaits);
            }
            self.obeys = map.version.clone();
        }
        self.renew(leaving).await?;
        if self.last_good_round.elapsed() > self.tenths(5) {
            self.in_touch_since = Instant::now();
        }
        self.last_good_round = Instant::now();
        if leaving { Ok(false) } else { self.lead(leader, map).await }
    }

    async fn in_time<T>(&self, request: impl Future<Output = Result<T>>) -> Result<T> {
        timeout(self.tenths(3), request)
            .await
            .map_err(|_| Error::Unreachable("the hub did not answer in time".into()))?
    }

    fn set_labelling(&self) {
        let peers = self.peers.values().map(|peer| peer.report.as_ref());
        if let Some(labelling) = labelling(self.setup.takes_shard_labels, peers) {
            self.setup.roles.iter().for_each(|(_, ownership)| ownership.set_labelling(labelling));
        }
    }

    fn release_all(&self) {
        self.setup.roles.iter().for_each(|(_, ownership)| ownership.hold(Shards::NONE, Shards::NONE));
    }

    /// An identity is never used for a second Lease: a map may still name it after its shards were given away.
    async fn enrol(&mut self) -> Result<()> {
        self.release_all();
        self.identity = (self.setup.new_identity)();
        self.obeys = MapVersion::default();
        let report = Report { takes_shard_labels: self.setup.takes_shard_labels, ..Report::default() };
        let record = self.signed(Record::named(&self.identity), &report);
        self.own = Some(self.in_time(self.leases.write(record)).await?);
        tracing::info!(identity = self.identity, "joined the replicas");
        Ok(())
    }

    fn signed(&self, record: Record, state: &impl serde::Serialize) -> Record {
        Record {
            holder: self.identity.clone(),
            duration: self.setup.duration,
            state: json!(state).to_string(),
            ..record
        }
    }

    async fn renew(&mut self, leaving: bool) -> Result<()> {
        let Some(own) = &self.own else { return Ok(()) };
        let roles = self.setup.roles.iter();
        let report = Report {
            roles: roles
                .clone()
                .filter(|(_, ownership)| ownership.is_offered() && !self.setup.leave.is_cancelled())
                .map(|(role, _)| role.clone())
                .collect(),
            obeys: self.obeys.clone(),
            prepared: roles.clone().map(|(role, ownership)| (role.clone(), ownership.prepared())).collect(),
            loads: (roles.clone().map(|(role, ownership)| (role.clone(), ownership.loads())))
                .filter(|(_, loads)| !loads.is_empty())
                .collect(),
            takes_shard_labels: self.setup.takes_shard_labels,
            busy: roles.map(|(role, ownership)| (role.clone(), ownership.busy())).collect(),
            leaving,
            is_suspect: false,
        };
        // Between one and two rounds, so that it is due on every second one.
        let is_due = self.renewed.is_none_or(|renewed| renewed.elapsed() >= self.tenths(3) / 2);
        if !is_due && own.parse().as_ref() == Some(&report) {
            return Ok(());
        }
        let sent = Instant::now();
        self.own = Some(self.in_time(self.leases.write(self.signed(own.clone(), &report))).await?);
        if self.renewed.replace(sent).is_some_and(|before| before.elapsed() >= self.setup.duration) {
            (self.setup.on_lapse)();
        }
        // Timed from before the request left, since no peer can have seen it sooner.
        self.setup.roles.iter().for_each(|(_, ownership)| ownership.extend(sent + self.tenths(8)));
        Ok(())
    }

    fn observe(&mut self, mut leases: BTreeMap<String, Record>, map: Option<&ShardMap>) {
        let named =
            leases.keys().chain(map.iter().flat_map(|map| map.grantees())).filter(|name| **name != self.identity);
        for name in named {
            self.peers.entry(name.clone()).or_insert_with(|| Peer::seen_now(None, self.setup.duration));
        }
        self.peers.retain(|name, peer| {
            let lease = leases.remove(name);
            let version = |lease: &Option<Record>| lease.as_ref().map(|lease| lease.meta.resource_version.clone());
            if version(&lease) != version(&peer.lease) {
                let duration = lease.as_ref().map_or(peer.duration, |lease| lease.duration);
                *peer = Peer::seen_now(lease, duration);
            }
            // A settled map that does not name a replica without a Lease proves that it holds nothing.
            peer.lease.is_some() || !map.is_some_and(|map| map.settled && map.grantees().all(|grantee| grantee != name))
        });
    }

    fn expiry(&self, peer: &Peer) -> Instant {
        peer.unchanged_since.max(self.in_touch_since) + peer.duration
    }

    fn is_suspect(&self, peer: &Peer) -> bool {
        self.expiry(peer) <= Instant::now() + peer.duration / 2
    }

    fn is_finished(&self, peer: &Peer) -> bool {
        peer.report.as_ref().is_some_and(Report::has_left) || self.expiry(peer) <= Instant::now()
    }

    /// Leading is not what keeps shards safe: the leader Lease's resourceVersion puts all maps in one order.
    async fn lead(&mut self, leader: Option<Record>, map: Option<ShardMap>) -> Result<bool> {
        let is_active =
            |peer: &Peer| !self.is_suspect(peer) && peer.report.as_ref().is_some_and(|report| !report.leaving);
        if leader.as_ref().and_then(|leader| self.peers.get(&leader.holder)).is_some_and(is_active) {
            return Ok(false);
        }
        // Take the lead before evicting anyone: a rival that finds a Lease missing has to time it all over again.
        let leads = leader.as_ref().is_some_and(|leader| leader.holder == self.identity);
        let next = match map {
            Some(map) if leads => map.next(&self.evict_finished().await),
            Some(map) => Some(map),
            None => {
                let version = MapVersion { lineage: (self.setup.new_identity)(), epoch: 0 };
                Some(ShardMap { version, ..ShardMap::default() })
            }
        };
        let Some(next) = next else { return Ok(false) };
        let record = self.signed(leader.unwrap_or_else(|| Record::named(LEADER)), &next);
        self.in_time(self.leases.write(record)).await.map(|_| true)
    }

    /// Deletes the Leases of replicas that have left or expired, and returns those that remain.
    async fn evict_finished(&mut self) -> Replicas {
        let mut remaining = Replicas::from([(self.identity.clone(), self.own.as_ref().and_then(Record::parse))]);
        let mut evicted = Vec::new();
        for (name, peer) in &self.peers {
            let is_gone = self.is_finished(peer)
                && match &peer.lease {
                    Some(lease) => self.in_time(self.leases.delete(lease)).await.is_ok(),
                    None => true,
                };
            if is_gone {
                evicted.push(name.clone());
            } else {
                let is_suspect = self.is_suspect(peer);
                remaining.insert(name.clone(), peer.report.clone().map(|report| Report { is_suspect, ..report }));
            }
        }
        // Remembered as expired, in case the next map is not written.
        for name in evicted {
            self.peers.insert(name, Peer::seen_now(None, Duration::ZERO));
        }
        remaining
    }
}

impl Peer {
    fn seen_now(lease: Option<Record>, duration: Duration) -> Self {
        Self { report: lease.as_ref().and_then(Record::parse), lease, duration, unchanged_since: Instant::now() }
    }
}
