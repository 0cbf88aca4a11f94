//! Puts every question about one object to the interpreter, and says who answered each.

use std::time::Duration;

use serde::Serialize;
use serde_json::{Value, json};

use super::{Interpreter, question::Operation};
use crate::{
    api::object::type_of,
    runtime::{
        error::{Error, Result},
        poll,
    },
};

/// A webhook's longest timeout, and a little more.
const PATIENCE: Duration = Duration::from_secs(35);

/// Its JSON form is public.
#[derive(Serialize)]
pub struct Answer {
    pub question: &'static str,
    pub source: String,
    pub answer: Value,
    pub error: Option<String>,
}

impl Interpreter {
    /// `copy` is the object as a member has it, with its status.
    pub async fn try_all(&self, template: &Value, copy: Option<&Value>, replicas: Option<i32>) -> Vec<Answer> {
        let mut answers = Vec::new();
        let workload = async || {
            let it = self.workload(template).await?;
            Ok(match it.components.is_empty() {
                true => json!({"replicas": it.replicas, "requirements": it.requirements, "components": []}),
                false => json!({"replicas": null, "requirements": null, "components": it.components}),
            })
        };
        answers.push(self.trial("workload", &[Operation::Components, Operation::Replicas], template, workload).await);
        let dependencies = async || Ok(json!(self.dependencies(template).await?));
        answers.push(self.trial("dependencies", &[Operation::Dependencies], template, dependencies).await);
        // Files have policies and ConfigMaps beside the workload.
        let has_count = answers[0].error.is_some() || !answers[0].answer["replicas"].is_null();
        let has_script = !self.sources.of(Operation::Revise, type_of(template)).is_empty();
        if let Some(count) = replicas.filter(|_| has_count || has_script) {
            let revised = async || Ok(changes(template, &self.revise(template, count).await?));
            answers.push(self.trial("revision", &[Operation::Revise], template, revised).await);
        }
        if let Some(copy) = copy {
            let retained = async || Ok(changes(template, &self.retain(template, copy).await?));
            answers.push(self.trial("retained", &[Operation::Retain], template, retained).await);
        }
        if let Some(copy) = copy.or(Some(template).filter(|it| it["status"].is_object())) {
            let status = async || Ok(json!(self.reflect_status(copy).await?));
            answers.push(self.trial("status", &[Operation::Status], copy, status).await);
            let health = async || {
                let note = self.description(template).await?.map(|it| it.note(template)).unwrap_or_default();
                Ok(json!(self.health(copy, &note).await?))
            };
            answers.push(self.trial("health", &[Operation::Health], copy, health).await);
        }
        answers
    }

    async fn trial(
        &self,
        question: &'static str,
        operations: &[Operation],
        object: &Value,
        ask: impl AsyncFn() -> Result<Value>,
    ) -> Answer {
        let describe = |operation: &Operation| {
            let mut sources = self.sources.of(*operation, type_of(object));
            let has_count = !self.sources.of(Operation::Replicas, type_of(object)).is_empty();
            sources.retain(|it| *operation != Operation::Components || !has_count || it.names(*operation));
            let names: Vec<_> = sources.iter().map(|it| it.describe(*operation)).collect();
            let names = if *operation == Operation::Dependencies { &names[..] } else { &names[..names.len().min(1)] };
            (!names.is_empty()).then(|| names.join(", "))
        };
        let settled = async || match ask().await {
            Err(Error::Stale) => Err(Error::Unreachable("no answer came in time".into())),
            answer => Ok(answer),
        };
        let answer = poll(PATIENCE, settled).await.and_then(|answer| answer);
        let (source, error) = (operations.iter().find_map(describe), answer.as_ref().err().map(ToString::to_string));
        let is_described = !matches!(operations, [Operation::Retain | Operation::Status]);
        let description = self.description(object).await.ok().flatten().filter(|_| is_described);
        let source = source.unwrap_or(description.map_or("built in", |it| it.source()).into());
        Answer { question, source, answer: answer.unwrap_or_default(), error }
    }
}

/// As a merge patch. What a member keeps of a Secret must not be printed.
fn changes(before: &Value, after: &Value) -> Value {
    let mut patch = crate::api::json::merge_diff(before, after).unwrap_or_default();
    if before["kind"] == "Secret" {
        patch = json!(patch.as_object().map(|fields| Vec::from_iter(fields.keys())));
    }
    patch
}
