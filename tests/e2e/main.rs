//! The `fairlead` binary against real API servers and etcd, seen from outside as a user sees it.

mod activation;
mod admission;
mod availability;
mod chaos;
mod claims;
mod copies;
mod dependencies;
mod failover;
mod harness;
mod install;
mod interpreters;
mod joining;
mod manual;
mod outages;
mod overrides;
mod placement;
mod quotas;
mod restarts;
mod scheduling;
mod status;
mod up;
