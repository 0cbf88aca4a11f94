//! Stops one control plane before the other starts. Karmada's components obey their leader Leases, and so does Fairlead.

use std::{collections::HashMap, time::Duration};

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{PATIENCE, edit, list, remove};
use crate::{
    api::{
        json,
        marks::{KARMADAS_DURATION, SWITCH},
        names::KARMADAS_LEASE,
        object::Name,
        resource::LEASES,
        time::{self, Seconds},
    },
    runtime::{
        client::{Client, Part, Selection},
        control::{HOLDER, TAKEN_OVER, gate},
        lease::{LEADER, map::Report, read_leases},
    },
};

const DESCHEDULER: &str = "karmada-descheduler";
pub const SCHEDULER: &str = "karmada-scheduler";
/// Karmada's default, for a Lease that does not say.
const USUAL_SECONDS: u64 = 15;
const CLOCK_SLACK: Seconds = 60;

/// A stored format.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    /// Only Karmada's Leases have been touched.
    Stopping,
    Moving,
    TakenOver,
    /// Only the gate has been shut on Fairlead.
    Pausing,
    Returning,
}

impl Stage {
    fn name(self) -> &'static str {
        match self {
            Self::Stopping => "stopping",
            Self::Moving => "moving",
            Self::TakenOver => TAKEN_OVER,
            Self::Pausing => "pausing",
            Self::Returning => "returning",
        }
    }
}

pub async fn stage(hub: &Client) -> Result<Option<Stage>> {
    let lease = hub.get(&LEASES, &gate()).await.context("cannot read Karmada's Lease")?;
    let lease = lease.filter(|lease| lease["spec"]["holderIdentity"] == HOLDER).unwrap_or_default();
    let stages = [Stage::Stopping, Stage::Moving, Stage::TakenOver, Stage::Pausing, Stage::Returning];
    Ok(stages.into_iter().find(|stage| json::annotation(&lease, SWITCH) == Some(stage.name())))
}

pub async fn enter(hub: &Client, stage: Stage) -> Result<()> {
    edit(hub, &LEASES, &gate(), Part::Main, |lease| json::set_annotation(lease, SWITCH, stage.name())).await
}

/// In whichever namespaces Karmada was told to keep them.
pub async fn karmadas(hub: &Client) -> Result<Vec<Value>> {
    let mut found = Vec::new();
    for name in [KARMADAS_LEASE, SCHEDULER, DESCHEDULER] {
        found.extend(list(hub, Selection::all(&LEASES).only(&Name::global(name))).await?);
    }
    Ok(found)
}

/// A leader exits once it has failed to renew for less than its Lease's duration, and the next never takes a Lease
/// that has not expired.
pub async fn stop_karmada(hub: &Client) -> Result<()> {
    take_karmadas(hub).await?;
    let longest = karmadas(hub).await?.iter().map(own_seconds).max().unwrap_or(0);
    sleep(Duration::from_secs(longest)).await;
    if let Some(lost) = karmadas(hub).await?.iter().find(|lease| lease["spec"]["holderIdentity"] != HOLDER) {
        bail!("something has taken Lease {} meanwhile; run this again", Name::of(lost));
    }
    Ok(())
}

pub async fn take_karmadas(hub: &Client) -> Result<()> {
    let placeholder = json!({"metadata": {"namespace": gate().namespace, "name": gate().name}});
    hub.ensure(&LEASES, placeholder).await.context("cannot create Karmada's Lease")?;
    let mut names: Vec<_> = karmadas(hub).await?.iter().map(Name::of).collect();
    // The gate says that there is something to undo, so it is taken first and released last.
    names.sort_by_key(|name| *name != gate());
    for name in &names {
        let take = |lease: &mut Value| {
            if lease["spec"]["holderIdentity"] != HOLDER {
                let seconds = own_seconds(lease);
                json::set_annotation(lease, KARMADAS_DURATION, &seconds.to_string());
                json::set(lease, &["spec", "acquireTime"], time::format(hub.now()).replace('Z', ".000000Z"));
            }
            json::set(lease, &["spec", "holderIdentity"], HOLDER);
            json::set(lease, &["spec", "leaseDurationSeconds"], i32::MAX);
            if *name == gate() {
                json::set_annotation(lease, SWITCH, Stage::Stopping.name());
            }
        };
        edit(hub, &LEASES, name, Part::Main, take).await?;
    }
    Ok(())
}

fn own_seconds(lease: &Value) -> u64 {
    let noted = json::annotation(lease, KARMADAS_DURATION).and_then(|text| text.parse().ok());
    noted.or(lease["spec"]["leaseDurationSeconds"].as_u64()).unwrap_or(USUAL_SECONDS)
}

/// Whether a component was renewing it when a takeover took it, or is now.
pub fn was_in_use(lease: &Value, now: Seconds) -> bool {
    let at = |field| lease["spec"][field].as_str().and_then(time::parse);
    let until = at("acquireTime").filter(|_| lease["spec"]["holderIdentity"] == HOLDER).unwrap_or(now);
    at("renewTime").is_some_and(|renewed| renewed.saturating_add_unsigned(own_seconds(lease)) >= until - CLOCK_SLACK)
}

/// A Lease without a holder is free at once. The gate stays, and keeps Fairlead out.
pub async fn release_karmada(hub: &Client) -> Result<()> {
    // Once one is free, a takeover has to stop Karmada again.
    enter(hub, Stage::Stopping).await?;
    let mut names: Vec<_> = karmadas(hub).await?.iter().map(Name::of).collect();
    names.sort_by_key(|name| *name == gate());
    let release = |lease: &mut Value| {
        if lease["spec"]["holderIdentity"] == HOLDER {
            json::set(lease, &["spec", "leaseDurationSeconds"], own_seconds(lease));
            json::set(lease, &["spec", "holderIdentity"], "");
            for mark in [KARMADAS_DURATION, SWITCH] {
                json::remove(lease, &["metadata", "annotations", mark]);
            }
        }
    };
    for name in names {
        edit(hub, &LEASES, &name, Part::Main, release).await?;
    }
    Ok(())
}

/// Each replica has left, or has not renewed for so long that it may not write. None can join while the gate is shut.
pub async fn await_fairlead_stopped(hub: &Client) -> Result<()> {
    let (began, mut seen) = (Instant::now(), HashMap::new());
    loop {
        let mut leases = read_leases(hub).await.context("cannot list the replicas' Leases")?;
        leases.retain(|lease| lease.meta.name != LEADER);
        let Some(first) = leases.first() else {
            return remove(hub, &LEASES, &Name::new(gate().namespace, LEADER)).await;
        };
        if began.elapsed() > PATIENCE + first.duration {
            bail!("replica {} of Fairlead is still running; stop it, and run this again", first.meta.name);
        }
        for lease in &leases {
            let since =
                seen.entry((lease.meta.uid.clone(), lease.meta.resource_version.clone())).or_insert_with(Instant::now);
            if (since.elapsed() > lease.duration || lease.parse().is_some_and(|said: Report| said.has_left()))
                && let Err(error) = hub.delete(&LEASES, &lease.meta).await
                && !error.is_race()
            {
                return Err(error).with_context(|| format!("cannot delete Lease {}", lease.meta.key()));
            }
        }
        sleep(Duration::from_millis(200)).await;
    }
}
