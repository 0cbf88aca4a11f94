//! A Work in its member's queue.

use std::{
    fmt,
    hash::{Hash, Hasher},
};

use crate::{api::object::Name, runtime::queue::Key};

/// A member's Works are all in one namespace, so it is their copies' namespaces that take turns.
/// The tenant is no part of the key's identity, or one Work could run twice at once.
#[derive(Clone, Eq)]
pub struct WorkKey {
    pub work: Name,
    pub tenant: String,
}

impl Key for WorkKey {
    fn tenant(&self) -> &str {
        &self.tenant
    }
}

impl PartialEq for WorkKey {
    fn eq(&self, other: &Self) -> bool {
        self.work == other.work
    }
}

impl Hash for WorkKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.work.hash(state);
    }
}

impl fmt::Display for WorkKey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.work.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;
    use crate::runtime::queue::{Lane, Queue};

    #[test]
    fn a_quiet_namespace_overtakes_a_flood_and_a_work_is_queued_once() {
        let mut queue = Queue::default();
        for (work, tenant) in [("a", "flood"), ("b", "flood"), ("c", "flood"), ("a", "other"), ("d", "quiet")] {
            queue.add(WorkKey { work: Name::new("karmada-es-x", work), tenant: tenant.into() }, Lane::Live);
        }
        let order: String =
            std::iter::from_fn(|| queue.take(Instant::now(), true)).map(|job| job.key.work.name).collect();
        assert_eq!(order, "adbc");
    }
}
