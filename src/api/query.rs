//! FleetQuery: a question that a command asks through the hub, so that its user needs no rights anywhere else.

use super::object::Object;

pub type Query = Object<QuerySpec, QueryStatus>;

/// The admission policy without which no query is answered, and its binding.
pub const GUARD: &str = "queries.fairlead.dev";

objects! {
    #[schemars(extend("x-kubernetes-validations" = [{"rule": "self == oldSelf", "message": "cannot change"}]))]
    pub struct QuerySpec {
        /// The namespace that it is about. Unset means all, or none.
        #[schemars(length(max = 63), regex(pattern = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
        pub within: Option<String>,
        /// The member to ask. Unset asks for the clusters and the cluster-wide policies that concern the namespace.
        #[schemars(length(max = 253))]
        pub cluster: Option<String>,
        /// Objects to list in the member.
        pub list: Option<ListQuery>,
        /// A container's log in the member.
        pub log: Option<LogQuery>,
    }

    pub struct ListQuery {
        /// Their group and version.
        #[schemars(length(max = 320), regex(pattern = r"^([a-z0-9][-.a-z0-9]*/)?[a-z][-a-z0-9]*$"))]
        pub api_version: String,
        /// Their kind's plural name.
        #[schemars(length(max = 63), regex(pattern = r"^[a-z][-a-z0-9]*$"))]
        pub resource: String,
        /// A label selector.
        #[schemars(length(max = 4096))]
        pub labels: Option<String>,
        /// A field selector.
        #[schemars(length(max = 4096))]
        pub fields: Option<String>,
        /// Asks for the columns that kubectl prints, in place of the objects.
        pub as_table: Option<bool>,
        /// The token for the next page.
        #[schemars(length(max = 4096))]
        pub next: Option<String>,
    }

    pub struct LogQuery {
        /// The pod.
        #[schemars(length(max = 253), regex(pattern = r"^[a-z0-9][-.a-z0-9]*$"))]
        pub pod: String,
        /// Its container.
        #[schemars(length(max = 63))]
        pub container: String,
        /// Only this many of the last lines.
        #[schemars(range(min = 0))]
        pub tail_lines: Option<i64>,
        /// Only the lines from this time on.
        #[schemars(extend("format" = "date-time"))]
        pub since_time: Option<String>,
        /// The log of the container's last run.
        pub previous: Option<bool>,
    }

    pub struct QueryStatus {
        /// JSON, compressed with gzip, in base64.
        pub answer: Option<String>,
        /// Why there is none.
        pub error: Option<String>,
    }
}

/// In bytes. A longer log is read in several queries.
pub const LOG_PART: usize = 700_000;

impl QueryStatus {
    pub fn is_final(&self) -> bool {
        self.answer.is_some() || self.error.is_some()
    }
}
