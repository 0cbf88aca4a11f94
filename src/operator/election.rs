//! One operator is active: the one that holds a Lease.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::{
    api::{object::Name, resource::LEASES},
    runtime::{
        actors::Actors,
        client::Client,
        error::Result,
        lease::Membership,
        shard::{Fence, Shard},
    },
};

const LEASE: &str = "fairlead-operator";
const DURATION: Duration = Duration::from_secs(10);

/// Calls `lead` at the start of each term, and drops what it returned at the end.
pub async fn campaign<Term>(
    actors: &Actors,
    config: kube::Config,
    namespace: &str,
    lead: impl Fn(Fence) -> Term,
    stop: impl Future<Output = ()>,
) -> Result<()> {
    let (mut membership, lease) = (Membership::new(), Name::new(namespace, LEASE));
    let (ownership, client) = (membership.add_role(LEASE), Client::new(config.clone(), None, DURATION)?);
    let mut changes = ownership.changes();
    ownership.offer();
    membership.contend(actors, config, &client, DURATION, lease.clone());
    let serve = async {
        let mut term: Option<(Fence, Term)> = None;
        while changes.changed().await.is_ok() {
            let fence = ownership.fence(Shard::of(LEASE));
            let kept = term.take().filter(|(old, _)| fence.as_ref().is_some_and(|fence| fence.is_same_tenure(old)));
            term = kept.or_else(|| fence.map(|fence| (fence.clone(), lead(fence))));
        }
    };
    tokio::select! {
        () = serve => {}
        () = keep_in_being(&client, &lease) => {}
        () = stop => {}
    }
    if timeout(DURATION, membership.leave()).await.is_err() {
        tracing::warn!("could not give the Lease up; the others will wait for it to expire");
    }
    Ok(())
}

/// The first Lease is free. One that replaces it names no holder, so it has to expire, since the last may still be writing.
async fn keep_in_being(client: &Client, lease: &Name) {
    let mut holder = json!("");
    loop {
        let metadata = json!({"namespace": lease.namespace, "name": lease.name});
        match client.ensure(&LEASES, json!({"metadata": metadata, "spec": {"holderIdentity": holder}})).await {
            Ok(_) => holder = Value::Null,
            Err(error) => tracing::warn!(%error, "cannot read or create the operator's Lease; still trying"),
        }
        sleep(DURATION / 2).await;
    }
}
