//! Takes a share of something that templates in other shards want too, by a compare-and-swap on the hub.

use std::collections::BTreeMap;

use serde_json::json;
use tokio::sync::{Mutex, MutexGuard};

use super::{
    held::{Cached, group_terms},
    pass::{Pass, Template},
};
use crate::{
    api::{
        binding::Binding,
        json::fingerprint,
        names::unique_name,
        object::{Meta, Name, OwnerReference},
        quantity::quantities,
        resource::LEASES,
        time::Seconds,
    },
    decide::{
        capacity::usage,
        quota::{self, Room},
        reservation::{Reservation, Reservations},
        schedule::fleet::Peers,
    },
    runtime::{
        client::Part,
        error::{Error, Result},
        store::{Store, revision},
    },
};

/// Lets a replica's passes in one namespace go one by one, where all but one would lose the swap.
#[derive(Default)]
pub struct Turns([Mutex<()>; 32]);

impl Turns {
    pub async fn take(&self, namespace: &str) -> MutexGuard<'_, ()> {
        self.0[fingerprint(&namespace) as usize % self.0.len()].lock().await
    }
}

/// Fails if reservations were dropped for bindings that our watch has yet to show.
/// A revision beyond that of the object that holds them is from another hub.
pub fn require_caught_up(bindings: &Store<Cached>, reservations: &Reservations, holder: &Meta) -> Result<()> {
    let unseen = bindings.progress() + 1..=revision(&holder.resource_version);
    if unseen.contains(&reservations.counted) { Err(Error::Stale) } else { Ok(()) }
}

/// The Leases of a binding's affinity and anti-affinity groups, as they were read live.
#[derive(Default)]
pub struct Groups([Option<(Meta, Reservations)>; 2]);

impl Groups {
    pub fn earliest_expiry(&self) -> Option<Seconds> {
        self.0.iter().flatten().flat_map(|(_, reservations)| reservations.pending.values()).map(|one| one.until).min()
    }
}

impl Pass<'_> {
    /// Where the other workloads of the binding's groups are, or are about to be.
    pub(super) fn peers(&self, binding: &Binding, groups: &Groups) -> Peers {
        let (own, terms) =
            (&binding.metadata, group_terms(&binding.spec.workload_affinity_groups.clone().unwrap_or_default()));
        let [together, apart] = [0, 1].map(|kind| {
            let stored = terms[kind].iter().flat_map(|term| self.bindings().find_within(term, &own.namespace));
            let stored = stored.filter(|peer| !peer.meta.is_deleting());
            let mut places: BTreeMap<_, _> =
                stored.map(|peer| (peer.meta.name.clone(), peer.edges().clusters.clone())).collect();
            for (name, reservation) in groups.0[kind].iter().flat_map(|(_, reservations)| &reservations.pending) {
                places.entry(name.clone()).or_default().extend_from_slice(&reservation.clusters);
            }
            places.remove(&own.name);
            places.into_values().collect()
        });
        Peers { together, apart }
    }

    pub(super) async fn read_groups(&mut self, binding: &Binding) -> Result<Groups> {
        let (bindings, namespace, mut groups) = (self.bindings(), &binding.metadata.namespace, Groups::default());
        let terms = group_terms(&binding.spec.workload_affinity_groups.clone().unwrap_or_default());
        for (slot, term) in groups.0.iter_mut().zip(terms) {
            let Some(term) = term else { continue };
            let name = Name::new(namespace, unique_name("fairlead-group", &term));
            let lease = self.hub.get(&LEASES, &name).await?.map_or_else(|| Meta::named(name), |lease| Meta::of(&lease));
            let mut reservations = Reservations::on(&lease);
            require_caught_up(bindings, &reservations, &lease)?;
            let peers: Vec<_> =
                reservations.pending.keys().filter_map(|peer| bindings.get(&Name::new(namespace, peer))).collect();
            let generation =
                |name: &str| peers.iter().find(|peer| peer.meta.name == name).map_or(0, |peer| peer.meta.generation);
            reservations.settle(generation, self.hub.now());
            reservations.counted =
                peers.iter().map(|peer| revision(&peer.meta.resource_version)).fold(reservations.counted, u64::max);
            *slot = Some((lease, reservations));
        }
        Ok(groups)
    }

    /// Fails if anyone else in a group has chosen since it was read.
    pub(super) async fn reserve_in_groups(
        &mut self,
        groups: Groups,
        template: &Template,
        placed: &Binding,
    ) -> Result<()> {
        for (lease, mut reservations) in groups.0.into_iter().flatten() {
            let clusters = placed.spec.clusters.iter().map(|target| target.name.clone()).collect();
            let reservation = Reservation { clusters, ..Reservation::before(&placed.metadata, self.hub.now()) };
            reservations.pending.insert(placed.metadata.name.clone(), reservation);
            let mut wanted = reservations.noted_on(&lease);
            // So that it goes when the last of the group's templates does.
            if !wanted.is_owned_by(&template.meta.uid) {
                let kind = &template.store.resource;
                let owner = OwnerReference::controller(&kind.api_version, &kind.kind, &template.meta);
                wanted.owner_references.push(OwnerReference {
                    controller: false,
                    block_owner_deletion: false,
                    ..owner
                });
            }
            self.write_lease(&lease, &wanted).await?;
        }
        Ok(())
    }

    /// Once the binding is gone, its reservation would look like one whose write is still to come.
    pub(super) async fn leave_groups(&mut self, binding: &Binding) -> Result<()> {
        for (lease, mut reservations) in self.read_groups(binding).await?.0.into_iter().flatten() {
            if Reservations::on(&lease).pending.contains_key(&binding.metadata.name) {
                reservations.pending.remove(&binding.metadata.name);
                self.write_lease(&lease, &reservations.noted_on(&lease)).await?;
            }
        }
        Ok(())
    }

    async fn write_lease(&mut self, seen: &Meta, wanted: &Meta) -> Result<()> {
        let written = match seen.patch_to(wanted) {
            _ if seen.uid.is_empty() => self.hub.create(&LEASES, json!({"metadata": wanted})).await,
            Some(patch) => self.hub.patch(&LEASES, seen, Part::Main, patch).await,
            None => return Ok(()),
        };
        written.map(drop).map_err(|error| if error.says_absent(&seen.name) { Error::Stale } else { error })
    }

    /// Reserves what `after` uses beyond `before` in each of the namespace's quotas, or says which has no room.
    pub(super) async fn reserve_quota(&mut self, before: &Binding, after: &Binding) -> Result<Option<String>> {
        let (store, name) = (&self.engine.stores.quotas, after.metadata.key());
        if !name.is_namespaced() || store.within(&name.namespace).is_empty() {
            return Ok(None);
        }
        let (used, wanted) = (usage(&before.spec), usage(&after.spec));
        if used == wanted {
            return Ok(None);
        }
        let (_turn, mut needed) = (self.engine.turns.take(&name.namespace).await, Vec::new());
        for quota in store.within(&name.namespace) {
            match quota::room(&quota, &after.metadata, &used, &wanted) {
                Room::Unlimited => {}
                Room::Enough(amounts) => needed.push((quota, amounts)),
                Room::Unsettled => return Err(Error::Stale),
                Room::Exceeded(why) => return Ok(Some(why)),
            }
        }
        for (quota, amounts) in needed {
            let (meta, mut reservations) = (&quota.metadata, Reservations::on(&quota.metadata));
            let reservation =
                Reservation { amounts: quantities(&amounts), ..Reservation::before(&after.metadata, self.hub.now()) };
            reservations.pending.insert(name.name.clone(), reservation);
            store.set_metadata(&self.hub, meta, &reservations.noted_on(meta)).await?;
        }
        Ok(None)
    }
}
