//! A template's pass: claim it, bind and schedule it, then bring its Works and its status up to date.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use super::{
    Engine,
    binding::{Bound, Owner},
    held::Cached,
    kinds::Sight,
    notices::About,
    pass::{AT_ONCE, Pass, Template},
    works::HeldBack,
};
use crate::{
    api::{
        binding::Binding,
        marks::ACTIVATED,
        object::{Meta, Name, ObjectKey, decode},
        policy::Policy,
        resource::POLICIES,
    },
    decide::{
        activation,
        claim::{self, Claim},
        schedule, skip,
    },
    runtime::{
        client::Part,
        error::{Error, Result},
        queue::Job,
        shard::shard_of_template,
        store::Store,
        trace,
        workers::Revisit,
    },
};

/// The policy's own pass wakes the template sooner, unless the policy changes first.
const RECHECK_PENDING: Duration = Duration::from_secs(1);
/// In seconds. A toleration may run for longer than any timer can.
const LONGEST_ALARM: i64 = 3600;

pub async fn reconcile(engine: Arc<Engine>, Job { key, .. }: Job<ObjectKey>) -> Result<Revisit> {
    engine.wakers.resting.remove(&key);
    let Some(hub) = engine.writer(shard_of_template(&key)) else { return Ok(None) };
    let mut pass = Pass::new(&engine, hub, &key);
    let binding = pass.load_binding().await?;
    if key.is("", "Namespace")
        && let Some(revisit) = pass.sync_namespace(binding.as_ref()).await?
    {
        return Ok(revisit);
    }
    let sight = engine.look_for(&key);
    if let Sight::Absent(store) = &sight {
        pass.relies_on(store, &key.name, None);
    }
    match (sight, binding) {
        (Sight::Present(store, held), binding) => pass.with_template(store, &held, binding).await,
        (_, None) if pass.works().is_empty() => Ok(None),
        (Sight::Unknown, _) => Err(Error::Invalid(format!("the hub's {} objects have not been listed yet", key.kind))),
        // Only a parent's binding keeps a dependency's kind watched.
        (Sight::Unwatched, None) if pass.awaits_a_parents_binding(None, false) || engine.wants(&key) => {
            Err(Error::Stale)
        }
        (_, None) => pass.sweep(None).await.map(|_| None),
        (_, Some(binding)) if binding.metadata.is_deleting() => pass.tear_down(&binding).await,
        (Sight::Absent(_), Some(binding)) if binding.metadata.is_owned_by(binding.template_uid()) => {
            pass.tear_down(&binding).await
        }
        (_, Some(mut binding)) => {
            pass.release(None, Some(&mut binding)).await?;
            pass.stand_by(None, Some(binding)).await
        }
    }
}

impl Pass<'_> {
    async fn with_template(
        &mut self,
        store: Arc<Store<Cached>>,
        held: &Cached,
        mut binding: Option<Binding>,
    ) -> Result<Revisit> {
        let (engine, key, meta) = (self.engine, self.key, &held.meta);
        self.relies_on(&store, &key.name, Some(meta));
        // The template was deleted and made again. Its copies go too: an update cannot change every field.
        if let Some(old) = binding.as_ref().filter(|binding| binding.template_uid() != meta.uid)
            && (old.metadata.is_deleting() || old.metadata.is_owned_by(old.template_uid()))
        {
            return self.tear_down(old).await;
        }

        // `kubectl replace` wipes a template's marks, so the binding remembers the claim too.
        let holder = claim::holder_of(meta).or_else(|| claim::holder_of(&binding.as_ref()?.metadata));
        let claiming = trace::stage("claim");
        let skipped = engine.settings.skips.object(key);
        let policies =
            if skipped { Vec::new() } else { engine.stores.policies_for(key, &meta.labels, holder.as_ref()) };
        if let Some(name) = holder.as_ref().filter(|_| !skipped) {
            let policy = policies.iter().map(|policy| &policy.object.metadata).find(|policy| policy.key() == *name);
            self.relies_on(engine.stores.policies.of(name), name, policy);
        }
        let is_served = |api_version: &str| engine.resolve(api_version, &key.kind).is_some();
        let claim = claim::choose(key, &meta.labels, holder.as_ref(), &policies, is_served);
        engine.metrics.matches.of([if claim == Claim::Nobody { "unmatched" } else { "matched" }]).inc();
        drop(claiming);

        let is_going = meta.is_deleting() || self.is_in_a_terminating_namespace().await?;
        let parents = if is_going { Vec::new() } else { self.parents(meta) };
        let will_rebind = (claim != Claim::Nobody || !parents.is_empty()) && !is_going;
        if !is_going && self.awaits_a_parents_binding(binding.as_ref(), holder.is_some()) {
            // Retries back off, which suits a parent that stays frozen.
            return Err(Error::Stale);
        }
        // A parent's new binding may have arrived between those two looks.
        if !will_rebind && !is_going && !self.parents(meta).is_empty() {
            return Err(Error::Stale);
        }
        if let Some(deleted) = binding.as_ref().filter(|binding| binding.metadata.is_deleting()) {
            // The next binding adopts the Works, so deleting one by hand restarts nothing.
            return if will_rebind { self.let_go(deleted).await } else { self.tear_down(deleted).await };
        }
        if binding.is_none() && self.sweep(will_rebind.then_some(&meta.uid)).await? {
            return Ok(AT_ONCE);
        }
        if !will_rebind && holder.is_none() && binding.is_none() {
            return Ok(None);
        }

        let mut template = Template::new(store.clone(), held.whole(&store, &self.hub).await?);
        self.trace_as_change(&template, binding.as_ref(), &parents);
        match claim {
            Claim::Pending => return Ok(Some(RECHECK_PENDING)),
            Claim::Owner { policy, api_version, preempts }
                if !is_going && !skip::is_service_account_token(&template.body) =>
            {
                let owner = Owner { policy, priority: engine.stores.priority_of(policy) };
                let has_override = |name: &Name| self.overrides().iter().any(|it| it.object.metadata.key() == *name);
                if let Some((missing, name)) = claim::awaited(policy, owner.priority, has_override) {
                    let message = format!("{} is waiting for {} {name}", describe(policy), missing.kind);
                    self.warn(template.alone(), "ApplyPolicyFailed", &message).await;
                    return self.stand_by(Some(&template), binding).await;
                }
                if store.resource.api_version != api_version {
                    template = self.in_version(&template, api_version).await?;
                }
                let name = policy.metadata.key();
                if holder.is_none() && binding.is_none() && self.works().is_empty() {
                    self.trust();
                } else if holder.as_ref() != Some(&name) {
                    let (labels, holder) = (meta.labels.clone(), holder.clone());
                    let read_again = move || engine.stores.policies_for(key, &labels, holder.as_ref());
                    self.relies_on_all(&engine.stores.policies, &policies, |it| &it.metadata, read_again);
                }
                return self.propagate(template, owner, holder.filter(|_| preempts), &parents, binding).await;
            }
            Claim::Owner { policy, .. } if holder == Some(policy.metadata.key()) => {}
            Claim::Frozen => {}
            Claim::Owner { .. } | Claim::Nobody => self.release(Some(&mut template), binding.as_mut()).await?,
        }
        // Made for its parents alone, a claimed template's binding would disown the Works that its policy placed.
        let is_lost = binding.is_none() && claim::holder_of(&template.meta).is_some();
        let has_parents =
            !parents.is_empty() || binding.as_ref().is_some_and(|binding| !binding.spec.required_by.is_empty());
        if has_parents && !is_going && !is_lost {
            self.follow_parents(&template, &parents, binding).await
        } else {
            self.stand_by(Some(&template), binding).await
        }
    }

    /// A yes is read live, since nothing wakes a template when its namespace turns out to be a new one.
    async fn is_in_a_terminating_namespace(&mut self) -> Result<bool> {
        let (namespaces, home) = (&self.engine.stores.namespaces, Name::global(&self.key.name.namespace));
        Ok(namespaces.get(&home).is_some_and(|namespace| namespace.meta.is_deleting())
            && namespaces.fetch(&self.hub, &home).await?.is_none_or(|live| Meta::of(&live).is_deleting()))
    }

    async fn in_version(&mut self, template: &Template, api_version: &str) -> Result<Template> {
        let mut stores = self.engine.kinds.versions_of(&self.key.group, &self.key.kind).into_iter();
        let store = stores.find(|store| store.resource.api_version == api_version).ok_or(Error::Stale)?;
        let held =
            store.get(&self.key.name).filter(|held| held.meta.resource_version == template.meta.resource_version);
        let body = held.ok_or(Error::Stale)?.whole(&store, &self.hub).await?;
        Ok(Template::new(store, body))
    }

    /// Takes the claim's marks off. The copies stay as they are until another policy claims the template.
    async fn release(&mut self, template: Option<&mut Template>, binding: Option<&mut Binding>) -> Result<()> {
        // The template goes first: as long as it has marks, its binding keeps its kind watched.
        if let Some(template) = template
            && self.mark(template, claim::marked(&template.meta, None)).await?
        {
            let message = "no policy selects it any more, so its copies stay as they are";
            self.tell(template.alone(), "PolicyReleased", message).await;
        }
        if let Some(binding) = binding
            && let Some(patch) = binding.metadata.patch_to(&claim::marked(&binding.metadata, None))
        {
            self.confirm().await?;
            *binding = decode(&self.bindings().patch(&self.hub, &binding.metadata, Part::Main, patch).await?)?;
        }
        Ok(())
    }

    /// Says whether the marks had to change.
    pub(super) async fn mark(&mut self, template: &mut Template, wanted: Meta) -> Result<bool> {
        let Some(patch) = template.meta.patch_to(&wanted) else { return Ok(false) };
        self.confirm().await?;
        match template.store.patch(&self.hub, &template.meta, Part::Main, patch).await {
            Ok(reply) => *template = Template::new(template.store.clone(), reply),
            Err(error) => return Err(self.explain(template.alone(), "ApplyPolicyFailed", error).await),
        }
        Ok(true)
    }

    /// Decides nothing new. It finishes a removal that the binding already records, and keeps the status true.
    async fn stand_by(&mut self, template: Option<&Template>, binding: Option<Binding>) -> Result<Revisit> {
        let Some(binding) = binding else { return Ok(None) };
        self.remove_surplus(&binding).await?;
        self.report(template, &Bound::unscheduled(binding), &HeldBack::default()).await
    }

    async fn follow_parents(
        &mut self,
        template: &Template,
        parents: &[Arc<Cached>],
        current: Option<Binding>,
    ) -> Result<Revisit> {
        let bound = match (self.bind_to_parents(template, parents, current.clone()).await, current) {
            (Ok(Some(binding)), _) => {
                Bound { is_workload: binding.spec.replicas.is_some(), ..Bound::unscheduled(binding) }
            }
            (Ok(None), Some(unneeded)) => return self.tear_down(&unneeded).await,
            (Ok(None), None) => return Ok(None),
            (Err(error), _) => {
                if error.is_lasting() {
                    self.warn_parents(parents, &error.to_string()).await;
                }
                return Err(error);
            }
        };
        // Where it was placed by a policy that is not acting now, it stays as it is.
        let spec = &bound.binding.spec;
        let required: BTreeSet<_> = spec.required_in();
        let held_back = self.sync_works(template, Some(&bound), required).await?;
        let revisit = self.report(Some(template), &bound, &held_back).await?;
        held_back.error.map_or(Ok(revisit), Err)
    }

    async fn propagate(
        &mut self,
        mut template: Template,
        owner @ Owner { policy, .. }: Owner<'_>,
        preempted: Option<Name>,
        parents: &[Arc<Cached>],
        current: Option<Binding>,
    ) -> Result<Revisit> {
        let was_held =
            current.as_ref().and_then(|current| claim::holder_of(&current.metadata)) == Some(policy.metadata.key());
        let before = current.as_ref().map(|current| current.spec.clusters.clone());
        let activation = activation::of(&template.body, policy, current.as_ref());
        // The binding comes before the claim, so that marks never exist without something that leads back to them.
        let claimed = async {
            let bound = self.bind(&template, owner, activation.is_due, parents, current).await?;
            let mut marks = claim::marked(&template.meta, Some(&policy.metadata));
            marks.annotations.extend(activation.content.map(|digest| (ACTIVATED.into(), digest)));
            self.mark(&mut template, marks).await.map(|_| bound)
        };
        let claimed = claimed.await;
        if let Some(loser) = preempted {
            self.tell_of_preemption(&template, policy, &loser, claimed.as_ref().err()).await;
        }
        let mut bound = claimed?;
        let (lingers, unready) = self.purge_directly(&template, &bound).await?;
        let is_held = lingers || bound.is_held;
        let due = if is_held { BTreeSet::new() } else { bound.binding.spec.destinations() };
        let mut held_back = self.sync_works(&template, Some(&bound), due).await?;
        held_back.reasons.extend(unready.reasons);
        held_back.error = held_back.error.or(unready.error);
        if !is_held && held_back.is_empty() {
            self.finish_evictions(&template, &mut bound).await?;
        }

        let binding = &bound.binding;
        let has_moved = bound.scheduling.is_placed() && before.as_ref() != Some(&binding.spec.clusters);
        self.engine.metrics.schedules.of(["Success"]).inc_by(has_moved.into());
        let placed = has_moved.then(|| format!("placed on {}", schedule::describe(&binding.spec.clusters)));
        let lazily = if activation.is_due { "" } else { ", which takes effect when the template next changes" };
        let claimed = (!was_held).then(|| format!("claimed by {}{lazily}", describe(policy)));
        let message = claimed.into_iter().chain(placed.clone()).collect::<Vec<_>>().join("; ");
        if !message.is_empty() {
            self.tell(
                template.alone(),
                if was_held { "ScheduleBindingSucceed" } else { "ApplyPolicySucceed" },
                &message,
            )
            .await;
        }
        if let Some(placed) = placed {
            self.tell_routine(About(&template, Some(binding)), "ScheduleBindingSucceed", &placed).await;
        }
        let revisit = self.report(Some(&template), &bound, &held_back).await?;
        let alarm = bound.alarm.0.map(|time| {
            Duration::from_secs(time.saturating_sub(self.hub.now()).clamp(1, LONGEST_ALARM).unsigned_abs())
        });
        held_back.error.map_or(Ok(revisit.into_iter().chain(alarm).min()), Err)
    }

    async fn tell_of_preemption(
        &mut self,
        template: &Template,
        winner: &Policy,
        loser: &Name,
        failure: Option<&Error>,
    ) {
        let (winner, loser) = (describe(winner), format!("{} {}", POLICIES.of(loser).kind, loser.name));
        match failure {
            None => {
                self.engine.metrics.preemptions.of(["success"]).inc();
                self.tell(template.alone(), "PreemptPolicySucceed", &format!("{winner} took it from {loser}")).await;
            }
            Some(error) if error.is_lasting() => {
                self.engine.metrics.preemptions.of(["error"]).inc();
                let message = format!("{winner} cannot take it from {loser}: {error}");
                self.warn(template.alone(), "PreemptPolicyFailed", &message).await;
            }
            Some(_) => {}
        }
    }
}

fn describe(policy: &Policy) -> String {
    format!("{} {}", POLICIES.of(&policy.metadata.key()).kind, policy.metadata.name)
}
