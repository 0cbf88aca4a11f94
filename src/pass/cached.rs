//! How templates and bindings are cached: whole for this replica's shards, and in outline for the others.
//! Also the index terms by which cached objects find each other.

use std::sync::{Arc, LazyLock};

use serde_json::Value;

use crate::{
    api::{
        binding::{AffinityGroups, Binding},
        marks::CHANGE,
        names::binding_names,
        object::{Meta, Name, ObjectKey, decode, split_api_version, type_of},
        policy::ResourceSelector,
        resource::Resource,
    },
    decide::{
        claim, dependency,
        edges::Edges,
        schedule::UNSCHEDULABLE,
        selector::terms,
        step::shard_label::wrong_on,
        verdict::{self, Cause},
    },
    runtime::{
        error::{Error, Result},
        packed::Packed,
        server::Server,
        shard::{Shards, shard_of_template},
        store::{Compaction, Store},
    },
};

/// Prefix of the index terms for the kinds that policies, bindings and Works name.
pub const KIND: &str = "kind ";

/// Prefix of the index terms for the priorities of the bindings that wait for room.
pub const RANK: &str = "rank ";

/// Prefix of the index terms for the causes for which the deletion brake holds Works.
pub const HELD: &str = "held ";

/// The index term of the Works whose copy has drift that stays.
pub const DRIFTED: &str = "drifted";

/// The index term of the bindings that are not fine.
pub const TROUBLED: &str = "troubled";

/// The index term of the bindings that name a rollout strategy.
pub const STAGED: &str = "staged";

/// Packed, in bytes. A template that is selected may still never be claimed, so a larger one is read when needed.
const LARGEST_UNCLAIMED: usize = 4096;

pub fn kind_term(api_version: &str, kind: &str) -> String {
    format!("{KIND}{api_version} {kind}")
}

pub fn selector_term(group: &str, kind: &str, term: &str) -> String {
    format!("selects {kind}.{group} {term}")
}

pub fn claim_term(policy: &Name) -> String {
    format!("claim {policy}")
}

pub fn template_term(template: &ObjectKey) -> String {
    format!("template {template}")
}

/// For the bindings whose shard label is wrong, by the template that they name.
pub fn mislabelled_term(template: &ObjectKey) -> String {
    format!("mislabelled {template}")
}

pub fn needs_term(group: &str, kind: &str, term: &str) -> String {
    format!("needs {kind}.{group} {term}")
}

pub fn parent_term(binding: &str) -> String {
    format!("follows {binding}")
}

pub fn waiting_term(reason: &str) -> String {
    format!("waiting {reason}")
}

pub fn rank_term(priority: i32) -> String {
    format!("{RANK}{priority}")
}

pub fn awaits_term(kind: &str, name: &str) -> String {
    format!("awaits {kind} {name}")
}

/// The empty name stands for any profile.
pub fn profile_term(profile: &str) -> String {
    format!("profile {profile}")
}

/// For the affinity group and the anti-affinity group.
pub fn group_terms(groups: &AffinityGroups) -> [Option<String>; 2] {
    [("with", &groups.affinity_group), ("apart", &groups.anti_affinity_group)]
        .map(|(kind, group)| Some(format!("{kind} {}", group.as_ref()?)))
}

/// Those by which a binding's dependencies, its parents and the others in its groups find it.
pub fn neighbour_terms(edges: &Edges) -> Vec<String> {
    let mut terms = Vec::new();
    for needed in edges.dependencies.iter().map(dependency::selector) {
        let group = split_api_version(&needed.api_version).0;
        terms.extend(terms::of_selector(&needed).iter().map(|term| needs_term(group, &needed.kind, term)));
    }
    terms.extend(edges.parents.iter().map(|parent| parent_term(parent)));
    terms.extend(group_terms(&edges.groups).into_iter().flatten());
    terms
}

pub fn works_term(binding: &Name) -> String {
    format!("binding {binding}")
}

pub fn held_term(cause: &str) -> String {
    format!("{HELD}{cause}")
}

pub fn quota_term(quota: &Name) -> String {
    format!("quota {quota}")
}

/// The templates in a namespace that a selector may pick, and perhaps more. The empty namespace selects all of them.
pub fn candidates(store: &Store<Cached>, selector: &ResourceSelector, namespace: &str) -> Vec<Arc<Cached>> {
    match (selector.name(), terms::of_label_selector(selector)) {
        (Some(name), _) => store.named(name, namespace),
        (None, Some(terms)) => terms.iter().flat_map(|term| store.find_within(term, namespace)).collect(),
        (None, None) => store.within(namespace),
    }
}

pub struct Cached {
    /// Without annotations other than the claim's and the last change's, since they can be large.
    pub meta: Meta,
    /// The template that this is, or that this binds.
    pub template: ObjectKey,
    pub api_version: String,
    edges: Option<Arc<Edges>>,
    /// A binding's, each with its cluster.
    pub findings: Box<[(Cause, Option<String>)]>,
    body: Option<Packed>,
    /// Nothing claimed or selected this template when it was last read.
    is_unselected: bool,
}

impl Cached {
    fn new(object: &Value, template: ObjectKey, api_version: &str, whole: Shards) -> Self {
        let mut meta = Meta::of(object);
        meta.annotations.retain(|key, _| claim::is_claim_annotation(key) || key == CHANGE);
        let body = whole.contains(shard_of_template(&template)).then(|| Packed::new(object));
        Self {
            meta,
            template,
            api_version: api_version.into(),
            edges: None,
            findings: Box::default(),
            body,
            is_unselected: false,
        }
    }

    /// Like `template`, but of one that nothing claims or selects it keeps no more than the metadata.
    pub fn template_if(object: &Value, whole: Shards, is_selected: impl Fn(&Self) -> bool) -> Self {
        let outline = Self::template(object, Shards::NONE);
        match claim::holder_of(&outline.meta).is_some() || is_selected(&outline) {
            true => outline.with_body(object, whole),
            false => Self { is_unselected: true, ..outline },
        }
    }

    /// Most objects of a kind such as ConfigMap never propagate.
    pub fn compaction(resource: &Resource) -> Compaction<Self> {
        let resource = resource.clone();
        let restore = move |meta: Meta| {
            let (template, api_version) = (resource.key(meta.key()), resource.api_version.to_string());
            Self { meta, template, api_version, edges: None, findings: Box::default(), body: None, is_unselected: true }
        };
        Compaction { meta_of: |cached| cached.is_unselected.then_some(&cached.meta), restore: Box::new(restore) }
    }

    pub fn template(object: &Value, whole: Shards) -> Self {
        Self::new(object, ObjectKey::of(object), type_of(object).0, Shards::NONE).with_body(object, whole)
    }

    fn with_body(self, object: &Value, whole: Shards) -> Self {
        let body = whole.contains(shard_of_template(&self.template)).then(|| Packed::new(object));
        let is_kept = |body: &Packed| body.packed_size() <= LARGEST_UNCLAIMED || claim::holder_of(&self.meta).is_some();
        Self { body: body.filter(is_kept), ..self }
    }

    pub fn binding(object: &Value, whole: Shards) -> Result<Self, String> {
        let binding: Binding = decode(object)?;
        let edges = Some(Arc::new(Edges::of(&binding)));
        let findings = verdict::of_binding(&binding, |_| false).into_iter().map(|it| (it.cause, it.cluster)).collect();
        Ok(Self { edges, findings, ..Self::new(object, binding.template(), &binding.spec.resource.api_version, whole) })
    }

    /// A template has none.
    pub fn edges(&self) -> &Edges {
        static NONE: LazyLock<Edges> = LazyLock::new(Edges::default);
        self.edges.as_deref().unwrap_or(&NONE)
    }

    pub fn shared_edges(&self) -> Arc<Edges> {
        self.edges.clone().unwrap_or_default()
    }

    /// Of its text, if it is cached whole.
    pub fn size(&self) -> Option<usize> {
        self.body.as_ref().map(Packed::size)
    }

    pub fn template_terms(&self) -> Vec<String> {
        let mut terms = terms::of_labels(&self.meta.labels);
        terms.extend(claim::holder_of(&self.meta).as_ref().map(claim_term));
        terms
    }

    /// A binding under a name of someone else's choosing is not ours to manage.
    pub fn binding_terms(&self) -> Vec<String> {
        let own = Some(&self.template).filter(|template| binding_names(template).contains(&self.meta.key()));
        let mut terms = Vec::from_iter(wrong_on(&self.meta, own).map(|_| mislabelled_term(&self.template)));
        if own.is_none() {
            return terms;
        }
        terms.extend([template_term(&self.template), kind_term(&self.api_version, &self.template.kind)]);
        terms.extend(claim::holder_of(&self.meta).as_ref().map(claim_term));
        let edges = self.edges();
        terms.extend(neighbour_terms(edges));
        terms.extend(edges.dependencies.iter().map(|needed| kind_term(&needed.api_version, &needed.kind)));
        terms.extend(edges.profile.iter().flat_map(|profile| [profile_term(profile), profile_term("")]));
        terms.extend((!self.findings.is_empty()).then(|| TROUBLED.into()));
        terms.extend(edges.is_staged.then(|| STAGED.into()));
        terms.extend(edges.waiting.as_deref().map(waiting_term));
        terms.extend((edges.waiting.as_deref() == Some(UNSCHEDULABLE)).then(|| rank_term(edges.priority)));
        terms
    }

    pub fn outline_unless_in(&self, shards: Shards) -> Option<Self> {
        let Self { meta, template, api_version, edges, findings, body, is_unselected } = self;
        (body.is_some() && !shards.contains(shard_of_template(template))).then(|| Self {
            meta: meta.clone(),
            template: template.clone(),
            api_version: api_version.clone(),
            edges: edges.clone(),
            findings: findings.clone(),
            body: None,
            is_unselected: *is_unselected,
        })
    }

    /// The whole object at this very version. An outline, as after a handover, is filled in from the hub.
    pub async fn whole(&self, store: &Store<Self>, hub: &dyn Server) -> Result<Value> {
        if let Some(body) = &self.body {
            return Ok(body.unpack());
        }
        let live = store.fetch(hub, &self.meta.key()).await?;
        live.filter(|live| live["metadata"]["resourceVersion"] == self.meta.resource_version).ok_or(Error::Stale)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::marks::POLICY_NAME;

    #[test]
    fn a_template_is_whole_if_it_is_ours_and_either_small_or_claimed() {
        let mut random = fastrand::Rng::with_seed(6);
        for (length, policy, shards, is_whole) in [
            (100, None, Shards::ALL, true),
            (50_000, None, Shards::ALL, false),
            (50_000, Some("p"), Shards::ALL, true),
            (100, Some("p"), Shards::NONE, false),
        ] {
            let annotations = Value::from_iter(policy.map(|name| (POLICY_NAME.cluster, name)));
            let text: String = (0..length).map(|_| random.alphanumeric()).collect();
            let object = json!({"kind": "Secret", "metadata": {"name": "a", "annotations": annotations}, "data": text});
            assert_eq!(Cached::template(&object, shards).body.is_some(), is_whole, "{length} {policy:?}");
        }
    }
}
