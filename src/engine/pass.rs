//! One pass over one template, and its snapshot.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use futures::future::BoxFuture;
use serde_json::Value;

use super::{
    Engine,
    held::{Cached, template_term},
};
use crate::{
    api::{
        binding::Binding,
        object::{Meta, ObjectKey, decode},
        overrides::OverridePolicy,
    },
    decide::{aggregate::WorkSummary, validate::Checked},
    runtime::{client::Client, error::Result, store::Store, workers::Revisit},
};

/// Our own writes wake nothing, so a pass that has only cleared the way asks for the next one.
pub const AT_ONCE: Revisit = Some(Duration::ZERO);
/// How many requests one pass has in flight when it fans out.
pub const FAN_OUT: usize = 16;

pub struct Template {
    pub store: Arc<Store<Cached>>,
    pub meta: Meta,
    pub body: Value,
}

impl Template {
    pub fn new(store: Arc<Store<Cached>>, body: Value) -> Self {
        Self { store, meta: Meta::of(&body), body }
    }
}

pub struct Pass<'a> {
    pub engine: &'a Engine,
    pub hub: Client,
    pub key: &'a ObjectKey,
    /// Live reads, not yet sent, that fail if something which the pass decided from has changed.
    pub(super) doubts: Vec<BoxFuture<'a, Result<()>>>,
    overrides: OnceLock<Vec<Arc<Checked<OverridePolicy>>>>,
}

impl<'a> Pass<'a> {
    pub fn new(engine: &'a Engine, hub: Client, key: &'a ObjectKey) -> Self {
        Self { engine, hub, key, doubts: Vec::new(), overrides: OnceLock::new() }
    }

    pub fn bindings(&self) -> &'a Arc<Store<Cached>> {
        self.engine.stores.bindings.of(&self.key.name)
    }

    pub async fn load_binding(&mut self) -> Result<Option<Binding>> {
        let Some(held) = self.bindings().find(&template_term(self.key)).into_iter().next() else { return Ok(None) };
        let binding: Binding = decode(&held.whole(self.bindings(), &self.hub).await?)?;
        self.relies_on(self.bindings(), &held.meta.key(), Some(&held.meta));
        Ok(Some(binding))
    }

    pub fn works(&self) -> Vec<Arc<WorkSummary>> {
        let mut works = self.engine.stores.works.find(&template_term(self.key));
        works.retain(|work| work.is_of_a_template());
        works
    }

    /// Read once, so that the pass renders with the overrides that it found its policy to have.
    pub fn overrides(&self) -> &[Arc<Checked<OverridePolicy>>] {
        self.overrides.get_or_init(|| self.engine.stores.overrides_for(self.key))
    }
}
