//! How much a cluster is preferred. The formulas are Open Cluster Management's.

use super::plugin::{Scorer, plugins};

plugins!(Scorer:
    steady,
    balance,
    allocatable_cpu,
    allocatable_memory,
    add_on,
);
