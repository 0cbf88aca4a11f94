//! Child processes and a private folder, none of which outlives this process, however it ends.

use std::{
    collections::BTreeMap,
    fs::{self, File, Permissions},
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use parking_lot::Mutex;
use tempfile::TempDir;

/// Waits for its input to close, which even kill -9 of its parent does, and then cleans up.
const JANITOR: &str = r#"read _; kill -s KILL -- "-$1"; sleep 1; rm -rf -- "$2""#;
const LOG_LINES_SHOWN: usize = 15;

pub struct Processes {
    /// Leads the process group that all the children join, and keeps its id from being reused.
    leader: Child,
    janitor: Child,
    children: Mutex<BTreeMap<String, (Command, Child)>>,
    dir: TempDir,
}

impl Processes {
    pub(super) fn new() -> Result<Self> {
        let dir = tempfile::Builder::new().prefix("fairlead-").permissions(Permissions::from_mode(0o700)).tempdir()?;
        let shell = |script: &str, args: &[&std::ffi::OsStr]| {
            let mut command = Command::new("/bin/sh");
            command.args(["-c", script, "sh"]).args(args).env("PATH", "/usr/bin:/bin").process_group(0);
            command
                .stdin(Stdio::piped())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .context("cannot run /bin/sh")
        };
        let leader = shell("read _", &[])?;
        let janitor = shell(JANITOR, &[leader.id().to_string().as_ref(), dir.path().as_ref()])?;
        Ok(Self { leader, janitor, children: Mutex::default(), dir })
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn log_path(&self, name: &str) -> PathBuf {
        self.dir().join(format!("{name}.log"))
    }

    /// Ends any earlier process of this name first.
    pub fn start(&self, name: &str, program: &Path, args: &[String]) -> Result<()> {
        self.start_with(name, program, args, &[])
    }

    pub fn start_with(&self, name: &str, program: &Path, args: &[String], variables: &[(&str, &str)]) -> Result<()> {
        self.kill(name);
        let log = File::options().create(true).append(true).open(self.log_path(name))?;
        let mut command = Command::new(program);
        command
            .args(args)
            .envs(variables.iter().copied())
            .current_dir(self.dir())
            .process_group(self.leader.id().try_into()?);
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        let child = command.spawn().with_context(|| format!("cannot run {}", program.display()))?;
        self.children.lock().insert(name.into(), (command, child));
        Ok(())
    }

    /// None once it has ended.
    pub fn id(&self, name: &str) -> Option<u32> {
        let mut children = self.children.lock();
        let (_, child) = children.get_mut(name)?;
        matches!(child.try_wait(), Ok(None)).then(|| child.id())
    }

    pub fn kill(&self, name: &str) {
        if let Some((_, child)) = self.children.lock().get_mut(name) {
            end([child]);
        }
    }

    pub fn restart(&self, name: &str) -> Result<()> {
        let mut children = self.children.lock();
        let (command, child) = children.get_mut(name).with_context(|| format!("{name} was never started"))?;
        end([&mut *child]);
        *child = command.spawn()?;
        Ok(())
    }

    /// Waits until a process that `matters` ends, and says how, with the end of its log.
    pub async fn first_exit(&self, matters: impl Fn(&str) -> bool) -> anyhow::Error {
        loop {
            for (name, (_, child)) in self.children.lock().iter_mut().filter(|(name, _)| matters(name)) {
                if let Ok(Some(status)) = child.try_wait() {
                    return anyhow!("{name} ended with {status}. {}", self.log_tail(name));
                }
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    }

    pub fn log_tail(&self, name: &str) -> String {
        let log = fs::read(self.log_path(name)).unwrap_or_default();
        let log = String::from_utf8_lossy(&log);
        let lines: Vec<_> = log.lines().collect();
        format!("The log of {name} ends:\n{}", lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n"))
    }
}

fn end<'a>(children: impl IntoIterator<Item = &'a mut Child>) {
    for child in children {
        // Either fails only if the child has ended already.
        let _ = child.kill();
        let _ = child.wait();
    }
}

impl Drop for Processes {
    fn drop(&mut self) {
        end(self.children.get_mut().values_mut().map(|(_, child)| child));
        end([&mut self.janitor, &mut self.leader]);
    }
}
