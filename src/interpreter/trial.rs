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
            Ok(json!({"replicas": it.replicas, "requirements": it.requirements, "components": it.components}))
        };
        answers.push(self.trial("workload", &[Operation::Replicas, Operation::Components], template, workload).await);
        let dependencies = async || Ok(json!(self.dependencies(template).await?));
        answers.push(self.trial("dependencies", &[Operation::Dependencies], template, dependencies).await);
        if let Some(count) = replicas {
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
            answers.push(
                self.trial("health", &[Operation::Health], copy, async || Ok(json!(self.health(copy).await?))).await,
            );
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
            let names: Vec<_> =
                self.sources.of(*operation, type_of(object)).iter().map(|it| it.describe(*operation)).collect();
            let names = if *operation == Operation::Dependencies { &names[..] } else { &names[..names.len().min(1)] };
            (!names.is_empty()).then(|| names.join(", "))
        };
        let settled = async || match ask().await {
            Err(Error::Stale) => Err(Error::Unreachable("no answer came in time".into())),
            answer => Ok(answer),
        };
        let answer = poll(PATIENCE, settled).await.and_then(|answer| answer);
        let (source, error) = (operations.iter().find_map(describe), answer.as_ref().err().map(ToString::to_string));
        Answer { question, source: source.unwrap_or("built in".into()), answer: answer.unwrap_or_default(), error }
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
