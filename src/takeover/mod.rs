//! Switching a hub from Karmada, and back. Every step can be repeated, and the stage is kept on the hub.

mod clusters;
pub mod findings;
mod kept;
mod leases;
mod marks;
mod webhooks;

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::{Value, json};

pub use self::leases::Stage;
use self::{clusters::Side, findings::Report};
use crate::{
    api::{
        admission,
        object::{Meta, Name},
        resource::{
            ACCESS_REVIEWS, ADMISSION_BINDINGS, ADMISSION_POLICIES, API_SERVICES, BINDINGS, CLUSTERS,
            MUTATING_WEBHOOKS, Resource, SECRETS, VALIDATING_WEBHOOKS,
        },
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

    /// Has the hub check the writes of a takeover, and store none.
    pub async fn try_steps(&self) -> Result<()> {
        let hub = &self.hub.dry_run();
        leases::take_karmadas(hub).await?;
        webhooks::try_setting_aside(hub).await?;
        clusters::try_moving(hub).await?;
        // These writes cannot be tried while Karmada has the hub, or are those of the way back.
        let routes = [&API_SERVICES, &MUTATING_WEBHOOKS, &VALIDATING_WEBHOOKS].map(|resource| ("create", resource, ""));
        let bindings = BINDINGS.both().map(|resource| ("patch", resource, ""));
        let clusters = ["create", "patch", "delete"].map(|verb| (verb, &CLUSTERS, ""));
        let others = [("patch", &CLUSTERS, "status"), ("delete", &SECRETS, "")];
        for (verb, resource, part) in [&routes[..], &bindings, &clusters, &others].concat() {
            let right =
                json!({"verb": verb, "group": resource.group(), "resource": resource.plural, "subresource": part});
            let review = hub.create(&ACCESS_REVIEWS, json!({"spec": {"resourceAttributes": right}})).await?;
            ensure!(review["status"]["allowed"] == true, "you may not {verb} {} {part}", resource.plural);
        }
        Ok(())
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
            let stop_and_look = async {
                leases::stop_karmada(hub).await?;
                approve(&findings::before_takeover(hub, skips).await?)
            };
            if let Err(refusal) = stop_and_look.await {
                leases::release_karmada(hub).await?;
                return Err(refusal.context("Karmada has its Leases back"));
            }
        }
        // Fairlead's replicas may not have stopped yet, and nothing but the gate has changed.
        if self.stage().await? == Some(Stage::Pausing) {
            return leases::enter(hub, Stage::TakenOver).await;
        }
        let moving = async {
            leases::enter(hub, Stage::Moving).await?;
            (self.tell)("setting Karmada's webhooks aside");
            webhooks::set_aside(hub).await?;
            (self.tell)("moving the Clusters to a CRD, and installing Fairlead's kinds and admission policies");
            clusters::move_to(hub, Side::Fairlead, install).await?;
            leases::enter(hub, Stage::TakenOver).await
        };
        let Err(failure) = moving.await else { return Ok(()) };
        (self.tell)("that failed; giving the hub back to Karmada");
        Err(match self.hand_back(|_| Ok(())).await {
            Ok(()) => failure.context("the takeover is undone, and Karmada has the hub"),
            Err(second) => anyhow!(
                "{failure:#}\nUndoing it failed too: {second:#}\n\
                 No control plane runs until `fairlead takeover` or `fairlead handback` succeeds. Workloads carry on."
            ),
        })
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
            marks::end_bypasses(hub).await?;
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
