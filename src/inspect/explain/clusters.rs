//! An explanation's row for each cluster.

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;

use super::Case;
use crate::{
    api::{
        binding::Binding,
        common::Health,
        marks::PROFILE,
        names::cluster_of,
        object::{Name, ObjectKey},
        resource::{OVERRIDES, WORKS},
        work::Work,
    },
    decide::{
        moves::Move,
        render::overrides::Overrides,
        schedule::{assess::assess, fleet::Snapshot, plugin::Verdict},
        verdict::{self, Cause},
    },
    inspect::rollout::Report,
};

#[derive(Default, Serialize)]
pub struct ClusterReport {
    pub name: String,
    /// `fits`, `closed` (it takes nothing new) or `refused`. None if no placement applies.
    pub verdict: Option<&'static str>,
    pub filter: Option<&'static str>,
    pub reason: Option<&'static str>,
    /// Weighted.
    pub scores: BTreeMap<String, i32>,
    pub room: Option<i64>,
    /// What it would take to fit one more replica, if none does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lacks: Option<String>,
    pub replicas: Option<i32>,
    pub overrides: Vec<String>,
    /// `applied`, `pending`, `failed`, `suspended`, `unreachable` or `leaving`. None if it is to have no copy.
    pub state: Option<&'static str>,
    pub health: Option<Health>,
    pub error: Option<String>,
    /// Why a copy that is there is not fine, with the member's own reason.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trouble: Option<String>,
    /// Under a rollout, what its Work has. For a dependency, that is a digest of its content.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<String>,
    /// Why a rollout keeps the latest revision from it.
    #[serde(rename = "waitsBecause", skip_serializing_if = "Option::is_none")]
    pub waits_because: Option<String>,
}

impl ClusterReport {
    /// "applied, Healthy"
    pub fn condition(&self) -> String {
        let health = self.health.map(|health| format!("{health:?}"));
        self.state.map(String::from).into_iter().chain(health).collect::<Vec<_>>().join(", ")
    }

    /// "150 (Balance 50, Steady 100)"
    pub fn scoring(&self) -> String {
        let parts: Vec<_> = self.scores.iter().map(|(name, score)| format!("{name} {score}")).collect();
        if parts.is_empty() {
            String::new()
        } else {
            format!("{} ({})", self.scores.values().sum::<i32>(), parts.join(", "))
        }
    }

    pub fn remark(&self) -> String {
        self.error
            .clone()
            .or_else(|| self.trouble.clone())
            .or_else(|| self.waits_because.clone())
            .or_else(|| self.objection())
            .unwrap_or_default()
    }

    /// Why it has no copy, or takes no more.
    pub fn objection(&self) -> Option<String> {
        let filtered = self
            .reason
            .map(|reason| self.filter.map_or_else(|| reason.into(), |filter| format!("{reason} ({filter})")));
        let full = self.lacks.as_ref().map(|lack| format!("no room for a replica: that takes {lack}"));
        filtered.or_else(|| self.state.is_none().then(|| full.unwrap_or("fits, but was not chosen".into())))
    }
}

/// Those with a copy come first, and of them those in trouble.
pub(super) fn report(case: &Case, rollouts: &[Report]) -> (Vec<ClusterReport>, BTreeMap<String, &'static str>) {
    let Some(binding) = case.binding else { return (of_namespace(case), BTreeMap::new()) };
    let (cache, loads) = (case.cache, case.cache.loads.lock().clone());
    let profile = binding.metadata.annotation(PROFILE).and_then(|name| cache.profiles.get(&Name::global(name)));
    let (members, scores, now) = (&case.facts.members, &cache.scores.all(), case.facts.now());
    let fleet = Snapshot { members, loads: &loads, profile: profile.as_deref(), scores, peers: &case.peers, now };
    let (assessments, mut legend) = assess(binding, fleet);
    let mut rows: BTreeMap<&str, ClusterReport> = BTreeMap::new();
    for one in assessments {
        let (verdict, reason) = match one.verdict {
            Verdict::Fits | Verdict::FitsUntil(_) => ("fits", None),
            Verdict::Closed(reason) => ("closed", Some(reason)),
            Verdict::Refused(reason) => ("refused", Some(reason)),
        };
        let filter = one.filter.filter(|_| reason.is_some());
        legend.extend(filter.map(|filter| (filter.name.into(), filter.description)));
        let filter = filter.map(|filter| filter.name);
        rows.insert(
            one.member.name(),
            ClusterReport {
                verdict: Some(verdict),
                filter,
                reason,
                scores: one.scores,
                room: one.room,
                lacks: one.lack,
                ..Default::default()
            },
        );
    }
    add_copies(case, binding, &mut rows);
    add_revisions(case, rollouts, &mut rows);
    let mut rows: Vec<_> = rows.into_iter().map(|(name, row)| ClusterReport { name: name.into(), ..row }).collect();
    rows.sort_by_key(|row| {
        (row.state.is_none(), row.state == Some("applied"), row.health == Some(Health::Healthy), row.reason)
    });
    (rows, legend)
}

/// A namespace that is synced has Works and no binding.
fn of_namespace(case: &Case) -> Vec<ClusterReport> {
    let works =
        case.view.all::<Work>(&WORKS).filter(|work| work.spec.manifests().any(|it| ObjectKey::of(it) == case.key));
    let row = |work: Work| {
        let outcome = work.status.outcome_of(work.metadata.generation);
        let error = outcome.filter(|applied| !applied.holds()).map(|failed| failed.message.clone());
        let state = if error.is_some() {
            "failed"
        } else if outcome.is_some() {
            "applied"
        } else {
            "pending"
        };
        Some(ClusterReport {
            name: cluster_of(&work.metadata.namespace)?.into(),
            state: Some(state),
            error,
            ..Default::default()
        })
    };
    let mut rows: Vec<_> = works.filter_map(row).collect();
    rows.sort_by_key(|row| row.state == Some("applied"));
    rows
}

fn add_copies<'a>(case: &Case, binding: &'a Binding, rows: &mut BTreeMap<&'a str, ClusterReport>) {
    let (spec, overrides) = (&binding.spec, Overrides::select(case.template, case.facts.overrides.clone()));
    let copies: HashMap<_, _> =
        binding.status.aggregated_status.iter().map(|copy| (copy.cluster_name.as_str(), copy)).collect();
    for name in spec.destinations() {
        let (row, copy, member) = (rows.entry(name).or_default(), copies.get(name), case.facts.member(name));
        (row.health, row.error) =
            (copy.and_then(|copy| copy.health), copy.and_then(|copy| copy.applied_message.clone()));
        let is_suspended =
            spec.suspends_dispatch_to(name) || case.facts.work_in(name).is_some_and(|it| it.is_suspended);
        let worst = verdict::of_copy(copy.copied(), is_suspended, case.is_away(name)).next();
        row.state = Some(match worst.as_ref().map(|finding| finding.cause) {
            Some(Cause::ClusterNotReady) => "unreachable",
            _ if is_suspended => "suspended",
            Some(Cause::NotApplied) => "failed",
            Some(Cause::Pending) => "pending",
            _ => "applied",
        });
        row.health = if case.is_away(name) { Some(Health::Unknown) } else { row.health };
        row.trouble =
            worst.filter(|it| matches!(it.cause, Cause::Unhealthy | Cause::HealthUnknown)).map(|it| it.message);
        let applying = member.into_iter().flat_map(|member| overrides.names_for(member));
        row.overrides = applying.map(|name| format!("{} {}", OVERRIDES.of(&name).kind, name.name)).collect();
    }
    spec.clusters.iter().for_each(|target| rows.entry(&target.name).or_default().replicas = target.replicas);
    let losers = Move::on(&binding.metadata).unwrap_or_default().from;
    for (cluster, _) in losers.into_iter().filter(|(_, kept)| kept.is_none()) {
        if let Some(row) = rows.get_mut(cluster.as_str()) {
            (row.state, row.replicas) = (Some("leaving"), case.facts.work_in(&cluster).and_then(|work| work.replicas));
        }
    }
    for task in &spec.graceful_eviction_tasks {
        let row = rows.entry(&task.from_cluster).or_default();
        (row.state, row.replicas) = (Some("leaving"), task.replicas);
    }
}

fn add_revisions(case: &Case, rollouts: &[Report], rows: &mut BTreeMap<&str, ClusterReport>) {
    for work in &case.facts.works {
        rows.get_mut(work.cluster()).into_iter().for_each(|row| row.revision = work.revision().map(Into::into));
    }
    for rollout in rollouts {
        let is_own = rollout.workload.kind == case.key.kind && rollout.workload.name == case.key.name.name;
        for cluster in &rollout.clusters {
            let Some(row) = rows.get_mut(cluster.name.as_str()) else { continue };
            let is_behind = rollout.target.is_some() && cluster.revision != rollout.target;
            if is_own {
                let is_unsent = row.revision.is_some() && row.revision != cluster.revision;
                let why = cluster.waits_because.clone().filter(|_| is_behind);
                row.waits_because = why.or_else(|| is_unsent.then(|| "its dependencies go first".into()));
                row.revision =
                    row.revision.take().or_else(|| cluster.revision.clone().filter(|_| !case.view.may_list(&WORKS)));
            } else if is_behind {
                row.waits_because =
                    cluster.waits_because.as_ref().map(|why| format!("for {}, {why}", rollout.workload));
            }
        }
    }
}
