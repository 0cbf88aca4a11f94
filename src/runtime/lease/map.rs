//! The shard map, what replicas report, and the leader's one decision: the next map.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::runtime::shard::{Shard, Shards};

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
    /// It will never take another shard.
    pub leaving: bool,
}

impl Report {
    fn busy_in(&self, role: &str) -> Shards {
        self.busy.get(role).copied().unwrap_or_default()
    }

    pub fn has_left(&self) -> bool {
        self.leaving && self.busy.values().all(Shards::is_empty)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Grant {
    pub serves: Shards,
    /// Taken away, but not yet free: the replica has not said that it has stopped.
    pub drains: Shards,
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
    pub fn served_by(&self, role: &str, replica: &str) -> Shards {
        self.grants.get(role).and_then(|grants| grants.get(replica)).map_or(Shards::NONE, |grant| grant.serves)
    }

    pub fn owner(&self, role: &str, shard: Shard) -> Option<&str> {
        self.grants.get(role)?.iter().find(|(_, grant)| grant.serves.contains(shard)).map(|(replica, _)| &**replica)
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
            share_evenly(role, grants, replicas);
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
                *grant = Grant { serves: Shards::NONE, drains: (grant.serves | grant.drains) & report.busy_in(role) };
            } else if report.obeys == self.version {
                grant.drains = grant.drains & report.busy_in(role);
            }
        }
    }
}

fn share_evenly(role: &str, grants: &mut BTreeMap<String, Grant>, replicas: &Replicas) {
    let is_willing = |report: &Report| !report.leaving && report.roles.contains(role);
    let mut willing: Vec<&String> =
        replicas.iter().filter(|(_, report)| report.as_ref().is_some_and(is_willing)).map(|(name, _)| name).collect();
    // Those that have most get the odd shards, so that no shard moves for the sake of rounding.
    willing.sort_by_key(|replica| std::cmp::Reverse(grants.get(*replica).map_or(0, |grant| grant.serves.len())));
    let elsewhere: usize = grants.iter().filter(|(name, _)| !willing.contains(name)).map(|(_, g)| g.serves.len()).sum();
    let total = Shard::COUNT.saturating_sub(elsewhere);
    let mut free = grants.values().fold(Shards::ALL, |free, grant| free - grant.serves - grant.drains);
    for (rank, replica) in willing.iter().enumerate() {
        let share = total / willing.len() + usize::from(rank < total % willing.len());
        let grant = grants.entry((*replica).clone()).or_default();
        let surplus: Shards = grant.serves.iter().skip(share).collect();
        let taken: Shards = free.iter().take(share.saturating_sub(grant.serves.len())).collect();
        *grant = Grant { serves: (grant.serves - surplus) | taken, drains: grant.drains | surplus };
        free = free - taken;
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn obedient(map: &ShardMap, names: &[String]) -> Replicas {
        let report = |name: &str| Report {
            roles: ["r".into()].into(),
            obeys: map.version.clone(),
            busy: [("r".into(), map.served_by("r", name))].into(),
            leaving: false,
        };
        names.iter().map(|name| (name.clone(), Some(report(name)))).collect()
    }

    fn converge(mut map: ShardMap, names: &[String]) -> ShardMap {
        for _ in 0..4 {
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
                let (before, after) = (map.owner("r", shard), next.owner("r", shard));
                assert!(after.is_some());
                assert!(before == after || [before, after].contains(&Some(&changed)));
            }
            let even = Shard::COUNT / names.len()..=Shard::COUNT.div_ceil(names.len());
            assert!(names.iter().all(|name| even.contains(&next.served_by("r", name).len())));
            map = next;
        }
    }

    #[test]
    fn a_shard_is_not_granted_again_until_its_owner_has_seen_the_map_and_drained() {
        let names = ["a".to_owned(), "b".to_owned()];
        let alone = converge(ShardMap::default(), &names[..1]);
        let unaware = obedient(&alone, &names);
        let draining = alone.next(&unaware).unwrap();
        assert_eq!(draining.next(&unaware), None);
        let mut writing = obedient(&draining, &names);
        writing.get_mut("a").unwrap().as_mut().unwrap().busy.insert("r".into(), Shards::ALL);
        assert_eq!(draining.next(&writing), None);
        assert_eq!(draining.next(&obedient(&draining, &names)).unwrap().served_by("r", "b").len(), 32);
    }

    #[test]
    fn maps_and_reports_are_a_stored_format() {
        let version = json!({"lineage": "x", "epoch": 7});
        let map = json!({"version": version, "settled": true, "grants": {"applier": {"a": {"serves": [0, 63], "drains": [5]}}}});
        let report = json!({"roles": ["applier"], "obeys": version, "busy": {"applier": [0, 63]}, "leaving": false});
        assert_eq!(json!(ShardMap::deserialize(&map).unwrap()), map);
        assert_eq!(json!(Report::deserialize(&report).unwrap()), report);
    }
}
