//! A workload with a rollout strategy, under the same faults. The promises are checked on what the members run.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{
    member::Member,
    network::Condition,
    objects::*,
    user::{heal, let_anything_happen},
    world::{Outcome, World},
};
use crate::api::{
    json::{annotation, items, number},
    marks::{RESTART_ON_CHANGE, REVISION, STRATEGY},
    object::{Name, ObjectKey},
    resource::{APPROVALS, OVERRIDES, ROLLOUTS, SECRETS, STRATEGIES, WORKS},
};

const CANARY: &str = MEMBERS[0];
const SOAK: i64 = 20;

/// What may run outside the canary. It goes by the members and by what the user did, never by a FleetRollout.
#[derive(Default)]
pub struct Admissions {
    /// The revisions, images, ConfigMap values and overrides that the canary ran as the user approved.
    approved: BTreeSet<String>,
    /// By revision, when the canary first had all its pods ready on it.
    proven_since: BTreeMap<String, i64>,
}

/// The revision comes first.
fn running_in(member: &Member) -> Vec<String> {
    let Some(copy) = member.copy() else { return Vec::new() };
    let mounted = member.link.server.object(&config_map_key(config_map_of(&copy)));
    let revision = annotation(&copy, REVISION).unwrap_or("none");
    let content = [revision.into(), image_of(&copy).into(), format!("override {}", copy["spec"]["minReadySeconds"])];
    content.into_iter().chain(mounted.map(|config_map| config_map["data"].to_string())).collect()
}

impl Admissions {
    pub fn check(&mut self, members: &[Member], now: i64) -> Outcome {
        if let Some(copy) = members[0].copy().filter(|_| members[0].has_rolled_out()) {
            self.proven_since.entry(annotation(&copy, REVISION).unwrap_or_default().into()).or_insert(now);
        }
        for member in &members[1..] {
            let running = running_in(member);
            if let Some(unapproved) = running.iter().find(|it| !self.approved.contains(*it)) {
                return Err(format!("{} runs {unapproved}, which was not approved", member.name));
            }
            if running.first().is_some_and(|it| self.proven_since.get(it).is_none_or(|since| now - since < SOAK)) {
                return Err(format!("{} runs {}, which has not soaked in the canary", member.name, running[0]));
            }
        }
        Ok(())
    }
}

fn rollout_key() -> ObjectKey {
    ROLLOUTS.key(Name::new(NAMESPACE, "web-deployment"))
}

fn status(world: &World) -> Value {
    world.get(&rollout_key()).map(|rollout| rollout["status"].clone()).unwrap_or_default()
}

struct Author {
    random: fastrand::Rng,
    strategy: Value,
    /// Makes each image, value and name differ.
    edits: u32,
    replicas: i64,
}

impl Author {
    fn begin(world: &mut World, seed: u64) -> Result<Self, String> {
        let mut random = fastrand::Rng::with_seed(!seed);
        let canary = json!({"name": "canary", "clusters": {"clusterNames": [CANARY]}, "soakSeconds": SOAK, "deadlineSeconds": 60});
        let production = json!({"name": "production", "maxConcurrent": 1, "approval": true});
        let spec = json!({"onFailure": if random.bool() { "Abort" } else { "Pause" }, "stages": [canary, production]});
        let strategy = object(&STRATEGIES, &Name::global("careful"), json!({"spec": spec}));
        world.hub.server.insert(strategy.clone());
        let mut author = Self { random, strategy, edits: 0, replicas: 3 };
        let metadata = json!({"annotations": {RESTART_ON_CHANGE: author.random.bool().to_string()}});
        let spec = json!({"replicas": author.replicas, "template": pod_template("v0", CONFIG_MAPS[0])});
        world.hub.server.insert(object(&KINDS[0], &web().name, json!({"metadata": metadata, "spec": spec})));
        world.create_policy(&policy_spec(author.placement()));
        world.patch(&policy_key(), json!({"metadata": {"annotations": {STRATEGY: "careful"}}}));
        wait(world, SOAK)?;
        world.list(1);
        let approved = BTreeSet::from_iter(running_in(&world.members[0]));
        let proven_since = approved.iter().map(|revision| (revision.clone(), 0)).collect();
        world.promises.admissions = Some(Admissions { approved, proven_since });
        world.promises.floor = 1;
        Ok(author)
    }

    /// The canary always has a share, and so has some other cluster.
    fn placement(&mut self) -> Value {
        let names = [&["a", "b"][..], &["a", "c"], &MEMBERS][self.random.usize(..3)];
        let mut placement = weighted(&names.iter().map(|name| (*name, 1)).collect::<Vec<_>>());
        if self.random.bool() {
            placement["replicaScheduling"] = json!({"replicaSchedulingType": "Duplicated"});
        }
        placement
    }

    fn set_pods(world: &World, image: Option<&str>, config_map: Option<&str>) {
        let now = world.get(&web()).unwrap();
        let pods = pod_template(image.unwrap_or(image_of(&now)), config_map.unwrap_or(config_map_of(&now)));
        world.patch(&web(), json!({"spec": {"template": pods}}));
    }

    fn act(&mut self, world: &mut World) {
        self.edits += 1;
        let (at, new) = (self.random.usize(..MEMBERS.len()), format!("v{}", self.edits));
        let mounted = config_map_of(&world.get(&web()).unwrap()).to_owned();
        let data = json!({"data": {"colour": new}});
        match self.random.u8(..26) {
            0..3 => Self::set_pods(world, Some(&new), None),
            3..5 => Self::set_pods(world, Some(BAD_IMAGE), None),
            5..7 => world.patch(&config_map_key(&mounted), data),
            // As with a hashed name: a new one comes, and the old one is pruned.
            7..10 => {
                let other = CONFIG_MAPS[usize::from(mounted == CONFIG_MAPS[0])];
                if world.get(&config_map_key(other)).is_none() {
                    world.hub.server.insert(object(&KINDS[1], &config_map_key(other).name, data));
                }
                Self::set_pods(world, None, Some(other));
                world.delete(&config_map_key(&mounted));
            }
            10 => {
                let edit = json!({"path": "/spec/minReadySeconds", "operator": "add", "value": self.edits});
                let selectors = json!([{"apiVersion": "apps/v1", "kind": "Deployment"}]);
                let spec =
                    json!({"resourceSelectors": selectors, "overrideRules": [{"overriders": {"plaintext": [edit]}}]});
                world.delete(&override_key());
                world.hub.server.insert(object(&OVERRIDES.namespaced, &override_key().name, json!({"spec": spec})));
            }
            11 => {
                self.replicas = self.random.i64(3..7);
                world.patch(&web(), json!({"spec": {"replicas": self.replicas}}));
            }
            12..14 => {
                let placement = self.placement();
                drop(world.hub.server.update(&policy_key(), None, |policy| policy["spec"]["placement"] = placement));
            }
            14..17 => self.request(world, ["Abort", "Retry", "Resume"][at]),
            17 => world.patch(&rollout_key(), json!({"spec": {"paused": self.random.bool()}})),
            18 => world.delete(&ObjectKey::of(&self.strategy)),
            19 => world.delete(&binding_key(["web-deployment", "blue-configmap", "green-configmap"][at])),
            20 => world.members[at].is_slow = true,
            21 => {
                *world.members[at].link.condition.lock() = Condition::Unreachable;
                world.patch(&cluster_key(MEMBERS[at]), json!({"status": {"conditions": ready_condition(false)}}));
            }
            // One for a revision that has been replaced.
            22 => {
                let status = status(world);
                let old =
                    items(&status["revisions"]).iter().filter(|it| it["outcome"] == "Replaced").map(|it| &it["name"]);
                old.for_each(|revision| self.create_approval(world, revision));
            }
            _ => self.mend(world),
        }
    }

    fn request(&self, world: &World, action: &str) {
        if let Some(target) = status(world)["target"].as_str() {
            let request = json!({"id": self.edits.to_string(), "action": action, "revision": target});
            world.patch(&rollout_key(), json!({"spec": {"request": request}}));
        }
    }

    fn create_approval(&mut self, world: &World, revision: &Value) {
        self.edits += 1;
        let spec = json!({"rollout": rollout_key().name.name, "revision": revision, "stage": "production"});
        world.hub.server.insert(object(
            &APPROVALS,
            &Name::new(NAMESPACE, self.edits.to_string()),
            json!({"spec": spec}),
        ));
    }

    /// Approves what the canary runs, if the rollout asks for that.
    fn approve(&mut self, world: &mut World) {
        let (status, running) = (status(world), running_in(&world.members[0]));
        if status["phase"] == "AwaitingApproval" && running.first().is_some_and(|it| status["target"] == *it) {
            world.note(format!("the user approves {running:?}"));
            world.promises.admissions.as_mut().unwrap().approved.extend(running);
            self.create_approval(world, &status["target"]);
        }
    }

    fn mend(&self, world: &mut World) {
        (0..MEMBERS.len()).for_each(|at| heal(world, at));
        world.patch(&rollout_key(), json!({"spec": {"paused": null}}));
        if world.get(&ObjectKey::of(&self.strategy)).is_none() {
            world.hub.server.insert(self.strategy.clone());
        }
    }

    /// An abort brings back what was stable, and then a good edit reaches every cluster.
    fn finish(&mut self, world: &mut World) -> Outcome {
        world.network.lock().faults = 0;
        self.mend(world);
        wait(world, 5)?;
        self.edits += 1;
        self.request(world, "Abort");
        wait(world, 700)?;
        self.check_rest(world, "after an abort")?;

        Self::set_pods(world, Some("last"), None);
        wait(world, SOAK)?;
        self.approve(world);
        wait(world, 700)?;
        self.check_rest(world, "in the end")?;
        let (template, status) = (world.get(&web()).unwrap(), status(world));
        let mounted = world.get(&config_map_key(config_map_of(&template))).unwrap();
        let running = running_in(&world.members[0]);
        let data = mounted["data"].to_string();
        let is_latest = running[1] == "last" && running[3] == data;
        require(status["phase"] == "Complete" && is_latest, "in the end", "the last edit is everywhere")
    }

    fn check_rest(&self, world: &World, when: &str) -> Outcome {
        let (status, binding) =
            (status(world), world.get(&binding_key("web-deployment")).ok_or("there is no binding")?);
        let (targets, canary) = (items(&binding["spec"]["clusters"]), running_in(&world.members[0]));
        require(canary.len() == 4 && status["stable"] == canary[0], when, "the canary has all of the stable revision")?;
        for member in &world.members {
            let share = targets.iter().find(|target| target["name"] == member.name).map(|it| number(&it["replicas"]));
            require(member.serving() == share.unwrap_or(0), when, "each share serves")?;
            require(share.is_none() || running_in(member) == canary, when, "every cluster has the same")?;
        }
        let count = |resource| world.hub.server.objects(resource, "").len();
        require(count(&SECRETS) == items(&status["revisions"]).len(), when, "just the listed revisions are stored")?;
        require(count(&SECRETS) <= 4, when, "the history is short")?;
        require(status["phase"] == "Aborted" || count(&WORKS) == 2 * targets.len(), when, "no Work is left over")
    }
}

fn require(holds: bool, when: &str, what: &str) -> Outcome {
    if holds { Ok(()) } else { Err(format!("{when}, not so: {what}")) }
}

/// Long enough for the quiet before a revision, and for one soak or hold of this length.
fn wait(world: &mut World, seconds: i64) -> Outcome {
    for seconds in [0, 5, seconds + 2, seconds + 2, 11] {
        world.pass_time(seconds);
        world.wake_held();
        world.settle()?;
    }
    Ok(())
}

pub fn simulate(world: &mut World, seed: u64) -> Outcome {
    let mut author = Author::begin(world, seed)?;
    world.network.lock().faults = [0, 5, 15][author.random.usize(..3)];
    for _ in 0..author.random.usize(3..9) {
        author.act(world);
        world.check(None)?;
        for _ in 0..author.random.usize(..4) {
            world.pass_time([0, 4, SOAK + 2][author.random.usize(..3)]);
            for _ in 0..[0, 2, 6][author.random.usize(..3)] {
                world.round()?;
            }
            author.approve(world);
            for _ in 0..[0, 20, 80][author.random.usize(..3)] {
                let_anything_happen(world, &mut author.random)?;
            }
        }
    }
    author.finish(world)
}
