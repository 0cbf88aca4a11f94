//! A view's objects in the forms that decisions take.

use std::{collections::BTreeMap, sync::Arc};

use super::view::View;
use crate::{
    api::{
        binding::{AffinityGroups, Binding},
        marks::PROFILE,
        names::binding_names,
        object::{Name, ObjectKey, decode},
        overrides::OverridePolicy,
        policy::Policy,
        resource::{BINDINGS, CLUSTER_SCORES, CLUSTERS, OVERRIDES, POLICIES, PRIORITY_CLASSES, PROFILES, Resource},
        scoring::{ClusterScore, Profile},
        time::Seconds,
    },
    decide::{
        claim,
        edges::Edges,
        schedule::fleet::{ClusterInfo, Loads, Peers, Snapshot},
        validate::{self, Checked},
    },
};

/// The cluster-scoped kinds that any decision may read.
pub static FLEET_WIDE: [&Resource; 6] =
    [&POLICIES.cluster, &OVERRIDES.cluster, &CLUSTERS, &PROFILES, &CLUSTER_SCORES, &PRIORITY_CLASSES];

pub struct Inputs {
    pub policies: Vec<Arc<Checked<Policy>>>,
    overrides: Vec<Arc<Checked<OverridePolicy>>>,
    pub members: Vec<Arc<ClusterInfo>>,
    /// By template.
    pub bindings: BTreeMap<ObjectKey, Binding>,
    pub loads: Loads,
    profiles: Vec<Profile>,
    scores: Vec<Arc<ClusterScore>>,
    priorities: BTreeMap<String, i32>,
    pub now: Seconds,
}

impl Inputs {
    pub fn of(view: &View, now: Seconds) -> Self {
        // A policy that is new here would get its id before it claimed anything.
        let stamped = |policy: Policy| Policy { metadata: claim::stamped(&policy.metadata), ..policy };
        let is_ours = |binding: &Binding| binding_names(&binding.template()).contains(&binding.metadata.key());
        let bindings = BINDINGS.both().into_iter().flat_map(|resource| view.all(resource)).filter(is_ours);
        let (bindings, mut loads): (BTreeMap<_, _>, _) =
            (bindings.map(|b| (b.template(), b)).collect(), Loads::default());
        bindings.values().for_each(|binding| loads.shift(None, Some(&Edges::of(binding))));
        let classes = view.of_kind(PRIORITY_CLASSES.group(), &PRIORITY_CLASSES.kind);
        Self {
            policies: POLICIES
                .both()
                .into_iter()
                .flat_map(|r| view.all(r))
                .map(stamped)
                .map(validate::policy)
                .map(Arc::new)
                .collect(),
            overrides: OVERRIDES
                .both()
                .into_iter()
                .flat_map(|r| view.all(r))
                .map(validate::override_policy)
                .map(Arc::new)
                .collect(),
            members: view.all(&CLUSTERS).map(ClusterInfo::of).map(Arc::new).collect(),
            profiles: view.all(&PROFILES).collect(),
            scores: view.all(&CLUSTER_SCORES).map(Arc::new).collect(),
            priorities: classes
                .filter_map(|(key, class)| Some((key.name.name.clone(), decode(&class["value"]).ok()?)))
                .collect(),
            bindings,
            loads,
            now,
        }
    }

    pub fn overrides_for(&self, template: &ObjectKey) -> Vec<Arc<Checked<OverridePolicy>>> {
        let reaches = |policy: &&Arc<Checked<OverridePolicy>>| {
            ["", &template.name.namespace].contains(&policy.object.metadata.namespace.as_str())
        };
        self.overrides.iter().filter(reaches).cloned().collect()
    }

    pub fn priority_of(&self, policy: &Policy) -> Option<i32> {
        self.priorities.get(&policy.spec.schedule_priority.as_ref()?.priority_class_name).copied()
    }

    pub fn awaited_by(&self, policy: &Policy) -> Option<(&'static Resource, String)> {
        let has_override = |name: &Name| self.overrides.iter().any(|known| known.object.metadata.key() == *name);
        claim::awaited(policy, self.priority_of(policy), has_override)
    }

    pub fn peers(&self, binding: &Binding) -> Peers {
        let groups = |binding: &Binding| binding.spec.workload_affinity_groups.clone().unwrap_or_default();
        let places = |group: fn(AffinityGroups) -> Option<String>| {
            let Some(own) = group(groups(binding)) else { return Vec::new() };
            let is_peer = |other: &&Binding| {
                other.metadata.namespace == binding.metadata.namespace
                    && other.metadata.name != binding.metadata.name
                    && group(groups(other)).as_ref() == Some(&own)
            };
            let peers = self.bindings.values().filter(is_peer);
            peers.map(|peer| peer.spec.clusters.iter().map(|target| target.name.clone()).collect()).collect()
        };
        Peers { together: places(|groups| groups.affinity_group), apart: places(|groups| groups.anti_affinity_group) }
    }

    pub fn snapshot<'a>(&'a self, binding: &Binding, peers: &'a Peers) -> Snapshot<'a> {
        let named = binding.metadata.annotation(PROFILE);
        let profile = self.profiles.iter().find(|profile| Some(profile.metadata.name.as_str()) == named);
        Snapshot { members: &self.members, loads: &self.loads, profile, scores: &self.scores, peers, now: self.now }
    }
}
