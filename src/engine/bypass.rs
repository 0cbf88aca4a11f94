//! Keeps the hub from calling webhooks and APIServices that are meant for members.
//!
//! Every replica does this, with no fence: such a webhook may refuse the very writes that a Lease or a claim takes.

use std::{sync::Arc, time::Duration};

use serde_json::Value;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

use super::Engine;
use crate::{
    api::{
        json::merge_diff,
        object::{Meta, Name},
        resource::{ENDPOINT_SLICES, NAMESPACES, SERVICES},
        shard::Labelling,
    },
    decide::{bypass, selector::closeness},
    runtime::{
        client::{Part, Selection},
        error::Result,
        events::{Event, Recorder},
        store::{Store, no_terms},
        watch::start_watcher,
    },
};

/// Services and namespaces are not watched for this.
const RECHECK: Duration = Duration::from_secs(10);
const COALESCE: Duration = Duration::from_millis(100);

pub async fn follow(engine: Arc<Engine>) {
    let bell = Arc::new(Notify::new());
    let stores = bypass::KINDS.map(|resource| {
        let bell = bell.clone();
        let store = Store::new(resource, |object| Ok(object.clone()), no_terms, move |_| bell.notify_one());
        start_watcher(&engine.actors, &engine.hub, Selection::all(resource), store.clone());
        store
    });
    let for_policies = bell.clone();
    engine.cache.policies.cluster.on_change(move |_| for_policies.notify_one());
    loop {
        for (store, object) in stores.iter().flat_map(|store| store.all().into_iter().map(move |it| (store, it))) {
            if let Err(error) = engine.bypass(store, &object).await
                && error.is_lasting()
            {
                tracing::warn!(kind = %store.resource.kind, name = %Name::of(&object), %error, "cannot bypass it on the hub");
            }
        }
        let [.., apis] = &stores;
        if let Err(error) = engine.finish_namespaces(apis).await {
            tracing::debug!(%error, "cannot finish the deletion of a namespace");
        }
        let _ = timeout(RECHECK, bell.notified()).await;
        sleep(COALESCE).await;
    }
}

impl Engine {
    async fn bypass(&self, store: &Store<Value>, stored: &Value) -> Result<()> {
        let (resource, meta, written) = (&store.resource, Meta::of(stored), bypass::wanted(stored, &[]));
        let (services, mut silent) = (bypass::services(&written), Vec::new());
        let is_selected = || {
            let key = resource.key(meta.key());
            let selects = |selector| closeness(selector, &Name::default(), &key, &meta.labels).is_some();
            let policies = self.cache.policies.cluster.all();
            !self.settings.skips.api(&resource.api_version, &resource.kind)
                && policies.iter().flat_map(|policy| &policy.object.spec.resource_selectors).any(selects)
        };
        match self.ownership.labelling() {
            Labelling::Leave => return Ok(()),
            // A replica that does not know the shard label would copy the bypass to members too.
            Labelling::Remove => {}
            // Copies outlast their policy, so a bypass does as well.
            Labelling::Add if services.is_empty() || (written == *stored && !is_selected()) => {}
            Labelling::Add => {
                for service in services {
                    if !silent.contains(&service) && !self.may_answer(&service).await? {
                        silent.push(service);
                    }
                }
            }
        }
        let Some(patch) = merge_diff(stored, &bypass::wanted(stored, &silent)) else { return Ok(()) };
        store.patch(&self.hub, &meta, Part::Main, patch).await?;
        if let Some(service) = silent.first() {
            let message = format!("the hub does not call it, since Service {service} has no pods there; members do");
            Recorder::happened(&self.hub, Event::warning(resource, &meta, "BypassedOnHub", &message)).await;
        }
        Ok(())
    }

    async fn may_answer(&self, name: &Name) -> Result<bool> {
        let Some(service) = self.hub.get(&SERVICES, name).await? else { return Ok(bypass::may_answer(None, false)) };
        let slices =
            Selection::all(&ENDPOINT_SLICES).within(&name.namespace).labelled("kubernetes.io/service-name", &name.name);
        let has_endpoints = self.hub.list(&slices).await?.iter().any(|slice| slice["endpoints"][0].is_object());
        Ok(bypass::may_answer(Some(&service), has_endpoints))
    }

    async fn finish_namespaces(&self, apis: &Store<Value>) -> Result<()> {
        let bypassed: Vec<_> = apis.all().iter().filter_map(|api| bypass::group_version(api)).collect();
        if !bypassed.is_empty() {
            for namespace in self.hub.list(&Selection::all(&NAMESPACES).with_fields("status.phase=Terminating")).await?
            {
                if let Some(finished) = bypass::finished(&namespace, &bypassed) {
                    self.hub.replace_subresource(&NAMESPACES, &Meta::of(&namespace), "finalize", finished).await?;
                }
            }
        }
        Ok(())
    }
}
