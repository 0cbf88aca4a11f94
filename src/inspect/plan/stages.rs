//! The stages that an edit would pass through. The rest of a plan shows the fleet once it has passed them all.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use serde::Serialize;

use super::{
    changes::{Action, ObjectPlan, Present},
    passes::SLOW_ANSWER,
    scope::Reader,
};
use crate::{
    api::{
        marks::STRATEGY,
        object::{Name, ObjectKey},
        resource::{ROLLOUTS, STRATEGIES},
        rollout::{CountOrPercent, Rollout, RolloutStatus, Strategy},
    },
    decide::{
        dependency,
        rollout::{require_sound, stages::group},
        step::{Stage, facts::Need, rollout::latest},
        validate,
    },
    inspect::{explain::Reference, sandbox::Sandbox, view::View},
    pass::Pass,
    runtime::error::Error,
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StagePlan {
    pub name: String,
    pub clusters: Vec<String>,
    pub approval: bool,
    pub soak_seconds: Option<i32>,
    pub max_concurrent: Option<CountOrPercent>,
}

pub struct Staging<'a, 'r> {
    pub sandbox: &'a Sandbox<'a>,
    pub reader: &'a mut Reader<'r>,
    pub view: &'a mut View,
    pub present: &'a Present,
}

impl Staging<'_, '_> {
    /// Adds to the plan of each workload with a strategy that is among `passed`, or that needs one of them.
    pub async fn add_to(&mut self, plans: &mut Vec<ObjectPlan>, passed: BTreeSet<ObjectKey>) -> Result<()> {
        let rollouts: Vec<Rollout> = self.view.all(&ROLLOUTS).collect();
        let dependents = rollouts.iter().filter(|rollout| rollout.dependencies().any(|key| passed.contains(&key)));
        for rollout in dependents.clone() {
            let (workload, namespace) = (&rollout.spec.workload, &rollout.metadata.namespace);
            self.reader.read(self.view, &workload.api_version, &workload.kind, namespace).await?;
        }
        let workloads: BTreeSet<_> = dependents.map(Rollout::template).chain(passed.iter().cloned()).collect();
        let is_staged = |key: &ObjectKey| self.sandbox.cache.binding_of(key).is_some_and(|it| it.edges().is_staged);
        let statuses: BTreeMap<_, _> = rollouts.iter().rev().map(|it| (it.template(), &it.status)).collect();
        let indexes: BTreeMap<_, _> = plans.iter().map(|it| it.object.clone()).zip(0..plans.len()).rev().collect();
        for key in workloads.into_iter().filter(is_staged).collect::<Vec<_>>() {
            let object = Reference::new(&key.kind, key.name.clone());
            let index = indexes.get(&object).copied();
            let is_edited =
                index.is_some_and(|index: usize| plans[index].copies.iter().any(|it| it.action == Action::Update));
            let status = statuses.get(&key).copied();
            let Some((note, stages)) = self.stages_of(&key, status, is_edited).await? else { continue };
            let index = index.unwrap_or_else(|| {
                plans.push(ObjectPlan { object, ..ObjectPlan::default() });
                plans.len() - 1
            });
            plans[index].notes.push(note);
            plans[index].stages = stages;
        }
        Ok(())
    }

    /// None if there would be no rollout, as when only the count changes.
    async fn stages_of(
        &mut self,
        key: &ObjectKey,
        status: Option<&RolloutStatus>,
        is_edited: bool,
    ) -> Result<Option<(String, Vec<StagePlan>)>> {
        let only = |note: String| Ok(Some((note, Vec::new())));
        self.sandbox.add_template_from(self.view, key);
        let mut pass = Pass::begin(self.sandbox, key).await?;
        pass.preview(Stage::Rollout).await;
        if pass.progress.stage != Stage::Rollout {
            return Ok(None);
        }
        if !self.view.may_list(&ROLLOUTS) || !self.view.may_list(&STRATEGIES) {
            return only("an edit is rolled out in stages, which you may not read".into());
        }
        let revision = match self.latest(&mut pass).await? {
            Ok(revision) => revision,
            Err(fault) => return only(format!("its edits would be held: {fault}")),
        };
        let is = |name: &Option<String>| name.as_ref() == Some(&revision);
        let note = match status {
            None if !self.present.works.contains_key(key) => {
                return only("a first release goes everywhere at once".into());
            }
            None if !is_edited => return only("what runs now becomes its stable revision".into()),
            None => format!("revision {revision} comes with the strategy, so an abort would have nothing to restore"),
            Some(status) if is(&status.stable) && status.active().is_some() => {
                return only("this is its stable revision, so the rollout under way would be aborted".into());
            }
            Some(status) if is(&status.stable) => return Ok(None),
            Some(status) if is(&status.target) && status.active().is_none() => {
                return only(format!("revision {revision} was aborted, and no cluster gets it without a retry"));
            }
            Some(status) if is(&status.target) => format!("revision {revision} is being rolled out already"),
            Some(_) => format!("revision {revision} would be rolled out in stages"),
        };
        let Some(binding) = &pass.facts.binding else { return Ok(None) };
        let name = binding.metadata.annotation(STRATEGY).unwrap_or_default();
        let found = self.view.all::<Strategy>(&STRATEGIES).find(|it| it.metadata.name == name).map(validate::strategy);
        let strategy = match require_sound(name, found.as_ref()) {
            Ok(strategy) => &strategy.spec,
            Err(why) => return only(format!("revision {revision} would be held: {why}")),
        };
        let members = binding.spec.destinations().into_iter().filter_map(|name| pass.facts.member(name));
        let stages = group(strategy, members, |member| member).into_iter().map(|(stage, members)| StagePlan {
            name: stage.name.clone(),
            clusters: members.iter().map(|member| member.name().into()).collect(),
            approval: stage.approval == Some(true),
            soak_seconds: stage.soak_seconds,
            max_concurrent: stage.max_concurrent.clone(),
        });
        Ok(Some((note, stages.collect())))
    }

    /// The name of the revision that the sandbox has, or why there is none.
    async fn latest(&mut self, pass: &mut Pass<'_>) -> Result<Result<String, String>> {
        loop {
            let need = match latest::read(&pass.facts, &pass.progress) {
                Ok(reading) => return Ok(reading.revision.map(|revision| revision.name())),
                Err(need) => need,
            };
            for needed in if let Need::Found(named) = &need { &named[..] } else { &[] } {
                let from = Name::new(&pass.facts.key.name.namespace, "");
                for key in self.reader.select(self.view, &dependency::selector(needed), &from).await? {
                    self.sandbox.add_template_from(self.view, &key);
                }
            }
            match pass.meet(need).await {
                Err(Error::Stale) => tokio::time::sleep(SLOW_ANSWER).await,
                met => met?,
            }
        }
    }
}
