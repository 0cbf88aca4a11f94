//! Karmada's kinds as Rust types. Their doc comments become the CRDs' descriptions.

/// Declares API structs: camelCase on the wire, and empty fields left out.
/// A list or map that the schema requires opts out with `#[serde_with(skip_apply)]`.
macro_rules! objects {
    ($($item:item)*) => {$(
        #[serde_with::apply(
            Option => #[serde(skip_serializing_if = "Option::is_none")],
            Vec => #[serde(default, skip_serializing_if = "Vec::is_empty")],
            BTreeMap => #[serde(default, skip_serializing_if = "std::collections::BTreeMap::is_empty")],
        )]
        #[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[serde(rename_all = "camelCase")]
        $item
    )*};
}

/// Declares API enums. Describe the choices on the field: a documented variant would turn the schema into a `oneOf`.
macro_rules! choices {
    ($($item:item)*) => {$(
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        $item
    )*};
}

pub mod accounts;
pub mod admission;
pub mod autoscaling;
pub mod binding;
pub mod capacity;
pub mod change;
pub mod cluster;
pub mod common;
pub mod crd;
pub mod cron;
pub mod interpreter;
pub mod json;
mod labels;
pub mod limits;
pub mod marks;
pub mod names;
pub mod object;
pub mod operations;
pub mod operator;
pub mod overrides;
pub mod placement;
pub mod policy;
pub mod quantity;
pub mod query;
pub mod resource;
pub mod rollout;
pub mod scoring;
pub mod shard;
pub mod tenants;
pub mod time;
pub mod work;
