//! Real processes behind faulty networks, under continuous change, judged by the independent checker.
//!
//! `CHAOS_ROUNDS=200 CHAOS_SEED=7 cargo test --test e2e whatever_goes_wrong` is a long run. The seed fixes the choices, not the timing.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicI64, Ordering},
    },
    time::Duration,
};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{
    checker::{self, Checker},
    eventually,
    objects::*,
    proxy::{Fault, Proxy, Seen},
    world::{Space, World},
};

const REPLICAS: [&str; 3] = ["a", "b", "c"];
const FLAGS: [&str; 3] = ["--lease-duration=3s", "--rate-limiter-max-delay=1s", "--cluster-status-update-frequency=1s"];
const CHANGES_PER_ROUND: usize = 50;
/// The workload's pace, which makes a round outlast a Lease.
const PACE: Duration = Duration::from_millis(80);

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

fn flaky(seed: u64) -> impl FnMut(&Seen) -> Fault {
    let mut random = fastrand::Rng::with_seed(seed);
    move |seen| match (random.u8(..100), seen.method.as_str()) {
        (0..2, _) => Fault::Refuse(500),
        (2, _) if !seen.is_lease() => Fault::Throttle(1),
        (_, "GET") => Fault::None,
        (3..6, _) => Fault::LoseReply,
        (6..10, _) | (10..30, "DELETE") => Fault::LandLate(Duration::from_millis(random.u64(..8000))),
        _ => Fault::None,
    }
}

fn change_something(space: &Space, checker: &Checker, random: &mut fastrand::Rng) {
    let name = format!("app-{}", random.u8(..30));
    let (object, members) = (format!("Deployment/{name}"), labelled("members", ["1", "2", "12"][random.usize(..3)]));
    let before = space.read(&object, "");
    match if before.is_null() { 0 } else { random.u8(..10) } {
        0..2 => {
            if !before.is_null() {
                space.delete(&object);
            }
            space.create(deployment(&name, 1).with(members));
        }
        2 => space.delete(&object),
        3 => checker.note_edit(&before, &space.patch(&object, members)),
        _ => {
            drop(space.patch(&object, spec(json!({"replicas": random.u8(1..50), "minReadySeconds": random.u8(1..50)}))))
        }
    }
}

#[test]
fn members_end_up_matching_the_hub_whatever_goes_wrong() {
    let (rounds, seed) = (setting("CHAOS_ROUNDS", 10), setting("CHAOS_SEED", 1));
    let (world, mut random) = (World::joined(2), fastrand::Rng::with_seed(seed));
    let members = [1, 2].map(|number| Proxy::before_member(&world, number));
    let hubs = REPLICAS.map(|_| Proxy::before_hub(&world));
    let launch = |at: usize| world.launch(REPLICAS[at], &[&FLAGS[..], &[&hubs[at].1]].concat());
    (0..3).for_each(launch);
    let space = world.space();
    checker::policies().into_iter().for_each(|policy| drop(space.create(policy)));
    let checker = Checker::watching(&space);
    let proxies = || members.iter().chain(hubs.iter().map(|(proxy, _)| proxy));

    for round in 0..rounds {
        proxies().for_each(|proxy| proxy.inject(flaky(random.u64(..))));
        let (at, fault) = (random.usize(..3), (round + seed) % 7);
        match fault {
            0 => world.kill(REPLICAS[at]),
            1 => world.stop(REPLICAS[at]),
            2 => world.signal(REPLICAS[at], Signal::STOP),
            3 => hubs[at].0.black_out(),
            4 => hubs[at].0.stall_watches(["deployments", "resourcebindings", "works"][random.usize(..3)]),
            5 => members[at % 2].black_out(),
            _ => proxies().for_each(Proxy::sever_watches),
        }
        for _ in 0..CHANGES_PER_ROUND {
            change_something(&space, &checker, &mut random);
            std::thread::sleep(PACE);
        }
        match fault {
            0 | 1 => launch(at),
            2 => world.signal(REPLICAS[at], Signal::CONT),
            _ => {}
        }
        proxies().for_each(|proxy| (proxy.heal(), drop(proxy.take_log())).0);
        if round % 10 == 9 || round + 1 == rounds {
            eventually("late requests", false, || proxies().any(Proxy::has_late_requests));
            eventually(&format!("seed {seed}, round {round}: the checker's findings"), [""; 0], || checker.findings());
        }
    }
    assert_eq!(REPLICAS.map(|name| world.metric(name, &["passes_total", "panic"])), [0; 3]);
}

#[test]
fn a_crash_after_any_write_of_a_templates_life_is_finished_by_the_next_replica() {
    let world = World::joined(2);
    let (hub, through_proxy) = Proxy::before_hub(&world);
    let proxies = [hub, Proxy::before_member(&world, 1), Proxy::before_member(&world, 2)];
    let flags = [&through_proxy, "--lease-duration=2s"];
    world.start("a", &flags);
    let space = world.space();
    checker::policies().into_iter().for_each(|policy| drop(space.create(policy)));
    let checker = Checker::watching(&space);
    world.settle();

    let (countdown, has_crashed) = (Arc::new(AtomicI64::new(i64::MAX)), Arc::new(AtomicBool::new(false)));
    for proxy in &proxies {
        let (countdown, has_crashed) = (countdown.clone(), has_crashed.clone());
        proxy.inject(move |seen| match seen.is_write().then(|| countdown.fetch_sub(1, Ordering::SeqCst)) {
            Some(1) => {
                let has_crashed = has_crashed.clone();
                Fault::Then(Box::new(move || has_crashed.store(true, Ordering::SeqCst)))
            }
            Some(..1) => Fault::Hang,
            _ => Fault::None,
        });
    }
    for nth in 1.. {
        countdown.store(nth, Ordering::SeqCst);
        let (name, mut crashes) = (format!("app-{nth}"), 0);
        let object = format!("Deployment/{name}");
        let mut converge = || {
            eventually(&format!("crash after write {nth}: the checker's findings"), [""; 0], || {
                if has_crashed.swap(false, Ordering::SeqCst) {
                    world.kill("a");
                    countdown.store(i64::MAX, Ordering::SeqCst);
                    crashes += 1;
                    world.launch("a", &flags);
                }
                checker.findings()
            });
        };
        let created = space.create(deployment(&name, 1).with(labelled("members", "12")));
        converge();
        checker.note_edit(&created, &space.patch(&object, labelled("members", "2").with(spec(json!({"replicas": 2})))));
        converge();
        space.delete(&object);
        converge();
        if crashes == 0 && countdown.load(Ordering::SeqCst) > 0 {
            assert!(nth > 20, "a life has more than {nth} writes");
            break;
        }
        // The fatal write was the life's last, and came just as the checker was satisfied.
        if crashes == 0 {
            eventually("the crash", true, || has_crashed.swap(false, Ordering::SeqCst));
            world.kill("a");
            world.launch("a", &flags);
        }
    }
}

#[test]
fn the_checker_notices_each_kind_of_fault() {
    let world = World::running(2, &["a"], &[]);
    let space = world.space();
    checker::policies().into_iter().for_each(|policy| drop(space.create(policy)));
    let checker = Checker::watching(&space);
    ["missing", "recreated", "stale"]
        .iter()
        .for_each(|name| drop(space.create(deployment(name, 1).with(labelled("members", "1")))));
    checker.expect_nothing_wrong();
    world.kill("a");

    let copy = space.member(1).read("Deployment/recreated", "");
    ["Deployment/missing", "Deployment/recreated"].iter().for_each(|object| space.member(1).delete(object));
    space.member(1).create(copy.with(json!({"metadata": {"uid": Value::Null, "resourceVersion": Value::Null}})));
    space.member(1).patch("Deployment/stale", spec(json!({"replicas": 2})));
    space.member(2).create(deployment("orphaned", 1));
    let expected = [
        "missing: missing in member1",
        "stale: stale in member1",
        "orphaned: orphaned in member2",
        "recreated: recreated in member1",
    ];
    eventually("the findings", expected, || checker.findings());
}
