//! A throw-away fleet on loopback, from real Kubernetes binaries.

mod binaries;
mod download;
pub mod faults;
mod fleet;
mod metrics;
mod node;
mod packages;
mod pki;
mod processes;
mod traces;

pub use self::{
    binaries::Binaries,
    fleet::{Fleet, Nodes, Server, free_port},
    packages::packages,
    processes::Processes,
    traces::TraceBuffer,
};
