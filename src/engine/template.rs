//! A template's pass: claim it, bind and schedule it, then bring its Works and its status up to date.

use std::{sync::Arc, time::Duration};

use serde_json::json;

use super::{
    Engine,
    held::{Held, shard_of_template},
    kinds::Sight,
    pass::{AT_ONCE, Pass, Template},
    works::HeldBack,
};
use crate::{
    api::{
        binding::Binding,
        names::binding_names,
        object::{Meta, Name, ObjectKey, decode},
        policy::Policy,
        resource::POLICIES,
    },
    decide::{
        bind,
        claim::{self, Claim},
        schedule::{self, Scheduling},
        skip,
    },
    runtime::{
        client::Part,
        error::{Error, Result},
        events::{Event, Recorder},
        queue::Job,
        store::Store,
        workers::Revisit,
    },
};

/// The policy's own pass wakes the template sooner, unless the policy changes first.
const RECHECK_PENDING: Duration = Duration::from_secs(1);

pub async fn reconcile(engine: Arc<Engine>, Job { key, .. }: Job<ObjectKey>) -> Result<Revisit> {
    let Some(hub) = engine.writer(shard_of_template(&key)) else { return Ok(None) };
    let mut pass = Pass::new(&engine, hub, &key);
    let binding = pass.load_binding().await?;
    if key.is("", "Namespace")
        && let Some(revisit) = pass.sync_namespace(binding.as_ref()).await?
    {
        return Ok(revisit);
    }
    match (engine.look_for(&key), binding) {
        (Sight::Present(store, held), binding) => pass.with_template(store, &held, binding).await,
        (_, None) if pass.works().is_empty() => Ok(None),
        (Sight::Unknown, _) => Err(Error::Invalid(format!("the hub's {} objects have not been listed yet", key.kind))),
        (_, None) => pass.sweep(None).await.map(|_| None),
        (_, Some(binding)) if binding.metadata.is_deleting() => pass.tear_down(&binding).await,
        (Sight::Absent(store), Some(binding)) if binding.metadata.is_owned_by(binding.template_uid()) => {
            pass.relies_on(&store, &key.name, None);
            pass.tear_down(&binding).await
        }
        (_, Some(binding)) => pass.release(None, Some(binding)).await,
    }
}

impl Pass<'_> {
    async fn with_template(
        &mut self,
        store: Arc<Store<Held>>,
        held: &Held,
        binding: Option<Binding>,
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
        let skipped = engine.settings.skips.object(key);
        let policies =
            if skipped { Vec::new() } else { engine.stores.policies_for(key, &meta.labels, holder.as_ref()) };
        if let Some(name) = holder.as_ref().filter(|_| !skipped) {
            let policy = policies.iter().map(|policy| &policy.object.metadata).find(|policy| policy.key() == *name);
            self.relies_on(engine.stores.policies.of(name), name, policy);
        }
        let is_served = |api_version: &str| engine.resolve(api_version, &key.kind).is_some();
        let claim = claim::choose(key, &meta.labels, holder.as_ref(), &policies, is_served);

        let home = engine.stores.namespaces.get(&Name::global(&key.name.namespace));
        let is_going = meta.is_deleting() || home.is_some_and(|namespace| namespace.meta.is_deleting());
        let will_rebind = claim != Claim::Nobody && !is_going;
        if let Some(deleted) = binding.as_ref().filter(|binding| binding.metadata.is_deleting()) {
            // The next binding adopts the Works, so deleting one by hand restarts nothing.
            return if will_rebind { self.let_go(deleted).await } else { self.tear_down(deleted).await };
        }
        if binding.is_none() && self.sweep(will_rebind.then_some(&meta.uid)).await? {
            return Ok(AT_ONCE);
        }
        if claim == Claim::Nobody && holder.is_none() && binding.is_none() {
            return Ok(None);
        }

        let mut template = Template::new(store.clone(), held.whole(&store, &self.hub).await?);
        match claim {
            Claim::Pending => Ok(Some(RECHECK_PENDING)),
            Claim::Owner { policy, api_version } if will_rebind && !skip::is_service_account_token(&template.body) => {
                if store.resource.api_version != api_version {
                    template = self.in_version(&template, api_version).await?;
                }
                let name = policy.metadata.key();
                if holder.is_none() && binding.is_none() && self.works().is_empty() {
                    self.trust();
                } else if holder.as_ref() != Some(&name) {
                    self.relies_on(engine.stores.policies.of(&name), &name, Some(&policy.metadata));
                }
                self.propagate(template, policy, binding).await
            }
            Claim::Owner { policy, .. } if holder == Some(policy.metadata.key()) => {
                self.report_frozen(Some(&template), binding.as_ref()).await
            }
            Claim::Frozen => self.report_frozen(Some(&template), binding.as_ref()).await,
            Claim::Owner { .. } | Claim::Nobody => self.release(Some(template), binding).await,
        }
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
    async fn release(&mut self, mut template: Option<Template>, mut binding: Option<Binding>) -> Result<Revisit> {
        // The template goes first: as long as it has marks, its binding keeps its kind watched.
        if let Some(template) = &mut template
            && self.mark(template, None).await?
        {
            let message = "no policy selects it any more, so its copies stay as they are";
            let event = Event::normal(&template.store.resource, &template.meta, "PolicyReleased", message);
            Recorder::happened(&self.hub, event).await;
        }
        if let Some(binding) = &mut binding
            && let Some(patch) = binding.metadata.patch_to(&claim::marked(&binding.metadata, None))
        {
            self.confirm().await?;
            *binding = decode(&self.bindings().patch(&self.hub, &binding.metadata, Part::Main, patch).await?)?;
        }
        self.report_frozen(template.as_ref(), binding.as_ref()).await
    }

    /// Says whether the marks had to change.
    pub(super) async fn mark(&mut self, template: &mut Template, owner: Option<&Meta>) -> Result<bool> {
        let Some(patch) = template.meta.patch_to(&claim::marked(&template.meta, owner)) else { return Ok(false) };
        self.confirm().await?;
        let reply = template.store.patch(&self.hub, &template.meta, Part::Main, patch).await?;
        *template = Template::new(template.store.clone(), reply);
        Ok(true)
    }

    async fn report_frozen(&mut self, template: Option<&Template>, binding: Option<&Binding>) -> Result<Revisit> {
        let Some(binding) = binding else { return Ok(None) };
        self.report(template, binding, &Scheduling::NotOurs, &HeldBack::default()).await
    }

    async fn propagate(
        &mut self,
        mut template: Template,
        policy: &Policy,
        current: Option<Binding>,
    ) -> Result<Revisit> {
        let owner = policy.metadata.key();
        let was_held =
            current.as_ref().is_some_and(|current| claim::holder_of(&current.metadata).as_ref() == Some(&owner));
        let before = current.as_ref().map(|current| current.spec.clusters.clone());
        // The binding comes before the claim, so that marks never exist without something that leads back to them.
        let claimed = async {
            let bound = self.bind(&template, policy, current).await?;
            self.mark(&mut template, Some(&policy.metadata)).await?;
            Ok(bound)
        };
        let (binding, scheduling) = match claimed.await {
            Ok(bound) => bound,
            Err(error) => return Err(self.explain(&template, "ApplyPolicyFailed", error).await),
        };
        let held_back = self.sync_works(&template, Some(&binding)).await?;

        let has_moved = scheduling == Scheduling::Placed && before.as_ref() != Some(&binding.spec.clusters);
        let placed = has_moved.then(|| format!("placed on {}", schedule::describe(&binding.spec.clusters)));
        let claimed = (!was_held).then(|| format!("claimed by {} {}", POLICIES.of(&owner).kind, owner.name));
        let message = claimed.into_iter().chain(placed).collect::<Vec<_>>().join("; ");
        if !message.is_empty() {
            let reason = if was_held { "ScheduleBindingSucceed" } else { "ApplyPolicySucceed" };
            let event = Event::normal(&template.store.resource, &template.meta, reason, &message);
            Recorder::happened(&self.hub, event).await;
        }
        let revisit = self.report(Some(&template), &binding, &scheduling, &held_back).await?;
        held_back.error.map_or(Ok(revisit), Err)
    }

    async fn bind(
        &mut self,
        template: &Template,
        policy: &Policy,
        current: Option<Binding>,
    ) -> Result<(Binding, Scheduling)> {
        let is_new = current.is_none();
        let current = match current {
            Some(current) => current,
            None => Binding { metadata: Meta::named(self.free_binding_name()?), ..Binding::default() },
        };
        let clusters = self.engine.stores.clusters.all();
        let mut wanted = bind::bind(&current, &template.body, policy)?;
        if is_new {
            schedule::recover(&mut wanted, &self.works(), &clusters);
        }
        let before = wanted.spec.clusters.clone();
        let scheduling = schedule::schedule(&mut wanted, &clusters);
        let Some(patch) = bind::changes(&current, &wanted) else { return Ok((current, scheduling)) };
        for dropped in before.iter().filter(|target| !wanted.spec.targets(&target.name)) {
            let seen = clusters.iter().map(|cluster| &cluster.metadata).find(|cluster| cluster.name == dropped.name);
            self.relies_on(&self.engine.stores.clusters, &Name::global(&dropped.name), seen);
        }
        self.confirm().await?;
        let stored = if is_new {
            self.bindings().create(&self.hub, json!(wanted)).await?
        } else {
            self.bindings().patch(&self.hub, &current.metadata, Part::Main, patch).await?
        };
        Ok((decode(&stored)?, scheduling))
    }

    fn free_binding_name(&self) -> Result<Name> {
        for name in binding_names(self.key) {
            match self.bindings().get(&name) {
                None => return Ok(name),
                Some(held) if held.template == *self.key => return Err(Error::Stale),
                Some(_) => {}
            }
        }
        Err(Error::Invalid("every name that its binding could have is taken".into()))
    }

    /// Tells the template's owner of a failure that will not pass by itself.
    pub(super) async fn explain(&mut self, template: &Template, reason: &str, error: Error) -> Error {
        if !error.is_race() && !error.is_outage() && !error.is_missing_namespace() {
            self.engine.events.persists(&self.hub, template.warning(reason, &error.to_string())).await;
        }
        error
    }
}
