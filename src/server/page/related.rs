//! Finds what bears on one object among all that the page watches, so that its explanation takes no long list.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    census::{Census, Watching, is_live, watch},
    outline::{self, Warning},
    viewer::Viewer,
};
use crate::{
    api::{
        capacity::Report,
        names::binding_names,
        object::{Meta, Name, ObjectKey, decode},
        policy::Policy,
        resource::{AUTOSCALERS, CLUSTER_SCORES, CLUSTERS, EVENTS, Scoped},
        rollout::namespace_of,
        scoring::ClusterScore,
    },
    decide::{claim, dependency, selector::terms, validate::Checked},
    inspect::explain::{
        WARNINGS_SHOWN,
        read::{Watched, events_namespace},
    },
    pass::{
        cache,
        cached::{group_terms, needs_term, parent_term, template_term},
    },
    runtime::{
        client::Selection,
        error::Result,
        store::{Store, no_terms, readable},
        watch::start_watcher,
    },
};

/// The kinds that only an explanation needs. Overrides are not among them, since they may hold a Secret's values.
pub struct Related {
    policies: Scoped<Arc<Store<Checked<Policy>>>>,
    scores: Arc<Store<ClusterScore>>,
    capacities: Arc<Store<Option<Arc<Report>>>>,
    warnings: Arc<Store<Warning>>,
}

/// The store, if it is up to date and the viewer may list its kind in the namespace.
async fn lent<T: Send + Sync + 'static>(
    store: &Arc<Store<T>>,
    viewer: &Viewer,
    namespace: &str,
) -> Result<Option<Arc<Store<T>>>> {
    Ok((is_live(store) && viewer.may_list(&store.resource, namespace).await?).then(|| store.clone()))
}

impl Related {
    pub fn watching(on: Watching, census: &Census) -> Self {
        let warnings = Store::silent(&EVENTS, outline::warning, |it| vec![it.about.clone()]);
        start_watcher(on.0, on.1, Selection::all(&EVENTS).with_fields("type=Warning"), warnings.clone());
        // As in any explanation, a policy counts before Fairlead has given it its id.
        let policies = cache::policies(|policy| policy.metadata = claim::stamped(&policy.metadata));
        Self {
            policies: policies.map(|store| watch(on, store.clone())),
            scores: watch(on, Store::silent(&CLUSTER_SCORES, readable(decode), no_terms)),
            capacities: watch(on, cache::capacities(census.loads.clone())),
            warnings,
        }
    }

    pub async fn to(&self, key: &ObjectKey, meta: &Meta, census: &Census, viewer: &Viewer) -> Result<Watched> {
        let namespace = &key.name.namespace;
        let sees_all = lent(&census.workloads.namespaced, viewer, "").await?.is_some()
            && lent(&census.workloads.cluster, viewer, "").await?.is_some()
            && lent(&self.capacities, viewer, "").await?.is_some();
        let mut watched = Watched {
            policies: Scoped {
                namespaced: lent(&self.policies.namespaced, viewer, namespace).await?,
                cluster: lent(&self.policies.cluster, viewer, "").await?,
            },
            clusters: lent(&census.clusters, viewer, "").await?,
            scores: lent(&self.scores, viewer, "").await?,
            loads: sees_all.then(|| census.loads.clone()),
            spares_the_hub: true,
            ..Watched::default()
        };
        // Without the page's loads, each cluster's room is worked out from the namespace's bindings.
        let needs_all_bindings = !sees_all && viewer.may_list(&CLUSTERS, "").await?;
        let mut add = |plural: &str, names: Vec<Name>| drop(watched.related.insert(plural.into(), names));

        let rollouts = census.rollouts.find_within(&template_term(key), namespace_of(key));
        if let Some(store) = lent(&census.rollouts, viewer, namespace_of(key)).await? {
            add(&store.resource.plural, rollouts.iter().map(|it| it.metadata.key()).collect());
        }
        if let Some(store) =
            lent(census.workloads.of(&key.name), viewer, namespace).await?.filter(|_| !needs_all_bindings)
        {
            let staged = rollouts.iter().map(|rollout| rollout.template()).collect();
            add(&store.resource.plural, bindings(&store, key, meta, staged));
        }
        if let Some(store) = lent(&self.warnings, viewer, events_namespace(meta)).await? {
            let mut found = store.find_within(&meta.uid, events_namespace(meta));
            found.sort_by(|a, b| b.time.cmp(&a.time));
            add(&EVENTS.plural, found.iter().take(WARNINGS_SHOWN).map(|it| it.name.clone()).collect());
        }
        // A CronFederatedHPA may aim at the object or at its FederatedHPA, and those come first.
        let mut targets = vec![key.clone()];
        for store in census.scalers.iter().filter(|_| key.name.is_namespaced()) {
            let Some(store) = lent(store, viewer, namespace).await? else { break };
            let mut found = store.within(namespace);
            found.retain(|scaler| targets.contains(&scaler.target));
            targets.extend(found.iter().map(|it| it.key.clone()).filter(|_| store.resource == AUTOSCALERS));
            add(&store.resource.plural, found.iter().map(|it| it.key.name.clone()).collect());
        }
        Ok(watched)
    }
}

/// The object's own, and those of its dependencies, its parents, the others in its groups, and the `staged` workloads.
fn bindings(store: &Store<outline::Workload>, key: &ObjectKey, meta: &Meta, staged: Vec<ObjectKey>) -> Vec<Name> {
    let (namespace, mut templates) = (&key.name.namespace, staged);
    let of = |key: &ObjectKey| binding_names(key).iter().filter_map(|name| store.get(name)).find(|it| it.key == *key);
    let names = terms::of_object(&meta.name, &meta.labels);
    let mut terms: Vec<_> = names.iter().map(|term| needs_term(&key.group, &key.kind, term)).collect();
    let mut found = BTreeSet::new();
    match of(key) {
        // The watch may have yet to bring it.
        None => found.extend(binding_names(key)),
        Some(own) => {
            found.insert(own.binding.clone());
            found.extend(own.edges.parents.iter().map(|parent| Name::new(namespace, parent)));
            terms.extend(group_terms(&own.edges.groups).into_iter().flatten().chain([parent_term(&own.binding.name)]));
            templates.extend(own.edges.dependencies.iter().filter_map(|needed| dependency::key(needed, namespace)));
        }
    }
    let others =
        terms.iter().flat_map(|term| store.find_within(term, namespace)).chain(templates.iter().filter_map(of));
    found.extend(others.map(|it| it.binding.clone()));
    found.into_iter().collect()
}
