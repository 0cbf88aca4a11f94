//! The events of a template's pass. Those about a stage that has a binding go on the binding too, as Karmada's do.

use super::pass::{Pass, Template};
use crate::{
    api::{binding::Binding, object::Meta, resource::Resource},
    runtime::{
        error::Error,
        events::{Event, Recorder},
    },
};

/// Whom an event is for.
#[derive(Clone, Copy)]
pub struct About<'a>(pub &'a Template, pub Option<&'a Binding>);

impl Template {
    pub fn alone(&self) -> About<'_> {
        About(self, None)
    }
}

impl<'a> Pass<'a> {
    fn objects<'b>(&self, About(template, binding): About<'b>) -> Vec<(&'b Resource, &'b Meta)>
    where
        'a: 'b,
    {
        let binding = binding.map(|binding| (&self.bindings().resource, &binding.metadata));
        binding.into_iter().chain([(&template.store.resource, &template.meta)]).collect()
    }

    pub(super) async fn tell(&mut self, about: About<'_>, reason: &str, message: &str) {
        for (resource, meta) in self.objects(about) {
            Recorder::happened(&self.hub, Event::normal(resource, meta, reason, message)).await;
        }
    }

    pub(super) async fn tell_routine(&mut self, about: About<'_>, reason: &str, message: &str) {
        let objects = self.objects(about);
        self.engine.events.routine(&self.hub, &objects, reason, message).await;
    }

    pub(super) async fn warn(&mut self, about: About<'_>, reason: &str, message: &str) {
        for (resource, meta) in self.objects(about) {
            self.engine.events.persists(&self.hub, Event::warning(resource, meta, reason, message)).await;
        }
    }

    /// Warns of a failure that will not pass by itself.
    pub(super) async fn explain(&mut self, about: About<'_>, reason: &str, error: Error) -> Error {
        if error.is_lasting() {
            self.warn(about, reason, &error.to_string()).await;
        }
        error
    }
}
