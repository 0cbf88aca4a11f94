//! Copies without a Work. A stalled replica's create can land after the Work, and its copy, were removed.
//! And a hub that is restored from a backup has lost the Works that were made since.

use std::{collections::HashSet, sync::Arc, time::Duration};

use tokio::time::{Instant, sleep};

use super::{
    member::{Member, managed},
    remover::Fate,
    searchable::Searchable,
};
use crate::{
    api::object::Name,
    decide::copy,
    pass::brake,
    runtime::{error::Result, workers::Revisit},
};

const FIRST_SEARCH: Duration = Duration::from_secs(20);
const SEARCH_PERIOD: Duration = Duration::from_secs(600);
const RECHECK_SYNC: Duration = Duration::from_secs(1);

const RECHECK_BRAKE: Duration = Duration::from_secs(6);

/// The copies without a Work whose removal the deletion brake holds.
#[derive(Default)]
pub struct Held {
    /// The Works that they name.
    pub works: HashSet<Name>,
    /// When the brake last said no. One answer serves for them all.
    refused_at: Option<Instant>,
}

/// Removes the copies that this Cluster's applier wrote for a Work which, by a live read, no longer exists.
pub async fn remove(member: &Member, work: &Name) -> Result<Revisit> {
    let others_held = {
        let held = member.held_strays.lock();
        if held.works.contains(work) && held.refused_at.is_some_and(|at| at.elapsed() < RECHECK_BRAKE / 2) {
            return Ok(Some(RECHECK_BRAKE));
        }
        // It stays among the held while it is checked again: a Work that returns meanwhile must still end the hold.
        held.works.len() - usize::from(held.works.contains(work))
    };
    let stores: Vec<_> = member.copies.iter().map(|entry| entry.value().clone()).collect();
    for store in stores {
        for copy in store.find(&work.name) {
            if !member.works.is_synced() {
                return Ok(Some(RECHECK_SYNC));
            }
            let copy = copy.body.unpack();
            let agent = member.context.settings.agent.as_ref();
            if copy::is_from(&copy, &member.origin) && agent.is_none_or(|agent| agent.has_removed_work_of(&copy)) {
                let (client, catalog) = member.reach().await?;
                match member.writer(client, &catalog, &store).remove_stray(&copy, work, others_held).await? {
                    Fate::Done => {}
                    Fate::Released => member.watch_released(client, &store.resource),
                    Fate::Pending => {
                        let mut held = member.held_strays.lock();
                        held.works.insert(work.clone());
                        held.refused_at = Some(Instant::now());
                        return Ok(Some(RECHECK_BRAKE));
                    }
                }
            }
        }
    }
    member.held_strays.lock().works.remove(work);
    Ok(None)
}

/// A Work whose copy was held is back. Once all are, the hold no longer counts this member.
pub async fn note_return_of(member: &Member, work: &Name) {
    let was_last = {
        let mut held = member.held_strays.lock();
        held.works.remove(work) && held.works.is_empty()
    };
    // If this fails, the count expires by itself.
    let forget = async || brake::edit(&member.context.hub, |ledger| ledger.forget_strays(&member.name)).await;
    if was_last && forget().await.is_err() {
        let _ = forget().await;
    }
}

/// Starts a watch on any kind that has managed objects and no Work to lead to them.
pub async fn search(member: Arc<Member>) {
    sleep(FIRST_SEARCH.mul_f64(0.5 + fastrand::f64())).await;
    let mut searchable = Searchable::default();
    loop {
        if let Ok((client, catalog)) = member.reach().await
            && let Ok(kinds) = searchable.kinds(client, &catalog).await
        {
            member.search_released(client, &kinds).await;
            for resource in kinds {
                let is_watched =
                    member.copies.iter().any(|w| w.key().kind == resource.kind && w.key().group() == resource.group());
                if is_watched {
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
