//! Room, node by node: what a member reports, and how many replicas fit in that.

pub mod fit;
pub mod survey;
#[cfg(test)]
mod tests;

use crate::api::{capacity::Report, quantity::Amounts};

/// What one pod requests, by position in a report's `resources`.
struct Requests(Vec<(usize, i64)>);

fn narrow(amount: i128) -> i64 {
    amount.clamp(0, i64::MAX.into()) as i64
}

impl Requests {
    /// None if it needs a resource that no node has.
    fn of(unit: &Amounts, report: &Report) -> Option<Self> {
        let entry =
            |(name, each): (&String, &i128)| Some((report.resources.iter().position(|it| it == name)?, narrow(*each)));
        unit.iter().filter(|(_, each)| **each > 0).map(entry).collect::<Option<_>>().map(Self)
    }

    fn fitting(&self, free: &[i64]) -> i64 {
        self.0.iter().map(|(at, each)| free.get(*at).map_or(0, |free| free / each)).min().unwrap_or(0).max(0)
    }

    /// Puts up to `count` pods on a node, and returns how many are left over.
    fn place(&self, free: &mut [i64], count: i64) -> i64 {
        let placed = self.fitting(free).min(count);
        self.0.iter().filter(|_| placed > 0).for_each(|(at, each)| free[*at] -= each * placed);
        count - placed
    }
}
