//! The shards into which keys fall, and the label by which a replica watches only its own.

use std::{fmt, ops};

use serde::{Deserialize, Serialize};

use super::{
    marks::SHARD,
    names::{fnv1a, plain_binding_name},
    object::{Meta, Name, ObjectKey},
};

pub fn shard_of_name(name: &Name) -> Shard {
    Shard::of(&name.to_string())
}

/// By the binding's name, so that templates which contend for one are in the same replica.
pub fn shard_of_template(template: &ObjectKey) -> Shard {
    shard_of_name(&Name::new(&template.name.namespace, plain_binding_name(template)))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard(u8);

impl Shard {
    pub const COUNT: usize = 64;

    /// A stored format: replicas of different releases must agree on it.
    pub fn of(key: &str) -> Self {
        // FNV mixes the last bytes poorly, and names often differ only there, so multiply and take the top bits.
        Self((fnv1a(key.as_bytes()).wrapping_mul(0x9e37_79b1) >> 26) as u8)
    }

    /// None unless the label has a shard's number, written as Fairlead writes it. A selector compares text.
    pub fn in_label(value: Option<&str>) -> Option<Self> {
        let shard = Self(value?.parse().ok()?);
        (shard.index() < Self::COUNT && value == Some(&shard.to_string())).then_some(shard)
    }

    pub fn on(object: &Meta) -> Option<Self> {
        Self::in_label(object.label(SHARD))
    }

    pub fn index(self) -> usize {
        self.0.into()
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// What becomes of the label that says an object's shard.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Labelling {
    #[default]
    Leave,
    Add,
    /// A replica runs that would copy the label to members, or one is about to.
    Remove,
}

/// A set of shards, stored as a list of their numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<u8>", into = "Vec<u8>")]
pub struct Shards(u64);

impl Shards {
    pub const ALL: Self = Self(u64::MAX);
    pub const NONE: Self = Self(0);

    pub fn contains(self, shard: Shard) -> bool {
        self.0 >> shard.0 & 1 == 1
    }

    pub fn len(self) -> usize {
        self.0.count_ones() as usize
    }

    pub fn is_empty(&self) -> bool {
        self.0 == 0
    }

    pub fn iter(self) -> impl Iterator<Item = Shard> {
        (0..Shard::COUNT as u8).map(Shard).filter(move |shard| self.contains(*shard))
    }
}

impl FromIterator<Shard> for Shards {
    fn from_iter<I: IntoIterator<Item = Shard>>(shards: I) -> Self {
        Self(shards.into_iter().fold(0, |bits, shard| bits | 1 << shard.0))
    }
}

impl From<Vec<u8>> for Shards {
    fn from(numbers: Vec<u8>) -> Self {
        numbers.into_iter().map(Shard).filter(|shard| shard.index() < Shard::COUNT).collect()
    }
}

impl From<Shards> for Vec<u8> {
    fn from(shards: Shards) -> Self {
        shards.iter().map(|shard| shard.0).collect()
    }
}

impl ops::BitOr for Shards {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl ops::BitAnd for Shards {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl ops::Sub for Shards {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hash_is_a_stored_format() {
        let shards = ["", "member1", "member2", "default/nginx-deployment"].map(|key| Shard::of(key).index());
        assert_eq!(shards, [17, 3, 18, 45]);
    }

    #[test]
    fn similar_names_spread_over_all_shards() {
        let mut counts = [0; Shard::COUNT];
        (0..6400).for_each(|index| counts[Shard::of(&format!("member{index}")).index()] += 1);
        assert!(counts.iter().all(|count| (60..140).contains(count)), "{counts:?}");
    }

    #[test]
    fn only_what_a_selector_would_match_is_a_shards_label() {
        for shard in Shards::ALL.iter() {
            assert_eq!(Shard::in_label(Some(&shard.index().to_string())), Some(shard));
        }
        for text in ["", "64", "07", "+7", "-1", "300", "seven"] {
            assert_eq!(Shard::in_label(Some(text)), None, "{text}");
        }
    }
}
