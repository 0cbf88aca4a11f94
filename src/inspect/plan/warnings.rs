//! The likely typos in the files' policies.

use std::sync::Arc;

use super::scope::is_configuration;
use crate::{
    api::{
        cluster::Cluster,
        object::{ObjectKey, decode, type_of},
        resource::{CLUSTERS, OVERRIDES, POLICIES, Resource, Scoped, WORKS},
    },
    decide::{
        render::overrides::Overrides,
        selector::{may_pick, reaches},
        typos::{self, Fleet},
        validate,
    },
    inspect::{manifests::Manifest, view::View},
    runtime::discovery::Catalog,
};

/// `view` has every template that the files affect. Without a catalog, any kind may be served.
pub fn about(manifests: &[Manifest], view: &View, catalog: Option<&Catalog>) -> Vec<String> {
    let clusters: Vec<Cluster> = view.all(&CLUSTERS).collect();
    let serves = |api_version: &str, kind: &str| {
        catalog.is_none_or(|catalog| catalog.find(api_version, kind).is_some())
            || manifests
                .iter()
                .any(|it| type_of(&it.object) == (api_version, kind) || it.object["spec"]["names"]["kind"] == kind)
    };
    let (fleet, mut warnings) = (Fleet { clusters: Some(&clusters), serves: &serves }, Vec::new());
    for manifest in manifests {
        let key = ObjectKey::of(&manifest.object);
        let stored = &view.get(&key).unwrap_or_else(|| manifest.object.clone());
        let is = |kinds: &Scoped<Resource>| kinds.both().iter().any(|kind| key.is(kind.group(), &kind.kind));
        let mut found = Vec::new();
        if is(&POLICIES) {
            found.extend(decode(stored).iter().flat_map(|policy| typos::in_policy(policy, &fleet)));
        } else if let Some(policy) = is(&OVERRIDES).then(|| decode(stored).ok()).flatten() {
            found.extend(typos::in_override(&policy, &fleet));
            let policy = Arc::new(validate::override_policy(policy));
            let (name, selectors) = (&key.name, &policy.object.spec.resource_selectors);
            let is_candidate = |key: &ObjectKey| {
                reaches(name, key)
                    && (selectors.is_empty() || selectors.iter().any(|selector| may_pick(selector, name, key)))
                    && key.group != WORKS.group()
                    && !is_configuration(key)
            };
            let mut templates = view.objects.iter().filter(|(key, _)| is_candidate(key));
            if templates.all(|(_, template)| Overrides::select(&template.unpack(), vec![policy.clone()]).is_empty()) {
                found.push("spec.resourceSelectors: it selects nothing that is propagated".into());
            }
        }
        let located = found.iter().filter_map(|typo| typo.split_once(": "));
        warnings.extend(located.map(|(field, problem)| manifest.complaint(field, problem)));
    }
    warnings
}
