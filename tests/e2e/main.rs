//! The `fairlead` binary against real API servers and etcd, seen from outside as a user sees it.

mod activation;
mod admission;
mod availability;
mod chaos;
mod claims;
mod copies;
mod dependencies;
mod explain;
mod failover;
mod harness;
mod install;
mod interpreters;
mod joining;
mod manual;
mod metrics;
mod outages;
mod overrides;
mod page;
mod placement;
mod plan;
mod quotas;
mod restarts;
mod scheduling;
mod status;
mod traces;
mod up;
