//! Every decision, as a pure function. Nothing here has a client, a clock or a source of chance.

pub mod aggregate;
pub mod bind;
pub mod capacity;
pub mod claim;
pub mod copy;
#[cfg(test)]
mod fixtures;
pub mod interpret;
pub mod render;
pub mod schedule;
pub mod selector;
pub mod skip;
pub mod validate;
