//! `fairlead get`

use std::process::ExitCode;

use anyhow::Result;
use serde_json::{Value, json};

use super::{Look, Scope};
use crate::{
    api::{
        json::{self, items},
        marks::CLUSTER_SHOWN,
        object::Name,
        query::ListQuery,
    },
    cli::output::{columns, print_json, print_text},
};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Text,
    Wide,
    Name,
    Json,
    Yaml,
}

#[derive(clap::Args)]
pub struct Args {
    /// KIND or KIND/NAME, with the kind spelt in any way that kubectl accepts
    #[arg(value_name = "KIND[/NAME]")]
    object: String,
    /// The name, if it is given apart from the kind
    name: Option<String>,
    /// A label selector
    #[arg(long, short = 'l')]
    selector: Option<String>,
    /// Every namespace
    #[arg(long, short = 'A')]
    all_namespaces: bool,
    /// How to print it
    #[arg(long, short, default_value = "text")]
    output: Format,
    #[command(flatten)]
    scope: Scope,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let look = args.scope.look_at(&args.object, args.name.as_deref(), args.all_namespaces).await?;
    let list = look.subject(args.selector);
    if let Format::Text | Format::Wide = args.output {
        let tables = look
            .in_each(async |cluster| look.pages(cluster, ListQuery { as_table: Some(true), ..list.clone() }).await)
            .await?;
        let rows = look.rows(&tables, args.output == Format::Wide);
        let found = rows.len().saturating_sub(1);
        if found > 0 {
            print_text(&columns(rows));
        }
        return look.finish(found);
    }
    let found = look.in_each(async |cluster| look.list(cluster, list.clone()).await).await?;
    print_objects(&found, args.output)?;
    look.finish(found.iter().map(|(_, objects)| objects.len()).sum())
}

/// As one List, in which an annotation says where each is from.
pub(super) fn print_objects(found: &[(&str, Vec<Value>)], format: Format) -> Result<()> {
    let (mut objects, mut names) = (Vec::new(), Vec::new());
    for (cluster, mut object) in
        found.iter().flat_map(|(cluster, objects)| objects.iter().map(move |it| (cluster, it.clone())))
    {
        let kind = object["kind"].as_str().unwrap_or_default().to_lowercase();
        names.push(format!("{cluster} {kind}/{}", Name::of(&object).name));
        json::set_annotation(&mut object, CLUSTER_SHOWN, cluster);
        objects.push(object);
    }
    let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
    match format {
        Format::Json => print_json(&list)?,
        Format::Yaml => print_text(&serde_saphyr::to_string(&list)?),
        _ => names.iter().for_each(|name| print_text(name)),
    }
    Ok(())
}

impl Look {
    /// The first is the header. Members of different versions may have different columns, so they go by name.
    pub(super) fn rows(&self, tables: &[(&str, Vec<Value>)], is_wide: bool) -> Vec<Vec<String>> {
        let pages = || tables.iter().flat_map(|(cluster, pages)| pages.iter().map(move |page| (*cluster, page)));
        let mut names = Vec::new();
        for column in pages().flat_map(|(_, page)| items(&page["columnDefinitions"])) {
            if (is_wide || json::number(&column["priority"]) == 0) && !names.contains(&&column["name"]) {
                names.push(&column["name"]);
            }
        }
        let text = |cell: &Value| match cell {
            Value::Null => "<none>".into(),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        };
        let has_namespaces = self.namespace.is_empty() && self.resource.namespaced;
        let row = |cluster: &str, namespace: String, cells: Vec<String>| {
            [cluster.into()].into_iter().chain(has_namespaces.then_some(namespace)).chain(cells).collect()
        };
        let mut rows =
            vec![row("CLUSTER", "NAMESPACE".into(), names.iter().map(|name| text(name).to_uppercase()).collect())];
        for (cluster, page) in pages() {
            let position = |name: &&Value| items(&page["columnDefinitions"]).iter().position(|it| it["name"] == **name);
            let positions: Vec<_> = names.iter().map(position).collect();
            for entry in items(&page["rows"]) {
                let cells = positions.iter().map(|at| text(at.map_or(&Value::Null, |at| &entry["cells"][at])));
                rows.push(row(cluster, Name::of(&entry["object"]).namespace, cells.collect()));
            }
        }
        rows
    }
}
