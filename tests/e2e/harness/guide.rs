//! Runs the `sh` blocks of a page of the manual, in order, as a reader would.

use std::{
    collections::VecDeque,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::{Command, Output},
};

use fairlead::local::Binaries;
use tempfile::TempDir;

use super::{programs::prefix, world::FAIRLEAD};

/// A reader's terminal, in a folder that has the charts, the examples and their kubeconfigs.
pub struct Terminal {
    dir: TempDir,
    pub variables: Vec<(&'static str, String)>,
}

pub struct Guide<'a>(&'a Terminal, VecDeque<String>);

impl Terminal {
    /// `host` is the cluster that commands reach unless they name another.
    pub fn new(host: &Path, kubeconfigs: &[(&str, &Path)]) -> Self {
        let (dir, project) = (tempfile::tempdir().unwrap(), Path::new(env!("CARGO_MANIFEST_DIR")));
        ["charts", "examples"].iter().for_each(|name| symlink(project.join(name), dir.path().join(name)).unwrap());
        kubeconfigs.iter().for_each(|(name, path)| symlink(path, dir.path().join(name)).unwrap());
        let fetched = [Binaries::fetch().unwrap(), prefix("helm")].map(|prefix| prefix.join("bin"));
        let own = [Path::new(FAIRLEAD).parent().unwrap().into(), PathBuf::from("/usr/bin"), "/bin".into()];
        let path = std::env::join_paths(fetched.into_iter().chain(own)).unwrap().into_string().unwrap();
        let home = dir.path().display().to_string();
        Self { dir, variables: vec![("PATH", path), ("HOME", home), ("KUBECONFIG", host.display().to_string())] }
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn try_to(&self, script: &str) -> Output {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-ec", script]).current_dir(self.dir()).env_clear().envs(self.variables.clone()).output().unwrap()
    }

    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        let output = self.try_to(script);
        let said = String::from_utf8([&*output.stdout, &output.stderr].concat()).unwrap();
        assert!(output.status.success(), "{script}\n{said}");
        said
    }

    pub fn open(&self, guide: &str) -> Guide<'_> {
        let page = std::fs::read_to_string(format!("{}/docs/guides/{guide}.md", env!("CARGO_MANIFEST_DIR"))).unwrap();
        Guide(self, page.split("```sh\n").skip(1).map(|block| block.split("```").next().unwrap().into()).collect())
    }
}

impl Guide<'_> {
    /// Returns what the next block printed.
    #[track_caller]
    pub fn step(&mut self) -> String {
        self.0.run(&self.1.pop_front().expect("the guide has no more commands"))
    }
}

impl Drop for Guide<'_> {
    fn drop(&mut self) {
        assert!(self.1.is_empty() || std::thread::panicking(), "no test runs {:?}", self.1);
    }
}
