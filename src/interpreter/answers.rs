//! Runs questions in the background and remembers the answers, so that a slow source holds up no worker.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use dashmap::DashSet;
use parking_lot::Mutex;
use quick_cache::{Weighter, sync::Cache};
use serde_json::Value;
use tokio::{
    sync::Semaphore,
    time::{Instant, timeout},
};

use super::{
    lua,
    question::Question,
    sources::Source,
    webhook::{self, Failure},
};
use crate::{
    api::{common::abridge, json::fingerprint},
    runtime::{client::Client, packed::Packed},
};

/// A pass waits this long for a source that has been prompt, and not at all for one that has not.
const PATIENCE: Duration = Duration::from_millis(500);
const KEEP_ANSWERS: Duration = Duration::from_secs(600);
/// Long enough for the next retry to find it.
const KEEP_FAILURES: Duration = Duration::from_secs(60);
const CACHE_BYTES: u64 = 16 << 20;
const SOURCES: usize = 1000;
const SCRIPTS_AT_ONCE: usize = 2;
const CALLS_AT_ONCE: usize = 32;

#[derive(Clone)]
struct Answer {
    result: Result<Arc<Packed>, String>,
    expires: Instant,
    /// A webhook's failure is told once and then tried again. A script would only fail the same way.
    is_told_once: bool,
}

#[derive(Clone)]
struct Bytes;

impl Weighter<u64, Answer> for Bytes {
    fn weight(&self, _: &u64, answer: &Answer) -> u64 {
        100 + answer.result.as_ref().map_or_else(String::len, |packed| packed.size()) as u64
    }
}

/// The way to one source.
struct Line {
    slots: Arc<Semaphore>,
    is_slow: AtomicBool,
    /// Why its last call did not get through.
    outage: Mutex<Option<String>>,
    connection: webhook::Connection,
}

struct Shared {
    hub: Option<Client>,
    known: Cache<u64, Answer, Bytes>,
    asked: DashSet<u64>,
}

pub struct Answers {
    shared: Arc<Shared>,
    lines: Cache<u64, Arc<Line>>,
}

impl Answers {
    pub fn new(hub: Option<Client>) -> Self {
        let known = Cache::with_weighter(10_000, CACHE_BYTES, Bytes);
        Self { shared: Arc::new(Shared { hub, known, asked: DashSet::new() }), lines: Cache::new(SOURCES) }
    }

    /// None if the answer has yet to come.
    pub async fn get(&self, source: Source, question: Question) -> Option<Result<Value, String>> {
        let id = source.id(question.operation);
        let key = fingerprint(&(id, &question));
        if let Some(answer) = self.shared.known.get(&key).filter(|answer| answer.expires > Instant::now()) {
            return Some(self.shared.tell(key, answer));
        }
        let slots = if matches!(source, Source::Script(_)) { SCRIPTS_AT_ONCE } else { CALLS_AT_ONCE };
        let open = || {
            let (is_slow, outage, connection) = Default::default();
            Ok::<_, ()>(Arc::new(Line { slots: Arc::new(Semaphore::new(slots)), is_slow, outage, connection }))
        };
        let line = self.lines.get_or_insert_with(&id, open).ok()?;
        let patience = if line.is_slow.load(Relaxed) { Duration::ZERO } else { PATIENCE };
        let answered = async {
            let slot = line.slots.clone().acquire_owned().await.ok()?;
            let (shared, line) = (self.shared.clone(), line.clone());
            let is_first = shared.asked.insert(key);
            let work = async move { (shared.work_out(key, &line, source, question).await, drop(slot)).0 };
            is_first.then(|| tokio::spawn(work))?.await.ok()
        };
        match timeout(patience, answered).await {
            Ok(Some(answer)) => Some(self.shared.tell(key, answer)),
            _ => {
                line.is_slow.fetch_or(!patience.is_zero(), Relaxed);
                line.outage.lock().clone().map(Err)
            }
        }
    }
}

impl Shared {
    async fn work_out(&self, key: u64, line: &Line, source: Source, question: Question) -> Answer {
        let began = Instant::now();
        let result = match &source {
            Source::Script(customization) => {
                let script =
                    question.operation.script(&customization.spec.customizations).1.cloned().unwrap_or_default();
                let ran = tokio::task::spawn_blocking(move || lua::run(&script.lua_script, &question)).await;
                ran.unwrap_or_else(|_| Err("the script could not be run".into()))
            }
            Source::Webhook(hook) => {
                let reply = line.connection.ask(self.hub.as_ref(), &hook.webhook, &question).await;
                *line.outage.lock() = if let Err(Failure::Down(why)) = &reply { Some(why.clone()) } else { None };
                reply.map_err(|(Failure::Down(why) | Failure::Refused(why))| why)
            }
        };
        line.is_slow.store(began.elapsed() >= PATIENCE, Relaxed);
        let answer = Answer {
            expires: Instant::now() + if result.is_ok() { KEEP_ANSWERS } else { KEEP_FAILURES },
            is_told_once: result.is_err() && matches!(source, Source::Webhook(_)),
            result: result.map(|value| Arc::new(Packed::new(&value))).map_err(|why| abridge(&why)),
        };
        self.known.insert(key, answer.clone());
        self.asked.remove(&key);
        answer
    }

    fn tell(&self, key: u64, answer: Answer) -> Result<Value, String> {
        if answer.is_told_once {
            self.known.remove(&key);
        }
        answer.result.map(|packed| packed.unpack())
    }
}
