//! The control plane's own state. It is read live for each view, which also shows that the hub still answers.

use std::{collections::HashMap, time::Duration};

use axum::http::StatusCode;
use maud::{Markup, html};
use parking_lot::Mutex;

use super::{Refusal, badge, command};
use crate::{
    api::{
        names::{ENGINE, ROLES},
        time::{self, Seconds},
    },
    decide::brake::{self, Ledger},
    inspect::replicas::Replicas,
    pass,
    runtime::{client::Client, lease::read_leases, shard::Shards},
};

const PATIENCE: Duration = Duration::from_secs(3);
/// A handover leaves shards without a replica for less than this.
const HANDOVER: Seconds = 3;
/// After this long without a view, a gap may be another one.
const UNWATCHED: Seconds = 10;
/// As many as page.css has.
const COLOURS: usize = 8;

/// By role, the first and the last of the views in a row that found shards without a replica.
#[derive(Default)]
pub struct Gaps(Mutex<HashMap<&'static str, [Seconds; 2]>>);

pub struct Control {
    replicas: Replicas,
    brake: Ledger,
    /// The roles that lack replicas, with how many shards and since when.
    gaps: Vec<(&'static str, usize, Seconds)>,
    pub now: Seconds,
}

impl Control {
    pub async fn read(hub: &Client, seen: &Gaps) -> Result<Self, Refusal> {
        let both = async { tokio::try_join!(read_leases(hub), pass::brake::read_lease(hub)) };
        let silent = |_| Refusal::new(StatusCode::GATEWAY_TIMEOUT, "The hub does not answer.");
        let (leases, brake) = tokio::time::timeout(PATIENCE, both).await.map_err(silent)?.map_err(Refusal::of_hub)?;
        let (replicas, now) = (Replicas::of(leases), hub.now());
        let renewed = replicas.replicas.iter().filter_map(|replica| time::parse(&replica.renew_time)).max();
        let (replicas, mut seen, mut gaps) = (replicas.alive_at(now), seen.0.lock(), Vec::new());
        for role in ROLES {
            let (count, known) = (replicas.unserved(role).len(), seen.remove(role));
            if count > 0 {
                let first = known.filter(|[_, last]| now - last < UNWATCHED).map_or(now, |[first, _]| first);
                seen.insert(role, [first, now]);
                let since = renewed.filter(|_| replicas.replicas.is_empty()).unwrap_or(first);
                gaps.extend((replicas.replicas.is_empty() || now - since >= HANDOVER).then_some((role, count, since)));
            }
        }
        Ok(Self { replicas, brake: Ledger::on(&brake), gaps, now })
    }

    /// Without replicas, nothing updates what the view is made from.
    pub fn frame(&self, view: Markup) -> Markup {
        html! {
            div #gaps {
                @for (role, count, since) in &self.gaps {
                    p.notice role="alert" {
                        "No " (role) " serves " (count) " of the " (Shards::ALL.len()) " shards, so "
                        (if *role == ENGINE { "their workloads' states" } else { "their clusters' reports" }) " are "
                        "at least " (humantime::format_duration(Duration::from_secs((self.now - since).unsigned_abs()))) " old. "
                        (command(&["status"], ""))
                    }
                }
            }
            div.stale[!self.gaps.is_empty()] { (view) }
        }
    }

    pub fn holds(&self) -> Markup {
        let holds: Vec<_> = self.brake.in_force(self.now).filter(|(_, hold)| hold.copies() > 0).collect();
        html! {
            section #holds hidden[holds.is_empty()] {
                h2 { "Deletions that wait at the brake" }
                @for (cause, hold) in holds.into_iter().take(super::LINES) {
                    p.notice { (hold.describe(cause)) br; "Undo the cause, or: " (command(&["approve-removals", &brake::id_of(cause)], "")) }
                }
            }
        }
    }

    pub fn shard_map(&self) -> Markup {
        let control = &self.replicas;
        let colour = |name: Option<&str>| {
            let position = control.replicas.iter().position(|replica| Some(replica.name.as_str()) == name);
            position.map_or("unserved".into(), |position| format!("colour{}", position % COLOURS))
        };
        html! {
            @for role in ROLES {
                p.quiet { (role) }
                div.shards { @for shard in Shards::ALL.iter() { @let owner = control.owner(role, shard); i class=(colour(owner)) title=(owner.unwrap_or("no replica")) {} } }
            }
            ul.legend {
                @for replica in &control.replicas {
                    li {
                        i class=(colour(Some(&replica.name))) {} (replica.name)
                        @if replica.leaving { (badge("wary", "leaving")) } @else if control.leader.as_ref() == Some(&replica.name) { (badge("plain", "leader")) }
                    }
                }
            }
        }
    }
}
