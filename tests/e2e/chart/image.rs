//! The image's files, put together as the Dockerfile says, and run under bubblewrap. No container engine is used.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::Value;

use crate::harness::{programs::prefix, world::FAIRLEAD};

const DOCKERFILE: &str = include_str!("../../../Dockerfile");
const BASE: &str = "gcr.io/distroless/cc-debian12:nonroot";
/// What that base has, of the libraries that a program may need. This machine's stand in for them.
const BASE_LIBRARIES: [&str; 8] =
    ["ld-linux", "libc.", "libm.", "libdl.", "librt.", "libpthread.", "libgcc_s.", "libstdc++."];

pub struct Image {
    root: PathBuf,
}

/// The words of each instruction of this kind in the last stage.
fn instructions(kind: &str) -> impl Iterator<Item = Vec<&'static str>> {
    let stage = &DOCKERFILE[DOCKERFILE.rfind("\nFROM ").unwrap()..];
    stage.lines().filter_map(move |line| Some(line.strip_prefix(kind)?.split_whitespace().collect()))
}

fn instruction(kind: &str) -> String {
    instructions(kind).last().unwrap().join(" ")
}

impl Image {
    pub fn assemble(root: &Path) -> Self {
        assert_eq!(instruction("FROM"), BASE);
        let add = |source: &Path, path: &str| {
            let target = root.join(path.trim_start_matches('/'));
            fs::create_dir_all(target.parent().unwrap()).unwrap();
            fs::copy(source, target).unwrap();
        };
        for words in instructions("COPY") {
            match words[..] {
                ["--from=build", "/build/target/release/fairlead", path] => add(Path::new(FAIRLEAD), path),
                [source, path] => add(&Path::new(env!("CARGO_MANIFEST_DIR")).join(source), path),
                _ => panic!("cannot follow COPY {words:?}"),
            }
        }
        // A kubelet adds it to every container.
        add(Path::new("/etc/hosts"), "/etc/hosts");
        let linked = String::from_utf8(Command::new("ldd").arg(FAIRLEAD).output().unwrap().stdout).unwrap();
        for library in linked.split_whitespace().filter(|word| word.starts_with('/')) {
            let name = library.rsplit('/').next().unwrap();
            assert!(BASE_LIBRARIES.iter().any(|known| name.starts_with(known)), "{BASE} has no {name}");
            add(Path::new(library), library);
        }
        Self { root: root.into() }
    }

    pub fn sandbox(&self) -> PathBuf {
        prefix("bubblewrap").join("bin/bwrap")
    }

    /// Each mount is a folder outside, and its path inside.
    pub fn flags(
        &self,
        container: &Value,
        mounts: &[(String, &str)],
        env: &[(String, String)],
        args: &[String],
    ) -> Vec<String> {
        assert_eq!(container["securityContext"]["readOnlyRootFilesystem"], true);
        let (ids, root) = (instruction("USER"), self.root.to_str().unwrap());
        let (user, group) = ids.split_once(':').unwrap();
        let mut flags = vec!["--unshare-user", "--uid", user, "--gid", group, "--cap-drop", "ALL", "--die-with-parent"];
        flags.extend(["--clearenv", "--chdir", "/", "--ro-bind", root, "/"]);
        for (outside, path) in mounts.iter().map(|(outside, path)| (&**outside, *path)).chain([("/proc", "/proc")]) {
            fs::create_dir_all(format!("{root}{path}")).unwrap();
            flags.extend(["--ro-bind", outside, path]);
        }
        flags.extend(env.iter().flat_map(|(name, value)| ["--setenv", name, value]));
        let entrypoint: Vec<String> = serde_json::from_str(&instruction("ENTRYPOINT")).unwrap();
        flags.into_iter().map(String::from).chain(entrypoint).chain(args.to_vec()).collect()
    }
}
