//! Labels, annotations and finalizers. All of them are stored, so none may change.

use super::resource::Scoped;

pub const POLICY_ID: Scoped<&str> = Scoped {
    namespaced: "propagationpolicy.karmada.io/permanent-id",
    cluster: "clusterpropagationpolicy.karmada.io/permanent-id",
};
pub const POLICY_NAME: Scoped<&str> =
    Scoped { namespaced: "propagationpolicy.karmada.io/name", cluster: "clusterpropagationpolicy.karmada.io/name" };
pub const POLICY_NAMESPACE: &str = "propagationpolicy.karmada.io/namespace";
pub const POLICY_FINALIZER: Scoped<&str> = Scoped {
    namespaced: "karmada.io/propagation-policy-controller",
    cluster: "karmada.io/cluster-propagation-policy-controller",
};

pub const BINDING_ID: Scoped<&str> = Scoped {
    namespaced: "resourcebinding.karmada.io/permanent-id",
    cluster: "clusterresourcebinding.karmada.io/permanent-id",
};
pub const BINDING_NAME: Scoped<&str> =
    Scoped { namespaced: "resourcebinding.karmada.io/name", cluster: "clusterresourcebinding.karmada.io/name" };
pub const BINDING_NAMESPACE: &str = "resourcebinding.karmada.io/namespace";
pub const BINDING_FINALIZER: Scoped<&str> =
    Scoped { namespaced: "karmada.io/binding-controller", cluster: "karmada.io/cluster-resource-binding-controller" };
/// Only Karmada adds it.
pub const DEPENDENCIES_FINALIZER: &str = "karmada.io/binding-dependencies-distributor";
pub const APPLIED_PLACEMENT: &str = "policy.karmada.io/applied-placement";
pub const DEPENDENCIES: &str = "resourcebinding.karmada.io/dependencies";

pub const QUOTA_NAMESPACE: &str = "federatedresourcequota.karmada.io/namespace";
pub const QUOTA_NAME: &str = "federatedresourcequota.karmada.io/name";

pub const WORK_ID: &str = "work.karmada.io/permanent-id";
pub const WORK_NAME: &str = "work.karmada.io/name";
pub const WORK_NAMESPACE: &str = "work.karmada.io/namespace";
pub const WORK_FINALIZER: &str = "karmada.io/execution-controller";
pub const CONFLICT_RESOLUTION: &str = "work.karmada.io/conflict-resolution";
pub const APPLIED_OVERRIDES: Scoped<&str> = Scoped {
    namespaced: "policy.karmada.io/applied-overrides",
    cluster: "policy.karmada.io/applied-cluster-overrides",
};

pub const MANAGED: &str = "karmada.io/managed";
pub const MANAGED_LABELS: &str = "resourcetemplate.karmada.io/managed-labels";
pub const MANAGED_ANNOTATIONS: &str = "resourcetemplate.karmada.io/managed-annotations";
pub const TEMPLATE_UID: &str = "resourcetemplate.karmada.io/uid";
pub const TEMPLATE_GENERATION: &str = "resourcetemplate.karmada.io/generation";
pub const DELETION_PROTECTED: &str = "resourcetemplate.karmada.io/deletion-protected";
pub const RETAIN_REPLICAS: &str = "resourcetemplate.karmada.io/retain-replicas";

pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

pub const CLUSTER_FINALIZER: &str = "karmada.io/cluster-controller";
pub const SYSTEM: &str = "karmada.io/system";
pub const SKIP_NAMESPACE_SYNC: &str = "namespace.karmada.io/skip-auto-propagation";

/// On a claimed template and on its Works: a label with their shard. Every decision engine watches those without it.
pub const SHARD: &str = "fairlead.dev/shard";
/// On a copy: which hub, Cluster and Work wrote it.
pub const STAMP: &str = "fairlead.dev/stamp";
/// On a copy: the manifest that was applied last, in short.
pub const APPLIED_FIELDS: &str = "fairlead.dev/applied-fields";
/// On a copy that was left running when its Work went: a label, and an annotation that says by which hub and why.
pub const RELEASED: &str = "fairlead.dev/released";
/// On a Work that is about to be deleted because its template was: its copy may go even if it holds data.
pub const TEMPLATE_DELETED: &str = "fairlead.dev/template-deleted";
/// On a policy or a template, and from there on its copies: Repair, Report or Strict, and what does not count as drift.
pub const DRIFT: &str = "fairlead.dev/drift";
pub const IGNORED_PATHS: &str = "fairlead.dev/drift-ignore-paths";
pub const IGNORED_MANAGERS: &str = "fairlead.dev/drift-ignore-managers";
/// On a Work or a Cluster: a time.
pub const REPAIR_PAUSED_UNTIL: &str = "fairlead.dev/repair-paused-until";
/// On a Lease: the deletion brake's ledger.
pub const BRAKE: &str = "fairlead.dev/brake";
/// On a Work whose removal the deletion brake holds: the cause.
pub const HELD: &str = "fairlead.dev/removal-held";
/// On a Cluster: its unjoin does not wait for the deletion brake.
pub const UNJOIN_FORCED: &str = "fairlead.dev/unjoin-forced";
/// On a template of a Lazy policy: a digest of its content when the policy last took effect on it.
pub const ACTIVATED: &str = "fairlead.dev/activated-for";
/// On a Work: its cluster's share of the replicas, where the manifest does not plainly show it.
pub const SHARE: &str = "fairlead.dev/replicas";
/// On a quota or an affinity group's Lease: placements that are promised and may not be stored yet.
pub const RESERVATIONS: &str = "fairlead.dev/reservations";
/// On a policy, and from there on its bindings: the SchedulingProfile to use.
pub const PROFILE: &str = "fairlead.dev/scheduling-profile";
/// On a binding: the scheduler's timers and what it has already done.
pub const SCHEDULING: &str = "fairlead.dev/scheduling";
/// On a binding: the clusters that are giving up replicas or their copy, and those that they wait for.
pub const MOVE: &str = "fairlead.dev/move";
/// On a template, and from there on its binding: `MakeBeforeBreak` or `BreakBeforeMake`.
pub const MOVE_ORDER: &str = "fairlead.dev/move-order";
pub const MAKE_BEFORE_BREAK: &str = "MakeBeforeBreak";
pub const BREAK_BEFORE_MAKE: &str = "BreakBeforeMake";
/// On a Work that was on its way out and is wanted again: its resourceVersion then.
pub const TAKEN_BACK: &str = "fairlead.dev/taken-back";
/// On a binding or a Work: the time and the trace of the change that it was last written for.
pub const CHANGE: &str = "fairlead.dev/change";
/// On a policy, and from there on its bindings: the RolloutStrategy to use.
pub const STRATEGY: &str = "fairlead.dev/rollout-strategy";
/// On a manifest and its copy: the revision, or for a dependency the digest of its content. Also a label on the Secret
/// that stores a revision.
pub const REVISION: &str = "fairlead.dev/revision";
/// On the Secret that stores a revision: whose it is.
pub const REVISION_OF: &str = "fairlead.dev/revision-of";
/// On a template that has a strategy: "true" makes a change to its ConfigMaps or Secrets restart its pods.
pub const RESTART_ON_CHANGE: &str = "fairlead.dev/restart-on-change";
/// On the pod template of such a copy: a digest of that configuration.
pub const CONFIGURATION: &str = "fairlead.dev/configuration";
/// The name of a match condition on a webhook that the hub must not call, and an annotation on such an APIService
/// with the fields of its spec that lead to its Service.
pub const FOR_MEMBERS: &str = "fairlead.dev/for-members";
/// On a template: `Summed` or `Scaled`, for how its status counts the copies' pods.
pub const STATUS_COUNTS: &str = "fairlead.dev/status-counts";
/// On a FederatedHPA, or on a binding whose copies have autoscalers: what has to outlast a restart.
pub const AUTOSCALING: &str = "fairlead.dev/autoscaling";
/// On a Work whose copy has an autoscaler: the count that only repeats what the members reported, or nothing.
pub const AUTOSCALED: &str = "fairlead.dev/autoscaled";
/// On a template or its policy: "true" lets what Fairlead has learned about its kind change copies that already run.
pub const INTERPRET: &str = "fairlead.dev/interpret";
/// On a custom kind's binding and Works: where its pod specs are, and what its controller reports.
pub const INTERPRETATION: &str = "fairlead.dev/interpretation";
/// On a replica's Lease: those of its flags that `explain` and `plan` have to know.
pub const SETTINGS: &str = "fairlead.dev/settings";
/// On the Lease of Karmada's controller manager: how far a takeover or a handback has come.
pub const SWITCH: &str = "fairlead.dev/switch";
/// On each of Karmada's Leases that a takeover holds: the duration that Karmada gave it.
pub const KARMADAS_DURATION: &str = "fairlead.dev/karmada-lease-seconds";
/// On a Secret that keeps something of Karmada's: what that is.
pub const KEPT: &str = "fairlead.dev/kept";
/// On what a Cluster owns, while Clusters move between APIs: the owner references to put back.
pub const OWNERS: &str = "fairlead.dev/cluster-owners";

/// On what `fairlead get` prints, and never stored: the member that an object is from.
pub const CLUSTER_SHOWN: &str = "fairlead.dev/cluster";
