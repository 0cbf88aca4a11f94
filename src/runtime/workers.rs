//! Worker actors. Each owns the queue of some shards and the state of their keys, and keeps many keys in flight.

use std::{
    collections::HashMap,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use actix::{Actor, ActorFutureExt, AsyncContext, Context, Handler, Message, Recipient, SpawnHandle, WrapFuture};
use futures::{FutureExt, future::BoxFuture};
use governor::DefaultDirectRateLimiter;
use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;
use tokio::{task::JoinError, time::Instant};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::{
    actors::{Actors, Pulse},
    client::Rate,
    error::Result,
    metrics::Metrics,
    queue::{Backoff, Job, Key, Lane, Outcome, Queue, give_back_room},
    shard::Shard,
    trace::{self, Arrival},
};

/// A worker for every this many passes in flight, so that small limits are not split into slivers.
const PASSES_PER_WORKER: usize = 16;

/// With fewer slots, a few slow passes would hold up all of a worker's keys.
const FEWEST_SLOTS: usize = 4;

/// The replay may fill one slot in this many, so that it leaves the servers some room for live changes.
const SLOTS_PER_REPLAY: usize = 8;

/// What a pass that did not fail asks for: when to look again, if it wants to.
pub type Revisit = Option<Duration>;

#[derive(Clone, Copy, Debug)]
pub struct RetryLimits {
    pub backoff: Backoff,
    pub rate: Rate,
}

type Pass<K, S> = Arc<dyn Fn(Job<K>, &mut Option<S>) -> BoxFuture<'_, Result<Revisit>> + Send + Sync>;

struct Inbox<K: Key> {
    queue: Mutex<Queue<K>>,
    arrivals: Mutex<HashMap<K, Arrival>>,
    worker: OnceLock<Recipient<Wake>>,
    /// Mailboxes have no bound, so at most one wake-up is ever in one.
    woken: AtomicBool,
}

/// Takes keys from the moment it is made, and runs them once it is started.
#[derive(Clone)]
pub struct Workers<K: Key> {
    name: &'static str,
    concurrency: usize,
    shard: fn(&K) -> Shard,
    inboxes: Vec<Arc<Inbox<K>>>,
}

impl<K: Key> Workers<K> {
    pub fn new(name: &'static str, concurrency: usize, shard: fn(&K) -> Shard) -> Self {
        Self::for_threads(1, name, concurrency, shard)
    }

    /// With a worker for each thread, as far as `concurrency` goes round.
    pub fn for_threads(threads: usize, name: &'static str, concurrency: usize, shard: fn(&K) -> Shard) -> Self {
        let inbox = |_| {
            Arc::new(Inbox {
                queue: Mutex::default(),
                arrivals: Mutex::default(),
                worker: OnceLock::new(),
                woken: false.into(),
            })
        };
        let threads = threads.min(concurrency / FEWEST_SLOTS).max(1);
        let count = concurrency.div_ceil(PASSES_PER_WORKER).next_multiple_of(threads).clamp(1, Shard::COUNT);
        Self { name, concurrency, shard, inboxes: (0..count).map(inbox).collect() }
    }

    pub fn add(&self, key: K, lane: Lane) {
        let inbox = &self.inboxes[(self.shard)(&key).index() % self.inboxes.len()];
        inbox.arrivals.lock().entry(key.clone()).or_insert_with(Arrival::now);
        inbox.queue.lock().add(key, lane);
        if let Some(worker) = inbox.worker.get()
            && !inbox.woken.swap(true, Ordering::SeqCst)
        {
            worker.do_send(Wake);
        }
    }

    pub fn start<F: Future<Output = Result<Revisit>> + Send + 'static>(
        &self,
        actors: &Actors,
        limits: RetryLimits,
        pass: impl Fn(Job<K>) -> F + Send + Sync + 'static,
    ) {
        self.start_with_state::<()>(actors, limits, move |job, _| pass(job).boxed());
    }

    /// A worker lends each pass what the key's last pass left, and keeps what this one leaves. A panic leaves nothing.
    pub fn start_with_state<S: Send + Unpin + 'static>(
        &self,
        actors: &Actors,
        limits: RetryLimits,
        pass: impl Fn(Job<K>, &mut Option<S>) -> BoxFuture<'_, Result<Revisit>> + Send + Sync + 'static,
    ) {
        let pass: Pass<K, S> = Arc::new(pass);
        let retries = Arc::new(limits.rate.limiter());
        actors.metrics.add_queue(self.name);
        for (index, inbox) in self.inboxes.iter().enumerate() {
            let (name, shared, pass, retries) = (self.name, inbox.clone(), pass.clone(), retries.clone());
            let (free, metrics) = ((self.concurrency + index) / self.inboxes.len(), actors.metrics.clone());
            let backoff = limits.backoff;
            let worker = actors.on_thread(index).start(format!("worker for {name}"), move |pulse| Worker {
                _pulse: pulse,
                name,
                inbox: shared,
                pass,
                states: HashMap::new(),
                free,
                free_for_replay: free.div_ceil(SLOTS_PER_REPLAY),
                backoff,
                retries,
                depth: (metrics.queue_depth.of([name]), 0),
                metrics,
                timer: None,
            });
            inbox.worker.get_or_init(|| worker.recipient()).do_send(Wake);
        }
    }
}

async fn measured<K: Key, S>(
    queue: &'static str,
    pass: Pass<K, S>,
    job: Job<K>,
    mut state: Option<S>,
    arrival: Option<Arrival>,
    metrics: Arc<Metrics>,
) -> (Result<Revisit>, Option<S>) {
    let (began, failures) = (Instant::now(), job.failures);
    arrival.iter().for_each(|arrival| metrics.queue_wait.observe([queue], arrival.waited(), None));
    metrics.retries.of([queue]).inc_by((failures > 0).into());
    let key = if trace::is_on() { job.key.to_string() } else { String::new() };
    let (result, trace_id) = trace::pass(queue, key, arrival, pass(job, &mut state)).await;
    match &result {
        Err(error) if error.is_race() => tracing::trace!(%error, "a pass starts over"),
        Err(error) if failures >= 4 && failures.is_power_of_two() => {
            tracing::warn!(%error, failures, "a pass keeps failing; still trying")
        }
        Err(error) => tracing::debug!(%error, "a pass failed"),
        Ok(_) => {}
    }
    metrics.pass_time.observe([queue], began.elapsed(), trace_id);
    (result, state)
}

struct Wake;

impl Message for Wake {
    type Result = ();
}

struct Worker<K: Key, S> {
    _pulse: Pulse,
    name: &'static str,
    inbox: Arc<Inbox<K>>,
    pass: Pass<K, S>,
    states: HashMap<K, S>,
    free: usize,
    free_for_replay: usize,
    backoff: Backoff,
    retries: Arc<DefaultDirectRateLimiter>,
    metrics: Arc<Metrics>,
    /// One timer serves every delayed key.
    timer: Option<(Instant, SpawnHandle)>,
    /// The gauge that all workers of this name add to, and our part of it.
    depth: (Gauge, i64),
}

impl<K: Key, S> Drop for Worker<K, S> {
    fn drop(&mut self) {
        self.depth.0.dec_by(self.depth.1);
    }
}

impl<K: Key, S: Send + Unpin + 'static> Actor for Worker<K, S> {
    type Context = Context<Self>;
}

impl<K: Key, S: Send + Unpin + 'static> Handler<Wake> for Worker<K, S> {
    type Result = ();

    fn handle(&mut self, _: Wake, context: &mut Context<Self>) {
        self.inbox.woken.store(false, Ordering::SeqCst);
        self.dispatch(context);
    }
}

impl<K: Key, S: Send + Unpin + 'static> Worker<K, S> {
    fn dispatch(&mut self, context: &mut Context<Self>) {
        let depth = self.inbox.queue.lock().depth() as i64;
        self.depth.0.inc_by(depth - std::mem::replace(&mut self.depth.1, depth));
        while self.free > 0 {
            let Some(job) = self.inbox.queue.lock().take(Instant::now(), self.free_for_replay > 0) else {
                give_back_room(&mut self.inbox.arrivals.lock());
                give_back_room(&mut self.states);
                return self.set_timer(context);
            };
            let replays = usize::from(job.lane == Lane::Replay);
            self.free -= 1;
            self.free_for_replay -= replays;
            let key = job.key.clone();
            let (failures, arrival) = (job.failures, self.inbox.arrivals.lock().remove(&key));
            // The span is at every level, so that a warning carries its fields whatever else is logged.
            let span = tracing::error_span!("pass", queue = self.name, %key, trace_id = tracing::field::Empty);
            let state = self.states.remove(&key);
            let run = measured(self.name, self.pass.clone(), job, state, arrival, self.metrics.clone());
            // A task of its own contains a panic, and ends with the worker.
            let task = AbortOnDropHandle::new(tokio::spawn(run.instrument(span)));
            context.spawn(task.into_actor(self).map(move |result, worker, context| {
                worker.free += 1;
                worker.free_for_replay += replays;
                let result = result.map(|(result, state)| {
                    worker.states.extend(state.map(|state| (key.clone(), state)));
                    result
                });
                let outcome = worker.judge(&key, failures, result);
                worker.requeue(key, outcome, context);
            }));
        }
    }

    /// A retry is due when its backoff has passed and the bucket has a token. It holds no slot meanwhile.
    fn requeue(&mut self, key: K, outcome: Outcome, context: &mut Context<Self>) {
        let outcome = match outcome {
            Outcome::Failed(delay) if self.retries.check().is_err() => {
                let retries = self.retries.clone();
                let token = async move { retries.until_ready().await };
                context.spawn(token.into_actor(self).map(move |(), worker, context| {
                    worker.inbox.queue.lock().finish(key, Outcome::Failed(delay), Instant::now());
                    worker.dispatch(context);
                }));
                return self.dispatch(context);
            }
            outcome => outcome,
        };
        self.inbox.queue.lock().finish(key, outcome, Instant::now());
        self.dispatch(context);
    }

    fn judge(&self, key: &K, failures: u32, result: Result<Result<Revisit>, JoinError>) -> Outcome {
        let label = match result {
            Ok(Ok(revisit)) => {
                self.metrics.passes.of([self.name, "done"]).inc();
                return revisit.map_or(Outcome::Done, Outcome::Again);
            }
            Ok(Err(error)) if error.is_race() => "conflict",
            Ok(Err(_)) => "error",
            Err(_) => {
                tracing::error!(queue = self.name, %key, "a pass panicked; it will be tried again");
                "panic"
            }
        };
        self.metrics.passes.of([self.name, label]).inc();
        Outcome::Failed(self.backoff.delay(failures.saturating_add(1)))
    }

    fn set_timer(&mut self, context: &mut Context<Self>) {
        let Some(due) = self.inbox.queue.lock().next_due() else { return };
        if self.timer.is_some_and(|(set_for, _)| set_for <= due) {
            return;
        }
        let handle = context.run_later(due.saturating_duration_since(Instant::now()), |worker, context| {
            worker.timer = None;
            worker.dispatch(context);
        });
        if let Some((_, later)) = self.timer.replace((due, handle)) {
            context.cancel_future(later);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::num::NonZeroU32;

    use tokio::sync::{Semaphore, mpsc};

    use super::*;
    use crate::{api::object::Name, runtime::error::Error};

    fn limits(per_second: f64) -> RetryLimits {
        let backoff = Backoff { base: Duration::from_millis(1), max: Duration::from_millis(1) };
        RetryLimits { backoff, rate: Rate { per_second, burst: NonZeroU32::MIN } }
    }

    fn workers(concurrency: usize) -> Workers<Name> {
        Workers::new("test", concurrency, |name| Shard::of(&name.name))
    }

    #[test]
    fn a_panic_is_contained_counted_and_retried() {
        actix::System::new().block_on(async {
            let (actors, workers) = (Actors::new(), workers(1));
            let (done, mut finished) = mpsc::unbounded_channel();
            workers.add(Name::global("a"), Lane::Live);
            workers.start(&actors, limits(1000.0), move |job| {
                assert!(job.failures == 2, "on purpose");
                done.send(()).unwrap();
                async { Ok(None) }
            });
            finished.recv().await.unwrap();
            assert!(actors.metrics.render().contains(r#"fairlead_passes_total{queue="test",result="panic"} 2"#));
            assert!(actors.deaths().borrow().is_empty());
        });
    }

    #[test]
    fn each_thread_has_a_worker_which_keeps_the_state_of_its_keys() {
        actix::System::new().block_on(async {
            let actors = Actors::with_threads(3);
            let workers = Workers::for_threads(3, "test", 12, |name: &Name| Shard::of(&name.name));
            let (done, mut finished) = mpsc::unbounded_channel();
            (0..60).for_each(|index| workers.add(Name::global(index.to_string()), Lane::Live));
            workers.start_with_state(&actors, limits(1000.0), move |job, seen: &mut Option<Vec<_>>| {
                seen.get_or_insert_default().push((job.key, std::thread::current().id()));
                seen.take_if(|seen| seen.len() == 3).into_iter().for_each(|seen| done.send(seen).unwrap());
                Box::pin(async { Ok(seen.is_some().then_some(Duration::ZERO)) })
            });
            let mut threads = std::collections::HashSet::new();
            for _ in 0..60 {
                let seen = finished.recv().await.unwrap();
                assert!(seen.iter().all(|pass| *pass == seen[0]), "{seen:?}");
                threads.insert(seen[0].1);
            }
            assert_eq!(threads.len(), 3);
        });
    }

    #[test]
    fn as_many_passes_run_at_once_as_were_asked_for() {
        actix::System::new().block_on(async {
            tokio::time::pause();
            let (actors, workers, running) = (Actors::new(), workers(35), Arc::new(Semaphore::new(0)));
            (0..500).for_each(|index| workers.add(Name::global(index.to_string()), Lane::Live));
            let counter = running.clone();
            workers.start(&actors, limits(1000.0), move |_| {
                counter.add_permits(1);
                std::future::pending()
            });
            // A paused clock moves only when nothing else can run.
            tokio::time::sleep(Duration::from_secs(1)).await;
            assert_eq!(running.available_permits(), 35);
        });
    }

    #[test]
    fn a_replay_leaves_slots_for_live_changes() {
        actix::System::new().block_on(async {
            tokio::time::pause();
            let (actors, workers, lanes) = (Actors::new(), workers(16), Arc::new(Mutex::new(Vec::new())));
            (0..100).for_each(|index| workers.add(Name::global(index.to_string()), Lane::Replay));
            let log = lanes.clone();
            workers.start(&actors, limits(1000.0), move |job| {
                log.lock().push(job.lane);
                std::future::pending()
            });
            tokio::time::sleep(Duration::from_secs(1)).await;
            workers.add(Name::global("new"), Lane::Live);
            tokio::time::sleep(Duration::from_secs(1)).await;
            assert_eq!(*lanes.lock(), [Lane::Replay, Lane::Replay, Lane::Live]);
        });
    }

    #[test]
    fn an_empty_bucket_holds_back_retries_but_not_new_keys() {
        actix::System::new().block_on(async {
            tokio::time::pause();
            let (actors, workers, passes) = (Actors::new(), workers(1), Arc::new(Mutex::new(String::new())));
            let log = passes.clone();
            workers.start(&actors, limits(0.001), move |job| {
                *log.lock() += &job.key.name;
                async { Err(Error::Stale) }
            });
            for name in ["a", "b"] {
                workers.add(Name::global(name), Lane::Live);
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
            assert_eq!(*passes.lock(), "aab");
        });
    }
}
