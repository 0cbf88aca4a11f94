//! The names of the objects that Fairlead derives from users' objects. They are Karmada's wherever those are legal.

use sha2::{Digest, Sha256};

use super::object::{Name, ObjectKey};

pub const ENGINE: &str = "decision-engine";
pub const APPLIER: &str = "applier";
/// The syncMode of a cluster whose applier is an agent inside it.
pub const PULL: &str = "Pull";
/// The roles that have shards.
pub const ROLES: [&str; 2] = [ENGINE, APPLIER];

/// The name under which a server records Fairlead's writes. It takes that from the User-Agent.
pub const FIELD_MANAGER: &str = "fairlead";
/// The field managers whose writes are claims and copies, and not edits.
pub const CONTROL_PLANES: [&str; 3] = [FIELD_MANAGER, "karmada-controller-manager", "controller-manager"];

pub const SYSTEM_NAMESPACE: &str = "karmada-system";
pub const CLUSTER_NAMESPACE: &str = "karmada-cluster";
/// The namespace whose uid identifies a Kubernetes cluster.
pub const IDENTITY_NAMESPACE: &str = "kube-system";
/// The leader Lease of Karmada's controller manager.
pub const KARMADAS_LEASE: &str = "karmada-controller-manager";
/// The deletion brake's Lease, in the system namespace.
pub const BRAKES_LEASE: &str = "fairlead-brake";
const EXECUTION_PREFIX: &str = "karmada-es-";
const MAX_NAME: usize = 253;
/// What a namespace's 63 characters leave after the prefix, rounded down as Karmada does.
pub const MAX_CLUSTER_NAME: usize = 48;

/// The hub namespace that holds a cluster's Works.
pub fn execution_namespace(cluster: &str) -> String {
    format!("{EXECUTION_PREFIX}{cluster}")
}

/// A pull agent's service account on the hub. No cluster's name has a dot, so no cluster's Secret has this name.
pub fn agent_account(cluster: &str) -> String {
    format!("fairlead-agent.{cluster}")
}

/// Where a pull agent runs in its member.
pub fn agent_namespace(cluster: &str) -> String {
    format!("fairlead-agent-{cluster}")
}

pub fn cluster_of(execution_namespace: &str) -> Option<&str> {
    execution_namespace.strip_prefix(EXECUTION_PREFIX)
}

pub fn is_reserved_namespace(namespace: &str) -> bool {
    namespace == SYSTEM_NAMESPACE || namespace == CLUSTER_NAMESPACE || cluster_of(namespace).is_some()
}

/// Karmada's name for a template's binding, legal or not. Templates that share it share a shard.
pub fn plain_binding_name(template: &ObjectKey) -> String {
    format!("{}-{}", flatten(&template.name.name), template.kind.to_lowercase())
}

/// The names that a template's binding may have, best first.
pub fn binding_names(template: &ObjectKey) -> Vec<Name> {
    candidates(plain_binding_name(template), template).map(|name| Name::new(&template.name.namespace, name)).collect()
}

/// The names that a template's Work for one cluster may have, best first.
pub fn work_names(template: &ObjectKey, cluster: &str) -> Vec<Name> {
    let mut hashed = plain_binding_name(template);
    if template.name.is_namespaced() {
        hashed = format!("{}-{hashed}", template.name.namespace);
    }
    // Kubernetes spells a hash's decimal digits with characters that cannot form words.
    let spell = |digit: u8| char::from(b"456789bcdf"[usize::from(digit - b'0')]);
    let suffix: String = fnv1a(hashed.as_bytes()).to_string().bytes().map(spell).collect();
    let plain = format!("{}-{suffix}", flatten(&template.name.name));
    candidates(plain, template).map(|name| Name::new(execution_namespace(cluster), name)).collect()
}

fn flatten(name: &str) -> String {
    name.replace(':', ".").to_lowercase()
}

fn candidates(plain: String, template: &ObjectKey) -> impl Iterator<Item = String> {
    let unique = unique_name(&plain, &template.to_string());
    is_dns_subdomain(&plain).then_some(plain).into_iter().chain([unique])
}

/// A legal object name that resembles `readable` and differs for each `identity`.
pub fn unique_name(readable: &str, identity: &str) -> String {
    let suffix = digest(identity.as_bytes());
    let legal = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' };
    let stem: String = readable.chars().map(legal).take(MAX_NAME - suffix.len() - 1).collect();
    format!("{}-{suffix}", stem.trim_end_matches('-')).trim_start_matches('-').to_owned()
}

/// Sixteen hex digits that are the same in every release.
pub fn digest(bytes: &[u8]) -> String {
    hex::encode(&Sha256::digest(bytes)[..8])
}

pub fn fnv1a(bytes: &[u8]) -> u32 {
    bytes.iter().fold(0x811c_9dc5, |hash, byte| (hash ^ u32::from(*byte)).wrapping_mul(0x0100_0193))
}

pub fn is_dns_label(text: &str) -> bool {
    text.len() <= 63 && is_lowercase_word(text)
}

pub fn is_dns_subdomain(text: &str) -> bool {
    text.len() <= MAX_NAME && text.split('.').all(is_lowercase_word)
}

fn is_lowercase_word(text: &str) -> bool {
    let inner = |b: u8| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'-';
    !text.is_empty() && text.bytes().all(inner) && !text.starts_with('-') && !text.ends_with('-')
}

pub fn is_label_value(text: &str) -> bool {
    let edge = |c: char| c.is_ascii_alphanumeric();
    let inner = |c: char| edge(c) || "-_.".contains(c);
    text.is_empty() || (text.len() <= 63 && text.chars().all(inner) && text.starts_with(edge) && text.ends_with(edge))
}

pub fn is_label_key(text: &str) -> bool {
    let (prefix, name) = text.split_once('/').map_or((None, text), |(prefix, name)| (Some(prefix), name));
    prefix.is_none_or(is_dns_subdomain) && !name.is_empty() && is_label_value(name)
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn ordinary_objects_get_karmadas_names() {
        let nginx = ObjectKey::new("apps/v1", "Deployment", Name::new("default", "nginx"));
        assert_eq!(binding_names(&nginx)[0], Name::new("default", "nginx-deployment"));
        assert_eq!(work_names(&nginx, "member1")[0], Name::new("karmada-es-member1", "nginx-687f7fb96f"));
        let role = ObjectKey::new("rbac.authorization.k8s.io/v1", "ClusterRole", Name::global("system:Viewer"));
        assert_eq!(binding_names(&role)[0], Name::global("system.viewer-clusterrole"));
    }

    #[test]
    fn the_fallback_name_is_a_stored_format() {
        let nginx = ObjectKey::new("apps/v1", "Deployment", Name::new("default", "nginx"));
        assert_eq!(binding_names(&nginx)[1].name, "nginx-deployment-b72004f4bd39cd53");
    }

    #[test]
    fn every_name_gets_legal_candidates_and_a_fallback_of_its_own() {
        let mut random = fastrand::Rng::with_seed(1);
        let alphabet: Vec<char> = "aB0.:-_ é?".chars().collect();
        let (mut keys, mut fallbacks) = (HashSet::new(), HashSet::new());
        for _ in 0..2000 {
            let length = if random.bool() { random.usize(1..4) } else { random.usize(240..300) };
            let name: String = (0..length).map(|_| alphabet[random.usize(..alphabet.len())]).collect();
            let key = ObjectKey::new(["a/v1", "b/v1"][random.usize(..2)], "Thing", Name::global(name));
            let bindings = binding_names(&key);
            for name in bindings.iter().chain(&work_names(&key, "c")) {
                assert!(is_dns_subdomain(&name.name), "{key} gave {name}");
            }
            assert_eq!(keys.insert(key), fallbacks.insert(bindings.last().cloned()));
        }
    }
}
