//! Keeps the watches to the shards that this replica holds or awaits, and replays a shard once it has been listed.

use std::{cmp::Reverse, collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep},
};

use super::{Engine, Lists, TEMPLATES, wakers::Wakers};
use crate::{
    api::{names::ENGINE, object::ObjectKey},
    decide::quota::owner_of,
    runtime::{
        queue::{Lane, give_back_room},
        shard::{Labelling, Shard, Shards, shard_of_name, shard_of_template},
        store::revision,
    },
};

/// One kind that cannot be listed must not keep the replica from serving all the others.
const WAIT_FOR_KINDS: Duration = Duration::from_secs(10);
/// A replica beyond the 64th gets none, and has to become ready all the same.
const WAIT_FOR_SHARDS: Duration = Duration::from_secs(30);
const RECHECK_LISTS: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct Watched {
    wanted: watch::Sender<Shards>,
    /// Those of them whose first lists have ended.
    listed: Mutex<Shards>,
    /// The templates that are due a pass when the lists that they need have ended.
    put_off: Mutex<HashMap<ObjectKey, Lane>>,
    bell: Notify,
}

impl Watched {
    pub fn subscribe(&self) -> watch::Receiver<Shards> {
        self.wanted.subscribe()
    }

    pub fn has_listed_any(&self) -> bool {
        !self.listed.lock().is_empty()
    }

    pub fn put_off(&self, template: ObjectKey, lane: Lane) {
        let mut put_off = self.put_off.lock();
        if put_off.is_empty() {
            self.bell.notify_one();
        }
        put_off.entry(template).and_modify(|known| *known = lane.min(*known)).or_insert(lane);
    }
}

pub async fn follow(engine: Arc<Engine>) {
    let Engine { ownership, shards, .. } = &*engine;
    let (mut changes, mut resyncs) = (ownership.changes(), engine.hub.resyncs());
    engine.synced(Lists::Short).await;
    engine.interpreter.synced().await;
    ownership.set_listing(true);
    ownership.offer();
    let (offered, depth) = (Instant::now(), engine.metrics.queue_depth.of([TEMPLATES]));
    let (mut is_starting, mut put_off) = (true, 0);
    let (mut gained, mut unreplayed) = (Shards::NONE, Shards::NONE);
    let (mut labelling, mut kinds_awaited_since) = (ownership.labelling(), None);
    loop {
        let (wanted, owned) = (ownership.owned_or_awaited(), ownership.owned());
        if shards.wanted.send_if_modified(|watched| std::mem::replace(watched, wanted) != wanted) {
            engine.keep_only_ours_whole(wanted);
        }
        // A replica of the first release would leave the label on a binding that comes to matter to other shards.
        engine.bindings.follow(if ownership.labelling() == Labelling::Remove { Shards::ALL } else { wanted });
        let listed = engine.note_lists(wanted, &mut kinds_awaited_since);
        ownership.prepare(listed);
        is_starting &= listed != wanted || (wanted.is_empty() && offered.elapsed() < WAIT_FOR_SHARDS);
        ownership.set_listing(is_starting);

        gained = gained | ownership.take_gained();
        if !gained.is_empty() {
            engine.replay_the_rest(gained);
        }
        let is_relabelling = std::mem::replace(&mut labelling, ownership.labelling()) != labelling;
        unreplayed = unreplayed | gained | if is_relabelling { owned } else { Shards::NONE };
        if !(unreplayed & listed).is_empty() {
            engine.replay_templates(unreplayed & listed);
        }
        (gained, unreplayed) = (Shards::NONE, (unreplayed - listed) & ownership.owned());
        let before = std::mem::replace(&mut put_off, engine.wake_put_off(wanted));
        depth.inc_by(put_off - before);
        engine.metrics.set_shards_held(ENGINE, owned.len());
        tokio::select! {
            _ = changes.changed() => {}
            // Keys that failed during an outage need not sit out their backoff.
            _ = resyncs.changed() => gained = ownership.owned(),
            () = shards.bell.notified() => {}
            () = sleep(RECHECK_LISTS), if is_starting || put_off > 0 || listed != wanted => {}
        }
    }
}

impl Engine {
    /// The shards for which the cache has every binding and every Work.
    fn with_all_works(&self) -> Shards {
        self.with_listed_bindings() & self.cache.works.listed()
    }

    /// The shards whose passes can rely on the cache now.
    pub(super) fn listed(&self) -> Shards {
        let listed = *self.shards.listed.lock();
        listed & self.with_all_works()
    }

    /// Returns the shards whose first lists have ended.
    fn note_lists(&self, wanted: Shards, kinds_awaited_since: &mut Option<Instant>) -> Shards {
        let with_works = if self.awaits_all_bindings() { Shards::NONE } else { self.with_all_works() & wanted };
        let before = *self.shards.listed.lock();
        let mut listed = (before & wanted) | (with_works & self.kinds.listed());
        if (with_works - listed).is_empty() {
            *kinds_awaited_since = None;
        } else if kinds_awaited_since.get_or_insert_with(Instant::now).elapsed() > WAIT_FOR_KINDS {
            listed = listed | with_works;
        }
        *self.shards.listed.lock() = listed;
        listed
    }

    /// Returns how many are left.
    fn wake_put_off(&self, wanted: Shards) -> i64 {
        let unlisted = if self.awaits_all_bindings() { wanted } else { wanted - self.listed() };
        let mut put_off = self.shards.put_off.lock();
        // Most of a hub may be in here while nothing has been listed.
        if wanted.is_empty() || unlisted != wanted {
            let due = put_off.extract_if(|template, _| !unlisted.contains(shard_of_template(template)));
            due.for_each(|(template, lane)| self.wakers.templates.add(template, lane));
            give_back_room(&mut put_off);
        }
        put_off.len() as i64
    }

    fn keep_only_ours_whole(&self, ours: Shards) {
        if !ours.is_empty() {
            *self.cache.kept_whole.lock() = ours;
            for store in self.kinds.stores().iter().chain(self.cache.bindings.both()) {
                store.shrink(|item| item.outline_unless_in(ours));
            }
        }
    }

    fn replay_templates(&self, shards: Shards) {
        let stores = self.kinds.stores().into_iter().chain(self.cache.bindings.both().map(Arc::clone));
        let cached: Vec<_> = stores.chain([self.cache.namespaces.clone()]).flat_map(|store| store.all()).collect();
        let works = self.cache.works.all();
        let seen = cached
            .iter()
            .map(|item| (&item.meta, &item.template, item.edges().priority))
            .chain(works.iter().map(|work| (&work.meta, &work.template, 0)));
        // A label that is wrong is for the shard that it names to remove.
        let is_ours =
            |meta, key| Shard::on(meta).into_iter().chain([shard_of_template(key)]).any(|it| shards.contains(it));
        let mut ours: Vec<_> = seen.filter(|(meta, key, _)| is_ours(*meta, *key)).collect();
        // What changed last is what the previous owner is likeliest to have left undone.
        ours.sort_by_cached_key(|(meta, _, priority)| Reverse((*priority, revision(&meta.resource_version))));
        ours.into_iter().for_each(|(_, key, _)| self.wakers.templates.add(key.clone(), Lane::Replay));
        self.replay_rollouts(shards);
        let assigned = works.iter().filter_map(|work| owner_of(&work.meta));
        assigned.for_each(|quota| self.wakers.quotas.add(quota, Lane::Replay));
    }

    /// These need no list of the shards' own.
    fn replay_the_rest(&self, shards: Shards) {
        let Wakers { policies, clusters, rebalancers, quotas, .. } = &self.wakers;
        let names = self.cache.policies.both().into_iter().flat_map(|store| store.names());
        for name in names.filter(|name| shards.contains(shard_of_name(name))) {
            policies.of(&name).add(name, Lane::Replay);
        }
        self.cache.clusters.names().into_iter().for_each(|name| clusters.add(name, Lane::Replay));
        self.rebalancers.names().into_iter().for_each(|name| rebalancers.add(name, Lane::Replay));
        self.cache.quotas.names().into_iter().for_each(|name| quotas.add(name, Lane::Replay));
        self.wake_checks();
        self.autoscalers.wake_all(Lane::Replay);
    }
}
