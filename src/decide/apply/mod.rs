//! Everything that the applier decides about one manifest of a Work, in the same shape as a template's `step`.

pub mod data;
mod refused;
pub mod removal;
pub mod report;
#[cfg(test)]
mod tests;
mod update;

use std::collections::BTreeMap;

use serde_json::Value;

use super::{
    copy::{self, Origin, Owner, Stamp},
    drift::{self, Change, Drift, Handling, Outcome, WHOLE_COPY},
    interpret::has_finished,
    merge::record,
};
use crate::api::{
    common::Condition,
    json,
    object::{Meta, Name, ObjectKey},
    time,
    work::{APPLIED, DRIFTED, Work},
};

/// In milliseconds. A pause can be lifted early, and a Cluster's annotations wake no Work.
const RECHECK_PAUSE: i64 = 10_000;

/// How a copy stands once nothing is left to write.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Findings {
    pub drift: Vec<Drift>,
    /// Why the copy is not all that its manifest says.
    pub failure: Option<String>,
    /// When to look again, though nothing has changed.
    pub recheck_at: Option<i64>,
}

/// What an applier remembers of a copy. Losing it costs a few reads, and causes no write.
#[derive(Clone, Debug, Default)]
pub struct Memory {
    /// The findings, and a fingerprint of the copy and the Work that they are about.
    settled: Option<(u64, Findings)>,
    /// How many repairs there have been in a row, and when the last was.
    repairs: u32,
    repaired_at: i64,
    /// Kept until the Work's status has it.
    pub unreported: Vec<Drift>,
}

impl Memory {
    pub fn is_settled(&self) -> bool {
        self.settled.is_some()
    }

    /// For a copy that is new to this applier. A fight goes on where its Work says that it was.
    pub fn of(work: &Work) -> Self {
        let drifted = Condition::find(&work.status.conditions, DRIFTED);
        let fight = drifted.filter(|it| drift::listed_in(it).any(|drift| drift.outcome == Outcome::Contested));
        match fight.and_then(|fight| time::parse(&fight.last_transition_time)) {
            Some(since) => {
                Self { repairs: update::REPAIRS_IN_A_ROW, repaired_at: since.saturating_mul(1000), ..Self::default() }
            }
            None => Self::default(),
        }
    }
}

pub struct Facts<'a> {
    pub work: &'a Work,
    pub origin: &'a Origin,
    /// The manifest with our marks.
    pub desired: Value,
    pub now_millis: i64,
    pub copy: Option<Value>,
    pub memory: Memory,
    /// This pass has written the copy.
    pub has_written: bool,
    /// A copy that ran to its end and was removed, perhaps before its Work could say so.
    pub finished: Option<Value>,
    pub answers: Answers,
}

/// The answer to each `Need`. They hold for one version of the copy.
#[derive(Default)]
pub struct Answers {
    pub is_copy_live: bool,
    pub has_managers: bool,
    pub is_work_verified: bool,
    pub other_work_exists: Option<bool>,
    pub cluster: Option<Meta>,
    pub retained: Option<Value>,
    /// By an update's fingerprint: what the member would store, or why it refuses. A refused write is noted here too.
    pub dry_runs: BTreeMap<u64, Result<Value, String>>,
    pub would_create: Option<bool>,
}

#[derive(Debug, PartialEq)]
pub enum Need {
    /// The copy, read live.
    Copy,
    /// The same, with its `managedFields`.
    Managers,
    /// A live read that shows the Work to be at this very version.
    VerifiedWork,
    /// Whether this Work exists, read live.
    OtherWork(Name),
    /// The Cluster's metadata, read live.
    Cluster,
    /// The desired object, with what the interpreter says is the member's.
    Retained,
    /// What the member makes of this update.
    DryRun(Value),
    /// Whether the member would take the desired object as a new one.
    DryRunCreate,
}

#[derive(Debug, PartialEq)]
pub struct Write {
    pub object: Value,
    /// Its key in `Answers::dry_runs`.
    pub attempt: u64,
    repaired: Vec<Drift>,
    /// If it is a repair, how many there will have been in a row.
    repairs: Option<u32>,
}

impl Write {
    pub fn is_repair(&self) -> bool {
        self.repairs.is_some()
    }

    /// A repair may also only put our marks back.
    pub fn undoes_drift(&self) -> bool {
        !self.repaired.is_empty()
    }
}

#[derive(Debug, PartialEq)]
pub enum Step {
    Need(Need),
    Create(Write),
    Update(Write),
    /// The Work is suspended, so the copy is not even compared.
    Rest,
    /// The copy, if there is one, stays as it is.
    Settle(Findings),
    /// This is what is left of a copy that ran to its end. To make it again would run it again.
    Finished(Value),
    Refuse(String),
}

impl Facts<'_> {
    /// Takes in another version of the copy, which was read live or is a write's reply.
    pub fn see(&mut self, copy: Option<Value>) {
        (self.copy, self.answers) = (copy, Answers { is_copy_live: true, ..Answers::default() });
    }

    /// The same, with its managers. The answers so far stand if it is the same version.
    pub fn see_managers(&mut self, copy: Option<Value>) {
        let version = |copy: &Option<Value>| copy.as_ref().map(|copy| Meta::of(copy).resource_version);
        if version(&copy) == version(&self.copy) {
            self.copy = copy;
        } else {
            self.see(copy);
        }
        self.answers.has_managers = true;
    }

    pub fn has_stamp(&self) -> bool {
        self.copy.as_ref().and_then(Stamp::on).is_some()
    }

    pub fn note_written(&mut self, write: Write, reply: Value) {
        if let Some(repairs) = write.repairs {
            (self.memory.repairs, self.memory.repaired_at) = (repairs, self.now_millis);
        }
        if !write.repaired.is_empty() {
            self.memory.unreported = write.repaired;
        }
        self.has_written = true;
        self.see(Some(reply));
    }

    pub fn note_settled(&mut self, findings: &Findings) {
        self.memory.settled = self.copy.as_ref().map(|copy| (self.fingerprint(copy), findings.clone()));
    }

    fn fingerprint(&self, copy: &Value) -> u64 {
        json::fingerprint(&(
            copy::our_part(copy, &self.desired),
            &self.work.metadata.uid,
            self.work.metadata.generation,
        ))
    }

    fn was_applied(&self) -> bool {
        self.work.status.outcome_of(self.work.metadata.generation).is_some_and(Condition::holds)
    }

    fn require_managers(&self) -> Result<(), Need> {
        require(self.answers.has_managers, Need::Managers)
    }

    fn dry_run(&self, update: &Value) -> Result<&Result<Value, String>, Need> {
        self.answers.dry_runs.get(&json::fingerprint(update)).ok_or_else(|| Need::DryRun(update.clone()))
    }

    /// Why the member refuses an update, if it is known to.
    fn refusal_of(&self, update: &Value) -> Option<&str> {
        self.answers.dry_runs.get(&json::fingerprint(update))?.as_ref().err().map(String::as_str)
    }

    /// Read live, since someone who has just paused repair is about to rely on it.
    fn is_paused(&self, findings: &mut Findings) -> Result<bool, Need> {
        require(self.answers.is_work_verified, Need::VerifiedWork)?;
        let both = [&self.work.metadata, self.answers.cluster.as_ref().ok_or(Need::Cluster)?];
        let until = both.into_iter().filter_map(|meta| drift::paused_until(meta, self.now_millis / 1000)).max();
        findings.recheck_at = until.map(|until| until.saturating_mul(1000).min(self.now_millis + RECHECK_PAUSE));
        Ok(until.is_some())
    }
}

pub fn step(facts: &Facts) -> Step {
    let decided = match (&facts.copy, Handling::of(|key| json::annotation(&facts.desired, key))) {
        _ if facts.work.spec.suspend_dispatching == Some(true) => Ok(Step::Rest),
        (_, Err(fault)) => Ok(Step::Refuse(fault)),
        (Some(copy), Ok(handling)) => update(facts, copy, &handling),
        (None, Ok(handling)) => create(facts, &handling),
    };
    decided.unwrap_or_else(Step::Need)
}

fn require(is_there: bool, need: Need) -> Result<(), Need> {
    if is_there { Ok(()) } else { Err(need) }
}

/// A Work's first try creates without looking, since nearly every copy is new.
fn create(facts: &Facts, handling: &Handling) -> Result<Step, Need> {
    let is_first_try = Condition::find(&facts.work.status.conditions, APPLIED).is_none();
    require(is_first_try || facts.answers.is_copy_live, Need::Copy)?;
    if let Some(finished) = finished(facts) {
        return Ok(Step::Finished(finished));
    }
    // The copy may be gone because a replica that saw the Work's deletion before we did has removed it.
    require(is_first_try || facts.answers.is_work_verified, Need::VerifiedWork)?;
    let is_deletion = |drift: &Drift| drift.path == WHOLE_COPY && drift.outcome != Outcome::Repaired;
    let is_known_gone = facts.work.status.outcome_of(facts.work.metadata.generation).is_some()
        && drift::reported(&facts.work.status.conditions).iter().any(is_deletion);
    let (mut repaired, (repairs, next_repair)) = (Vec::new(), update::fight(facts));
    if facts.was_applied() || is_known_gone {
        let (mut gone, mut findings) = (Drift::new(WHOLE_COPY, Change::Removed, None), Findings::default());
        gone.outcome = match handling.mode {
            drift::Mode::Report => Outcome::Reported,
            _ if facts.is_paused(&mut findings)? => Outcome::Paused,
            _ if facts.now_millis < next_repair => Outcome::Contested,
            _ => Outcome::Repaired,
        };
        if gone.outcome != Outcome::Repaired {
            let mut why = "it was deleted in the member, and repair is paused or off";
            if gone.outcome == Outcome::Contested {
                (why, findings.recheck_at) = ("something in the member keeps deleting it", Some(next_repair));
            }
            return Ok(Step::Settle(Findings { drift: vec![gone], failure: Some(why.into()), ..findings }));
        }
        repaired.push(gone);
    }
    let mut object = facts.desired.clone();
    record::note(&mut object, &copy::fields(&facts.desired, &facts.desired), &Default::default());
    let repairs = (!repaired.is_empty()).then_some(repairs + 1);
    Ok(Step::Create(Write { object, attempt: 0, repaired, repairs }))
}

fn finished(Facts { work, desired, finished, .. }: &Facts) -> Option<Value> {
    let is_ours = |copy: &&Value| Stamp::on(copy).is_some_and(|stamp| stamp.work == work.metadata.uid);
    finished.as_ref().filter(is_ours).cloned().or_else(|| {
        let (key, mut reports) = (ObjectKey::of(desired), work.status.manifest_statuses.iter());
        let report = reports.find(|report| report.identifier.key() == key)?.status.as_ref()?;
        let mut copy = desired.clone();
        json::set(&mut copy, &["status"], report.0.clone());
        has_finished(&key, &report.0).then_some(copy)
    })
}

fn update(facts: &Facts, copy: &Value, handling: &Handling) -> Result<Step, Need> {
    if Meta::of(copy).is_deleting() {
        return Ok(Step::Refuse("the member is still deleting an object of this name".into()));
    }
    let owner = copy::owner(copy, &facts.work.metadata, facts.origin);
    if let Some(refusal) = refusal(facts, &owner)? {
        return Ok(Step::Refuse(refusal));
    }
    match &facts.memory.settled {
        Some((seen, findings))
            if *seen == facts.fingerprint(copy) && findings.recheck_at.is_none_or(|at| facts.now_millis < at) =>
        {
            Ok(Step::Settle(findings.clone()))
        }
        _ => update::decide(facts, copy, &owner, handling),
    }
}

/// The copy was read before the Work is verified, and is replaced only at that version, so older never overwrites newer.
fn refusal(Facts { work, desired, answers, .. }: &Facts, owner: &Owner) -> Result<Option<String>, Need> {
    let refusal = match owner {
        Owner::Current | Owner::Earlier => return Ok(None),
        Owner::OtherWork(other) if other.namespace == work.metadata.namespace => {
            let exists = answers.other_work_exists.ok_or_else(|| Need::OtherWork(other.clone()))?;
            exists.then(|| format!("it belongs to Work {}", other.name))
        }
        Owner::Namesake | Owner::Released => None,
        _ if copy::may_overwrite(desired, &work.metadata) => None,
        Owner::Member => Some("the member has its own; set conflictResolution to Overwrite to take it over".into()),
        Owner::OtherHub | Owner::OtherWork(_) => {
            Some("another hub or Cluster manages it; set conflictResolution to Overwrite to take it over".into())
        }
    };
    require(refusal.is_some() || answers.is_work_verified, Need::VerifiedWork)?;
    Ok(refusal)
}
