//! The real keeper, map and fence against a stand-in for the hub, on a paused clock.
//!
//! `SIMULATION_SEEDS=1234..1235 cargo test --lib simulation` replays one seed, and a wider range runs more.

use std::{collections::BTreeMap, ops::Range, pin::Pin, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    task::JoinHandle,
    time::{Instant, Sleep, sleep, sleep_until},
};
use tokio_util::sync::CancellationToken;

use super::{
    keeper::{Keeper, Setup},
    record::{LEADER, Leases, Record},
};
use crate::runtime::{
    error::{Error, Result},
    shard::{Ownership, Permit, Shard, Shards},
};

const DURATION: Duration = Duration::from_secs(10);
const ROLES: [&str; 2] = ["engine", "applier"];
const SEEDS: Range<u64> = 0..2000;

struct Replica {
    roles: Vec<(String, Arc<Ownership>)>,
    news: Arc<Notify>,
    leave: CancellationToken,
    task: Option<JoinHandle<()>>,
    paused_until: Instant,
    cut_off_until: Instant,
    /// Writes in flight: the role, the shard, and what keeps the shard from draining.
    writes: Vec<(String, Shard, Permit)>,
}

struct World {
    random: fastrand::Rng,
    leases: BTreeMap<String, Record>,
    revision: u64,
    replicas: Vec<Replica>,
    down_until: Instant,
    /// Of a hundred requests, how many are slow, lost or never answered.
    flakiness: u8,
    violation: Option<String>,
}

type Shared = Arc<Mutex<World>>;

impl Replica {
    fn is_alive(&self) -> bool {
        self.task.as_ref().is_some_and(|task| !task.is_finished())
    }

    /// The shards for which a write could leave this replica now, or has left and is not answered.
    fn writable(&self, role: &str) -> Shards {
        let valid = self.roles.iter().find(|(name, ownership)| name == role && self.is_alive() && ownership.is_valid());
        let in_flight = self.writes.iter().filter(|write| write.0 == role).map(|write| write.1);
        valid.map_or(Shards::NONE, |(_, ownership)| ownership.owned() | in_flight.collect())
    }
}

impl World {
    fn millis(&mut self, range: Range<u64>) -> Duration {
        Duration::from_millis(self.random.u64(range))
    }

    /// Returns how many shards have a writer.
    fn check(&mut self, role: &str) -> usize {
        let mut taken = Shards::NONE;
        for writable in self.replicas.iter().map(|replica| replica.writable(role)) {
            if !(taken & writable).is_empty() {
                self.violation
                    .get_or_insert(format!("two writers for {role} shards {:?}", Vec::from(taken & writable)));
            }
            taken = taken | writable;
        }
        taken.len()
    }

    fn is_current(&self, record: &Record) -> bool {
        let stored = self.leases.get(&record.meta.name);
        stored.map_or("", |stored| &stored.meta.resource_version) == record.meta.resource_version
    }

    fn store(&mut self, name: String, record: Option<Record>) {
        let old = self.leases.remove(&name);
        if old.map(|old| old.state) != record.as_ref().map(|new| new.state.clone()) {
            // Watches are only hints, and some are lost.
            for replica in self.replicas.iter().filter(|_| self.random.u8(..100) >= self.flakiness) {
                replica.news.notify_one();
            }
        }
        self.leases.extend(record.map(|record| (name, record)));
    }
}

struct Network {
    world: Shared,
    replica: usize,
}

impl Network {
    /// The request travels in a task of its own, so it can land after its sender has given up or died.
    async fn call<T: Send + 'static>(&self, serve: impl FnOnce(&mut World) -> Result<T> + Send + 'static) -> Result<T> {
        let (there, back, is_lost, is_unanswered) = {
            let world = &mut *self.world.lock();
            let is_cut = world.down_until.max(world.replicas[self.replica].cut_off_until) > Instant::now();
            let trouble = if world.random.u8(..100) < world.flakiness { world.random.u8(1..=4) } else { 0 };
            let [there, back] = [1, 2].map(|slow| world.millis(if trouble == slow { 500..25_000 } else { 1..30 }));
            (there, back, is_cut || trouble == 3, trouble == 4)
        };
        let world = self.world.clone();
        let travelling = tokio::spawn(async move {
            sleep(there).await;
            if is_lost { Err(Error::Stale) } else { serve(&mut world.lock()) }
        });
        let reply = travelling.await.unwrap();
        sleep(back).await;
        if is_unanswered { std::future::pending().await } else { reply }
    }
}

impl Leases for Network {
    async fn list(&self) -> Result<Vec<Record>> {
        self.call(|world| Ok(world.leases.values().cloned().collect())).await
    }

    async fn write(&self, mut record: Record) -> Result<Record> {
        // Writes from under a Lease that is gone are requests on their way, which only preconditions can stop.
        if record.meta.uid.is_empty() && record.meta.name != LEADER {
            self.world.lock().replicas[self.replica].writes.clear();
        }
        self.call(move |world| {
            world.is_current(&record).then_some(()).ok_or(Error::Stale)?;
            world.revision += 1;
            (record.meta.uid, record.meta.resource_version) = ("uid".into(), world.revision.to_string());
            world.store(record.meta.name.clone(), Some(record.clone()));
            Ok(record)
        })
        .await
    }

    async fn delete(&self, record: &Record) -> Result<()> {
        let record = record.clone();
        self.call(move |world| {
            world.is_current(&record).then(|| world.store(record.meta.name, None)).ok_or(Error::Stale)
        })
        .await
    }
}

fn launch(shared: &Shared) {
    let mut world = shared.lock();
    let (index, now, news) = (world.replicas.len(), Instant::now(), Arc::new(Notify::new()));
    let played = [&ROLES[..], &ROLES[..1], &ROLES[1..]][if world.flakiness > 0 { world.random.usize(..3) } else { 0 }];
    let roles: Vec<_> = played.iter().map(|role| (role.to_string(), Ownership::new(news.clone()))).collect();
    for (_, ownership) in &roles {
        ownership.offer();
        let (ownership, slowness) =
            (ownership.clone(), if world.flakiness > 0 { world.millis(0..15_000) } else { Duration::ZERO });
        tokio::spawn(async move { (sleep(slowness).await, ownership.prepare(Shards::ALL)) });
    }
    let (leave, mut identities) = (CancellationToken::new(), 0..);
    let new_identity = Box::new(move || format!("r{index}-{}", identities.next().unwrap()));
    let (on_lapse, duration) = (Box::new(|| {}), DURATION);
    let setup = Setup {
        duration,
        roles: roles.clone(),
        takes_shard_labels: true,
        news: news.clone(),
        leave: leave.clone(),
        new_identity,
        on_lapse,
    };
    let mut keeper = Box::pin(Keeper::new(Network { world: shared.clone(), replica: index }, setup).run());

    // Only a keeper's step can add a writer, so checking after each one misses nothing.
    let (shared, mut pause): (_, Option<Pin<Box<Sleep>>>) = (shared.clone(), None);
    let task = tokio::spawn(std::future::poll_fn(move |context| {
        let paused_until = shared.lock().replicas[index].paused_until;
        if paused_until > Instant::now() {
            std::task::ready!(pause.insert(Box::pin(sleep_until(paused_until))).as_mut().poll(context));
        }
        let step = keeper.as_mut().poll(context);
        ROLES.iter().for_each(|role| _ = shared.lock().check(role));
        step
    }));
    world.replicas.push(Replica {
        roles,
        news,
        leave,
        task: Some(task),
        paused_until: now,
        cut_off_until: now,
        writes: Vec::new(),
    });
}

fn disturb(shared: &Shared) {
    let mut guard = shared.lock();
    let world = &mut *guard;
    let until = Instant::now() + world.millis(100..25_000);
    let alive: Vec<_> = (0..world.replicas.len()).filter(|at| world.replicas[*at].is_alive()).collect();
    let Some(victim) =
        world.random.choice(alive).map(|at| &mut world.replicas[at]).filter(|_| world.random.u8(..5) > 0)
    else {
        drop(guard);
        return launch(shared);
    };
    match world.random.u8(..9) {
        0 => victim.task.take().iter().for_each(JoinHandle::abort),
        1 => victim.leave.cancel(),
        2 => victim.paused_until = until,
        3 => victim.cut_off_until = until,
        4 => world.down_until = until,
        5 => victim.writes.clear(),
        6 => {
            for (role, ownership) in &victim.roles {
                let admitted = ownership
                    .owned()
                    .iter()
                    .filter_map(|shard| Some((role.clone(), shard, ownership.fence(shard)?.permit()?)));
                victim.writes.extend(admitted.filter(|_| world.random.u8(..8) == 0));
            }
        }
        // Someone deletes a Lease by hand. Deleting both kinds close together is beyond what the protocol promises.
        _ => {
            let takes_leader = world.flakiness.is_multiple_of(2);
            let names: Vec<_> = world.leases.keys().filter(|name| (*name == LEADER) == takes_leader).cloned().collect();
            world.random.choice(names).into_iter().for_each(|name| world.store(name, None));
        }
    }
}

fn world(seed: u64, flakiness: u8) -> Shared {
    let (random, leases, replicas) = (fastrand::Rng::with_seed(seed), BTreeMap::new(), Vec::new());
    Arc::new(Mutex::new(World {
        random,
        leases,
        revision: 0,
        replicas,
        down_until: Instant::now(),
        flakiness,
        violation: None,
    }))
}

async fn simulate(seed: u64) -> Result<(), String> {
    let shared = world(seed, 1 + (seed % 20) as u8);
    (0..3).for_each(|_| launch(&shared));
    for _ in 0..10 {
        let calm = shared.lock().millis(0..6000);
        sleep(calm).await;
        disturb(&shared);
    }
    {
        let (world, now) = (&mut *shared.lock(), Instant::now());
        (world.flakiness, world.down_until) = (0, now);
        world.replicas.iter_mut().for_each(|replica| (replica.writes, replica.cut_off_until) = (Vec::new(), now));
    }
    launch(&shared);
    for _ in 0..60 {
        sleep(Duration::from_secs(1)).await;
        let mut world = shared.lock();
        let is_served = ROLES.map(|role| world.check(role)) == [Shard::COUNT; 2];
        let is_quiet = |replica: &Replica| !replica.is_alive() || replica.paused_until < Instant::now();
        let has_only_the_living =
            world.leases.len() == 1 + world.replicas.iter().filter(|replica| replica.is_alive()).count();
        if world.violation.is_some() || (is_served && has_only_the_living && world.replicas.iter().all(is_quiet)) {
            return world.violation.take().map_or(Ok(()), Err);
        }
    }
    Err("a minute after the last fault, some shard has no owner or some dead replica has a Lease".into())
}

#[test]
fn no_shard_ever_has_two_writers_and_every_shard_ends_with_one() {
    let parse =
        |range: String| range.split_once("..").map(|(from, to)| from.parse().unwrap()..to.parse().unwrap()).unwrap();
    let seeds = Mutex::new(std::env::var("SIMULATION_SEEDS").map_or(SEEDS, parse));
    let work = || {
        for seed in std::iter::from_fn(|| seeds.lock().next()) {
            let runtime =
                tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
            runtime.block_on(simulate(seed)).unwrap_or_else(|failure| panic!("seed {seed}: {failure}"));
        }
    };
    std::thread::scope(|threads| {
        (0..std::thread::available_parallelism().unwrap().get()).for_each(|_| _ = threads.spawn(work))
    });
}

/// The longest that any shard of the survivors, and that any shard at all, goes without a writer after `event`.
async fn pauses(seed: u64, event: fn(&Shared, usize)) -> (Duration, Duration) {
    const STEP: Duration = Duration::from_millis(20);
    let (shared, victim) = (world(seed, 0), seed as usize % 3);
    (0..3).for_each(|_| launch(&shared));
    let warm_up = shared.lock().millis(5000..7000);
    sleep(warm_up).await;
    let shares = || shared.lock().replicas.iter().map(|replica| replica.writable(ROLES[0])).collect::<Vec<_>>();
    let before = shares();
    event(&shared, victim);
    let mut paused = (Duration::ZERO, Duration::ZERO);
    for _ in 0..DURATION.as_millis() * 2 / STEP.as_millis() {
        sleep(STEP).await;
        let has_lost =
            before.iter().zip(shares()).enumerate().any(|(at, (then, now))| at != victim && *then & now != *then);
        paused.0 += STEP * u32::from(has_lost);
        paused.1 += STEP * u32::from(shared.lock().check(ROLES[0]) < Shard::COUNT);
    }
    paused
}

#[tokio::test(start_paused = true)]
async fn on_a_healthy_network_each_event_costs_no_more_than_it_should() {
    let second = Duration::from_secs(1);
    for seed in 0..12 {
        let (_, joined) = pauses(seed, |shared, _| launch(shared)).await;
        let left = pauses(seed, |shared, victim| shared.lock().replicas[victim].leave.cancel()).await;
        let killed = pauses(seed, |shared, victim| shared.lock().replicas[victim].task.take().unwrap().abort()).await;
        assert!(joined < second, "seed {seed}: {joined:?}");
        assert!(left.0.is_zero() && left.1 < second, "seed {seed}: {left:?}");
        assert!(killed.0.is_zero() && killed.1 < DURATION + 2 * second, "seed {seed}: {killed:?}");
    }
}
