//! The writes of a burst with no controller: no reads, no decisions, and no waiting for a watch.
//!
//! Fairlead propagates one template and is stopped. What it wrote is then written again for each of the others.

use anyhow::{Context, Result};
use futures::future::try_join_all;
use serde_json::{Value, json};

use super::{
    Profile,
    burst::{UNTIL_APPLIED, note_writes, timed},
    checked,
};
use crate::{
    api::{Api, BINDINGS, DEPLOYMENTS, EVENTS, JSON, Kind, WORKS},
    driver::in_bulk,
    in_parallel,
    options::Options,
    report::Report,
    stage::{Layout, Stage},
    unlike::Manifest,
};

/// A template's namespace, name and uid.
type Identity = [String; 3];

struct Sample {
    identity: Identity,
    /// As JSON: the template's marks, its binding, its events, and each member's Work and copy.
    objects: String,
}

/// A template for which the sample's writes are repeated.
struct Target {
    identity: Identity,
    /// With `--unlike`, as JSON: what its copies have in place of the sample's, with the hub's defaults.
    content: Option<String>,
}

pub async fn run(options: &Options, report: &mut Report) -> Result<()> {
    let stage = &Stage::start(options, Layout::usual(options)).await?;
    let outcome = checked(stage, Profile::Floor, async |outcome| {
        let (namespaces, placement) = (stage.new_namespaces(options.namespaces).await?, stage.divided_over_all());
        let create = async |index: usize| {
            let namespace = &namespaces[index % namespaces.len()];
            let (name, uid) = stage.create_placed(namespace, None, &placement).await?;
            Ok([namespace.clone(), name, uid])
        };
        stage.propagate(&namespaces[0]).await?;
        let identity = create(0).await?;
        stage.settle().await?;
        let sample = Sample::read(stage, identity).await?;
        stage.own_replicas()?.kill_all();

        let templates = in_bulk("templates", options.templates, create).await?;
        let templates =
            in_parallel(options.floor_concurrency, templates.into_iter().map(|to| Target::read(stage, to))).await?;
        let before = stage.hub.own_writes();
        let writes = in_parallel(options.floor_concurrency, templates.iter().map(|to| sample.repeat(stage, to)));
        let (seconds, _) = timed(stage, outcome, async { writes.await.map(drop) }).await?;
        note_writes(outcome, options.templates, stage.hub.own_writes().since(&before));
        let burst = report.outcomes.iter().find(|earlier| earlier.profile == Profile::Burst.to_string());
        if let Some(burst) = burst.and_then(|burst| burst.figure(UNTIL_APPLIED)) {
            outcome.note("the burst, against this floor", burst / seconds, "×");
        }
        Ok(())
    });
    report.add(outcome.await?)
}

/// Without what the server fills in.
fn as_sent(mut object: Value) -> Value {
    let filled = ["uid", "resourceVersion", "generation", "creationTimestamp", "managedFields"];
    json_patch::merge(&mut object, &json!({"metadata": Value::from_iter(filled.map(|field| (field, Value::Null)))}));
    object
}

impl Target {
    async fn read(stage: &Stage, identity: Identity) -> Result<Self> {
        let mut content = None;
        if stage.options.unlike {
            let stored = stage.hub.get(DEPLOYMENTS, &identity[0], &identity[1]).await?;
            let (annotations, pod) = (&stored["metadata"]["annotations"], &stored["spec"]["template"]);
            content = Some(json!({"metadata": {"annotations": annotations}, "spec": {"template": pod}}).to_string());
        }
        Ok(Self { identity, content })
    }
}

/// Takes out what `--unlike` gave the template of this name alone.
fn remove_content(object: &mut Value, name: &str) {
    if let Some(annotations) = object["metadata"]["annotations"].as_object_mut() {
        let own = Manifest::of(name, 1).annotations;
        annotations.retain(|key, _| !own.contains_key(key));
    }
    if let Some(spec) = object.get_mut("spec").and_then(Value::as_object_mut) {
        spec.remove("template");
    }
}

/// The Deployment in a Work, and the copy.
fn deployments([work, copy]: &mut [Value; 2]) -> [&mut Value; 2] {
    [&mut work["spec"]["workload"]["manifests"][0], copy]
}

impl Sample {
    async fn read(stage: &Stage, identity: Identity) -> Result<Self> {
        let ([namespace, name, _], hub) = (&identity, &stage.hub);
        let meta = hub.get(DEPLOYMENTS, namespace, name).await?["metadata"].take();
        let binding = hub.get(BINDINGS, namespace, &format!("{name}-deployment")).await?;
        let (events, _) = hub.list::<Value>(EVENTS, namespace, JSON).await?;
        let mut members = Vec::new();
        for member in &stage.members {
            let (works, _) = hub.list::<Value>(WORKS, &format!("karmada-es-{}", member.name), JSON).await?;
            let work = works.into_iter().find(|work| work["spec"]["workload"]["manifests"][0]["kind"] == "Deployment");
            let work = work.with_context(|| format!("{name} has no Work for {}", member.name))?;
            members.push([work, member.get(DEPLOYMENTS, namespace, name).await?].map(as_sent));
        }
        let mut marks = json!({"metadata": {"labels": meta["labels"], "annotations": meta["annotations"]}});
        if stage.options.unlike {
            members
                .iter_mut()
                .flat_map(deployments)
                .chain([&mut marks])
                .for_each(|object| remove_content(object, name));
        }
        let is_about_it = |event: &Value| event["involvedObject"]["name"].as_str().is_some_and(|n| n.starts_with(name));
        let events: Vec<_> = events.into_iter().filter(is_about_it).map(as_sent).collect();
        Ok(Self { objects: json!([marks, as_sent(binding), events, members]).to_string(), identity })
    }

    async fn repeat(&self, stage: &Stage, Target { identity, content }: &Target) -> Result<()> {
        let text =
            self.identity.iter().zip(identity).fold(self.objects.clone(), |text, (old, new)| text.replace(old, new));
        let (marks, binding, events, mut members): (Value, Value, Vec<Value>, Vec<[Value; 2]>) =
            serde_json::from_str(&text)?;
        if let Some(content) = content {
            let content: Value = serde_json::from_str(content)?;
            members.iter_mut().flat_map(deployments).for_each(|object| json_patch::merge(object, &content));
        }
        let ([namespace, name, _], hub) = (identity, &stage.hub);
        let report_binding = create(hub, BINDINGS, binding).await?;
        hub.patch(DEPLOYMENTS, namespace, name, &marks).await?;
        let deliveries = stage.members.iter().zip(members).map(async |(member, [work, copy])| {
            let report_work = create(hub, WORKS, work).await?;
            member.create(DEPLOYMENTS, namespace, copy).await?;
            report_work.await
        });
        try_join_all(deliveries).await?;
        try_join_all(events.into_iter().map(|event| hub.create(EVENTS, namespace, event))).await?;
        report_binding.await
    }
}

/// Creates the object without its status, and returns the write that adds it.
async fn create(hub: &Api, kind: Kind, mut object: Value) -> Result<impl Future<Output = Result<()>>> {
    let status = object.as_object_mut().and_then(|fields| fields.remove("status")).unwrap_or_default();
    let [namespace, name] =
        ["namespace", "name"].map(|field| object["metadata"][field].as_str().unwrap_or_default().to_owned());
    hub.create(kind, &namespace, object).await?;
    Ok(async move { hub.set_status(kind, &namespace, &name, &status).await })
}
