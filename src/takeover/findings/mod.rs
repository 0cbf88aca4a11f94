//! What would go differently after a switch, found before anything is changed.

mod features;
mod returning;

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use super::leases;
use crate::{
    api::{
        names::digest,
        object::Meta,
        resource::{BINDINGS, CLUSTERS, OVERRIDES, POLICIES, ROLLOUTS, WORKS},
        rollout::{Phase, Rollout},
    },
    decide::{bypass, skip::SkipFlags},
    inspect::{
        explain::Reference,
        plan::{Action, ObjectPlan, audit},
        view::View,
    },
    runtime::{
        client::{Client, Selection},
        discovery::Catalog,
    },
};

/// Its JSON form is public.
#[derive(Serialize)]
pub struct Report {
    pub findings: Vec<Finding>,
    /// What `--accept` takes. It stands for exactly these findings.
    pub digest: String,
}

#[derive(Serialize)]
pub struct Finding {
    pub object: Reference,
    #[serde(rename = "type")]
    pub type_: Type,
    pub message: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub diff: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Type {
    Claim,
    Placement,
    Copy,
    Frozen,
    Feature,
}

impl Finding {
    fn new(object: &Reference, type_: Type, message: impl Into<String>) -> Self {
        Self { object: object.clone(), type_, message: message.into(), diff: String::new() }
    }
}

impl Report {
    fn of(findings: Vec<Finding>) -> Self {
        Self { digest: digest(&serde_json::to_vec(&findings).unwrap_or_default()), findings }
    }
}

pub async fn before_takeover(hub: &Client, skips: &SkipFlags) -> Result<Report> {
    let catalog = Catalog::default().refreshed(hub).await.context("cannot discover the hub's kinds")?;
    for resource in [&CLUSTERS, &POLICIES.namespaced, &BINDINGS.namespaced] {
        let is_served = catalog.find(&resource.api_version, &resource.kind).is_some();
        ensure!(
            is_served,
            "the hub does not serve {}; it must be Karmada's, with its API servers running",
            resource.kind
        );
    }
    let (plan, mut view) = audit(hub, &catalog, skips.clone()).await?;
    for served in features::LACKING.iter().filter_map(|(group, kind)| catalog.find_any_version(group, kind)) {
        view.load(hub, Selection::all(&served.resource).metadata_only()).await?;
    }
    leases::karmadas(hub).await?.into_iter().for_each(|lease| view.insert(lease));
    require_complete(&view)?;
    Ok(Report::of(plan.objects.iter().flat_map(of_plan).chain(features::in_use(&view, hub.now())).collect()))
}

pub async fn before_handback(hub: &Client) -> Result<Report> {
    let mut view = View::default();
    for resource in
        BINDINGS.both().into_iter().chain(POLICIES.both()).chain(OVERRIDES.both()).chain([&CLUSTERS, &WORKS, &ROLLOUTS])
    {
        view.load(hub, Selection::all(resource)).await?;
    }
    for resource in bypass::KINDS {
        view.load(hub, Selection::all(resource)).await?;
    }
    require_complete(&view)?;
    for rollout in view.all::<Rollout>(&ROLLOUTS) {
        ensure!(
            rollout.status.phase == Some(Phase::Complete),
            "the latest edit of {} is not in every cluster, and Karmada would send it there at once; finish its rollout, or undo the edit",
            rollout.template()
        );
    }
    Ok(Report::of(returning::risks(&view)))
}

/// A deletion that is under way cannot be carried from one API to the other.
fn require_complete(view: &View) -> Result<()> {
    view.require_all_read()?;
    for (key, cluster) in view.of_kind(CLUSTERS.group(), &CLUSTERS.kind) {
        ensure!(!Meta::of(&cluster).is_deleting(), "Cluster {} is leaving; let it finish first", key.name);
    }
    Ok(())
}

fn of_plan(plan: &ObjectPlan) -> Vec<Finding> {
    let finding = |type_, message: String| Finding::new(&plan.object, type_, message);
    let claim = plan.claim.iter().map(|claim| {
        let [from, to] = [&claim.from, &claim.to].map(|it| it.as_ref().map_or("no policy".into(), ToString::to_string));
        finding(Type::Claim, format!("it would pass from {from} to {to}"))
    });
    let placement = plan
        .placement
        .iter()
        .map(|[from, to]| finding(Type::Placement, format!("it would move from [{from}] to [{to}]")));
    let copies = plan.copies.iter().map(|copy| {
        let verb = match copy.action {
            Action::Create => "created",
            Action::Update => "updated",
            Action::Delete => "DELETED",
            Action::Evict => "DELETED once replaced",
            Action::Release => "left running, unmanaged",
        };
        let diff = if copy.action == Action::Update { copy.diff.to_string() } else { String::new() };
        Finding { diff, ..finding(Type::Copy, format!("its copy in {} would be {verb}", copy.cluster)) }
    });
    let faults = plan.faults.iter().map(|fault| finding(Type::Frozen, fault.clone()));
    claim.chain(placement).chain(copies).chain(faults).collect()
}
