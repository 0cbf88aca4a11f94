//! The controller of Fairlead: a Job sets the hub up and fetches each role's credentials, and the children follow.

use serde_json::{Value, json};

use super::{
    conditions,
    manifests::{self, INSTANCE, JOBS},
    owner::{Owner, verdict},
    role::Role,
};
use crate::{
    api::{
        json,
        object::{Meta, Name, decode},
        operator::{
            ApiTuning, ApplierTuning, EngineTuning, FAIRLEADS, FairleadSpec, FairleadStatus, Hosting, RoleSpec,
            RoleTemplate, default_replicas,
        },
        resource::SECRETS,
    },
    runtime::{
        client::{Client, Selection},
        error::Result,
    },
};

const ROLES: [&str; 3] = [ApiTuning::NAME, EngineTuning::NAME, ApplierTuning::NAME];
const MIRRORS: [&str; 3] = [ApiTuning::MIRROR, EngineTuning::MIRROR, ApplierTuning::MIRROR];
/// On a child: the count that its parent last handed down, or nothing.
const GIVEN_REPLICAS: &str = "fairlead.dev/given-replicas";

/// What a pass got as far as seeing. The rest is null.
#[derive(Default)]
struct Seen {
    job: Value,
    children: [Value; 3],
}

pub async fn pass(client: Client, name: Name) -> Result<()> {
    let Some(owner) = Owner::read(client, &FAIRLEADS, &name).await? else { return Ok(()) };
    let mut seen = Seen::default();
    let outcome = reconcile(&owner, &mut seen).await;
    let mut found = vec![conditions::reconciled(verdict(&outcome)?), conditions::installed(&seen.job)];
    found.extend(MIRRORS.iter().zip(&seen.children).map(|(type_, child)| conditions::mirrored(type_, child)));
    let conditions = owner.dated(conditions::with_ready(found));
    owner.report(FairleadStatus { observed_generation: Some(owner.meta.generation), conditions }).await.and(outcome)
}

async fn reconcile(owner: &Owner, seen: &mut Seen) -> Result<()> {
    let spec: FairleadSpec = decode(&owner.object["spec"])?;
    seen.job = install(owner, &spec).await?;
    let is_installed = conditions::installed(&seen.job).holds();
    seen.children[0] = keep_child(owner, &spec, &spec.api, is_installed).await?;
    seen.children[1] = keep_child(owner, &spec, &spec.decision_engine, is_installed).await?;
    seen.children[2] = keep_child(owner, &spec, &spec.applier, is_installed).await?;
    Ok(())
}

/// Returns the Job for this spec.
async fn install(owner: &Owner, spec: &FairleadSpec) -> Result<Value> {
    let Meta { name, namespace, uid, .. } = &owner.meta;
    let mut secret_uids = Vec::new();
    for role in ROLES {
        secret_uids.push(Meta::of(&owner.keep(&SECRETS, manifests::credentials(name, role)).await?).uid);
    }
    for (resource, object) in manifests::installer(name, namespace, &ROLES) {
        owner.keep(resource, object).await?;
    }
    let mut job = manifests::install_job(name, spec, &ROLES, &secret_uids);
    let current = Name::of(&job).name;
    // First, so that an earlier release's Job cannot undo this one's work.
    let jobs = Selection::all(&JOBS).within(namespace).labelled(INSTANCE, name).metadata_only();
    for earlier in owner.client.list(&jobs).await?.iter().map(Meta::of) {
        if earlier.is_owned_by(uid) && earlier.name != current && !earlier.is_deleting() {
            owner.client.delete(&JOBS, &earlier).await?;
        }
    }
    let stored = owner.find(&JOBS, &current).await?;
    // The server adds to a Job's spec, and then refuses any change to it.
    stored.iter().for_each(|stored| json::copy(stored, &mut job, &["spec"]));
    owner.update(&JOBS, stored, job).await
}

async fn keep_child<R: Role>(
    owner: &Owner,
    parent: &FairleadSpec,
    template: &RoleTemplate<R>,
    is_installed: bool,
) -> Result<Value> {
    let name = manifests::name_of(&owner.meta.name, R::NAME);
    let stored = owner.find(R::RESOURCE, &name).await?;
    match child(&name, parent, template, stored.as_ref(), is_installed)? {
        Some(wanted) => owner.update(R::RESOURCE, stored, wanted).await,
        None => Ok(Value::Null),
    }
}

/// Until the hub is set up for a release, no pod runs that release: a child keeps the one that it has, or is not made.
fn child<R: Role>(
    name: &str,
    parent: &FairleadSpec,
    template: &RoleTemplate<R>,
    stored: Option<&Value>,
    is_installed: bool,
) -> Result<Option<Value>> {
    let before: Option<RoleSpec<R>> = stored.map(|stored| decode(&stored["spec"])).transpose()?;
    let program = match &before {
        _ if is_installed => parent.program.clone(),
        Some(before) => before.program.clone(),
        None => return Ok(None),
    };
    let given = template.replicas.map(|count| count.to_string()).unwrap_or_default();
    let is_news = stored.and_then(|stored| json::annotation(stored, GIVEN_REPLICAS)) != Some(&given);
    let replicas = template.replicas.filter(|_| is_news).or(before.map(|before| before.replicas));
    let (own, shared) = (template.hosting.clone(), parent.hosting.clone());
    let spec = RoleSpec {
        replicas: replicas.unwrap_or_else(default_replicas),
        credentials_secret: name.into(),
        program,
        hosting: Hosting {
            resources: own.resources.or(shared.resources),
            node_selector: own.node_selector.or(shared.node_selector),
            tolerations: own.tolerations.or(shared.tolerations),
            priority_class_name: own.priority_class_name.or(shared.priority_class_name),
        },
        tuning: template.tuning.clone(),
    };
    Ok(Some(json!({"metadata": {"name": name, "annotations": {GIVEN_REPLICAS: given}}, "spec": spec})))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn api_child(mut parent: Value, stored: Option<&Value>, is_installed: bool) -> Option<Value> {
        parent["hubKubeconfigSecret"] = "hub".into();
        let parent: FairleadSpec = decode(&parent).unwrap();
        child("prod-api", &parent, &parent.api, stored, is_installed).unwrap()
    }

    #[test]
    fn the_parents_count_is_handed_down_only_when_it_changes() {
        // What the parent said when it made the child, what the child was scaled to, and what the parent says now.
        for (said, scaled, says, expected) in [
            (None, None, None, 3),
            (Some(2), None, Some(2), 2),
            (None, Some(7), None, 7),
            (Some(2), Some(7), Some(2), 7),
            (Some(2), Some(0), Some(2), 0),
            (Some(2), Some(7), Some(4), 4),
            (None, Some(7), Some(4), 4),
            (Some(2), Some(7), None, 7),
        ] {
            let parent = |replicas: Option<i32>| json!({"image": "a", "api": {"replicas": replicas}});
            let mut stored = api_child(parent(said), None, true).unwrap();
            scaled.into_iter().for_each(|count: i32| stored["spec"]["replicas"] = count.into());
            let wanted = api_child(parent(says), Some(&stored), true).unwrap();
            assert_eq!(wanted["spec"]["replicas"], expected, "{said:?} {scaled:?} {says:?}");
            assert_eq!(api_child(parent(says), Some(&wanted), true).unwrap(), wanted);
        }
    }

    #[test]
    fn a_setting_that_a_role_leaves_out_comes_from_the_parent() {
        let parent =
            json!({"image": "a", "priorityClassName": "high", "nodeSelector": {"a": "b"}, "api": {"nodeSelector": {}}});
        let spec = api_child(parent, None, true).unwrap()["spec"].take();
        assert_eq!([&spec["priorityClassName"], &spec["nodeSelector"]], [&json!("high"), &json!({})]);
    }

    #[test]
    fn a_release_waits_until_the_hub_is_set_up_for_it() {
        assert_eq!(api_child(json!({"image": "old"}), None, false), None);
        let stored = api_child(json!({"image": "old"}), None, true);
        let image = |is_installed| {
            api_child(json!({"image": "new"}), stored.as_ref(), is_installed).unwrap()["spec"]["image"].take()
        };
        assert_eq!([image(false), image(true)], ["old", "new"]);
    }
}
