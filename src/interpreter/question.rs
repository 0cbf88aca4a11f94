//! What a script or a webhook can be asked.

use serde_json::Value;

use crate::api::{
    interpreter::{Customizations, Script},
    json,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operation {
    Replicas,
    Components,
    Revise,
    Retain,
    Dependencies,
    Status,
    Aggregate,
    Health,
}

impl Operation {
    pub const ALL: [Self; 8] = [
        Self::Replicas,
        Self::Components,
        Self::Revise,
        Self::Retain,
        Self::Dependencies,
        Self::Status,
        Self::Aggregate,
        Self::Health,
    ];

    /// What a webhook calls it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Replicas => "InterpretReplica",
            Self::Components => "InterpretComponent",
            Self::Revise => "ReviseReplica",
            Self::Retain => "Retain",
            Self::Dependencies => "InterpretDependency",
            Self::Status => "InterpretStatus",
            Self::Aggregate => "AggregateStatus",
            Self::Health => "InterpretHealth",
        }
    }

    /// What a script calls it.
    pub fn function(self) -> &'static str {
        match self {
            Self::Replicas => "GetReplicas",
            Self::Components => "GetComponents",
            Self::Dependencies => "GetDependencies",
            Self::Status => "ReflectStatus",
            Self::Revise | Self::Retain | Self::Aggregate | Self::Health => self.name(),
        }
    }

    /// The field that holds its script, and the script.
    pub fn script(self, scripts: &Customizations) -> (&'static str, Option<&Script>) {
        let (field, script) = match self {
            Self::Replicas => ("replicaResource", &scripts.replica_resource),
            Self::Components => ("componentResource", &scripts.component_resource),
            Self::Revise => ("replicaRevision", &scripts.replica_revision),
            Self::Retain => ("retention", &scripts.retention),
            Self::Dependencies => ("dependencyInterpretation", &scripts.dependency_interpretation),
            Self::Status => ("statusReflection", &scripts.status_reflection),
            Self::Aggregate => ("statusAggregation", &scripts.status_aggregation),
            Self::Health => ("healthInterpretation", &scripts.health_interpretation),
        };
        (field, script.as_ref().filter(|script| !script.lua_script.is_empty()))
    }
}

/// The answer to Replicas is a pair of the count and the requirements. Every other is what the script returns.
#[derive(Clone, Hash)]
pub struct Question {
    pub operation: Operation,
    pub object: Value,
    /// The count for Revise, the member's copy for Retain, and the copies' statuses for Aggregate.
    pub argument: Value,
}

impl Question {
    /// Leaves out what changes with every write, so that an answer outlasts the writes that it leads to.
    pub fn new(operation: Operation, object: &Value, argument: Value) -> Self {
        let mut question = Self { operation, object: object.clone(), argument };
        for object in [&mut question.object, &mut question.argument] {
            json::remove(object, &["metadata", "resourceVersion"]);
            json::remove(object, &["metadata", "managedFields"]);
            crate::api::object::remove_derived(object);
        }
        question
    }
}
