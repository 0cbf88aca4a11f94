//! A hub, its members and two replicas, and the promises that are checked after everything that happens to them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, atomic::Ordering},
    task::{Context, Poll, Waker},
};

use futures::future::LocalBoxFuture;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{
    member::Member,
    network::{Link, Network},
    objects::*,
    replica::{Applier, Engine, Shared},
    rollout::Admissions,
};
use crate::{
    api::{
        names::{execution_namespace, work_names},
        object::{Meta, Name, ObjectKey},
        resource::{NAMESPACES, POLICIES},
        shard::{Shards, shard_of_template},
    },
    decide::claim,
    pass::{Host, unjoin},
    runtime::{error::Error, memory::WatchEvent},
};

/// Something that one replica at a time works on. The numbers are places in `templates()` and `MEMBERS`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Job {
    Template(usize),
    Work {
        member: usize,
        template: usize,
    },
    Unjoin(usize),
    /// This replica's removal of the labels that wrongly name its shards.
    Labels(usize),
}

impl Job {
    /// A member's Works share a shard.
    fn shard(self) -> Self {
        if let Self::Work { member, .. } = self { Self::Work { member, template: 0 } } else { self }
    }
}

/// A pass. It gives whether it wants another after a while.
type Running = LocalBoxFuture<'static, Result<bool, Error>>;

struct Replica {
    engine: Arc<Engine>,
    appliers: Vec<Arc<Applier>>,
}

/// What must hold at every moment.
#[derive(Default)]
pub struct Promises {
    /// How many pods must be serving.
    pub floor: i64,
    pub preserves: bool,
    pub runs_once: bool,
    pub admissions: Option<Admissions>,
}

pub struct World {
    pub network: Arc<Mutex<Network>>,
    pub hub: Link,
    pub members: Vec<Member>,
    pub promises: Promises,
    /// If not, each replica has always prepared for every shard.
    pub is_sharded: bool,
    /// What has happened, to be shown if a promise breaks.
    pub history: Vec<Happening>,
    shared: Arc<Shared>,
    log: Vec<WatchEvent>,
    replicas: Vec<Replica>,
    /// The shards that the second replica has.
    handed_over: BTreeSet<Job>,
    running: BTreeMap<Job, Running>,
    /// The jobs that have begun a pass since their last news. Any change that a watch brings is news to its replica.
    resting: BTreeSet<Job>,
    on_timer: BTreeSet<Job>,
}

pub enum Happening {
    Note(String),
    /// On the hub, or in a member.
    Change(&'static str, WatchEvent),
}

/// The error is the promise that was broken.
pub type Outcome = Result<(), String>;

impl World {
    pub fn new(seed: u64) -> Self {
        let (network, shared) = (Network::new(seed), Shared::new(1_800_000_000_000));
        let members = MEMBERS.iter().map(|name| Member::new(name, Link::new(&network))).collect();
        // One workload never uses up the usual allowance, so for some seeds there is none.
        if seed % 4 == 3 {
            shared.brake.lock().allowance = 0;
        }
        let hub = Link::new(&network);
        for name in MEMBERS {
            let mut cluster = cluster(name, cluster_status());
            cluster["metadata"]["uid"] = name.into();
            hub.server.insert(cluster);
            hub.server.insert(object(&NAMESPACES, &Name::global(execution_namespace(name)), json!({})));
        }
        for name in CONFIG_MAPS {
            hub.server.insert(object(&KINDS[1], &config_map_key(name).name, json!({"data": {"colour": name}})));
        }
        let (promises, history, log, replicas, handed_over, running, resting, on_timer) = Default::default();
        let mut world = Self {
            network,
            hub,
            members,
            promises,
            is_sharded: !seed.is_multiple_of(5),
            history,
            shared,
            log,
            replicas,
            handed_over,
            running,
            resting,
            on_timer,
        };
        world.replicas = vec![world.replica(), world.replica()];
        world.watch_own_shards();
        world
    }

    fn replica(&self) -> Replica {
        let applier = |member: &Member| Applier::new(&self.shared, member.name, member.name, &self.hub, &member.link);
        Replica { engine: Engine::new(&self.shared, &self.hub), appliers: self.members.iter().map(applier).collect() }
    }

    fn shards_of(&self, replica: usize) -> Shards {
        let shard =
            |job: &Job| if let Job::Template(at) = job { Some(shard_of_template(&templates()[*at])) } else { None };
        let handed_over = self.handed_over.iter().filter_map(shard).collect();
        if replica == 0 { Shards::ALL - handed_over } else { handed_over }
    }

    fn watch_own_shards(&self) {
        for (at, replica) in self.replicas.iter().enumerate().filter(|_| self.is_sharded) {
            replica.engine.watch_only(self.shards_of(at));
        }
    }

    /// Lets a replica watch the shards that it may get, until the next handover or crash.
    pub fn prepare(&mut self, replica: usize) {
        self.note(format!("replica {replica} prepares"));
        self.replicas[replica].engine.watch_only(Shards::ALL);
    }

    pub fn note(&mut self, what: impl Into<String>) {
        self.history.push(Happening::Note(what.into()));
    }

    pub fn now(&self) -> i64 {
        self.shared.now_millis() / 1000
    }

    pub fn get(&self, key: &ObjectKey) -> Option<Arc<Value>> {
        self.hub.server.object(key)
    }

    /// A merge patch on the hub, if the object is there.
    pub fn patch(&self, key: &ObjectKey, patch: Value) {
        drop(self.hub.server.update(key, None, |object| json_patch::merge(object, &patch)));
    }

    pub fn delete(&self, key: &ObjectKey) {
        self.hub.server.remove(key, None).unwrap();
    }

    /// Makes the policy as its own pass would leave it.
    pub fn create_policy(&self, spec: &Value) {
        let policy = self.hub.server.insert(object(&POLICIES.namespaced, &policy_key().name, json!({"spec": spec})));
        let meta = Meta::of(&policy);
        self.patch(&policy_key(), meta.patch_to(&claim::stamped(&meta)).unwrap());
    }

    pub fn jobs(&self) -> impl Iterator<Item = Job> + use<> {
        let works = (0..MEMBERS.len()).flat_map(|member| (0..3).map(move |template| Job::Work { member, template }));
        let labels = (0..2 * usize::from(self.is_sharded)).map(Job::Labels);
        (0..3).map(Job::Template).chain(works).chain((0..MEMBERS.len()).map(Job::Unjoin)).chain(labels)
    }

    pub fn owner_of(&self, job: Job) -> usize {
        if let Job::Labels(replica) = job { replica } else { self.handed_over.contains(&job.shard()).into() }
    }

    /// The jobs that are running or have news.
    pub fn awake(&self) -> Vec<Job> {
        self.jobs().filter(|job| self.running.contains_key(job) || !self.resting.contains(job)).collect()
    }

    fn wake(&mut self, is_concerned: impl Fn(Job) -> bool) {
        self.resting.retain(|job| !is_concerned(*job));
    }

    /// Lets a job's watches bring up to `most(kind)` changes each.
    pub fn watch(&mut self, job: Job, mut most: impl FnMut(&str) -> usize) {
        let owner = self.owner_of(job);
        let (replica, mut has_news) = (&self.replicas[owner], false);
        if let Job::Work { member, .. } = job {
            let (applier, member) = (&replica.appliers[member], &self.members[member]);
            has_news |= applier.watch_of_works.advance(&self.log, most("Work"));
            for watch in applier.watches_of_copies.iter().filter(|_| member.link.is_up()) {
                has_news |= watch.advance(&member.log, most(&watch.kind));
            }
        } else {
            replica.engine.watches.iter().for_each(|watch| has_news |= watch.advance(&self.log, most(&watch.kind)));
        }
        if has_news {
            self.wake(|other| match job {
                Job::Work { .. } => other.shard() == job.shard(),
                _ => !matches!(other, Job::Work { .. }),
            });
        }
    }

    fn begin(&self, job: Job) -> Option<Running> {
        let Replica { engine, appliers } = &self.replicas[self.owner_of(job)];
        let engine = engine.clone();
        Some(match job {
            Job::Template(template) => Box::pin(async move { engine.run(&templates()[template]).await }),
            Job::Labels(replica) => {
                let owned = self.shards_of(replica);
                Box::pin(async move {
                    for template in &templates()[..3] {
                        engine.remove_wrong_labels(template, owned).await?;
                    }
                    Ok(false)
                })
            }
            Job::Work { member, template } => {
                let (applier, template) = (appliers[member].clone(), templates()[template].clone());
                let name = work_names(&template, MEMBERS[member]).into_iter().next()?;
                applier.knows(&template, &name).then_some(())?;
                Box::pin(async move { applier.reconcile(&template, &name).await.map(|()| false) })
            }
            Job::Unjoin(member) => {
                let cluster = engine.cache().clusters.get(&Name::global(MEMBERS[member]));
                let cluster = cluster.filter(|cluster| cluster.metadata.is_deleting())?;
                let works = engine.all_works.within(&execution_namespace(MEMBERS[member]));
                Box::pin(async move { Ok(unjoin::remove_works(&*engine, &cluster, works, |_| false).await? > 0) })
            }
        })
    }

    /// Begins a job's pass if none is running, and lets it take this many turns. A request takes two.
    pub fn run(&mut self, job: Job, turns: usize) -> Outcome {
        let pass = self.running.remove(&job).or_else(|| {
            self.resting.insert(job);
            self.begin(job)
        });
        let Some(mut pass) = pass else { return Ok(()) };
        for _ in 0..turns {
            let polled = pass.as_mut().poll(&mut Context::from_waker(Waker::noop()));
            self.check(Some(job))?;
            if let Poll::Ready(ended) = polled {
                self.on_timer.extend((!matches!(ended, Ok(false))).then_some(job));
                ended.err().into_iter().for_each(|error| self.note(format!("  {job:?} fails: {error}")));
                return Ok(());
            }
        }
        self.running.insert(job, pass);
        Ok(())
    }

    /// Moves a job's shard to the other replica, whose caches are as stale as they happen to be.
    pub fn hand_over(&mut self, job: Job) {
        self.note(format!("handover of {job:?}"));
        if !self.handed_over.remove(&job.shard()) {
            self.handed_over.insert(job.shard());
        }
        if let Job::Work { member, .. } = job {
            self.replicas[self.owner_of(job)].appliers[member].begin_tenure();
        }
        self.watch_own_shards();
        self.running.retain(|other, _| other.shard() != job.shard());
        self.wake(|other| other.shard() == job.shard() || matches!(other, Job::Labels(_)));
    }

    /// Ends a replica's passes wherever they are. The next one begins with a list of everything.
    pub fn crash(&mut self, replica: usize) {
        self.note(format!("crash of replica {replica}"));
        self.replicas[replica] = self.replica();
        self.watch_own_shards();
        for job in self.jobs().filter(|job| self.owner_of(*job) == replica).collect::<Vec<_>>() {
            self.running.remove(&job);
            self.resting.remove(&job);
        }
        self.list(replica);
    }

    pub fn list(&self, replica: usize) {
        let Replica { engine, appliers } = &self.replicas[replica];
        let of_hub = engine.watches.iter().chain(appliers.iter().map(|applier| &applier.watch_of_works));
        of_hub.for_each(|watch| watch.list(&self.log));
        for (applier, member) in appliers.iter().zip(&self.members) {
            applier.watches_of_copies.iter().for_each(|watch| watch.list(&member.log));
        }
    }

    pub fn pass_time(&mut self, seconds: i64) {
        self.shared.now_millis.fetch_add(1000 * seconds, Ordering::Relaxed);
        let due = std::mem::take(&mut self.on_timer);
        self.wake(|job| due.contains(&job));
    }

    /// Does what the engine does when a hold of the deletion brake has ended.
    pub fn wake_held(&mut self) {
        self.wake(|job| matches!(job, Job::Template(_)));
    }

    pub fn changes_to(&self, kind: &str) -> usize {
        self.log.iter().filter(|event| event.key.kind == kind).count()
    }

    fn writes(&self) -> usize {
        self.log.len() + self.members.iter().map(|member| member.log.len()).sum::<usize>()
    }

    pub fn serving(&self) -> i64 {
        self.members.iter().map(Member::serving).sum()
    }

    /// Takes in what was written since the last call, and checks the promises.
    pub fn check(&mut self, writer: Option<Job>) -> Outcome {
        let (before, mut broken) = (self.history.len(), self.shared.broken.lock().map(|it| format!("withheld: {it}")));
        for event in self.hub.server.take_events() {
            self.history.push(Happening::Change("hub", event.clone()));
            self.log.push(event);
        }
        for member in &mut self.members {
            for event in member.link.server.take_events() {
                let (name, cluster) = (&event.key.name.name, member.name);
                if event.is_deleted && event.key.kind == "ConfigMap" && member.needs(name) {
                    broken = Some(format!("ConfigMap {name} was deleted in {cluster}, where it is needed"));
                } else if event.is_deleted && self.promises.preserves {
                    broken = Some(format!("{name} was deleted in {cluster}, though it is to be preserved"));
                }
                self.history.push(Happening::Change(cluster, event.clone()));
                member.log.push(event);
            }
        }
        if let Some(job) = writer.filter(|_| self.history.len() > before) {
            self.note(format!("  by {job:?} on replica {}", self.owner_of(job)));
        }
        if writer.is_none() || self.history.len() > before {
            if self.serving() < self.promises.floor {
                broken = Some(format!("{} pods serve, of {}", self.serving(), self.promises.floor));
            } else if self.promises.runs_once && self.members.iter().filter(|it| !it.pods.is_empty()).count() > 1 {
                broken = Some("it runs in two clusters".into());
            }
            let now = self.now();
            broken = broken.or(self.promises.admissions.as_mut().and_then(|it| it.check(&self.members, now).err()));
        }
        broken.map_or(Ok(()), Err)
    }

    /// Does for a policy that is being deleted what its own pass does.
    pub fn release_policy(&self) {
        let is_claimed = |key: &ObjectKey| self.get(key).is_some_and(|it| claim::holder_of(&Meta::of(&it)).is_some());
        let is_deleting = self.get(&policy_key()).is_some_and(|policy| Meta::of(&policy).is_deleting());
        if is_deleting && !is_claimed(&web()) && !is_claimed(&binding_key("web-deployment")) {
            self.patch(&policy_key(), json!({"metadata": {"finalizers": null}}));
        }
    }

    /// Gives everything one turn, with prompt watches. Says whether anything changed or is left to do.
    pub fn round(&mut self) -> Result<bool, String> {
        let (before, mut has_changed) = (self.writes(), self.network.lock().land_a_late_write());
        self.pass_time(1);
        self.release_policy();
        self.check(None)?;
        for job in self.jobs() {
            if job == job.shard() {
                self.watch(job, |_| usize::MAX);
            }
            if self.running.contains_key(&job) || !self.resting.contains(&job) {
                has_changed |= self.running.contains_key(&job);
                self.run(job, usize::MAX)?;
            }
        }
        for member in 0..self.members.len() {
            has_changed |= !self.members[member].is_slow && self.members[member].tick();
            self.check(None)?;
        }
        Ok(has_changed || self.writes() > before || !self.awake().is_empty())
    }

    /// Runs rounds until nothing changes. A pass that asked for another, or failed, gets one in each.
    pub fn settle(&mut self) -> Outcome {
        for _ in 0..100 {
            if !self.round()? {
                return Ok(());
            }
        }
        Err("it never comes to rest".into())
    }
}
