//! A revision: all that decides what a workload's copies hold, apart from their replica counts. A stored format.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    api::{
        change::TRACEPARENT,
        json,
        marks::{CONFIGURATION, LAST_APPLIED, POLICY_ID, POLICY_NAME, POLICY_NAMESPACE, RESTART_ON_CHANGE, REVISION},
        names::digest,
        object::{Meta, ObjectKey},
        overrides::{OverridePolicy, OverrideSpec},
        rollout::{DependencyRecord, Observed, RevisionRecord},
        time::{self, Seconds},
    },
    decide::{interpret, render::overrides::Overrides, validate::Checked},
};

/// These change with the replica count, or with each run of a pipeline.
pub const VOLATILE: [&str; 3] = [LAST_APPLIED, TRACEPARENT, REVISION];

/// One template, with the overrides that select it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Content {
    pub template: Value,
    pub overrides: Vec<OverridePolicy>,
    /// The template's, when this was read. It is no part of the digest.
    pub generation: i64,
    pub digest: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Revision {
    pub workload: Arc<Content>,
    /// Each with its content, if the hub propagates it.
    pub dependencies: Vec<(DependencyRecord, Option<Arc<Content>>)>,
    /// For the pod template.
    pub configuration: Option<String>,
}

fn digest_of(value: Value) -> String {
    digest(value.to_string().as_bytes())
}

/// Where a claim's marks are in a template. They say who owns it today, whatever its revision.
pub fn claim_marks() -> impl Iterator<Item = [&'static str; 3]> {
    let annotations = [POLICY_NAME.namespaced, POLICY_NAME.cluster, POLICY_NAMESPACE];
    let labels = [POLICY_ID.namespaced, POLICY_ID.cluster].map(|key| ["metadata", "labels", key]);
    labels.into_iter().chain(annotations.map(|key| ["metadata", "annotations", key]))
}

/// What a client can work out too, without the interpreter that a revision's name may need.
pub fn observe(template: &Value, overrides: &[Arc<Checked<OverridePolicy>>]) -> Result<Observed, String> {
    let Content { template, overrides, generation, .. } = Content::of(template, overrides)?;
    Ok(Observed { generation, template: digest_of(template), overrides: digest_of(json!(overrides)) })
}

impl Content {
    /// It fails if one of the overrides that select the template has a fault.
    pub fn of(template: &Value, overrides: &[Arc<Checked<OverridePolicy>>]) -> Result<Self, String> {
        let selected = Overrides::select(template, overrides.to_vec());
        // What else a policy selects makes no difference to this template.
        let stored = |policy: &OverridePolicy| OverridePolicy {
            metadata: Meta::named(policy.metadata.key()),
            spec: OverrideSpec { resource_selectors: Vec::new(), ..policy.spec.clone() },
            status: (),
        };
        let overrides: Vec<_> = selected.sound()?.into_iter().map(stored).collect();
        let (generation, mut template) = (Meta::of(template).generation, interpret::prune(template));
        interpret::revise_replicas(&mut template, 1);
        for path in claim_marks().chain(VOLATILE.map(|key| ["metadata", "annotations", key])) {
            json::remove(&mut template, &path);
        }
        for field in ["labels", "annotations"] {
            if template["metadata"][field] == json!({}) {
                json::remove(&mut template, &["metadata", field]);
            }
        }
        Ok(Self { digest: digest_of(json!([template, overrides])), template, overrides, generation })
    }
}

impl Revision {
    /// It fails if the template asks for restarts in a way that cannot be had.
    pub fn new(workload: Content, dependencies: Vec<(DependencyRecord, Option<Arc<Content>>)>) -> Result<Self, String> {
        let fault = |problem: &str| Err(format!("metadata.annotations[{RESTART_ON_CHANGE}]: {problem}"));
        let restarts = match json::annotation(&workload.template, RESTART_ON_CHANGE) {
            None | Some("false") => false,
            Some("true") if workload.template["spec"]["template"].is_object() => true,
            Some("true") => return fault("it has no pod template at spec.template"),
            Some(_) => return fault("must be \"true\" or \"false\""),
        };
        let read_by_pods = dependencies.iter().filter_map(|(record, content)| {
            let Content { template, overrides, .. } = &**content.as_ref()?;
            let is_configuration = record.api_version == "v1" && ["ConfigMap", "Secret"].contains(&&*record.kind);
            is_configuration.then(|| json!([record.name, template["data"], template["binaryData"], overrides]))
        });
        let configuration = restarts.then(|| digest_of(read_by_pods.collect()));
        Ok(Self { workload: Arc::new(workload), dependencies, configuration })
    }

    /// That of a template which stands alone is its content's, so its copy is the same once a workload needs it.
    pub fn name(&self) -> String {
        if self.dependencies.is_empty() && self.configuration.is_none() {
            return self.workload.digest.clone();
        }
        let records: Vec<_> = self.dependencies.iter().map(|(record, _)| record).collect();
        digest_of(json!([self.workload.digest, records, self.configuration]))
    }

    pub fn record(&self, now: Seconds) -> RevisionRecord {
        let dependencies = self.dependencies.iter().map(|(record, _)| record.clone()).collect();
        RevisionRecord { name: self.name(), seen_at: time::format(now), dependencies, ..RevisionRecord::default() }
    }

    pub fn content_of(&self, dependency: &ObjectKey) -> Option<&Arc<Content>> {
        self.dependencies.iter().find(|(record, _)| record.key(&dependency.name.namespace) == *dependency)?.1.as_ref()
    }
}

pub fn set_configuration(manifest: &mut Value, digest: &str) {
    json::set(manifest, &["spec", "template", "metadata", "annotations", CONFIGURATION], digest);
}
