//! Reads a hub and says what Fairlead makes of it, or would. It changes nothing, and runs the engine's own passes in memory.

pub mod explain;
pub mod fleet;
pub mod manifests;
pub mod plan;
pub mod replicas;
pub mod rollout;
mod sandbox;
pub mod status;
pub mod trace;
pub mod view;
