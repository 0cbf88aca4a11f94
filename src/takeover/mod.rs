//! Switching a hub from Karmada, and back. Every step can be repeated, and the stage is kept on the hub.

mod clusters;
pub mod findings;
mod kept;
mod leases;
mod marks;
mod webhooks;

use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::Value;

pub use self::leases::Stage;
use self::{clusters::Side, findings::Report};
use crate::{
    api::{
        admission,
        object::{Meta, Name},
        resource::{ADMISSION_BINDINGS, ADMISSION_POLICIES, Resource},
    },
    decide::skip::SkipFlags,
    runtime::{
        client::{Client, Part, Selection},
        error::Error,
    },
};

const PATIENCE: Duration = Duration::from_secs(60);
const TRIES: usize = 20;

pub struct Switch<'a> {
    pub hub: &'a Client,
    /// Hears of each step as it begins.
    pub tell: &'a dyn Fn(&str),
}

impl Switch<'_> {
    /// None if Karmada has the hub.
    pub async fn stage(&self) -> Result<Option<Stage>> {
        leases::stage(self.hub).await
    }

    /// `approve` sees the hub once Karmada has stopped changing it. If it refuses, Karmada carries on.
    pub async fn take_over(
        &self,
        skips: &SkipFlags,
        approve: impl Fn(&Report) -> Result<()>,
        install: impl AsyncFn() -> Result<()>,
    ) -> Result<()> {
        let hub = self.hub;
        if matches!(self.stage().await?, None | Some(Stage::Stopping)) {
            (self.tell)("taking Karmada's Leases, and waiting for its controllers to stop");
            leases::stop_karmada(hub).await?;
            let verdict = findings::before_takeover(hub, skips).await.and_then(|report| approve(&report));
            if let Err(refusal) = verdict {
                leases::release_karmada(hub).await?;
                return Err(refusal.context("Karmada has its Leases back"));
            }
        }
        // Fairlead's replicas may not have stopped yet, and nothing but the gate has changed.
        if self.stage().await? == Some(Stage::Pausing) {
            return leases::enter(hub, Stage::TakenOver).await;
        }
        leases::enter(hub, Stage::Moving).await?;
        (self.tell)("setting Karmada's webhooks aside");
        webhooks::set_aside(hub).await?;
        (self.tell)("moving the Clusters to a CRD, and installing Fairlead's kinds and admission policies");
        clusters::move_to(hub, Side::Fairlead, install).await?;
        leases::enter(hub, Stage::TakenOver).await
    }

    /// `approve` sees the hub once Fairlead has stopped changing it. If it refuses, Fairlead may start again.
    pub async fn hand_back(&self, approve: impl Fn(&Report) -> Result<()>) -> Result<()> {
        let (hub, stage) = (self.hub, self.stage().await?);
        if matches!(stage, Some(Stage::TakenOver | Stage::Pausing)) {
            (self.tell)("waiting for Fairlead's replicas to stop");
            leases::enter(hub, Stage::Pausing).await?;
            leases::await_fairlead_stopped(hub).await?;
            if let Err(refusal) = findings::before_handback(hub).await.and_then(|report| approve(&report)) {
                leases::enter(hub, Stage::TakenOver).await?;
                return Err(refusal.context("the hub is Fairlead's again, and its replicas can start"));
            }
        }
        if stage != Some(Stage::Stopping) {
            leases::enter(hub, Stage::Returning).await?;
            (self.tell)("moving the Clusters back to Karmada's API server");
            clusters::move_to(hub, Side::Karmada, async || Ok(())).await?;
            (self.tell)("giving policies and Works what Karmada's webhooks would have");
            self.remove_guards().await?;
            marks::add_karmadas(hub).await?;
            marks::remove_shard_labels(hub).await?;
            (self.tell)("putting Karmada's webhooks back");
            webhooks::restore(hub).await?;
        }
        leases::release_karmada(hub).await
    }

    async fn remove_guards(&self) -> Result<()> {
        for guard in admission::all() {
            remove(self.hub, &ADMISSION_BINDINGS, &Name::of(&guard.binding)).await?;
            remove(self.hub, &ADMISSION_POLICIES, &Name::of(&guard.policy)).await?;
        }
        Ok(())
    }
}

async fn list(hub: &Client, selection: Selection) -> Result<Vec<Value>> {
    hub.list(&selection).await.with_context(|| format!("cannot list {}", selection.resource.plural))
}

/// Runs `write` on the live object, and again if another writer got there first. An absent object is left so.
async fn with_live(
    hub: &Client,
    resource: &Resource,
    name: &Name,
    write: impl AsyncFn(Value) -> Result<(), Error>,
) -> Result<()> {
    let attempt = async || match hub.get(resource, name).await {
        Ok(Some(live)) => write(live).await,
        Err(error) if error.code() != Some(404) => Err(error),
        _ => Ok(()),
    };
    let mut outcome = attempt().await;
    for _ in 1..TRIES {
        if outcome.as_ref().is_err_and(|error| error.is_race() || error.says_absent(&name.name)) {
            outcome = attempt().await;
        }
    }
    outcome.with_context(|| format!("cannot change {} {name}", resource.kind))
}

/// Writes what `change` does to the live object, if it does anything.
async fn edit(hub: &Client, resource: &Resource, name: &Name, part: Part, change: impl Fn(&mut Value)) -> Result<()> {
    let write = async |live: Value| {
        let mut wanted = live.clone();
        change(&mut wanted);
        match crate::api::json::merge_diff(&live, &wanted) {
            Some(patch) => hub.patch(resource, &Meta::of(&live), part, patch).await.map(drop),
            None => Ok(()),
        }
    };
    with_live(hub, resource, name, write).await
}

async fn remove(hub: &Client, resource: &Resource, name: &Name) -> Result<()> {
    with_live(hub, resource, name, async |live| hub.delete(resource, &Meta::of(&live)).await.map(drop)).await
}
