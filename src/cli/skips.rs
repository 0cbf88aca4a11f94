//! The flags that say what never propagates.

use crate::decide::skip::{DEFAULT_NAMESPACES, NamespacePattern, SkipFlags, SkippedApis};

#[derive(clap::Args)]
pub struct SkipArgs {
    /// APIs that never propagate, such as "batch;apps/v1/DaemonSet;v1/Secret,Pod"
    #[arg(long, value_name = "APIS", value_parser = readable_as::<SkippedApis>)]
    skipped_propagating_apis: Option<String>,
    /// Patterns for whole names of namespaces from which nothing propagates
    #[arg(long, value_name = "PATTERNS", value_delimiter = ',', default_value = DEFAULT_NAMESPACES, value_parser = readable_as::<NamespacePattern>)]
    skipped_propagating_namespaces: Vec<String>,
}

impl SkipArgs {
    pub fn flags(&self) -> SkipFlags {
        SkipFlags {
            skipped_apis: self.skipped_propagating_apis.clone(),
            skipped_namespaces: self.skipped_propagating_namespaces.clone(),
        }
    }
}

fn readable_as<T: std::str::FromStr<Err: ToString>>(text: &str) -> Result<String, String> {
    text.parse::<T>().map(|_| text.into()).map_err(|error| error.to_string())
}
