use super::allocatable_cpu::by_allocatable;
use crate::decide::schedule::plugin::Scorer;

pub static PLUGIN: Scorer = Scorer {
    name: "ResourceAllocatableMemory",
    description: "Prefers the clusters whose nodes offer the most memory.",
    default_weight: 0,
    score: |_, members, _| by_allocatable("memory", members),
};
