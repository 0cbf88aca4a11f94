//! A user who keeps editing, the faults that strike meanwhile, and what must be true when both have stopped.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{
    network::Condition,
    objects::*,
    world::{Job, Outcome, World},
};
use crate::{
    api::{
        json::{items, number},
        marks::{BREAK_BEFORE_MAKE, MOVE, MOVE_ORDER, SHARD},
        names::execution_namespace,
        object::{Meta, ObjectKey},
        resource::{BINDINGS, OVERRIDES, WORKS},
        shard::{Shard, shard_of_template},
        time,
    },
    decide::{claim, step::shard_label},
};

pub struct User {
    random: fastrand::Rng,
    /// The policy's spec, which outlasts the policy.
    policy: Value,
    replicas: i64,
    /// It has scaled up since the fleet last settled, so a scale-down may take replicas that are ready and leave others.
    has_scaled_up: bool,
    leaving: Option<&'static str>,
    runs_once: bool,
    /// If not, each member has the ConfigMaps already, and the workload's Works get a shard label.
    has_dependencies: bool,
}

impl User {
    pub fn begin(world: &mut World, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(!seed);
        let (runs_once, preserves) =
            [(true, false), (false, true)].get(random.usize(..10)).copied().unwrap_or_default();
        let replicas = if runs_once { 1 } else { random.i64(1..7) };
        let (policy, has_dependencies) = (Value::Null, seed % 3 != 1);
        let mut user =
            Self { random, policy, replicas, has_scaled_up: false, leaving: None, runs_once, has_dependencies };
        user.policy = policy_spec(user.placement());
        user.policy["propagateDeps"] = has_dependencies.into();
        for member in world.members.iter().filter(|_| !has_dependencies) {
            for name in CONFIG_MAPS {
                member.link.server.insert(object(&KINDS[1], &config_map_key(name).name, json!({})));
            }
        }
        user.policy["preserveResourcesOnDeletion"] = preserves.into();
        // A preserved copy is left without its marks, so going back to its cluster is a takeover.
        user.policy["conflictResolution"] = if preserves { "Overwrite" } else { "Abort" }.into();
        if user.random.u8(..3) == 0 {
            let application = json!({"decisionConditions": {"tolerationSeconds": 10}, "purgeMode": "Gracefully", "gracePeriodSeconds": 10});
            user.policy["failover"] = json!({"application": application});
        }
        let mut fields = json!({"spec": {"replicas": replicas, "template": pod_template("v1", CONFIG_MAPS[0])}});
        if runs_once {
            fields["metadata"] = json!({"annotations": {MOVE_ORDER: BREAK_BEFORE_MAKE}});
        }
        world.hub.server.insert(object(&KINDS[0], &web().name, fields));
        world.create_policy(&user.policy);
        (world.promises.preserves, world.promises.runs_once) = (preserves, runs_once);
        // No request can be called back, so a create that lands late does run a second copy for a moment.
        world.network.lock().may_land_late = !runs_once;
        user
    }

    /// It always allows a cluster that stays in the fleet.
    fn placement(&mut self) -> Value {
        let mut names = MEMBERS.to_vec();
        self.random.shuffle(&mut names);
        names.sort_by_key(|name| Some(*name) == self.leaving);
        let weights: Vec<_> =
            names[..self.random.usize(1..=3)].iter().map(|name| (*name, self.random.u8(1..4))).collect();
        let mut placement = weighted(&weights);
        match self.random.u8(..6) {
            0 if !self.runs_once => placement["replicaScheduling"] = json!({"replicaSchedulingType": "Duplicated"}),
            1 => {
                let aggregated = json!({"replicaSchedulingType": "Divided", "replicaDivisionPreference": "Aggregated"});
                placement["replicaScheduling"] = aggregated;
            }
            _ => {}
        }
        placement
    }

    fn allowed(&self) -> &[Value] {
        items(&self.policy["placement"]["clusterAffinity"]["clusterNames"])
    }

    fn apply_policy(&self, world: &World) {
        if world.hub.server.update(&policy_key(), None, |policy| policy["spec"] = self.policy.clone()).is_err() {
            world.create_policy(&self.policy);
        }
    }

    fn set_pods(world: &World, image: Option<&str>, config_map: Option<&str>) {
        let web_now = world.get(&web()).unwrap();
        let pods = pod_template(image.unwrap_or(image_of(&web_now)), config_map.unwrap_or(config_map_of(&web_now)));
        world.patch(&web(), json!({"spec": {"template": pods}}));
    }

    /// One edit or one fault.
    pub fn act(&mut self, world: &mut World) {
        let at = self.random.usize(..MEMBERS.len());
        let (member, choice) = (MEMBERS[at], self.random.u8(..26));
        // Without a policy, deleting the binding or unjoining a cluster asks for its copies to go.
        let has_policy = world.get(&policy_key()).is_some_and(|policy| !Meta::of(&policy).is_deleting());
        let is_owned = has_policy && claim::holder_of(&Meta::of(&world.get(&web()).unwrap())).is_some();
        match choice {
            0..7 => {
                self.policy["placement"] = self.placement();
                self.apply_policy(world);
            }
            7..10 if !self.runs_once => self.scale(world),
            10..13 => Self::set_pods(world, None, Some(CONFIG_MAPS[self.random.usize(..2)])),
            13..15 => Self::set_pods(world, Some(["v2", BAD_IMAGE][self.random.usize(..2)]), None),
            15 => {
                let taint = json!({"key": "drain", "effect": "NoExecute", "timeAdded": time::format(world.now())});
                world.patch(&cluster_key(member), json!({"spec": {"taints": [taint]}}));
            }
            16 => {
                let rebalance = json!({"spec": {"rescheduleTriggeredAt": time::format(world.now() + 1)}});
                world.patch(&binding_key("web-deployment"), rebalance);
            }
            17 => {
                self.policy["suspension"] = json!({"dispatchingOnClusters": {"clusterNames": [member]}});
                self.apply_policy(world);
            }
            18 if world.get(&override_key()).is_none() => {
                // The second cannot be applied, and freezes its cluster.
                let path = ["/spec/minReadySeconds", "/spec/no/such/field"][self.random.usize(..2)];
                let overriders = json!({"plaintext": [{"path": path, "operator": "add", "value": 1}]});
                let rule = json!({"targetCluster": {"clusterNames": [member]}, "overriders": overriders});
                let spec = json!({"resourceSelectors": self.policy["resourceSelectors"], "overrideRules": [rule]});
                world.hub.server.insert(object(&OVERRIDES.namespaced, &override_key().name, json!({"spec": spec})));
            }
            19 if has_policy && self.leaving.is_none() && self.allowed().iter().any(|name| name != member) => {
                self.leaving = Some(member);
                world.delete(&cluster_key(member));
            }
            20 if is_owned => world.delete(&binding_key(["web-deployment", "blue-configmap"][self.random.usize(..2)])),
            21 if is_owned && self.leaving.is_none() => {
                if self.random.bool() {
                    world.delete(&binding_key("web-deployment"));
                }
                world.delete(&policy_key());
            }
            22 => {
                world.note(format!("{member} is slow"));
                world.members[at].is_slow = true;
            }
            23 => {
                world.note(format!("{member} refuses"));
                *world.members[at].link.condition.lock() = Condition::Refusing;
            }
            24 => {
                *world.members[at].link.condition.lock() = Condition::Unreachable;
                world.patch(&cluster_key(member), json!({"status": {"conditions": ready_condition(false)}}));
            }
            _ => heal(world, at),
        }
    }

    fn scale(&mut self, world: &mut World) {
        let before = std::mem::replace(&mut self.replicas, self.random.i64(1..7));
        self.has_scaled_up |= self.replicas > before;
        if self.replicas < before {
            world.promises.floor = if self.has_scaled_up { 0 } else { world.promises.floor.min(self.replicas) };
        }
        world.patch(&web(), json!({"spec": {"replicas": self.replicas}}));
    }

    pub fn random(&mut self) -> &mut fastrand::Rng {
        &mut self.random
    }

    /// Undoes all that keeps the workload from being where it belongs, and checks that it then gets there.
    pub fn mend_everything(&mut self, world: &mut World) -> Outcome {
        world.network.lock().faults = 0;
        (0..MEMBERS.len()).for_each(|at| heal(world, at));
        world.delete(&override_key());
        if image_of(&world.get(&web()).unwrap()) == BAD_IMAGE {
            Self::set_pods(world, Some("v3"), None);
        }
        self.policy.as_object_mut().unwrap().remove("suspension");
        self.apply_policy(world);
        world.settle()?;
        if world.get(&policy_key()).is_none() {
            self.apply_policy(world);
        }
        // Longer than any wait that has an end.
        for _ in 0..3 {
            world.pass_time(700);
            world.wake_held();
            world.settle()?;
        }
        self.check_convergence(world)
    }

    pub fn check_convergence(&mut self, world: &mut World) -> Outcome {
        let require = |holds: bool, what: &str| if holds { Ok(()) } else { Err(format!("at rest, not so: {what}")) };
        let (template, binding) = (world.get(&web()).unwrap(), world.get(&binding_key("web-deployment")));
        let binding = binding.ok_or("at rest, there is no binding")?;
        let targets = items(&binding["spec"]["clusters"]);
        let shares = targets.iter().map(|target| number(&target["replicas"]));
        let is_divided = self.policy["placement"]["replicaScheduling"]["replicaSchedulingType"] == "Divided";
        let placed = if is_divided { shares.sum() } else { shares.min().unwrap_or(0) };
        require(placed == self.replicas, "the shares add up")?;
        require(
            targets.iter().all(|target| self.allowed().contains(&target["name"])),
            "the policy allows the clusters",
        )?;
        require(binding["metadata"]["annotations"][MOVE].is_null(), "the move is over")?;
        require(items(&binding["spec"]["gracefulEvictionTasks"]).is_empty(), "the evictions are over")?;
        let (shard, each) = (shard_of_template(&web()), 1 + usize::from(self.has_dependencies));
        require(Shard::on(&Meta::of(&template)) == Some(shard), "the template has its shard's label")?;
        let label = Some(shard).filter(|_| !self.has_dependencies);
        let is_labelled = |work: &Arc<Value>| Shard::on(&Meta::of(work)) == label;
        require(world.hub.server.objects(&WORKS, "").iter().all(is_labelled), "each Work has its label")?;
        for member in &world.members {
            require(member.log.iter().all(|it| Meta::of(&it.object).label(SHARD).is_none()), "no copy got the label")?;
            let target = targets.iter().find(|target| target["name"] == member.name);
            let works = world.hub.server.objects(&WORKS, &execution_namespace(member.name)).len();
            require(
                works == each * usize::from(target.is_some()),
                "there are Works for the workload and one ConfigMap",
            )?;
            require(target.is_none() || self.leaving != Some(member.name), "a cluster that is leaving is empty")?;
            if let Some(target) = target {
                let is_current = member.copy().is_some_and(|it| it["spec"]["template"] == template["spec"]["template"]);
                require(is_current && member.serving() == number(&target["replicas"]), "each share serves")?;
            }
            let copies = KINDS.iter().map(|kind| member.link.server.objects(kind, "").len()).sum::<usize>();
            let own = if self.has_dependencies { 0 } else { CONFIG_MAPS.len() };
            require(world.promises.preserves || copies == works + own, "no copy is left over")?;
        }
        self.has_scaled_up = false;
        world.promises.floor = if self.runs_once { 0 } else { self.replicas };
        Ok(())
    }
}

pub fn heal(world: &mut World, at: usize) {
    world.note(format!("{} is well", MEMBERS[at]));
    world.members[at].is_slow = false;
    *world.members[at].link.condition.lock() = Condition::Up;
    let well = json!({"spec": {"taints": null}, "status": {"conditions": ready_condition(true)}});
    world.patch(&cluster_key(MEMBERS[at]), well);
}

/// Lets one thing happen, out of all that could.
pub fn let_anything_happen(world: &mut World, random: &mut fastrand::Rng) -> Outcome {
    let jobs: Vec<_> = world.jobs().collect();
    let any = jobs[random.usize(..jobs.len())];
    match random.u8(..100) {
        0 => world.crash(random.usize(..2)),
        1..4 => world.hand_over(if random.bool() { any } else { Job::Template(0) }),
        4..7 => drop(world.network.lock().land_a_late_write()),
        7..12 => world.pass_time(random.i64(1..15)),
        12 => world.release_policy(),
        13 if world.is_sharded => world.prepare(random.usize(..2)),
        14 if world.is_sharded => mislabel(world, random),
        13..30 => {
            let member = &mut world.members[random.usize(..MEMBERS.len())];
            _ = !member.is_slow && member.tick();
        }
        30..60 => world.watch(any, |_| [0, 1, usize::MAX, usize::MAX][random.usize(..4)]),
        _ => {
            if let Some(job) = random.choice(world.awake()) {
                world.run(job, [1, 2, 5, usize::MAX, usize::MAX][random.usize(..5)])?;
            }
        }
    }
    world.check(None)
}

/// Removes the shard label of a template, a binding or a Work, or gives it one that is likely to be wrong.
fn mislabel(world: &mut World, random: &mut fastrand::Rng) {
    let derived = [&BINDINGS.namespaced, &WORKS].map(|resource| world.hub.server.objects(resource, ""));
    let keys: Vec<_> = derived.iter().flatten().map(|object| ObjectKey::of(object)).chain(templates()).collect();
    let (key, shard) = (&keys[random.usize(..keys.len())], shard_of_template(&templates()[random.usize(..4)]));
    let shard = (random.u8(..4) > 0).then_some(shard);
    world.note(format!("{key} gets the label {shard:?}"));
    world.patch(key, shard_label::patch(shard));
}
