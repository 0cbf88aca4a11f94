//! OverridePolicy and ClusterOverridePolicy.

use std::collections::BTreeMap;

use super::{common::AnyValue, limits, object::Object, placement::ClusterAffinity, policy::ResourceSelector};

pub type OverridePolicy = Object<OverrideSpec>;

choices! {
    #[serde(rename_all = "lowercase")]
    pub enum Operator { #[default] Add, Remove, Replace }
    #[serde(rename_all = "lowercase")]
    pub enum ListOperator { #[default] Add, Remove }
    pub enum ImageComponent { #[default] Registry, Repository, Tag }
}

objects! {
    pub struct OverrideSpec {
        /// The templates to change. Unset means all that the policy can reach.
        #[schemars(length(max = limits::SELECTORS))]
        pub resource_selectors: Vec<ResourceSelector>,
        /// The changes, each for its own clusters, applied in order.
        pub override_rules: Vec<OverrideRule>,
        /// The clusters for `overriders`. Prefer overrideRules.
        pub target_cluster: Option<ClusterAffinity>,
        /// A single set of changes. Prefer overrideRules.
        pub overriders: Option<Overriders>,
    }

    pub struct OverrideRule {
        /// The clusters whose copies change. Unset means all.
        pub target_cluster: Option<ClusterAffinity>,
        /// The changes, applied in this order: image, command, args, labels, annotations, field, plaintext.
        pub overriders: Overriders,
    }

    pub struct Overriders {
        /// JSON Patch operations on the whole object.
        pub plaintext: Vec<PlaintextOverrider>,
        /// Changes to parts of container images.
        pub image_overrider: Vec<ImageOverrider>,
        /// Changes to a container's command.
        pub command_overrider: Vec<WordsOverrider>,
        /// Changes to a container's args.
        pub args_overrider: Vec<WordsOverrider>,
        /// Changes to the object's labels.
        pub labels_overrider: Vec<MapOverrider>,
        /// Changes to the object's annotations.
        pub annotations_overrider: Vec<MapOverrider>,
        /// Changes inside a string that holds JSON or YAML.
        pub field_overrider: Vec<FieldOverrider>,
    }

    pub struct PlaintextOverrider {
        /// A JSON Pointer to the field.
        pub path: String,
        /// What to do there.
        pub operator: Operator,
        /// The new value, for add and replace.
        pub value: Option<AnyValue>,
    }

    pub struct ImageOverrider {
        /// The one image to change. Unset means those of all the pod's containers.
        pub predicate: Option<ImagePredicate>,
        /// The part of [registry/]repository[:tag] to change.
        pub component: ImageComponent,
        /// add appends to that part, replace sets it and remove drops it.
        pub operator: Operator,
        /// The text, for add and replace.
        pub value: Option<String>,
    }

    pub struct ImagePredicate {
        /// A JSON Pointer to the image.
        pub path: String,
    }

    pub struct WordsOverrider {
        /// The container to change.
        pub container_name: String,
        /// add appends the values, and remove drops them wherever they are.
        pub operator: ListOperator,
        /// The values.
        pub value: Vec<String>,
    }

    pub struct MapOverrider {
        /// add sets each key. replace and remove touch only keys that are there.
        pub operator: Operator,
        /// The keys and their values.
        #[serde_with(skip_apply)]
        pub value: BTreeMap<String, String>,
    }

    pub struct FieldOverrider {
        /// A JSON Pointer to the string.
        pub field_path: String,
        /// Operations, if the string holds JSON.
        pub json: Vec<EmbeddedPatch>,
        /// Operations, if the string holds YAML.
        pub yaml: Vec<EmbeddedPatch>,
    }

    pub struct EmbeddedPatch {
        /// A JSON Pointer into the embedded document.
        pub sub_path: String,
        /// What to do there.
        pub operator: Operator,
        /// The new value, for add and replace.
        pub value: Option<AnyValue>,
    }
}
