//! The hub's objects as passes see them, apart from templates, which have a store for each kind.

use std::sync::Arc;

use dashmap::DashSet;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::MutexGuard;

use super::{Host, cached::*, rollouts};
use crate::{
    api::{
        binding::Binding,
        capacity::{Capacity, Report},
        json::{fingerprint, items},
        marks,
        names::cluster_of,
        object::{Labels, Name, Object, ObjectKey, decode, split_api_version},
        operations::Quota,
        overrides::OverridePolicy,
        policy::{Policy, ResourceSelector},
        resource::*,
        scoring::{ClusterScore, Profile},
    },
    decide::{
        aggregate::WorkSummary,
        autoscale::members,
        edges::Edges,
        quota,
        schedule::fleet::{ClusterInfo, Loads},
        selector::terms,
        skip::Skips,
        step::{Step, batch::Write},
        validate::{self, Checked},
    },
    runtime::{
        gzip, require_readable,
        shard::Shards,
        store::{Store, no_terms, readable},
        watch::Sink,
    },
};

pub struct Cache {
    pub skips: Skips,
    pub policies: Scoped<Arc<Store<Checked<Policy>>>>,
    pub overrides: Scoped<Arc<Store<Checked<OverridePolicy>>>>,
    pub bindings: Scoped<Arc<Store<Cached>>>,
    pub works: Arc<Store<WorkSummary>>,
    pub clusters: Arc<Store<ClusterInfo>>,
    pub namespaces: Arc<Store<Cached>>,
    pub quotas: Arc<Store<Quota>>,
    /// For each configuration, the plurals of the bindings that its webhooks see created.
    pub mutators: Arc<Store<Vec<String>>>,
    pub priority_classes: Arc<Store<i32>>,
    pub profiles: Arc<Store<Profile>>,
    pub scores: Arc<Store<ClusterScore>>,
    /// These are not among the `sinks`, so a hub that does not serve their kinds holds up no other template.
    pub rollouts: rollouts::Stores,
    /// The target of each HorizontalPodAutoscaler that a policy has claimed.
    pub autoscaled: Arc<Store<Option<ObjectKey>>>,
    /// Not among the `sinks` either. A cluster without one is judged by its totals.
    pub capacities: Arc<Store<Option<Arc<Report>>>>,
    /// What the bindings have put on each cluster.
    pub loads: Arc<Mutex<Loads>>,
    /// The shards whose templates and bindings are kept whole.
    pub kept_whole: Arc<Mutex<Shards>>,
    /// The names that turned out to be taken by Works of shards that are not watched.
    pub taken_work_names: DashSet<Name>,
    quota_locks: [tokio::sync::Mutex<()>; 32],
}

impl Cache {
    pub fn new(skips: Skips, kept_whole: Shards) -> Self {
        let (kept_whole, loads) = (Arc::new(Mutex::new(kept_whole)), Arc::<Mutex<Loads>>::default());
        let bindings = BINDINGS.map(|resource| {
            let (whole, loads) = (kept_whole.clone(), loads.clone());
            let keep = readable(move |object| Cached::binding(object, now_in(&whole)));
            let store = Store::silent(resource, keep, Cached::binding_terms);
            count_loads(&store, Cached::edges, loads);
            store
        });
        let keep_override = checked(validate::override_policy, |spec| &mut spec.resource_selectors);
        Self {
            policies: policies(|_| {}),
            overrides: OVERRIDES.map(|resource| Store::silent(resource, keep_override, no_terms)),
            works: works(),
            clusters: clusters(),
            namespaces: namespaces(kept_whole.clone()),
            quotas: Store::silent(&QUOTAS, readable(decode), no_terms),
            mutators: Store::silent(&MUTATING_WEBHOOKS, readable(|all| Ok(bindings_mutated_by(all))), Vec::clone),
            priority_classes: Store::silent(&PRIORITY_CLASSES, readable(|class| decode(&class["value"])), no_terms),
            profiles: Store::silent(&PROFILES, readable(decode), no_terms),
            scores: Store::silent(&CLUSTER_SCORES, readable(decode), no_terms),
            rollouts: rollouts::Stores::default(),
            autoscaled: Store::silent(
                &HPAS,
                |it| Ok(members::target_of(it)),
                |it| it.iter().map(template_term).collect(),
            ),
            capacities: capacities(loads.clone()),
            taken_work_names: DashSet::new(),
            quota_locks: Default::default(),
            skips,
            bindings,
            loads,
            kept_whole,
        }
    }

    /// Every store, for whatever fills them.
    pub fn sinks(&self) -> Vec<(&Resource, Arc<dyn Sink>)> {
        fn sink<T: Send + Sync + 'static>(store: &Arc<Store<T>>) -> (&Resource, Arc<dyn Sink>) {
            (&store.resource, store.clone())
        }
        let scoped = [self.policies.both().map(sink), self.overrides.both().map(sink), self.bindings.both().map(sink)];
        let others = [
            sink(&self.works),
            sink(&self.clusters),
            sink(&self.namespaces),
            sink(&self.quotas),
            sink(&self.mutators),
            sink(&self.priority_classes),
            sink(&self.profiles),
            sink(&self.scores),
            sink(&self.autoscaled),
        ];
        scoped.into_iter().flatten().chain(others).collect()
    }

    /// A new store for a kind of template.
    pub fn templates(&self, resource: &Resource) -> Arc<Store<Cached>> {
        let (whole, policies) = (self.kept_whole.clone(), self.policies.both().map(Arc::clone));
        let parents = self.bindings.namespaced.clone();
        // It may err either way: a pass reads the template from the hub if it needs more than was kept.
        let is_selected = move |Cached { meta, template, .. }: &Cached| {
            terms::of_object(&meta.name, &meta.labels).iter().any(|term| {
                let (selects, needs) = (
                    selector_term(&template.group, &template.kind, term),
                    needs_term(&template.group, &template.kind, term),
                );
                let within = |is_namespaced| if is_namespaced { meta.namespace.as_str() } else { "" };
                policies.iter().any(|store| store.has_within(&selects, within(store.resource.namespaced)))
                    || parents.has_within(&needs, &meta.namespace)
            })
        };
        let keep = readable(move |object| Ok(Cached::template_if(object, now_in(&whole), &is_selected)));
        let store = Store::silent(resource, keep, Cached::template_terms);
        store.compact_with(Cached::compaction(resource));
        store
    }

    pub fn binding_of(&self, template: &ObjectKey) -> Option<Arc<Cached>> {
        self.bindings.of(&template.name).find(&template_term(template)).into_iter().next()
    }

    pub fn works_of(&self, template: &ObjectKey) -> Vec<Arc<WorkSummary>> {
        let mut works = self.works.find(&template_term(template));
        works.retain(|work| work.is_of_a_template());
        works
    }

    /// Every policy that may match, through the index, and the holder whether it does or not.
    pub fn policies_for(
        &self,
        template: &ObjectKey,
        labels: &Labels,
        holder: Option<&Name>,
    ) -> Vec<Arc<Checked<Policy>>> {
        let mut found: Vec<_> = holder.and_then(|name| self.policies.of(name).get(name)).into_iter().collect();
        for term in terms::of_object(&template.name.name, labels) {
            let term = selector_term(&template.group, &template.kind, &term);
            found.extend(self.policies.cluster.find(&term));
            if template.name.is_namespaced() {
                found.extend(self.policies.namespaced.find_within(&term, &template.name.namespace));
            }
        }
        found
    }

    pub fn overrides_for(&self, template: &ObjectKey) -> Vec<Arc<Checked<OverridePolicy>>> {
        let mut found = self.overrides.cluster.all();
        if template.name.is_namespaced() {
            found.extend(self.overrides.namespaced.within(&template.name.namespace));
        }
        found
    }

    /// Lets a replica's passes in one namespace reserve one by one, where all but one would lose the swap.
    pub async fn lock_quotas(&self, namespace: &str) -> MutexGuard<'_, ()> {
        self.quota_locks[fingerprint(&namespace) as usize % self.quota_locks.len()].lock().await
    }
}

/// A new store for Works.
pub fn works() -> Arc<Store<WorkSummary>> {
    Store::silent(&WORKS, readable(|work| decode(work).map(WorkSummary::of)), work_terms)
}

pub fn clusters() -> Arc<Store<ClusterInfo>> {
    Store::silent(&CLUSTERS, readable(|cluster| decode(cluster).map(ClusterInfo::of)), no_terms)
}

/// New stores for policies, each of which is kept as `amend` leaves it.
pub fn policies(amend: fn(&mut Policy)) -> Scoped<Arc<Store<Checked<Policy>>>> {
    let check = checked(validate::policy, |spec| &mut spec.resource_selectors);
    let keep = move |object: &Value| {
        let mut policy = check(object)?;
        amend(&mut policy.object);
        Ok(policy)
    };
    POLICIES.map(|resource| Store::silent(resource, keep, policy_terms))
}

/// Keeps `loads` in step with a store of bindings.
pub fn count_loads<T: Send + Sync + 'static>(bindings: &Store<T>, edges: fn(&T) -> &Edges, loads: Arc<Mutex<Loads>>) {
    bindings.on_any_change(move |change| {
        if change.alters(|binding| edges(binding).load()) {
            loads.lock().shift(change.old.map(edges), change.new.map(edges));
        }
    });
}

/// An agent may write any object of this kind in its own namespace, so the namespace says whose report it is.
pub fn capacities(loads: Arc<Mutex<Loads>>) -> Arc<Store<Option<Arc<Report>>>> {
    let is_named_right = |name: &Name| cluster_of(&name.namespace) == Some(&name.name);
    let keep = move |object: &Value| {
        let Capacity { metadata, spec, .. } = decode(object)?;
        let report = is_named_right(&metadata.key()).then(|| gzip::unpack(&spec.report)).flatten();
        Ok(report.filter(Report::is_sound).map(Arc::new))
    };
    let store = Store::silent(&CAPACITIES, keep, no_terms);
    store.on_any_change(move |change| {
        if is_named_right(change.name) {
            loads.lock().set_nodes(&change.name.name, change.new.cloned().flatten());
        }
    });
    store
}

fn namespaces(whole: Arc<Mutex<Shards>>) -> Arc<Store<Cached>> {
    let keep = readable(move |object| Ok(Cached::template(object, now_in(&whole))));
    Store::silent(&NAMESPACES, keep, Cached::template_terms)
}

/// Lets go of the lock at once, so that threads decode side by side.
fn now_in(shards: &Mutex<Shards>) -> Shards {
    *shards.lock()
}

/// A policy that cannot be read is kept with a fault, so that it freezes what it may apply to.
fn checked<Spec: Default + serde::de::DeserializeOwned>(
    validate: fn(Object<Spec>) -> Checked<Object<Spec>>,
    selectors: fn(&mut Spec) -> &mut Vec<ResourceSelector>,
) -> impl Fn(&Value) -> Result<Checked<Object<Spec>>, String> + Copy {
    move |object| {
        let whole = require_readable(object).and_then(|()| decode(object));
        Ok(whole.map_or_else(|fault| validate::salvaged(object, fault, selectors), validate))
    }
}

fn policy_terms(Checked { object: policy, .. }: &Checked<Policy>) -> Vec<String> {
    let mut found = Vec::new();
    for selector in &policy.spec.resource_selectors {
        let group = split_api_version(&selector.api_version).0;
        found.extend(terms::of_selector(selector).iter().map(|term| selector_term(group, &selector.kind, term)));
        found.push(kind_term(&selector.api_version, &selector.kind));
    }
    let (overrides, rank) = (OVERRIDES.of(&policy.metadata.key()), policy.spec.schedule_priority.as_ref());
    found.extend(policy.spec.dependent_overrides.iter().map(|name| awaits_term(&overrides.kind, name)));
    found.extend(rank.map(|rank| awaits_term(&PRIORITY_CLASSES.kind, &rank.priority_class_name)));
    found
}

fn work_terms(work: &WorkSummary) -> Vec<String> {
    let mut found = vec![template_term(&work.template)];
    found.extend(quota::owner_of(&work.meta).as_ref().map(quota_term));
    found.extend(work.meta.annotation(marks::HELD).filter(|_| work.is_held()).map(held_term));
    found.extend(work.drifted.iter().filter(|drifted| drifted.holds()).map(|_| DRIFTED.into()));
    if let Some(binding) = work.binding() {
        found.extend([works_term(&binding), kind_term(&work.api_version, &work.template.kind)]);
    }
    found
}

fn bindings_mutated_by(configuration: &Value) -> Vec<String> {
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

/// Counts a placement against its clusters from the moment it is decided until the store of bindings does.
pub struct Assumed<'a> {
    host: &'a dyn Host,
    before: Edges,
    after: Edges,
}

impl<'a> Assumed<'a> {
    /// None unless the step writes a new placement.
    pub fn count(host: &'a dyn Host, loads: &mut Loads, current: Option<&Binding>, step: &Step) -> Option<Self> {
        let Step::Write(batch) = step else { return None };
        let (Write::CreateBinding(wanted) | Write::PatchBinding(wanted, _)) = batch.writes.last()? else { return None };
        if current.map_or(&[][..], |current| &current.spec.clusters) == wanted.spec.clusters {
            return None;
        }
        let (before, after) = (current.map(Edges::of).unwrap_or_default(), Edges::of(wanted));
        loads.shift(Some(&before), Some(&after));
        Some(Self { host, before, after })
    }
}

impl Drop for Assumed<'_> {
    fn drop(&mut self) {
        self.host.cache().loads.lock().shift(Some(&self.after), Some(&self.before));
        // Even one that was stored counted twice for a moment, which may have turned another away.
        self.host.note_room_freed(&self.after);
    }
}
