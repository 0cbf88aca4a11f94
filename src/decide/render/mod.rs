//! The Work that each cluster gets for a template.

mod embedded;
mod image;
pub mod overrides;
mod patch;

use std::{collections::HashMap, sync::Arc};

use serde_json::Value;

pub use self::embedded::Scalars;
use self::overrides::Overrides;
use super::{
    aggregate::{WorkSummary, finished_copy},
    bind::derived_id,
    drift::{self, Handling},
    interpret::{self, custom::Note},
    schedule::divide,
};
use crate::api::{
    binding::Binding,
    cluster::Cluster,
    common::AnyObject,
    json, limits, marks,
    object::{Meta, ObjectKey, OwnerReference, decode},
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
    template: &'a Meta,
    binding: Option<&'a Binding>,
    /// A divided Job's completions, by cluster.
    completions: HashMap<&'a str, i32>,
    overrides: &'a Overrides,
    note: Note,
}

impl<'a> Renderer<'a> {
    /// A namespace that is synced to every member has no binding.
    pub fn new(template: &'a Meta, binding: Option<&'a Binding>, overrides: &'a Overrides) -> Self {
        let note = binding.map(|binding| Note::on(&binding.metadata)).unwrap_or_default();
        Self { template, binding, completions: HashMap::new(), overrides, note }
    }

    /// A cluster keeps the completions that it was given, since a member lets nobody change them.
    pub fn dividing_completions(mut self, template: &Value, works: &[Arc<WorkSummary>]) -> Self {
        let binding = self.binding.filter(|it| it.spec.asks_to_divide() && ObjectKey::of(template).is("batch", "Job"));
        let (Some(binding), Ok(total)) = (binding, decode::<i32>(&template["spec"]["completions"])) else {
            return self;
        };
        let given = |cluster: &str| {
            let finished =
                finished_copy(binding, cluster).and_then(|copy| decode(&copy.status.as_ref()?.0["succeeded"]).ok());
            works
                .iter()
                .find(|work| work.cluster() == cluster && !work.meta.is_deleting())
                .map_or(finished, |work| work.completions)
        };
        let targets = &binding.spec.clusters;
        self.completions = targets.iter().filter_map(|t| Some((t.name.as_str(), given(&t.name)?))).collect();
        let rest = self.completions.values().fold(total, |rest, share| rest.saturating_sub(*share)).max(0);
        let new: Vec<_> = targets.iter().filter(|target| !self.completions.contains_key(&*target.name)).collect();
        let weights: Vec<i64> = new.iter().map(|target| target.replicas.unwrap_or(0).into()).collect();
        let shares = divide::by_weight(rest, &weights, binding.template_uid());
        self.completions.extend(new.iter().map(|target| target.name.as_str()).zip(shares));
        self
    }

    /// The Work, without a name. `current` is its metadata so far, of which what others added is kept.
    /// `revised` is the template with the cluster's `share` of the replicas, if it has one.
    pub fn render(
        &self,
        revised: &Value,
        share: Option<i32>,
        cluster: &Cluster,
        current: &Meta,
    ) -> Result<Work, Unrenderable> {
        self.render_with(Scalars::Kept, revised, share, cluster, current)
    }

    /// The same, but what the first release sent stays until something else changes the manifest.
    pub fn render_again(
        &self,
        revised: &Value,
        share: Option<i32>,
        cluster: &Cluster,
        sent: &WorkSummary,
    ) -> Result<Work, Unrenderable> {
        let wanted = self.render(revised, share, cluster, &sent.meta)?;
        if !self.overrides.edit_a_document_in_the_spec() || sent.has_spec(&wanted.spec) {
            return Ok(wanted);
        }
        let as_before = self.render_with(Scalars::Rewritten, revised, share, cluster, &sent.meta);
        Ok(as_before.ok().filter(|it| sent.has_spec(&it.spec)).unwrap_or(wanted))
    }

    fn render_with(
        &self,
        scalars: Scalars,
        revised: &Value,
        share: Option<i32>,
        cluster: &Cluster,
        current: &Meta,
    ) -> Result<Work, Unrenderable> {
        let (cluster_name, mut manifest) = (&cluster.metadata.name, interpret::prune(revised));
        if let Some(completions) = self.completions.get(cluster_name.as_str()) {
            json::set(&mut manifest, &["spec", "completions"], *completions);
        }
        for task in self.binding.iter().flat_map(|binding| &binding.spec.graceful_eviction_tasks) {
            if !task.clusters_before_failover.contains(cluster_name) {
                task.preserved_label_state.iter().for_each(|(key, value)| json::set_label(&mut manifest, key, value));
            }
        }
        for key in drift::ANNOTATIONS.into_iter().filter(|key| self.template.annotation(key).is_none()) {
            let policys = self.binding.and_then(|binding| binding.metadata.annotation(key));
            policys.into_iter().for_each(|value| json::set_annotation(&mut manifest, key, value));
        }
        let applied =
            self.overrides.apply(&mut manifest, &self.note, scalars, cluster).map_err(Unrenderable::by_override)?;
        limits::require_fit(&manifest, limits::MANIFEST)
            .and_then(|()| Handling::of(|key| json::annotation(&manifest, key)))
            .map_err(|message| Unrenderable { reason: "SyncWorkFailed", message })?;

        let mut metadata = current.clone().with_finalizer(marks::WORK_FINALIZER);
        metadata.labels.entry(marks::WORK_ID.into()).or_insert_with(|| work_id(&self.template.uid, cluster_name));
        overrides::record(&applied, &mut metadata);
        self.note.put_on(&mut metadata);
        [marks::SHARE, marks::TEMPLATE_DELETED, marks::HELD]
            .iter()
            .for_each(|key| drop(metadata.annotations.remove(*key)));
        if let Some(share) = share.filter(|share| interpret::replica_count(&manifest) != Ok(Some(*share))) {
            metadata.annotations.insert(marks::SHARE.into(), share.to_string());
        }
        // The marks come after the overrides, which therefore cannot forge them.
        json::remove(&mut manifest, &["metadata", "annotations", marks::REVISION]);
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
                metadata.owner_references = vec![OwnerReference::controller("v1", "Namespace", self.template)];
            }
        }
        spec.workload = Some(Workload { manifests: vec![AnyObject(manifest)] });
        Ok(Work { metadata, spec, ..Work::default() })
    }
}

pub fn work_id(template_uid: &str, cluster: &str) -> String {
    derived_id(&format!("{template_uid} {cluster}"))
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::decide::fixtures::{binding, cluster, deployment};

    fn rendered_beside(works: &[Arc<WorkSummary>], template: &Value, spec: Value) -> Work {
        let (binding, none, meta) = (binding(json!({"spec": spec})), Overrides::default(), Meta::of(template));
        let (share, mut revised) = (binding.spec.clusters.first().and_then(|target| target.replicas), template.clone());
        share.inspect(|share| interpret::revise_replicas(&mut revised, *share));
        let renderer = Renderer::new(&meta, Some(&binding), &none).dividing_completions(template, works);
        renderer.render(&revised, share, &cluster("a", json!({})), &Meta::default()).unwrap()
    }

    fn rendered(template: &Value, spec: Value) -> Work {
        rendered_beside(&[], template, spec)
    }

    fn manifest(work: &Work) -> &Value {
        work.spec.manifests().next().unwrap()
    }

    #[test]
    fn an_upgrade_leaves_a_document_in_a_pod_template_as_the_first_release_wrote_it() {
        let edit = json!({"subPath": "/b", "operator": "add", "value": 2});
        let rule = json!({"fieldOverrider": [{"fieldPath": "/spec/template/metadata/annotations/a", "json": [edit]}]});
        let policy = json!({"metadata": {"name": "o"}, "spec": {"overriders": rule}});
        let overrides = Overrides::in_order([crate::decide::fixtures::typed(policy)]);
        let template =
            |text: &str| deployment(json!({"spec": {"template": {"metadata": {"annotations": {"a": text}}}}}));
        let (meta, member) = (Meta::of(&template("")), cluster("a", json!({})));
        let renderer = Renderer::new(&meta, None, &overrides);
        let sent =
            WorkSummary::of(renderer.render(&template(r#"{"a":1.1}"#), None, &member, &Meta::default()).unwrap());
        for (text, expected) in [(r#"{"a":1.10}"#, r#"{"a":1.1,"b":2}"#), (r#"{"a":2.10}"#, r#"{"a":2.10,"b":2}"#)] {
            let work = renderer.render_again(&template(text), None, &member, &sent).unwrap();
            assert_eq!(manifest(&work)["spec"]["template"]["metadata"]["annotations"]["a"], expected);
        }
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
        let mut running = WorkSummary::default();
        (running.meta.namespace, running.completions) = ("karmada-es-b".into(), Some(4));
        let work = rendered_beside(
            &[Arc::new(running)],
            &job,
            json!({"clusters": clusters, "placement": {"replicaScheduling": {}}}),
        );
        assert_eq!(manifest(&work)["spec"]["completions"], 5, "what the other cluster does not have");
        let mut alone = WorkSummary::default();
        (alone.meta.namespace, alone.completions) = ("karmada-es-a".into(), Some(4));
        let spec = json!({"clusters": [{"name": "a", "replicas": 3}], "placement": {"replicaScheduling": {}}});
        assert_eq!(
            manifest(&rendered_beside(&[Arc::new(alone)], &job, spec))["spec"]["completions"],
            4,
            "what it was given"
        );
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
