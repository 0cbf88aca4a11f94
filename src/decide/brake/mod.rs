//! The deletion brake: when one cause would remove many copies, the first few go and the rest wait.
//!
//! Replicas count removals together, in a ledger on one Lease. Each writes it at the version that it read, before it
//! removes anything.

pub mod cause;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::api::{
    marks::BRAKE,
    names::{BRAKES_LEASE, SYSTEM_NAMESPACE, digest},
    object::{Meta, Name},
    time::{self, Seconds},
};

/// How many copies one cause removes before the rest wait.
const ALLOWANCE: usize = 10;
/// How long a removal counts against its cause.
const MEMORY: Seconds = 300;
/// Beyond this many copies in `BURST_SECONDS`, whatever their causes, a removal waits that long to see if more follow.
const BURST: usize = 16;
const BURST_SECONDS: Seconds = 15;
/// More than any of these count as one cause.
const MOST_WAITING: usize = 45;
const CAUSES_A_MINUTE: usize = 45;
const COPIES_A_MINUTE: usize = 150;
/// How long a hold lasts once it holds nothing. Its Works may have yet to be marked.
const LINGER: Seconds = 15;
/// How long an approval lasts at most. A Work whose template is frozen may keep its mark for longer.
const LONGEST_APPROVAL: Seconds = 600;
/// How often an applier confirms its count of held copies.
const CONFIRMATION: Seconds = 60;

pub fn lease_name() -> Name {
    Name::new(SYSTEM_NAMESPACE, BRAKES_LEASE)
}

/// What the flags say. A replica shows it on its Lease, for `plan`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Brake {
    pub is_on: bool,
    /// None to wait until approved.
    pub wait_seconds: Option<Seconds>,
    pub covers_deleted_templates: bool,
    #[serde(skip)]
    pub allowance: usize,
}

impl Brake {
    pub const OFF: Self =
        Self { is_on: false, wait_seconds: None, covers_deleted_templates: false, allowance: ALLOWANCE };

    pub fn waiting(wait_seconds: Option<Seconds>) -> Self {
        Self { is_on: true, wait_seconds, ..Self::OFF }
    }
}

impl Default for Brake {
    fn default() -> Self {
        Self::waiting(Some(600))
    }
}

/// By cause. A stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ledger(BTreeMap<String, Entry>);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Entry {
    /// By a digest of the Work's or the copy's uid: when it asked, and from when it may go.
    permits: BTreeMap<String, [Seconds; 2]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    hold: Option<Hold>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Hold {
    pub since: Seconds,
    /// None until it is approved, if it waits for that.
    pub until: Option<Seconds>,
    /// How many Works it holds.
    works: usize,
    /// By cluster: how many copies without a Work it holds, and when the applier last said so.
    strays: BTreeMap<String, (usize, Seconds)>,
}

impl Hold {
    pub fn is_over(&self, now: Seconds) -> bool {
        self.until.is_some_and(|until| until <= now)
    }

    pub fn strays(&self) -> usize {
        self.strays.values().fold(0, |sum, (count, _)| sum.saturating_add(*count))
    }

    pub fn copies(&self) -> usize {
        self.works.saturating_add(self.strays())
    }

    /// For people: what waits, why, for how long, and how to end that.
    pub fn describe(&self, cause: &str) -> String {
        let end = self.until.map_or("it is approved".into(), time::format);
        let copies = if self.copies() == 1 { "1 copy".into() } else { format!("{} copies", self.copies()) };
        format!("the deletion brake holds the removal of {copies} until {end}. Cause: {cause}. {}", remedy(cause))
    }
}

/// What `fairlead approve-removals` knows a cause by.
pub fn id_of(cause: &str) -> String {
    digest(cause.as_bytes())[..8].into()
}

pub fn remedy(cause: &str) -> String {
    format!("Undo that, or run `fairlead approve-removals {}`", id_of(cause))
}

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Go,
    /// It may go at this time, unless a hold begins first.
    From(Seconds),
    /// For this cause, which is the one that it gave or `cause::MANY`.
    Held(String),
}

impl Ledger {
    /// One that cannot be read is empty, and so begins to count afresh.
    pub fn on(lease: &Meta) -> Self {
        lease.annotation(BRAKE).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }

    pub fn noted_on(&self, lease: &Meta) -> Meta {
        let mut meta = lease.clone();
        meta.annotations.insert(BRAKE.into(), json!(self).to_string());
        meta
    }

    pub fn holds(&self) -> impl Iterator<Item = (&str, &Hold)> {
        self.0.iter().filter_map(|(cause, entry)| Some((cause.as_str(), entry.hold.as_ref()?)))
    }

    /// The holds that keep copies from going now.
    pub fn in_force(&self, now: Seconds) -> impl Iterator<Item = (&str, &Hold)> {
        self.holds().filter(move |(_, hold)| !hold.is_over(now))
    }

    pub fn holds_for(&self, cause: &str, now: Seconds) -> bool {
        self.0.get(cause).and_then(|entry| entry.hold.as_ref()).is_some_and(|hold| !hold.is_over(now))
    }

    /// Whether the object with this uid may be removed. The answer stands once the ledger is stored, and asking again
    /// gives the same.
    pub fn admit(&mut self, brake: &Brake, cause: &str, uid: &str, now: Seconds) -> Verdict {
        let id = id_of(uid);
        if let Some([_, from]) = self.0.get(cause).and_then(|entry| entry.permits.get(&id)) {
            return if *from <= now { Verdict::Go } else { Verdict::From(*from) };
        }
        match self.0.get(cause).and_then(|entry| entry.hold.as_ref()) {
            Some(hold) if hold.is_over(now) => return Verdict::Go,
            Some(_) => return Verdict::Held(cause.into()),
            // Its end lets go only what it held, which has that for its cause by then.
            None if self.holds_for(cause::MANY, now) => return Verdict::Held(cause::MANY.into()),
            None => {}
        }
        self.0.retain(|_, entry| {
            entry.permits.retain(|_, [asked, _]| now.saturating_sub(*asked) < MEMORY);
            entry.hold.is_some() || !entry.permits.is_empty()
        });
        let asked_within = |seconds: Seconds| {
            let recent =
                move |entry: &Entry| entry.permits.values().filter(|[asked, _]| now - seconds < *asked).count();
            self.0.values().map(recent).filter(|copies| *copies > 0)
        };
        let waiting = self.0.values().flat_map(|entry| entry.permits.values()).filter(|[_, from]| now < *from).count();
        let is_flood = waiting >= MOST_WAITING
            || asked_within(60).count() >= CAUSES_A_MINUTE
            || asked_within(60).sum::<usize>() >= COPIES_A_MINUTE;
        let from = if asked_within(BURST_SECONDS).sum::<usize>() < BURST { now } else { now + BURST_SECONDS };
        let permits = &mut self.0.entry(cause.into()).or_default().permits;
        if permits.len() >= brake.allowance {
            self.begin_hold(brake, cause, now)
        } else if is_flood {
            self.begin_hold(brake, cause::MANY, now)
        } else {
            permits.insert(id, [now, from]);
            if from == now { Verdict::Go } else { Verdict::From(from) }
        }
    }

    fn begin_hold(&mut self, brake: &Brake, cause: &str, now: Seconds) -> Verdict {
        for (_, entry) in self.0.iter_mut().filter(|(other, _)| cause == cause::MANY || *other == cause) {
            entry.permits.retain(|_, [_, from]| *from <= now);
        }
        let until = brake.wait_seconds.map(|wait| now.saturating_add(wait));
        self.0.entry(cause.into()).or_default().hold = Some(Hold { since: now, until, ..Hold::default() });
        Verdict::Held(cause.into())
    }

    /// Ends the holds whose cause `is_meant`.
    pub fn approve(&mut self, is_meant: impl Fn(&str) -> bool, now: Seconds) {
        let holds = self.0.iter_mut().filter(|(cause, _)| is_meant(cause)).filter_map(|(_, entry)| entry.hold.as_mut());
        holds.filter(|hold| !hold.is_over(now)).for_each(|hold| hold.until = Some(now));
    }

    /// For an applier: notes how many copies without a Work it holds back in a cluster.
    pub fn count_strays(&mut self, cause: &str, cluster: &str, count: usize, now: Seconds) {
        let Some(hold) = self.0.get_mut(cause).and_then(|entry| entry.hold.as_mut()) else { return };
        if hold.strays.get(cluster).is_none_or(|(known, at)| *known != count || now.saturating_sub(*at) >= CONFIRMATION)
        {
            hold.strays.insert(cluster.into(), (count, now));
        }
    }

    pub fn forget_strays(&mut self, cluster: &str) {
        self.0.values_mut().filter_map(|entry| entry.hold.as_mut()).for_each(|hold| _ = hold.strays.remove(cluster));
    }

    /// Brings the counts up to date, and forgets a hold whose cause was mended or whose copies have gone.
    pub fn tend(&mut self, works_held_for: impl Fn(&str) -> usize, now: Seconds) {
        self.0.retain(|cause, entry| {
            let Some(hold) = &mut entry.hold else { return true };
            hold.works = works_held_for(cause);
            hold.strays.retain(|_, (_, at)| now.saturating_sub(*at) < 2 * CONFIRMATION);
            match hold.until.filter(|_| hold.is_over(now)).map(|until| now.saturating_sub(until)) {
                Some(over_for) => over_for < if hold.copies() > 0 { LONGEST_APPROVAL } else { LINGER },
                None => hold.copies() > 0 || now.saturating_sub(hold.since) < LINGER,
            }
        });
    }
}
