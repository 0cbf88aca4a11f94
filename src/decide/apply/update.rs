//! What to do about a copy that exists and is ours to write: pass an edit on, repair drift, or report it.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{Facts, Findings, Need, Step, Write, refused};
use crate::{
    api::{
        json,
        marks::STAMP,
        object::{ObjectKey, has_other_writers},
    },
    decide::{
        autoscale::members,
        copy::{self, Owner},
        drift::{Change, Drift, Handling, Outcome},
        interpret::custom::may_be_custom,
        merge::{Clearing, Merge, Merged, Standing, Versions, managers::Managers, record},
    },
};

// All in milliseconds.
/// More repairs than this, each soon after the last, mean that something in the member is fighting back.
pub const REPAIRS_IN_A_ROW: u32 = 5;
const FIRST_WAIT_IN_A_FIGHT: i64 = 60_000;
const LONGEST_WAIT_IN_A_FIGHT: i64 = 960_000;
/// A fight is over if no repair was needed for this long.
const CALM: i64 = 300_000;
/// What a member refuses now it may take later, as when a storage class comes to allow expansion.
const RECHECK_REFUSAL: i64 = 300_000;

/// The three versions of a copy's fields.
struct Comparison<'a> {
    applied: Option<Value>,
    wanted: Value,
    copy: Value,
    managers: Managers<'a>,
    /// Without a record, those whose fields the manifest replaces.
    authors: BTreeSet<String>,
    standing: Standing,
}

impl Comparison<'_> {
    fn merge(&self, clears_leftovers: bool, repairs: &dyn Fn(&Drift) -> bool) -> Merged {
        self.merge_into(&self.copy, clears_leftovers, repairs)
    }

    fn merge_into(&self, copy: &Value, clears_leftovers: bool, repairs: &dyn Fn(&Drift) -> bool) -> Merged {
        let clearing = match self.applied {
            None => Clearing::WrittenBy(&self.authors),
            Some(_) if clears_leftovers => Clearing::Leftovers,
            Some(_) => Clearing::None,
        };
        let versions = Versions { applied: self.applied.as_ref(), wanted: Some(&self.wanted), copy: Some(copy) };
        Merge { clearing, repairs, is_unmanaged: self.managers.is_empty(), standing: &self.standing }
            .run(versions, &self.managers)
    }
}

/// `kubectl rollout undo` brings back a Deployment's old annotations, and with them an old stamp.
fn was_rolled_back(facts: &Facts, copy: &Value, owner: &Owner) -> Result<bool, Need> {
    if *owner != Owner::Earlier || !facts.was_applied() {
        return Ok(false);
    }
    facts.require_managers()?;
    Ok(Managers::of(copy).field("metadata").field("annotations").field(STAMP).other().is_some())
}

pub fn decide(facts: &Facts, copy: &Value, owner: &Owner, handling: &Handling) -> Result<Step, Need> {
    let retained = facts.answers.retained.as_ref().ok_or(Need::Retained)?;
    let retained = &*members::with_count(retained, &facts.work.metadata, &facts.desired, copy);
    let (manifest, wanted) = (copy::fields(&facts.desired, &facts.desired), copy::fields(retained, retained));
    let (record, standing) = record::on(copy).filter(|_| *owner != Owner::Member).unzip();
    let (has_record, standing) = (record.is_some(), standing.unwrap_or_default());
    // A copy that an earlier release wrote has no record, and needs none until its manifest changes or it drifts.
    let is_current = *owner == Owner::Current && record.as_ref().is_none_or(|it| record::is_same(it, &manifest));
    let is_edit = !is_current && !was_rolled_back(facts, copy, owner)?;
    let applied = if is_edit { record } else { Some(wanted.clone()) };
    let (managers, authors) = (Managers::of(copy), BTreeSet::new());
    let mut versions = Comparison { applied, wanted, copy: copy::fields(copy, retained), managers, authors, standing };
    let mut edited = versions.merge(false, &|_| false);
    if edited.depends_on_managers || (has_other_writers(copy) && (edited.has_more || is_edit)) {
        facts.require_managers()?;
    }
    if versions.applied.is_none() && *owner == Owner::Member {
        versions.authors = std::mem::take(&mut edited.authors);
        edited = versions.merge(false, &|_| false);
    }
    let whole = |fields: Value| copy::with_fields(retained, fields, copy);

    let mut drift = std::mem::take(&mut edited.drift);
    let has_changes = drift.iter().any(|(drift, _)| drift.change != Change::Added && drift.manager.is_some());
    drift.retain(|(drift, _)| !handling.ignores(drift));
    if !drift.is_empty() {
        // What a repair would leave as it is, such as a field that the member does not know, is no drift.
        let repaired = whole(versions.merge(false, &|drift| !handling.ignores(drift)).fields);
        if let Ok(stored) = facts.dry_run(&repaired)? {
            let remaining = versions.merge_into(&copy::fields(stored, retained), false, &|_| false).drift;
            let remaining: BTreeSet<_> = remaining.iter().map(|(drift, value)| (&drift.path, value)).collect();
            drift.retain(|(drift, value)| !remaining.contains(&(&drift.path, value)));
        }
    }
    let mut findings = Findings { drift: drift.into_iter().map(|(drift, _)| drift).collect(), ..Findings::default() };
    let is_due = |drift: &Drift| handling.repairs(drift);
    let has_lost_marks = !is_edit && !copy::has_marks_of(&facts.desired, copy);
    let (repairs, next_repair) = fight(facts);
    let mut outcome = Outcome::Repaired;
    if findings.drift.iter().any(is_due) && facts.is_paused(&mut findings)? {
        outcome = Outcome::Paused;
    } else if (has_lost_marks || findings.drift.iter().any(is_due)) && facts.now_millis < next_repair {
        let writer = findings.drift.iter().filter(|it| is_due(it)).find_map(|it| it.manager.as_deref());
        findings.failure = Some(format!("{} keeps changing it back", writer.unwrap_or("something in the member")));
        (outcome, findings.recheck_at) = (Outcome::Contested, Some(next_repair));
    }
    findings.drift.iter_mut().filter(|drift| is_due(drift)).for_each(|drift| drift.outcome = outcome);
    let due: BTreeSet<_> =
        findings.drift.iter().filter(|it| it.outcome == Outcome::Repaired).map(|it| it.path.clone()).collect();
    let restores_marks = has_lost_marks && outcome != Outcome::Contested;
    // Without a record, the next edit would send every field, and so undo the drift that is to stay.
    let needs_record = !has_record && !facts.has_written && has_changes;
    if !is_edit && due.is_empty() && !restores_marks && !needs_record {
        return Ok(Step::Settle(findings));
    }

    let repairs_due = |drift: &Drift| due.contains(&drift.path);
    let Merged { fields, mut standing, .. } = versions.merge(false, &repairs_due);
    let mut update = whole(fields);
    let mut applied = manifest;
    if let Some(refusal) = facts.refusal_of(&update) {
        facts.require_managers()?;
        let (cleared, edits_alone) = (whole(versions.merge(true, &repairs_due).fields), whole(edited.fields));
        let unchanged = whole(versions.copy.clone());
        let Some(part) = refused::accepted_part(facts, &unchanged, &edits_alone, &update, cleared)? else {
            return Ok(Step::Refuse(refusal.into()));
        };
        for field in &part.refused {
            let is_refused = |drift: &&mut Drift| repairs_due(drift) && drift.is_within(&field.join("."));
            findings.drift.iter_mut().filter(is_refused).for_each(|drift| drift.outcome = Outcome::Unrepairable);
        }
        // The record keeps what was there before, so that the edit is tried again, and can be taken back.
        let before = versions.applied.as_ref().unwrap_or(&versions.copy);
        part.refused_edits.iter().for_each(|field| refused::take(before, &mut applied, field));
        if !part.refused_edits.is_empty() {
            let fields: Vec<_> = part.refused_edits.iter().map(|field| field.join(".")).collect();
            findings.failure = Some(format!("all but {} is up to date: {refusal}", fields.join(", ")));
        }
        findings.recheck_at.get_or_insert(facts.now_millis + RECHECK_REFUSAL);
        if part.update == unchanged && *owner == Owner::Current && !restores_marks {
            return Ok(Step::Settle(findings));
        }
        (update, standing) = (part.update, edited.standing);
    }
    let attempt = json::fingerprint(&update);
    record::note(&mut update, &applied, &standing);
    // Without a status subresource, an update that left the status out would erase it.
    if may_be_custom(&ObjectKey::of(copy).group) {
        json::copy(copy, &mut update, &["status"]);
    }
    findings.drift.retain(|drift| drift.outcome == Outcome::Repaired);
    let is_repair = !findings.drift.is_empty() || restores_marks;
    Ok(Step::Update(Write {
        object: update,
        attempt,
        repaired: findings.drift,
        repairs: is_repair.then_some(repairs + 1),
    }))
}

/// How many repairs there have been in a row, and when the next may be.
pub fn fight(Facts { memory, now_millis, .. }: &Facts) -> (u32, i64) {
    let wait = match memory.repairs.checked_sub(REPAIRS_IN_A_ROW) {
        Some(more) => (FIRST_WAIT_IN_A_FIGHT << more.min(8)).min(LONGEST_WAIT_IN_A_FIGHT),
        None => 0,
    };
    let next = memory.repaired_at + wait;
    (if *now_millis < next + CALM { memory.repairs } else { 0 }, next)
}
