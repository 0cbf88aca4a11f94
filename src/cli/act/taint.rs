//! `fairlead cordon`, `uncordon` and `taint`

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{Common, Session};
use crate::{
    api::{
        cluster::{Cluster, Taint, TaintEffect},
        json,
        names::{is_label_key, is_label_value},
        object::{Name, decode},
        resource::CLUSTERS,
    },
    cli::{join::cluster_name, say},
    decide::taints::{CORDON, DRAIN},
    runtime::{client::Part, despite_races, error::Error},
};

#[derive(clap::Args)]
pub struct Args {
    /// The member's name
    #[arg(value_parser = cluster_name)]
    pub(super) cluster: String,
    #[command(flatten)]
    pub(super) common: Common,
}

#[derive(clap::Args)]
pub struct TaintArgs {
    #[command(flatten)]
    target: Args,
    /// KEY[=VALUE]:EFFECT adds a taint, and KEY[:EFFECT]- takes one off
    #[arg(value_name = "TAINT", required = true, value_parser = Edit::parse)]
    edits: Vec<Edit>,
    /// Let a taint replace one with its key and effect, and another value
    #[arg(long)]
    overwrite: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Edit {
    Add(Taint),
    Remove(String, Option<TaintEffect>),
}

impl Edit {
    pub(super) fn adding(key: &str, effect: TaintEffect) -> Self {
        Self::Add(Taint { key: key.into(), effect, ..Taint::default() })
    }

    fn parse(text: &str) -> Result<Self, &'static str> {
        let (body, is_removal) = text.strip_suffix('-').map_or((text, false), |body| (body, true));
        let (pair, effect) = body.split_once(':').map_or((body, None), |(pair, effect)| (pair, Some(effect)));
        let (key, value) = pair.split_once('=').map_or((pair, None), |(key, value)| (key, Some(value)));
        let no_effect = "its effect must be NoSchedule, PreferNoSchedule or NoExecute";
        let effect = effect.map(|effect| decode(&effect.into())).transpose().map_err(|_| no_effect)?;
        match effect {
            _ if !is_label_key(key) || !value.is_none_or(is_label_value) => {
                Err("its key and value must be valid in a label")
            }
            _ if is_removal => Ok(Self::Remove(key.into(), effect)),
            Some(effect) => {
                Ok(Self::Add(Taint { key: key.into(), value: value.map(Into::into), effect, time_added: None }))
            }
            None => Err(no_effect),
        }
    }

    /// A taint that is there already keeps its time, from which tolerations count.
    fn apply(&self, taints: &mut Vec<Taint>) {
        match self {
            Self::Remove(key, effect) => {
                taints.retain(|it| it.key != *key || effect.is_some_and(|effect| effect != it.effect))
            }
            Self::Add(new) => match taints.iter_mut().find(|it| (&it.key, it.effect) == (&new.key, new.effect)) {
                Some(present) => present.value.clone_from(&new.value),
                None => taints.push(new.clone()),
            },
        }
    }
}

impl Session {
    pub(super) async fn cluster(&self, name: &str) -> Result<(Value, Cluster), Error> {
        let stored = self.hub.get(&CLUSTERS, &Name::global(name)).await?;
        let stored = stored.ok_or_else(|| Error::Invalid(format!("no cluster has joined as {name}")))?;
        decode(&stored).map(|cluster| (stored, cluster)).map_err(Error::Invalid)
    }

    /// The Cluster as it would be.
    pub(super) async fn tainted(&self, name: &str, edits: &[Edit]) -> Result<Value> {
        let (mut stored, mut cluster) = self.cluster(name).await?;
        edits.iter().for_each(|edit| edit.apply(&mut cluster.spec.taints));
        json::set(&mut stored, &["spec", "taints"], json!(cluster.spec.taints));
        Ok(stored)
    }

    pub(super) async fn taint(&self, name: &str, edits: &[Edit]) -> Result<()> {
        let write = async || {
            let (_, mut cluster) = self.cluster(name).await?;
            edits.iter().for_each(|edit| edit.apply(&mut cluster.spec.taints));
            self.hub
                .patch(&CLUSTERS, &cluster.metadata, Part::Main, json!({"spec": {"taints": cluster.spec.taints}}))
                .await
        };
        despite_races(write).await.map(drop).with_context(|| format!("cannot change the taints of {name}"))
    }
}

async fn edit(Args { cluster, common }: &Args, session: Session, edits: &[Edit], done: &str) -> Result<()> {
    if common.dry_run {
        return common.show(&session.plan([session.tainted(cluster, edits).await?]).await?);
    }
    session.taint(cluster, edits).await.map(|()| say(format!("{cluster} {done}")))
}

pub async fn cordon(args: Args) -> Result<()> {
    let edits = [Edit::adding(CORDON, TaintEffect::NoSchedule)];
    edit(&args, args.common.connect().await?, &edits, "is cordoned: it keeps its workloads, and takes no new ones")
        .await
}

pub async fn uncordon(args: Args) -> Result<()> {
    let edits = [CORDON, DRAIN].map(|key| Edit::Remove(key.into(), None));
    edit(
        &args,
        args.common.connect().await?,
        &edits,
        "is uncordoned; `fairlead rebalance` moves divided workloads back",
    )
    .await
}

pub async fn run(TaintArgs { target, edits, overwrite }: TaintArgs) -> Result<()> {
    let session = target.common.connect().await?;
    let present = session.cluster(&target.cluster).await?.1.spec.taints;
    for edit in &edits {
        let mut after = present.clone();
        edit.apply(&mut after);
        match edit {
            Edit::Remove(key, _) => ensure!(after != present, "{} has no such taint {key}", target.cluster),
            Edit::Add(Taint { key, .. }) => {
                let replaces = after.len() == present.len() && after != present;
                ensure!(overwrite || !replaces, "the taint {key} has another value; give --overwrite");
            }
        }
    }
    edit(&target, session, &edits, "has its new taints").await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn taints_are_written_as_for_kubectl() {
        let gpu =
            Taint { key: "gpu".into(), value: Some("a".into()), effect: TaintEffect::NoExecute, time_added: None };
        for (text, expected) in [
            ("gpu=a:NoExecute", Some(Edit::Add(gpu))),
            ("a.b/c:NoSchedule", Some(Edit::adding("a.b/c", TaintEffect::NoSchedule))),
            ("gpu-", Some(Edit::Remove("gpu".into(), None))),
            ("gpu=a:NoExecute-", Some(Edit::Remove("gpu".into(), Some(TaintEffect::NoExecute)))),
            ("gpu", None),
            ("gpu:Never", None),
            ("g p u:NoSchedule", None),
            ("-", None),
        ] {
            assert_eq!(Edit::parse(text).ok(), expected, "{text}");
        }
    }
}
