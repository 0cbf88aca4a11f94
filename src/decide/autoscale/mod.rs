//! Replica counts that follow metrics or the clock.

mod behavior;
pub mod cron;
pub mod federated;
pub mod measure;
pub mod members;
mod proposal;
#[cfg(test)]
mod tests;
