//! The writes of an eviction, and the pace at which evictions begin.

use std::{cmp::Reverse, collections::BTreeSet, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, sleep, sleep_until},
};

use super::{
    Engine,
    binding::Bound,
    notices::About,
    pass::{Pass, Template},
    works::HeldBack,
};
use crate::{
    api::{
        binding::Binding,
        object::{Name, ObjectKey},
    },
    decide::{
        failover::{copies::Copies, tasks},
        schedule::Scheduling,
    },
    runtime::{error::Result, queue::Lane, shard::Shard},
};

/// How long a template that was called has to take its turn before the next is called too.
const CALL_NEXT: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Pace {
    /// Who had the last turn, and when the next is. A turn can be used again until then, since its write may fail.
    last: Mutex<Option<(ObjectKey, Instant)>>,
    waiting: Mutex<BTreeSet<(Reverse<i32>, ObjectKey)>>,
    bell: Notify,
}

impl Pace {
    fn take_turn(&self, key: &ObjectKey, priority: i32, interval: Duration) -> bool {
        let (mut last, now) = (self.last.lock(), Instant::now());
        match last.as_ref().filter(|(_, next)| now < *next) {
            None => *last = Some((key.clone(), now + interval)),
            Some((holder, _)) if holder == key => {}
            Some(_) => {
                self.waiting.lock().insert((Reverse(priority), key.clone()));
                self.bell.notify_one();
                return false;
            }
        }
        true
    }

    /// The next template to try for a turn, once one is free.
    async fn call(&self) -> ObjectKey {
        loop {
            let next = self.last.lock().as_ref().map(|(_, next)| *next);
            sleep_until(next.unwrap_or_else(Instant::now)).await;
            let first = self.waiting.lock().pop_first();
            match first {
                Some((_, key)) => return key,
                None => self.bell.notified().await,
            }
        }
    }
}

pub async fn keep_pace(engine: Arc<Engine>) {
    loop {
        engine.wakers.templates.add(engine.pace.call().await, Lane::Live);
        sleep(CALL_NEXT).await;
    }
}

impl Engine {
    /// Each replica has the part of the fleet's rate that it has of the shards.
    pub(super) fn has_turn_to_evict(&self, key: &ObjectKey, priority: i32) -> bool {
        let rate = self.settings.eviction_rate * self.ownership.owned().len().max(1) as f64 / Shard::COUNT as f64;
        self.pace.take_turn(key, priority, Duration::from_secs_f64(rate.recip()))
    }
}

impl Pass<'_> {
    /// Removes the copies that are to go before their successors come, and says whether one is still there.
    /// One in a member that is out of reach is not waited for, since it may never go.
    /// None goes unless its successors can be sent, and the second result says why they cannot.
    pub(super) async fn purge_directly(&mut self, template: &Template, bound: &Bound) -> Result<(bool, HeldBack)> {
        let (binding, spec) = (&bound.binding, &bound.binding.spec);
        if spec.clusters.is_empty() || !spec.graceful_eviction_tasks.iter().any(|task| task.is_direct()) {
            return Ok((false, HeldBack::default()));
        }
        let (mut old, needed) = (self.works(), spec.destinations());
        old.retain(|work| {
            let cluster = work.cluster();
            let mut own = spec.graceful_eviction_tasks.iter().filter(|task| task.from_cluster == cluster);
            let is_purged =
                own.any(|task| task.is_direct() && (bound.is_placed() || tasks::is_made_up_for(binding, task)));
            is_purged && !needed.contains(cluster) && !spec.suspends_dispatch_to(cluster)
        });
        let is_in_touch =
            |cluster: &str| self.engine.stores.clusters.get(&Name::global(cluster)).is_some_and(|c| !c.is_lost());
        let lingers = old.iter().any(|work| is_in_touch(work.cluster()));
        if old.iter().all(|work| work.meta.is_deleting()) {
            return Ok((lingers, HeldBack::default()));
        }
        let unready = self.render_works(template, Some(bound), needed).await?.held_back;
        let mut targets = spec.clusters.iter().map(|target| &target.name);
        let has_successor = targets.any(|name| !spec.suspends_dispatch_to(name) && self.open_cluster(name).is_some());
        if unready.is_empty() && !bound.is_held && has_successor {
            self.delete_works(old, Some(binding)).await?;
        }
        Ok((lingers, unready))
    }

    /// Ends the tasks whose old copy is no longer needed, and removes it. The Works must be up to date.
    pub(super) async fn finish_evictions(&mut self, template: &Template, bound: &mut Bound) -> Result<()> {
        if bound.binding.spec.graceful_eviction_tasks.is_empty() {
            return Ok(());
        }
        let (stores, works, mut wanted) = (&self.engine.stores, self.works(), bound.binding.clone());
        let members = stores.clusters.all();
        let (copies, now) = (Copies::new(&works, &members), self.hub.now());
        let finished = tasks::finish(&mut wanted, bound.is_placed(), &copies, now, &mut bound.alarm);
        if finished.is_empty() {
            return Ok(());
        }
        for work in works.iter().filter(|work| wanted.spec.targets(work.cluster())) {
            self.relies_on(&stores.works, &work.meta.key(), Some(&work.meta));
        }
        for task in finished.iter().filter(|task| members.iter().all(|member| member.name() != task.from_cluster)) {
            self.relies_on(&stores.clusters, &Name::global(&task.from_cluster), None);
        }
        bound.binding = self.store(template, &bound.binding, wanted).await?;
        // The cluster can be chosen again. If scheduling has failed for want of it, its copy must last until then.
        bound.alarm.set(now);
        if matches!(bound.scheduling, Scheduling::Failed { .. }) {
            return Ok(());
        }
        self.remove_surplus(&bound.binding).await
    }

    pub(super) async fn tell_of_evictions(&mut self, template: &Template, before: &Binding, after: &Binding) {
        let about = About(template, Some(after));
        for task in after.spec.graceful_eviction_tasks.iter().filter(|task| !before.spec.is_leaving(&task.from_cluster))
        {
            self.engine.metrics.evictions.of([tasks::label(&task.reason)]).inc();
            let message =
                format!("it is leaving {}: {}", task.from_cluster, task.message.as_ref().unwrap_or(&task.reason));
            self.tell(about, "EvictWorkloadFromClusterSucceed", &message).await;
        }
        for task in before.spec.graceful_eviction_tasks.iter().filter(|task| !after.spec.is_leaving(&task.from_cluster))
        {
            match (&task.from_cluster, after.spec.targets(&task.from_cluster)) {
                (name, true) => {
                    self.tell(about, "EvictionCancelled", &format!("it stays in {name}, which has recovered")).await
                }
                (name, false) => {
                    self.tell(about, "EvictWorkloadFromClusterSucceed", &format!("it has left {name}")).await
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn turns_come_one_an_interval_and_the_highest_priority_is_called_first() {
        let (pace, interval, began) = (Pace::default(), Duration::from_secs(2), Instant::now());
        let key = |name: &str| ObjectKey::new("v1", "Pod", Name::global(name));
        let asks = [("a", 0), ("b", 0), ("a", 0), ("c", 5)]
            .map(|(name, priority)| pace.take_turn(&key(name), priority, interval));
        assert_eq!(asks, [true, false, true, false]);
        for (expected, turn) in [("c", 1), ("b", 2)] {
            let called = pace.call().await;
            assert_eq!((called.name.name.as_str(), began.elapsed()), (expected, interval * turn));
            assert!(pace.take_turn(&called, 0, interval));
        }
    }
}
