//! The shard map, what replicas report, and the leader's one decision: the next map.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use serde::{Deserialize, Serialize};

use super::balance;
use crate::runtime::shard::{Labelling, ShardLoads, Shards};

/// Tells one map from every other, even after the leader Lease was deleted and made again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct MapVersion {
    pub lineage: String,
    pub epoch: u64,
}

/// What a replica says on its own Lease.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    /// The roles that it is ready to play.
    pub roles: BTreeSet<String>,
    /// The map that it obeys.
    pub obeys: MapVersion,
    /// By role, the shards for which it may still write.
    pub busy: BTreeMap<String, Shards>,
    /// By role, the shards that it awaits and could serve at once.
    pub prepared: BTreeMap<String, Shards>,
    /// By role, for the roles whose shards differ in how much work they are.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub loads: BTreeMap<String, ShardLoads>,
    /// It knows the shard label, and was not told to do without.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub takes_shard_labels: bool,
    /// It will never take another shard.
    pub leaving: bool,
    /// Not stored: the leader has missed some renewals, so others should prepare in case it is dead.
    #[serde(skip)]
    pub is_suspect: bool,
}

impl Report {
    fn busy_in(&self, role: &str) -> Shards {
        self.busy.get(role).copied().unwrap_or_default()
    }

    pub fn is_willing(&self, role: &str) -> bool {
        !self.leaving && !self.is_suspect && self.roles.contains(role)
    }

    pub fn has_left(&self) -> bool {
        self.leaving && self.busy.values().all(Shards::is_empty)
    }
}

/// One replica that does not take the shard label is enough to have it removed. None while a peer has no report.
pub fn labelling<'a>(takes_it: bool, peers: impl Iterator<Item = Option<&'a Report>>) -> Option<Labelling> {
    let answers: Vec<_> = peers.map(|peer| Some(peer?.takes_shard_labels)).chain([Some(takes_it)]).collect();
    match answers.contains(&Some(false)) {
        true => Some(Labelling::Remove),
        false => (!answers.contains(&None)).then_some(Labelling::Add),
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Grant {
    pub serves: Shards,
    /// Taken away, but not yet free: the replica has not said that it has stopped.
    pub drains: Shards,
    /// On their way to it. Their owner goes on serving them until this replica has prepared.
    pub awaits: Shards,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ShardMap {
    pub version: MapVersion,
    /// A new lineage grants nothing until every replica has let go of what an earlier one gave it.
    pub settled: bool,
    /// By role, then by replica.
    pub grants: BTreeMap<String, BTreeMap<String, Grant>>,
}

/// Every replica that may still be alive. None stands for one whose report cannot be read.
pub type Replicas = BTreeMap<String, Option<Report>>;

impl ShardMap {
    pub fn grant(&self, role: &str, replica: &str) -> Grant {
        self.grants.get(role).and_then(|grants| grants.get(replica)).copied().unwrap_or_default()
    }

    pub fn served_by(&self, role: &str, replica: &str) -> Shards {
        self.grant(role, replica).serves
    }

    pub fn grantees(&self) -> impl Iterator<Item = &String> {
        self.grants.values().flat_map(BTreeMap::keys)
    }

    /// One step towards an even share, moving as few shards as it can. None if there is nothing to do yet.
    pub fn next(&self, replicas: &Replicas) -> Option<Self> {
        let has_let_go = |report: &Report| report.obeys == self.version && report.busy.values().all(Shards::is_empty);
        if !self.settled && !replicas.values().all(|report| report.as_ref().is_some_and(has_let_go)) {
            return None;
        }
        let mut next = Self { settled: true, ..self.clone() };
        for role in replicas.values().flatten().flat_map(|report| &report.roles) {
            next.grants.entry(role.clone()).or_default();
        }
        for (role, grants) in &mut next.grants {
            self.collect_released(role, grants, replicas);
            plan_even_shares(role, grants, replicas);
            let awaits_a_swap = balance::plan_swap(role, grants, replicas);
            if !awaits_a_swap {
                advance_moves(role, grants, replicas);
            }
            grants.retain(|_, grant| *grant != Grant::default());
        }
        (next != *self).then(|| {
            next.version.epoch = next.version.epoch.wrapping_add(1);
            next
        })
    }

    fn collect_released(&self, role: &str, grants: &mut BTreeMap<String, Grant>, replicas: &Replicas) {
        grants.retain(|replica, _| replicas.contains_key(replica));
        for (replica, grant) in grants {
            let Some(Some(report)) = replicas.get(replica) else { continue };
            if report.leaving {
                *grant = Grant { drains: (grant.serves | grant.drains) & report.busy_in(role), ..Grant::default() };
            } else if report.obeys == self.version {
                grant.drains = grant.drains & report.busy_in(role);
            }
        }
    }
}

fn first(count: usize, shards: Shards) -> Shards {
    shards.iter().take(count).collect()
}

/// Works out afresh which shards each replica awaits, keeping to the last plan where it still fits.
fn plan_even_shares(role: &str, grants: &mut BTreeMap<String, Grant>, replicas: &Replicas) {
    let before = grants.clone();
    let grant_of = |replica: &String| before.get(replica).copied().unwrap_or_default();
    let is_willing = |report: &Option<Report>| report.as_ref().is_some_and(|report| report.is_willing(role));
    let mut willing: Vec<&String> =
        replicas.iter().filter(|(_, report)| is_willing(report)).map(|(name, _)| name).collect();
    // Those that have most get the odd shards, so that no shard moves for the sake of rounding.
    let served = before.values().fold(Shards::NONE, |served, grant| served | grant.serves);
    willing.sort_by_key(|replica| {
        let Grant { serves, awaits, .. } = grant_of(replica);
        Reverse((serves | (awaits - served)).len())
    });
    let unheard = replicas.iter().filter(|(_, report)| report.is_none()).map(|(name, _)| grant_of(name).serves);
    let mut spare = unheard.fold(Shards::ALL, |spare, serves| spare - serves);
    let total = spare.len();

    grants.values_mut().for_each(|grant| grant.awaits = Shards::NONE);
    let mut needs = Vec::new();
    for (rank, replica) in willing.iter().enumerate() {
        let share = total / willing.len() + usize::from(rank < total % willing.len());
        let kept = first(share, grant_of(replica).serves);
        spare = spare - kept;
        needs.push((*replica, share - kept.len()));
    }
    for only_as_planned in [true, false] {
        for (replica, need) in &needs {
            let awaits = &mut grants.entry((*replica).clone()).or_default().awaits;
            let taken =
                first(need - awaits.len(), if only_as_planned { spare & grant_of(replica).awaits } else { spare });
            (*awaits, spare) = (*awaits | taken, spare - taken);
        }
    }
}

/// Hands over what is free, and takes from its owner what the next one has prepared for.
fn advance_moves(role: &str, grants: &mut BTreeMap<String, Grant>, replicas: &Replicas) {
    let free = grants.values().fold(Shards::ALL, |free, grant| free - grant.serves - grant.drains);
    let prepared_by = |replica: &String| replicas.get(replica)?.as_ref()?.prepared.get(role).copied();
    let due = grants
        .iter()
        .fold(Shards::NONE, |due, (replica, grant)| due | (grant.awaits & prepared_by(replica).unwrap_or_default()));
    for (replica, grant) in grants {
        // Suspicion alone moves nothing, or a slow hub would make shards flap.
        let is_suspect = replicas.get(replica).and_then(Option::as_ref).is_some_and(|report| report.is_suspect);
        let (arrived, taken) = (grant.awaits & free, if is_suspect { Shards::NONE } else { grant.serves & due });
        *grant = Grant {
            serves: (grant.serves - taken) | arrived,
            drains: grant.drains | taken,
            awaits: grant.awaits - arrived,
        };
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::runtime::shard::Shard;

    fn owner(map: &ShardMap, shard: Shard) -> Option<&str> {
        map.grants.get("r")?.iter().find(|(_, grant)| grant.serves.contains(shard)).map(|(replica, _)| &**replica)
    }

    fn obedient(map: &ShardMap, names: &[String]) -> Replicas {
        let report = |name: &str| Report {
            roles: ["r".into()].into(),
            obeys: map.version.clone(),
            busy: [("r".into(), map.served_by("r", name))].into(),
            prepared: [("r".into(), map.grant("r", name).awaits)].into(),
            ..Report::default()
        };
        names.iter().map(|name| (name.clone(), Some(report(name)))).collect()
    }

    fn converge(mut map: ShardMap, names: &[String]) -> ShardMap {
        for _ in 0..5 {
            map = map.next(&obedient(&map, names)).unwrap_or(map);
        }
        assert_eq!(map.next(&obedient(&map, names)), None);
        map
    }

    #[test]
    fn a_join_or_a_leave_moves_only_the_shards_that_it_must() {
        let mut random = fastrand::Rng::with_seed(3);
        let (mut map, mut names) = (ShardMap::default(), Vec::new());
        for _ in 0..500 {
            let joins = names.len() < 2 || (names.len() < 70 && random.u8(..5) < 3);
            let changed =
                if joins { random.u64(..).to_string() } else { names.swap_remove(random.usize(..names.len())) };
            names.extend(joins.then(|| changed.clone()));
            let next = converge(map.clone(), &names);
            for shard in Shards::ALL.iter() {
                let (before, after) = (owner(&map, shard), owner(&next, shard));
                assert!(after.is_some());
                assert!(before == after || [before, after].contains(&Some(&changed)));
            }
            let even = Shard::COUNT / names.len()..=Shard::COUNT.div_ceil(names.len());
            assert!(names.iter().all(|name| even.contains(&next.served_by("r", name).len())));
            map = next;
        }
    }

    #[test]
    fn a_shard_moves_only_once_the_next_owner_has_prepared_and_the_last_has_seen_the_map_and_drained() {
        let names = ["a".to_owned(), "b".to_owned()];
        let alone = converge(ShardMap::default(), &names[..1]);
        let planned = alone.next(&obedient(&alone, &names)).unwrap();
        assert_eq!(planned.served_by("r", "a"), Shards::ALL);
        assert_eq!(planned.next(&obedient(&alone, &names)), None);
        let unaware = obedient(&planned, &names);
        let draining = planned.next(&unaware).unwrap();
        assert_eq!(draining.next(&unaware), None);
        let mut writing = obedient(&draining, &names);
        writing.get_mut("a").unwrap().as_mut().unwrap().busy.insert("r".into(), Shards::ALL);
        assert_eq!(draining.next(&writing), None);
        assert_eq!(draining.next(&obedient(&draining, &names)).unwrap().served_by("r", "b").len(), 32);
    }

    #[test]
    fn others_prepare_for_a_suspects_shards_and_it_keeps_them_all_if_it_comes_back() {
        let names = ["a", "b", "c"].map(String::from);
        let before = converge(ShardMap::default(), &names);
        let mut map = before.clone();
        for _ in 0..3 {
            let mut replicas = obedient(&map, &names);
            replicas.get_mut("a").unwrap().as_mut().unwrap().is_suspect = true;
            map = map.next(&replicas).unwrap_or(map);
        }
        assert_eq!(map.grant("r", "b").awaits | map.grant("r", "c").awaits, map.served_by("r", "a"));
        assert_eq!(converge(map, &names).grants, before.grants);
    }

    #[test]
    fn swaps_even_out_the_load_and_come_to_an_end() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let names: Vec<_> = (0..random.usize(2..7)).map(|_| random.u64(..).to_string()).collect();
            let mut map = converge(ShardMap::default(), &names);
            // As many large clusters as replicas, all on one of them, and a few small ones anywhere.
            let large: Shards = map.served_by("r", &names[0]).iter().take(names.len()).collect();
            let load = |shard: Shard| if large.contains(shard) { 5000 } else { random.u32(..20) };
            let loads: Vec<_> = Shards::ALL.iter().map(load).collect();
            let step = |map: &ShardMap| {
                let mut replicas = obedient(map, &names);
                for (name, report) in replicas.iter_mut() {
                    let own = map.served_by("r", name).iter().map(|shard| (shard.index(), loads[shard.index()]));
                    report.as_mut().unwrap().loads.insert("r".into(), own.collect());
                }
                map.next(&replicas)
            };
            for _ in 0..4 * names.len() {
                map = step(&map).unwrap_or(map);
            }
            assert_eq!(step(&map), None, "seed {seed}");
            assert!(names.iter().all(|name| (map.served_by("r", name) & large).len() == 1), "seed {seed}");
            // A leader that knows nothing of loads leaves it so.
            assert_eq!(map.next(&obedient(&map, &names)), None, "seed {seed}");
        }
    }

    #[test]
    fn shard_labels_are_added_only_if_every_replica_takes_them() {
        let (new, old) = (Report { takes_shard_labels: true, ..Report::default() }, Report::default());
        for (takes_them, peers, expected) in [
            (true, vec![], Some(Labelling::Add)),
            (true, vec![Some(&new)], Some(Labelling::Add)),
            (false, vec![Some(&new)], Some(Labelling::Remove)),
            (true, vec![Some(&new), Some(&old)], Some(Labelling::Remove)),
            (true, vec![None, Some(&old)], Some(Labelling::Remove)),
            (true, vec![None, Some(&new)], None),
        ] {
            assert_eq!(labelling(takes_them, peers.iter().copied()), expected, "{peers:?}");
        }
    }

    #[test]
    fn maps_and_reports_are_a_stored_format() {
        let version = json!({"lineage": "x", "epoch": 7});
        let map = json!({"version": version, "settled": true, "grants": {"applier": {"a": {"serves": [0, 63], "drains": [5], "awaits": [9]}}}});
        let report = json!({"roles": ["applier"], "obeys": version, "busy": {"applier": [0, 63]}, "prepared": {"applier": [9]}, "leaving": false});
        assert_eq!(json!(ShardMap::deserialize(&map).unwrap()), map);
        assert_eq!(json!(Report::deserialize(&report).unwrap()), report);
        let mut fuller = report;
        (fuller["loads"], fuller["takes_shard_labels"]) = (json!({"applier": {"0": 12, "63": 0}}), json!(true));
        assert_eq!(json!(serde_json::from_str::<Report>(&fuller.to_string()).unwrap()), fuller);
    }
}
