//! Which shards this replica holds, and the fence that every write must pass.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::Instant,
};

pub use crate::api::shard::{Labelling, Shard, Shards, shard_of_name, shard_of_template};

/// By the shard's number, how much work it is. A shard that is left out has not been measured.
pub type ShardLoads = BTreeMap<usize, u32>;

struct State {
    owned: Shards,
    /// On their way to us, and those for which the role has said that it is ready.
    awaited: Shards,
    prepared: Shards,
    /// Counts acquisitions, so that a pass which began before a handover cannot write after the shard comes back.
    tenures: [u64; Shard::COUNT],
    writes: [u32; Shard::COUNT],
    valid_until: Option<Instant>,
    /// Acquired, and not yet replayed.
    gained: Shards,
    offered: bool,
    is_listing: bool,
    labelling: Labelling,
    loads: ShardLoads,
}

/// One role's shards in this process. The Lease keeper changes it, and the role follows it.
pub struct Ownership {
    state: Mutex<State>,
    changes: watch::Sender<()>,
    /// Tells the Lease keeper that it has something new to report.
    news: Arc<Notify>,
}

impl Ownership {
    pub fn new(news: Arc<Notify>) -> Arc<Self> {
        let (tenures, writes, none) = ([0; Shard::COUNT], [0; Shard::COUNT], Shards::NONE);
        let state = State {
            owned: none,
            awaited: none,
            prepared: none,
            tenures,
            writes,
            valid_until: None,
            gained: none,
            offered: false,
            is_listing: false,
            labelling: Labelling::Leave,
            loads: ShardLoads::new(),
        };
        Arc::new(Self { state: Mutex::new(state), changes: watch::Sender::new(()), news })
    }

    /// Says that the role can take shards.
    pub fn offer(&self) {
        self.state.lock().offered = true;
        self.news.notify_one();
    }

    pub fn is_offered(&self) -> bool {
        self.state.lock().offered
    }

    /// A role that lists only what its shards need has to take them before its first lists can end.
    pub fn set_listing(&self, is_listing: bool) {
        self.state.lock().is_listing = is_listing;
    }

    pub fn is_ready(&self) -> bool {
        let state = self.state.lock();
        state.offered && !state.is_listing && state.is_valid()
    }

    pub fn labelling(&self) -> Labelling {
        self.state.lock().labelling
    }

    pub fn set_labelling(&self, labelling: Labelling) {
        if std::mem::replace(&mut self.state.lock().labelling, labelling) != labelling {
            self.changes.send_replace(());
        }
    }

    pub fn loads(&self) -> ShardLoads {
        self.state.lock().loads.clone()
    }

    pub fn set_loads(&self, loads: ShardLoads) {
        self.state.lock().loads = loads;
    }

    pub fn owned(&self) -> Shards {
        self.state.lock().owned
    }

    /// The shards held, and those released that still have a write in flight.
    pub fn busy(&self) -> Shards {
        let state = self.state.lock();
        state.owned | Shards::ALL.iter().filter(|shard| state.writes[shard.index()] > 0).collect()
    }

    /// The shards held and those on their way, read at one moment.
    pub fn owned_or_awaited(&self) -> Shards {
        let state = self.state.lock();
        state.owned | state.awaited
    }

    pub fn awaited(&self) -> Shards {
        self.state.lock().awaited
    }

    /// Says which shards the role could serve at once.
    pub fn prepare(&self, shards: Shards) {
        if std::mem::replace(&mut self.state.lock().prepared, shards) != shards {
            self.news.notify_one();
        }
    }

    pub fn prepared(&self) -> Shards {
        let state = self.state.lock();
        state.awaited & state.prepared
    }

    pub fn hold(&self, shards: Shards, awaited: Shards) {
        let mut state = self.state.lock();
        if (state.owned, state.awaited) != (shards, awaited) {
            state.awaited = awaited;
            let gained = shards - state.owned;
            gained.iter().for_each(|shard| state.tenures[shard.index()] += 1);
            (state.owned, state.gained) = (shards, (state.gained | gained) & shards);
            self.changes.send_replace(());
        }
    }

    pub fn extend(&self, until: Instant) {
        self.state.lock().valid_until = Some(until);
    }

    pub fn is_valid(&self) -> bool {
        self.state.lock().is_valid()
    }

    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    /// The shards acquired since the last call.
    pub fn take_gained(&self) -> Shards {
        std::mem::take(&mut self.state.lock().gained)
    }

    /// None unless the shard is held.
    pub fn fence(self: &Arc<Self>, shard: Shard) -> Option<Fence> {
        self.present_or_next_fence(shard).filter(Fence::is_current)
    }

    /// For a shard that is awaited, the fence opens when it arrives.
    pub fn present_or_next_fence(self: &Arc<Self>, shard: Shard) -> Option<Fence> {
        let state = self.state.lock();
        let tenure = state.tenures[shard.index()] + u64::from(!state.owned.contains(shard));
        (state.owned | state.awaited).contains(shard).then(|| Fence { ownership: self.clone(), shard, tenure })
    }
}

impl State {
    /// Reads the clock each time, so that a stalled renewal cannot leave a stale yes behind.
    fn is_valid(&self) -> bool {
        self.valid_until.is_some_and(|until| Instant::now() < until)
    }
}

/// The right to write for one shard, during one tenure.
#[derive(Clone)]
pub struct Fence {
    ownership: Arc<Ownership>,
    shard: Shard,
    tenure: u64,
}

impl Fence {
    fn is_current_in(&self, state: &State) -> bool {
        state.owned.contains(self.shard) && state.tenures[self.shard.index()] == self.tenure
    }

    /// False once the shard has been released, even if it came back.
    pub fn is_current(&self) -> bool {
        self.is_current_in(&self.ownership.state.lock())
    }

    pub fn is_same_tenure(&self, other: &Self) -> bool {
        (self.shard, self.tenure) == (other.shard, other.tenure)
    }

    pub async fn opened(&self) {
        let mut changes = self.ownership.changes();
        while !self.is_current() && changes.changed().await.is_ok() {}
    }

    /// Admits one write. The shard has not drained until the permit is dropped.
    pub fn permit(&self) -> Option<Permit> {
        let mut state = self.ownership.state.lock();
        (self.is_current_in(&state) && state.is_valid()).then(|| {
            state.writes[self.shard.index()] += 1;
            Permit(self.clone())
        })
    }
}

pub struct Permit(Fence);

impl Drop for Permit {
    fn drop(&mut self) {
        let Fence { ownership, shard, .. } = &self.0;
        let mut state = ownership.state.lock();
        state.writes[shard.index()] -= 1;
        if state.writes[shard.index()] == 0 && !state.owned.contains(*shard) {
            ownership.news.notify_one();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_fence_closes_with_the_lease_and_for_good_with_the_tenure() {
        let (ownership, shard) = (Ownership::new(Arc::default()), Shard::of("a"));
        ownership.extend(Instant::now() + Duration::from_secs(8));
        ownership.hold(Shards::NONE, Shards::ALL);
        let fence = ownership.present_or_next_fence(shard).unwrap();
        assert!(ownership.fence(shard).is_none() && fence.permit().is_none());
        ownership.hold(Shards::ALL, Shards::NONE);
        assert!(fence.permit().is_some());
        tokio::time::advance(Duration::from_secs(8)).await;
        assert!(fence.permit().is_none());

        ownership.extend(Instant::now() + Duration::from_secs(8));
        let permit = fence.permit().unwrap();
        ownership.hold(Shards::NONE, Shards::NONE);
        assert_eq!(ownership.busy(), Shards::from_iter([shard]));
        drop(permit);
        assert_eq!(ownership.busy(), Shards::NONE);
        ownership.hold(Shards::ALL, Shards::NONE);
        assert!(fence.permit().is_none());
    }
}
