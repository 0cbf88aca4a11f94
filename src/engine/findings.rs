//! The gauges of what is not fine, among this replica's templates and clusters.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use super::Engine;
use crate::{
    api::object::Name,
    decide::verdict::{self, Cause},
    pass::{
        cache::Cache,
        cached::{Cached, TROUBLED},
    },
    runtime::shard::{Shard, shard_of_template},
};

const RECOUNT: Duration = Duration::from_secs(5);

pub async fn count(engine: Arc<Engine>) {
    let mut shown = BTreeSet::new();
    loop {
        tokio::time::sleep(RECOUNT).await;
        let (cache, owned, now) = (&engine.cache, engine.ownership.owned(), engine.hub.now());
        let clusters = cache.clusters.all();
        let mut unhealthy: BTreeMap<_, _> = clusters.iter().map(|cluster| (cluster.name().to_owned(), 0)).collect();
        let mut causes = Vec::new();
        for binding in cache.bindings.both().into_iter().flat_map(|store| store.find(TROUBLED)) {
            if owned.contains(shard_of_template(&binding.template)) {
                let findings = &binding.findings;
                causes.extend(findings.iter().map(|it| excused(cache, &binding, it)).collect::<BTreeSet<_>>());
                for (_, cluster) in findings.iter().filter(|(cause, _)| *cause == Cause::Unhealthy) {
                    cluster.as_ref().and_then(|name| unhealthy.get_mut(name)).into_iter().for_each(|count| *count += 1);
                }
            }
        }
        let ours = clusters.iter().filter(|cluster| owned.contains(Shard::of(cluster.name())));
        let mut others: Vec<_> = ours.flat_map(|cluster| verdict::of_cluster(cluster, now)).collect();
        let ours = cache.namespaces.all().into_iter().filter(|it| owned.contains(shard_of_template(&it.template)));
        others.extend(ours.filter_map(|namespace| verdict::of_namespace(&namespace.meta)));
        let ours =
            cache.rollouts.rollouts.all().into_iter().filter(|it| owned.contains(shard_of_template(&it.template())));
        others.extend(ours.filter_map(|rollout| verdict::of_rollout(&rollout.status, now)));
        causes.extend(others.iter().map(|finding| finding.cause));

        let metrics = &engine.metrics;
        for cause in Cause::ALL {
            let count = causes.iter().filter(|found| **found == cause).count();
            metrics.findings.get_or_create(&[("cause", format!("{cause:?}"))]).set(count as i64);
        }
        for gone in shown.extract_if(.., |name| !unhealthy.contains_key(name)) {
            metrics.unhealthy_copies.remove(&[("cluster", gone)]);
        }
        for (cluster, count) in unhealthy {
            metrics.unhealthy_copies.get_or_create(&[("cluster", cluster.clone())]).set(count);
            shown.insert(cluster);
        }
    }
}

/// A dependency's binding does not say that it waits only for workloads that are suspended.
fn excused(cache: &Cache, binding: &Cached, (cause, cluster): &(Cause, Option<String>)) -> Cause {
    let edges = binding.edges();
    let Some(cluster) = cluster.as_ref().filter(|_| *cause == Cause::Pending && !edges.parents.is_empty()) else {
        return *cause;
    };
    let parent = |name| cache.bindings.namespaced.get(&Name::new(&binding.meta.namespace, name));
    let Some(parents) = edges.parents.iter().map(parent).collect::<Option<Vec<_>>>() else { return *cause };
    let needing = parents.iter().map(|parent| parent.edges()).filter(|parent| parent.has_copy_in(cluster));
    let suspensions: Vec<_> = needing.map(|parent| parent.suspension.as_deref()).collect();
    let is_excused = !suspensions.is_empty()
        && verdict::is_suspended_with_parents(cluster, edges.clusters.contains(cluster), suspensions.into_iter());
    if is_excused { Cause::Suspended } else { *cause }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::runtime::{queue::Lane, shard::Shards, watch::Sink};

    #[test]
    fn a_dependency_is_suspended_only_where_all_that_wants_it_is() {
        let east = json!([{"name": "east"}]);
        for (suspended, own, expected) in [
            ([true, true], json!([]), Cause::Suspended),
            ([true, false], json!([]), Cause::Pending),
            ([true, true], east.clone(), Cause::Pending),
        ] {
            let cache = Cache::new(Default::default(), Shards::NONE);
            let put = |name: &str, mut spec: Value| {
                spec["resource"] = json!({"apiVersion": "v1", "kind": "Pod", "namespace": "shop", "name": name});
                let binding = json!({"metadata": {"namespace": "shop", "name": name}, "spec": spec});
                cache.bindings.namespaced.put(binding, Lane::Live);
            };
            for (name, is_suspended) in ["a", "b"].into_iter().zip(suspended) {
                put(name, json!({"clusters": east, "suspension": {"dispatching": is_suspended}}));
            }
            let parents = ["a", "b"].map(|name| json!({"name": name, "clusters": east}));
            put("needed", json!({"clusters": own, "requiredBy": parents}));
            let needed = cache.bindings.namespaced.get(&Name::new("shop", "needed")).unwrap();
            assert_eq!(excused(&cache, &needed, &needed.findings[0]), expected, "{suspended:?} {own}");
        }
    }
}
