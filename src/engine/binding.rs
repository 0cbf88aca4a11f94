//! Makes a template's binding say what its policy and its parents call for, in one write.

use std::sync::Arc;

use serde_json::json;

use super::{
    held::Cached,
    notices::About,
    pass::{Pass, Template},
};
use crate::{
    api::{
        binding::Binding,
        names::binding_names,
        object::{Meta, decode},
        policy::Policy,
    },
    decide::{
        bind, claim,
        schedule::{self, Scheduling, candidate::Alarm},
    },
    runtime::{
        client::Part,
        error::{Error, Result},
        events::Event,
    },
};

/// The policy that is acting on a template, with the priority that its PriorityClass was found to have.
#[derive(Clone, Copy)]
pub struct Owner<'a> {
    pub policy: &'a Policy,
    pub priority: Option<i32>,
}

pub struct Bound {
    pub binding: Binding,
    pub scheduling: Scheduling,
    /// The template's replicas go into its copies.
    pub is_workload: bool,
    /// The template asks for more than it was granted, so its Works stay as they are.
    pub is_held: bool,
    /// A quota refused its count, and it is placed at the one that it had.
    pub is_placed_as_granted: bool,
    pub alarm: Alarm,
}

impl Bound {
    pub fn is_placed(&self) -> bool {
        self.scheduling.is_placed() || self.is_placed_as_granted
    }

    /// For a binding that no policy is acting on.
    pub fn unscheduled(binding: Binding) -> Self {
        Self {
            binding,
            scheduling: Scheduling::NotOurs,
            is_workload: false,
            is_held: false,
            is_placed_as_granted: false,
            alarm: Alarm::default(),
        }
    }
}

impl Pass<'_> {
    pub(super) async fn bind(
        &mut self,
        template: &Template,
        Owner { policy, priority }: Owner<'_>,
        is_due: bool,
        parents: &[Arc<Cached>],
        current: Option<Binding>,
    ) -> Result<Bound> {
        let workload = match self.engine.interpreter.workload(&template.body).await {
            Ok(workload) => workload,
            Err(error) => return Err(self.explain(template.alone(), "GetReplicasFailed", error).await),
        };
        let is_workload = workload.replicas.is_some();
        let mut current = self.or_blank(current)?;
        let mut wanted = bind::claimed(&current, &template.body, workload, policy, is_due, priority);
        if let Err(fault) = bind::require_count(&current, &wanted, is_workload) {
            return Err(self.explain(template.alone(), "GetReplicasFailed", fault.into()).await);
        }
        self.list_dependencies(template, &mut wanted).await?;
        self.attach(&template.meta, &mut wanted, parents);
        if is_workload && wanted.spec.replicas != current.spec.replicas {
            let message = format!("it has {} replicas", wanted.spec.replicas.unwrap_or(0));
            self.tell_routine(template.alone(), "GetReplicasSucceed", &message).await;
        }
        if current.metadata.uid.is_empty() {
            schedule::recover(&mut wanted, &self.works(), &self.engine.stores.clusters.all());
            // A queueing system's webhook suspends a binding as it is created, so it must see it unscheduled.
            if self.engine.stores.is_mutated_on_creation(self.bindings()) {
                current = self.store(template, &current, wanted).await?;
                wanted = current.clone();
            }
        }
        let (mut bound, _assumed) = self.place(template, &current, wanted).await?;
        bound.binding = self.store(template, &current, bound.binding).await?;
        Ok(Bound { is_workload, ..bound })
    }

    /// For a template that no policy is acting on. None if all that it had was parents, and now it has none.
    pub(super) async fn bind_to_parents(
        &mut self,
        template: &Template,
        parents: &[Arc<Cached>],
        current: Option<Binding>,
    ) -> Result<Option<Binding>> {
        let current = self.or_blank(current)?;
        let mut wanted = bind::tie(&current, &template.body);
        let disagree = self.attach(&template.meta, &mut wanted, parents);
        if wanted.spec.destinations().is_empty()
            && wanted.spec.placement.is_none()
            && claim::holder_of(&wanted.metadata).is_none()
        {
            return Ok(None);
        }
        let binding = self.store(template, &current, wanted).await?;
        if disagree {
            let message = "the workloads that need it differ on conflictResolution or preserveResourcesOnDeletion; \
                Overwrite and true prevail";
            let event =
                Event::warning(&self.bindings().resource, &binding.metadata, "DependencyPolicyConflict", message);
            self.engine.events.persists(&self.hub, event).await;
        }
        Ok(Some(binding))
    }

    /// Creates the binding if `current` is blank, and writes nothing if nothing has changed.
    pub(super) async fn store(
        &mut self,
        template: &Template,
        current: &Binding,
        mut wanted: Binding,
    ) -> Result<Binding> {
        let Some(patch) = bind::changes(current, &mut wanted, &template.meta) else { return Ok(wanted) };
        self.confirm().await?;
        let is_new = current.metadata.uid.is_empty();
        let mut write = if is_new { json!(wanted) } else { patch };
        self.note_change(&mut write);
        let reply = match is_new {
            true => self.bindings().create(&self.hub, write).await,
            false => self.bindings().patch(&self.hub, &current.metadata, Part::Main, write).await,
        };
        if !reply.as_ref().is_err_and(Error::is_race) {
            self.engine
                .metrics
                .applies
                .of([if reply.is_err() {
                    "error"
                } else if is_new {
                    "created"
                } else {
                    "updated"
                }])
                .inc();
        }
        let stored = match reply {
            Ok(stored) => decode(&stored)?,
            Err(error) => return Err(self.explain(About(template, None), "ApplyPolicyFailed", error).await),
        };
        self.tell_of_dependencies(template, current, &stored).await;
        self.tell_of_evictions(template, current, &stored).await;
        Ok(stored)
    }

    fn or_blank(&self, current: Option<Binding>) -> Result<Binding> {
        if let Some(current) = current {
            return Ok(current);
        }
        for name in binding_names(self.key) {
            match self.bindings().get(&name) {
                None => return Ok(Binding { metadata: Meta::named(name), ..Binding::default() }),
                Some(held) if held.template == *self.key => return Err(Error::Stale),
                Some(_) => {}
            }
        }
        Err(Error::Invalid("every name that its binding could have is taken".into()))
    }
}
