//! Why one object is where it is, or is nowhere.

mod clusters;
mod diagnose;
pub mod others;
pub mod read;
mod scaling;

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;
use serde_json::Value;

pub use self::clusters::ClusterReport;
use self::read::{Reading, Watched};
use super::{rollout::Report, sandbox::Sandbox, view::View};
use crate::{
    api::{
        binding::Binding,
        cluster::Cluster,
        interpreter::Dependency,
        names::ENGINE,
        object::{Meta, Name, ObjectKey},
        policy::Policy,
        resource::{BINDINGS, EVENTS, POLICIES, ROLLOUTS, Resource},
        rollout::Rollout,
    },
    decide::{
        brake::Ledger,
        claim, dependency,
        drift::{self, Drift},
        near_miss::{self, Subject},
        schedule::fleet::Peers,
        skip::Skips,
        step::{Progress, Stage, facts::Facts, wait::Wait},
        validate::Checked,
        verdict::{self, Finding},
    },
    interpreter::Interpreter,
    pass::{Pass, cache::Cache},
    runtime::{client::Client, discovery::Catalog, shard::shard_of_template},
};

pub const WARNINGS_SHOWN: usize = 5;

/// Its JSON form is public.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    pub object: Reference,
    pub summary: String,
    pub problems: Vec<Problem>,
    /// What waits because someone asked for that.
    pub suspended: Vec<String>,
    /// What is probably not meant.
    pub notes: Vec<String>,
    pub policy: Option<Reference>,
    pub near_misses: Vec<NearMiss>,
    pub binding: Option<Reference>,
    pub clusters: Vec<ClusterReport>,
    /// What each filter and score that is mentioned means.
    pub legend: BTreeMap<String, &'static str>,
    /// What sets its replica count, if an autoscaler does.
    pub scaling: Vec<String>,
    pub dependencies: Vec<DependencyReport>,
    pub required_by: Vec<String>,
    /// Its own rollout, and those of the workloads that need it.
    pub rollouts: Vec<Report>,
    /// What was changed in the members. It includes each copy's last repair.
    pub drift: Vec<DriftReport>,
    /// Its latest Warning events, which may be about something that has since been put right.
    pub warnings: Vec<String>,
    pub replica: Option<String>,
    pub trace_id: Option<String>,
    /// Kinds that the user may not list, and that the answer therefore leaves out.
    pub unreadable: Vec<String>,
}

#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Reference {
    pub kind: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    pub name: String,
}

impl Reference {
    pub fn new(kind: &str, Name { namespace, name }: Name) -> Self {
        Self { kind: kind.into(), namespace, name }
    }

    pub fn to_policy(name: Name) -> Self {
        Self::new(&POLICIES.of(&name).kind, name)
    }
}

impl std::fmt::Display for Reference {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{} {}", self.kind, Name::new(&self.namespace, &self.name))
    }
}

#[derive(Serialize)]
pub struct Problem {
    pub cause: String,
    pub fix: String,
}

#[derive(Serialize)]
pub struct NearMiss {
    pub policy: Reference,
    pub reason: String,
    pub fix: Option<String>,
}

#[derive(Serialize)]
pub struct DependencyReport {
    pub kind: String,
    /// None if it is chosen by label.
    pub name: Option<String>,
    pub state: String,
}

impl std::fmt::Display for DependencyReport {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match &self.name {
            Some(name) => write!(f, "{} {name}: {}", self.kind, self.state),
            None => write!(f, "{}: {}", self.kind, self.state),
        }
    }
}

#[derive(Serialize)]
pub struct DriftReport {
    pub cluster: String,
    #[serde(flatten)]
    pub drift: Drift,
}

/// All that was read about the object.
struct Case<'a> {
    key: ObjectKey,
    resource: &'a Resource,
    template: &'a Value,
    meta: Meta,
    view: &'a View,
    cache: &'a Cache,
    facts: &'a Facts,
    peers: Peers,
    binding: Option<&'a Binding>,
    /// What a pass decides about its claim and its move.
    progress: &'a Progress,
    /// Its owner is out of the user's sight, and then no other policy is in effect.
    is_holder_unseen: bool,
    skips: &'a Skips,
    /// None if the Leases cannot be read.
    has_engine: Option<bool>,
    /// Empty if it cannot be read.
    brake: Ledger,
    /// None if it has none, or it cannot be read.
    namespace: Option<Meta>,
}

impl Case<'_> {
    fn is_synced_namespace(&self) -> bool {
        self.key.is("", "Namespace") && self.skips.syncs_namespace(&self.meta)
    }

    fn is_away(&self, cluster: &str) -> bool {
        self.facts.member(cluster).is_some_and(|member| !member.is_ready())
    }

    /// For a dependency of the object. Of the workloads that need it, only the object's own suspension is known.
    fn findings_of(&self, needed: &Binding) -> Vec<Finding> {
        let mut findings = verdict::of_binding(needed, |name| self.is_away(name));
        let suspension_of = |parent: &str| {
            Some(&self.binding.filter(|own| own.metadata.name == parent)?.spec.suspension.as_ref()?.dispatch)
        };
        verdict::excuse_followers(&mut findings, &needed.spec.required_by, &needed.spec.clusters, suspension_of);
        findings
    }

    fn owner(&self) -> Option<&Policy> {
        let name = self.progress.winner.as_ref().filter(|_| !self.is_holder_unseen)?;
        self.facts.policies.iter().map(|policy| &policy.object).find(|policy| policy.metadata.key() == *name)
    }

    fn near_miss_of(&self, loser: &Checked<Policy>, served_as: &[String]) -> Option<NearMiss> {
        let subject = Subject { key: &self.key, labels: &self.meta.labels, served_as };
        let miss = near_miss::of(loser, &subject, self.owner())?;
        Some(NearMiss { policy: Reference::to_policy(loser.object.metadata.key()), reason: miss.reason, fix: miss.fix })
    }
}

pub async fn explain(
    hub: &Client,
    catalog: &Catalog,
    resource: &Resource,
    template: &Value,
    watched: &Watched,
) -> Result<Explanation> {
    let (meta, served_as) = (Meta::of(template), catalog.versions_of(resource));
    let (name, key) = (&meta.key(), resource.key(meta.key()));
    let Reading { view, binding, replicas, skips, namespace, brake } =
        read::all_about(hub, &key, template, watched).await?;
    let replica = replicas.as_ref().map(|replicas| replicas.owner(ENGINE, shard_of_template(&key)).map(String::from));
    let has_engine = replica.as_ref().map(Option::is_some);

    // It asks no script or webhook, so it only looks at the claim, and at the move that the stored binding records.
    let (nobody, serves) = (Interpreter::of(Vec::new(), Vec::new(), None), |it: &str, _: &str| {
        served_as.iter().any(|version| version == it)
    });
    let mut sandbox = Sandbox::of(&view, skips.clone(), nobody, Box::new(serves), hub.now());
    if watched.clusters.is_some() {
        sandbox.open(binding.iter().flat_map(|binding| binding.spec.destinations()));
    }
    watched.lend_to(&mut sandbox.cache);
    sandbox.add_template(template);
    let mut pass = Pass::begin(&sandbox, &key).await?;
    pass.preview(Stage::Bind).await;
    if pass.progress.stage == Stage::Bind {
        pass.progress.skip_to_removals();
        pass.preview(Stage::BindingStatus).await;
    }
    let holder = claim::recorded(&meta, binding.as_ref());
    let groups = binding.as_ref().and_then(|binding| binding.spec.workload_affinity_groups.clone());
    let case = Case {
        key,
        resource,
        template,
        meta,
        view: &view,
        cache: &sandbox.cache,
        facts: &pass.facts,
        peers: pass.peers(&groups.unwrap_or_default(), &[]),
        binding: binding.as_ref(),
        progress: &pass.progress,
        is_holder_unseen: holder.as_ref().is_some_and(|name| !view.may_list(POLICIES.of(name))),
        skips: &skips,
        has_engine,
        namespace,
        brake,
    };

    let is_invalid = case.progress.waits.iter().any(|wait| matches!(wait, Wait::InvalidPolicy(_)));
    let policy = holder.filter(|_| case.is_holder_unseen || is_invalid);
    let policy = policy.or(case.owner().map(|policy| policy.metadata.key()));
    let is_skipped = skips.object(&case.key) || skips.api(&resource.api_version, &resource.kind);
    let mut policies = if is_skipped { Vec::new() } else { sandbox.cache.policies.cluster.all() };
    if name.is_namespaced() && !is_skipped {
        policies.splice(..0, sandbox.cache.policies.namespaced.within(&name.namespace));
    }
    let losers = policies.iter().filter(|loser| Some(loser.object.metadata.key()) != policy);
    let rollouts = rollouts(&case);
    let (clusters, legend) = clusters::report(&case, &rollouts);
    let mut explanation = Explanation {
        near_misses: losers.filter_map(|loser| case.near_miss_of(loser, &served_as)).collect(),
        policy: policy.map(Reference::to_policy),
        binding: case.binding.map(|binding| Reference::new(&BINDINGS.of(name).kind, binding.metadata.key())),
        scaling: scaling::of(&case),
        dependencies: dependencies(&case),
        required_by: binding.iter().flat_map(|it| &it.spec.required_by).map(|parent| parent.name.clone()).collect(),
        drift: drift_of(case.facts),
        warnings: warnings(&view),
        replica: replica.flatten(),
        trace_id: read::trace_id(&view, case.binding),
        unreadable: view.forbidden.iter().cloned().collect(),
        object: Reference::new(&resource.kind, name.clone()),
        clusters,
        legend,
        rollouts,
        ..Explanation::default()
    };
    (explanation.suspended, explanation.notes) = (diagnose::by_choice(&case, &explanation), diagnose::notes(&case));
    (explanation.problems, explanation.summary) = diagnose::diagnose(&case, &explanation);
    explanation.problems.extend(scaling::problems(&case));
    Ok(explanation)
}

pub const NOT_FOLLOWING: &str = "not following it";

fn dependencies(case: &Case) -> Vec<DependencyReport> {
    let report = |needed: Dependency| {
        let key = |name| ObjectKey::new(&needed.api_version, &needed.kind, Name::new(&case.key.name.namespace, name));
        let binding_of = |name| {
            let name = case.cache.binding_of(&key(name))?.meta.key();
            case.view.decode::<Binding>(&BINDINGS.of(&name).key(name))
        };
        let state = match needed.name.as_ref().map(binding_of) {
            None => "chosen by label".into(),
            Some(None) => NOT_FOLLOWING.into(),
            Some(Some(binding)) => case.findings_of(&binding).first().map_or("applied".into(), ToString::to_string),
        };
        DependencyReport { kind: needed.kind, name: needed.name, state }
    };
    case.binding.into_iter().flat_map(dependency::recorded).map(report).collect()
}

fn rollouts(case: &Case) -> Vec<Report> {
    let has_say = |it: &Rollout| it.template() == case.key || it.dependencies().any(|key| key == case.key);
    let clusters: Vec<&Cluster> = case.facts.members.iter().map(|member| &***member).collect();
    let report = |rollout: Rollout| {
        let binding = case.cache.binding_of(&rollout.template()).map(|binding| binding.meta.key());
        let binding = binding.and_then(|name| case.view.decode(&BINDINGS.of(&name).key(name)));
        let has_stopped =
            verdict::of_rollout(&rollout.status, case.facts.now()).is_some_and(|it| !it.cause.is_by_choice());
        Report { has_stopped, ..Report::of(&rollout, binding.as_ref(), case.view, &clusters) }
    };
    case.view.all(&ROLLOUTS).filter(has_say).map(report).collect()
}

fn drift_of(facts: &Facts) -> Vec<DriftReport> {
    let mut found = Vec::new();
    for work in &facts.works {
        let listed = work.drifted.iter().flat_map(|condition| drift::listed_in(condition));
        found.extend(listed.map(|drift| DriftReport { cluster: work.cluster().into(), drift }));
    }
    found
}

fn warnings(view: &View) -> Vec<String> {
    let text = |event: &Value, field: &str| event[field].as_str().unwrap_or_default().to_owned();
    let line = |(_, event)| {
        format!("{} {}: {}", text(&event, "lastTimestamp"), text(&event, "reason"), text(&event, "message"))
    };
    let mut lines: Vec<_> = view.of_kind("", &EVENTS.kind).map(line).collect();
    lines.sort();
    lines.into_iter().rev().take(WARNINGS_SHOWN).collect()
}
