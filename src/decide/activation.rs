//! Lazy activation: a policy takes effect on a template only when the template itself changes.

use serde_json::{Value, json};

use super::{bypass, claim, interpret};
use crate::api::{
    binding::Binding,
    json,
    marks::{ACTIVATED, SHARD},
    names::digest,
    object::Meta,
    policy::Policy,
};

pub struct Activation {
    /// Whether the binding takes the policy as it is now.
    pub is_due: bool,
    /// What to note on the template, if the policy is Lazy.
    pub content: Option<String>,
}

pub fn of(template: &Value, policy: &Policy, binding: Option<&Binding>) -> Activation {
    if policy.spec.activation_preference.is_none() {
        return Activation { is_due: true, content: None };
    }
    let (meta, content) = (Meta::of(template), content_digest(template));
    let is_due = match (meta.annotation(ACTIVATED), binding) {
        (Some(noted), Some(_)) => noted != content,
        // The binding was deleted, and what the policy used to say went with it.
        (Some(_), None) => true,
        // Times have whole seconds. A tie is a policy and a template that were applied together, or an edit to hold.
        (None, Some(binding)) if claim::holder_of(&binding.metadata).is_some() => {
            meta.edited_at > policy.metadata.edited_at
        }
        (None, _) => meta.edited_at >= policy.metadata.edited_at,
    };
    Activation { is_due, content: Some(content) }
}

/// A stored format: were it to change, every Lazy policy would take effect at once.
fn content_digest(template: &Value) -> String {
    let mut content = template.clone();
    bypass::undo(&mut content);
    let mut meta = claim::marked(&Meta::of(&content), None);
    meta.labels.remove(SHARD);
    json::remove(&mut content, &["status"]);
    let annotations: Vec<_> = meta.annotations.iter().filter(|(key, _)| !interpret::is_hub_annotation(key)).collect();
    json::set(&mut content, &["metadata"], json!([meta.labels, annotations]));
    digest(content.to_string().as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::decide::fixtures::{binding, deployment, typed};

    #[test]
    fn the_digest_is_a_stored_format_and_covers_only_what_the_author_wrote() {
        let metadata = json!({"resourceVersion": "9", "labels": {SHARD: "7"}, "annotations": {ACTIVATED: "x", "clusterpropagationpolicy.karmada.io/name": "p"}});
        assert_eq!(
            content_digest(&deployment(json!({"metadata": metadata, "status": {"replicas": 1}}))),
            "cda518a1c42da004"
        );
        for edit in [json!({"spec": {"replicas": 1}}), json!({"metadata": {"labels": {"a": "b"}}})] {
            assert_ne!(content_digest(&deployment(edit)), content_digest(&deployment(json!({}))));
        }
    }

    #[test]
    fn a_lazy_policy_is_due_when_the_template_has_changed() {
        let spec = json!({"resourceSelectors": [], "activationPreference": "Lazy"});
        let policy = typed(json!({"metadata": {"fairleadEditedAt": 10}, "spec": spec}));
        let claimed = binding(json!({"metadata": {"annotations": {"clusterpropagationpolicy.karmada.io/name": "p"}}}));
        let unchanged = content_digest(&deployment(json!({})));
        for (noted, edited_at, binding, expected) in [
            (Some(unchanged.as_str()), 11, Some(&claimed), false),
            (Some("other"), 9, Some(&claimed), true),
            (Some(&unchanged), 9, None, true),
            (None, 9, None, false),
            (None, 10, None, true),
            (None, 10, Some(&claimed), false),
            (None, 11, Some(&claimed), true),
        ] {
            let template =
                deployment(json!({"metadata": {"fairleadEditedAt": edited_at, "annotations": {ACTIVATED: noted}}}));
            assert_eq!(of(&template, &policy, binding).is_due, expected, "{noted:?} at {edited_at}");
        }
    }
}
