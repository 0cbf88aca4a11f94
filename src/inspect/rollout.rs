//! Where a rollout stands, cluster by cluster.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use anyhow::{Context, Result};
use serde::Serialize;

use super::{
    explain::Reference,
    replicas::Replicas,
    view::{View, unless_forbidden},
};
use crate::{
    api::{
        binding::{Binding, CopyStatus},
        cluster::Cluster,
        common::Health,
        names::{ENGINE, binding_names},
        object::{Meta, Name, ObjectKey, decode},
        resource::{BINDINGS, CLUSTERS, OVERRIDES, ROLLOUTS, STRATEGIES},
        rollout::{Phase, Rollout, RolloutStatus, Strategy, rollout_names},
    },
    decide::{
        rollout::{
            revision::{Content, observe},
            stages,
        },
        validate,
    },
    runtime::{
        client::{Client, Selection},
        discovery::Catalog,
        lease::read_leases,
        shard::shard_of_template,
    },
};

/// Its JSON form is public.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub workload: Reference,
    pub phase: Phase,
    pub message: String,
    pub strategy: Option<String>,
    pub stable: Option<String>,
    pub target: Option<String>,
    pub stage: Option<String>,
    pub clusters: Vec<ClusterRevision>,
    /// By the verdict, which takes the time. Only `explain` fills it in.
    #[serde(skip)]
    pub has_stopped: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterRevision {
    pub name: String,
    /// None if the user may not read the strategy or the clusters.
    pub stage: Option<String>,
    /// What it has been admitted to.
    pub revision: Option<String>,
    pub health: Health,
    /// It is not ready, or dispatch to it is suspended.
    pub is_skipped: bool,
    /// Why it does not serve the latest revision.
    pub waits_because: Option<String>,
}

impl Report {
    /// `view` has the strategy, and `clusters` are all, if the user may read them.
    pub fn of(rollout: &Rollout, binding: Option<&Binding>, view: &View, clusters: &[&Cluster]) -> Self {
        let (status, template) = (&rollout.status, rollout.template());
        let names = binding.map(|it| it.spec.destinations()).unwrap_or_default();
        let strategy = view.all::<Strategy>(&STRATEGIES).find(|it| Some(&it.metadata.name) == status.strategy.as_ref());
        let groups = strategy.iter().flat_map(|it| stages::group(&it.spec, clusters, |cluster| cluster)).enumerate();
        let mut places = HashMap::new();
        for (order, (stage, clusters)) in groups {
            places.extend(clusters.into_iter().map(|cluster| (cluster.metadata.name.as_str(), (order, &stage.name))));
        }
        let readiness: HashMap<_, _> = clusters.iter().map(|it| (it.metadata.name.as_str(), it.is_ready())).collect();
        let copies = binding.iter().flat_map(|binding| &binding.status.aggregated_status);
        let copies: HashMap<_, _> = copies.map(|copy| (copy.cluster_name.as_str(), copy)).collect();
        let row = |name: &str| {
            let (stage, copy) = (places.get(name).map(|(_, stage)| stage.as_str()), copies.get(name).copied());
            let is_suspended = binding.is_some_and(|binding| binding.spec.suspends_dispatch_to(name));
            let skipped = match (is_suspended, readiness.get(name)) {
                (true, _) => Some("dispatch to it is suspended"),
                (_, Some(false)) => Some("it is not Ready, and catches up when it is back"),
                _ => None,
            };
            ClusterRevision {
                name: name.into(),
                stage: stage.map(Into::into),
                revision: status.revision_for(name).map(|revision| revision.name.clone()),
                health: copy.filter(|copy| copy.applied.is_some()).and_then(|copy| copy.health).unwrap_or_default(),
                is_skipped: skipped.is_some(),
                waits_because: skipped.map(Into::into).or_else(|| why_it_waits(status, name, stage, copy)),
            }
        };
        let mut clusters: Vec<_> = names.into_iter().map(row).collect();
        clusters.sort_by_key(|row| places.get(&*row.name).map(|(order, _)| *order));
        Self {
            workload: Reference::new(&template.kind, template.name),
            phase: status.phase.unwrap_or(Phase::Progressing),
            message: status.message.clone().unwrap_or_else(|| "it has no status yet".into()),
            strategy: status.strategy.clone(),
            stable: status.stable.clone(),
            target: status.target.clone(),
            stage: status.stage.clone(),
            clusters,
            has_stopped: false,
        }
    }

    /// Whether every cluster in reach serves the latest revision, and some does.
    pub fn is_done(&self) -> bool {
        let mut in_reach = self.clusters.iter().filter(|cluster| !cluster.is_skipped).peekable();
        self.phase == Phase::Complete && in_reach.peek().is_some() && in_reach.all(|it| it.waits_because.is_none())
    }

    pub fn headline(&self) -> String {
        let revision = self.target.as_ref().or(self.stable.as_ref()).map(|name| format!(", revision {name}"));
        format!("{}{}: {}: {}", self.workload, revision.unwrap_or_default(), self.phase.name(), self.message)
    }

    /// What a person can do about a rollout that is in trouble, or waits for one.
    pub fn remedy(&self) -> Option<&'static str> {
        Some(match self.phase {
            Phase::AwaitingApproval => "`fairlead rollout approve` lets the stage begin",
            Phase::Paused => "`fairlead rollout resume` lets it go on",
            Phase::Failed => "edit it again, or use `fairlead rollout abort`, `resume` or `retry`",
            Phase::Aborted => "edit it again, or use `fairlead rollout retry`",
            Phase::Blocked => "put that right, and the rollout goes on",
            Phase::Complete | Phase::Progressing | Phase::Soaking => return None,
        })
    }
}

fn why_it_waits(
    status: &RolloutStatus,
    cluster: &str,
    stage: Option<&str>,
    copy: Option<&CopyStatus>,
) -> Option<String> {
    let is_admitted = status.revision_for(cluster).map(|revision| revision.name.as_str()) == status.latest();
    let has_begun =
        stage.is_some_and(|it| status.stage.as_deref() == Some(it) || status.passed_stages.iter().any(|p| p == it));
    Some(match (status.phase.unwrap_or(Phase::Progressing), copy) {
        (_, Some(CopyStatus { applied_message: Some(error), .. })) if is_admitted => error.clone(),
        (_, Some(CopyStatus { applied: Some(true), health: Some(Health::Healthy), .. })) if is_admitted => return None,
        _ if is_admitted => "its copy is not healthy yet".into(),
        (Phase::Aborted, _) => "the target was aborted".into(),
        (Phase::Failed | Phase::Paused | Phase::Blocked, _) => "the rollout has stopped".into(),
        (Phase::AwaitingApproval, _) if has_begun => "its stage needs an approval".into(),
        _ if has_begun => "the clusters before it in its stage have yet to be healthy".into(),
        _ => format!("stage {} has yet to pass", status.stage.as_deref().unwrap_or_default()),
    })
}

/// The template's FleetRollout, if it has one.
pub async fn find(hub: &Client, template: &ObjectKey) -> Result<Option<Rollout>> {
    for name in rollout_names(template) {
        let live = hub.get(&ROLLOUTS, &name).await.with_context(|| format!("cannot read FleetRollout {name}"))?;
        let rollout = live.as_ref().map(decode::<Rollout>).transpose().map_err(anyhow::Error::msg)?;
        if let Some(rollout) = rollout.filter(|rollout| rollout.template() == *template) {
            return Ok(Some(rollout));
        }
    }
    Ok(None)
}

pub async fn binding_of(hub: &Client, template: &ObjectKey) -> Result<Option<Binding>> {
    for name in binding_names(template) {
        let live =
            hub.get(BINDINGS.of(&name), &name).await.with_context(|| format!("cannot read the binding {name}"))?;
        if let Some(binding) = live.and_then(|it| decode::<Binding>(&it).ok()).filter(|it| it.template() == *template) {
            return Ok(Some(binding));
        }
    }
    Ok(None)
}

/// The strategies and the clusters, as far as the user may read them.
pub async fn surroundings(hub: &Client) -> Result<View> {
    let mut view = View::default();
    for resource in [&STRATEGIES, &CLUSTERS] {
        view.load(hub, Selection::all(resource)).await?;
    }
    Ok(view)
}

/// The FleetRollouts of the workloads that name the template, which may be holding its last edit.
pub async fn of_dependents(hub: &Client, template: &ObjectKey) -> Result<Vec<Rollout>> {
    let near = Selection::all(&ROLLOUTS).within(&template.name.namespace);
    let listed = hub.list(&near).await.context("cannot list the FleetRollouts that may depend on it")?;
    let rollouts = listed.iter().filter_map(|object| decode::<Rollout>(object).ok());
    Ok(rollouts.filter(|rollout| rollout.dependencies().any(|key| key == *template)).collect())
}

/// Whether the FleetRollout is about what the hub has now.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Freshness {
    /// Why it may be about an earlier edit.
    pub doubt: Option<String>,
    /// The kinds that the user may not read, so that an edit to them could have been missed.
    pub unchecked: BTreeSet<String>,
}

impl Freshness {
    pub async fn of(hub: &Client, catalog: &Catalog, rollout: &Rollout) -> Result<Self> {
        let mut view = View::default();
        let doubt = reason_to_doubt(hub, catalog, rollout, &mut view).await?;
        Ok(Self { doubt, unchecked: view.forbidden.into_iter().collect() })
    }
}

async fn reason_to_doubt(
    hub: &Client,
    catalog: &Catalog,
    rollout: &Rollout,
    view: &mut View,
) -> Result<Option<String>> {
    let (key, workload, status) = (rollout.template(), &rollout.spec.workload, &rollout.status);
    if let Some(leases) = unless_forbidden(read_leases(hub).await).context("cannot list the replicas' Leases")?
        && Replicas::of(leases).alive_at(hub.now()).owner(ENGINE, shard_of_template(&key)).is_none()
    {
        return Ok(Some("no replica of Fairlead is serving it".into()));
    }
    if status.phase == Some(Phase::Blocked) {
        return Ok(None);
    }
    let unseen =
        |what: &ObjectKey| Ok(Some(format!("the last edit of {} {} is not recorded yet", what.kind, what.name.name)));
    for resource in OVERRIDES.both().into_iter().filter(|it| key.name.is_namespaced() || !it.namespaced) {
        view.load(hub, Selection::all(resource).within(&key.name.namespace)).await?;
    }
    let overrides = OVERRIDES.both().into_iter().flat_map(|resource| view.all(resource));
    let overrides: Vec<_> = overrides.map(|policy| Arc::new(validate::override_policy(policy))).collect();
    let knows_overrides = view.forbidden.is_empty();

    let served =
        catalog.find(&workload.api_version, &workload.kind).with_context(|| format!("the hub has no {key}"))?;
    let template = hub.get(&served.resource, &key.name).await.with_context(|| format!("cannot read {key}"))?;
    let template = template.with_context(|| format!("the hub has no {key}"))?;
    let is_observed = observe(&template, &overrides).ok().zip(status.observed.as_ref()).is_some_and(|(now, seen)| {
        (now.generation, &now.template) == (seen.generation, &seen.template)
            && (!knows_overrides || now.overrides == seen.overrides)
    });
    if Meta::of(&template).uid != workload.uid || !is_observed {
        return unseen(&key);
    }
    let latest = status.latest().and_then(|name| status.revision(name));
    for dependency in latest.iter().flat_map(|latest| &latest.dependencies).filter(|it| it.digest.is_some()) {
        let Some(served) = catalog.find(&dependency.api_version, &dependency.kind) else { continue };
        let name = Name::new(&key.name.namespace, &dependency.name);
        let live = match hub.get(&served.resource, &name).await {
            Err(error) if error.code() != Some(403) => return Err(error).context(format!("cannot read {name}")),
            live => live.map(|live| live.and_then(|live| Content::of(&live, &overrides).ok()).map(|it| it.digest)),
        };
        match live {
            Ok(digest) if digest == dependency.digest => {}
            Ok(_) if knows_overrides => return unseen(&dependency.key(&key.name.namespace)),
            _ => _ = view.forbidden.insert(served.resource.plural.to_string()),
        }
    }
    Ok(None)
}
