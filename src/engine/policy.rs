//! A policy's pass. Every replica wakes its own templates, and the policy's owner also does its writes.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use super::Engine;
use crate::{
    api::{
        marks::{POLICY_FINALIZER, POLICY_ID},
        names::is_label_value,
        object::{Meta, Name, ObjectKey, split_api_version},
        policy::{Policy, ResourceSelector},
        resource::{BINDINGS, POLICIES},
    },
    decide::{claim, selector::closeness, validate::Checked},
    pass::cached::{Cached, candidates, claim_term},
    runtime::{
        client::{Client, Selection},
        error::Result,
        events::Event,
        queue::{Backoff, Job},
        shard::shard_of_name,
        workers::Revisit,
    },
};

const RECHECK_CLAIMS: Backoff = Backoff { base: Duration::from_millis(100), max: Duration::from_secs(5) };

/// For a policy that is being deleted: its uid, and how often we have looked whether its claims are gone.
type Release = Option<(String, u32)>;

pub async fn reconcile(engine: Arc<Engine>, job: Job<Name>, release: &mut Release) -> Result<Revisit> {
    let Job { key: name, lane, .. } = job;
    let store = engine.cache.policies.of(&name);
    let hub = engine.writer(shard_of_name(&name));
    if let (Some(hub), Some(policy)) = (&hub, store.get(&name))
        && !policy.object.metadata.is_deleting()
    {
        store.set_metadata(hub, &policy.object.metadata, &claim::stamped(&policy.object.metadata)).await?;
    }

    let policy = store.get(&name);
    let claimed = engine.claimed_by(&name);
    let is_released = claimed.is_empty();
    // Waking them at every look would cut short the backoff of a template that cannot be released.
    let looks = count_look(release, policy.as_ref().map(|policy| &policy.object.metadata));
    if looks <= 1 {
        let selected = policy.iter().flat_map(|policy| &policy.object.spec.resource_selectors);
        let selected =
            selected.flat_map(|selector| engine.selected(selector, &name)).map(|cached| cached.template.clone());
        // Each once: a second wake would find the first pass running, and cost another.
        let woken: BTreeSet<_> = claimed.into_iter().chain(selected).collect();
        woken.into_iter().for_each(|template| engine.wakers.templates.add(template, lane));
    }

    let (Some(hub), Some(policy)) = (hub, policy) else { return Ok(None) };
    let meta = &policy.object.metadata;
    if !meta.is_deleting() {
        engine.warn_about(&hub, &policy).await;
    } else if meta.has_finalizer(POLICY_FINALIZER.of(&name)) {
        if !is_released || engine.has_live_claims(&policy.object).await? {
            return Ok(Some(RECHECK_CLAIMS.delay(looks)));
        }
        store.set_metadata(&hub, meta, &meta.clone().without_finalizer(POLICY_FINALIZER.of(&name))).await?;
        *release = None;
        engine.wakers.kinds.notify_one();
    }
    Ok(None)
}

/// How many passes, with this one, have seen the policy being deleted.
fn count_look(release: &mut Release, policy: Option<&Meta>) -> u32 {
    let before = release.take();
    let Some(Meta { uid, .. }) = policy.filter(|policy| policy.is_deleting()) else { return 0 };
    let looks = before.filter(|(seen, _)| seen == uid).map_or(1, |(_, looks)| looks.saturating_add(1));
    *release = Some((uid.clone(), looks));
    looks
}

impl Engine {
    fn claimed_by(&self, policy: &Name) -> Vec<ObjectKey> {
        let (term, templates) = (claim_term(policy), self.kinds.stores());
        let stores = templates.iter().chain(self.cache.bindings.both());
        stores.flat_map(|store| store.find(&term)).map(|cached| cached.template.clone()).collect()
    }

    /// The templates that a selector picks, in a policy or a binding called `from`.
    pub(super) fn selected(&self, selector: &ResourceSelector, from: &Name) -> Vec<Arc<Cached>> {
        let namespace = selector.namespace().unwrap_or(&from.namespace);
        let stores = self.kinds.versions_of(split_api_version(&selector.api_version).0, &selector.kind);
        let near = stores.iter().flat_map(|store| candidates(store, selector, namespace));
        near.filter(|cached| closeness(selector, from, &cached.template, &cached.meta.labels).is_some()).collect()
    }

    async fn has_live_claims(&self, policy: &Policy) -> Result<bool> {
        let name = policy.metadata.key();
        let Some(id) = claim::id_of(&policy.metadata).filter(|id| is_label_value(id)) else { return Ok(false) };
        let selected = policy.spec.resource_selectors.iter().filter_map(|s| self.resolve(&s.api_version, &s.kind));
        let resources: BTreeSet<_> = selected.chain(BINDINGS.both().map(Clone::clone)).collect();
        for resource in resources.iter().filter(|resource| resource.namespaced || !name.is_namespaced()) {
            let marked =
                Selection::all(resource).within(&name.namespace).labelled(POLICY_ID.of(&name), id).metadata_only();
            // A policy that was cloned shares its id with the original, so the name decides.
            if self
                .hub
                .list(&marked)
                .await?
                .iter()
                .any(|object| claim::holder_of(&Meta::of(object)).as_ref() == Some(&name))
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn warn_about(&self, hub: &Client, Checked { object: policy, fault }: &Checked<Policy>) {
        let resource = POLICIES.of(&policy.metadata.key());
        if let Some(fault) = fault {
            let message = format!("{fault}; until it is corrected, this policy claims nothing new and changes nothing");
            self.events.persists(hub, Event::warning(resource, &policy.metadata, "InvalidPolicy", &message)).await;
        }
    }
}
