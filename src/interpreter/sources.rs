//! The scripts and webhooks on the hub, and which of them answers what.

use std::sync::Arc;

use serde_json::{Value, json};
use tokio::sync::watch;

use super::{lua, question::Operation};
use crate::{
    api::{
        interpreter::{Customization, Webhook, WebhookConfiguration},
        json::fingerprint,
        object::{Name, decode, split_api_version},
        resource::{CUSTOMIZATIONS, INTERPRETER_WEBHOOKS},
    },
    runtime::{
        actors::Actors,
        client::{Client, Selection},
        queue::Lane,
        store::{Change, Store, no_terms},
        watch::{Sink, start_watcher},
    },
};

#[derive(PartialEq)]
pub struct Hook {
    pub configuration: String,
    pub webhook: Webhook,
    pub id: u64,
}

#[derive(Clone)]
pub enum Source {
    Script(Arc<Customization>),
    Webhook(Arc<Hook>),
}

impl Source {
    /// Changes whenever its answers may.
    pub fn id(&self, operation: Operation) -> u64 {
        match self {
            Self::Script(script) => {
                fingerprint(&(&script.metadata.name, &script.metadata.uid, script.metadata.generation, operation))
            }
            Self::Webhook(hook) => hook.id,
        }
    }

    /// False for a webhook that only answers it as one of all operations.
    pub fn names(&self, operation: Operation) -> bool {
        match self {
            Self::Script(_) => true,
            Self::Webhook(hook) => {
                hook.webhook.rules.iter().flat_map(|it| &it.operations).any(|it| it == operation.name())
            }
        }
    }

    pub fn describe(&self, operation: Operation) -> String {
        match self {
            Self::Script(script) => format!("{} in customization {}", operation.function(), script.metadata.name),
            Self::Webhook(hook) => {
                format!("{} by webhook {} of {}", operation.name(), hook.webhook.name, hook.configuration)
            }
        }
    }
}

pub struct Sources {
    pub scripts: Arc<Store<Customization>>,
    hooks: Arc<Store<Vec<Arc<Hook>>>>,
    pub changes: watch::Sender<()>,
}

impl Sources {
    fn empty() -> Self {
        let changes = watch::Sender::new(());
        let (bell, terms) = (changes.clone(), |script: &Customization| vec![script.spec.target.kind.clone()]);
        let scripts = Store::new(&CUSTOMIZATIONS, decode, terms, move |change: Change<Customization>| {
            if change.alters(|script| &script.spec) {
                bell.send_replace(());
            }
        });
        let bell = changes.clone();
        let hooks = Store::new(&INTERPRETER_WEBHOOKS, hooks_of, no_terms, move |change| {
            if change.old != change.new {
                bell.send_replace(());
            }
        });
        Self { scripts, hooks, changes }
    }

    pub fn watching(actors: &Actors, hub: &Client) -> Self {
        let sources = Self::empty();
        start_watcher(actors, hub, Selection::all(&CUSTOMIZATIONS), sources.scripts.clone());
        start_watcher(actors, hub, Selection::all(&INTERPRETER_WEBHOOKS), sources.hooks.clone());
        sources
    }

    /// Like a watch, it passes over what it cannot read.
    pub fn fixed(scripts: &[Value], webhooks: &[Value]) -> Self {
        let sources = Self::empty();
        scripts.iter().for_each(|script| sources.scripts.put(script.clone(), Lane::Replay));
        webhooks.iter().for_each(|configuration| sources.hooks.put(configuration.clone(), Lane::Replay));
        sources
    }

    pub async fn synced(&self) {
        self.scripts.synced().await;
        self.hooks.synced().await;
    }

    /// The scripts for it in the order of their names, or else the first webhook.
    pub fn of(&self, operation: Operation, (api_version, kind): (&str, &str)) -> Vec<Source> {
        let mut scripts = self.scripts.find(kind);
        scripts.retain(|script| {
            script.spec.target.api_version == api_version && operation.script(&script.spec.customizations).1.is_some()
        });
        if !scripts.is_empty() {
            return scripts.into_iter().map(Source::Script).collect();
        }
        let configurations = self.hooks.all();
        let mut hooks = configurations.iter().flat_map(|hooks| hooks.iter());
        let first = hooks.find(|hook| answers(&hook.webhook, operation, api_version, kind));
        first.cloned().map(Source::Webhook).into_iter().collect()
    }
}

fn hooks_of(configuration: &Value) -> Result<Vec<Arc<Hook>>, String> {
    let WebhookConfiguration { mut webhooks } = decode(configuration)?;
    webhooks.sort_by(|a, b| a.name.cmp(&b.name));
    let name = Name::of(configuration).name;
    let hook =
        |webhook: Webhook| Hook { id: fingerprint(&(&name, json!(webhook))), configuration: name.clone(), webhook };
    Ok(webhooks.into_iter().map(hook).map(Arc::new).collect())
}

fn answers(webhook: &Webhook, operation: Operation, api_version: &str, kind: &str) -> bool {
    let (group, version) = split_api_version(api_version);
    let allows = |list: &[String], value: &str| list.iter().any(|item| item == "*" || item == value);
    webhook.rules.iter().any(|rule| {
        allows(&rule.operations, operation.name())
            && allows(&rule.api_groups, group)
            && allows(&rule.api_versions, version)
            && allows(&rule.kinds, kind)
    })
}

/// The scripts that do not compile, each with its field.
pub fn faults_of(customization: &Customization) -> Vec<String> {
    let fault = |operation: Operation| {
        let (field, script) = operation.script(&customization.spec.customizations);
        Some(format!("spec.customizations.{field}.luaScript: {}", lua::compile(&script?.lua_script).err()?))
    };
    Operation::ALL.into_iter().filter_map(fault).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_webhook_answers_what_one_of_its_rules_names_in_full() {
        let rules = json!([
            {"operations": ["Retain"], "apiGroups": ["apps"], "apiVersions": ["*"], "kinds": ["Deployment"]},
            {"operations": ["*"], "apiGroups": [""], "apiVersions": ["v1"], "kinds": ["*"]},
        ]);
        let webhook = json!({"name": "w", "clientConfig": {}, "interpreterContextVersions": [], "rules": rules});
        for (operation, api_version, kind, expected) in [
            (Operation::Retain, "apps/v9", "Deployment", true),
            (Operation::Health, "apps/v1", "Deployment", false),
            (Operation::Retain, "apps/v1", "DaemonSet", false),
            (Operation::Health, "v1", "Pod", true),
            (Operation::Health, "other/v1", "Pod", false),
        ] {
            assert_eq!(
                answers(&decode(&webhook).unwrap(), operation, api_version, kind),
                expected,
                "{api_version} {kind}"
            );
        }
    }
}
