//! The two ways to teach the control plane a custom kind: Lua scripts and webhooks.

use super::{common::LabelSelector, limits, object::Object};

pub type Customization = Object<CustomizationSpec>;

objects! {
    pub struct Dependency {
        /// Its group and version.
        pub api_version: String,
        /// Its kind.
        pub kind: String,
        /// Its namespace, which must be the template's.
        pub namespace: Option<String>,
        /// Its name.
        pub name: Option<String>,
        /// Without a name, every object with these labels.
        pub label_selector: Option<LabelSelector>,
    }

    pub struct CustomizationSpec {
        /// The kind that the scripts are for.
        pub target: CustomizationTarget,
        /// The scripts.
        pub customizations: Customizations,
    }

    pub struct CustomizationTarget {
        /// Its group and version.
        pub api_version: String,
        /// Its kind.
        pub kind: String,
    }

    pub struct Customizations {
        /// Retain: keeps the fields that a member owns when its copy is updated.
        pub retention: Option<Script>,
        /// GetReplicas: the replica count, and what one replica needs.
        pub replica_resource: Option<Script>,
        /// GetComponents: the same for a workload with several pod templates.
        pub component_resource: Option<Script>,
        /// ReviseReplica: sets the replica count.
        pub replica_revision: Option<Script>,
        /// ReflectStatus: the part of a copy's status to send to the hub.
        pub status_reflection: Option<Script>,
        /// AggregateStatus: the template's status, from those of its copies.
        pub status_aggregation: Option<Script>,
        /// InterpretHealth: whether a copy is working.
        pub health_interpretation: Option<Script>,
        /// GetDependencies: the objects that the template needs beside it.
        pub dependency_interpretation: Option<Script>,
    }

    pub struct Script {
        /// Lua source that defines the function.
        #[schemars(length(max = limits::SCRIPT))]
        pub lua_script: String,
    }

    pub struct WebhookConfiguration {
        /// The webhooks, and what each answers.
        #[serde_with(skip_apply)]
        pub webhooks: Vec<Webhook>,
    }

    pub struct Webhook {
        /// The webhook's name.
        pub name: String,
        /// How to reach it.
        pub client_config: WebhookClient,
        /// The kinds and operations that it answers.
        pub rules: Vec<WebhookRule>,
        /// How long to wait for an answer.
        pub timeout_seconds: Option<i32>,
        /// The versions of ResourceInterpreterContext that it reads, best first.
        #[serde_with(skip_apply)]
        pub interpreter_context_versions: Vec<String>,
    }

    pub struct WebhookClient {
        /// Its https URL, instead of service.
        pub url: Option<String>,
        /// Its Service, instead of url.
        pub service: Option<WebhookService>,
        /// The PEM certificates that sign its certificate, in base64.
        #[schemars(extend("format" = "byte"))]
        pub ca_bundle: Option<String>,
    }

    pub struct WebhookService {
        /// The Service's namespace.
        pub namespace: String,
        /// The Service's name.
        pub name: String,
        /// The URL path.
        pub path: Option<String>,
        /// The port. Unset means 443.
        pub port: Option<i32>,
    }

    pub struct WebhookRule {
        /// Operations, or * for all.
        #[serde_with(skip_apply)]
        pub operations: Vec<String>,
        /// API groups, or * for all.
        #[serde_with(skip_apply)]
        pub api_groups: Vec<String>,
        /// API versions, or * for all.
        #[serde_with(skip_apply)]
        pub api_versions: Vec<String>,
        /// Kinds, or * for all.
        #[serde_with(skip_apply)]
        pub kinds: Vec<String>,
    }
}
