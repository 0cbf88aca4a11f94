//! The programs that the tests run, at the versions that the lists in `packages` pin. Each is fetched on first use.

use std::path::PathBuf;

use fairlead::local::{Binaries, packages};

use super::RUNTIME;

/// The folder with the `bin` and `lib` of a list's packages.
pub fn prefix(name: &str) -> PathBuf {
    let list = std::fs::read_to_string(format!("{}/tests/e2e/packages/{name}.sha256", env!("CARGO_MANIFEST_DIR")));
    packages(name, &list.unwrap()).unwrap()
}

/// For a list that is named after its program.
pub fn program(name: &str) -> PathBuf {
    prefix(name).join("bin").join(name)
}

#[derive(Clone, Copy)]
pub enum Kubernetes {
    /// What `fairlead up` would use.
    Usual,
    OldestHub,
    OldestMember,
}

impl Kubernetes {
    pub fn binaries(self) -> Binaries {
        let usual = RUNTIME.block_on(Binaries::find()).unwrap();
        match self {
            Self::Usual => usual,
            Self::OldestHub => usual.with_kubernetes_in(&prefix("oldest-hub").join("bin")),
            Self::OldestMember => usual.with_kubernetes_in(&prefix("oldest-member").join("bin")),
        }
    }
}
