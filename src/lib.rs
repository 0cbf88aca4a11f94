//! Fairlead runs one set of Kubernetes manifests across a fleet of clusters.
//!
//! This crate is a program. Its interface is the command line and the Kubernetes API, not Rust items.

mod api;
mod applier;
mod cli;
mod decide;
mod engine;
mod inspect;
mod interpreter;
// Reachable only so that this repository's tests can start a fleet.
#[doc(hidden)]
pub mod local;
mod operator;
mod pass;
mod runtime;
mod server;
#[cfg(test)]
mod simulation;
mod takeover;

#[doc(hidden)]
pub use cli::main;
