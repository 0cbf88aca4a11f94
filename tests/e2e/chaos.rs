//! Real processes behind faulty networks, under continuous change, judged by the independent checker.
//!
//! `CHAOS_ROUNDS=200 CHAOS_SEED=7 cargo test --test e2e whatever_goes_wrong` is a long run. The seed fixes the choices, not the timing.

use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicI64, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{
    checker::{self, Checker},
    eventually,
    objects::*,
    proxy::{Fault, Proxy, Seen},
    timeline::{self, Timeline},
    world::{Space, World},
};

const REPLICAS: [&str; 3] = ["a", "b", "c"];
const FLAGS: [&str; 3] = ["--lease-duration=3s", "--rate-limiter-max-delay=1s", "--cluster-status-update-frequency=1s"];
const CHANGES_PER_ROUND: usize = 50;
/// The workload's pace, which makes a round outlast a Lease.
const PACE: Duration = Duration::from_millis(80);

/// Several replicas with short Leases take all of a small machine. Two such tests at once starve each other's renewals.
static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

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

/// Three replicas, each of which reaches the hub and the members through networks that can fail.
struct Storm<'a> {
    world: &'a World,
    members: Vec<Proxy>,
    hubs: [(Proxy, String); 3],
    seed: u64,
}

impl<'a> Storm<'a> {
    fn over(world: &'a World) -> Self {
        let members = (1..=world.members.len()).map(|number| Proxy::before_member(world, number)).collect();
        let hubs = REPLICAS.map(|_| Proxy::before_hub(world));
        let storm = Self { world, members, hubs, seed: setting("CHAOS_SEED", 1) };
        (0..3).for_each(|at| storm.launch(at));
        storm
    }

    fn launch(&self, at: usize) {
        self.world.launch(REPLICAS[at], &[&FLAGS[..], &[&self.hubs[at].1]].concat());
    }

    fn proxies(&self) -> impl Iterator<Item = &Proxy> {
        self.members.iter().chain(self.hubs.iter().map(|(proxy, _)| proxy))
    }

    /// Each round has one fault of its own, beside the flaky networks. `findings` must come to be empty now and then.
    fn rage(&self, rounds: u64, mut change: impl FnMut(&mut fastrand::Rng), findings: impl Fn() -> Vec<String>) {
        let (world, seed, mut random) = (self.world, self.seed, fastrand::Rng::with_seed(self.seed));
        for round in 0..rounds {
            self.proxies().for_each(|proxy| proxy.inject(flaky(random.u64(..))));
            let (at, fault) = (random.usize(..3), (round + seed) % 7);
            match fault {
                0 => world.kill(REPLICAS[at]),
                1 => world.stop(REPLICAS[at]),
                2 => world.signal(REPLICAS[at], Signal::STOP),
                3 => self.hubs[at].0.black_out(),
                4 => self.hubs[at].0.stall_watches(["deployments", "resourcebindings", "works"][random.usize(..3)]),
                5 => self.members[at % 2].black_out(),
                _ => self.proxies().for_each(Proxy::sever_watches),
            }
            for _ in 0..CHANGES_PER_ROUND {
                change(&mut random);
                std::thread::sleep(PACE);
            }
            match fault {
                0 | 1 => self.launch(at),
                2 => world.signal(REPLICAS[at], Signal::CONT),
                _ => {}
            }
            self.proxies().for_each(|proxy| (proxy.heal(), drop(proxy.take_log())).0);
            if round % 10 == 9 || round + 1 == rounds {
                eventually("late requests", false, || self.proxies().any(Proxy::has_late_requests));
                eventually(&format!("seed {seed}, round {round}: the checker's findings"), [""; 0], &findings);
            }
        }
        for series in [&["passes_total", "panic"][..], &["writes_withheld"]] {
            assert_eq!(REPLICAS.map(|name| world.metric(name, series)), [0; 3], "{series:?}");
        }
    }
}

#[test]
fn members_end_up_matching_the_hub_whatever_goes_wrong() {
    let _turn = ONE_AT_A_TIME.lock();
    let world = World::joined(2);
    let (storm, space) = (Storm::over(&world), world.space());
    checker::policies().into_iter().for_each(|policy| drop(space.create(policy)));
    let checker = Checker::watching(&space);
    storm.rage(setting("CHAOS_ROUNDS", 10), |random| change_something(&space, &checker, random), || checker.findings());
}

#[test]
fn members_end_up_matching_the_hub_while_replicas_go_from_one_to_four_and_back() {
    let _turn = ONE_AT_A_TIME.lock();
    let world = World::joined(2);
    let (names, mut random) = (["a", "b", "c", "d"], fastrand::Rng::with_seed(setting("CHAOS_SEED", 1)));
    let (members, hubs) = ([1, 2].map(|at| Proxy::before_member(&world, at)), names.map(|_| Proxy::before_hub(&world)));
    let proxies = || members.iter().chain(hubs.iter().map(|(proxy, _)| proxy));
    let launch = |at: usize| world.launch(names[at], &[&FLAGS[..], &[&hubs[at].1]].concat());
    launch(0);
    let space = world.space();
    checker::policies().into_iter().for_each(|policy| drop(space.create(policy)));
    let checker = Checker::watching(&space);
    for step in 0..7 {
        proxies().for_each(|proxy| proxy.inject(flaky(random.u64(..))));
        match step {
            0 => {}
            1..=3 => launch(step),
            5 => world.kill(names[step - 4]),
            _ => world.stop(names[step - 4]),
        }
        for _ in 0..CHANGES_PER_ROUND {
            change_something(&space, &checker, &mut random);
            std::thread::sleep(PACE);
        }
        proxies().for_each(Proxy::heal);
        if let 3 | 6 = step {
            eventually("late requests", false, || proxies().any(Proxy::has_late_requests));
            checker.expect_nothing_wrong();
            for name in &names[step - 3..] {
                eventually(&format!("{name} has shards"), true, || world.metric(name, &["shards_held", "engine"]) > 0);
                assert_eq!(
                    world.metric(name, &["passes_total", "panic"]) + world.metric(name, &["writes_withheld"]),
                    0
                );
            }
        }
    }
}

const APPS: u8 = 8;

/// Divided among one member or both.
fn any_division(random: &mut fastrand::Rng) -> Value {
    let members = [&[1][..], &[2], &[1, 2], &[1, 2]][random.usize(..4)];
    placed_on(members).with(weighted(&members.iter().map(|member| (*member, random.u32(1..4))).collect::<Vec<_>>()))
}

/// A workload is scaled at most once, since a scale-down may rightly take the ready replicas of one that is growing.
fn move_something(space: &Space, scaled: &mut BTreeSet<String>, random: &mut fastrand::Rng) {
    let name = format!("app-{}", random.u8(..APPS));
    let (template, binding) = (format!("Deployment/{name}"), format!("ResourceBinding/{name}-deployment"));
    match random.u8(..30) {
        0..4 => drop(space.patch(&format!("PropagationPolicy/{name}"), any_division(random))),
        4..6 => drop(space.patch(&template, mounting(&format!("settings-{}", random.u8(..APPS))))),
        6 if scaled.insert(name.clone()) => drop(space.patch(&template, spec(json!({"replicas": random.u8(1..6)})))),
        7 => {
            let tag = json!([{"component": "Tag", "operator": "replace", "value": random.u8(..).to_string()}]);
            let rule = json!({"targetCluster": {"clusterNames": ["member2"]}, "overriders": {"imageOverrider": tag}});
            space.patch(&format!("OverridePolicy/{name}"), spec(json!({"overrideRules": [rule]})));
        }
        8 => {
            drop(space.try_patch(&binding, spec(json!({"rescheduleTriggeredAt": jiff::Timestamp::now().to_string()}))))
        }
        9 => drop(space.call("DELETE", &space.path(&binding), &Value::Null)),
        _ => {}
    }
}

/// What differs between the members and the hub's templates, policies and overrides.
fn differences(space: &Space) -> Vec<String> {
    let (mut found, mut mounted) = (Vec::new(), [BTreeSet::new(), BTreeSet::new()]);
    for template in space.list("Deployment") {
        let (name, pods) = (template["metadata"]["name"].as_str().unwrap(), &template["spec"]["template"]["spec"]);
        let allowed = space.read(&format!("PropagationPolicy/{name}"), "/spec/placement/clusterAffinity/clusterNames");
        let tag =
            space.read(&format!("OverridePolicy/{name}"), "/spec/overrideRules/0/overriders/imageOverrider/0/value");
        let mut total = 0;
        for (at, member) in space.members.iter().enumerate() {
            let Some(copy) = Some(member.read(&format!("Deployment/{name}"), "")).filter(Value::is_object) else {
                continue;
            };
            let mut wanted = pods.clone();
            wanted["containers"][0]["image"] =
                format!("registry.example/app:{}", tag.as_str().filter(|_| at == 1).unwrap_or("1")).into();
            let is_ready = ["replicas", "updatedReplicas", "readyReplicas"]
                .iter()
                .all(|it| copy["status"][it] == copy["spec"]["replicas"]);
            let is_allowed = allowed.as_array().unwrap().contains(&json!(member.name));
            if copy["spec"]["template"]["spec"] != wanted || !is_ready || !is_allowed {
                found.push(format!("{name} in {}", member.name));
            }
            total += copy["spec"]["replicas"].as_i64().unwrap();
            mounted[at].insert(pods["volumes"][0]["configMap"]["name"].to_string());
        }
        found.extend((template["spec"]["replicas"] != total).then(|| format!("{name} has {total} replicas")));
    }
    for (member, mounted) in space.members.iter().zip(mounted) {
        let names = member.list("ConfigMap").into_iter().map(|config_map| config_map["metadata"]["name"].to_string());
        let present: BTreeSet<_> = names.filter(|name| name.contains("settings")).collect();
        found.extend(present.symmetric_difference(&mounted).map(|name| format!("ConfigMap {name} in {}", member.name)));
    }
    found
}

#[test]
fn nothing_that_serves_is_taken_away_early_whatever_goes_wrong() {
    let _turn = ONE_AT_A_TIME.lock();
    let world = World::with_pods(2);
    let (storm, space) = (Storm::over(&world), world.space());
    let (timeline, mut random) = (Timeline::recording(&space), fastrand::Rng::with_seed(storm.seed));
    for index in 0..APPS {
        let (name, settings) = (format!("app-{index}"), format!("settings-{index}"));
        let template = format!("Deployment/{name}");
        space.create(config_map(&settings, "hub"));
        space.create(object("OverridePolicy", &name).with(selecting(&[selector(&template)])));
        space.create(
            policy(&name, &template, &[]).with(any_division(&mut random)).with(spec(json!({"propagateDeps": true}))),
        );
        // So that any dip is Fairlead's doing, and not a rollout's.
        let surging = spec(json!({"strategy": {"rollingUpdate": {"maxUnavailable": 0, "maxSurge": "100%"}}}));
        space.create(deployment(&name, 3).with(mounting(&settings)).with(surging));
    }
    eventually("the first rollout", [""; 0], || differences(&space));
    let mut scaled = BTreeSet::new();
    storm.rage(
        setting("CHAOS_ROUNDS", 7),
        |random| move_something(&space, &mut scaled, random),
        || differences(&space),
    );

    let changes = timeline.changes();
    let removals =
        |kind: &str| changes.iter().filter(|(_, it)| it["type"] == "DELETED" && it["object"]["kind"] == kind).count();
    println!(
        "{} changes; {} copies and {} ConfigMaps removed",
        changes.len(),
        removals("Deployment"),
        removals("ConfigMap")
    );
    assert_eq!(timeline::harm(&changes), [""; 0], "seed {}", storm.seed);
    assert!(removals("Deployment") > 0 && removals("ConfigMap") > 0, "nothing moved");
}

#[test]
fn the_timeline_notices_a_dip_and_an_early_removal() {
    let ready = |count: u32| {
        deployment("web", count).with(mounting("settings")).with(json!({"status": {"readyReplicas": count}}))
    };
    let pod = object("Pod", "web-1").with(labelled("app", "web")).with(mounting("old")["spec"]["template"].clone());
    let (put, delete) = (
        |at, it| (at, json!({"type": "MODIFIED", "object": it})),
        |at, it| (at, json!({"type": "DELETED", "object": it})),
    );
    for (then, expected) in [
        (vec![put(2, ready(2)), delete(1, ready(2)), delete(1, config_map("settings", ""))], vec![]),
        (vec![put(0, ready(1)), put(1, ready(1))], vec![]),
        (vec![put(1, ready(1)), put(2, ready(1))], vec!["dip: web had 1 of 2"]),
        (vec![put(2, deployment("web", 2)), delete(1, ready(2))], vec!["dip: web had 0 of 2"]),
        (vec![delete(1, config_map("settings", ""))], vec!["early removal: settings from member1"]),
        (vec![put(1, pod), delete(1, config_map("old", ""))], vec!["early removal: old from member1"]),
    ] {
        assert_eq!(timeline::harm(&[vec![put(0, ready(2)), put(1, ready(2))], then].concat()), expected);
    }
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
