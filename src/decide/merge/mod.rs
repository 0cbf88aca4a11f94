//! Merges a manifest into its copy, for any kind and with no schema.
//!
//! It compares three versions: the manifest that was applied last, the one that is wanted, and the copy. What changed
//! between the first two is an edit, and goes through. Where the copy differs otherwise, its field managers tell drift
//! from the work of the member's admission and controllers, which stays.

mod lists;
pub mod managers;
pub mod record;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value};

use self::managers::{Manager, Managers};
use super::drift::{Change, Drift};
use crate::api::{json, object::FILLED_BY_ADMISSION};

/// Drift that a write left in place: by path, its manager and time. A write to an atomic list makes us the manager of all
/// of it, and the drift in it would pass for admission's from then on.
pub type Standing = BTreeMap<String, (String, Option<String>)>;

const MOST_STANDING: usize = 20;

/// Which of the fields that no manifest is known to have set are taken off.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Clearing<'a> {
    #[default]
    None,
    /// The defaults that the member gave our earlier writes, all that it put into a map which has left the manifest, and
    /// what others put where we now put something. Any of these can make an update invalid.
    Leftovers,
    /// There is no record of the last manifest, so it is taken to be what a control plane or one of these wrote.
    WrittenBy(&'a BTreeSet<String>),
}

#[derive(Clone, Copy)]
pub struct Versions<'a> {
    /// The record of the last manifest.
    pub applied: Option<&'a Value>,
    pub wanted: Option<&'a Value>,
    pub copy: Option<&'a Value>,
}

pub struct Merge<'a> {
    pub clearing: Clearing<'a>,
    /// Which drift to undo.
    pub repairs: &'a dyn Fn(&Drift) -> bool,
    /// The copy has no `managedFields`, or they have not been read. Any difference then counts as drift.
    pub is_unmanaged: bool,
    pub standing: &'a Standing,
}

#[derive(Default)]
pub struct Merged {
    pub fields: Value,
    /// Each with a fingerprint of what the copy has there.
    pub drift: Vec<(Drift, u64)>,
    /// The result may be another once the managers are known.
    pub depends_on_managers: bool,
    /// The copy has fields that the manifest does not.
    pub has_more: bool,
    /// The other managers of fields that the manifest sets, apart from its metadata.
    pub authors: BTreeSet<String>,
    pub standing: Standing,
}

impl Merge<'_> {
    pub fn run(&self, versions: Versions, managers: &Managers) -> Merged {
        let mut walk =
            Walk { rules: self, path: String::new(), managed_at: 0, loses_field: false, found: Merged::default() };
        let fields = walk.value(versions, managers).unwrap_or_default();
        Merged { fields, ..walk.found }
    }
}

struct Walk<'a> {
    rules: &'a Merge<'a>,
    /// Of the field at hand, with a dot before each name.
    path: String,
    /// How much of the path leads to the field that has the managers, which is less within an atomic one.
    managed_at: usize,
    /// The edit takes a field out of the map at hand, or out of one that holds it and is not in the manifest.
    loses_field: bool,
    found: Merged,
}

impl Walk<'_> {
    fn at<T>(&mut self, step: impl std::fmt::Display, walk: impl FnOnce(&mut Self) -> T) -> T {
        let length = self.path.len();
        self.path += &step.to_string();
        let result = walk(self);
        self.path.truncate(length);
        result
    }

    /// None if the field is to be absent.
    fn value(&mut self, versions: Versions, managers: &Managers) -> Option<Value> {
        let outer = self.managed_at;
        if !managers.is_within_atomic() {
            self.managed_at = self.path.len();
        }
        let earlier = self.rules.standing.get(&self.path).filter(|_| managers.other().is_none());
        let earlier =
            earlier.map(|(name, time)| Managers::only(Manager { name, time: time.as_deref(), is_partial: false }));
        let merged = self.managed_value(versions, earlier.as_ref().unwrap_or(managers));
        self.managed_at = outer;
        merged
    }

    fn managed_value(&mut self, versions: Versions, managers: &Managers) -> Option<Value> {
        let Versions { mut applied, wanted, copy } = versions;
        // A large part of a manifest may be recorded by one digest.
        if applied.zip(wanted).is_some_and(|(applied, wanted)| applied.is_string() && record::is_same(applied, wanted))
        {
            applied = wanted;
        }
        let all_are =
            |is_it: fn(&Value) -> bool| copy.is_some() && [applied, wanted, copy].into_iter().flatten().all(is_it);
        let is_edited = || !applied.zip(wanted).is_some_and(|(applied, wanted)| record::is_same(applied, wanted));
        let versions = Versions { applied, wanted, copy };
        match (applied, wanted) {
            (None, None) => self.members_own(copy?, managers),
            _ if all_are(Value::is_object) => self.map(versions, managers),
            _ if all_are(Value::is_array) => self.list(versions, managers),
            (_, Some(wanted)) if !is_edited() && copy != Some(wanted) => {
                let is_repaired = match copy {
                    // Scaling to zero leaves the field with no manager at all.
                    Some(_) => self.is_repaired(Change::Changed, copy, managers.other(), managers.are_only_fairlead()),
                    // Whoever removes a field takes it from its manager, and admission does not.
                    None => self.is_repaired(Change::Removed, None, None, self.was_sent(managers)),
                };
                if is_repaired { Some(wanted.clone()) } else { copy.cloned() }
            }
            _ => {
                if !self.path.starts_with(".metadata") {
                    let others = managers.makers().filter(|it| !it.is_partial);
                    self.found.authors.extend(others.map(|it| it.name.to_owned()));
                }
                wanted.cloned()
            }
        }
    }

    /// Whether the copy still lists the field as Fairlead's.
    fn was_sent(&self, managers: &Managers) -> bool {
        managers.makers().any(|it| it.is_fairlead()) && !managers.is_within_atomic()
    }

    /// Notes a difference from the manifest, unless it `is_admissions`, and says whether to undo it.
    fn is_repaired(&mut self, change: Change, found: Option<&Value>, by: Option<Manager>, is_admissions: bool) -> bool {
        self.found.depends_on_managers = true;
        if is_admissions && !self.rules.is_unmanaged {
            return false;
        }
        let drift = Drift::new(self.path.trim_start_matches('.'), change, by.map(|it| (it.name, it.time)));
        let is_repaired = (self.rules.repairs)(&drift);
        let stands = !is_repaired && change != Change::Added && self.found.standing.len() < MOST_STANDING;
        if let Some(by) = by.filter(|_| stands) {
            self.found.standing.insert(self.path[..self.managed_at].into(), (by.name.into(), by.time.map(Into::into)));
        }
        self.found.drift.push((drift, json::fingerprint(&found)));
        is_repaired
    }

    fn map(&mut self, Versions { applied, wanted, copy }: Versions, managers: &Managers) -> Option<Value> {
        let is_dropped = applied.is_some() && wanted.is_none();
        if is_dropped && self.rules.clearing == Clearing::Leftovers && !self.is_in_metadata() {
            return None;
        }
        let was_empty = applied.or(wanted).and_then(Value::as_object).is_some_and(Map::is_empty);
        let managers = if was_empty { managers.clone().of_empty_map() } else { managers.clone() };
        let names = [wanted, copy].into_iter().flatten().filter_map(Value::as_object).flat_map(Map::keys);
        let mut old_names = applied.and_then(Value::as_object).into_iter().flat_map(Map::keys);
        let loses_field = match wanted {
            Some(wanted) => old_names.any(|name| wanted.get(name).is_none()),
            None => is_dropped || self.loses_field,
        };
        let (outer, mut merged) = (std::mem::replace(&mut self.loses_field, loses_field), Map::new());
        for name in names.collect::<BTreeSet<_>>() {
            let [applied, wanted, copy] = [applied, wanted, copy].map(|map| map?.get(name));
            let walk = |walk: &mut Self| walk.value(Versions { applied, wanted, copy }, &managers.field(name));
            merged.extend(self.at(format_args!(".{name}"), walk).map(|field| (name.clone(), field)));
        }
        self.loses_field = outer;
        // As when a probe's httpGet is put back beside the exec that took its place.
        let has = |map: Option<&Value>, name: &str| map.is_some_and(|map| map.get(name).is_some());
        if self.rules.clearing == Clearing::Leftovers
            && !self.is_in_metadata()
            && merged.keys().any(|it| !has(copy, it))
        {
            merged
                .retain(|name, _| has(wanted, name) || managers.field(name).makers().all(|it| !it.is_a_persons_tool()));
        }
        (wanted.is_some() || !merged.is_empty()).then_some(merged.into())
    }

    /// Labels and annotations, of the copy or of a template in it.
    fn is_in_metadata(&self) -> bool {
        self.path.ends_with(".metadata")
            || [".metadata.labels", ".metadata.annotations"].iter().any(|it| self.path.contains(it))
    }

    /// For a field or an item that only the copy has.
    fn members_own(&mut self, own: &Value, managers: &Managers) -> Option<Value> {
        self.found.has_more = true;
        // A class that once travelled from the hub is in no record, and the member would not fill it in again.
        let is_class = self.path.strip_prefix(".spec.").is_some_and(|field| FILLED_BY_ADMISSION.contains(&field));
        let is_default = |it: &Manager| it.is_fairlead() && !managers.is_within_atomic() && !is_class;
        let is_cleared = match self.rules.clearing {
            // A default may have been derived from the field that goes. The member fills in again what still holds.
            Clearing::None if !self.loses_field => false,
            Clearing::None | Clearing::Leftovers => {
                self.found.depends_on_managers = true;
                managers.makers().any(|it| is_default(&it))
            }
            Clearing::WrittenBy(authors) => {
                self.found.depends_on_managers = true;
                self.rules.is_unmanaged
                    || managers.makers().any(|it| it.is_control_plane() || authors.contains(it.name))
            }
        };
        let person = managers.makers().find(Manager::is_a_persons_tool).filter(|_| !self.is_in_metadata());
        let is_item = self.path.ends_with(']');
        // Others may have put things of their own into a map or a list.
        let has_parts = !is_item && !managers.is_empty() && !managers.is_atomic();
        let versions = Versions { applied: None, wanted: None, copy: Some(own) };
        let is_gone = match own {
            _ if person.is_some() && !is_cleared => {
                let change = if managers.is_within_atomic() { Change::Changed } else { Change::Added };
                self.is_repaired(change, Some(own), person, false)
            }
            Value::Object(fields) if has_parts && !fields.is_empty() => return self.map(versions, managers),
            Value::Array(items) if has_parts && !items.is_empty() => return self.list(versions, managers),
            _ => is_cleared,
        };
        (!is_gone).then(|| own.clone())
    }

    fn list(&mut self, versions: Versions, managers: &Managers) -> Option<Value> {
        let [applied, wanted, copy] = [versions.applied, versions.wanted, versions.copy]
            .map(|list| list.map_or(&[][..], json::items).iter().collect::<Vec<_>>());
        let (key, managers_of) = (lists::key_of(if wanted.is_empty() { &copy } else { &wanted }), managers.items());
        let step = |at: usize, item: &Value| match key.map(|key| (key, &item[key])) {
            Some((key, Value::String(name))) => format!("[{key}={name}]"),
            Some((key, number @ Value::Number(_))) => format!("[{key}={number}]"),
            _ => format!("[{at}]"),
        };

        // For each wanted item, its record and its place in the copy.
        let (mut pairs, mut is_taken) = (vec![(None, None); wanted.len()], vec![false; copy.len()]);
        let (in_wanted, in_copy) = (lists::pair(&applied, &wanted, true), lists::pair(&applied, &copy, true));
        let mut has_lost_track = false;
        for (record, (to, at)) in applied.iter().zip(in_wanted.into_iter().zip(in_copy)) {
            at.into_iter().for_each(|at| is_taken[at] = true);
            to.into_iter().for_each(|to| pairs[to] = (Some(*record), at));
            // An item that is to go, or to change, may be any of those that look like the member's.
            has_lost_track |= at.is_none() && key.is_none() && to.is_none_or(|to| !record::is_same(record, wanted[to]));
        }
        let new: Vec<_> = (0..wanted.len()).filter(|to| pairs[*to].0.is_none()).collect();
        let free: Vec<_> = (0..copy.len()).filter(|at| !is_taken[*at]).collect();
        let [new_items, free_items] =
            [(&new, &wanted), (&free, &copy)].map(|(at, all)| Vec::from_iter(at.iter().map(|at| all[*at])));
        for (to, at) in new.iter().zip(lists::pair(&new_items, &free_items, false)) {
            pairs[*to].1 = at.map(|at| free[at]);
            at.into_iter().for_each(|at| is_taken[free[at]] = true);
        }

        // If we manage an atomic list, nobody but admission has written it since we did.
        let is_as_written =
            managers.is_atomic() && managers.are_only_fairlead() && pairs.iter().any(|it| it.1.is_some());
        let (mut ours, mut put_back) = (Vec::new(), Vec::new());
        for (to, (record, at)) in pairs.iter().copied().enumerate() {
            let versions = Versions { applied: record, wanted: Some(wanted[to]), copy: at.map(|at| copy[at]) };
            let is_missing = at.is_none() && record.is_some_and(|record| record::is_same(record, wanted[to]));
            let item = self.at(step(to, wanted[to]), |walk| match is_missing && managers.is_atomic() {
                true => {
                    walk.is_repaired(Change::Removed, None, managers.other(), is_as_written).then(|| wanted[to].clone())
                }
                false => walk.value(versions, &managers_of(versions.copy.unwrap_or(wanted[to]))),
            });
            put_back.extend((is_missing && item.is_some()).then_some(wanted[to]));
            ours.extend(item.map(|item| (at, item)));
        }
        let mut theirs = Vec::new();
        for at in (0..copy.len()).filter(|at| !is_taken[*at]) {
            let managers = managers_of(copy[at]);
            let item = self.at(step(at, copy[at]), |walk| walk.members_own(copy[at], &managers));
            // One that another writer put in the place of ours would clash with it.
            let is_like =
                |ours: &&Value| self.rules.clearing == Clearing::Leftovers || lists::is_renamed(ours, copy[at], key);
            let is_stand_in =
                managers.makers().any(|it| !it.is_fairlead()) && put_back.iter().take(lists::LOOK_AHEAD).any(is_like);
            theirs.extend(item.filter(|_| !is_stand_in && !has_lost_track).map(|item| (at, item)));
        }

        let is_edited = !versions.applied.zip(versions.wanted).is_some_and(|(old, new)| record::is_same(old, new));
        if !is_edited && put_back.is_empty() && !ours.iter().map(|(at, _)| at).is_sorted() {
            let by = managers.other().filter(|_| managers.is_atomic());
            if !self.is_repaired(Change::Changed, versions.copy, by, by.is_none()) {
                ours.sort_by_key(|(at, _)| *at);
            }
        }
        let merged = lists::interleave(ours, theirs);
        (versions.wanted.is_some() || !merged.is_empty()).then_some(merged.into())
    }
}
