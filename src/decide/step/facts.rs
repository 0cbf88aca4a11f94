//! All that a pass knows. Most is read once, as it begins. The rest is asked for, since few passes need it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde_json::Value;

use super::{batch::Read, rollout::latest::Found};
use crate::{
    api::{
        binding::{AffinityGroups, Binding, CopyStatus},
        interpreter::Dependency,
        object::{Meta, Name, ObjectKey},
        operations::Quota,
        overrides::OverridePolicy,
        policy::Policy,
        resource::Resource,
        rollout::Strategy,
        scoring::{ClusterScore, Profile},
        shard::Labelling,
        time::Seconds,
    },
    decide::{
        aggregate::WorkSummary,
        bind::Workload,
        brake::Brake,
        dependency::Parent,
        edges::Edges,
        reservation::Reservations,
        rollout::{
            Rollouts,
            revision::{Content, Revision},
        },
        schedule::fleet::{ClusterInfo, Peers},
        validate::Checked,
    },
};

#[derive(Default)]
pub enum Lookup<T> {
    Present(T),
    /// Missing from a list that has ended. Only a live read makes it certain.
    Absent,
    /// Its kind is skipped or not served, so nothing says whether it exists.
    #[default]
    Unwatched,
    /// It has not been listed yet, or cannot be read.
    Unknown(String),
}

pub struct Template {
    pub resource: Resource,
    /// Until the body is there, it has only the annotations of the claim.
    pub meta: Meta,
    /// Null until `Need::Template` is met.
    pub body: Value,
}

#[derive(Default)]
pub struct Facts {
    pub key: ObjectKey,
    /// On the hub's clock.
    pub now_millis: i64,
    /// Lists are under way, so other templates' bindings and Works may be missing. Its own were read live.
    pub is_partial: bool,
    pub labelling: Labelling,
    pub template: Lookup<Template>,
    /// It is in a namespace from which nothing propagates.
    pub is_skipped: bool,
    pub is_synced_namespace: bool,
    pub is_in_terminating_namespace: bool,
    /// Every policy that may select it, and the one that its marks name.
    pub policies: Vec<Arc<Checked<Policy>>>,
    /// Of the apiVersions in which those name its kind, the ones that the hub serves.
    pub served_versions: BTreeSet<String>,
    /// The PriorityClasses that those name.
    pub priorities: BTreeMap<String, i32>,
    pub overrides: Vec<Arc<Checked<OverridePolicy>>>,
    pub binding: Option<Binding>,
    /// The watch on bindings has yet to bring this version, and so perhaps earlier changes to other bindings.
    pub is_binding_ahead_of_watch: bool,
    /// A mutating webhook sees bindings as they are created.
    pub is_binding_mutated: bool,
    pub works: Vec<Arc<WorkSummary>>,
    /// The bindings that may list it as a dependency, and those that its own binding says it follows.
    pub parents: Vec<Parent>,
    /// A dependency's binding says that it follows this template's.
    pub has_followers: bool,
    /// It has Works but no binding or claim, and so has a claimed template beside it, which may be its parent.
    pub has_unbound_neighbour: bool,
    /// In the order of their names.
    pub members: Vec<Arc<ClusterInfo>>,
    pub has_quotas: bool,
    /// A HorizontalPodAutoscaler that a policy has claimed scales it.
    pub has_autoscaler: bool,
    pub writes_counts_back: bool,
    pub brake: Brake,
    pub rollouts: Rollouts,
    pub answers: Answers,
    /// What this pass has found unchanged by reading it live.
    pub verified: Vec<Read>,
    /// The clusters whose Work the hub did not take in this pass, and why if that will not pass by itself.
    pub failed_writes: BTreeMap<String, Option<String>>,
}

/// Something that a stage cannot go on without.
#[derive(Debug)]
pub enum Need {
    /// The template's body, in this apiVersion if one is given.
    Template(Option<String>),
    BindingName,
    /// The dependencies that followed the lost binding of this name.
    Followers(Name),
    Profile(String),
    Peers(AffinityGroups),
    /// The groups' Leases, read live, and the peers as of then.
    GroupLeases(AffinityGroups),
    /// The bindings that wait for room with a priority above this.
    Rivals(i32),
    /// Leave to begin an eviction, at this priority.
    EvictionSlot(i32),
    /// The namespace's quotas, which no other pass of this replica reserves from until this one has.
    Quotas,
    /// The deletion brake's Lease, read live.
    Brake,
    /// Whether these clusters can be given Works.
    Destinations(Vec<String>),
    /// Live: in which of these clusters one of these dependencies has a Work that may be about to go.
    Departing(Vec<ObjectKey>, Vec<String>),
    Strategy(String),
    /// The templates of these dependencies.
    Found(Vec<Dependency>),
    /// Where these dependencies are.
    CopiesOf(BTreeSet<ObjectKey>),
    /// A stored revision of this template, or of a workload that needs it.
    Revision(ObjectKey, String),
    /// A revision as its Secret would hold it.
    Packed(Arc<Revision>),
    // The rest are for the interpreter.
    Workload,
    Dependencies,
    /// The template with each of these counts.
    Revised(BTreeSet<i32>),
    /// The same for a revision's template.
    RevisedContent(Arc<Content>, BTreeSet<i32>),
    /// What the stable revision runs, after an abort.
    Restored(Arc<Content>),
    /// A Work's own manifest with this count.
    Scaled(Arc<WorkSummary>, i32),
    Status(Vec<CopyStatus>),
}

/// Whether a cluster can be given a template's Work.
#[derive(Clone, Debug, PartialEq)]
pub enum Destination {
    /// It is leaving, or has no namespace for Works yet.
    Closed,
    /// With the name for a new Work, if one is free.
    Open(Option<Name>),
}

/// Another template's binding, and its Works by cluster.
pub struct CopiesOf {
    pub binding: Option<Arc<Edges>>,
    pub works: BTreeMap<String, Arc<WorkSummary>>,
}

/// The answer to each `Need`. An error is an interpreter's.
#[derive(Default)]
pub struct Answers {
    /// The inner None means that every name is taken.
    pub binding_name: Option<Option<Name>>,
    pub followers: Option<Vec<Dependency>>,
    pub profile: Option<Option<Arc<Profile>>>,
    pub scores: Vec<Arc<ClusterScore>>,
    pub peers: Option<Peers>,
    pub group_leases: Option<Vec<(Meta, Reservations)>>,
    pub rivals: Option<Vec<Arc<Edges>>>,
    pub eviction_slot: Option<bool>,
    pub quotas: Option<Vec<Arc<Quota>>>,
    pub brake: Option<Meta>,
    pub destinations: BTreeMap<String, Destination>,
    /// By cluster.
    pub departing: Option<BTreeMap<String, ObjectKey>>,
    pub strategy: Option<Option<Arc<Checked<Strategy>>>>,
    pub found: Option<Result<Vec<Found>, String>>,
    pub copies_of: BTreeMap<ObjectKey, CopiesOf>,
    /// By name. None for one whose Secret is gone.
    pub revisions: BTreeMap<String, Option<Arc<Revision>>>,
    pub packed: BTreeMap<String, Result<String, String>>,
    pub workload: Option<Result<Workload, String>>,
    /// The inner None means that nothing knows the kind.
    pub dependencies: Option<Result<Option<Vec<Dependency>>, String>>,
    pub revised: BTreeMap<i32, Result<Value, String>>,
    /// By digest and count.
    pub restored: Option<Result<Workload, String>>,
    pub revised_contents: BTreeMap<(String, i32), Result<Value, String>>,
    /// By cluster.
    pub scaled: BTreeMap<String, Result<Value, String>>,
    /// The inner None leaves the template's status as it is.
    pub status: Option<Result<Option<Value>, String>>,
}

impl Facts {
    pub fn now(&self) -> Seconds {
        self.now_millis / 1000
    }

    pub fn template(&self) -> Option<&Template> {
        if let Lookup::Present(template) = &self.template { Some(template) } else { None }
    }

    /// A quota's pass has no template, and has the key that a ResourceQuota of its name would have.
    pub fn is_of_a_template(&self) -> bool {
        self.template().is_some() || !self.rollouts.dependents.is_empty()
    }

    /// The template with its body, in this apiVersion if one is given. It must be present.
    pub(super) fn whole(&self, api_version: Option<&str>) -> Result<&Template, Need> {
        let is_whole = |template: &&Template| {
            !template.body.is_null() && api_version.is_none_or(|version| version == template.resource.api_version)
        };
        self.template().filter(is_whole).ok_or_else(|| Need::Template(api_version.map(Into::into)))
    }

    /// It, or its namespace, is being deleted.
    pub fn is_terminating(&self) -> bool {
        self.is_in_terminating_namespace || self.template().is_some_and(|template| template.meta.is_deleting())
    }

    /// The parents that list it as a dependency now.
    pub fn living_parents(&self) -> impl Iterator<Item = &Parent> {
        let labels = self.template().filter(|_| !self.is_terminating()).map(|template| &template.meta.labels);
        self.parents.iter().filter(move |parent| labels.is_some_and(|labels| parent.needs(&self.key, labels)))
    }

    pub fn member(&self, name: &str) -> Option<&Arc<ClusterInfo>> {
        self.members.binary_search_by(|member| member.name().cmp(name)).ok().map(|index| &self.members[index])
    }

    pub fn is_leaving(&self, cluster: &str) -> bool {
        self.member(cluster).is_some_and(|member| member.metadata.is_deleting())
    }

    pub fn is_in_touch(&self, cluster: &str) -> bool {
        self.member(cluster).is_some_and(|member| !member.is_lost())
    }

    pub fn work_in(&self, cluster: &str) -> Option<&Arc<WorkSummary>> {
        self.works.iter().find(|work| work.cluster() == cluster)
    }

    /// None if its Secret is gone.
    pub(super) fn revision(&self, workload: &ObjectKey, name: &str) -> Result<Option<&Arc<Revision>>, Need> {
        self.answers
            .revisions
            .get(name)
            .map(Option::as_ref)
            .ok_or_else(|| Need::Revision(workload.clone(), name.into()))
    }

    /// A read of its Work in a cluster as the pass saw it, or of there being none.
    pub(super) fn read_of_work_in(&self, cluster: &str) -> Read {
        match self.work_in(cluster) {
            Some(work) => Read::Work(work.clone()),
            None => Read::NoWork { template: self.key.clone(), cluster: cluster.into() },
        }
    }

    /// Those of `clusters` of which it has yet to ask whether they can be given Works.
    pub(super) fn require_destinations<'a>(&self, clusters: impl Iterator<Item = &'a str>) -> Result<(), Need> {
        let unknown: Vec<_> =
            clusters.filter(|cluster| !self.answers.destinations.contains_key(*cluster)).map(String::from).collect();
        if unknown.is_empty() { Ok(()) } else { Err(Need::Destinations(unknown)) }
    }
}
