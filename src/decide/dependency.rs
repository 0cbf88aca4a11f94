//! What follows a workload to its clusters. The workload's binding lists it, and its own binding says where it goes.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde_json::json;

use super::{aggregate::WorkSummary, edges::Edges, selector::closeness};
use crate::api::{
    binding::{Binding, BindingSnapshot, TargetCluster},
    interpreter::Dependency,
    limits,
    marks::DEPENDENCIES,
    object::{Labels, Meta, Name, ObjectKey},
    policy::{ConflictResolution, ResourceSelector},
};

/// A workload that needs a template, or used to.
#[derive(Default)]
pub struct Parent {
    /// Its binding's name.
    pub name: String,
    pub binding: Option<ParentBinding>,
    pub works: Vec<Arc<WorkSummary>>,
}

pub struct ParentBinding {
    pub meta: Meta,
    pub template: ObjectKey,
    pub edges: Arc<Edges>,
}

impl ParentBinding {
    pub fn lists(&self, template: &ObjectKey, labels: &Labels) -> bool {
        let selects = |needed| closeness(&selector(needed), &template.name, template, labels).is_some();
        self.template != *template && self.edges.dependencies.iter().any(selects)
    }
}

impl Parent {
    /// Its binding, unless that is going or gone, or its list cannot be read. Then it says nothing of what is needed.
    pub fn living(&self) -> Option<&ParentBinding> {
        self.binding.as_ref().filter(|binding| !binding.meta.is_deleting() && !binding.edges.has_unreadable_list)
    }

    pub fn needs(&self, template: &ObjectKey, labels: &Labels) -> bool {
        self.living().is_some_and(|binding| binding.lists(template, labels))
    }

    pub fn has_work_in(&self, cluster: &str) -> bool {
        self.works.iter().any(|work| work.cluster() == cluster)
    }
}

/// What the binding lists. None if that cannot be read.
pub fn try_recorded(binding: &Binding) -> Option<Vec<Dependency>> {
    let follows = binding.spec.propagate_deps == Some(true) && binding.metadata.key().is_namespaced();
    let text = binding.metadata.annotation(DEPENDENCIES).filter(|_| follows);
    text.map_or_else(
        || Some(Vec::new()),
        |text| serde_json::from_str::<Option<_>>(text).ok().map(Option::unwrap_or_default),
    )
}

pub fn recorded(binding: &Binding) -> Vec<Dependency> {
    try_recorded(binding).unwrap_or_default()
}

/// `found` is None if no interpreter knows the kind. That says nothing of what one has listed before.
pub fn require_answer(binding: &Binding, found: Option<Vec<Dependency>>) -> Result<Vec<Dependency>, String> {
    found.or_else(|| recorded(binding).is_empty().then(Vec::new)).ok_or_else(|| {
        "no interpreter lists its dependencies any more; bring one back, or turn propagateDeps off".into()
    })
}

/// Lists `found` on the binding, and returns those that it left out because they are in another namespace.
/// `kept` are those that it needed before, and that some cluster still may.
pub fn record(binding: &mut Binding, found: Vec<Dependency>, kept: Vec<Dependency>) -> Result<Vec<Dependency>, String> {
    if found.iter().any(|dependency| selector(dependency).name().is_none() && dependency.label_selector.is_none()) {
        return Err("a dependency has neither a name nor a labelSelector".into());
    }
    let home = binding.metadata.namespace.clone();
    let (own, foreign): (Vec<_>, Vec<_>) =
        found.into_iter().partition(|dependency| selector(dependency).namespace().is_none_or(|theirs| theirs == home));
    let at_home = own.into_iter().chain(kept).map(|one| json!(Dependency { namespace: Some(home.clone()), ..one }));
    let distinct: BTreeMap<_, _> = at_home.map(|dependency| (dependency.to_string(), dependency)).collect();
    binding.metadata.annotations.remove(DEPENDENCIES);
    if !distinct.is_empty() {
        let list = distinct.into_values().collect();
        limits::require_fit(&list, limits::DEPENDENCY_LIST).map_err(|why| format!("the list is too long: {why}"))?;
        binding.metadata.annotations.insert(DEPENDENCIES.into(), list.to_string());
    }
    Ok(foreign)
}

/// None for one that is picked by its labels.
pub fn key(dependency: &Dependency, namespace: &str) -> Option<ObjectKey> {
    Some(ObjectKey::new(&dependency.api_version, &dependency.kind, Name::new(namespace, dependency.name.as_ref()?)))
}

pub fn selector(dependency: &Dependency) -> ResourceSelector {
    let Dependency { api_version, kind, namespace, name, label_selector } = dependency.clone();
    ResourceSelector { api_version, kind, namespace, name, label_selector }
}

/// The clusters of each parent.
pub fn required_by(entries: &[BindingSnapshot]) -> BTreeMap<&str, BTreeSet<&str>> {
    let parents = entries.iter();
    parents.map(|entry| (&*entry.name, entry.clusters.iter().map(|target| &*target.name).collect())).collect()
}

/// Brings the `requiredBy` of a template with these labels and Works in line with its parents, and says whether they
/// disagree. A dependency leaves a cluster only after its parent's Work has.
pub fn attach(
    binding: &mut Binding,
    labels: &Labels,
    parents: &[Parent],
    works: &[Arc<WorkSummary>],
    is_leaving: impl Fn(&str) -> bool,
) -> bool {
    let (template, entries, nowhere) =
        (binding.template(), std::mem::take(&mut binding.spec.required_by), BTreeSet::new());
    let before = required_by(&entries);
    let is_deleting: BTreeMap<_, _> = works.iter().map(|work| (work.cluster(), work.meta.is_deleting())).collect();
    let (mut required, mut terms) = (BTreeMap::new(), Vec::new());
    for parent in parents {
        let listed = before.get(parent.name.as_str()).unwrap_or(&nowhere);
        let running = parent.works.iter().map(|work| work.cluster());
        let clusters: BTreeSet<_> = match parent.living() {
            Some(living) if living.lists(&template, labels) => {
                terms.push(&*living.edges);
                let placed = living.edges.clusters.iter().map(String::as_str).filter(|cluster| !is_leaving(cluster));
                let lingering = running.filter(|cluster| listed.contains(cluster) || is_deleting.contains_key(cluster));
                // A parent takes its entry to mean that the copy stays, so a Work that is being deleted must go first.
                let will_stay = |cluster: &&str| listed.contains(cluster) || is_deleting.get(cluster) != Some(&true);
                placed.chain(lingering).filter(will_stay).collect()
            }
            Some(_) => continue,
            None => running.filter(|cluster| listed.contains(cluster)).collect(),
        };
        if !clusters.is_empty() {
            required.insert(parent.name.as_str(), clusters);
        }
    }
    let has_lost_parent =
        required.is_empty() || parents.iter().any(|it| it.living().is_none() && required.contains_key(&*it.name));
    let spec = &mut binding.spec;
    let entry = |(name, clusters): (&str, BTreeSet<&str>)| BindingSnapshot {
        namespace: Some(binding.metadata.namespace.clone()),
        name: name.into(),
        clusters: clusters.into_iter().map(|name| TargetCluster { name: name.into(), replicas: None }).collect(),
    };
    spec.required_by = required.into_iter().map(entry).collect();
    if spec.placement.is_some() {
        return false;
    }
    // The terms of a parent that is on its way out hold until its copies are gone.
    let any = |term: fn(&Edges) -> bool| terms.iter().any(|edges| term(edges));
    let overwrites =
        any(|e| e.overwrites) || (has_lost_parent && spec.conflict_resolution == ConflictResolution::Overwrite);
    let preserves = any(|e| e.preserves) || (has_lost_parent && spec.preserve_resources_on_deletion == Some(true));
    spec.conflict_resolution = if overwrites { ConflictResolution::Overwrite } else { ConflictResolution::Abort };
    spec.preserve_resources_on_deletion = preserves.then_some(true);
    (any(|e| e.overwrites) && any(|e| !e.overwrites)) || (any(|e| e.preserves) && any(|e| !e.preserves))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        api::names::execution_namespace,
        decide::fixtures::{binding, typed},
    };

    fn secret(namespace: &str, name: &str) -> Dependency {
        typed(json!({"apiVersion": "v1", "kind": "Secret", "namespace": namespace, "name": name}))
    }

    fn works(clusters: &str) -> Vec<Arc<WorkSummary>> {
        let work = |cluster: &str| {
            let mut work = WorkSummary::default();
            work.meta.namespace = execution_namespace(&cluster.to_lowercase());
            work.meta.deletion_timestamp = (cluster != cluster.to_lowercase()).then(String::new);
            Arc::new(work)
        };
        clusters.split_whitespace().map(work).collect()
    }

    /// `placed` is None if it has no binding. A cluster in capitals has a Work that is being deleted.
    fn parent(name: &str, placed: Option<&str>, running: &str) -> Parent {
        let binding = placed.map(|placed| {
            let clusters = placed.split_whitespace().map(String::from).collect();
            let edges = Edges {
                clusters,
                dependencies: vec![secret("shop", "s")],
                preserves: name == "web",
                ..Edges::default()
            };
            ParentBinding { meta: Meta::default(), template: ObjectKey::default(), edges: Arc::new(edges) }
        });
        Parent { name: name.into(), binding, works: works(running) }
    }

    #[test]
    fn the_list_stays_in_its_namespace_and_keeps_what_an_older_copy_needs() {
        let mut web = binding(json!({"spec": {"propagateDeps": true}}));
        let found = vec![secret("shop", "old"), secret("bank", "vault"), secret("", "old")];
        assert_eq!(record(&mut web, found, Vec::new()), Ok(vec![secret("bank", "vault")]));
        for (kept, expected) in [(recorded(&web), vec!["new", "old"]), (Vec::new(), vec!["new"])] {
            record(&mut web, vec![secret("shop", "new")], kept).unwrap();
            assert_eq!(recorded(&web), expected.iter().map(|name| secret("shop", name)).collect::<Vec<_>>());
        }
        assert!(record(&mut web, vec![secret("shop", "")], Vec::new()).is_err(), "that would be every Secret");
    }

    #[test]
    fn a_dependency_is_wherever_a_parent_is_or_still_has_a_work() {
        let resource = json!({"apiVersion": "v1", "kind": "Secret", "name": "s"});
        let mut config = binding(json!({"spec": {"placement": null, "resource": resource}}));
        let shop = || parent("shop", Some("c"), "c");
        for (parents, own, expected, preserves, disagree) in [
            (vec![parent("web", Some("a"), ""), shop()], "", "a c", true, true),
            (vec![parent("web", Some("b"), "A"), shop()], "a c", "a b c", true, true),
            (vec![parent("web", Some("b"), "b"), shop()], "a b c", "b c", true, true),
            (vec![parent("web", Some("a"), "b"), shop()], "A b c", "b c", true, true),
            (vec![parent("web", Some("b leaving"), "b"), shop()], "b c", "b c", true, true),
            (vec![parent("web", None, "b"), shop()], "b c", "b c", true, false),
            (vec![parent("web", None, "a"), shop()], "b c", "c", false, false),
            (vec![parent("web", Some(""), "a"), shop()], "a c", "a c", true, true),
            (vec![], "", "", true, false),
        ] {
            let said = attach(&mut config, &Labels::default(), &parents, &works(own), |cluster| cluster == "leaving");
            assert_eq!((Vec::from_iter(config.spec.destinations()).join(" "), said), (expected.into(), disagree));
            assert_eq!(config.spec.preserve_resources_on_deletion.is_some(), preserves, "{expected}");
        }
    }
}
