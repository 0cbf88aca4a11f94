//! What applying or deleting some manifests would do to the fleet.

mod apply;
mod changes;
mod diff;
mod knock_on;
mod passes;
mod prune;
mod scope;
mod stages;
mod tenant;
mod warnings;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde_json::{Value, json};

pub use self::{
    apply::ServerSide,
    changes::{Action, CopyPlan, ObjectPlan},
    stages::StagePlan,
};
use self::{
    changes::Present,
    passes::{Passes, obey_works},
    scope::Reader,
    stages::Staging,
};
use super::{
    explain::Reference,
    manifests::Manifest,
    replicas::{Replicas, Settings},
    sandbox::{FLEET_WIDE, Sandbox},
    view::View,
};
use crate::{
    api::{
        json,
        names::execution_namespace,
        object::{ObjectKey, type_of},
        quantity::{Amounts, quantities},
        resource::{
            BINDINGS, CAPACITIES, CLUSTERS, CRDS, CUSTOMIZATIONS, HPAS, INTERPRETER_WEBHOOKS, NAMESPACES, OVERRIDES,
            POLICIES, QUOTAS, ROLLOUTS, STRATEGIES, TAINT_POLICIES, WORKS,
        },
        time::Seconds,
    },
    decide::{brake::Brake, capacity, interpret::pod_spec_pointer, skip::SkipFlags},
    interpreter::{
        Interpreter,
        definitions::{Definitions, Known},
    },
    pass,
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
    /// What is probably a typo.
    pub warnings: Vec<String>,
    /// What a pruning apply would delete on the hub.
    pub pruned: Vec<Reference>,
}

/// What is done with the manifests. The default is `kubectl apply`.
#[derive(Default)]
pub struct Command {
    pub is_deletion: bool,
    pub server_side: Option<ServerSide>,
    /// The label selector of a pruning apply.
    pub prune: Option<String>,
}

/// Without a hub, the fleet is what the files say.
pub async fn plan(manifests: &[Manifest], hub: Option<(&Client, &Catalog)>, command: &Command) -> Result<Plan> {
    let mut planner = Planner::read(hub, tenant::namespace_of(manifests).as_deref()).await?;
    for manifest in manifests {
        planner.stage(manifest, command.is_deletion, command.server_side.as_ref()).await?;
    }
    if let (Some(selector), Some((hub, catalog))) = (&command.prune, hub) {
        for left_out in prune::find(hub, catalog, manifests, selector, &mut planner.plan).await? {
            planner.stage(&left_out, true, None).await?;
        }
    }
    let in_files = manifests.iter().map(|manifest| type_of(&manifest.object)).collect();
    let plan = planner.finish(&in_files, command.is_deletion).await?;
    let warnings = warnings::about(manifests, &planner.view, hub.map(|(_, catalog)| catalog));
    Ok(Plan { warnings: if command.is_deletion { Vec::new() } else { warnings }, ..plan })
}

/// What Fairlead would change if it started on this hub as it is. Also returns what it read.
pub async fn audit(hub: &Client, catalog: &Catalog, skips: SkipFlags) -> Result<(Plan, View)> {
    let mut planner = Planner {
        settings: Settings { skips, deletion_brake: Brake::OFF, ..Settings::default() },
        ..Planner::read(Some((hub, catalog)), None).await?
    };
    planner.reader.is_total = true;
    Ok((planner.finish(&BTreeSet::new(), false).await?, planner.view))
}

struct Planner<'a> {
    reader: Reader<'a>,
    view: View,
    settings: Settings,
    now: Seconds,
    /// The templates that have yet to get a uid.
    unborn: BTreeSet<ObjectKey>,
    plan: Plan,
    /// What the decision engine has told a tenant of the CRDs.
    definitions: Known,
}

impl<'a> Planner<'a> {
    /// If all of the files are in one `namespace`, a tenant's rights will do.
    async fn read(hub: Option<(&'a Client, &'a Catalog)>, namespace: Option<&str>) -> Result<Self> {
        let (mut view, mut settings, mut now) =
            (View::default(), Settings::default(), jiff::Timestamp::now().as_second());
        if let Some((hub, catalog)) = hub {
            let others = [
                &POLICIES.namespaced,
                &OVERRIDES.namespaced,
                &QUOTAS,
                &CUSTOMIZATIONS,
                &INTERPRETER_WEBHOOKS,
                &TAINT_POLICIES,
                &WORKS,
            ];
            // Works and bindings come side by side, since the hub takes long over each.
            let kinds = others.into_iter().chain(BINDINGS.both()).chain(FLEET_WIDE);
            view.load_all(hub, kinds.map(Selection::all).collect()).await?;
            if let Some(namespace) = namespace.filter(|_| !view.forbidden.is_empty()) {
                return Self::for_tenant(hub, catalog, namespace).await;
            }
            view.require_all_read()?;
            // These only refine a plan, so the right to list them is not required.
            for resource in [&NAMESPACES, &CAPACITIES, &HPAS] {
                view.load(hub, Selection::all(resource)).await?;
            }
            view.forbidden.clear();
            // Without these, the plan still shows where an edit ends up.
            for resource in [&STRATEGIES, &ROLLOUTS] {
                view.load(hub, Selection::all(resource)).await?;
            }
            settings = Replicas::of(read_leases(hub).await.context("cannot list the replicas' Leases")?).settings;
            now = hub.now();
        }
        let reader = Reader { hub, ..Reader::default() };
        Ok(Self {
            reader,
            view,
            settings,
            now,
            unborn: BTreeSet::new(),
            plan: Plan::default(),
            definitions: Known::new(),
        })
    }

    /// Puts the manifest into the view as the hub would store it, or takes it out.
    async fn stage(&mut self, manifest: &Manifest, is_deletion: bool, server_side: Option<&ServerSide>) -> Result<()> {
        let Self { reader, view, now, unborn, plan, .. } = self;
        let (key, (api_version, kind)) = (ObjectKey::of(&manifest.object), type_of(&manifest.object));
        let is_derived = key.group == WORKS.group() && reader.hub.is_some();
        ensure!(
            !is_derived,
            manifest.complaint("kind", "Fairlead writes these itself, and cannot plan a change to one")
        );
        let served = reader.hub.and_then(|(hub, catalog)| Some((hub, &catalog.find(api_version, kind)?.resource)));
        reader.labels.remove(&key);
        let is_first = reader.settled.insert(key.clone());
        if let Some((hub, resource)) = served.filter(|_| is_first) {
            let live = hub
                .get(resource, &key.name)
                .await
                .with_context(|| manifest.complaint("", "cannot read it on the hub"))?;
            live.into_iter().for_each(|live| view.insert(live));
        }
        if is_deletion {
            reader.deleted.extend(apply::delete(view, manifest, *now)?);
            return Ok(());
        }
        let live = view.get(&key);
        let (live, mut stored) = (live.as_ref(), None);
        if let Some((hub, resource)) = served {
            stored = apply::dry_run(hub, resource, manifest, live, server_side).await?;
            if stored.is_none() && live.is_some() {
                let blind = "only the hub knows what a server-side apply does, and that takes the right to patch it";
                ensure!(server_side.is_none(), manifest.complaint("", blind));
                plan.notes.insert(format!(
                    "You may not change {}, so diffs can show the hub's defaults as removed.",
                    resource.plural
                ));
            }
        }
        let stored = stored.map_or_else(|| apply::merge(manifest, live, *now), Ok)?;
        unborn.extend((live.is_none() && manifest.object["metadata"]["uid"].is_null()).then_some(key));
        view.insert(stored);
        Ok(())
    }

    /// `in_files` has the apiVersions and kinds of the manifests.
    async fn finish(&mut self, in_files: &BTreeSet<(&str, &str)>, is_deletion: bool) -> Result<Plan> {
        let (hub, now) = (self.reader.hub, self.now);
        knock_on::taint_clusters(&mut self.view, now);
        let rebalanced = knock_on::rebalance(&mut self.view, now);
        let bindings = changes::bindings_in(&self.view);
        let mut affected = self.reader.affected(&mut self.view, &bindings, &rebalanced).await?;
        self.plan.assume_capable_clusters(&mut self.view, &self.reader.settled);

        if self.reader.is_total {
            for (key, api_version) in changes::unbound_in(&self.view, &bindings) {
                self.reader.read(&mut self.view, &api_version, &key.kind, "").await?;
                affected.insert(key);
            }
        }
        let all = |resource| self.view.all::<Value>(resource).collect::<Vec<_>>();
        let interpreter =
            Interpreter::of(all(&CUSTOMIZATIONS), all(&INTERPRETER_WEBHOOKS), hub.map(|(hub, _)| hub.clone()));
        interpreter.definitions.assume(self.definitions.clone());
        interpreter.definitions.assume(Definitions::summarize(all(&CRDS).iter()));
        let serves = |api_version: &str, kind: &str| {
            in_files.contains(&(api_version, kind))
                || hub.is_some_and(|(_, catalog)| catalog.find(api_version, kind).is_some())
        };
        let skips = self.settings.skips.parsed().unwrap_or_default();
        let sandbox = Sandbox::of(&self.view, skips, interpreter, Box::new(serves), now);
        let present = Present::of(&sandbox, bindings);
        // The sandbox has the bindings and Works now, and they are most of a hub. Only an audit reads them again.
        self.view.objects.retain(|key, _| self.reader.is_total || key.group != WORKS.group());

        let mut quotas = sandbox.cache.quotas.names().into_iter().chain(present.quotas()).collect::<BTreeSet<_>>();
        quotas.retain(|name| self.reader.affects_quota(name));
        for name in &quotas {
            pass::quota::sync_works(&sandbox, name).await?;
        }
        for cluster in sandbox.cache.clusters.all().iter().filter(|cluster| cluster.metadata.is_deleting()) {
            let works = sandbox.cache.works.within(&execution_namespace(cluster.name()));
            pass::unjoin::remove_works(&sandbox, cluster, works, |_| false).await?;
        }
        obey_works(&sandbox);
        let mut passes = Passes { sandbox: &sandbox, now, unborn: &self.unborn, outcomes: BTreeMap::new() };
        *sandbox.brake.lock() = self.settings.deletion_brake;
        let definitions: BTreeSet<_> =
            affected.iter().filter(|key| key.is(CRDS.group(), &CRDS.kind)).cloned().collect();
        passes.run(definitions.clone(), &mut self.reader, &mut self.view).await?;
        definitions.iter().filter_map(|key| self.view.get(key)).for_each(|it| knock_on::serve(&sandbox, &it));
        passes.run(affected, &mut self.reader, &mut self.view).await?;
        let mut plan = std::mem::take(&mut self.plan);
        plan.notes.extend(passes.lift_brake(&mut self.reader, &mut self.view).await?);
        for key in passes.outcomes.keys() {
            let is_named = self.reader.settled.contains(key) && !is_deletion;
            let template = self.view.objects.contains_key(key).then_some(is_named);
            plan.objects.extend(present.compare(key, &passes.outcomes, &sandbox, template));
        }
        let mut staging =
            Staging { sandbox: &sandbox, reader: &mut self.reader, view: &mut self.view, present: &present };
        staging.add_to(&mut plan.objects, passes.outcomes.into_keys().collect()).await?;
        plan.objects.extend(quotas.into_iter().filter_map(|name| present.compare_quota(name, &sandbox)));
        Ok(plan)
    }
}

impl Plan {
    pub fn has_changes(&self) -> bool {
        !self.pruned.is_empty() || self.objects.iter().any(|object| object.claim.is_some() || !object.copies.is_empty())
    }

    /// A Cluster that is only a file has no status to say what it serves and offers.
    fn assume_capable_clusters(&mut self, view: &mut View, in_files: &BTreeSet<ObjectKey>) {
        let clusters: Vec<_> = in_files.iter().filter(|key| key.is(CLUSTERS.group(), &CLUSTERS.kind)).collect();
        if clusters.is_empty() {
            return;
        }
        let (mut kinds, mut plenty) = (BTreeSet::new(), Amounts::new());
        for packed in view.objects.values() {
            let object = &packed.unpack();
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
        for key in clusters {
            view.edit(key, |cluster| {
                for (field, assumed, note) in &assumptions {
                    if cluster["status"][field].is_null() {
                        json::set(cluster, &["status", field], assumed.clone());
                        self.notes.insert((*note).into());
                    }
                }
            });
        }
    }
}
