//! The real helm, on one release.

use std::{
    path::{Path, PathBuf},
    process::{Command, Output},
};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::{objects::With, programs::program};

pub struct Release {
    chart: String,
    name: &'static str,
    namespace: &'static str,
    kubeconfig: PathBuf,
    home: TempDir,
}

impl Release {
    pub fn new(chart: &str, name: &'static str, namespace: &'static str, kubeconfig: &Path) -> Self {
        let chart = format!("{}/charts/{chart}", env!("CARGO_MANIFEST_DIR"));
        Self { chart, name, namespace, kubeconfig: kubeconfig.into(), home: tempfile::tempdir().unwrap() }
    }

    fn helm(&self, args: &[&str]) -> Output {
        let mut command = Command::new(program("helm"));
        command.args(args).args(["--namespace", self.namespace]).current_dir(&self.home);
        command.env_clear().env("HOME", self.home.path()).env("KUBECONFIG", &self.kubeconfig).output().unwrap()
    }

    /// The image's name is added to the values.
    fn with_values(&self, verb: &str, values: Value) -> Output {
        let values = json!({"image": {"repository": "registry.example/fairlead"}}).with(values);
        std::fs::write(self.home.path().join("values.json"), values.to_string()).unwrap();
        let name = if verb == "lint" { "--strict" } else { self.name };
        self.helm(&[verb, name, &self.chart, "--values=values.json"])
    }

    /// `verb` is lint, template, install or upgrade.
    #[track_caller]
    pub fn succeed(&self, verb: &str, values: Value) -> String {
        let output = self.with_values(verb, values);
        let [printed, said] = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
        // The server warns of unknown fields and of pods that Pod Security would refuse, and lint of missing values.
        // Helm 3 also warns of the kubeconfig's mode, though its folder is private.
        let is_warning = |line: &str| line.to_lowercase().contains("warn") && !line.contains("-readable");
        assert!(output.status.success() && !said.lines().any(is_warning), "helm {verb}: {printed}{said}");
        printed
    }

    /// The objects that `helm template` gives with these flags.
    #[track_caller]
    pub fn render(&self, values: Value, flags: &[&str]) -> Vec<Value> {
        self.succeed("template", values);
        let output = self.helm(&[&["template", self.name, &self.chart, "--values=values.json"], flags].concat());
        serde_saphyr::from_multiple(&String::from_utf8(output.stdout).unwrap()).unwrap()
    }

    #[track_caller]
    pub fn refuse(&self, values: Value, complaint: &str) {
        self.refuse_to("template", values, complaint);
    }

    #[track_caller]
    pub fn refuse_to(&self, verb: &str, values: Value, complaint: &str) {
        let output = self.with_values(verb, values);
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && said.contains(complaint), "no word of {complaint} in: {said}");
    }

    #[track_caller]
    pub fn uninstall(&self) {
        let output = self.helm(&["uninstall", self.name]);
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
}
