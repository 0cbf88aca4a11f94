//! What differs when the applier runs inside its member.
//!
//! An agent's view of the hub is one namespace, and its rights go when that does. So it takes no Work's absence for
//! an intent, nor the deletions that clear a namespace.

use quick_cache::sync::Cache;
use serde_json::Value;

use super::member::Member;
use crate::{
    api::{
        cluster::Cluster,
        names::PULL,
        object::{Meta, Name, decode},
        resource::NAMESPACES,
        work::Work,
    },
    decide::copy::Stamp,
    runtime::error::{Error, Result},
};

const REMEMBERED_WORKS: usize = 10_000;

pub struct Agent {
    pub cluster: String,
    pub(super) member: kube::Config,
    /// The uids of the latest Works whose deletion it carried out.
    removed: Cache<String, ()>,
}

impl Agent {
    pub fn new(cluster: String, member: kube::Config) -> Self {
        Self { cluster, member, removed: Cache::new(REMEMBERED_WORKS) }
    }

    /// Fails unless live reads show that this very Work was meant to go, or that the cluster is leaving.
    pub(super) async fn confirm_deletion(&self, member: &Member, Work { metadata: work, .. }: &Work) -> Result<()> {
        let (hub, name, space) = (&member.context.hub, Name::global(&self.cluster), Name::global(&work.namespace));
        let (cluster, namespace) =
            tokio::try_join!(member.context.clusters.fetch(hub, &name), hub.get(&NAMESPACES, &space))?;
        let cluster: Option<Cluster> = cluster.as_ref().map(decode).transpose()?;
        let cluster =
            cluster.filter(|cluster| cluster.metadata.uid == member.origin.cluster && cluster.spec.sync_mode == PULL);
        let is_in_use = namespace.is_some_and(|namespace| !Meta::of(&namespace).is_deleting());
        if !cluster.is_some_and(|cluster| is_in_use || cluster.metadata.is_deleting()) {
            return Err(Error::Invalid(format!("Cluster {name} or namespace {space} is going, so the copies stay")));
        }
        // Last, since the namespace may be a new one that never had this Work.
        member.works.confirm(hub, &work.key(), Some(&work.resource_version)).await?;
        self.removed.insert(work.uid.clone(), ());
        Ok(())
    }

    pub(super) fn has_removed_work_of(&self, copy: &Value) -> bool {
        Stamp::on(copy).is_some_and(|stamp| self.removed.contains_key(&stamp.work))
    }
}
