//! The `fairlead` binary against real API servers and etcd, seen from outside as a user sees it.

mod availability;
mod chaos;
mod claims;
mod copies;
mod harness;
mod install;
mod joining;
mod outages;
mod overrides;
mod placement;
mod restarts;
mod up;
