//! What follows a workload to its clusters. The workload's binding lists it, and its own binding says where it goes.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::edges::Edges;
use crate::api::{
    binding::{Binding, BindingSnapshot, TargetCluster},
    interpreter::Dependency,
    limits,
    marks::DEPENDENCIES,
    policy::{ConflictResolution, ResourceSelector},
};

pub fn recorded(binding: &Binding) -> Vec<Dependency> {
    let follows = binding.spec.propagate_deps == Some(true) && binding.metadata.key().is_namespaced();
    let text = binding.metadata.annotation(DEPENDENCIES).filter(|_| follows);
    text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}

/// `found` is None if no interpreter knows the kind. That says nothing of what one has listed before.
pub fn require_answer(binding: &Binding, found: Option<Vec<Dependency>>) -> Result<Vec<Dependency>, String> {
    found.or_else(|| recorded(binding).is_empty().then(Vec::new)).ok_or_else(|| {
        "no interpreter lists its dependencies any more; bring one back, or turn propagateDeps off".into()
    })
}

/// Lists `found` on the binding, and returns those that it left out because they are in another namespace.
/// While some cluster `runs_older` content, it still needs what was listed before.
pub fn record(binding: &mut Binding, found: Vec<Dependency>, runs_older: bool) -> Result<Vec<Dependency>, String> {
    if found.iter().any(|dependency| selector(dependency).name().is_none() && dependency.label_selector.is_none()) {
        return Err("a dependency has neither a name nor a labelSelector".into());
    }
    let home = binding.metadata.namespace.clone();
    let (own, foreign): (Vec<_>, Vec<_>) =
        found.into_iter().partition(|dependency| selector(dependency).namespace().is_none_or(|theirs| theirs == home));
    let kept = if runs_older { recorded(binding) } else { Vec::new() };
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

pub fn selector(dependency: &Dependency) -> ResourceSelector {
    let Dependency { api_version, kind, namespace, name, label_selector } = dependency.clone();
    ResourceSelector { api_version, kind, namespace, name, label_selector }
}

/// Brings `requiredBy` in line with `parents`, the bindings that name the template, and says whether they disagree.
///
/// A dependency leaves a cluster only after its parent has: `lingers` says if a parent's Work is still there.
pub fn attach(binding: &mut Binding, parents: &[(&str, &Edges)], lingers: impl Fn(&str, &str) -> bool) -> bool {
    let mut required: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
    for (name, edges) in parents.iter().filter(|(_, edges)| !edges.clusters.is_empty()) {
        required.insert(name, edges.clusters.iter().map(String::as_str).collect());
    }
    let (spec, living) = (&mut binding.spec, required.len());
    for old in &spec.required_by {
        for cluster in old.clusters.iter().filter(|cluster| lingers(&old.name, &cluster.name)) {
            required.entry(&old.name).or_default().insert(&cluster.name);
        }
    }
    let has_lost_parent = required.len() > living || required.is_empty();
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
    let any = |term: fn(&Edges) -> bool| parents.iter().any(|(_, edges)| term(edges));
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
    use crate::decide::fixtures::{binding, typed};

    fn secret(namespace: &str, name: &str) -> Dependency {
        typed(json!({"apiVersion": "v1", "kind": "Secret", "namespace": namespace, "name": name}))
    }

    fn parent(clusters: &[&str], preserves: bool) -> Edges {
        Edges { clusters: clusters.iter().map(ToString::to_string).collect(), preserves, ..Edges::default() }
    }

    #[test]
    fn the_list_stays_in_its_namespace_and_keeps_what_an_older_copy_needs() {
        let mut web = binding(json!({"spec": {"propagateDeps": true}}));
        let found = vec![secret("shop", "old"), secret("bank", "vault"), secret("", "old")];
        assert_eq!(record(&mut web, found, false), Ok(vec![secret("bank", "vault")]));
        for (runs_older, expected) in [(true, vec!["new", "old"]), (false, vec!["new"])] {
            record(&mut web, vec![secret("shop", "new")], runs_older).unwrap();
            assert_eq!(recorded(&web), expected.iter().map(|name| secret("shop", name)).collect::<Vec<_>>());
        }
        assert!(record(&mut web, vec![secret("shop", "")], false).is_err(), "that would be every Secret");
    }

    #[test]
    fn a_dependency_is_wherever_a_parent_is_or_still_has_a_work() {
        let mut config = binding(json!({"spec": {"placement": null}}));
        let (first, moved, second) = (parent(&["a"], true), parent(&["b"], true), parent(&["c"], false));
        for (parents, lingering, expected, preserves, disagree) in [
            (vec![("web", &first), ("shop", &second)], "", "a c", true, true),
            (vec![("web", &moved), ("shop", &second)], "web a", "a b c", true, true),
            (vec![("web", &moved), ("shop", &second)], "", "b c", true, true),
            (vec![("shop", &second)], "web b", "b c", true, false),
            (vec![("shop", &second)], "web a", "c", false, false),
            (vec![], "", "", false, false),
        ] {
            assert_eq!(
                attach(&mut config, &parents, |name, cluster| format!("{name} {cluster}") == lingering),
                disagree
            );
            assert_eq!(Vec::from_iter(config.spec.destinations()).join(" "), expected);
            assert_eq!(config.spec.preserve_resources_on_deletion.is_some(), preserves, "{expected}");
        }
    }
}
