//! Takes templates through the stages of their passes, with the same decisions and no writes.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde_json::Value;

use crate::{
    api::{
        binding::Binding,
        marks::{DEPENDENCIES, RESERVATIONS},
        names::binding_names,
        object::{Meta, Name, ObjectKey},
        operations::Quota,
        policy::Policy,
        quantity::{Amounts, quantities},
        time::{self, Seconds},
    },
    decide::{
        activation,
        aggregate::{WorkSummary, finished_copy},
        bind, capacity,
        claim::{self, Claim},
        dependency,
        edges::Edges,
        failover, interpret,
        quota::{self, Room},
        render::{Renderer, overrides::Overrides},
        schedule::{self, Scheduling, fleet::Snapshot},
        selector::closeness,
        skip::{self, Skips},
        taints::eviction_time,
    },
    inspect::inputs::Inputs,
    interpreter::Interpreter,
    runtime::error::{Error, Result},
};

/// Stand-ins for the uid that a new template has yet to get, which decides ties.
const OTHER_UIDS: [&str; 4] = ["a", "b", "c", "d"];

/// What becomes of one template.
#[derive(Default)]
pub struct Fate {
    pub owner: Option<Name>,
    /// Whether edits reach the clusters that its policy chose.
    pub is_acted_on: bool,
    pub is_workload: bool,
    /// Its policy waits for something, so not even its parents take it anywhere.
    pub is_waiting: bool,
    pub notes: Vec<String>,
    pub faults: Vec<String>,
}

impl Fate {
    fn note_fault(&mut self, fault: String) {
        self.notes.push(fault.clone());
        self.faults.push(fault);
    }
}

pub struct Forecast<'a> {
    pub inputs: Inputs,
    pub interpreter: &'a Interpreter,
    pub skips: &'a Skips,
    pub quotas: Vec<Quota>,
    pub works: &'a BTreeMap<ObjectKey, Vec<Arc<WorkSummary>>>,
    pub is_served: &'a dyn Fn(&str, &str) -> bool,
}

/// An interpreter says Stale until a slow answer has come.
async fn patiently<T>(mut ask: impl AsyncFnMut() -> Result<T>) -> Result<T, String> {
    loop {
        match ask().await {
            Err(Error::Stale) => tokio::time::sleep(Duration::from_millis(50)).await,
            answer => return answer.map_err(|error| error.to_string()),
        }
    }
}

impl Forecast<'_> {
    fn works(&self, key: &ObjectKey) -> &[Arc<WorkSummary>] {
        self.works.get(key).map_or(&[], Vec::as_slice)
    }

    pub fn set_binding(&mut self, key: &ObjectKey, binding: Option<Binding>) {
        let old = self.inputs.bindings.remove(key);
        self.inputs.loads.shift(old.as_ref().map(Edges::of).as_ref(), binding.as_ref().map(Edges::of).as_ref());
        self.inputs.bindings.extend(binding.map(|binding| (key.clone(), binding)));
    }

    fn binding_or_blank(&self, key: &ObjectKey) -> Binding {
        let blank = || Binding { metadata: Meta::named(binding_names(key).remove(0)), ..Binding::default() };
        self.inputs.bindings.get(key).cloned().unwrap_or_else(blank)
    }

    pub async fn claim_and_place(&mut self, key: &ObjectKey, template: &Value, is_new: bool) -> Fate {
        let (meta, policies) = (Meta::of(template), self.inputs.policies.clone());
        let holder = claim::holder_of(&meta).or_else(|| claim::holder_of(&self.inputs.bindings.get(key)?.metadata));
        let is_barred = self.skips.object(key) || skip::is_service_account_token(template);
        let is_served = |version: &str| (self.is_served)(version, &key.kind) && !self.skips.api(version, &key.kind);
        let frozen = |why: String| {
            let mut fate = Fate { owner: holder.clone(), ..Fate::default() };
            fate.note_fault(format!("frozen: {why}"));
            fate
        };
        match claim::choose(key, &meta.labels, holder.as_ref(), if is_barred { &[] } else { &policies }, is_served) {
            Claim::Frozen => frozen("its policy is invalid".into()),
            Claim::Owner { policy, .. } => match self.inputs.awaited_by(policy) {
                Some((kind, name)) => {
                    Fate { is_waiting: true, ..frozen(format!("its policy waits for {} {name}", kind.kind)) }
                }
                None => self.place(key, template, policy, is_new).await.unwrap_or_else(frozen),
            },
            Claim::Nobody | Claim::Pending => Fate::default(),
        }
    }

    async fn place(
        &mut self,
        key: &ObjectKey,
        template: &Value,
        policy: &Policy,
        is_new: bool,
    ) -> Result<Fate, String> {
        let (current, interpreter) = (self.binding_or_blank(key), self.interpreter);
        let is_due = activation::of(template, policy, self.inputs.bindings.get(key)).is_due;
        let workload = patiently(async || interpreter.workload(template).await).await?;
        let mut fate = Fate {
            owner: Some(policy.metadata.key()),
            is_acted_on: true,
            is_workload: workload.replicas.is_some(),
            ..Fate::default()
        };
        let mut unplaced = bind::claimed(&current, template, workload, policy, is_due, self.inputs.priority_of(policy));
        bind::require_count(&current, &unplaced, fate.is_workload)?;
        fate.notes.extend((!is_due).then(|| "its policy is Lazy, and waits for it to change".into()));
        if unplaced.spec.propagate_deps == Some(true) && key.name.is_namespaced() {
            let runs_older = self.works(key).iter().any(|work| unplaced.spec.suspends_dispatch_to(work.cluster()));
            let found = dependency::require_answer(
                &unplaced,
                patiently(async || interpreter.dependencies(template).await).await?,
            )?;
            dependency::record(&mut unplaced, found, runs_older)?;
        } else {
            unplaced.metadata.annotations.remove(DEPENDENCIES);
        }

        let peers = self.inputs.peers(&unplaced);
        let now = self.last_toleration_expiry(&unplaced);
        fate.notes.extend(
            (now > self.inputs.now)
                .then(|| format!("it tolerates a taint until {}, and this is the plan for then", time::format(now))),
        );
        let schedule = |mut binding: Binding| {
            let fleet = Snapshot { now, ..self.inputs.snapshot(&binding, &peers) };
            let has_finished = interpret::has_finished(key, &template["status"]);
            let decision = (!has_finished).then(|| failover::place(&mut binding, self.works(key), fleet, || true));
            (binding, decision)
        };
        let (mut placed, decision) = schedule(unplaced.clone());
        let differs_for = |uid: &&str| {
            let mut twin = unplaced.clone();
            twin.spec.resource.uid = Some((*uid).into());
            schedule(twin).0.spec.clusters != placed.spec.clusters
        };
        if is_new && OTHER_UIDS.iter().any(differs_for) {
            fate.notes
                .push("a tie between clusters goes by the uid that it has yet to get, and may fall another way".into());
        }
        match decision.map(|decision| (decision.scheduling, decision.obstacle)) {
            Some((Scheduling::Failed { message, .. }, _)) | Some((_, Some(message))) => fate.notes.push(message),
            Some((Scheduling::NotOurs, _)) if is_due => {
                fate.notes.push("it is not for Fairlead to schedule now".into())
            }
            _ => {}
        }
        if let Some(refusal) = self.quota_refusal(&current, &placed) {
            fate.is_acted_on = !quota::keep_granted_requests(&current, &mut unplaced);
            fate.note_fault(refusal);
            let smaller = quota::at_granted_count(&current, &unplaced)
                .filter(|_| fate.is_acted_on)
                .map(|smaller| schedule(smaller).0);
            let count = unplaced.spec.replicas;
            placed = smaller.filter(|smaller| self.quota_refusal(&current, smaller).is_none()).unwrap_or(unplaced);
            placed.spec.replicas = count;
        }
        self.set_binding(key, Some(placed));
        Ok(fate)
    }

    /// An eviction that is only put off is still part of the plan.
    fn last_toleration_expiry(&self, Binding { spec, .. }: &Binding) -> Seconds {
        let (now, tolerations) =
            (self.inputs.now, spec.placement.as_ref().map_or(&[][..], |it| &it.cluster_tolerations));
        let held = self.inputs.members.iter().filter(|member| spec.targets(member.name()));
        held.filter_map(|member| eviction_time(member, tolerations, now)).fold(now, Seconds::max)
    }

    fn quota_refusal(&self, before: &Binding, after: &Binding) -> Option<String> {
        let namespace = &after.metadata.namespace;
        self.quotas
            .iter()
            .filter(|quota| quota.metadata.namespace == *namespace && schedule::is_ours(&after.spec))
            .find_map(|quota| {
                let (mut quota, mut used) = (quota.clone(), Amounts::new());
                let neighbours =
                    self.inputs.bindings.values().filter(|binding| binding.metadata.namespace == *namespace);
                neighbours.for_each(|binding| capacity::add(&mut used, &capacity::usage(&binding.spec), 1));
                (quota.status.overall, quota.status.overall_used) = (quota.spec.overall.clone(), quantities(&used));
                // All is counted here, so nothing is waited for.
                quota.metadata.annotations.remove(RESERVATIONS);
                match quota::room(
                    &quota,
                    &after.metadata,
                    &capacity::usage(&before.spec),
                    &capacity::usage(&after.spec),
                ) {
                    Room::Exceeded(why) => Some(why),
                    _ => None,
                }
            })
    }

    /// `leaders` are the bindings that have dependencies, by namespace.
    pub fn attach(&mut self, key: &ObjectKey, template: &Value, leaders: &BTreeMap<String, Vec<(Binding, Edges)>>) {
        let (labels, near) =
            (Meta::of(template).labels, leaders.get(&key.name.namespace).map_or(&[][..], Vec::as_slice));
        let names_it = |(_, edges): &&(Binding, Edges)| {
            !self.skips.object(key)
                && edges
                    .dependencies
                    .iter()
                    .any(|needed| closeness(&dependency::selector(needed), &key.name, key, &labels).is_some())
        };
        let parents: Vec<_> = near.iter().filter(names_it).collect();
        let mut binding = bind::tie(&self.binding_or_blank(key), template);
        if parents.is_empty() && binding.spec.required_by.is_empty() {
            return;
        }
        let named: Vec<_> = parents.iter().map(|(parent, edges)| (parent.metadata.name.as_str(), edges)).collect();
        let stays = |name: &str, cluster: &str| {
            parents.iter().any(|(parent, _)| parent.metadata.name == name && parent.spec.suspends_dispatch_to(cluster))
        };
        dependency::attach(&mut binding, &named, stays);
        self.set_binding(key, Some(binding));
    }

    /// A template that was deleted and made again loses the copies that the old one had.
    pub fn note_rebirth(&self, key: &ObjectKey, template: &Value, was: Option<&Binding>, fate: &mut Fate) {
        let uid = Meta::of(template).uid;
        let is_reborn = match was {
            Some(was) => was.template_uid() != uid && was.metadata.is_owned_by(was.template_uid()),
            None => self.works(key).iter().any(|work| work.binding().is_some() && work.template_uid != uid),
        };
        if is_reborn {
            fate.note_fault(
                "its copies are those of an earlier object of this name, and would be DELETED first".into(),
            );
        }
    }

    /// The manifest that each cluster would be sent. One that is left out keeps what it has.
    pub async fn render(&self, key: &ObjectKey, template: &Value, fate: &mut Fate) -> BTreeMap<String, Value> {
        let (meta, binding, works) = (Meta::of(template), self.inputs.bindings.get(key), self.works(key));
        let is_synced = key.is("", "Namespace") && self.skips.syncs_namespace(&meta);
        let binding = binding.filter(|_| !is_synced);
        let overrides = Overrides::select(template, self.inputs.overrides_for(key));
        let renderer = Renderer::new(&meta, binding, &overrides).dividing_completions(template, works);
        let due = binding
            .filter(|_| !fate.is_waiting)
            .map(|binding| if fate.is_acted_on { binding.spec.destinations() } else { binding.spec.required_in() });
        let (shares, mut manifests) =
            (binding.filter(|_| fate.is_workload).map(schedule::shares_of).unwrap_or_default(), BTreeMap::new());
        let is_due = |name: &str| is_synced || due.as_ref().is_some_and(|due| due.contains(name));
        for member in
            self.inputs.members.iter().filter(|member| is_due(member.name()) && !member.metadata.is_deleting())
        {
            let (name, share) = (member.name(), shares.get(member.name()).copied());
            let has_finished = interpret::has_finished(key, &template["status"])
                || binding.is_some_and(|b| finished_copy(b, name).is_some());
            if has_finished && works.iter().all(|work| work.cluster() != name) {
                continue;
            }
            if binding.is_some_and(|binding| binding.spec.suspends_dispatch_to(name)) {
                fate.notes.push(format!("{name} is suspended, and gets no changes"));
                continue;
            }
            let revised = match share {
                Some(share) => patiently(async || self.interpreter.revise(template, share).await).await,
                None => Ok(template.clone()),
            };
            match revised.and_then(|revised| {
                renderer.render(&revised, share, member, &Meta::default()).map_err(|fault| fault.message)
            }) {
                Ok(work) => manifests.extend(work.spec.manifests().map(|manifest| (name.to_owned(), manifest.clone()))),
                Err(fault) => fate.note_fault(format!("{name} is frozen: {fault}")),
            }
        }
        manifests
    }
}
