//! Explains a policy, an override or a cluster, by the objects that it concerns.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::Value;

use super::Reference;
use crate::{
    api::{
        binding::Binding,
        cluster::Cluster,
        object::{Meta, Name, ObjectKey, decode},
        overrides::OverridePolicy,
        policy::{Policy, Suspension},
        resource::{BINDINGS, CLUSTERS, OVERRIDES, POLICIES, Resource},
    },
    decide::{
        claim,
        interpret::custom::Note,
        near_miss::{self, Subject},
        render::overrides::Overrides,
        selector::closeness,
        typos::{self, Fleet},
        validate,
        verdict::{self, Finding},
    },
    inspect::view::View,
    runtime::{
        client::{Client, Selection},
        discovery::Catalog,
    },
};

/// Its JSON form is public.
#[derive(Default, Serialize)]
pub struct Overview {
    pub object: Reference,
    pub summary: String,
    /// A cluster's state, or what is wrong or unlikely in a policy.
    pub notes: Vec<String>,
    /// What runs in the cluster, or what the policy owns or selects. Those that are not fine come first.
    pub objects: Vec<Item>,
    /// What the policy selects and another owns.
    pub lost: Vec<Item>,
    pub unreadable: Vec<String>,
}

#[derive(Serialize)]
pub struct Item {
    pub object: Reference,
    /// None if there is nothing to say against it.
    pub note: Option<String>,
}

impl Item {
    fn new(key: ObjectKey, note: Option<String>) -> Self {
        Self { object: Reference::new(&key.kind, key.name), note }
    }
}

pub fn is_explained_here(resource: &Resource) -> bool {
    POLICIES
        .both()
        .into_iter()
        .chain(OVERRIDES.both())
        .chain([&CLUSTERS])
        .any(|it| it.kind == resource.kind && it.group() == resource.group())
}

struct Case<'a> {
    hub: &'a Client,
    catalog: &'a Catalog,
    name: &'a Name,
    view: View,
    clusters: Vec<Cluster>,
    /// Those that are not Ready.
    away: BTreeSet<String>,
    /// By binding, of all that were listed.
    suspensions: BTreeMap<Name, Suspension>,
    found: Overview,
}

pub async fn explain(hub: &Client, catalog: &Catalog, resource: &Resource, name: &Name) -> Result<Overview> {
    let object = Reference::new(&resource.kind, name.clone());
    let stored = hub.get(resource, name).await.with_context(|| format!("cannot read {object}"))?;
    let stored = stored.with_context(|| format!("the hub has no {object}"))?;
    let (mut view, unreadable) = (View::default(), |fault| anyhow::anyhow!("cannot read {object}: {fault}"));
    view.load(hub, Selection::all(&CLUSTERS)).await?;
    let found = Overview { object: object.clone(), ..Overview::default() };
    let clusters: Vec<Cluster> = view.all(&CLUSTERS).collect();
    let away = clusters.iter().filter(|it| !it.is_ready()).map(|it| it.metadata.name.clone()).collect();
    let mut case = Case { hub, catalog, name, clusters, away, suspensions: BTreeMap::new(), view, found };
    if resource.kind == CLUSTERS.kind {
        case.of_cluster(decode(&stored).map_err(unreadable)?).await?;
    } else if resource.kind == POLICIES.of(name).kind {
        case.of_policy(decode(&stored).map_err(unreadable)?).await?;
    } else {
        case.of_override(decode(&stored).map_err(unreadable)?).await?;
    }
    case.found.objects.sort_by_key(|item| item.note.is_none());
    Ok(Overview { unreadable: case.view.forbidden.into_iter().collect(), ..case.found })
}

impl Case<'_> {
    async fn bindings(&mut self, keep: impl Fn(&Binding) -> bool) -> Result<Vec<Binding>> {
        let mut kept = Vec::new();
        for resource in BINDINGS.both().into_iter().filter(|it| it.namespaced || !self.name.is_namespaced()) {
            let visit = |object: Value| {
                let Ok(binding) = decode::<Binding>(&object) else { return };
                let suspension = binding.spec.suspension.as_ref().map(|it| it.dispatch.clone());
                self.suspensions.extend(suspension.map(|it| (binding.metadata.key(), it)));
                kept.extend(Some(binding).filter(&keep));
            };
            let listed = self.hub.for_each(&Selection::all(resource).within(&self.name.namespace), visit).await;
            listed.with_context(|| format!("cannot list {}", resource.plural))?;
        }
        Ok(kept)
    }

    fn findings(&self, binding: &Binding) -> Vec<Finding> {
        let mut findings = verdict::of_binding(binding, |name| self.away.contains(name));
        let suspension_of = |parent: &str| self.suspensions.get(&Name::new(&binding.metadata.namespace, parent));
        verdict::excuse_followers(&mut findings, &binding.spec.required_by, &binding.spec.clusters, suspension_of);
        findings
    }

    fn check<T>(&mut self, policy: &T, fault: &Option<String>, find: fn(&T, &Fleet) -> Vec<String>) {
        let serves = |api_version: &str, kind: &str| self.catalog.find(api_version, kind).is_some();
        let fleet = Fleet { clusters: self.view.may_list(&CLUSTERS).then_some(&self.clusters), serves: &serves };
        self.found.notes =
            fault.iter().map(|fault| format!("it is invalid: {fault}")).chain(find(policy, &fleet)).collect();
    }

    fn count_unwell(&self) -> usize {
        self.found.objects.iter().filter(|item| item.note.is_some()).count()
    }

    async fn of_cluster(&mut self, cluster: Cluster) -> Result<()> {
        let name = &cluster.metadata.name;
        for binding in self.bindings(|it| it.spec.destinations().contains(&**name) || it.spec.is_leaving(name)).await? {
            let here = self.findings(&binding).into_iter().find(|finding| finding.cluster.as_ref() == Some(name));
            let leaving = binding.spec.is_leaving(name).then(|| "it is leaving".into());
            self.found.objects.push(Item::new(binding.template(), here.map(|it| it.message).or(leaving)));
        }
        let taints =
            cluster.spec.taints.iter().map(|taint| format!("it has the taint {}:{:?}", taint.key, taint.effect));
        let findings = verdict::of_cluster(&cluster, self.hub.now()).into_iter().map(|finding| finding.message);
        self.found.notes = findings.chain(taints).collect();
        let (state, all) = (if cluster.is_ready() { "Ready" } else { "not Ready" }, self.found.objects.len());
        self.found.summary = format!("is {state}, and has {all} copies, of which {} are not fine", self.count_unwell());
        Ok(())
    }

    async fn of_policy(&mut self, policy: Policy) -> Result<()> {
        let (checked, name) = (validate::policy(policy), self.name);
        self.check(&checked.object, &checked.fault, typos::in_policy);
        for binding in self.bindings(|it| claim::holder_of(&it.metadata).as_ref() == Some(name)).await? {
            let note = self.findings(&binding).first().map(ToString::to_string);
            self.found.objects.push(Item::new(binding.template(), note));
        }
        for resource in POLICIES.both() {
            self.view.load(self.hub, Selection::all(resource).within(&name.namespace)).await?;
        }
        let rivals = POLICIES.both().into_iter().flat_map(|resource| self.view.all::<Policy>(resource));
        let (rivals, mut lost): (BTreeMap<_, _>, _) =
            (rivals.map(|it| (it.metadata.key(), it)).collect(), BTreeMap::new());
        for selector in &checked.object.spec.resource_selectors {
            let Some(served) = self.catalog.find(&selector.api_version, &selector.kind) else { continue };
            let (namespace, served_as) =
                (selector.namespace().unwrap_or(&name.namespace), self.catalog.versions_of(&served.resource));
            self.view.load(self.hub, Selection::all(&served.resource).within(namespace).metadata_only()).await?;
            for (key, template) in self.view.of_kind(served.resource.group(), &selector.kind) {
                let meta = Meta::of(&template);
                let Some(winner) = claim::holder_of(&meta).filter(|holder| holder != name) else { continue };
                if closeness(selector, name, key, &meta.labels).is_some() {
                    let subject = Subject { key, labels: &meta.labels, served_as: &served_as };
                    let miss = rivals.get(&winner).and_then(|winner| near_miss::of(&checked, &subject, Some(winner)));
                    let why = miss.map(|miss| format!(": {}", miss.reason)).unwrap_or_default();
                    lost.insert(key.clone(), format!("to {}{why}", Reference::to_policy(winner)));
                }
            }
        }
        self.found.lost = lost.into_iter().map(|(key, why)| Item::new(key, Some(why))).collect();
        let (all, lost) = (self.found.objects.len(), self.found.lost.len());
        self.found.summary =
            format!("owns {all} objects, of which {} are not fine, and lost {lost}", self.count_unwell());
        Ok(())
    }

    async fn of_override(&mut self, policy: OverridePolicy) -> Result<()> {
        let checked = Arc::new(validate::override_policy(policy));
        self.check(&checked.object, &checked.fault, typos::in_override);
        let selectors = &checked.object.spec.resource_selectors;
        let may_select =
            |it: &Binding| selectors.is_empty() || selectors.iter().any(|one| one.kind == it.spec.resource.kind);
        let mut listed = Vec::new();
        for binding in self.bindings(may_select).await? {
            let (key, reference) = (binding.template(), &binding.spec.resource);
            let Some(served) = self.catalog.find(&reference.api_version, &reference.kind) else { continue };
            if !listed.contains(&&served.resource) {
                listed.push(&served.resource);
                self.view.load(self.hub, Selection::all(&served.resource).within(&self.name.namespace)).await?;
            }
            let Some(template) = &self.view.get(&key) else { continue };
            let (selected, destinations) =
                (Overrides::select(template, vec![checked.clone()]), binding.spec.destinations());
            if !selected.is_empty() {
                let clusters: Vec<_> =
                    self.clusters.iter().filter(|it| destinations.contains(&*it.metadata.name)).collect();
                let idle = selected
                    .idle(template, &Note::on(&binding.metadata), &clusters)
                    .pop()
                    .map(|(_, why)| format!("the override {why}"));
                self.found.objects.push(Item::new(key, idle));
            }
        }
        self.found.summary = match self.found.objects.len() {
            0 => "selects nothing that is propagated".into(),
            all if self.view.may_list(&CLUSTERS) => {
                format!("selects {all} objects, and changes {}", all - self.count_unwell())
            }
            all => format!("selects {all} objects"),
        };
        Ok(())
    }
}
