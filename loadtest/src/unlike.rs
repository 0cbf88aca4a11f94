//! Manifests that differ as real ones do, since near-identical ones flatter a cache that compresses.

use std::collections::HashSet;

use fastrand::Rng;
use serde_json::{Map, Value, json};

/// In bytes of JSON. The largest leaves room under 20 KB for the rest of the Deployment.
const SMALLEST: f64 = 2048.0;
const LARGEST: f64 = 19_300.0;
const BYTES_PER_SIDECAR: usize = 2500;
const MOST_SIDECARS: usize = 5;

const WORDS: &str = "access account address admin agent alert archive asset audit auth backend backup balance basket \
    batch billing broker bucket buffer cache campaign cart catalog channel checkout client cluster collector config \
    consumer content coupon cursor customer database deadline debug delivery device digest discount dispatch domain \
    driver edge email engine event export feature feed filter flush forecast format fraud frontend gateway graph \
    health history identity image import index ingest interval inventory invoice journal kafka label ledger level \
    limit listener locale lookup market media message metrics mirror mobile model monitor network notify offset \
    order origin partner payment pipeline platform policy pool portal postgres pricing primary profile proxy public \
    query queue quota ranking rating receipt redis refund region relay render replica report retry review router \
    sample schema search session shard shipping signal snapshot storage stream support sync tenant ticket timeout \
    topic tracing upload upstream vendor warehouse webhook window worker zone";

/// The part of a Deployment that is its own. It depends on nothing but the name.
pub struct Manifest {
    pub annotations: Map<String, Value>,
    pub pod_annotations: Map<String, Value>,
    pub containers: Vec<Value>,
}

impl Manifest {
    /// `tag` changes the first container's image, and not its length.
    pub fn of(name: &str, tag: u64) -> Self {
        let mut dice = Dice::seeded_by(name);
        // Even on a logarithmic scale, so half are under 6.5 KB.
        let wanted = (SMALLEST * (LARGEST / SMALLEST).powf(dice.random.f64())) as usize;
        let sidecars = dice.random.usize(..=MOST_SIDECARS.min(wanted / BYTES_PER_SIDECAR));
        let mut containers: Vec<_> =
            (0..=sidecars).map(|index| dice.container(index, if index == 0 { tag } else { 0 })).collect();
        let annotations: Map<_, _> = (0..dice.random.usize(1..=4)).map(|_| dice.annotation()).collect();
        let mut pod_annotations = Map::from_iter([dice.annotation()]);

        let mut size = json!([annotations, pod_annotations, containers]).to_string().len();
        while size < wanted {
            // The first container gets the most.
            let index = dice.random.usize(..=sidecars).min(dice.random.usize(..=sidecars));
            size += match dice.random.u8(..10) {
                0 => {
                    let (key, value) = dice.annotation();
                    let added = key.len() + value.to_string().len() + r#""":,"#.len();
                    pod_annotations.insert(key, value);
                    added
                }
                1 | 2 => append(&mut containers[index]["args"], dice.argument()),
                _ => append(&mut containers[index]["env"], dice.variable()),
            };
        }
        Self { annotations, pod_annotations, containers }
    }
}

/// Returns the bytes that it adds.
fn append(list: &mut Value, item: Value) -> usize {
    let added = item.to_string().len() + 1;
    list.as_array_mut().expect("a container starts with args and env").push(item);
    added
}

struct Dice {
    random: Rng,
    words: Vec<&'static str>,
    keys: HashSet<String>,
}

impl Dice {
    fn seeded_by(name: &str) -> Self {
        // FNV-1a, since the standard hasher may change between releases of Rust.
        let mix = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        let random = Rng::with_seed(name.bytes().fold(0xcbf2_9ce4_8422_2325, mix));
        Self { random, words: WORDS.split(' ').collect(), keys: HashSet::new() }
    }

    fn word(&mut self) -> &'static str {
        self.words[self.random.usize(..self.words.len())]
    }

    fn phrase(&mut self, most: usize, separator: &str) -> String {
        (0..self.random.usize(1..=most)).map(|_| self.word()).collect::<Vec<_>>().join(separator)
    }

    /// Never the same twice, since names in one list must differ.
    fn key(&mut self) -> String {
        loop {
            let key = format!("{}-{}", self.word(), self.phrase(3, "-"));
            if self.keys.insert(key.clone()) {
                return key;
            }
        }
    }

    fn hex(&mut self, digits: usize) -> String {
        (0..digits).map(|_| self.random.digit(16)).collect()
    }

    fn value(&mut self) -> String {
        match self.random.u8(..10) {
            0 => self.random.bool().to_string(),
            1 => self.random.u16(..).to_string(),
            2 | 3 => self.phrase(3, "-"),
            4 => self.phrase(8, ","),
            5 => format!("https://{}.example/{}", self.phrase(3, "."), self.phrase(4, "/")),
            6 => format!("http://{}.{}.example:{}", self.phrase(2, "-"), self.word(), self.random.u16(1024..10_000)),
            7 => [8, 4, 4, 4, 12].map(|digits| self.hex(digits)).join("-"),
            8 => self.hex(16),
            _ => self.hex(40),
        }
    }

    fn annotation(&mut self) -> (String, Value) {
        (format!("{}.example/{}", self.word(), self.key()), self.value().into())
    }

    fn argument(&mut self) -> Value {
        format!("--{}={}", self.key(), self.value()).into()
    }

    fn variable(&mut self) -> Value {
        json!({"name": self.key().replace('-', "_").to_uppercase(), "value": self.value()})
    }

    fn probe(&mut self, port: usize) -> Value {
        let mut probe = match self.random.u8(..4) {
            0 => json!({"tcpSocket": {"port": port}}),
            _ => json!({"httpGet": {"path": format!("/{}", self.phrase(2, "/")), "port": port}}),
        };
        probe["initialDelaySeconds"] = self.random.u8(1..=60).into();
        probe["periodSeconds"] = self.random.u8(2..=30).into();
        probe
    }

    fn container(&mut self, index: usize, tag: u64) -> Value {
        // Containers share their pod's ports, so each has a range to itself.
        let port = 3000 + 1000 * index + self.random.usize(..990);
        let ports: Vec<_> = (0..self.random.usize(1..=3))
            .map(|offset| json!({"name": format!("{}-{index}{offset}", self.word()), "containerPort": port + offset}))
            .collect();
        let build = self.random.u32(..).wrapping_add(tag as u32);
        let mut container = json!({
            "name": self.key(),
            "image": format!("registry.example/{}/{}:{build:08x}", self.word(), self.phrase(2, "-")),
            "args": [self.argument()],
            "env": [self.variable()],
            "ports": ports,
        });
        for probe in ["readinessProbe", "livenessProbe", "startupProbe"].into_iter().take(self.random.usize(..=3)) {
            container[probe] = self.probe(port);
        }
        container
    }
}

#[cfg(test)]
mod tests {
    use crate::objects::{deployment, edit};

    #[test]
    fn a_manifest_follows_from_its_name_and_most_are_small() {
        let text = |number: usize| deployment(&format!("app-{number}"), None, 4, true).to_string();
        let sizes: Vec<_> = (0..200).map(|number| text(number).len()).collect();
        assert!(sizes.iter().all(|size| (2048..=20_000).contains(size)), "{sizes:?}");
        let [small, large] = [0..8000, 14_000..20_000].map(|range| sizes.iter().filter(|s| range.contains(*s)).count());
        assert!(large > 0 && small > 2 * large, "{sizes:?}");
        assert_eq!(text(7), text(7));
        assert_ne!(text(7).replace("app-7", "app-8"), text(8));
    }

    #[test]
    fn an_edit_changes_the_spec_and_keeps_its_size() {
        let mut object = deployment("app-0", None, 4, true);
        for revision in [1, 2, 1000] {
            let before = object["spec"].to_string();
            json_patch::merge(&mut object, &edit("app-0", revision, None, true));
            let after = object["spec"].to_string();
            assert_ne!(after, before);
            assert_eq!(after.len(), before.len());
        }
    }
}
