//! Measures what a join, a SIGTERM, a kill -9 and a restart cost: `cargo bench --bench handover`.
//!
//! While each happens, a few templates are edited all the time, and every edit is timed until both members have it.
//! `TEMPLATES` sets how many templates the fleet holds.

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/e2e/harness/mod.rs"]
mod harness;

use std::{
    collections::{BTreeMap, HashMap},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    thread::{scope, sleep, spawn},
    time::{Duration, Instant},
};

use harness::{
    eventually,
    objects::*,
    world::{Space, World},
};
use parking_lot::Mutex;
use rustix::process::Signal;
use serde_json::json;

const PROBES: u64 = 12;
/// Above the default of the field that carries it.
const FIRST_SERIAL: u64 = 100;
const PACE: Duration = Duration::from_millis(50);
const WINDOW: Duration = Duration::from_secs(14);

/// By member and probe: each serial number that arrived, and when.
type Arrivals = Arc<Mutex<HashMap<(usize, String), BTreeMap<u64, Instant>>>>;

struct Bench<'a> {
    world: &'a World,
    space: &'a Space<'a>,
    arrivals: Arrivals,
    serial: AtomicU64,
}

impl Bench<'_> {
    /// Prints the delays of the edits made during `event`.
    fn measure(&self, what: &str, event: impl FnOnce()) {
        self.world.settle();
        let done = AtomicBool::new(false);
        let edits = scope(|threads| {
            let editor = threads.spawn(|| {
                let mut edits = Vec::new();
                while !done.load(Ordering::Relaxed) {
                    let serial = self.serial.fetch_add(1, Ordering::Relaxed);
                    edits.push((format!("app-{}", serial % PROBES), serial, Instant::now()));
                    self.space.patch(
                        &format!("Deployment/app-{}", serial % PROBES),
                        spec(json!({"revisionHistoryLimit": serial})),
                    );
                    sleep(PACE);
                }
                edits
            });
            let began = Instant::now();
            sleep(Duration::from_secs(1));
            event();
            sleep(WINDOW.saturating_sub(began.elapsed()));
            done.store(true, Ordering::Relaxed);
            editor.join().unwrap()
        });
        let delay = |(name, serial, sent): &(String, u64, Instant)| {
            let arrivals = self.arrivals.lock();
            let arrival = |member| Some(*arrivals.get(&(member, name.clone()))?.range(serial..).next()?.1);
            Some(arrival(1)?.max(arrival(2)?) - *sent)
        };
        eventually("the last edits", true, || edits.iter().all(|edit| delay(edit).is_some()));
        let mut delays: Vec<_> = edits.iter().filter_map(delay).collect();
        delays.sort();
        let worst_of = |probe| edits.iter().filter(|edit| edit.1 % PROBES == probe).filter_map(delay).max().unwrap();
        let luckiest = (0..PROBES).map(worst_of).min().unwrap();
        let millis = [delays[delays.len() / 2], delays[delays.len() - 1], luckiest].map(|delay| delay.as_millis());
        println!("| {what} | {} | {} | {} |", millis[0], millis[1], millis[2]);
    }

    /// A replica that does, or does not, apply to some member.
    fn find(&self, names: &[&'static str], applies: bool) -> &'static str {
        let status = self.world.status();
        let clusters = status["clusters"].as_array().unwrap();
        let serves = |name: &str| clusters.iter().any(|c| c["applier"] == self.world.replica_in(&status, name)["name"]);
        names.iter().find(|name| serves(name) == applies).unwrap()
    }
}

fn main() {
    let templates: u64 = std::env::var("TEMPLATES").map_or(2000, |text| text.parse().unwrap());
    let names = ["a", "b", "c"];
    let world = World::running(2, &names, &[]);
    let space = world.space();
    space.create(policy("p", "Deployment", &[]));
    for index in 0..templates {
        space.create(deployment(&format!("app-{index}"), 2));
        if index % 500 == 499 {
            world.settle();
            eprintln!("{} templates propagated", index + 1);
        }
    }
    let arrivals = Arrivals::default();
    for (member, api) in (1..).zip(&space.members) {
        let (changes, arrivals) = (api.watch("Deployment"), arrivals.clone());
        spawn(move || {
            for copy in changes.map(|mut change| change["object"].take()) {
                if let (Some(name), Some(serial)) =
                    (copy["metadata"]["name"].as_str(), copy["spec"]["revisionHistoryLimit"].as_u64())
                {
                    arrivals
                        .lock()
                        .entry((member, name.into()))
                        .or_default()
                        .entry(serial)
                        .or_insert_with(Instant::now);
                }
            }
        });
    }
    let bench = Bench { world: &world, space: &space, arrivals, serial: AtomicU64::new(FIRST_SERIAL) };

    println!(
        "| event, with {templates} templates | median, ms | worst, ms | worst of the least affected template, ms |"
    );
    println!("|---|---|---|---|");
    bench.measure("none", || {});
    for (applies, which) in [(false, "that serves no member"), (true, "that serves a member")] {
        let name = bench.find(&names, applies);
        bench.measure(&format!("SIGTERM to a replica {which}"), || world.stop(name));
        bench.measure("a third replica joins", || world.launch(name, &[]));
        let name = bench.find(&names, applies);
        bench.measure(&format!("kill -9 of a replica {which}"), || world.kill(name));
        world.start(name, &[]);
    }
    world.settle();
    let status = world.status();
    let leader = names.into_iter().find(|name| world.replica_in(&status, name)["name"] == status["leader"]).unwrap();
    bench.measure("kill -9 of the leader", || world.kill(leader));
    world.start(leader, &[]);

    world.settle();
    let total = || world.writes().iter().flat_map(BTreeMap::values).sum::<u64>();
    let before = total();
    for signal in [Signal::TERM, Signal::KILL] {
        names.iter().for_each(|name| world.signal(name, signal));
        sleep(Duration::from_secs(1));
        names.iter().for_each(|name| world.launch(name, &[]));
        names.iter().for_each(|name| world.expect_ready(name, true));
        sleep(WINDOW);
        world.settle();
    }
    println!("\nWrites to the hub and the members after restarting all replicas twice: {}", total() - before);

    names.iter().for_each(|name| world.stop(name));
    let began = Instant::now();
    world.launch("a", &[]);
    space.create(deployment("newcomer", 2));
    space.expect_replicas("newcomer", json!([2, 2]));
    let arrived = began.elapsed();
    world.settle();
    println!(
        "After a cold start, a new object arrived in {arrived:.1?}, and the replay ended in {:.1?}",
        began.elapsed()
    );
}
