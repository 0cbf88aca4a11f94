//! Everything that the applier decides about one manifest of a Work, in the same shape as a template's `step`.

pub mod removal;
pub mod report;

use serde_json::Value;

use super::{
    copy::{self, Origin, Owner, Stamp},
    interpret::has_finished,
};
use crate::api::{
    common::Condition,
    json,
    object::{Meta, Name, ObjectKey},
    work::{APPLIED, Work},
};

/// More repairs than this, with no calm between them, mean that something in the member is fighting back.
const REPAIRS_IN_A_ROW: u32 = 5;
/// In milliseconds.
const CALM: i64 = 10_000;

/// What the member made of our last write. Its webhooks and defaults may have changed it, and that is not drift.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Settled {
    result: u64,
    repairs: u32,
    at: i64,
}

pub struct Facts<'a> {
    pub work: &'a Work,
    pub origin: &'a Origin,
    /// The manifest as it should be created.
    pub desired: Value,
    pub now_millis: i64,
    pub copy: Option<Value>,
    pub settled: Option<Settled>,
    /// A copy that ran to its end and was removed, perhaps before its Work could say so.
    pub finished: Option<Value>,
    pub answers: Answers,
}

/// The answer to each `Need`.
#[derive(Default)]
pub struct Answers {
    pub is_copy_live: bool,
    pub is_work_verified: bool,
    pub other_work_exists: Option<bool>,
    pub update: Option<Value>,
    pub dry_run: Option<Value>,
}

#[derive(Debug, PartialEq)]
pub enum Need {
    /// The copy, read live.
    Copy,
    /// A live read that shows the Work to be at this very version.
    VerifiedWork,
    /// Whether this Work exists, read live.
    OtherWork(Name),
    /// The desired object, with all that the member owns of its copy.
    Update,
    /// What the member would store for that.
    DryRun,
}

#[derive(Debug, PartialEq)]
pub enum Step {
    Need(Need),
    Create,
    /// Replaces the copy with `answers.update`. `repairs` counts the drift that was undone in a row, this one included.
    Update {
        repairs: u32,
    },
    /// The copy, if there is one, stays as it is.
    Rest,
    /// The same, and it differs from its manifest only by what the member makes of that.
    Settle(Settled),
    /// This is what is left of a copy that ran to its end. To make it again would run it again.
    Finished(Value),
    Refuse(String),
}

impl Facts<'_> {
    /// For a copy as the member has just stored it.
    pub fn settled_as(&self, copy: &Value, repairs: u32) -> Settled {
        Settled { result: copy::our_part(copy, &self.desired), repairs, at: self.now_millis }
    }
}

pub fn step(facts: &Facts) -> Step {
    let decided = match &facts.copy {
        _ if facts.work.spec.suspend_dispatching == Some(true) => Ok(Step::Rest),
        Some(copy) => update(facts, copy),
        None => create(facts),
    };
    decided.unwrap_or_else(Step::Need)
}

fn require(is_there: bool, need: Need) -> Result<(), Need> {
    if is_there { Ok(()) } else { Err(need) }
}

/// A Work's first try creates without looking, since nearly every copy is new.
fn create(facts: &Facts) -> Result<Step, Need> {
    let is_first_try = Condition::find(&facts.work.status.conditions, APPLIED).is_none();
    require(is_first_try || facts.answers.is_copy_live, Need::Copy)?;
    if let Some(finished) = finished(facts) {
        return Ok(Step::Finished(finished));
    }
    // The copy may be gone because a replica that saw the Work's deletion before we did has removed it.
    require(is_first_try || facts.answers.is_work_verified, Need::VerifiedWork)?;
    Ok(Step::Create)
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

fn update(facts: &Facts, copy: &Value) -> Result<Step, Need> {
    let Facts { work, desired, settled, answers, .. } = facts;
    if Meta::of(copy).is_deleting() {
        return Ok(Step::Refuse("the member is still deleting an object of this name".into()));
    }
    let owner = copy::owner(copy, &work.metadata, facts.origin);
    if let Some(refusal) = refusal(facts, &owner)? {
        return Ok(Step::Refuse(refusal));
    }
    let actual = copy::our_part(copy, desired);
    if owner == Owner::Current && settled.is_some_and(|last| last.result == actual) {
        return Ok(Step::Rest);
    }
    let update = answers.update.as_ref().ok_or(Need::Update)?;
    if owner != Owner::Current {
        return Ok(Step::Update { repairs: 0 });
    }
    if actual == copy::our_part(update, desired) {
        return Ok(Step::Rest);
    }
    let repairs = settled.filter(|last| facts.now_millis - last.at < CALM).map_or(0, |last| last.repairs);
    if repairs >= REPAIRS_IN_A_ROW {
        return Ok(Step::Refuse("something in the member keeps changing it back".into()));
    }
    let is_drift = actual != copy::our_part(answers.dry_run.as_ref().ok_or(Need::DryRun)?, desired);
    Ok(if is_drift { Step::Update { repairs: repairs + 1 } } else { Step::Settle(facts.settled_as(copy, repairs)) })
}

/// The copy was read before the Work is verified, and is replaced only at that version, so older never overwrites newer.
fn refusal(Facts { work, desired, answers, .. }: &Facts, owner: &Owner) -> Result<Option<String>, Need> {
    let refusal = match owner {
        Owner::Current | Owner::Earlier => return Ok(None),
        Owner::OtherWork(other) if other.namespace == work.metadata.namespace => {
            let exists = answers.other_work_exists.ok_or_else(|| Need::OtherWork(other.clone()))?;
            exists.then(|| format!("it belongs to Work {}", other.name))
        }
        Owner::Namesake => None,
        _ if copy::may_overwrite(desired, &work.metadata) => None,
        Owner::Member => Some("the member has its own; set conflictResolution to Overwrite to take it over".into()),
        Owner::OtherHub | Owner::OtherWork(_) => {
            Some("another hub or Cluster manages it; set conflictResolution to Overwrite to take it over".into())
        }
    };
    require(refusal.is_some() || answers.is_work_verified, Need::VerifiedWork)?;
    Ok(refusal)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::decide::fixtures::{deployment, merged, typed};

    pub fn work(patch: Value) -> Work {
        let metadata = json!({"namespace": "karmada-es-a", "name": "w", "uid": "u", "generation": 2});
        typed(merged(json!({"metadata": metadata, "spec": {}}), patch))
    }

    pub fn origin() -> Origin {
        Origin { hub: "h".into(), cluster: "c".into() }
    }

    /// The copy that a Work with this patch would have made.
    pub fn written(patch: Value) -> Value {
        copy::desired(&deployment(json!({})), &work(patch), &origin())
    }

    /// Meets every need as a member would that adds nothing, and lists them before the decision.
    fn story(work: &Work, copy: Option<Value>, settled: Option<Settled>) -> String {
        let (origin, mut said) = (origin(), Vec::new());
        let desired = copy::desired(&deployment(json!({})), work, &origin);
        let answers = Answers::default();
        let mut facts = Facts { work, origin: &origin, desired, now_millis: 0, copy, settled, finished: None, answers };
        loop {
            let (next, answers) = (step(&facts), &mut facts.answers);
            said.push(format!("{next:?}"));
            match next {
                Step::Need(Need::Copy) => answers.is_copy_live = true,
                Step::Need(Need::VerifiedWork) => answers.is_work_verified = true,
                Step::Need(Need::OtherWork(_)) => answers.other_work_exists = Some(true),
                Step::Need(Need::Update) => answers.update = Some(facts.desired.clone()),
                Step::Need(Need::DryRun) => answers.dry_run = answers.update.clone(),
                _ => return said.join(" "),
            }
        }
    }

    #[test]
    fn a_copy_is_written_only_by_its_own_work_and_only_after_the_reads_that_prove_it() {
        let tried = json!({"status": {"conditions": [Condition::new(APPLIED, true, "R", "")]}});
        let overwriting = json!({"metadata": {"annotations": {"work.karmada.io/conflict-resolution": "overwrite"}}});
        let drifted = merged(written(json!({})), json!({"spec": {"replicas": 1}}));
        let fought = Some(Settled { result: 0, repairs: REPAIRS_IN_A_ROW, at: 0 });
        let (plain, stamped) = (json!({}), |metadata| Some(written(json!({"metadata": metadata}))));
        for (patch, copy, settled, start) in [
            (&plain, None, None, "Create"),
            (&tried, None, None, "Need(Copy) Need(VerifiedWork) Create"),
            (&json!({"spec": {"suspendDispatching": true}}), None, None, "Rest"),
            (&plain, stamped(json!({})), None, "Need(Update) Rest"),
            (&plain, stamped(json!({"generation": 1})), None, "Need(Update) Update { repairs: 0 }"),
            (&plain, stamped(json!({"generation": 3})), None, "Need(VerifiedWork) Need(Update) Update"),
            (&plain, Some(drifted.clone()), None, "Need(Update) Need(DryRun) Update { repairs: 1 }"),
            (&plain, Some(drifted), fought, "Need(Update) Refuse(\"something in the member"),
            (&plain, Some(deployment(json!({}))), None, "Refuse(\"the member has its own"),
            (&overwriting, Some(deployment(json!({}))), None, "Need(VerifiedWork) Need(Update) Update"),
            (&overwriting, stamped(json!({"name": "x", "uid": "v"})), None, "Need(OtherWork("),
        ] {
            let said = story(&work(patch.clone()), copy, settled);
            assert!(said.starts_with(start), "{said}, not {start}");
        }
    }
}
