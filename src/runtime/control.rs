//! Whether Fairlead or Karmada controls a hub. The Lease of Karmada's controller manager says which.

use std::sync::Arc;

use serde_json::Value;
use tokio::sync::Notify;

use super::{
    client::{Client, Selection},
    error::{Error, Result},
    store::{Change, Store, no_terms},
    watch::follow,
};
use crate::api::{
    json,
    marks::SWITCH,
    names::{KARMADAS_LEASE, SYSTEM_NAMESPACE},
    object::Name,
    resource::LEASES,
};

/// Who holds Karmada's Leases while it has to stand by.
pub const HOLDER: &str = "fairlead";
/// The last stage of a takeover.
pub const TAKEN_OVER: &str = "taken-over";

pub fn gate() -> Name {
    Name::new(SYSTEM_NAMESPACE, KARMADAS_LEASE)
}

fn lets_us_act(lease: &Value) -> bool {
    lease["spec"]["holderIdentity"] == HOLDER && json::annotation(lease, SWITCH) == Some(TAKEN_OVER)
}

/// Reads live. A hub that Karmada never ran on is ours.
pub async fn require_ours(hub: &Client) -> Result<()> {
    let is_ours = match hub.get(&LEASES, &gate()).await? {
        Some(lease) => lets_us_act(&lease),
        // Karmada can be told to keep it in another namespace.
        None => hub.list(&Selection::all(&LEASES).only(&Name::global(KARMADAS_LEASE))).await?.is_empty(),
    };
    match is_ours {
        true => Ok(()),
        false => Err(Error::Invalid("this hub is Karmada's until `fairlead takeover` has finished".into())),
    }
}

/// Resolves once the hub is Karmada's, or on its way to be.
pub async fn lost(hub: &Client) {
    let bell = Arc::new(Notify::new());
    let ringer = bell.clone();
    let on_change = move |change: Change<bool>| {
        if change.new == Some(&false) {
            ringer.notify_one();
        }
    };
    let store = Store::new(&LEASES, |lease| Ok(lets_us_act(lease)), no_terms, on_change);
    tokio::select! {
        () = follow(hub.clone(), Selection::all(&LEASES).only(&gate()), store) => {}
        () = bell.notified() => {}
    }
}
