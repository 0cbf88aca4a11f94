//! Why a cluster cannot have a workload.

use super::plugin::{Filter, plugins};

plugins!(Filter: leaving, affinity, eviction, spread, api, taints, workload_affinity, workload_anti_affinity);
