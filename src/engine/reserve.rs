//! Takes a share of something that templates in other shards want too, by a compare-and-swap on the hub.

use tokio::sync::{Mutex, MutexGuard};

use super::pass::Pass;
use crate::{
    api::{binding::Binding, json::fingerprint, quantity::quantities},
    decide::{
        capacity::usage,
        quota::{self, Room},
        reservation::{Reservation, Reservations},
    },
    runtime::error::{Error, Result},
};

/// Lets a replica's passes in one namespace go one by one, where all but one would lose the swap.
#[derive(Default)]
pub struct Turns([Mutex<()>; 32]);

impl Turns {
    pub async fn take(&self, namespace: &str) -> MutexGuard<'_, ()> {
        self.0[fingerprint(&namespace) as usize % self.0.len()].lock().await
    }
}

impl Pass<'_> {
    /// Reserves what `after` uses beyond `before` in each of the namespace's quotas, or says which has no room.
    pub(super) async fn reserve_quota(&mut self, before: &Binding, after: &Binding) -> Result<Option<String>> {
        let (store, name) = (&self.engine.stores.quotas, after.metadata.key());
        if !name.is_namespaced() || store.within(&name.namespace).is_empty() {
            return Ok(None);
        }
        let (used, wanted) = (usage(&before.spec), usage(&after.spec));
        if used == wanted {
            return Ok(None);
        }
        let (_turn, mut needed) = (self.engine.turns.take(&name.namespace).await, Vec::new());
        for quota in store.within(&name.namespace) {
            match quota::room(&quota, &name.name, &used, &wanted) {
                Room::Unlimited => {}
                Room::Enough(amounts) => needed.push((quota, amounts)),
                Room::Unsettled => return Err(Error::Stale),
                Room::Exceeded(why) => return Ok(Some(why)),
            }
        }
        for (quota, amounts) in needed {
            let (meta, mut reservations) = (&quota.metadata, Reservations::on(&quota.metadata));
            let reservation =
                Reservation { amounts: quantities(&amounts), ..Reservation::before(&after.metadata, self.hub.now()) };
            reservations.pending.insert(name.name.clone(), reservation);
            store.set_metadata(&self.hub, meta, &reservations.noted_on(meta)).await?;
        }
        Ok(None)
    }
}
