//! A FederatedResourceQuota: the ResourceQuotas that it calls for, its status, and whether it has room.

use std::sync::Arc;

use serde_json::json;

use super::{aggregate::WorkSummary, bind::derived_id, capacity, reservation::Reservations};
use crate::api::{
    binding::Binding,
    common::AnyObject,
    json,
    marks::{QUOTA_NAME, QUOTA_NAMESPACE, WORK_FINALIZER, WORK_ID},
    object::{Meta, Name, decode},
    operations::{ClusterQuotaStatus, Quota, QuotaAssignment, QuotaStatus},
    quantity::{Amounts, Quantity, amounts_of, quantities},
    work::{Work, WorkSpec, Workload},
};

pub const EXCEEDED: &str = "QuotaExceeded";
/// They share an annotation, and have to pause now and then for the quota's owner to get its write in.
const MOST_PENDING: usize = 200;

/// The quota that a Work was made for.
pub fn owner_of(work: &Meta) -> Option<Name> {
    Some(Name::new(work.label(QUOTA_NAMESPACE)?, work.label(QUOTA_NAME)?)).filter(Name::is_namespaced)
}

pub fn work(quota: &Meta, assignment: &QuotaAssignment, current: &Meta) -> Work {
    let mut metadata = current.clone().with_finalizer(WORK_FINALIZER);
    let id = || derived_id(&format!("{} {}", quota.uid, assignment.cluster_name));
    metadata.labels.entry(WORK_ID.into()).or_insert_with(id);
    metadata
        .labels
        .extend([(QUOTA_NAMESPACE.into(), quota.namespace.clone()), (QUOTA_NAME.into(), quota.name.clone())]);
    let manifest = json!({
        "apiVersion": "v1",
        "kind": "ResourceQuota",
        "metadata": {"namespace": quota.namespace, "name": quota.name},
        "spec": {"hard": assignment.hard},
    });
    let workload = Some(Workload { manifests: vec![AnyObject(manifest)] });
    Work { metadata, spec: WorkSpec { workload, ..WorkSpec::default() }, ..Work::default() }
}

/// `placed` is what the namespace's bindings request. What no pod requests, only the members can count.
pub fn status(quota: &Quota, works: &[Arc<WorkSummary>], placed: &Amounts) -> QuotaStatus {
    let report = |work: &Arc<WorkSummary>| {
        let mut status = work.status.clone().filter(|_| work.is_applied())?.0;
        json::set(&mut status, &["clusterName"], work.cluster());
        decode::<ClusterQuotaStatus>(&status).ok()
    };
    let mut aggregated_status: Vec<_> =
        works.iter().filter(|work| !work.meta.is_deleting()).filter_map(report).collect();
    aggregated_status.sort_by(|a, b| a.cluster_name.cmp(&b.cluster_name));
    let mut counted = Amounts::new();
    aggregated_status.iter().for_each(|member| capacity::add(&mut counted, &amounts_of(&member.used), 1));
    counted.retain(|resource, _| resource != "cpu" && resource != "memory");
    let used = |resource: &String| (resource.clone(), *placed.get(resource).or(counted.get(resource)).unwrap_or(&0));
    let overall_used = quantities(&quota.spec.overall.keys().map(used).filter(|(_, amount)| *amount != 0).collect());
    QuotaStatus { overall: quota.spec.overall.clone(), overall_used, aggregated_status }
}

/// For a binding that a quota has refused. True if its pods would ask for more than was granted, which it then keeps.
pub fn keep_granted_requests(granted: &Binding, refused: &mut Binding) -> bool {
    let needs = |Binding { spec, .. }: &Binding| {
        (spec.replica_requirements.clone().map(|needs| needs.pod).unwrap_or_default(), spec.components.clone())
    };
    let asks_more = !refused.spec.clusters.is_empty() && needs(granted) != needs(refused);
    if asks_more {
        refused.spec.replica_requirements.clone_from(&granted.spec.replica_requirements);
        refused.spec.components.clone_from(&granted.spec.components);
    }
    asks_more
}

/// The refused binding with the count that it runs now, if it asks for more.
pub fn at_granted_count(granted: &Binding, refused: &Binding) -> Option<Binding> {
    let shares = granted.spec.clusters.iter().filter_map(|target| target.replicas);
    let is_divided = granted.spec.asks_to_divide();
    let count = shares.reduce(if is_divided { i32::saturating_add } else { i32::max })?;
    let mut smaller = refused.clone();
    (count < smaller.spec.replicas.replace(count)?).then_some(smaller)
}

#[derive(Debug, PartialEq)]
pub enum Room {
    /// It limits nothing that grows.
    Unlimited,
    /// This much is to be reserved.
    Enough(Amounts),
    /// It depends on counts that its owner is still making.
    Unsettled,
    Exceeded(String),
}

/// Whether a binding may go from using `before` to using `after`. To use less is always allowed.
pub fn room(quota: &Quota, binding: &Meta, before: &Amounts, after: &Amounts) -> Room {
    let (limits, mut growth) = (amounts_of(&quota.spec.overall), after.clone());
    capacity::add(&mut growth, before, -1);
    growth.retain(|resource, amount| *amount > 0 && limits.contains_key(resource));
    if growth.is_empty() || quota.metadata.is_deleting() {
        return Room::Unlimited;
    }
    let mut pending = Reservations::on(&quota.metadata).pending;
    let own = pending.remove(&binding.name);
    // Unless this is a retry, its last write has landed and is not counted yet.
    let must_wait = own.map_or(pending.len() >= MOST_PENDING, |own| own.generation < binding.generation);
    if quota.status.overall != quota.spec.overall || must_wait {
        return Room::Unsettled;
    }
    let mut total = amounts_of(&quota.status.overall_used);
    capacity::add(&mut total, &growth, 1);
    let excess = |total: &Amounts| growth.keys().find(|resource| total[*resource] > limits[*resource]);
    if let Some(resource) = excess(&total) {
        let [more, limit] = [&growth, &limits].map(|amounts| Quantity::from_millis(resource, amounts[resource]));
        let name = &quota.metadata.name;
        return Room::Exceeded(format!(
            "{more} more {resource} would exceed the {limit} of FederatedResourceQuota {name}"
        ));
    }
    pending.values().for_each(|reservation| capacity::add(&mut total, &amounts_of(&reservation.amounts), 1));
    if excess(&total).is_some() { Room::Unsettled } else { Room::Enough(growth) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{api::marks::RESERVATIONS, decide::fixtures::typed};

    #[test]
    fn growth_needs_room_beside_what_is_used_and_reserved() {
        let cpu = |cores: i128| Amounts::from([("cpu".into(), cores * 1000)]);
        let pending = json!({"pending": {"other": {"amounts": {"cpu": "2"}}}}).to_string();
        let quota = |counted_for: &str| -> Quota {
            let status = json!({"overall": {"cpu": counted_for}, "overallUsed": {"cpu": "6"}});
            let metadata = json!({"name": "q", "annotations": {RESERVATIONS: pending}});
            typed(json!({"metadata": metadata, "spec": {"overall": {"cpu": "10"}}, "status": status}))
        };
        let exceeded = Room::Exceeded("5 more cpu would exceed the 10 of FederatedResourceQuota q".into());
        let binding = |name: &str, generation| Meta { name: name.into(), generation, ..Meta::default() };
        for (counted_for, name, before, after, expected) in [
            ("10", "web", 1, 3, Room::Enough(cpu(2))),
            ("10", "web", 1, 4, Room::Unsettled),
            ("10", "other", 1, 5, Room::Enough(cpu(4))),
            ("10", "web", 0, 5, exceeded),
            ("10", "web", 50, 40, Room::Unlimited),
            ("8", "web", 0, 1, Room::Unsettled),
        ] {
            assert_eq!(room(&quota(counted_for), &binding(name, 0), &cpu(before), &cpu(after)), expected);
        }
        assert_eq!(room(&quota("10"), &binding("other", 1), &cpu(2), &cpu(6)), Room::Unsettled);
        assert_eq!(room(&quota("10"), &binding("web", 0), &cpu(0), &[("memory".into(), 1)].into()), Room::Unlimited);
    }

    #[test]
    fn the_status_leaves_out_what_is_not_used() {
        let quota = typed(json!({"metadata": {}, "spec": {"overall": {"cpu": "10", "memory": "1Gi"}}}));
        let used = status(&quota, &[], &[("cpu".into(), 500)].into()).overall_used;
        assert_eq!(json!(used), json!({"cpu": "500m"}));
    }
}
