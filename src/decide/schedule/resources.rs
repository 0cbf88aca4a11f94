//! A cluster's amounts, laid out for a scheduler that reads those of every cluster.

use crate::api::quantity::Amounts;

const USUAL: [&str; 3] = ["cpu", "memory", "pods"];

/// The usual resources are inline, since a map for each cluster would not fit a large fleet in the CPU's cache.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Resources {
    usual: [i128; USUAL.len()],
    /// None of them is zero.
    others: Amounts,
}

fn index_of(resource: &str) -> Option<usize> {
    USUAL.iter().position(|usual| *usual == resource)
}

impl Resources {
    pub fn of(amounts: &Amounts) -> Self {
        let mut resources = Self::default();
        resources.add(amounts, 1);
        resources
    }

    pub fn get(&self, resource: &str) -> i128 {
        index_of(resource).map_or_else(|| self.others.get(resource).copied().unwrap_or(0), |index| self.usual[index])
    }

    pub fn add(&mut self, more: &Amounts, times: i128) {
        for (resource, amount) in more {
            let sum = self.get(resource).saturating_add(amount.saturating_mul(times));
            match index_of(resource) {
                Some(index) => self.usual[index] = sum,
                None if sum == 0 => drop(self.others.remove(resource)),
                None => drop(self.others.insert(resource.clone(), sum)),
            }
        }
    }

    pub fn has_more_of_any_than(&self, other: &Self) -> bool {
        let unusual = self.others.keys().chain(other.others.keys()).map(String::as_str);
        USUAL.into_iter().chain(unusual).any(|resource| self.get(resource) > other.get(resource))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::decide::capacity;

    #[test]
    fn resources_add_and_compare_as_a_map_of_amounts_does() {
        let names = ["cpu", "memory", "pods", "nvidia.com/gpu", "ephemeral-storage"];
        let mut random = fastrand::Rng::with_seed(1);
        let (mut resources, mut map) = (Resources::default(), Amounts::new());
        for _ in 0..2000 {
            let more: Amounts = [(names[random.usize(..names.len())].to_owned(), random.i128(0..3))].into();
            let (before, times) = (resources.clone(), random.i128(-1..=1));
            resources.add(&more, times);
            capacity::add(&mut map, &more, times);
            names.iter().for_each(|name| assert_eq!(resources.get(name), map.get(*name).copied().unwrap_or(0)));
            assert_eq!(resources, Resources::of(&map));
            assert_eq!(resources.has_more_of_any_than(&before), more.values().any(|amount| amount * times > 0));
        }
    }
}
