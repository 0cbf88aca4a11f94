//! What applying or deleting some manifests would do to the fleet.

mod apply;
mod changes;
mod diff;
mod forecast;
mod knock_on;
mod scope;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde_json::{Value, json};

pub use self::changes::{Action, CopyPlan, ObjectPlan};
use self::{
    changes::Present,
    forecast::{Fate, Forecast},
    scope::{Reader, require_all_read},
};
use super::{
    inputs::{FLEET_WIDE, Inputs},
    manifests::Manifest,
    replicas::Replicas,
    view::View,
};
use crate::{
    api::{
        json,
        object::{Name, ObjectKey, type_of},
        quantity::{Amounts, quantities},
        resource::{
            BINDINGS, CLUSTERS, CUSTOMIZATIONS, INTERPRETER_WEBHOOKS, OVERRIDES, POLICIES, QUOTAS, TAINT_POLICIES,
            WORKS,
        },
        time::Seconds,
    },
    decide::{capacity, dependency, edges::Edges, interpret::pod_spec_pointer, skip::SkipFlags},
    interpreter::Interpreter,
    runtime::{
        client::{Client, Selection},
        discovery::Catalog,
        lease::read_leases,
    },
};

/// Its JSON form is public.
#[derive(Default, Serialize)]
pub struct Plan {
    pub objects: Vec<ObjectPlan>,
    /// What the plan had to assume.
    pub notes: BTreeSet<String>,
}

/// Without a hub, the fleet is what the files say.
pub async fn plan(manifests: &[Manifest], hub: Option<(&Client, &Catalog)>, is_deletion: bool) -> Result<Plan> {
    let (mut plan, (mut view, skips, now)) = (Plan::default(), read(hub).await?);
    let mut reader = Reader { hub, listed: BTreeSet::new(), settled: BTreeSet::new(), deleted: Vec::new() };
    let mut unborn = BTreeSet::new();
    for manifest in manifests {
        let (key, (api_version, kind)) = (ObjectKey::of(&manifest.object), type_of(&manifest.object));
        let is_derived = key.group == WORKS.group() && hub.is_some();
        ensure!(
            !is_derived,
            manifest.complaint("kind", "Fairlead writes these itself, and cannot plan a change to one")
        );
        let served = hub.and_then(|(hub, catalog)| Some((hub, &catalog.find(api_version, kind)?.resource)));
        if let Some((hub, resource)) = served.filter(|_| reader.settled.insert(key.clone())) {
            let live = hub
                .get(resource, &key.name)
                .await
                .with_context(|| manifest.complaint("", "cannot read it on the hub"))?;
            live.into_iter().for_each(|live| view.insert(live));
        }
        reader.settled.insert(key.clone());
        if is_deletion {
            reader.deleted.extend(apply::delete(&mut view, manifest, now)?);
            continue;
        }
        let (live, mut stored) = (view.objects.get(&key), None);
        if let Some((hub, resource)) = served {
            stored = apply::rehearse(hub, resource, manifest, live).await?;
            if stored.is_none() && live.is_some() {
                plan.notes.insert(format!(
                    "You may not change {}, so diffs can show the hub's defaults as removed.",
                    resource.plural
                ));
            }
        }
        let stored = stored.map_or_else(|| apply::merge(manifest, live, now), Ok)?;
        unborn.extend((live.is_none() && manifest.object["metadata"]["uid"].is_null()).then_some(key));
        view.insert(stored);
    }
    knock_on::taint_clusters(&mut view, now);
    let rebalanced = knock_on::rebalance(&mut view, now);
    let (skips, inputs) = (skips.parsed().unwrap_or_default(), Inputs::of(&view, now));
    let affected = reader.affected(&mut view, &inputs, &rebalanced).await?;
    plan.assume_capable_clusters(&mut view, &reader.settled);

    let present = Present::of(&view, inputs.bindings);
    let all = |resource| view.all::<Value>(resource).collect();
    let interpreter =
        Interpreter::of(all(&CUSTOMIZATIONS), all(&INTERPRETER_WEBHOOKS), hub.map(|(hub, _)| hub.clone()));
    let in_files: BTreeSet<_> = manifests.iter().map(|manifest| type_of(&manifest.object)).collect();
    let is_served = |api_version: &str, kind: &str| {
        in_files.contains(&(api_version, kind))
            || hub.is_some_and(|(_, catalog)| catalog.find(api_version, kind).is_some())
    };
    let (inputs, quotas) = (Inputs::of(&view, now), view.all(&QUOTAS).collect());
    let mut forecast = Forecast {
        inputs,
        interpreter: &interpreter,
        skips: &skips,
        quotas,
        works: &present.works,
        is_served: &is_served,
    };

    // What goes makes room for what comes. A dependency's own policy is looked at too, as its pass would.
    let mut queue: Vec<_> = affected.into_iter().rev().collect();
    queue.sort_by_key(|key| !view.objects.contains_key(key));
    let mut fates = BTreeMap::new();
    while let Some(key) = queue.pop() {
        if fates.contains_key(&key) {
            continue;
        }
        let fate = match view.objects.get(&key) {
            Some(template) => forecast.claim_and_place(&key, template, unborn.contains(&key)).await,
            None => (forecast.set_binding(&key, None), Fate::default()).1,
        };
        for needed in [present.bindings.get(&key), forecast.inputs.bindings.get(&key)]
            .into_iter()
            .flatten()
            .flat_map(dependency::recorded)
        {
            queue.extend(
                reader.select(&mut view, &dependency::selector(&needed), &Name::new(&key.name.namespace, "")).await?,
            );
        }
        fates.insert(key, fate);
    }
    let mut leaders = BTreeMap::<_, Vec<_>>::new();
    for binding in forecast.inputs.bindings.values().filter(|binding| !dependency::recorded(binding).is_empty()) {
        leaders.entry(binding.metadata.namespace.clone()).or_default().push((binding.clone(), Edges::of(binding)));
    }
    for (key, mut fate) in fates {
        let mut manifests = None;
        if let Some(template) = view.objects.get(&key) {
            forecast.attach(&key, template, &leaders);
            manifests = Some(forecast.render(&key, template, &mut fate).await);
        }
        plan.objects.extend(present.compare(
            &key,
            fate,
            manifests,
            &forecast.inputs,
            reader.settled.contains(&key) && !is_deletion,
        ));
    }
    plan.objects.extend(present.compare_quotas(&forecast.quotas, &forecast.inputs));
    Ok(plan)
}

async fn read(hub: Option<(&Client, &Catalog)>) -> Result<(View, SkipFlags, Seconds)> {
    let mut view = View::default();
    let Some((hub, _)) = hub else { return Ok((view, SkipFlags::default(), jiff::Timestamp::now().as_second())) };
    let others = [
        &POLICIES.namespaced,
        &OVERRIDES.namespaced,
        &QUOTAS,
        &CUSTOMIZATIONS,
        &INTERPRETER_WEBHOOKS,
        &TAINT_POLICIES,
        &WORKS,
    ];
    for resource in FLEET_WIDE.into_iter().chain(BINDINGS.both()).chain(others) {
        view.load(hub, Selection::all(resource)).await?;
    }
    require_all_read(&view)?;
    Ok((view, Replicas::of(read_leases(hub).await.context("cannot list the replicas' Leases")?).skips, hub.now()))
}

impl Plan {
    pub fn has_changes(&self) -> bool {
        self.objects.iter().any(|object| object.claim.is_some() || !object.copies.is_empty())
    }

    /// A Cluster that is only a file has no status to say what it serves and offers.
    fn assume_capable_clusters(&mut self, view: &mut View, in_files: &BTreeSet<ObjectKey>) {
        let (mut kinds, mut plenty) = (BTreeSet::new(), Amounts::new());
        for object in view.objects.values() {
            let bound = &object["spec"]["resource"];
            kinds.extend(
                [type_of(object), type_of(bound)].map(|(api_version, kind)| (api_version.to_owned(), kind.to_owned())),
            );
            let pod = pod_spec_pointer(object).and_then(|pointer| object.pointer(pointer));
            plenty.extend(pod.map(capacity::pod_requests).unwrap_or_default());
        }
        plenty.extend(["cpu", "memory", "pods"].map(|resource| (resource.into(), 0)));
        plenty.values_mut().for_each(|amount| *amount = 1000 << 60);
        let apis: Vec<_> = kinds
            .iter()
            .map(|(version, kind)| json!({"groupVersion": version, "resources": [{"name": "", "kind": kind}]}))
            .collect();
        let assumptions = [
            ("apiEnablements", json!(apis), "A Cluster without a list of APIs is taken to serve every kind."),
            (
                "resourceSummary",
                json!({"allocatable": quantities(&plenty)}),
                "A Cluster without a resource summary is taken to have room for anything.",
            ),
        ];
        for key in in_files.iter().filter(|key| key.is(CLUSTERS.group(), &CLUSTERS.kind)) {
            let Some(cluster) = view.objects.get_mut(key) else { continue };
            for (field, assumed, note) in assumptions.iter() {
                if cluster["status"][field].is_null() {
                    json::set(cluster, &["status", field], assumed.clone());
                    self.notes.insert((*note).into());
                }
            }
        }
    }
}
