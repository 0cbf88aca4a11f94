//! The kinds that may be listed in a member without a Work to ask for them.
//!
//! A request for a deprecated API counts as its use, for which AKS refuses an upgrade and GKE puts one off.

use std::collections::{HashMap, hash_map::Entry};

use crate::{
    api::{
        json::items,
        object::{Meta, Name},
        resource::{CRDS, Resource},
    },
    runtime::{
        client::{Client, Selection},
        discovery::Catalog,
        error::Result,
    },
};

/// What was last read of a member's CRDs: by name, the resourceVersion and the deprecated versions.
#[derive(Default)]
pub struct Searchable(HashMap<String, (String, Vec<String>)>);

impl Searchable {
    /// Discovery does not say what is deprecated. CRDs do, and are large, so each is read only when it has changed.
    pub async fn kinds<'a>(&mut self, member: &Client, catalog: &'a Catalog) -> Result<Vec<&'a Resource>> {
        let listed: Vec<_> = member.list(&Selection::all(&CRDS).metadata_only()).await?.iter().map(Meta::of).collect();
        let current: HashMap<_, _> = listed.iter().map(|crd| (&crd.name, &crd.resource_version)).collect();
        self.0.retain(|name, (version, _)| current.get(name) == Some(&&*version));
        for Meta { name, resource_version, .. } in listed {
            if let Entry::Vacant(unread) = self.0.entry(name) {
                let crd = member.get(&CRDS, &Name::global(unread.key())).await?.unwrap_or_default();
                let deprecated = items(&crd["spec"]["versions"]).iter().filter(|version| version["deprecated"] == true);
                let deprecated = deprecated.filter_map(|version| version["name"].as_str()).map(Into::into).collect();
                unread.insert((resource_version, deprecated));
            }
        }
        Ok(catalog.kinds(|resource| self.allows(resource)))
    }

    fn allows(&self, resource: &Resource) -> bool {
        let version = resource.version();
        match self.0.get(&format!("{}.{}", resource.plural, resource.group())) {
            Some((_, deprecated)) => !deprecated.iter().any(|it| it == version),
            // Kubernetes deprecates each of its alpha and beta versions in time, and has done so with Endpoints.
            None => {
                !["alpha", "beta"].iter().any(|stage| version.contains(stage))
                    && !matches!(
                        (resource.group(), &*resource.kind),
                        ("", "Endpoints") | ("" | "events.k8s.io", "Event")
                    )
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_or_may_be_deprecated_is_not_searched() {
        let known = Searchable([("pools.test.example".into(), ("1".into(), vec!["v1".into()]))].into());
        for (api_version, kind, plural, expected) in [
            ("apps/v1", "Deployment", "deployments", true),
            ("v1", "Endpoints", "endpoints", false),
            ("flowcontrol.apiserver.k8s.io/v1beta3", "FlowSchema", "flowschemas", false),
            ("test.example/v1", "Pool", "pools", false),
            ("test.example/v2alpha1", "Pool", "pools", true),
        ] {
            assert_eq!(
                known.allows(&Resource::namespaced(api_version, kind, plural)),
                expected,
                "{api_version} {kind}"
            );
        }
    }
}
