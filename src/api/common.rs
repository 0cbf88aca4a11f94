//! Pieces that several kinds share.

use std::{borrow::Cow, collections::BTreeMap};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Any JSON value.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AnyValue(pub Value);

impl JsonSchema for AnyValue {
    fn schema_name() -> Cow<'static, str> {
        "AnyValue".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"x-kubernetes-preserve-unknown-fields": true})
    }
}

/// Any JSON object.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AnyObject(pub Value);

impl JsonSchema for AnyObject {
    fn schema_name() -> Cow<'static, str> {
        "AnyObject".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
    }
}

choices! {
    pub enum ConditionStatus { True, False, #[default] Unknown }
    pub enum Health { Healthy, Unhealthy, #[default] Unknown }
}

objects! {
    pub struct LabelSelector {
        /// Labels that must all be present, with these values.
        pub match_labels: BTreeMap<String, String>,
        /// Tests that must all pass.
        pub match_expressions: Vec<Requirement>,
    }

    pub struct Requirement {
        /// The label or field to test.
        pub key: String,
        /// The test, such as In or NotIn.
        pub operator: String,
        /// What to compare with.
        pub values: Vec<String>,
    }

    pub struct Toleration {
        /// The taint's key. Empty with Exists tolerates every taint.
        pub key: Option<String>,
        /// Equal (the default) or Exists.
        pub operator: Option<String>,
        /// The taint's value, for Equal.
        pub value: Option<String>,
        /// The taint's effect. Empty means any.
        pub effect: Option<String>,
        /// How long a NoExecute taint is put up with. Unset means forever.
        pub toleration_seconds: Option<i64>,
    }

    pub struct Condition {
        /// What the condition is about.
        #[serde(rename = "type")]
        #[schemars(length(max = 316))]
        pub type_: String,
        /// Whether it holds.
        pub status: ConditionStatus,
        /// Why, as one word for programs.
        #[schemars(length(max = 1024))]
        pub reason: String,
        /// Why, for people.
        #[schemars(length(max = 32768))]
        pub message: String,
        /// When the status last changed.
        #[schemars(extend("format" = "date-time"))]
        pub last_transition_time: String,
        /// The object's generation when this was set.
        #[schemars(range(min = 0))]
        pub observed_generation: Option<i64>,
    }
}

/// Messages quote servers and users, so they are cut to fit events and conditions.
pub fn abridge(message: &str) -> String {
    const LIMIT: usize = 1000;
    if message.len() <= LIMIT {
        message.into()
    } else {
        format!("{}…", &message[..message.floor_char_boundary(LIMIT)])
    }
}

impl Condition {
    pub fn new(type_: &str, holds: bool, reason: &str, message: &str) -> Self {
        let status = if holds { ConditionStatus::True } else { ConditionStatus::False };
        Self { type_: type_.into(), status, reason: reason.into(), message: abridge(message), ..Self::default() }
    }

    pub fn holds(&self) -> bool {
        self.status == ConditionStatus::True
    }

    pub fn find<'a>(conditions: &'a [Self], type_: &str) -> Option<&'a Self> {
        conditions.iter().find(|condition| condition.type_ == type_)
    }

    /// Adds or replaces this condition. Its time moves only when its status does.
    pub fn record(mut self, conditions: &mut Vec<Self>, now: &str) {
        self.last_transition_time = now.into();
        match conditions.iter_mut().find(|old| old.type_ == self.type_) {
            Some(old) if old.status == self.status => {
                *old = Self { last_transition_time: old.last_transition_time.clone(), ..self }
            }
            Some(old) => *old = self,
            None => conditions.push(self),
        }
    }
}
