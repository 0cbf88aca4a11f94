//! `fairlead interpret`

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use serde_json::Value;

use super::{kubeconfig::Hub, output::Output, target::Target};
use crate::{
    api::{
        object::{ObjectKey, decode},
        resource::{CRDS, CUSTOMIZATIONS, INTERPRETER_WEBHOOKS},
    },
    inspect::{explain::Reference, manifests, view::View},
    interpreter::{Interpreter, definitions::Definitions, faults_of, trial::Answer},
    runtime::client::Selection,
};

#[derive(clap::Args)]
pub struct Args {
    /// An object on the hub
    #[arg(value_name = "KIND/NAME", conflicts_with = "offline", required_unless_present = "filename")]
    object: Option<String>,
    /// Objects, and CRDs and customizations that take the place of the hub's of their names; - is standard input
    #[arg(long, short, value_name = "FILE")]
    filename: Vec<PathBuf>,
    /// The objects as a member has them, for their status, their health and what is retained
    #[arg(long, value_name = "FILE")]
    copy: Vec<PathBuf>,
    /// Show the change that gives each object this many replicas
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i32).range(0..))]
    replicas: Option<i32>,
    /// The namespace of objects that name none [default: the context's]
    #[arg(long, short)]
    namespace: Option<String>,
    /// Use no hub, and so only the CRDs and customizations among the files
    #[arg(long)]
    offline: bool,
    #[command(flatten)]
    hub: Hub,
    #[command(flatten)]
    output: Output,
}

/// Its JSON form is public.
#[derive(Serialize)]
struct Interpretation {
    object: Reference,
    answers: Vec<Answer>,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let (hub, namespace) = match args.offline {
        true => (None, args.namespace.unwrap_or_else(|| "default".into())),
        false => (Some(args.hub.connect().await?), args.hub.namespace(args.namespace).await),
    };
    let read = |files: &[PathBuf]| {
        let mut found = if files.is_empty() { Vec::new() } else { manifests::read(files, false)? };
        manifests::prepare(&mut found, &namespace, hub.as_ref().map(|(_, catalog)| catalog))?;
        anyhow::Ok(found)
    };
    let (files, copies, mut view, mut objects) =
        (read(&args.filename)?, read(&args.copy)?, View::default(), Vec::new());
    if let Some((hub, catalog)) = &hub {
        for resource in [&CUSTOMIZATIONS, &INTERPRETER_WEBHOOKS] {
            view.load(hub, Selection::all(resource)).await?;
            ensure!(view.may_list(resource), "this takes the right to list {}, or --offline", resource.plural);
        }
        if let Some(object) = &args.object {
            let (resource, name) = Target::named(object, None)?.find(catalog, "the hub", namespace.clone())?;
            objects.push(
                hub.get(resource, &name).await?.with_context(|| format!("the hub has no {} {name}", resource.kind))?,
            );
        }
    }
    for manifest in files {
        if !ObjectKey::of(&manifest.object).is(CUSTOMIZATIONS.group(), &CUSTOMIZATIONS.kind) {
            objects.push(manifest.object);
            continue;
        }
        let faults = decode(&manifest.object).map_or_else(|fault| vec![fault], |it| faults_of(&it));
        if let Some(fault) = faults.first() {
            let (field, problem) = fault.split_once(": ").unwrap_or(("", fault));
            bail!(manifest.complaint(field, problem));
        }
        view.insert(manifest.object);
    }

    let all = |resource| view.all::<Value>(resource).collect();
    let interpreter = Interpreter::of(all(&CUSTOMIZATIONS), all(&INTERPRETER_WEBHOOKS), hub.map(|(hub, _)| hub));
    let is_definition = |object: &Value| ObjectKey::of(object).is(CRDS.group(), &CRDS.kind);
    interpreter.definitions.assume(Definitions::summarize(objects.iter().filter(|it| is_definition(it))));
    let mut found = Vec::new();
    for object in objects.iter().filter(|it| !is_definition(it) || args.object.is_some()) {
        let key = ObjectKey::of(object);
        let copy = copies.iter().map(|copy| &copy.object).find(|copy| ObjectKey::of(copy) == key);
        let answers = interpreter.try_all(object, copy, args.replicas).await;
        found.push(Interpretation { object: Reference::new(&key.kind, key.name), answers });
    }
    args.output.print(&found, |found| to_text(found))?;
    let has_failed = found.iter().flat_map(|it| &it.answers).any(|answer| answer.error.is_some());
    Ok(if has_failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn to_text(found: &[Interpretation]) -> String {
    let line = |Answer { question, source, answer, error }: &Answer| {
        let answer = if answer.is_null() { "none".into() } else { crate::api::json::without_nulls(answer).to_string() };
        format!("\n  {question} ({source}): {}", error.as_ref().map_or(answer, |error| format!("FAILED: {error}")))
    };
    let each: Vec<_> =
        found.iter().map(|it| format!("{}{}", it.object, String::from_iter(it.answers.iter().map(line)))).collect();
    if each.is_empty() { "Any scripts compile, and there is no object to interpret.".into() } else { each.join("\n\n") }
}
