//! `fairlead approve-removals`

use anyhow::{Context, Result};

use super::{kubeconfig::Hub, output::printable, say};
use crate::{decide::brake::id_of, pass::brake, runtime::despite_races};

#[derive(clap::Args)]
pub struct Args {
    /// The hold's id, as `fairlead status` shows it
    id: String,
    #[command(flatten)]
    hub: Hub,
}

pub async fn run(args: Args) -> Result<()> {
    let (hub, is_meant) = (args.hub.connect_installed().await?, |cause: &str| id_of(cause) == args.id);
    let approve = async || {
        let approval = brake::edit(&hub, |ledger| {
            let found = ledger
                .holds()
                .find(|(cause, _)| is_meant(cause))
                .map(|(cause, hold)| (cause.to_owned(), hold.copies()));
            ledger.approve(is_meant, hub.now());
            found
        });
        approval.await
    };
    let unknown = || format!("the deletion brake has no hold {}; `fairlead status` lists them", args.id);
    let (cause, copies) = despite_races(approve).await?.with_context(unknown)?;
    say(printable(format!("approved the removal of {copies} copies. Cause: {cause}")));
    Ok(())
}
