//! Which clusters are in which stage.

use std::sync::LazyLock;

use crate::{
    api::{
        cluster::Cluster,
        rollout::{StageSpec, StrategySpec},
    },
    decide::selector::ClusterMatcher,
};

/// For the clusters that no stage matches. No strategy can have a stage of this name.
static REST: LazyLock<StageSpec> = LazyLock::new(|| StageSpec { name: "(rest)".into(), ..StageSpec::default() });

/// The stages that have clusters, in order.
pub fn group<T>(
    strategy: &StrategySpec,
    items: impl IntoIterator<Item = T>,
    cluster_of: impl Fn(&T) -> &Cluster,
) -> Vec<(&StageSpec, Vec<T>)> {
    let matchers: Vec<_> =
        strategy.stages.iter().map(|stage| stage.clusters.as_ref().map(ClusterMatcher::new)).collect();
    let mut groups: Vec<_> = strategy.stages.iter().chain([&*REST]).map(|stage| (stage, Vec::new())).collect();
    for item in items {
        let first = matchers.iter().position(|matcher| matcher.iter().all(|it| it.matches(cluster_of(&item))));
        groups[first.unwrap_or(matchers.len())].1.push(item);
    }
    groups.retain(|(_, items)| !items.is_empty());
    groups
}

/// Names a few of them.
pub fn some_of(clusters: &[&str]) -> String {
    const SHOWN: usize = 5;
    let more = Some(clusters.len().saturating_sub(SHOWN)).filter(|more| *more > 0);
    let more = more.map(|more| format!(" and {more} more")).unwrap_or_default();
    format!("{}{more}", clusters[..clusters.len().min(SHOWN)].join(", "))
}
