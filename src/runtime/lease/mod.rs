//! Shares the shards among replicas through Leases. docs/design/high-availability.md describes the protocol.

mod balance;
mod election;
mod hub;
mod keeper;
pub mod map;
mod record;
#[cfg(test)]
mod simulation;

pub use self::{
    hub::{Membership, read_leases},
    keeper::LONGEST_NOTICE,
    record::{LEADER, Record},
};
