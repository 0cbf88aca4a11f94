//! Reads and writes the deletion brake's ledger, outside a template's pass.

use serde_json::json;

use super::{Host, cached::held_term};
use crate::{
    api::{object::Meta, resource::LEASES},
    decide::brake::{Ledger, lease_name},
    runtime::{
        client::Part,
        error::{Error, Result},
        server::Server,
    },
};

/// Read live. It has no uid if nothing has made it yet.
pub async fn read_lease(hub: &dyn Server) -> Result<Meta> {
    Ok(hub.get(&LEASES, &lease_name()).await?.map_or_else(|| Meta::named(lease_name()), |lease| Meta::of(&lease)))
}

/// Changes a Lease's metadata at the version `seen`, or creates the Lease if that has no uid.
pub(super) async fn write_lease(hub: &dyn Server, seen: &Meta, wanted: &Meta) -> Result<()> {
    let written = match seen.patch_to(wanted) {
        _ if seen.uid.is_empty() => hub.create(&LEASES, json!({"metadata": wanted})).await,
        Some(patch) => hub.patch(&LEASES, seen, Part::Main, patch).await,
        None => return Ok(()),
    };
    written.map(drop).map_err(|error| if error.says_absent(&seen.name) { Error::Stale } else { error })
}

/// Stores what `edit` makes of the ledger, and fails if another writer got there first.
pub async fn edit<T>(hub: &dyn Server, edit: impl FnOnce(&mut Ledger) -> T) -> Result<T> {
    let lease = read_lease(hub).await?;
    let (mut ledger, before) = (Ledger::on(&lease), Ledger::on(&lease));
    let result = edit(&mut ledger);
    if ledger != before {
        write_lease(hub, &lease, &ledger.noted_on(&lease)).await?;
    }
    Ok(result)
}

/// Counts the Works that each hold keeps, and ends those that keep none.
pub async fn tend(host: &dyn Host) -> Result<()> {
    let count = |cause: &str| host.cache().works.find(&held_term(cause)).len();
    edit(host.hub(), |ledger| ledger.tend(count, host.now_millis() / 1000)).await
}
