//! Shares out a count by the Sainte-Laguë (Webster) method, which is how Karmada rounds.

use std::{cmp::Ordering, collections::BinaryHeap};

use crate::api::names::fnv1a;

/// A cluster's bid for the next replica: its weight over twice its replicas plus one.
#[derive(PartialEq, Eq)]
struct Bid {
    weight: i128,
    assigned: i128,
    precedence: usize,
    index: usize,
}

impl Ord for Bid {
    fn cmp(&self, other: &Self) -> Ordering {
        let by_quotient = (self.weight * (2 * other.assigned + 1)).cmp(&(other.weight * (2 * self.assigned + 1)));
        by_quotient.then(other.assigned.cmp(&self.assigned)).then(self.precedence.cmp(&other.precedence))
    }
}

impl PartialOrd for Bid {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// `weights` are in the order of the clusters' names. If none is positive, all count alike.
/// A tie goes to the first name or to the last, by the workload's uid, so that ties do not pile up on one cluster.
pub fn by_weight(count: i32, weights: &[i64], uid: &str) -> Vec<i32> {
    let floor = i64::from(weights.iter().all(|weight| *weight <= 0));
    let weights: Vec<i128> = weights.iter().map(|weight| (*weight).max(floor).into()).collect();
    let (total, count) = (weights.iter().sum::<i128>(), i128::from(count));
    let last_name_wins = !uid.is_empty() && fnv1a(uid.as_bytes()) % 2 == 1;
    // Rounding costs each cluster at most half a replica, so this much is certain and only the rest needs bidding for.
    let certain = (count - weights.len() as i128).max(0);
    let bid = |(index, weight): (usize, &i128)| {
        let precedence = if last_name_wins { index } else { weights.len() - index };
        Bid { weight: *weight, assigned: weight * certain / total, precedence, index }
    };
    let mut bids: BinaryHeap<Bid> = weights.iter().enumerate().map(bid).collect();
    for _ in bids.iter().map(|bid| bid.assigned).sum()..count {
        let Some(mut winner) = bids.peek_mut() else { break };
        winner.assigned += 1;
    }
    let mut shares = vec![0; weights.len()];
    bids.into_iter().for_each(|bid| shares[bid.index] = bid.assigned as i32);
    shares
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_add_up_and_one_more_replica_takes_from_nobody() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..200 {
            let weights: Vec<i64> = (0..random.usize(1..8)).map(|_| random.i64(0..6).pow(random.u32(1..4))).collect();
            let (uid, mut before) = (random.u32(..).to_string(), vec![0; weights.len()]);
            for count in 1..80 {
                let shares = by_weight(count, &weights, &uid);
                assert_eq!(shares.iter().sum::<i32>(), count);
                assert!(shares.iter().zip(&before).all(|(now, then)| now >= then), "{weights:?} at {count}");
                before = shares;
            }
        }
    }

    #[test]
    fn extremes_neither_overflow_nor_take_long() {
        assert_eq!(by_weight(i32::MAX, &[i64::MAX, 0, 1], ""), [i32::MAX, 0, 0]);
        assert_eq!(by_weight(5, &[], ""), [0; 0]);
    }

    #[test]
    fn a_tie_depends_on_the_workload() {
        assert_eq!([by_weight(1, &[1, 1], "a"), by_weight(1, &[1, 1], "b")], [[1, 0], [0, 1]]);
    }
}
