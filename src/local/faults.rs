//! Stops, freezes and starts a fleet's processes on request. Requests come by a socket in the fleet's private folder.

use std::{collections::BTreeSet, path::Path, time::Duration};

use anyhow::{Context, Result, anyhow, ensure};
use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{UnixListener, UnixStream},
    time::timeout,
};

use super::Processes;

const SOCKET: &str = "faults.sock";
const PATIENCE: Duration = Duration::from_secs(5);
const LOOK_EVERY: Duration = Duration::from_millis(500);
const LONGEST_REQUEST: u64 = 4096;

#[derive(Clone, Copy, clap::ValueEnum, Serialize, Deserialize)]
pub enum Action {
    /// End it at once, as a crash would
    Stop,
    /// Make it hang, with its connections open
    Freeze,
    /// Bring it back from either
    Start,
}

/// `dir` is the fleet's folder.
pub async fn ask(dir: &Path, action: Action, name: &str) -> Result<()> {
    let socket = UnixStream::connect(dir.join(SOCKET)).await;
    let mut socket = socket.context("the kubeconfig is not that of a running `fairlead up`")?;
    socket.write_all(&serde_json::to_vec(&(action, name))?).await?;
    socket.shutdown().await?;
    let mut reply = Vec::new();
    timeout(PATIENCE * 2, socket.read_to_end(&mut reply)).await.context("`fairlead up` does not answer")??;
    serde_json::from_slice::<Result<(), String>>(&reply)?.map_err(|why| anyhow!(why))
}

pub fn listen(processes: &Processes) -> Result<UnixListener> {
    let path = processes.dir().join(SOCKET);
    UnixListener::bind(&path).with_context(|| format!("cannot listen on {}", path.display()))
}

/// Serves requests about `names`, and tells of each that has ended, for whatever reason.
pub async fn serve(listener: UnixListener, processes: &Processes, names: &[String], tell_of_end: impl Fn(&str)) {
    let mut ended = BTreeSet::new();
    loop {
        if let Ok(Ok((socket, _))) = timeout(LOOK_EVERY, listener.accept()).await {
            // Only the one who asked can miss the answer.
            let _ = timeout(PATIENCE, answer(socket, processes, names)).await;
        }
        let now: BTreeSet<_> = names.iter().filter(|name| processes.id(name).is_none()).collect();
        now.difference(&ended).for_each(|name| tell_of_end(name));
        ended = now;
    }
}

async fn answer(mut socket: UnixStream, processes: &Processes, names: &[String]) -> Result<()> {
    let mut request = Vec::new();
    (&mut socket).take(LONGEST_REQUEST).read_to_end(&mut request).await?;
    let (action, name): (Action, String) = serde_json::from_slice(&request)?;
    let outcome = act(processes, names, action, &name).map_err(|error| format!("{error:#}"));
    Ok(socket.write_all(&serde_json::to_vec(&outcome)?).await?)
}

fn act(processes: &Processes, names: &[String], action: Action, name: &str) -> Result<()> {
    ensure!(names.iter().any(|known| known == name), "this fleet has no {name}; it has {}", names.join(", "));
    match (action, processes.id(name).and_then(|id| Pid::from_raw(id.try_into().ok()?))) {
        (Action::Stop, _) => processes.kill(name),
        (Action::Freeze, running) => {
            kill_process(running.with_context(|| format!("{name} is stopped"))?, Signal::STOP)?
        }
        (Action::Start, Some(id)) => kill_process(id, Signal::CONT)?,
        (Action::Start, None) => processes.restart(name)?,
    }
    Ok(())
}
