//! Follows the deletion brake's holds: makes them known, and wakes their templates when they end.

use std::{sync::Arc, time::Duration};

use super::{Engine, Lists};
use crate::{
    api::resource::LEASES,
    decide::brake::{Ledger, lease_name},
    pass::{
        brake,
        cached::{HELD, held_term},
    },
    runtime::{
        error::Result,
        events::Event,
        queue::Lane,
        shard::{shard_of_name, shard_of_template},
    },
};

const PERIOD: Duration = Duration::from_secs(3);

pub async fn follow(engine: Arc<Engine>) {
    loop {
        tokio::time::sleep(PERIOD).await;
        engine.synced(Lists::All).await;
        if let Err(error) = look(&engine).await {
            tracing::debug!(%error, "cannot follow the deletion brake");
        }
    }
}

async fn look(engine: &Engine) -> Result<()> {
    let (works, keeper) = (&engine.cache.works, engine.host(shard_of_name(&lease_name())));
    let causes = works.terms_after(HELD);
    // One replica looks all the time, for the sake of the holds that appliers begin.
    if keeper.is_none() && causes.is_empty() {
        engine.metrics.removals_held.set(0);
        return Ok(());
    }
    let lease = brake::read_lease(&engine.hub).await?;
    let (ledger, now, owned) = (Ledger::on(&lease), engine.hub.now(), engine.ownership.owned());
    for cause in causes.iter().filter(|cause| !ledger.holds_for(cause, now)) {
        let ours =
            works.find(&held_term(cause)).into_iter().filter(|it| owned.contains(shard_of_template(&it.template)));
        ours.for_each(|work| engine.wakers.templates.add(work.template.clone(), Lane::Replay));
    }
    let holds = || ledger.in_force(now).filter(|(_, hold)| keeper.is_some() && hold.copies() > 0);
    let held = holds().fold(0i64, |sum, (_, hold)| sum.saturating_add_unsigned(hold.copies() as u64));
    engine.metrics.removals_held.set(held);
    let Some(host) = keeper.as_ref().filter(|_| ledger.holds().next().is_some()) else { return Ok(()) };
    for (cause, hold) in holds() {
        engine.events.persists(&host.hub, Event::warning(&LEASES, &lease, "RemovalsHeld", &hold.describe(cause))).await;
    }
    brake::tend(host).await
}
