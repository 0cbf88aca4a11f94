//! The Work that each cluster gets for a template.

mod image;
pub mod overrides;
mod patch;

use serde_json::Value;

use self::overrides::Overrides;
use super::{bind::derived_id, interpret, schedule::divide};
use crate::api::{
    binding::Binding,
    cluster::Cluster,
    common::AnyObject,
    json, marks,
    object::{Meta, ObjectKey, OwnerReference},
    policy::ConflictResolution,
    work::{Work, WorkSpec, Workload},
};

/// Why a cluster's Work has to stay as it is.
#[derive(Debug)]
pub struct Unrenderable {
    /// The reason of the event that says so.
    pub reason: &'static str,
    pub message: String,
}

impl Unrenderable {
    pub fn by_override(message: String) -> Self {
        Self { reason: "ApplyOverridePolicyFailed", message }
    }
}

/// What is the same for every cluster, worked out once.
pub struct Renderer<'a> {
    template: Meta,
    pruned: Value,
    binding: Option<&'a Binding>,
    /// A divided Job's completions, in the order of the binding's clusters.
    completions: Option<Vec<i32>>,
    overrides: &'a Overrides,
}

impl<'a> Renderer<'a> {
    /// A namespace that is synced to every member has no binding.
    pub fn new(template: &Value, binding: Option<&'a Binding>, overrides: &'a Overrides) -> Self {
        let completions = binding.and_then(|binding| divide_completions(template, binding));
        Self { template: Meta::of(template), pruned: interpret::prune(template), binding, completions, overrides }
    }

    /// The Work, without a name. `current` is its metadata so far, of which what others added is kept.
    pub fn render(&self, cluster: &Cluster, current: &Meta) -> Result<Work, Unrenderable> {
        let cluster_name = &cluster.metadata.name;
        let mut manifest = self.pruned.clone();
        let targets = self.binding.map_or(&[][..], |binding| &binding.spec.clusters);
        if let Some(index) = targets.iter().position(|target| target.name == *cluster_name) {
            interpret::revise_replicas(&mut manifest, targets[index].replicas.unwrap_or(0));
            if let Some(completions) = &self.completions {
                json::set(&mut manifest, &["spec", "completions"], completions[index]);
            }
        }
        let applied = self.overrides.apply(&mut manifest, cluster).map_err(Unrenderable::by_override)?;
        if !json::fits_in_object(&manifest) {
            let message = format!("it is nested more than {} levels deep", json::MAX_DEPTH);
            return Err(Unrenderable { reason: "SyncWorkFailed", message });
        }

        let mut metadata = current.clone().with_finalizer(marks::WORK_FINALIZER);
        let id = || derived_id(&format!("{} {cluster_name}", self.template.uid));
        metadata.labels.entry(marks::WORK_ID.into()).or_insert_with(id);
        overrides::record(&applied, &mut metadata);
        // The marks come after the overrides, which therefore cannot forge them.
        json::set_annotation(&mut manifest, marks::TEMPLATE_UID, &self.template.uid);
        if self.template.generation > 0 {
            json::set_annotation(&mut manifest, marks::TEMPLATE_GENERATION, &self.template.generation.to_string());
        }
        let mut spec = WorkSpec::default();
        match self.binding {
            Some(binding) => {
                mark_binding(binding, &mut metadata, &mut manifest);
                spec.suspend_dispatching = Some(binding.spec.suspends_dispatch_to(cluster_name)).filter(|on| *on);
                spec.preserve_resources_on_deletion = binding.spec.preserve_resources_on_deletion.filter(|on| *on);
            }
            None => {
                metadata.labels.remove(marks::BINDING_ID.cluster);
                metadata.annotations.remove(marks::BINDING_NAME.cluster);
                metadata.annotations.remove(marks::CONFLICT_RESOLUTION);
                metadata.owner_references = vec![OwnerReference::controller("v1", "Namespace", &self.template)];
            }
        }
        spec.workload = Some(Workload { manifests: vec![AnyObject(manifest)] });
        Ok(Work { metadata, spec, ..Work::default() })
    }
}

fn mark_binding(binding: &Binding, work: &mut Meta, manifest: &mut Value) {
    let name = binding.metadata.key();
    let id_label = *marks::BINDING_ID.of(&name);
    let id = binding.metadata.label(id_label).unwrap_or_default();
    work.labels.insert(id_label.into(), id.into());
    json::set_label(manifest, id_label, id);

    let resolution = match (json::annotation(manifest, marks::CONFLICT_RESOLUTION), binding.spec.conflict_resolution) {
        (Some("abort"), _) => "abort",
        (Some("overwrite"), _) | (_, ConflictResolution::Overwrite) => "overwrite",
        (_, ConflictResolution::Abort) => "abort",
    };
    let annotations = [
        (*marks::BINDING_NAME.of(&name), &*name.name),
        (marks::BINDING_NAMESPACE, &*name.namespace),
        (marks::CONFLICT_RESOLUTION, resolution),
    ];
    for (key, value) in annotations.into_iter().filter(|(_, value)| !value.is_empty()) {
        work.annotations.insert(key.into(), value.into());
        json::set_annotation(manifest, key, value);
    }
}

fn divide_completions(template: &Value, binding: &Binding) -> Option<Vec<i32>> {
    binding.spec.placement.as_ref()?.division().filter(|_| ObjectKey::of(template).is("batch", "Job"))?;
    let completions = template["spec"]["completions"].as_i64()?.try_into().ok()?;
    let weights: Vec<i64> = binding.spec.clusters.iter().map(|target| target.replicas.unwrap_or(0).into()).collect();
    Some(divide::by_weight(completions, &weights, binding.template_uid()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::decide::fixtures::{binding, cluster, deployment};

    fn rendered(template: &Value, spec: Value) -> Work {
        let (binding, none) = (binding(json!({"spec": spec})), Overrides::default());
        Renderer::new(template, Some(&binding), &none).render(&cluster("a", json!({})), &Meta::default()).unwrap()
    }

    fn manifest(work: &Work) -> &Value {
        work.spec.manifests().next().unwrap()
    }

    #[test]
    fn a_work_has_the_clusters_share_and_none_of_the_hubs_bookkeeping() {
        let template = deployment(json!({"status": {"replicas": 1}, "metadata": {"finalizers": ["x"]}}));
        let work = rendered(&template, json!({"clusters": [{"name": "a", "replicas": 2}]}));
        assert_eq!(manifest(&work)["spec"]["replicas"], 2);
        assert!(manifest(&work)["status"].is_null());
        let fields: Vec<_> = manifest(&work)["metadata"].as_object().unwrap().keys().collect();
        assert_eq!(fields, ["annotations", "labels", "name", "namespace"]);
        assert_eq!(work.metadata.annotation("resourcebinding.karmada.io/name"), Some("web-deployment"));
    }

    #[test]
    fn a_divided_jobs_completions_follow_its_parallelism() {
        let job = deployment(json!({"apiVersion": "batch/v1", "kind": "Job", "spec": {"completions": 9}}));
        let clusters = json!([{"name": "a", "replicas": 1}, {"name": "b", "replicas": 2}]);
        for (placement, completions) in [(json!({"replicaScheduling": {}}), 3), (json!({}), 9)] {
            let work = rendered(&job, json!({"clusters": clusters, "placement": placement}));
            assert_eq!(manifest(&work)["spec"]["parallelism"], 1);
            assert_eq!(manifest(&work)["spec"]["completions"], completions);
        }
    }

    #[test]
    fn the_templates_conflict_resolution_beats_the_policys() {
        for (annotation, policy, expected) in
            [("abort", "Overwrite", "abort"), ("overwrite", "Abort", "overwrite"), ("other", "Overwrite", "overwrite")]
        {
            let template = deployment(json!({"metadata": {"annotations": {marks::CONFLICT_RESOLUTION: annotation}}}));
            let work = rendered(&template, json!({"conflictResolution": policy}));
            assert_eq!(json::annotation(manifest(&work), marks::CONFLICT_RESOLUTION), Some(expected));
        }
    }
}
