//! The controller of each role's resource: its Deployment, Service and disruption budget.

use std::fmt::Display;

use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::{
    conditions,
    manifests::{self, BUDGETS},
    owner::{Owner, verdict},
};
use crate::{
    api::{
        accounts::API,
        names::{APPLIER, ENGINE},
        object::{Name, decode},
        operator::{APIS, APPLIERS, ApiTuning, ApplierTuning, ENGINES, EngineTuning, RoleSpec, RoleStatus},
        resource::{DEPLOYMENTS, Resource, SERVICES},
    },
    runtime::{client::Client, error::Result},
};

/// A role, known by the settings that only it has.
pub trait Role: Clone + Serialize + DeserializeOwned + Send + Sync + 'static {
    const NAME: &str;
    const QUEUE: &str;
    /// What its Ready condition is called on the parent.
    const MIRROR: &str;
    const RESOURCE: &Resource;

    fn flags(&self) -> Vec<String>;
}

fn flag(name: &str, value: Option<impl Display>) -> Option<String> {
    value.map(|value| format!("--{name}={value}"))
}

impl Role for ApiTuning {
    const NAME: &str = API;
    const QUEUE: &str = "fairlead-api";
    const MIRROR: &str = "APIReady";
    const RESOURCE: &Resource = &APIS;

    fn flags(&self) -> Vec<String> {
        flag("trace-url", self.trace_url.as_ref()).into_iter().collect()
    }
}

impl Role for EngineTuning {
    const NAME: &str = ENGINE;
    const QUEUE: &str = "fairlead-decision-engine";
    const MIRROR: &str = "DecisionEngineReady";
    const RESOURCE: &Resource = &ENGINES;

    fn flags(&self) -> Vec<String> {
        let joined = |items: &[String], separator| (!items.is_empty()).then(|| items.join(separator));
        let flags = [
            flag("concurrent-resource-template-syncs", self.concurrent_template_syncs),
            flag("skipped-propagating-apis", joined(&self.skipped_apis, ";")),
            flag("skipped-propagating-namespaces", joined(&self.skipped_namespaces, ",")),
        ];
        flags.into_iter().flatten().collect()
    }
}

impl Role for ApplierTuning {
    const NAME: &str = APPLIER;
    const QUEUE: &str = "fairlead-applier";
    const MIRROR: &str = "ApplierReady";
    const RESOURCE: &Resource = &APPLIERS;

    fn flags(&self) -> Vec<String> {
        let flags =
            [flag("concurrent-work-syncs", self.concurrent_work_syncs), flag("cluster-api-qps", self.cluster_api_qps)];
        flags.into_iter().flatten().collect()
    }
}

pub async fn pass<R: Role>(client: Client, name: Name) -> Result<()> {
    let Some(owner) = Owner::read(client, R::RESOURCE, &name).await? else { return Ok(()) };
    let mut deployment = Value::Null;
    let outcome = reconcile::<R>(&owner, &mut deployment).await;
    let found = vec![conditions::reconciled(verdict(&outcome)?), conditions::available(&deployment)];
    let count = |field: &str| Some(decode(&deployment["status"][field]).unwrap_or(0));
    let status = RoleStatus {
        observed_generation: Some(owner.meta.generation),
        conditions: owner.dated(conditions::with_ready(found)),
        replicas: count("replicas"),
        ready_replicas: count("readyReplicas"),
        selector: Some(manifests::selector(&name.name, R::NAME)),
    };
    owner.report(status).await.and(outcome)
}

/// Leaves the latest that is known of the Deployment in `deployment`, even if it fails.
async fn reconcile<R: Role>(owner: &Owner, deployment: &mut Value) -> Result<()> {
    let name = &owner.meta.name;
    let stored = owner.find(&DEPLOYMENTS, name).await?;
    *deployment = stored.clone().unwrap_or_default();
    let spec: RoleSpec<R> = decode(&owner.object["spec"])?;
    *deployment = owner.update(&DEPLOYMENTS, stored, manifests::deployment(name, &spec)).await?;
    owner.keep(&SERVICES, manifests::service(name, R::NAME)).await?;
    owner.keep(&BUDGETS, manifests::budget(name, R::NAME)).await.map(drop)
}
