//! `fairlead trace`

use anyhow::{Context, Result};
use serde::Serialize;

use super::{
    kubeconfig::{Hub, require_installed},
    output::{Output, table},
    target::Target,
};
use crate::{
    inspect::{
        explain::{Reference, read},
        fleet,
        replicas::Replicas,
        trace::{self, Line, Waterfall, in_words},
        view::{View, unless_forbidden},
    },
    runtime::lease::read_leases,
};

/// The width of the bars, in characters.
const WIDTH: u64 = 40;

#[derive(clap::Args)]
pub struct Args {
    /// KIND/NAME, with the kind spelt in any way that kubectl accepts
    #[arg(value_name = "KIND/NAME")]
    object: String,
    /// The object's namespace [default: the context's]
    #[arg(long, short)]
    namespace: Option<String>,
    /// Where to link the trace to, with {} for its id [default: the decision engine's]
    #[arg(long, value_name = "URL", value_parser = super::run::trace_url)]
    trace_url: Option<String>,
    #[command(flatten)]
    hub: Hub,
    #[command(flatten)]
    output: Output,
}

/// Its JSON form is public.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    object: Reference,
    trace_id: String,
    url: Option<String>,
    /// None unless the spans go to the buffer of `fairlead up`.
    waterfall: Option<Waterfall>,
}

pub async fn run(args: Args) -> Result<()> {
    let (target, (hub, catalog)) = (Target::named(&args.object, None)?, args.hub.connect().await?);
    require_installed(&catalog)?;
    let (resource, name) = target.find(&catalog, "the hub", args.hub.namespace(args.namespace).await)?;
    let (key, object) = (resource.key(name.clone()), Reference::new(&resource.kind, name.clone()));
    read::template(&hub, resource, &name).await?;
    let (is_bound, trace_id) = read::last_trace(&hub, &key).await?;
    let why = match is_bound {
        true => "its last change was not traced: set OTEL_EXPORTER_OTLP_ENDPOINT on the replicas",
        false => "it has no binding; `fairlead explain` says why",
    };
    let trace_id = trace_id.with_context(|| format!("{object} has no trace, since {why}"))?;
    let (settings, is_tenant) = match unless_forbidden(read_leases(&hub).await)? {
        Some(leases) => (Replicas::of(leases).settings, false),
        None => (fleet::ask(&hub, &name.namespace, &mut View::default()).await?.settings, true),
    };
    let spans = match settings.traces.buffer {
        Some(buffer) => Some(trace::fetch(buffer, &trace_id).await?),
        None => None,
    };
    let waterfall = spans.map(|spans| trace::waterfall(spans, |namespace| !is_tenant || namespace == name.namespace));
    let url = args.trace_url.or(settings.traces.url).map(|url| url.replace("{}", &trace_id));
    args.output.print(&Report { object, trace_id, url, waterfall }, to_text)
}

fn to_text(Report { object, trace_id, url, waterfall }: &Report) -> String {
    let rest = match (waterfall, url) {
        (Some(trace), _) if trace.spans.is_empty() => {
            "Its spans have yet to arrive, or have made way for newer ones.".into()
        }
        (Some(trace), _) => {
            let rows = trace.spans.iter().map(|line| row(line, trace.micros));
            table(["SPAN", "WHERE", "TOOK", &format!("0 to {}", in_words(trace.micros)), "ERROR"], rows)
        }
        (None, Some(url)) => url.clone(),
        (None, None) => "Look it up in your tracing back end. With --trace-url, this prints a link.".into(),
    };
    format!("{object} last changed in trace {trace_id}.\n\n{rest}")
}

fn row(line: &Line, total: u64) -> [String; 5] {
    let cells = |micros: u64| (u128::from(micros) * u128::from(WIDTH) / u128::from(total.max(1))) as usize;
    let bar = format!("{}{}", "·".repeat(cells(line.start_micros)), "█".repeat(cells(line.micros).max(1)));
    let name = format!("{}{}", "  ".repeat(line.depth), line.name);
    [name, line.place(), in_words(line.micros), bar, line.error.clone().unwrap_or_default()]
}
