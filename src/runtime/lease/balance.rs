//! Evens out the replicas' loads by swapping shards. Their counts stay even, so a leader that knows no loads undoes nothing.

use std::collections::BTreeMap;

use super::map::{Grant, Replicas};
use crate::runtime::shard::{Shard, Shards};

/// A swap has members listed anew, so it must relieve the busiest replica of this much, and of one part in this many.
const LEAST_RELIEF: u64 = 500;
const LEAST_PART: u64 = 20;

struct Share<'a> {
    replica: &'a String,
    loads: Vec<(Shard, u64)>,
    total: u64,
}

/// Plans one swap, if no other move is under way. True while either side has yet to prepare for it: were one shard to
/// move alone, the counts would be uneven and it would be moved back.
pub fn plan_swap(role: &str, grants: &mut BTreeMap<String, Grant>, replicas: &Replicas) -> bool {
    let Some(swap) = shares(role, grants, replicas).and_then(|shares| best_swap(&shares)) else { return false };
    let mut is_prepared = true;
    for (replica, shard) in swap {
        let report = replicas.get(replica).and_then(Option::as_ref);
        is_prepared &= report.and_then(|report| report.prepared.get(role)).is_some_and(|it| it.contains(shard));
        grants.entry(replica.clone()).or_default().awaits = Shards::from_iter([shard]);
    }
    !is_prepared
}

/// None unless every shard is at rest, and has been measured.
fn shares<'a>(role: &str, grants: &BTreeMap<String, Grant>, replicas: &'a Replicas) -> Option<Vec<Share<'a>>> {
    let share = |(replica, grant): (&String, &Grant)| {
        let (replica, report) = replicas.get_key_value(replica)?;
        let report = report.as_ref().filter(|it| it.is_willing(role) && (grant.awaits | grant.drains).is_empty())?;
        let load = |shard: Shard| Some((shard, u64::from(*report.loads.get(role)?.get(&shard.index())?)));
        let loads: Vec<_> = grant.serves.iter().map(load).collect::<Option<_>>()?;
        Some(Share { replica, total: loads.iter().map(|(_, load)| load).sum(), loads })
    };
    grants.iter().filter(|(_, grant)| **grant != Grant::default()).map(share).collect()
}

/// Two replicas, each with the shard that it is to get.
fn best_swap<'a>(shares: &[Share<'a>]) -> Option<[(&'a String, Shard); 2]> {
    let busiest = shares.iter().max_by_key(|share| share.total)?;
    let mut swaps = Vec::new();
    for other in shares.iter().filter(|share| share.replica != busiest.replica) {
        for ((given, heavy), (taken, light)) in
            busiest.loads.iter().flat_map(|given| other.loads.iter().map(move |taken| (given, taken)))
        {
            let busier = (busiest.total - heavy + light).max(other.total - light + heavy);
            swaps.push((busier, [(other.replica, *given), (busiest.replica, *taken)]));
        }
    }
    let (busier, swap) = swaps.into_iter().min_by_key(|(busier, _)| *busier)?;
    (busiest.total.saturating_sub(busier) >= LEAST_RELIEF.max(busiest.total / LEAST_PART)).then_some(swap)
}
