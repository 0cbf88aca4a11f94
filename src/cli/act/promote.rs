//! `fairlead promote`

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use super::{Common, Session};
use crate::{
    api::object::type_of,
    api::{
        json,
        marks::MANAGED,
        names::{plain_binding_name, unique_name},
        object::{Meta, Name, ObjectKey},
        resource::{NAMESPACES, OVERRIDES, POLICIES, Resource},
    },
    cli::{join::cluster_name, output::printable, released::connect_to_member, say, target::Target},
    decide::interpret::custom::Description,
    decide::{
        claim, interpret,
        render::{Scalars, overrides::Overrides},
        validate,
        verdict::{self, Cause},
    },
    inspect::{
        plan::{Action, Plan},
        rollout::binding_of,
        view::View,
    },
    interpreter::definitions::Definitions,
    runtime::{client::Selection, poll},
};

const PATIENCE: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Args {
    /// The object in the member
    #[arg(value_name = "KIND/NAME")]
    object: String,
    /// The member that has it
    #[arg(long, value_name = "NAME", value_parser = cluster_name)]
    cluster: String,
    /// Its namespace [default: the context's]
    #[arg(long, short)]
    namespace: Option<String>,
    /// The member's kubeconfig, needed for a pull member [default: Fairlead's account there]
    #[arg(long, value_name = "FILE")]
    cluster_kubeconfig: Option<PathBuf>,
    /// The context in it [default: its current context]
    #[arg(long, value_name = "NAME", requires = "cluster_kubeconfig")]
    cluster_context: Option<String>,
    #[command(flatten)]
    common: Common,
}

pub async fn run(args: Args) -> Result<()> {
    let (session, namespace) = (args.common.connect().await?, args.common.hub.namespace(args.namespace).await);
    let (hub, cluster) = (&session.hub, &args.cluster);
    let (resource, name) = Target::named(&args.object, None)?.find(&session.catalog, "the hub", namespace)?;
    let key = resource.key(name.clone());
    ensure!(*resource != NAMESPACES, "a namespace needs no promotion; create it on the hub");
    ensure!(hub.get(resource, &name).await?.is_none(), "the hub has {key} already");
    let member = connect_to_member(hub, cluster, args.cluster_kubeconfig.as_deref(), args.cluster_context).await?;
    let original = member.get(resource, &name).await?.with_context(|| format!("{cluster} has no {key}"))?;
    let (template, policy) =
        (template_of(&original).with_context(|| format!("cannot promote {key}"))?, policy_for(resource, &key, cluster));

    let (policies, policy_name) = (POLICIES.of(&name), Name::of(&policy));
    if let Some(earlier) = hub.get(policies, &policy_name).await? {
        let is_same = earlier["spec"]["placement"]["clusterAffinity"] == policy["spec"]["placement"]["clusterAffinity"];
        ensure!(is_same, "{} {policy_name} would send it elsewhere; delete that first", policies.kind);
    }
    let mut plan = session.plan([policy.clone(), template.clone()]).await?;
    let harmless = async {
        require_only_adoption(&plan, &key, &Name::of(&policy), cluster)?;
        session.require_same_content(resource, &template, cluster).await
    };
    harmless.await.with_context(|| format!("to promote {key} could move or restart it"))?;
    if args.common.dry_run {
        plan.notes
            .insert(format!("the copy in {cluster} that this plan creates is the object that runs there, as it is"));
        return args.common.show(&plan);
    }
    if name.is_namespaced() {
        hub.ensure(&NAMESPACES, json!({"metadata": {"name": name.namespace}})).await?;
    }
    // The policy goes first, so that no other claims the template and sends it elsewhere.
    hub.ensure(policies, policy).await.with_context(|| format!("cannot create {} {policy_name}", policies.kind))?;
    let is_seen = async || {
        let stored = Meta::of(&hub.get(policies, &policy_name).await?.unwrap_or_default());
        claim::id_of(&stored).map(drop).context("no replica of Fairlead has seen the policy")
    };
    poll(PATIENCE, is_seen).await?;
    hub.create(resource, template).await.with_context(|| format!("cannot create {key} on the hub"))?;
    let is_adopted = async || {
        let binding = binding_of(hub, &key).await?.context("it has no binding yet")?;
        match verdict::of_binding(&binding, |_| false).iter().find(|it| it.cause != Cause::Unhealthy) {
            Some(finding) => bail!("{finding}"),
            None => Ok(()),
        }
    };
    poll(PATIENCE, is_adopted).await.with_context(|| format!("{key} is on the hub, and not adopted yet"))?;
    say(printable(format!(
        "{key} is now the hub's, under {} {policy_name}. Deleting it there deletes it in {cluster}.",
        policies.kind
    )));
    Ok(())
}

fn template_of(original: &Value) -> Result<Value> {
    let meta = Meta::of(original);
    ensure!(meta.label(MANAGED).is_none(), "it is a hub's copy already");
    ensure!(!meta.is_deleting(), "it is being deleted");
    if let Some(owner) = meta.owner_references.iter().find(|owner| owner.controller) {
        bail!("{} {} controls it; promote that", owner.kind, owner.name);
    }
    Ok(interpret::prune(original))
}

fn policy_for(resource: &Resource, key: &ObjectKey, cluster: &str) -> Value {
    let (policies, name) = (POLICIES.of(&key.name), unique_name(&plain_binding_name(key), &key.to_string()));
    let selector = json!({"apiVersion": resource.api_version, "kind": resource.kind, "name": key.name.name});
    let spec = json!({
        "resourceSelectors": [selector],
        "placement": {"clusterAffinity": {"clusterNames": [cluster]}},
        "conflictResolution": "Overwrite",
    });
    let metadata = Meta::named(Name::new(&key.name.namespace, name));
    json!({"apiVersion": policies.api_version, "kind": policies.kind, "metadata": metadata, "spec": spec})
}

fn require_only_adoption(plan: &Plan, key: &ObjectKey, policy: &Name, cluster: &str) -> Result<()> {
    let planned = plan.objects.iter().find(|it| it.object.kind == key.kind && it.object.name == key.name.name);
    let planned = planned.context("it would not be propagated")?;
    let owner = planned.claim.as_ref().and_then(|claim| claim.to.as_ref()).context("no policy could claim it")?;
    ensure!(owner.name == policy.name, "{owner} would claim it");
    let copies: Vec<_> = planned.copies.iter().map(|copy| (copy.cluster.as_str(), copy.action)).collect();
    ensure!(
        copies == [(cluster, Action::Create)],
        "it would not be placed in {cluster} alone. {}",
        planned.notes.join("; ")
    );
    Ok(())
}

impl Session {
    async fn require_same_content(&self, resource: &Resource, template: &Value, cluster: &str) -> Result<()> {
        let (mut view, name) = (View::default(), Name::of(template));
        for overrides in OVERRIDES.both() {
            view.load(&self.hub, Selection::all(overrides).within(&name.namespace)).await?;
        }
        view.require_all_read()?;
        let overrides = OVERRIDES.both().into_iter().flat_map(|resource| view.all(resource));
        let overrides =
            Overrides::select(template, overrides.map(|it| Arc::new(validate::override_policy(it))).collect());
        let (cluster, mut sent) = (self.cluster(cluster).await?.1, template.clone());
        let version = Definitions::new(Some(self.hub.clone()), None).version(type_of(template)).await?;
        let note = Description::of(template, version).map(|it| it.note(template)).unwrap_or_default();
        let applied = overrides.apply(&mut sent, &note, Scalars::Kept, &cluster).map_err(anyhow::Error::msg)?;
        if let Some((name, _)) = applied.first().filter(|_| sent != *template) {
            bail!("{} {name} would change it", OVERRIDES.of(name).kind);
        }
        // The hub's defaults and webhooks are the same in a namespace that it has.
        let mut trial = template.clone();
        if name.is_namespaced() && self.hub.get(&NAMESPACES, &Name::global(&name.namespace)).await?.is_none() {
            json::set(&mut trial, &["metadata", "namespace"], "default");
        }
        let kept = interpret::prune(&self.hub.dry_run_create(resource, trial).await?);
        // Before Kubernetes 1.34 a pod template has `creationTimestamp: null`, and the two may differ in version.
        let pods = |object: &Value| json::without_nulls(&object["spec"]["template"]);
        ensure!(pods(&kept) == pods(template), "the hub would store another pod template");
        Ok(())
    }
}
