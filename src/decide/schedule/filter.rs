//! Why a cluster cannot have a workload.

use crate::{
    api::{
        binding::BindingSpec,
        cluster::{Cluster, Taint, TaintEffect},
        common::Toleration,
        placement::Placement,
    },
    decide::selector::cluster_matches,
};

pub fn refusal(spec: &BindingSpec, placement: &Placement, cluster: &Cluster) -> Option<&'static str> {
    let repels = |taint: &Taint| {
        taint.effect != TaintEffect::PreferNoSchedule
            && !placement.cluster_tolerations.iter().any(|t| tolerates(t, taint))
    };
    if cluster.metadata.is_deleting() {
        Some("leaving the fleet")
    } else if placement.cluster_affinity.as_ref().is_some_and(|affinity| !cluster_matches(affinity, cluster)) {
        Some("outside the cluster affinity")
    } else if spec.targets(&cluster.metadata.name) {
        // The rest only keep new workloads away. An API list with a gap must not remove one that runs.
        None
    } else if !cluster.serves(&spec.resource.api_version, &spec.resource.kind) {
        Some("without the template's API")
    } else {
        cluster.spec.taints.iter().any(repels).then_some("with a taint that is not tolerated")
    }
}

fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    fn text(field: &Option<String>) -> &str {
        field.as_deref().unwrap_or_default()
    }
    let (key, effect) = (text(&toleration.key), text(&toleration.effect));
    (effect.is_empty() || effect == format!("{:?}", taint.effect))
        && (key.is_empty() || key == taint.key)
        && (text(&toleration.operator) == "Exists" || text(&toleration.value) == text(&taint.value))
}
