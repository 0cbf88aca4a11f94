//! Carries out a batch: checks it against the promises, verifies what it rests on, writes, and folds the replies in.

use std::{collections::BTreeMap, sync::Arc};

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{Pass, Removed, brake::write_lease, cache::Assumed};
use crate::{
    api::{
        json,
        marks::{HELD, TAKEN_BACK, TEMPLATE_DELETED},
        names::work_names,
        object::{Meta, Name, ObjectKey, decode},
        resource::{BINDINGS, Resource, Scoped},
    },
    decide::{
        aggregate::WorkSummary,
        apply::data::may_hold_data,
        claim, interpret, promises,
        step::{
            batch::{self, About, Batch, Count, Level, Read, Removal, Write},
            facts::{Lookup, Template},
            shard_label,
        },
        validate::Checked,
    },
    runtime::{
        client::Part,
        error::{Error, Result},
        events::Event,
        require_readable,
        store::{Store, revision},
        trace,
    },
};

/// How many requests one pass has in flight.
pub const IN_FLIGHT: usize = 16;
/// How many clusters the event of a removal names.
const NAMES_SHOWN: usize = 10;

impl Pass<'_> {
    pub(super) async fn execute(&mut self, batch: Batch, assumed: Option<Assumed<'_>>) -> Result<()> {
        if !batch.writes.is_empty() {
            let verdict = promises::check(&self.facts, &batch);
            self.host.note_verdict(verdict);
            verdict.map_err(|promise| Error::Invalid(format!("a write would break a promise: {promise}")))?;
        }
        let Batch { verify, writes, mut events, if_refused, is_optional, counts } = batch;
        let (is_claim, mut refusals) = (writes.iter().any(is_of_the_claim), Vec::new());
        let result = async {
            // No wait may come between a live read and the writes that rest on it.
            let may_wait = verify.is_empty();
            if !may_wait && writes.iter().any(|write| matches!(write, Write::Work { .. })) {
                self.host.wait_for_watch().await;
            }
            self.verify(verify).await?;
            self.write_all(writes, may_wait, &mut refusals).await
        };
        let result = result.await;
        drop(assumed);

        refusals.extend(result.clone().err());
        if !refusals.is_empty() {
            events.retain(|event| event.level == Level::Warning);
        }
        for error in refusals.iter().filter(|error| error.is_lasting()) {
            let warn =
                |event: &batch::Event| batch::Event { message: format!("{}{error}", event.message), ..event.clone() };
            events.extend(if_refused.iter().map(warn));
        }
        let has_failed = is_claim && result.as_ref().is_err_and(|error| !error.is_race());
        let is_preemption = events.iter().any(|event| event.reason == "PreemptPolicyFailed");
        let failures =
            [has_failed.then_some(Count::Apply("error")), is_preemption.then_some(Count::Preemption("error"))];
        let counts = counts.into_iter().filter(|count| result.is_ok() || matches!(count, Count::Match(_)));
        counts.chain(failures.into_iter().flatten()).for_each(|count| self.host.count(count));
        for event in events {
            self.record(event).await;
        }
        result.or_else(|error| if is_optional && error.is_lasting() { Ok(()) } else { Err(error) })
    }

    async fn verify(&mut self, reads: Vec<Read>) -> Result<()> {
        let looks: Vec<_> = reads.iter().map(|read| self.verify_one(read)).collect();
        stream::iter(looks).buffer_unordered(IN_FLIGHT).try_collect::<()>().await?;
        self.facts.verified.extend(reads);
        Ok(())
    }

    async fn verify_one(&self, read: &Read) -> Result<()> {
        let (cache, hub, facts) = (self.host.cache(), self.host.hub(), &self.facts);
        let require = |is_same: bool| if is_same { Ok(()) } else { Err(Error::Stale) };
        match read {
            Read::Cluster(..) | Read::AllPolicies | Read::AllOverrides if !self.host.has_other_writers() => Ok(()),
            Read::Template(seen) => self.host.verify_template(&facts.key, seen.as_deref()).await,
            Read::Binding(name, seen) => cache.bindings.of(name).confirm(hub, name, seen.as_deref()).await,
            Read::Policy(name, seen) => cache.policies.of(name).confirm(hub, name, seen.as_deref()).await,
            Read::Cluster(name, seen) => cache.clusters.confirm(hub, &Name::global(name), seen.as_deref()).await,
            Read::Quota(name, seen) => cache.quotas.confirm(hub, name, seen.as_deref()).await,
            Read::Work(work) => cache.works.confirm(hub, &work.meta.key(), Some(&work.meta.resource_version)).await,
            Read::WorkSpec(work) => {
                let (seen, live) = (&work.meta, cache.works.fetch(hub, &work.meta.key()).await?.as_ref().map(Meta::of));
                require(
                    live.is_some_and(|it| {
                        (&it.uid, it.generation) == (&seen.uid, seen.generation) && !it.is_deleting()
                    }),
                )
            }
            Read::NoWork { template, cluster } => {
                for name in work_names(template, cluster) {
                    let live = cache.works.fetch(hub, &name).await?;
                    require(live.is_none_or(|work| is_anothers(&work, template)))?;
                }
                Ok(())
            }
            Read::Rollout(..) | Read::AllRollouts | Read::Strategy(..) | Read::Dependency(..) => {
                self.verify_for_rollout(read).await
            }
            Read::AllPolicies => {
                self.catch_up(&cache.policies).await?;
                let template = &facts.template().ok_or(Error::Stale)?.meta;
                let holder = claim::recorded(template, facts.binding.as_ref());
                let now = cache.policies_for(&facts.key, &template.labels, holder.as_ref());
                require(
                    now.iter().map(|it| &it.object.metadata).eq(facts.policies.iter().map(|it| &it.object.metadata)),
                )
            }
            Read::AllOverrides => {
                self.catch_up(&cache.overrides).await?;
                let now = cache.overrides_for(&facts.key);
                require(
                    now.iter().map(|it| &it.object.metadata).eq(facts.overrides.iter().map(|it| &it.object.metadata)),
                )
            }
        }
    }

    async fn catch_up<T: Send + Sync + 'static>(&self, stores: &Scoped<Arc<Store<Checked<T>>>>) -> Result<()> {
        let (hub, name, now) = (self.host.hub(), &self.facts.key.name, Instant::now());
        stores.cluster.catch_up(hub, "", now).await?;
        if name.is_namespaced() {
            stores.namespaced.catch_up(hub, &name.namespace, now).await?;
        }
        Ok(())
    }

    /// Writes to Works that follow one another go out together. `refusals` gets those that the pass can go on without.
    async fn write_all(&mut self, writes: Vec<Write>, may_wait: bool, refusals: &mut Vec<Error>) -> Result<()> {
        let mut writes = writes.into_iter().peekable();
        while let Some(first) = writes.next() {
            if !matches!(first, Write::Quota(_)) {
                self.quota_lock = None;
            }
            if work_of(&first).is_none() {
                self.write(first).await?;
                continue;
            }
            let kind = std::mem::discriminant(&first);
            let rest = std::iter::from_fn(|| writes.next_if(|next| std::mem::discriminant(next) == kind));
            self.write_works(std::iter::once(first).chain(rest).collect(), may_wait, refusals).await?;
        }
        Ok(())
    }

    async fn write(&mut self, write: Write) -> Result<()> {
        let (cache, hub) = (self.host.cache(), self.host.hub());
        let bindings = cache.bindings.of(&self.facts.key.name);
        let binding = self.facts.binding.as_ref().map(|binding| &binding.metadata).ok_or(Error::Stale);
        let reply = match write {
            Write::CreateBinding(wanted) => bindings.create(hub, self.with_change(json!(wanted))).await?,
            // Lifting a finalizer is no change that reaches a member.
            Write::PatchBinding(_, patch) if binding.as_ref().is_ok_and(|it| it.is_deleting()) => {
                bindings.patch(hub, binding?, Part::Main, patch).await?
            }
            Write::PatchBinding(_, patch) => bindings.patch(hub, binding?, Part::Main, self.with_change(patch)).await?,
            Write::BindingStatus(patch) => bindings.patch(hub, binding?, Part::Status, patch).await?,
            Write::LabelBinding(shard) => bindings.patch(hub, binding?, Part::Main, shard_label::patch(shard)).await?,
            Write::DeleteBinding => return bindings.delete(hub, binding?).await,
            Write::PatchTemplate(patch) => {
                let unlabelled = shard_label::left_out_of(&patch);
                return match (self.patch_template(Part::Main, patch).await, unlabelled) {
                    // The hub's admission rules may allow only the labels that they know.
                    (Err(error), Some(patch)) if error.is_lasting() => self.patch_template(Part::Main, patch).await,
                    (result, _) => result,
                };
            }
            Write::TemplateStatus(patch) => {
                let Err(error) = self.patch_template(Part::Status, patch.clone()).await else { return Ok(()) };
                return match error.refusal().and_then(|refusal| interpret::for_older_hub(patch, &refusal.message)) {
                    Some(patch) => self.patch_template(Part::Status, patch).await,
                    None => Err(error),
                };
            }
            Write::Quota(both) => return cache.quotas.set_metadata(hub, &both[0], &both[1]).await.map(drop),
            Write::Lease(both) => return write_lease(hub, &both[0], &both[1]).await,
            Write::Rollout(write) => return self.write_for_rollout(write).await,
            Write::Work { .. }
            | Write::TakeBack(_)
            | Write::Annotate { .. }
            | Write::Label(..)
            | Write::DeleteWork { .. } => {
                return Ok(());
            }
        };
        let stored = &self.facts.binding.insert(decode(&reply)?).metadata;
        // The reply to a write is as good as a live read.
        self.facts.verified.push(Read::Binding(stored.key(), batch::version(Some(stored))));
        self.facts.is_binding_ahead_of_watch = true;
        Ok(())
    }

    /// Notes which change a write is for, on a write that is being made anyway.
    fn with_change(&self, mut body: Value) -> Value {
        trace::change(self.host.now_millis()).note_on(&mut body);
        body
    }

    async fn patch_template(&mut self, part: Part, patch: Value) -> Result<()> {
        let (Some(store), Lookup::Present(template)) = (&self.templates, &mut self.facts.template) else {
            return Err(Error::Stale);
        };
        let is_unchanged =
            |seen: &Meta| store.get(&seen.key()).is_some_and(|it| it.meta.resource_version == seen.resource_version);
        match store.patch(self.host.hub(), &template.meta, part, patch).await {
            Ok(body) => *template = Template { resource: template.resource.clone(), meta: Meta::of(&body), body },
            // The server said that it is not there, and then that it is, unchanged.
            Err(Error::Stale) if part == Part::Status && is_unchanged(&template.meta) => {
                return Err(Error::Invalid(format!("{} has no status subresource on the hub", store.resource.kind)));
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    async fn write_works(&mut self, writes: Vec<Write>, may_wait: bool, refusals: &mut Vec<Error>) -> Result<()> {
        let send = async |write: Write| {
            let (cluster, name) = work_of(&write).unwrap_or_default();
            let removal = match &write {
                Write::DeleteWork { work, reason, preserve, .. } => {
                    Some((work.clone(), *reason, *preserve || work.preserves))
                }
                _ => None,
            };
            let is_vital = !matches!(write, Write::Work { .. });
            if may_wait && matches!(write, Write::Work { .. }) {
                self.host.wait_for_watch().await;
            }
            (self.write_work(write).await, cluster, name, removal, is_vital)
        };
        let sends: Vec<_> = writes.into_iter().map(send).collect();
        let results: Vec<_> = stream::iter(sends).buffer_unordered(IN_FLIGHT).collect().await;

        let mut works: BTreeMap<_, _> = self.facts.works.drain(..).map(|work| (work.meta.key(), work)).collect();
        let (mut removed, mut fatal) = (BTreeMap::<_, Vec<_>>::new(), None);
        for (result, cluster, name, removal, is_vital) in results {
            match result {
                Ok(()) => {
                    works.remove(&name);
                    works.extend(self.host.cache().works.get(&name).map(|work| (name, work)));
                    if let Some((work, reason, preserve)) = removal {
                        removed.entry((reason, preserve)).or_default().push(work);
                        self.removals.push(Removed { cluster, reason, preserve });
                    }
                }
                Err(error) if is_vital => fatal = fatal.or(Some(error)),
                Err(error) => {
                    let error = if self.facts.key.is("", "Secret") { error.redacted() } else { error };
                    let cause = (!error.is_race() && !error.is_outage()).then(|| error.to_string());
                    self.facts.failed_writes.insert(cluster, cause);
                    self.failure.get_or_insert(error.clone());
                    refusals.push(error);
                }
            }
        }
        self.facts.works = works.into_values().collect();
        for ((reason, preserve), works) in removed {
            self.announce_removal(reason, preserve, &works).await;
        }
        fatal.map_or(Ok(()), Err)
    }

    async fn write_work(&self, write: Write) -> Result<()> {
        let (works, hub) = (&self.host.cache().works, self.host.hub());
        match write {
            Write::Work { current: None, body, .. } => self.create_work(body).await,
            Write::Work { current: Some(work), body, .. } => {
                works.patch(hub, &work.meta, Part::Main, self.with_change(body)).await.map(drop)
            }
            Write::TakeBack(work) => {
                let patch = json!({"metadata": {"annotations": {TAKEN_BACK: work.meta.resource_version}}});
                works.patch(hub, &work.meta, Part::Main, patch).await.map(drop)
            }
            Write::Annotate { work, key, value } => {
                // The replica that counts the held Works has to see this one at once.
                let mut patch = if key == HELD && value.is_some() { shard_label::patch(None) } else { json!({}) };
                json::set(&mut patch, &["metadata", "annotations", key], value);
                works.patch(hub, &work.meta, Part::Main, patch).await.map(drop)
            }
            Write::Label(work, shard) => {
                works.patch(hub, &work.meta, Part::Main, shard_label::patch(shard)).await.map(drop)
            }
            Write::DeleteWork { work, preserve: false, with_data: false, .. } => works.delete(hub, &work.meta).await,
            Write::DeleteWork { work, preserve, with_data, .. } => {
                let mut patch =
                    if preserve { json!({"spec": {"preserveResourcesOnDeletion": true}}) } else { json!({}) };
                if with_data {
                    json::set_annotation(&mut patch, TEMPLATE_DELETED, "true");
                }
                works.delete(hub, &Meta::of(&works.patch(hub, &work.meta, Part::Main, patch).await?)).await
            }
            _ => Ok(()),
        }
    }

    async fn create_work(&self, body: Value) -> Result<()> {
        let (cache, hub, name) = (self.host.cache(), self.host.hub(), Name::of(&body));
        let is_taken = |work: Value| !self.facts.is_of_a_template() || is_anothers(&work, &self.facts.key);
        let created = cache.works.create(hub, self.with_change(body)).await;
        if matches!(created, Err(Error::Stale))
            && cache.works.get(&name).is_none()
            && hub.read(&cache.works.resource, &name).await?.is_some_and(is_taken)
        {
            cache.taken_work_names.insert(name);
        }
        created.map(drop)
    }

    /// The reason goes to the log, the trace and an event.
    async fn announce_removal(&self, reason: Removal, preserve: bool, works: &[Arc<WorkSummary>]) {
        let mut clusters: Vec<_> = works.iter().map(|work| work.cluster()).collect();
        clusters.sort_unstable();
        let (name, fate) =
            (format!("{reason:?}"), if preserve { "left running, unmanaged, in" } else { "removed from" });
        for cluster in &clusters {
            tracing::info!(object = %self.facts.key, cluster, reason = name, "a copy is {fate} its cluster: {reason}");
            trace::note("remove copy", &[("fairlead.cluster", cluster), ("fairlead.reason", &name)]);
        }
        let more = Some(clusters.len().saturating_sub(NAMES_SHOWN)).filter(|more| *more > 0);
        let more = more.map(|more| format!(" and {more} more")).unwrap_or_default();
        let is_asked = preserve || [Removal::TemplateDeleted, Removal::TemplateReplaced].contains(&reason);
        let unless =
            if !is_asked && may_hold_data(&self.facts.key) { "; one that holds data is released instead" } else { "" };
        let message =
            format!("{fate} {}{more}: {reason}{unless}", clusters[..clusters.len().min(NAMES_SHOWN)].join(", "));
        // A namespace that is being deleted takes no new events.
        if let Some(work) = works.first().filter(|_| !self.facts.is_in_terminating_namespace) {
            self.record(template_of(work).normal("CopyRemoved", message)).await;
        }
    }

    async fn record(&self, batch::Event { level, about, reason, message }: batch::Event) {
        if !self.host.wants_events(level) {
            return;
        }
        let binding = self.facts.binding.as_ref().map(|it| (BINDINGS.of(&self.facts.key.name), &it.metadata));
        let template = self.facts.template().map(|template| (&template.resource, &template.meta));
        let objects = match &about {
            About::Template => [template, None],
            About::Binding => [binding, None],
            About::Both => [binding, template],
            About::Other(other) => [Some((&other.0, &other.1)), None],
        };
        let make = if level == Level::Warning { Event::warning } else { Event::normal };
        for (resource, meta) in objects.into_iter().flatten() {
            self.host.record(level, make(resource, meta, reason, &message)).await;
        }
    }
}

/// Whether a Work has only its name in common with a template's. One that cannot be read may be the template's.
fn is_anothers(work: &Value, template: &ObjectKey) -> bool {
    let work = require_readable(work).and_then(|()| decode(work)).map(WorkSummary::of);
    work.is_ok_and(|work| work.template != *template || !work.is_of_a_template())
}

fn is_of_the_claim(write: &Write) -> bool {
    matches!(write, Write::CreateBinding(_) | Write::PatchBinding(..))
}

/// The cluster and the name of the Work that a write is to.
fn work_of(write: &Write) -> Option<(String, Name)> {
    let named = |work: &WorkSummary| (work.cluster().to_owned(), work.meta.key());
    match write {
        Write::Work { cluster, current: None, body, .. } => Some((cluster.clone(), Name::of(body))),
        Write::Work { current: Some(work), .. }
        | Write::TakeBack(work)
        | Write::Annotate { work, .. }
        | Write::Label(work, _)
        | Write::DeleteWork { work, .. } => Some(named(work)),
        _ => None,
    }
}

/// Whom to tell of a Work's removal: its template, even if that is gone and only the Work remembers it.
fn template_of(work: &WorkSummary) -> About {
    let (api_version, kind) = (work.api_version.clone().into(), work.template.kind.clone().into());
    let resource = Resource { api_version, kind, plural: "".into(), namespaced: work.template.name.is_namespaced() };
    // An event is recorded once for each generation, and the same cluster may be left again in the same one.
    let (uid, generation) = (work.template_uid.clone(), revision(&work.meta.resource_version).cast_signed());
    About::other(&resource, &Meta { uid, generation, ..Meta::named(work.template.name.clone()) })
}
