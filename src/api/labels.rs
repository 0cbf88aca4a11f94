//! An object's labels or annotations.

use std::ops::{Deref, DerefMut};

use litemap::LiteMap;
use serde::{Deserialize, Serialize, Serializer};

/// A sorted list, since the smallest BTreeMap takes half a kilobyte, and every object that is held has two.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct Labels(LiteMap<String, String>);

impl Labels {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// LiteMap would write an empty one as a list.
impl Serialize for Labels {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl Deref for Labels {
    type Target = LiteMap<String, String>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl DerefMut for Labels {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use serde_json::json;

    use super::*;

    #[test]
    fn they_behave_and_are_written_as_a_map() {
        let (mut random, mut labels, mut model) = (fastrand::Rng::with_seed(5), Labels::default(), BTreeMap::new());
        for round in 0..2000 {
            assert_eq!(json!(labels), json!(model));
            let mut pair = || (random.char('a'..='e').to_string(), round.to_string());
            let (pairs, (key, value)) = ([pair(), pair(), pair()], pair());
            match random.u8(..5) {
                0 => _ = (labels.extend(pairs.clone()), model.extend(pairs)),
                1 => assert_eq!(labels.insert(key.clone(), value.clone()), model.insert(key, value)),
                2 => _ = (labels.retain(|it, _| *it > key), model.retain(|it, _| *it > key)),
                3 => assert_eq!(labels.remove(&key), model.remove(&key)),
                _ => {
                    let fields: Vec<_> = model.iter().rev().map(|(key, value)| format!("{key:?}:{value:?}")).collect();
                    assert_eq!(serde_json::from_str::<Labels>(&format!("{{{}}}", fields.join(","))).unwrap(), labels);
                }
            }
        }
    }
}
