//! Finds, by dry runs, how much of an update a member takes when it refuses the whole.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{Facts, Need};
use crate::api::json;

/// Beyond this many, the update counts as refused.
const MOST_DRY_RUNS: usize = 40;

/// The names that lead to a field. A list counts as one field.
type Field = Vec<String>;

pub struct Part {
    pub update: Value,
    pub refused: Vec<Field>,
    /// Those of `refused` that the manifest changes. The others are repairs.
    pub refused_edits: Vec<Field>,
}

fn at<'a>(object: &'a Value, field: &Field) -> &'a Value {
    field.iter().fold(object, |value, name| &value[name])
}

/// Makes a field of `to` what it is in `from`, which may be absent.
pub fn take(from: &Value, to: &mut Value, field: &Field) {
    let path: Vec<_> = field.iter().map(String::as_str).collect();
    json::remove(to, &path);
    json::copy(from, to, &path);
}

/// `update` was refused. `unchanged` has only its marks, and `edits_alone` none of its repairs. `cleared` is the same
/// update without the member's leftovers. None if no part of it should go through.
pub fn accepted_part(
    facts: &Facts,
    unchanged: &Value,
    edits_alone: &Value,
    update: &Value,
    cleared: Value,
) -> Result<Option<Part>, Need> {
    if facts.dry_run(&cleared)?.is_ok() {
        return Ok(Some(Part { update: cleared, refused: Vec::new(), refused_edits: Vec::new() }));
    }
    let mut accepted = edits_alone.clone();
    if facts.dry_run(edits_alone)?.is_err() {
        // If the member would not take the manifest as a new object either, the edit is at fault, and half of it may be worse.
        if !facts.answers.would_create.ok_or(Need::DryRunCreate)? || facts.dry_run(unchanged)?.is_err() {
            return Ok(None);
        }
        accepted = unchanged.clone();
    }
    let (mut open, mut refused) = (vec![Field::new()], Vec::new());
    while let Some(field) = open.pop() {
        if facts.answers.dry_runs.len() > MOST_DRY_RUNS {
            return Ok(None);
        }
        let mut attempt = if field.is_empty() { update.clone() } else { accepted.clone() };
        if !field.is_empty() {
            take(update, &mut attempt, &field);
        }
        if facts.dry_run(&attempt)?.is_ok() {
            accepted = attempt;
        } else if let (Value::Object(old), Value::Object(new)) = (at(&accepted, &field), at(update, &field)) {
            let names: BTreeSet<_> = old.keys().chain(new.keys()).filter(|it| old.get(*it) != new.get(*it)).collect();
            open.extend(names.into_iter().rev().map(|name| [&field[..], std::slice::from_ref(name)].concat()));
        } else {
            refused.push(field);
        }
    }
    let is_edit = |field: &&Field| at(&accepted, field) != at(edits_alone, field);
    let refused_edits: Vec<_> = refused.iter().filter(is_edit).cloned().collect();
    // As with a new claim template and the mount that names it: the pods could not start.
    let (had, has) = (names_in(unchanged), names_in(&accepted));
    let dangles = |field| names_in(at(update, field)).iter().any(|name| has.contains(name) && !had.contains(name));
    let is_sound = !refused_edits.iter().any(dangles) && facts.refusal_of(&accepted).is_none();
    Ok(is_sound.then_some(Part { update: accepted, refused, refused_edits }))
}

/// The value of every field called `name`, at any depth.
fn names_in(value: &Value) -> BTreeSet<&str> {
    let children = value.as_object().into_iter().flat_map(|fields| fields.values()).chain(json::items(value));
    children.flat_map(names_in).chain(value["name"].as_str()).collect()
}
