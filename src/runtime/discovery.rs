//! Which kinds an API server serves.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{client::Client, error::Result};
use crate::api::{json::items, object::split_api_version, resource::Resource};

const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,application/json";

#[derive(Clone, Debug, PartialEq)]
pub struct Served {
    pub resource: Resource,
    pub watchable: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Catalog {
    /// By apiVersion.
    pub versions: BTreeMap<String, Vec<Served>>,
    /// The apiVersions that could not be read. They keep what was last known of them.
    pub failed: Vec<String>,
}

impl Catalog {
    pub fn find(&self, api_version: &str, kind: &str) -> Option<&Served> {
        self.versions.get(api_version)?.iter().find(|served| served.resource.kind == kind)
    }

    pub fn find_any_version(&self, group: &str, kind: &str) -> Option<&Served> {
        self.versions.values().flatten().find(|served| served.resource.kind == kind && served.resource.group() == group)
    }

    pub fn has_failed_in(&self, group: &str) -> bool {
        self.failed.iter().any(|api_version| split_api_version(api_version).0 == group)
    }

    /// Asks the server again. One broken aggregated API fails only its own entry.
    pub async fn refreshed(&self, client: &Client) -> Result<Self> {
        let mut found = Vec::new();
        for root in ["/api", "/apis"] {
            let reply = client.get_path(root, AGGREGATED).await?;
            if reply["kind"] == "APIGroupDiscoveryList" {
                found.extend(read_aggregated(&reply));
            } else {
                found.extend(fetch_each_version(client, root, &reply).await);
            }
        }
        Ok(self.updated(found))
    }

    fn updated(&self, found: Vec<Found>) -> Self {
        let mut next = Self::default();
        for (api_version, kinds) in found {
            if kinds.is_none() {
                next.failed.push(api_version.clone());
            }
            if let Some(mut kinds) = kinds.or_else(|| self.versions.get(&api_version).cloned()) {
                kinds.sort_by(|a, b| a.resource.plural.cmp(&b.resource.plural));
                next.versions.insert(api_version, kinds);
            }
        }
        next
    }
}

/// An apiVersion, and its kinds if they could be read.
type Found = (String, Option<Vec<Served>>);

fn served(api_version: &str, kind: &Value, plural: &Value, namespaced: bool, verbs: &Value) -> Option<Served> {
    let plural = plural.as_str().filter(|plural| !plural.contains('/'))?.to_owned().into();
    let kind = kind.as_str()?.to_owned().into();
    let resource = Resource { api_version: api_version.to_owned().into(), kind, plural, namespaced };
    Some(Served { resource, watchable: items(verbs).iter().any(|verb| verb == "watch") })
}

fn read_aggregated(list: &Value) -> Vec<Found> {
    let mut found = Vec::new();
    for group in items(&list["items"]) {
        for version in items(&group["versions"]) {
            let parts = [&group["metadata"]["name"], &version["version"]].map(|part| part.as_str().unwrap_or_default());
            let api_version = parts.join("/").trim_start_matches('/').to_owned();
            let kinds = items(&version["resources"]).iter().filter_map(|r| {
                served(
                    &api_version,
                    &r["responseKind"]["kind"],
                    &r["resource"],
                    r["scope"] == "Namespaced",
                    &r["verbs"],
                )
            });
            let kinds = (version["freshness"] != "Stale").then(|| kinds.collect());
            found.push((api_version, kinds));
        }
    }
    found
}

/// Servers before Kubernetes 1.30 need a request for each version.
async fn fetch_each_version(client: &Client, root: &str, index: &Value) -> Vec<Found> {
    let grouped =
        items(&index["groups"]).iter().flat_map(|group| items(&group["versions"])).map(|v| &v["groupVersion"]);
    let api_versions = items(&index["versions"]).iter().chain(grouped).filter_map(Value::as_str);
    let requests = api_versions.map(|api_version| async move {
        let list = client.get_path(&format!("{root}/{api_version}"), "application/json").await.ok();
        let kinds = list.map(|list| {
            let read = |r: &Value| served(api_version, &r["kind"], &r["name"], r["namespaced"] == true, &r["verbs"]);
            items(&list["resources"]).iter().filter_map(read).collect()
        });
        (api_version.to_owned(), kinds)
    });
    futures::future::join_all(requests.collect::<Vec<_>>()).await
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_failed_version_keeps_its_kinds_and_a_removed_one_loses_them() {
        let list = |version| json!({"items": [{"metadata": {"name": "a.example"}, "versions": [version]}]});
        let gizmos = json!([{"resource": "gizmos", "responseKind": {"kind": "Gizmo"}, "verbs": ["watch"]}]);
        let good = Catalog::default().updated(read_aggregated(&list(json!({"version": "v1", "resources": gizmos}))));
        let stale = good.updated(read_aggregated(&list(json!({"version": "v1", "freshness": "Stale"}))));
        assert!(stale.find("a.example/v1", "Gizmo").is_some_and(|served| served.watchable));
        assert!(stale.has_failed_in("a.example"));
        assert_eq!(stale.updated(Vec::new()), Catalog::default());
    }
}
