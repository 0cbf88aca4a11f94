//! Clears away the Works of a cluster that is leaving the fleet, apart from those that a template's pass removes.

use std::sync::Arc;

use super::{Host, Pass};
use crate::{
    api::{marks::WORK_FINALIZER, object::Meta, resource::CLUSTERS},
    decide::{
        aggregate::WorkSummary,
        schedule::fleet::ClusterInfo,
        step::{
            batch::{Batch, Level, Removal, Write},
            facts::Facts,
        },
        unjoin::{self, Departure},
    },
    runtime::{
        error::{Error, Result},
        events::Event,
    },
};

/// Returns how many Works were `remaining`, of all shards. `has_stalled` is told that number, and says if it has stood for too long.
/// It is told None while the member has nothing to do, as when the deletion brake or a move holds all that is left.
pub async fn remove_works(
    host: &dyn Host,
    cluster: &Arc<ClusterInfo>,
    remaining: Vec<Arc<WorkSummary>>,
    has_stalled: impl FnOnce(Option<usize>) -> bool,
) -> Result<usize> {
    let (cache, hub, meta) = (host.cache(), host.hub(), &cluster.metadata);
    // If our watch lags, these may be the Works of a member that has joined again since.
    if cache.clusters.fetch(hub, &meta.key()).await?.is_none_or(|live| live["metadata"]["uid"] != meta.uid) {
        return Err(Error::Stale);
    }
    let has_stalled = has_stalled(unjoin::is_awaited(&remaining, cluster.is_ready()).then_some(remaining.len()));
    for work in &remaining {
        match unjoin::of(work, cluster.is_ready(), has_stalled) {
            Departure::Wait => {}
            Departure::Delete => delete(host, cluster, work).await?,
            Departure::Abandon => {
                let message = "the member did not respond in time, so the copies that it still has are left there";
                host.record(Level::Warning, Event::warning(&CLUSTERS, meta, "CopiesAbandoned", message)).await;
                // Without its finalizer, the Work's deletion is no order to the member.
                let bare = work.meta.clone().without_finalizer(WORK_FINALIZER);
                let reply = cache.works.set_metadata(hub, &work.meta, &bare).await?;
                if !work.meta.is_deleting() {
                    cache.works.delete(hub, &reply.as_ref().map_or(bare, Meta::of)).await?;
                }
            }
        }
    }
    Ok(remaining.len())
}

async fn delete(host: &dyn Host, cluster: &Arc<ClusterInfo>, work: &Arc<WorkSummary>) -> Result<()> {
    let facts = Facts { key: work.template.clone(), members: vec![cluster.clone()], ..Facts::default() };
    let write =
        Write::DeleteWork { work: work.clone(), reason: Removal::ClusterLeft, preserve: false, with_data: false };
    Pass::of(host, facts).execute(Batch { writes: vec![write], ..Batch::default() }, None).await
}
