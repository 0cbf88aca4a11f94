//! The revision that the hub has now.

use std::{collections::BTreeSet, sync::Arc};

use serde_json::Value;

use crate::{
    api::{interpreter::Dependency, rollout::DependencyRecord},
    decide::{
        dependency,
        render::overrides,
        rollout::revision::{Content, Revision},
        step::{
            Progress,
            batch::Read,
            facts::{Facts, Need},
        },
    },
};

/// One of the objects that a workload names.
pub struct Found {
    /// Without a digest.
    pub record: DependencyRecord,
    /// None if the hub does not propagate it.
    pub template: Option<Value>,
    /// What says so, if a lagging cache could be wrong about it.
    pub read: Option<Read>,
}

pub struct Reading {
    /// The error is why it cannot be known.
    pub revision: Result<Revision, String>,
    /// What it rests on.
    pub reads: Vec<Read>,
}

pub fn read(facts: &Facts, progress: &Progress) -> Result<Reading, Need> {
    let (template, found) = (without_count(facts, progress)?, dependencies(facts, progress)?);
    let mut reads = vec![Read::AllOverrides];
    reads.extend(found.iter().copied().flatten().filter_map(|found| found.read.clone()));
    let revision = template.and_then(|template| {
        let mut dependencies = Vec::new();
        for Found { record, template, .. } in found? {
            let content = template.as_ref().map(|it| Content::of(it, &facts.overrides).map(Arc::new)).transpose()?;
            let digest = content.as_ref().map(|content| content.digest.clone());
            dependencies.push((DependencyRecord { digest, ..record.clone() }, content));
        }
        require_sound_overrides(facts)?;
        let generation = facts.template().map_or(0, |template| template.meta.generation);
        Revision::new(Content { generation, ..Content::of(template, &facts.overrides)? }, dependencies)
    });
    Ok(Reading { revision, reads })
}

/// A fault can make an override stop selecting an object, which must not pass for its removal.
fn require_sound_overrides(facts: &Facts) -> Result<(), String> {
    let of_dependencies = facts.answers.copies_of.values().flat_map(|copies| copies.works.values());
    let mut works = facts.works.iter().chain(of_dependencies);
    works.try_for_each(|work| overrides::require_sound(&work.meta, &facts.key.name.namespace, &facts.overrides))
}

/// The template with one replica, whatever its count. If nothing can set the count, that is part of the revision.
fn without_count<'a>(facts: &'a Facts, progress: &Progress) -> Result<Result<&'a Value, String>, Need> {
    let template = &facts.whole(None)?.body;
    let Some(binding) = facts.binding.as_ref().filter(|_| progress.is_workload) else { return Ok(Ok(template)) };
    let revised = |count: i32| facts.answers.revised.get(&count).ok_or_else(|| Need::Revised(BTreeSet::from([count])));
    Ok(match revised(1)? {
        Ok(single) => Ok(single),
        Err(cause) => revised(binding.spec.replicas.unwrap_or(0))?.as_ref().map_err(|_| cause.clone()),
    })
}

fn dependencies<'a>(facts: &'a Facts, progress: &Progress) -> Result<Result<&'a [Found], String>, Need> {
    if !facts.key.name.is_namespaced() {
        return Ok(Ok(&[]));
    }
    super::evidence::require_copies(facts, facts.rollouts.status())?;
    let is_at_home =
        |it: &&Dependency| dependency::selector(it).namespace().is_none_or(|theirs| theirs == facts.key.name.namespace);
    let named: Vec<_> = match facts.answers.dependencies.as_ref().ok_or(Need::Dependencies)? {
        _ if progress.keeps_dependencies => facts.binding.iter().flat_map(dependency::recorded).collect(),
        Ok(named) => named.iter().flatten().filter(is_at_home).cloned().collect(),
        Err(cause) => return Ok(Err(cause.clone())),
    };
    let found = facts.answers.found.as_ref().ok_or(Need::Found(named))?;
    Ok(found.as_deref().map_err(Clone::clone))
}
