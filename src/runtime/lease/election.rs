//! One Lease that several processes contend for, as operators or a member's agents do. Its holder writes, and the others stand by.
//!
//! A holder stops writing before a rival can find the Lease expired, and every change to the Lease carries the
//! resourceVersion that it was decided on.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until, timeout};

use super::keeper::Setup;
use crate::{
    api::json,
    runtime::{
        error::{Error, Result, Streak},
        shard::Shards,
    },
};

/// The hub takes renewals for signs of life, however long the Lease is.
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// Where the Lease is kept: the hub, or a test's stand-in for it.
pub trait Seat {
    fn read(&self) -> impl Future<Output = Result<Option<Value>>> + Send;
    /// Replaces exactly the version that it was read at.
    fn write(&self, lease: Value) -> impl Future<Output = Result<Value>> + Send;
}

pub struct Contender<S> {
    seat: S,
    setup: Setup,
    identity: String,
    /// The reply to our last renewal, unless something has failed since.
    own: Option<Value>,
    holds: bool,
    valid_until: Option<Instant>,
    /// The Lease's resourceVersion while it is not ours, and when we first saw that.
    rival: Option<(Value, Instant)>,
}

impl<S: Seat> Contender<S> {
    pub fn new(seat: S, mut setup: Setup) -> Self {
        Self { seat, identity: (setup.new_identity)(), setup, own: None, holds: false, valid_until: None, rival: None }
    }

    /// Returns once it has been told to leave and has stopped writing.
    pub async fn run(mut self) {
        let mut failures = Streak::default();
        while !self.setup.leave.is_cancelled() {
            let began = Instant::now();
            match self.round().await {
                Ok(()) => failures = Streak::default(),
                Err(error) if failures.lengthen() => tracing::warn!(%error, "cannot keep the Lease; still trying"),
                Err(_) => {}
            }
            let pause = self.setup.duration / if self.own.is_some() { 5 } else { 10 };
            tokio::select! {
                () = self.setup.leave.cancelled() => {}
                () = self.setup.news.notified(), if self.own.is_none() => {}
                () = sleep_until(began + pause.min(LONGEST_PAUSE)) => {}
            }
        }
        if self.release().await.is_err()
            && let Err(error) = self.release().await
        {
            tracing::warn!(%error, "cannot release the Lease; the next holder will wait for it to expire");
        }
    }

    async fn round(&mut self) -> Result<()> {
        if let Some(lease) = self.own.take() {
            return self.renew(lease).await;
        }
        let lease = self.in_time(self.seat.read()).await?;
        if let Some(lease) = lease.clone().filter(|lease| self.is_ours(lease)) {
            return self.renew(lease).await;
        }
        if std::mem::take(&mut self.holds) {
            tracing::warn!("lost the Lease; standing by");
        }
        self.hold(Shards::NONE, Shards::ALL);
        let lease =
            lease.ok_or(Error::Invalid("it does not exist; for an agent, a decision engine has to make it".into()))?;
        // With nothing held this admits no write. It makes a standby ready, or a rolling update would never end.
        self.extend(Instant::now());
        if self.is_free(&lease) && self.setup.roles.iter().all(|(_, role)| role.is_offered()) {
            self.renew(lease).await?;
        }
        Ok(())
    }

    fn is_ours(&self, lease: &Value) -> bool {
        lease["spec"]["holderIdentity"] == self.identity
    }

    /// An empty holder has released it. With none at all, it may replace one that was deleted under its holder.
    fn is_free(&mut self, lease: &Value) -> bool {
        let (spec, version) = (&lease["spec"], &lease["metadata"]["resourceVersion"]);
        let unchanged = self.rival.take().filter(|(seen, _)| seen == version);
        let (_, since) = self.rival.insert(unchanged.unwrap_or_else(|| (version.clone(), Instant::now())));
        let duration = spec["leaseDurationSeconds"].as_u64().map_or(self.setup.duration, Duration::from_secs);
        spec["holderIdentity"] == "" || since.elapsed() >= duration
    }

    async fn renew(&mut self, lease: Value) -> Result<()> {
        let sent = Instant::now();
        self.own = Some(self.in_time(self.seat.write(self.signed(lease, &self.identity))).await?);
        // Timed from before the request left, since no rival can have seen it sooner.
        self.extend(sent);
        self.hold(Shards::ALL, Shards::NONE);
        if !std::mem::replace(&mut self.holds, true) {
            tracing::info!(identity = self.identity, "holding the Lease");
        }
        Ok(())
    }

    async fn release(&self) -> Result<()> {
        self.hold(Shards::NONE, Shards::NONE);
        while self.setup.roles.iter().any(|(_, role)| !role.busy().is_empty()) {
            self.setup.news.notified().await;
        }
        if let Some(lease) = self.in_time(self.seat.read()).await?.filter(|lease| self.is_ours(lease)) {
            self.in_time(self.seat.write(self.signed(lease, ""))).await?;
        }
        Ok(())
    }

    fn signed(&self, mut lease: Value, holder: &str) -> Value {
        let (seconds, now) = (self.setup.duration.as_secs(), format!("{:.6}", jiff::Timestamp::now()));
        let spec = json!({"holderIdentity": holder, "leaseDurationSeconds": seconds, "renewTime": now});
        json::set(&mut lease, &["spec"], spec);
        lease
    }

    fn extend(&mut self, from: Instant) {
        let until = from + self.setup.duration * 8 / 10;
        self.setup.roles.iter().for_each(|(_, role)| role.extend(until));
        if self.valid_until.replace(until).is_some_and(|before| before <= Instant::now()) {
            (self.setup.on_lapse)();
        }
    }

    fn hold(&self, held: Shards, awaited: Shards) {
        self.setup.roles.iter().for_each(|(_, role)| role.hold(held, awaited));
    }

    async fn in_time<T>(&self, request: impl Future<Output = Result<T>>) -> Result<T> {
        let late = |_| Error::Unreachable("the hub did not answer in time".into());
        timeout(self.setup.duration * 3 / 10, request).await.map_err(late)?
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use parking_lot::Mutex;
    use tokio::{sync::Notify, task::JoinHandle, time::sleep};
    use tokio_util::sync::CancellationToken;

    use super::*;
    use crate::runtime::shard::{Ownership, Shard};

    const DURATION: Duration = Duration::from_secs(10);

    struct Hub {
        lease: Value,
        random: fastrand::Rng,
        is_stormy: bool,
    }

    impl Hub {
        fn store(&mut self, spec: Value) {
            let version = json::number(&self.lease["metadata"]["resourceVersion"]) + 1;
            self.lease = json!({"metadata": {"resourceVersion": version}, "spec": spec});
        }
    }

    fn hub(seed: u64, spec: Value) -> Arc<Mutex<Hub>> {
        let mut hub = Hub { lease: Value::Null, random: fastrand::Rng::with_seed(seed), is_stormy: false };
        hub.store(spec);
        Arc::new(Mutex::new(hub))
    }

    /// In a storm, a request may land, or its reply arrive, long after the caller has given up.
    async fn ask(
        hub: &Arc<Mutex<Hub>>,
        serve: impl FnOnce(&mut Hub) -> Result<Value> + Send + 'static,
    ) -> Result<Value> {
        let [there, back] = [(); 2].map(|()| {
            let Hub { random, is_stormy, .. } = &mut *hub.lock();
            let longest = if *is_stormy { [500, 3000, 15_000][random.usize(..3)] } else { 10 };
            Duration::from_millis(random.u64(1..longest))
        });
        let hub = hub.clone();
        let landing = tokio::spawn(async move {
            sleep(there).await;
            serve(&mut hub.lock())
        });
        sleep(there + back).await;
        landing.await.unwrap()
    }

    impl Seat for Arc<Mutex<Hub>> {
        async fn read(&self) -> Result<Option<Value>> {
            ask(self, |hub| Ok(hub.lease.clone())).await.map(Some)
        }

        async fn write(&self, lease: Value) -> Result<Value> {
            let replace = move |hub: &mut Hub| {
                (lease["metadata"] == hub.lease["metadata"]).then_some(()).ok_or(Error::Stale)?;
                hub.store(lease["spec"].clone());
                Ok(hub.lease.clone())
            };
            ask(self, replace).await
        }
    }

    struct Process {
        ownership: Arc<Ownership>,
        leave: CancellationToken,
        task: JoinHandle<()>,
    }

    impl Process {
        fn start(hub: &Arc<Mutex<Hub>>) -> Self {
            let (news, leave) = (Arc::new(Notify::new()), CancellationToken::new());
            let ownership = Ownership::new(news.clone());
            ownership.offer();
            let setup = Setup {
                duration: DURATION,
                roles: vec![(String::new(), ownership.clone())],
                takes_shard_labels: true,
                news,
                leave: leave.clone(),
                new_identity: Box::new(|| uuid::Uuid::new_v4().to_string()),
                on_lapse: Box::new(|| {}),
            };
            Self { ownership, leave, task: tokio::spawn(Contender::new(hub.clone(), setup).run()) }
        }

        fn may_write(&self) -> bool {
            self.ownership.fence(Shard::of("a")).is_some_and(|fence| fence.permit().is_some())
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_lease_is_taken_once_it_is_released_or_has_lasted_as_long_as_it_says() {
        for (spec, seconds) in [
            (json!({"holderIdentity": "", "leaseDurationSeconds": 40}), 0),
            (json!({"holderIdentity": "other", "leaseDurationSeconds": 40, "renewTime": "2001-01-01T00:00:00Z"}), 40),
            (json!({}), 10),
        ] {
            let (process, began) = (Process::start(&hub(0, spec)), Instant::now());
            while !process.may_write() {
                sleep(Duration::from_millis(100)).await;
            }
            assert!((seconds..seconds + 2).contains(&began.elapsed().as_secs()), "{:?}", began.elapsed());
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_holder_that_leaves_keeps_the_lease_until_its_last_write_is_answered() {
        let hub = hub(0, json!({"holderIdentity": ""}));
        let old = Process::start(&hub);
        sleep(DURATION).await;
        let (new, write) = (Process::start(&hub), old.ownership.fence(Shard::of("a")).unwrap().permit().unwrap());
        old.leave.cancel();
        sleep(DURATION / 2).await;
        assert!(!old.may_write() && !new.may_write() && new.ownership.is_valid());
        drop(write);
        sleep(DURATION / 5).await;
        assert!(old.task.is_finished() && new.may_write());
    }

    #[tokio::test(start_paused = true)]
    async fn there_are_never_two_writers_and_in_the_end_there_is_one() {
        for seed in 0..100 {
            let (hub, mut random) = (hub(seed, json!({})), fastrand::Rng::with_seed(seed));
            let mut processes = vec![Process::start(&hub), Process::start(&hub)];
            let writers = |processes: &[Process]| processes.iter().filter(|process| process.may_write()).count();
            for _ in 0..1000 {
                let chosen = &processes[processes.len() - 1 - random.usize(..2)];
                match random.u32(..300) {
                    0 => chosen.leave.cancel(),
                    1 => chosen.task.abort(),
                    2 => hub.lock().store(json!({})),
                    3..9 => hub.lock().is_stormy = random.bool(),
                    9 => processes.push(Process::start(&hub)),
                    _ => sleep(Duration::from_millis(200)).await,
                }
                assert!(writers(&processes) <= 1, "seed {seed}");
            }
            hub.lock().is_stormy = false;
            processes.push(Process::start(&hub));
            sleep(DURATION * 4).await;
            assert_eq!(writers(&processes), 1, "seed {seed}");
            processes.iter().for_each(|process| process.task.abort());
        }
    }
}
