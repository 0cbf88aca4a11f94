//! How each of the hub's kinds is kept, and which keys a change to one wakes.

use std::{collections::BTreeSet, sync::Arc};

use dashmap::DashSet;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::Notify;

use super::{
    fan_out::{ClusterChange, FanOut},
    held::{Cached, awaits_term, group_terms, kind_term, quota_term, template_term, works_term},
};
use crate::{
    api::{
        json::items,
        names::cluster_of,
        object::{Name, ObjectKey, decode, split_api_version},
        operations::{Quota, Rebalancer, TaintPolicy},
        overrides::OverridePolicy,
        policy::Policy,
        resource::{
            BINDINGS, CLUSTER_SCORES, CLUSTERS, NAMESPACES, OVERRIDES, PRIORITY_CLASSES, PROFILES, QUOTAS, REBALANCERS,
            Resource, Scoped, TAINT_POLICIES, WORKS,
        },
        scoring::{ClusterScore, Profile},
        time::{self, Seconds},
    },
    decide::{
        aggregate::WorkSummary,
        edges::Edges,
        quota,
        schedule::fleet::{ClusterInfo, Loads},
        selector::terms,
        validate::{self, Checked},
    },
    runtime::{
        queue::Lane,
        shard::Shards,
        store::{Change, Store, no_terms},
        workers::Workers,
    },
};

#[derive(Clone)]
pub struct Wakers {
    pub templates: Workers<ObjectKey>,
    pub policies: Scoped<Workers<Name>>,
    pub clusters: Workers<Name>,
    pub quotas: Workers<Name>,
    pub rebalancers: Workers<Name>,
    pub checks: Workers<Name>,
    pub fan_outs: Workers<FanOut>,
    /// The set of kinds that policies and bindings name may have changed.
    pub kinds: Arc<Notify>,
    pub kept_whole: Arc<Mutex<Shards>>,
    pub loads: Arc<Mutex<Loads>>,
    /// The templates whose next look at their Works' status is on a timer.
    pub resting: Arc<DashSet<ObjectKey>>,
    pub roomier: Arc<Mutex<BTreeSet<String>>>,
}

impl Wakers {
    /// Moves the loads from one version of a binding to another, and wakes what may fit in the room that it leaves.
    pub fn shift_loads(&self, from: Option<&Edges>, to: Option<&Edges>) {
        self.loads.lock().shift(from, to);
        self.note_room(
            from.iter()
                .flat_map(|from| from.clusters.iter().zip(&from.unborn))
                .filter(|(_, unborn)| **unborn > 0)
                .map(|(name, _)| name),
        );
    }

    fn note_room<'a>(&self, clusters: impl IntoIterator<Item = &'a String>) {
        let mut roomier = self.roomier.lock();
        roomier.extend(clusters.into_iter().cloned());
        if !roomier.is_empty() {
            self.fan_outs.add(FanOut::Room, Lane::Live);
        }
    }
}

pub fn selector_term(group: &str, kind: &str, term: &str) -> String {
    format!("selects {kind}.{group} {term}")
}

pub fn policies(resource: &Resource, wakers: Wakers) -> Arc<Store<Checked<Policy>>> {
    let terms = |policy: &Checked<Policy>| {
        let mut found = Vec::new();
        for selector in &policy.object.spec.resource_selectors {
            let group = split_api_version(&selector.api_version).0;
            found.extend(terms::of_selector(selector).iter().map(|term| selector_term(group, &selector.kind, term)));
            found.push(kind_term(&selector.api_version, &selector.kind));
        }
        let overrides = OVERRIDES.of(&policy.object.metadata.key());
        found.extend(policy.object.spec.dependent_overrides.iter().map(|name| awaits_term(&overrides.kind, name)));
        let rank = policy.object.spec.schedule_priority.as_ref();
        found.extend(rank.map(|rank| awaits_term(&PRIORITY_CLASSES.kind, &rank.priority_class_name)));
        found
    };
    Store::new(
        resource,
        |object| decode(object).map(validate::policy),
        terms,
        move |change| {
            wakers.kinds.notify_one();
            wakers.policies.of(change.name).add(change.name.clone(), change.lane);
        },
    )
}

pub fn overrides(resource: &Resource, wakers: Wakers) -> Arc<Store<Checked<OverridePolicy>>> {
    let kind = resource.kind.to_string();
    Store::new(
        resource,
        |object| decode(object).map(validate::override_policy),
        no_terms,
        move |change| {
            if change.alters(|policy| &policy.object.spec) {
                wakers.fan_outs.add(FanOut::Scope(change.name.namespace.clone()), change.lane);
            }
            if change.alters(|_| ()) {
                wakers.fan_outs.add(FanOut::Awaited { kind: kind.clone(), name: change.name.clone() }, change.lane);
            }
        },
    )
}

/// `listed` is the lane for what the first list brings: a kind that a new policy names is live work.
pub fn templates(resource: &Resource, wakers: Wakers, listed: Lane) -> Arc<Store<Cached>> {
    let whole = wakers.kept_whole.clone();
    let keep = move |object: &Value| Ok(Cached::template(object, *whole.lock()));
    let resource_of_keys = resource.clone();
    Store::new(resource, keep, Cached::template_terms, move |change| {
        wakers.templates.add(resource_of_keys.key(change.name.clone()), change.lane.min(listed));
        if resource_of_keys == NAMESPACES
            && let Some(cluster) = cluster_of(&change.name.name)
        {
            wakers.clusters.add(Name::global(cluster), change.lane);
            wakers.fan_outs.add(FanOut::Cluster(cluster.into(), ClusterChange::Traits), Lane::Replay);
        }
    })
}

pub fn bindings(resource: &Resource, wakers: Wakers, quotas: Arc<Store<Quota>>) -> Arc<Store<Cached>> {
    let whole = wakers.kept_whole.clone();
    let keep = move |object: &Value| Cached::binding(object, *whole.lock());
    Store::echoing(resource, keep, Cached::binding_terms, move |change: Change<Cached>| {
        if change.alters(|binding| (&binding.api_version, &binding.template.kind, &binding.edges().dependencies)) {
            wakers.kinds.notify_one();
        }
        // A ripple finds a binding by these, and may have passed while they were being written.
        let is_findable_anew =
            change.both().any(|binding| !binding.edges().parents.is_empty() || binding.edges().waiting.is_some())
                && change.alters(|binding| (&binding.edges().parents, &binding.edges().waiting));
        let has_new_reach =
            change.old.is_some() && change.alters(|binding| (&binding.edges().reach, &binding.edges().profile));
        if !change.is_own_write || is_findable_anew || has_new_reach {
            change.both().for_each(|binding| wakers.templates.add(binding.template.clone(), change.lane));
        }
        let leads = change.both().any(|binding| !binding.edges().dependencies.is_empty());
        if leads && change.alters(|binding| (binding.edges().terms_for_dependencies(), binding.meta.is_deleting())) {
            wakers.fan_outs.add(FanOut::Dependencies(change.name.clone()), change.lane);
        }
        if change.alters(|binding| (&binding.edges().clusters, &binding.edges().unborn, &binding.edges().unit)) {
            wakers.shift_loads(change.old.map(Cached::edges), change.new.map(Cached::edges));
        }
        if change.alters(|binding| (&binding.edges().clusters, &binding.edges().groups, binding.meta.is_deleting())) {
            for term in change.both().flat_map(|binding| group_terms(&binding.edges().groups)).flatten() {
                wakers.fan_outs.add(FanOut::Group(Name::new(&change.name.namespace, term)), change.lane);
            }
        }
        if change.name.is_namespaced() && change.alters(|binding| binding.meta.generation) {
            quotas
                .within(&change.name.namespace)
                .iter()
                .for_each(|quota| wakers.quotas.add(quota.metadata.key(), change.lane));
        }
    })
}

pub fn works(wakers: Wakers) -> Arc<Store<WorkSummary>> {
    let terms = |work: &WorkSummary| {
        let owners = work
            .binding()
            .as_ref()
            .map(works_term)
            .into_iter()
            .chain(quota::owner_of(&work.meta).as_ref().map(quota_term));
        owners.chain([template_term(&work.template)]).collect()
    };
    let keep = |object: &Value| decode(object).map(WorkSummary::of);
    Store::new(&WORKS, keep, terms, move |change| {
        let is_only_status = !change.alters(|work| (&work.meta.uid, work.meta.generation, work.meta.is_deleting()));
        for work in change.both() {
            if !is_only_status || !wakers.resting.contains(&work.template) {
                wakers.templates.add(work.template.clone(), change.lane);
            }
            quota::owner_of(&work.meta).into_iter().for_each(|quota| wakers.quotas.add(quota, change.lane));
            if let Some(parent) = work.binding().filter(|parent| change.new.is_none() && parent.is_namespaced()) {
                wakers.fan_outs.add(FanOut::Dependencies(parent), change.lane);
            }
        }
    })
}

pub fn quotas(wakers: Wakers) -> Arc<Store<Quota>> {
    Store::echoing(&QUOTAS, decode, no_terms, move |change: Change<Quota>| {
        wakers.quotas.add(change.name.clone(), change.lane);
        if change.alters(|quota| (&quota.spec.overall, &quota.status.overall_used, quota.metadata.is_deleting())) {
            wakers.fan_outs.add(FanOut::Quota(change.name.namespace.clone()), change.lane);
        }
    })
}

pub fn bindings_mutated_by(configuration: &Value) -> Vec<String> {
    let covers =
        |list: &Value, wanted: &str| items(list).iter().any(|item| item == wanted || item == "*" || item == "*/*");
    let is_mutated = |resource: &&Resource| {
        items(&configuration["webhooks"]).iter().flat_map(|webhook| items(&webhook["rules"])).any(|rule| {
            covers(&rule["operations"], "CREATE")
                && covers(&rule["apiGroups"], resource.group())
                && covers(&rule["resources"], &resource.plural)
        })
    };
    BINDINGS.both().into_iter().filter(is_mutated).map(|resource| resource.plural.to_string()).collect()
}

/// A status that changes nothing below, as most do, wakes nothing.
pub fn clusters(wakers: Wakers) -> Arc<Store<ClusterInfo>> {
    Store::echoing(
        &CLUSTERS,
        |object| decode(object).map(ClusterInfo::of),
        no_terms,
        move |change: Change<ClusterInfo>| {
            let name = &change.name.name;
            // Bulk work: a user's new object should not wait behind it.
            let tell = |news| wakers.fan_outs.add(FanOut::Cluster(name.clone(), news), Lane::Replay);
            let has_new_traits =
                change.alters(|member| (&member.spec, &member.metadata.labels, member.metadata.is_deleting()));
            if has_new_traits || change.alters(|member| (&member.metadata.finalizers, &member.status.conditions)) {
                wakers.clusters.add(change.name.clone(), change.lane);
            }
            if has_new_traits {
                tell(ClusterChange::Traits);
            } else if change.alters(|member| member.is_lost()) {
                tell(ClusterChange::Readiness);
            }
            let (Some(old), Some(new)) = (change.old, change.new) else { return };
            if old.apis.is_empty() && !new.apis.is_empty() {
                tell(ClusterChange::Traits);
            } else {
                new.apis.difference(&old.apis).for_each(|api| tell(ClusterChange::Api(*api)));
            }
            if new.free.iter().any(|(resource, amount)| amount > old.free.get(resource).unwrap_or(&0)) {
                wakers.note_room([name]);
            }
            if old.allocatable != new.allocatable {
                wakers.fan_outs.add(FanOut::Scores(String::new()), Lane::Replay);
            }
        },
    )
}

/// Each with its creation time.
pub fn taint_policies(wakers: Wakers, clusters: Arc<Store<ClusterInfo>>) -> Arc<Store<(String, Arc<TaintPolicy>)>> {
    let keep = |object: &Value| Ok((decode(&object["metadata"]["creationTimestamp"])?, decode(object)?));
    Store::new(&TAINT_POLICIES, keep, no_terms, move |change| {
        clusters.names().into_iter().for_each(|name| wakers.clusters.add(name, change.lane));
    })
}

pub fn rebalancers(wakers: Wakers) -> Arc<Store<Rebalancer>> {
    Store::new(&REBALANCERS, decode, no_terms, move |change| wakers.rebalancers.add(change.name.clone(), change.lane))
}

pub fn priority_classes(wakers: Wakers) -> Arc<Store<i32>> {
    Store::new(
        &PRIORITY_CLASSES,
        |class| decode(&class["value"]),
        no_terms,
        move |change| {
            wakers.fan_outs.add(
                FanOut::Awaited { kind: PRIORITY_CLASSES.kind.to_string(), name: change.name.clone() },
                change.lane,
            );
        },
    )
}

pub fn profiles(wakers: Wakers) -> Arc<Store<Profile>> {
    Store::new(&PROFILES, decode, no_terms, move |change| {
        wakers.checks.add(change.name.clone(), change.lane);
        wakers.fan_outs.add(FanOut::Scores(change.name.name.clone()), Lane::Replay);
    })
}

/// A report that only puts off its expiry wakes nothing: whoever relies on it looks again when the old one is up.
pub fn scores(
    wakers: Wakers,
    profiles: Arc<Store<Profile>>,
    now: impl Fn() -> Seconds + Send + Sync + 'static,
) -> Arc<Store<ClusterScore>> {
    Store::new(&CLUSTER_SCORES, decode, no_terms, move |change: Change<ClusterScore>| {
        let expiry =
            |report: Option<&ClusterScore>| report?.spec.valid_until.as_deref().map_or(Some(Seconds::MAX), time::parse);
        let is_prolonged = Some(now()) < expiry(change.old) && expiry(change.old) <= expiry(change.new);
        if change.alters(|report| (&report.spec.cluster_name, &report.spec.scores)) || !is_prolonged {
            let is_reported =
                |name: &String| change.both().flat_map(|report| &report.spec.scores).any(|score| score.name == *name);
            for profile in profiles
                .all()
                .iter()
                .filter(|p| p.spec.scorers.iter().any(|listed| listed.score.as_ref().is_some_and(is_reported)))
            {
                wakers.fan_outs.add(FanOut::Scores(profile.metadata.name.clone()), Lane::Replay);
            }
        }
    })
}
