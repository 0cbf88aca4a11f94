//! Reads a template's binding and Works from the hub, where the cache is still being listed or has only other shards.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;

use super::execute::IN_FLIGHT;
use crate::{
    api::{
        binding::Binding,
        names::{binding_names, work_names},
        object::{Name, ObjectKey, decode},
        resource::{BINDINGS, WORKS},
    },
    decide::aggregate::WorkSummary,
    runtime::{error::Result, require_readable, server::Server},
};

/// Up to this many clusters, each one's Work is asked for. One list by name is fewer requests, but a hub with an older
/// etcd reads every Work to answer it.
const FEW_CLUSTERS: usize = 100;

pub async fn binding(hub: &dyn Server, key: &ObjectKey) -> Result<Option<Binding>> {
    for name in binding_names(key) {
        let live = hub.get(BINDINGS.of(&name), &name).await?;
        if let Some(binding) = live.as_ref().map(decode::<Binding>).transpose()?.filter(|it| it.template() == *key) {
            return Ok(Some(binding));
        }
    }
    Ok(None)
}

pub async fn works(hub: &dyn Server, key: &ObjectKey, clusters: &[Name]) -> Result<Vec<Arc<WorkSummary>>> {
    let mut works = Vec::new();
    for live in named_for(hub, key, clusters).await? {
        require_readable(&live)?;
        works.push(Arc::new(WorkSummary::of(decode(&live)?)));
    }
    works.retain(|work| work.template == *key && work.is_of_a_template());
    works.sort_by_key(|work| work.meta.key());
    Ok(works)
}

/// A template's Works have the same names for every cluster.
async fn named_for(hub: &dyn Server, key: &ObjectKey, clusters: &[Name]) -> Result<Vec<Value>> {
    let mut found = Vec::new();
    if clusters.len() <= FEW_CLUSTERS {
        let names: Vec<_> = clusters.iter().flat_map(|cluster| work_names(key, &cluster.name)).collect();
        let reads: Vec<_> = names.iter().map(|name| hub.read(&WORKS, name)).collect();
        let read: Vec<_> = stream::iter(reads).buffered(IN_FLIGHT).try_collect().await?;
        found.extend(read.into_iter().flatten());
    } else {
        for name in work_names(key, "") {
            found.extend(hub.list_named(&WORKS, &name.name).await?);
        }
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use serde_json::json;

    use super::*;
    use crate::runtime::memory::MemoryServer;

    #[test]
    fn works_are_found_under_either_name_in_a_small_fleet_and_a_large_one() {
        let key = |name| {
            ObjectKey::of(
                &json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"namespace": "shop", "name": name}}),
            )
        };
        let (hub, web) = (MemoryServer::default(), key("web"));
        let wanted = vec![work_names(&web, "c0").remove(0), work_names(&web, "c1").remove(1)];
        for Name { namespace, name } in wanted.iter().chain(&work_names(&key("other"), "c0")) {
            let metadata = json!({"namespace": namespace, "name": name});
            hub.insert(json!({"apiVersion": WORKS.api_version, "kind": WORKS.kind, "metadata": metadata}));
        }
        for count in [2, FEW_CLUSTERS, FEW_CLUSTERS + 1] {
            let clusters: Vec<_> = (0..count).map(|index| Name::global(format!("c{index}"))).collect();
            let found = named_for(&hub, &web, &clusters).now_or_never().unwrap().unwrap();
            assert_eq!(found.iter().map(Name::of).collect::<Vec<_>>(), wanted, "{count} clusters");
        }
    }
}
