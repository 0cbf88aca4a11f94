//! The deletion brake against a typo that would remove 200 copies, with two replicas that race, fail and crash.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, atomic::Ordering},
    task::{Context, Waker},
};

use futures::{FutureExt, future::LocalBoxFuture};
use serde_json::{Value, json};

use super::{
    network::{Link, Network},
    objects::*,
    replica::{Engine, Shared},
};
use crate::{
    api::{
        common::Health,
        json,
        marks::HELD,
        names::execution_namespace,
        object::{Meta, Name, ObjectKey, decode},
        resource::{NAMESPACES, POLICIES, WORKS},
        shard::{Shards, shard_of_template},
        work::{ManifestStatus, Work},
    },
    decide::{
        apply::report,
        brake::{Brake, Ledger},
        claim,
    },
    pass::brake,
    runtime::memory::WatchEvent,
};

const COPIES: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Typo {
    ClusterLabel,
    /// The same, where each template goes to one cluster only, and so does not come back by itself.
    LabelOfTheOnlyCluster,
    WidePolicy,
    ManyPolicies,
    DeletedTemplates,
}

struct Fleet {
    typo: Typo,
    random: fastrand::Rng,
    shared: Arc<Shared>,
    hub: Link,
    log: Vec<WatchEvent>,
    engines: [Arc<Engine>; 2],
}

impl Fleet {
    fn new(seed: u64, typo: Typo) -> Self {
        let (network, shared) = (Network::new(seed), Shared::new(1_800_000_000_000));
        *shared.brake.lock() = Brake { covers_deleted_templates: true, ..Brake::default() };
        network.lock().faults = 3;
        let hub = Link::new(&network);
        for name in ["a", "b"] {
            hub.server.insert(cluster(name, cluster_status()));
            hub.server.insert(object(&NAMESPACES, &Name::global(execution_namespace(name)), json!({})));
        }
        let engines = [0, 1].map(|half| {
            let engine = Engine::new(&shared, &hub);
            engine.watch_only(Shards::ALL.iter().filter(|shard| shard.index() % 2 == half).collect());
            engine
        });
        let mut fleet = Self { typo, random: fastrand::Rng::with_seed(seed), shared, hub, log: Vec::new(), engines };
        fleet.write(false);
        fleet.label("b", if typo == Typo::LabelOfTheOnlyCluster { "soon" } else { "prod" });
        fleet.run(10);
        fleet.label("b", "prod");
        fleet
    }

    fn label(&self, cluster: &str, env: &str) {
        self.hub.server.update(&cluster_key(cluster), None, |it| json::set_label(it, "env", env)).unwrap();
    }

    /// Writes what the user keeps on the hub, with the typo or without.
    fn write(&self, is_mistyped: bool) {
        let server = &self.hub.server;
        let is_of_a_label = [Typo::ClusterLabel, Typo::LabelOfTheOnlyCluster].contains(&self.typo);
        self.label("a", if is_mistyped && is_of_a_label { "prdo" } else { "prod" });
        let mut placement = json!({"clusterAffinity": {"labelSelector": {"matchLabels": {"env": "prod"}}}});
        match self.typo {
            Typo::LabelOfTheOnlyCluster => {
                placement["spreadConstraints"] = json!([{"spreadByField": "cluster", "maxGroups": 1, "minGroups": 1}])
            }
            Typo::WidePolicy | Typo::ManyPolicies if is_mistyped => {
                placement["clusterAffinity"]["exclude"] = json!(["a"])
            }
            _ => {}
        }
        for number in 0..COPIES {
            let key = config_map_key(&number.to_string());
            if is_mistyped && self.typo == Typo::DeletedTemplates {
                server.remove(&key, None).unwrap();
            } else if server.object(&key).is_none() {
                server.insert(object(&KINDS[1], &key.name, json!({})));
            }
            if number == 0 || self.typo == Typo::ManyPolicies {
                let name = (self.typo == Typo::ManyPolicies).then_some(&key.name.name);
                let selector = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": name});
                let (spec, policy) = (
                    json!({"resourceSelectors": [selector], "placement": placement}),
                    POLICIES.namespaced.key(key.name),
                );
                if server.update(&policy, None, |policy| policy["spec"] = spec.clone()).is_err() {
                    let meta =
                        Meta::of(&server.insert(object(&POLICIES.namespaced, &policy.name, json!({"spec": spec}))));
                    let stamp = meta.patch_to(&claim::stamped(&meta)).unwrap();
                    server.update(&policy, None, |policy| json_patch::merge(policy, &stamp)).unwrap();
                }
            }
        }
    }

    /// Stands in for the appliers and the watches.
    fn follow(&mut self) {
        let events = self.hub.server.take_events();
        for event in events.iter().filter(|event| event.key.kind == WORKS.kind) {
            let _ = self.hub.server.update(&event.key, None, |object| {
                let work: Work = decode(object).unwrap();
                let copy = ManifestStatus { health: Some(Health::Healthy), ..ManifestStatus::default() };
                object["status"] = json!(report::status(&work, vec![copy], None, None, "then"));
                if work.metadata.is_deleting() {
                    json::remove(object, &["metadata", "finalizers"]);
                }
            });
        }
        self.log.extend(events.into_iter().chain(self.hub.server.take_events()));
        self.engines
            .iter()
            .flat_map(|engine| &engine.watches)
            .for_each(|watch| _ = watch.advance(&self.log, usize::MAX));
    }

    /// In each round, five seconds pass and every template has a pass, eight of them at once.
    fn run(&mut self, rounds: usize) {
        for _ in 0..rounds {
            self.shared.now_millis.fetch_add(5000, Ordering::Relaxed);
            self.follow();
            let (mut due, mut running) = (Vec::from_iter(0..=COPIES), Vec::<LocalBoxFuture<()>>::new());
            self.random.shuffle(&mut due);
            while !due.is_empty() || !running.is_empty() {
                if let Some(number) = (running.len() < 8).then(|| due.pop()).flatten() {
                    let key = config_map_key(&number.to_string());
                    let engine = self.engines[shard_of_template(&key).index() % 2].clone();
                    let job = async move {
                        if number == COPIES { brake::tend(&*engine).await } else { engine.run(&key).await.map(drop) }
                    };
                    running.push(job.map(drop).boxed_local());
                    continue;
                }
                let at = self.random.usize(..running.len());
                // A pass that is dropped half way is one whose replica crashed.
                if self.random.u16(..200) == 0
                    || running[at].poll_unpin(&mut Context::from_waker(Waker::noop())).is_ready()
                {
                    drop(running.swap_remove(at));
                }
            }
            assert_eq!(*self.shared.broken.lock(), None);
        }
        self.follow();
    }

    /// By uid, with the cause for which each is held.
    fn works(&self, cluster: &str) -> BTreeMap<String, Option<String>> {
        let works = self.hub.server.objects(&WORKS, &execution_namespace(cluster));
        let entry = |work: &Arc<Value>| (Meta::of(work).uid, json::annotation(work, HELD).map(Into::into));
        works.iter().map(entry).collect()
    }

    fn ledger(&self) -> (ObjectKey, Ledger) {
        let key = crate::api::resource::LEASES.key(crate::decide::brake::lease_name());
        let ledger = Ledger::on(&Meta::of(&self.hub.server.object(&key).unwrap()));
        (key, ledger)
    }
}

#[test]
fn a_typo_that_is_mended_within_a_minute_costs_at_most_20_of_200_copies() {
    let typos =
        [Typo::ClusterLabel, Typo::LabelOfTheOnlyCluster, Typo::WidePolicy, Typo::ManyPolicies, Typo::DeletedTemplates];
    for (seed, typo) in (0..).zip(typos) {
        let mut fleet = Fleet::new(seed, typo);
        let before: BTreeSet<_> = fleet.works("a").into_keys().collect();
        let kept =
            |fleet: &Fleet| fleet.works("a").into_iter().filter(|(uid, _)| before.contains(uid)).collect::<Vec<_>>();
        assert_eq!(before.len(), COPIES, "{typo:?}");
        fleet.write(true);
        fleet.run(12);
        let held = kept(&fleet);
        assert!(
            (180..COPIES).contains(&held.len()) && held.iter().all(|(_, cause)| cause.is_some()),
            "{typo:?}: {}",
            held.len()
        );

        fleet.write(false);
        fleet.run(10);
        fleet.shared.now_millis.fetch_add(3_600_000, Ordering::Relaxed);
        fleet.run(4);
        let after = kept(&fleet);
        assert!(
            after.len() == held.len() && after.iter().all(|(_, cause)| cause.is_none()),
            "{typo:?}: {}",
            after.len()
        );
        assert_eq!(fleet.ledger().1.holds().count(), 0, "{typo:?}");
    }
}

#[test]
fn what_is_held_goes_once_it_is_approved_or_has_waited() {
    for (seed, is_approved) in [(1, true), (2, false)] {
        let mut fleet = Fleet::new(seed, Typo::WidePolicy);
        fleet.write(true);
        fleet.run(8);
        let (key, mut ledger) = fleet.ledger();
        assert_eq!(ledger.holds().map(|(_, hold)| hold.copies()).collect::<Vec<_>>(), [fleet.works("a").len()]);
        if is_approved {
            ledger.approve(|_| true, fleet.shared.now_millis() / 1000);
            fleet.hub.server.update(&key, None, |it| it["metadata"] = json!(ledger.noted_on(&Meta::of(it)))).unwrap();
        } else {
            fleet.shared.now_millis.fetch_add(600_000, Ordering::Relaxed);
        }
        fleet.run(8);
        assert_eq!([fleet.works("a").len(), fleet.works("b").len()], [0, COPIES]);
    }
}
