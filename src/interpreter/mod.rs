//! What is known about a kind, from the first source that has an answer: a Lua script, a webhook, or built-in code,
//! which for a custom kind goes by its CRD.

mod answers;
pub mod definitions;
mod lua;
mod question;
mod sources;
pub mod trial;
mod webhook;

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub use self::sources::faults_of;
use self::{
    answers::Answers,
    definitions::Definitions,
    question::{Operation, Question},
    sources::{Source, Sources},
};
use crate::{
    api::{
        binding::{CopyStatus, ReplicaRequirements},
        common::Health,
        interpreter::{Customization, Dependency},
        json, limits,
        object::{Name, ObjectKey, decode, type_of},
    },
    decide::{
        bind::{Described, Workload},
        copy,
        interpret::{
            self,
            custom::{Description, Note},
            dependencies,
        },
    },
    runtime::{
        actors::Actors,
        client::Client,
        error::{Error, Result},
        store::Store,
    },
};

/// Every method fails with `Stale` if its answer is slow in coming, and has it ready on a later call.
pub struct Interpreter {
    sources: Sources,
    answers: Answers,
    pub definitions: Arc<Definitions>,
}

impl Interpreter {
    /// Only the decision engine needs CRDs, so it starts their watch itself.
    pub fn watching(actors: &Actors, hub: &Client) -> Arc<Self> {
        let sources = Sources::watching(actors, hub);
        let definitions = Definitions::new(Some(hub.clone()), Some(sources.changes.clone())).into();
        Arc::new(Self { sources, answers: Answers::new(Some(hub.clone())), definitions })
    }

    /// With these customizations and webhook configurations, and no others.
    pub fn of(scripts: Vec<Value>, webhooks: Vec<Value>, hub: Option<Client>) -> Self {
        let definitions = Definitions::new(hub.clone(), None).into();
        Self { sources: Sources::fixed(&scripts, &webhooks), answers: Answers::new(hub), definitions }
    }

    pub async fn synced(&self) {
        self.sources.synced().await;
    }

    /// Rings when a script or a webhook is added, changed or removed, or a CRD that is in use changes.
    pub fn changes(&self) -> tokio::sync::watch::Receiver<()> {
        self.sources.changes.subscribe()
    }

    pub fn customizations(&self) -> &Store<Customization> {
        &self.sources.scripts
    }

    async fn description(&self, object: &Value) -> Result<Option<Description>> {
        Ok(Description::of(object, self.definitions.version(type_of(object)).await?))
    }

    /// It may have both a count and components.
    pub async fn workload(&self, template: &Value) -> Result<Workload> {
        let (scripted, description) = (self.scripted_workload(template).await?, self.description(template).await?);
        let Some(description) = description else {
            return Ok(scripted.map_or_else(|| Workload::built_in(template), Ok)?);
        };
        let is_described = self.sources.of(Operation::Dependencies, type_of(template)).is_empty();
        let described = Described {
            note: description.note(template),
            pods_in_use: description.pods_in_use(template),
            gives_count: scripted.is_none(),
            sets_count: self.sources.of(Operation::Revise, type_of(template)).is_empty(),
            why_uncounted: description.why_uncounted(),
            dependencies: description
                .dependencies(template)
                .filter(|_| is_described && Name::of(template).is_namespaced()),
        };
        Ok(Workload { described: Some(described), ..scripted.map_or_else(|| description.workload(template), Ok)? })
    }

    async fn scripted_workload(&self, template: &Value) -> Result<Option<Workload>> {
        let answer: Option<(u32, Option<ReplicaRequirements>)> =
            self.ask(Operation::Replicas, template, || Value::Null).await?;
        let mut workload = Workload::default();
        // A webhook for every operation may have been written before there were components.
        let sources = self.sources.of(Operation::Components, type_of(template));
        if answer.is_none() || sources.iter().any(|source| source.names(Operation::Components)) {
            let components: Option<Option<_>> = self.ask(Operation::Components, template, || Value::Null).await?;
            match components.flatten() {
                None if answer.is_none() => return Ok(None),
                components => workload.components = components.unwrap_or_default(),
            }
        }
        if let Some((count, requirements)) = answer {
            let namespace = Some(Name::of(template).namespace).filter(|namespace| !namespace.is_empty());
            workload.replicas = Some(count.try_into().map_err(|_| format!("{count} is too many replicas"))?);
            workload.requirements = requirements.map(|needs| ReplicaRequirements { namespace, ..needs });
        }
        Ok(Some(workload))
    }

    pub async fn revise(&self, template: &Value, replicas: i32) -> Result<Value> {
        if let Some(revised) = self.ask_for_edit(Operation::Revise, template, || replicas.into()).await? {
            return Ok(revised);
        }
        let mut revised = template.clone();
        if interpret::replica_count(template) != Ok(None) {
            interpret::revise_replicas(&mut revised, replicas);
            return Ok(revised);
        }
        // A script may count something else than the scale subresource does.
        let count = self.workload(template).await?.replicas;
        match self.description(template).await?.filter(|it| count.is_some() && it.count(template) == Ok(count)) {
            Some(description) => description.revise(&mut revised, replicas),
            None if count == Some(replicas) => {}
            // Sent as it is, it would run its whole count in place of a share.
            None => return Err(Error::Invalid(format!("no interpreter can set its replicas to {replicas}"))),
        }
        Ok(revised)
    }

    /// The desired object, with all that the member owns of its copy.
    pub async fn retain(&self, desired: &Value, copy: &Value) -> Result<Value> {
        let mut update = copy::with_members_metadata(desired, copy);
        match self.ask_for_edit(Operation::Retain, &update, || copy.clone()).await? {
            Some(retained) => update = copy::with_marks_of(desired, retained),
            None => interpret::retain(&mut update, copy),
        }
        Ok(update)
    }

    /// Several customizations may each name some, and then all count. None if nothing knows the kind.
    pub async fn dependencies(&self, template: &Value) -> Result<Option<Vec<Dependency>>> {
        let sources = self.sources.of(Operation::Dependencies, type_of(template));
        if sources.is_empty() {
            return Ok(match dependencies::are_built_in(template) {
                true => Some(dependencies::of(template)),
                false => self.description(template).await?.and_then(|it| it.dependencies(template)),
            });
        }
        let (question, mut found) = (Question::new(Operation::Dependencies, template, Value::Null), Vec::new());
        for source in sources {
            found.extend(self.put::<Option<Vec<_>>>(source, question.clone()).await?.into_iter().flatten());
        }
        Ok(Some(found))
    }

    pub async fn reflect_status(&self, copy: &Value) -> Result<Option<Value>> {
        let custom: Option<serde_json::Map<_, _>> = self.ask(Operation::Status, copy, || Value::Null).await?;
        let status = custom.map(Value::Object).or_else(|| interpret::reflect_status(copy));
        let Some(status) = status.as_ref().map(json::without_nulls) else { return Ok(None) };
        limits::require_fit(&status, limits::STATUS)
            .map_err(|fault| format!("the status cannot be reported: {fault}"))?;
        Ok(Some(status))
    }

    /// `note` is that on its Work.
    pub async fn health(&self, copy: &Value, note: &Note) -> Result<Health> {
        Ok(match self.ask(Operation::Health, copy, || Value::Null).await? {
            Some(true) => Health::Healthy,
            Some(false) => Health::Unhealthy,
            None => interpret::health(copy, note),
        })
    }

    /// None leaves the template's status as it is.
    pub async fn aggregate_status(&self, template: &Value, copies: &[CopyStatus], now: &str) -> Result<Option<Value>> {
        // Scripts are written for nil where there are no copies.
        let statuses = || json!(Some(copies).filter(|copies| !copies.is_empty()));
        Ok(match self.ask_for_edit(Operation::Aggregate, template, statuses).await? {
            Some(summed) => Some(json::without_nulls(&summed["status"])).filter(Value::is_object),
            None => match self.description(template).await? {
                Some(description) => description.aggregate_status(template, copies, now),
                None => interpret::aggregate_status(template, copies, now),
            },
        })
    }

    async fn ask_for_edit(
        &self,
        operation: Operation,
        object: &Value,
        argument: impl FnOnce() -> Value,
    ) -> Result<Option<Value>> {
        let identity = |object| (type_of(object).0, ObjectKey::of(object));
        let edited: Option<Value> = self.ask(operation, object, argument).await?;
        if edited.as_ref().is_some_and(|edited| identity(edited) != identity(object)) {
            let rule = "must return the object, with its apiVersion, kind, name and namespace";
            return Err(Error::Invalid(format!("{} {rule}", operation.name())));
        }
        Ok(edited)
    }

    /// None if the built-in answer holds.
    async fn ask<T: DeserializeOwned>(
        &self,
        operation: Operation,
        object: &Value,
        argument: impl FnOnce() -> Value,
    ) -> Result<Option<T>> {
        match self.sources.of(operation, type_of(object)).into_iter().next() {
            Some(source) => self.put(source, Question::new(operation, object, argument())).await.map(Some),
            None => Ok(None),
        }
    }

    async fn put<T: DeserializeOwned>(&self, source: Source, question: Question) -> Result<T> {
        let (is_secret, blame) = (question.object["kind"] == "Secret", source.describe(question.operation));
        let answer = self.answers.get(source, question).await.ok_or(Error::Stale)?;
        let answer = answer.and_then(|answer| decode(&answer).map_err(|fault| format!("in its answer, {fault}")));
        answer.map_err(|cause| {
            let cause = if is_secret { "it failed, in words that may quote the Secret" } else { &cause };
            Error::Invalid(format!("{blame}: {cause}"))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_scripts_requirements_count_in_the_objects_own_namespace() {
        for given in ["nil", "'bank'"] {
            let script = format!(
                "function GetReplicas(o) return 2, {{namespace = {given}, resourceRequest = {{cpu = '1'}}}} end"
            );
            let spec = json!({
                "target": {"apiVersion": "test.example/v1", "kind": "Pool"},
                "customizations": {"replicaResource": {"luaScript": script}},
            });
            let interpreter = Interpreter::of(vec![json!({"metadata": {"name": "s"}, "spec": spec})], Vec::new(), None);
            let pool = json!({"apiVersion": "test.example/v1", "kind": "Pool", "metadata": {"namespace": "shop"}});
            let workload = crate::runtime::despite_races(async || interpreter.workload(&pool).await).await.unwrap();
            assert_eq!(json!(workload.requirements), json!({"namespace": "shop", "resourceRequest": {"cpu": "1"}}));
        }
    }
}
