//! Which versions of Kubernetes Fairlead works with.

use super::{client::Client, error::Result};

/// The oldest minor version that will do, and for what.
#[derive(Clone, Copy)]
pub struct Oldest(u32, &'static str);

/// The first with ValidatingAdmissionPolicies.
pub const OLDEST_HUB: Oldest = Oldest(30, "hub");
pub const OLDEST_MEMBER: Oldest = Oldest(29, "member");

impl Oldest {
    pub async fn require_of(self, server: &Client) -> Result<()> {
        let version = server.get_path("/version", "application/json").await?;
        Ok(self.check(version["gitVersion"].as_str().unwrap_or_default())?)
    }

    /// A version that cannot be read, such as a build from source has, is let through.
    fn check(self, version: &str) -> Result<(), String> {
        let Self(oldest, role) = self;
        match version.strip_prefix("v1.").and_then(|rest| rest.split('.').next()?.parse::<u32>().ok()) {
            Some(minor) if minor < oldest => Err(format!(
                "the {role} has Kubernetes 1.{minor}, and Fairlead needs 1.{oldest} or later; upgrade it first"
            )),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_version_that_is_known_to_be_older_is_refused() {
        for (version, expected) in [
            ("v1.28.15+k3s1", [false, false]),
            ("v1.9.0", [false, false]),
            ("v1.29.4-eks-036c24b", [false, true]),
            ("v1.30.0-gke.1", [true, true]),
            ("v1.100.0", [true, true]),
            ("v0.0.0-master", [true, true]),
            ("", [true, true]),
        ] {
            assert_eq!([OLDEST_HUB, OLDEST_MEMBER].map(|oldest| oldest.check(version).is_ok()), expected, "{version}");
        }
    }
}
