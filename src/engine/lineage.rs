//! Which trace a template's pass belongs to, and the note that passes it on.

use std::sync::Arc;

use serde_json::Value;

use super::{
    held::Cached,
    pass::{Pass, Template},
};
use crate::{
    api::{
        binding::Binding,
        change::{Change, TRACEPARENT},
    },
    runtime::trace,
};

impl Pass<'_> {
    fn last_change(&self, binding: Option<&Binding>) -> Option<Change> {
        let works = self.works();
        Change::latest(works.iter().map(|work| &work.meta).chain(binding.map(|binding| &binding.metadata)))
    }

    fn has_reached_every_work(&self, traceparent: &Option<String>) -> bool {
        let joined: Vec<_> = self.works().iter().map(|work| Change::on(&work.meta)?.joined).collect();
        !joined.is_empty() && joined.iter().all(|joined| joined == traceparent)
    }

    /// If the pass changes anything, it is for the pipeline that deployed the template, or for a parent, or a change of its own.
    pub(super) fn trace_as_change(&self, template: &Template, binding: Option<&Binding>, parents: &[Arc<Cached>]) {
        if !trace::is_on() {
            return;
        }
        let (last, now) = (self.last_change(binding).unwrap_or_default(), self.hub.now_millis());
        // The annotation stays on the template, and must not draw in every change from then on.
        let offered = template.meta.annotation(TRACEPARENT).filter(|offered| offered.len() < 100).map(String::from);
        let is_underway = last.is_recent(now)
            && offered.as_ref().zip(last.trace_id()).is_some_and(|(text, id)| text.contains(id))
            && !self.has_reached_every_work(&offered);
        let pipeline = offered.clone().filter(|_| offered != last.joined || is_underway);
        let parent = Change::latest(parents.iter().map(|parent| &parent.meta))
            .filter(|change| change.is_recent(now) && change.at > last.at);
        trace::belongs_to("propagate", pipeline.or(parent.and_then(|change| change.parent)), offered);
    }

    /// A pass that has changed nothing so far is bringing back the status of the last change.
    pub(super) fn trace_as_status(&self, binding: &Binding) {
        if trace::is_on() {
            let last = self.last_change(Some(binding)).filter(|change| change.is_recent(self.hub.now_millis()));
            trace::belongs_to("status back", last.and_then(|change| change.parent), None);
        }
    }

    /// For a write that is being made anyway.
    pub(super) fn note_change(&self, write: &mut Value) {
        trace::change(self.hub.now_millis()).note_on(write);
    }
}
