//! The gauges of what is not fine, among this replica's templates and clusters.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use super::Engine;
use crate::{
    decide::verdict::{self, Cause},
    pass::cached::TROUBLED,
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
                causes.extend(findings.iter().map(|(cause, _)| *cause).collect::<BTreeSet<_>>());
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
