//! Copies without a Work. A stalled replica's create can land after the Work, and its copy, were removed.

use std::{sync::Arc, time::Duration};

use tokio::time::sleep;

use super::member::{Member, managed};
use crate::{
    api::object::Name,
    decide::copy,
    runtime::{error::Result, workers::Revisit},
};

const FIRST_SEARCH: Duration = Duration::from_secs(20);
const SEARCH_PERIOD: Duration = Duration::from_secs(600);
const RECHECK_SYNC: Duration = Duration::from_secs(1);

/// Removes the copies that this Cluster's applier wrote for a Work which, by a live read, no longer exists.
pub async fn remove(member: &Member, work: &Name) -> Result<Revisit> {
    let stores: Vec<_> = member.copies.iter().map(|entry| entry.value().clone()).collect();
    for store in stores {
        for copy in store.find(&work.name) {
            if !member.works.is_synced() {
                return Ok(Some(RECHECK_SYNC));
            }
            let copy = copy.body.unpack();
            let agent = member.context.settings.agent.as_ref();
            if copy::is_from(&copy, &member.origin) && agent.is_none_or(|agent| agent.has_removed_work_of(&copy)) {
                let (client, _) = member.reach().await?;
                member.writer(client, &store).remove_stray(&copy, work).await?;
            }
        }
    }
    Ok(None)
}

/// Starts a watch on any kind that has managed objects and no Work to lead to them.
pub async fn search(member: Arc<Member>) {
    sleep(FIRST_SEARCH.mul_f64(0.5 + fastrand::f64())).await;
    loop {
        if let Ok((client, catalog)) = member.reach().await {
            for served in catalog.versions.values().flatten().filter(|served| served.watchable) {
                let resource = &served.resource;
                let is_watched =
                    member.copies.iter().any(|w| w.key().kind == resource.kind && w.key().group() == resource.group());
                if is_watched || resource.kind == "Event" {
                    continue;
                }
                let found = client.list(&managed(resource).metadata_only()).await.unwrap_or_default();
                if found.iter().any(|copy| copy::is_from(copy, &member.origin)) {
                    member.copies_of(client, resource);
                }
            }
        }
        sleep(SEARCH_PERIOD).await;
    }
}
