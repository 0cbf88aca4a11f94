//! What was asked of the control plane, and what has been seen of it. Names are never reused within a run.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    ops::Range,
    time::Instant,
};

/// Where a template belongs. No members means that no policy selects it.
#[derive(Clone, Debug, Default)]
pub struct Placement {
    pub members: Range<usize>,
    pub is_divided: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    Binding,
    Member(usize),
}

/// A copy or a binding, as a watch last showed it.
#[derive(Clone, Default)]
pub struct Sighting {
    pub uid: String,
    pub version: String,
    pub generation: u64,
    /// Of a copy.
    pub revision: u64,
    /// Of a binding.
    pub is_applied: bool,
}

#[derive(Default)]
pub struct Template {
    pub namespace: String,
    pub placement: Placement,
    pub is_deleted: bool,
    pub seen: HashMap<Source, Sighting>,
    pub first_uids: HashMap<Source, String>,
    revision: u64,
    /// The revisions that have not reached every member, and when each was sent.
    under_way: VecDeque<(u64, Instant)>,
}

impl Template {
    fn members_without(&self, revision: u64) -> impl Iterator<Item = usize> {
        let lacks = move |member: &usize| self.seen.get(&Source::Member(*member)).is_none_or(|c| c.revision < revision);
        self.placement.members.clone().filter(lacks)
    }

    /// How many copies and bindings have yet to arrive or to go.
    fn steps_left(&self) -> usize {
        if self.is_deleted || self.placement.members.is_empty() {
            return self.seen.len();
        }
        let is_applied = self.seen.get(&Source::Binding).is_some_and(|binding| binding.is_applied);
        self.members_without(self.revision).count() + usize::from(!is_applied)
    }
}

/// A create or an edit that has reached all its members.
pub struct Delivery {
    pub name: String,
    pub namespace: String,
    pub sent: Instant,
    pub arrived: Instant,
}

#[derive(Default)]
pub struct Ledger {
    pub templates: HashMap<String, Template>,
    pub unsettled: HashSet<String>,
    pub deliveries: Vec<Delivery>,
    /// Each time that a template had nothing left to wait for.
    pub settlements: Vec<Instant>,
}

impl Ledger {
    /// Returns the new template's name.
    pub fn create(&mut self, namespace: &str, placement: &Placement, now: Instant) -> String {
        let name = format!("app-{}", self.templates.len());
        let under_way = (!placement.members.is_empty()).then_some((0, now)).into_iter().collect();
        let template =
            Template { namespace: namespace.into(), placement: placement.clone(), under_way, ..Template::default() };
        self.templates.insert(name.clone(), template);
        self.change(&name, now, |_| ());
        name
    }

    /// Returns the new revision.
    pub fn edit(&mut self, name: &str, now: Instant) -> u64 {
        self.change(name, now, |template| {
            template.revision += 1;
            template.under_way.push_back((template.revision, now));
        });
        self.templates[name].revision
    }

    pub fn delete(&mut self, name: &str, now: Instant) {
        self.change(name, now, |template| template.is_deleted = true);
    }

    /// No sighting means that the object is gone. Objects that are not the load test's are ignored.
    pub fn see(&mut self, source: Source, namespace: &str, name: &str, sighting: Option<Sighting>, now: Instant) {
        if self.templates.get(name).is_some_and(|template| template.namespace == namespace) {
            self.change(name, now, |template| match sighting {
                Some(sighting) => {
                    template.first_uids.entry(source).or_insert_with(|| sighting.uid.clone());
                    template.seen.insert(source, sighting);
                }
                None => drop(template.seen.remove(&source)),
            });
        }
    }

    /// Before a new list.
    pub fn forget(&mut self, source: Source, is_listed: impl Fn(&str) -> bool, now: Instant) {
        let gone = self.templates.iter().filter(|(name, known)| known.seen.contains_key(&source) && !is_listed(name));
        for name in gone.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.change(&name, now, |template| drop(template.seen.remove(&source)));
        }
    }

    fn change(&mut self, name: &str, now: Instant, change: impl FnOnce(&mut Template)) {
        let Some(template) = self.templates.get_mut(name) else { return };
        change(template);
        while let Some(&(revision, sent)) = template.under_way.front()
            && template.members_without(revision).next().is_none()
        {
            template.under_way.pop_front();
            self.deliveries.push(Delivery {
                name: name.into(),
                namespace: template.namespace.clone(),
                sent,
                arrived: now,
            });
        }
        if template.steps_left() > 0 {
            self.unsettled.insert(name.into());
        } else if self.unsettled.remove(name) {
            self.settlements.push(now);
        }
    }

    pub fn steps_left(&self) -> usize {
        self.unsettled.iter().map(|name| self.templates[name].steps_left()).sum()
    }

    /// When the latest of a template's changes to arrive did so.
    pub fn last_arrival(&self, name: &str) -> Option<Instant> {
        self.deliveries.iter().rfind(|delivery| delivery.name == name).map(|delivery| delivery.arrived)
    }

    /// The resourceVersion of every copy and binding, by template.
    pub fn versions(&self) -> HashMap<(String, Source), String> {
        let all = self.templates.iter().flat_map(|(name, template)| {
            template.seen.iter().map(|(source, seen)| ((name.clone(), *source), seen.version.clone()))
        });
        all.collect()
    }

    /// The templates of which a copy or the binding has changed or gone since `versions` were taken.
    pub fn touched_since(&self, versions: &HashMap<(String, Source), String>) -> HashSet<String> {
        let now = |name: &String, source| self.templates[name].seen.get(source).map(|seen| &seen.version);
        let changed = versions.iter().filter(|((name, source), version)| now(name, source) != Some(version));
        changed.map(|((name, _), _)| name.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_change_is_timed_until_its_last_member_and_settles_with_its_binding() {
        let (mut ledger, start) = (Ledger::default(), Instant::now());
        let at = |second| start + Duration::from_secs(second);
        let copy = |revision: u64| Some(Sighting { revision, version: revision.to_string(), ..Sighting::default() });
        let name = ledger.create("n", &Placement { members: 0..2, is_divided: true }, at(0));
        ledger.see(Source::Member(0), "n", &name, copy(0), at(1));
        ledger.see(Source::Member(1), "another", &name, copy(0), at(1));
        assert_eq!((ledger.steps_left(), ledger.deliveries.len()), (2, 0));

        let versions = ledger.versions();
        assert_eq!(ledger.edit(&name, at(2)), 1);
        ledger.see(Source::Member(1), "n", &name, copy(1), at(3));
        assert!(ledger.touched_since(&versions).is_empty());
        ledger.see(Source::Member(0), "n", &name, copy(1), at(7));
        assert!(ledger.touched_since(&versions).contains(&name));
        let delays: Vec<_> = ledger.deliveries.iter().map(|d| (d.arrived - d.sent).as_secs()).collect();
        assert_eq!((delays, ledger.steps_left()), (vec![3, 5], 1));
        assert_eq!(ledger.last_arrival(&name), Some(at(7)));

        ledger.see(Source::Binding, "n", &name, Some(Sighting { is_applied: true, ..Sighting::default() }), at(8));
        ledger.delete(&name, at(9));
        ledger.see(Source::Member(0), "n", &name, None, at(10));
        ledger.forget(Source::Binding, |_| false, at(10));
        assert_eq!(ledger.steps_left(), 1);
        ledger.see(Source::Member(1), "n", &name, None, at(11));
        assert_eq!(ledger.settlements, [at(8), at(11)]);
    }
}
