//! FederatedHPA, and the MetricReports by which it hears from the members.

use super::{
    common::{AnyObject, Condition, LabelSelector},
    object::{Name, Object, ObjectKey},
    quantity::Quantity,
};

pub type Autoscaler = Object<AutoscalerSpec, AutoscalerStatus>;
/// In the namespace of its cluster's Works.
pub type MetricReport = Object<MetricQuestion, MetricAnswer>;

pub const ABLE_TO_SCALE: &str = "AbleToScale";
pub const SCALING_ACTIVE: &str = "ScalingActive";
pub const SCALING_LIMITED: &str = "ScalingLimited";

choices! {
    pub enum MetricType { #[default] Resource, ContainerResource, Pods, Object, External }
    pub enum TargetType { #[default] Utilization, Value, AverageValue }
    pub enum SelectPolicy { #[default] Max, Min, Disabled }
    pub enum PolicyType { #[default] Pods, Percent }
}

objects! {
    pub struct AutoscalerSpec {
        /// The template whose replicas it sets.
        pub scale_target_ref: TargetReference,
        /// The fewest replicas. Unset means 1.
        #[schemars(range(min = 1))]
        pub min_replicas: Option<i32>,
        /// The most replicas.
        #[schemars(range(min = 1))]
        pub max_replicas: i32,
        /// What to measure. The one that asks for most replicas decides. None means 80% of the requested CPU.
        #[schemars(length(max = 32))]
        pub metrics: Vec<Metric>,
        /// How fast it may scale.
        pub behavior: Option<Behavior>,
    }

    pub struct TargetReference {
        /// Its group and version.
        pub api_version: Option<String>,
        /// Its kind.
        #[schemars(length(min = 1))]
        pub kind: String,
        /// Its name.
        #[schemars(length(min = 1))]
        pub name: String,
    }

    pub struct Metric {
        /// Which of the other fields is set.
        #[serde(rename = "type")]
        pub type_: MetricType,
        /// A resource that whole pods use.
        pub resource: Option<ResourceMetric>,
        /// A resource that one container of each pod uses.
        pub container_resource: Option<ContainerMetric>,
        /// A custom metric of each pod.
        pub pods: Option<NamedMetric>,
        /// A custom metric of one object, added up over the clusters.
        pub object: Option<ObjectMetric>,
        /// A metric from outside the clusters. The highest that any of them reads counts.
        pub external: Option<NamedMetric>,
    }

    pub struct ResourceMetric {
        /// The resource, such as cpu.
        pub name: String,
        /// The level to keep.
        pub target: MetricTarget,
    }

    pub struct ContainerMetric {
        /// The resource, such as cpu.
        pub name: String,
        /// The container's name.
        pub container: String,
        /// The level to keep.
        pub target: MetricTarget,
    }

    pub struct NamedMetric {
        /// The metric.
        pub metric: MetricName,
        /// The level to keep.
        pub target: MetricTarget,
    }

    pub struct ObjectMetric {
        /// The object, in the same namespace of each member.
        pub described_object: TargetReference,
        /// The metric.
        pub metric: MetricName,
        /// The level to keep.
        pub target: MetricTarget,
    }

    pub struct MetricName {
        /// Its name.
        pub name: String,
        /// Picks among its series.
        pub selector: Option<LabelSelector>,
    }

    pub struct MetricTarget {
        /// Which of the other fields is set.
        #[serde(rename = "type")]
        pub type_: TargetType,
        /// A level for the metric as a whole.
        pub value: Option<Quantity>,
        /// A level for each pod.
        pub average_value: Option<Quantity>,
        /// A percentage of what the pods request.
        #[schemars(range(min = 1))]
        pub average_utilization: Option<i32>,
    }

    pub struct Behavior {
        /// Unset allows 4 pods or 100% more in 15 seconds, whichever is more.
        pub scale_up: Option<ScalingRules>,
        /// Unset allows any cut that has been due for 300 seconds.
        pub scale_down: Option<ScalingRules>,
    }

    pub struct ScalingRules {
        /// For how long a change must have been due.
        #[schemars(range(min = 0, max = 3600))]
        pub stabilization_window_seconds: Option<i32>,
        /// Max follows the policy that allows the largest change, Min the smallest, and Disabled allows none.
        pub select_policy: Option<SelectPolicy>,
        /// Limits on the change within a period.
        pub policies: Vec<ScalingPolicy>,
        /// By what fraction a metric may miss its target without effect. Unset means 0.1.
        pub tolerance: Option<Quantity>,
    }

    pub struct ScalingPolicy {
        /// What the value counts.
        #[serde(rename = "type")]
        pub type_: PolicyType,
        /// The largest change.
        #[schemars(range(min = 1))]
        pub value: i32,
        /// The period.
        #[schemars(range(min = 1, max = 1800))]
        pub period_seconds: i32,
    }

    pub struct AutoscalerStatus {
        /// The generation that this status is about.
        pub observed_generation: Option<i64>,
        /// When it last changed the count.
        #[schemars(extend("format" = "date-time"))]
        pub last_scale_time: Option<String>,
        /// The template's count.
        pub current_replicas: Option<i32>,
        /// The count that it wants now.
        pub desired_replicas: Option<i32>,
        /// Each metric's level, across the clusters.
        pub current_metrics: Vec<AnyObject>,
        /// AbleToScale, ScalingActive and ScalingLimited.
        pub conditions: Vec<Condition>,
    }

    pub struct MetricQuestion {
        /// The namespace of the FederatedHPA, and of the pods.
        pub namespace: String,
        /// The FederatedHPA's name.
        pub autoscaler: String,
        /// A label selector for the pods.
        pub selector: String,
        /// What to measure.
        pub metrics: Vec<Metric>,
        /// When a new answer was last asked for.
        #[schemars(extend("format" = "date-time"))]
        pub asked_at: Option<String>,
    }

    pub struct MetricAnswer {
        /// The generation that it answers.
        pub observed_generation: Option<i64>,
        /// One for each metric.
        pub readings: Vec<Reading>,
    }

    pub struct Reading {
        /// Why the metric could not be read.
        pub error: Option<String>,
        /// In thousandths. For a metric of pods, it is the sum over the measured ones.
        pub value: i64,
        /// The pods that are ready, and have a value if the metric is of pods.
        pub measured: PodCount,
        /// The pods that have no value.
        pub missing: PodCount,
        /// The pods that are not ready.
        pub unready: PodCount,
    }

    #[derive(Copy)]
    pub struct PodCount {
        /// How many.
        pub pods: i64,
        /// What they request, in thousandths, if the target is a utilization.
        pub requests: i64,
    }
}

impl TargetReference {
    pub fn api_version(&self) -> &str {
        self.api_version.as_deref().unwrap_or_default()
    }

    pub fn key(&self, namespace: &str) -> ObjectKey {
        ObjectKey::new(self.api_version(), &self.kind, Name::new(namespace, &self.name))
    }
}

impl Autoscaler {
    pub fn target(&self) -> ObjectKey {
        self.spec.scale_target_ref.key(&self.metadata.namespace)
    }

    pub fn metrics(&self) -> Vec<Metric> {
        let target = MetricTarget { average_utilization: Some(80), ..MetricTarget::default() };
        let cpu = Metric { resource: Some(ResourceMetric { name: "cpu".into(), target }), ..Metric::default() };
        if self.spec.metrics.is_empty() { vec![cpu] } else { self.spec.metrics.clone() }
    }
}

impl Metric {
    /// The name of the resource or the metric, and its target. None if the field that its type names is unset.
    pub fn source(&self) -> Option<(&str, &MetricTarget)> {
        match self.type_ {
            MetricType::Resource => self.resource.as_ref().map(|it| (&*it.name, &it.target)),
            MetricType::ContainerResource => self.container_resource.as_ref().map(|it| (&*it.name, &it.target)),
            MetricType::Pods => self.pods.as_ref().map(|it| (&*it.metric.name, &it.target)),
            MetricType::Object => self.object.as_ref().map(|it| (&*it.metric.name, &it.target)),
            MetricType::External => self.external.as_ref().map(|it| (&*it.metric.name, &it.target)),
        }
    }

    pub fn is_of_pods(&self) -> bool {
        !matches!(self.type_, MetricType::Object | MetricType::External)
    }

    /// Its kind of target, and the level in thousandths or in percent. A metric of pods goes by the field that is set.
    pub fn level(&self) -> Option<(TargetType, i64)> {
        let target = self.source()?.1;
        let millis = |quantity: &Option<Quantity>| i64::try_from(quantity.as_ref()?.millis()?).ok();
        let level = match self.type_ {
            _ if !self.is_of_pods() && target.type_ == TargetType::Value => (TargetType::Value, millis(&target.value)?),
            MetricType::Resource | MetricType::ContainerResource if target.average_value.is_none() => {
                (TargetType::Utilization, target.average_utilization?.into())
            }
            _ => (TargetType::AverageValue, millis(&target.average_value)?),
        };
        (level.1 > 0).then_some(level)
    }
}

impl MetricReport {
    pub fn autoscaler(&self) -> Name {
        Name::new(&self.spec.namespace, &self.spec.autoscaler)
    }

    pub fn is_answered(&self) -> bool {
        self.status.observed_generation == Some(self.metadata.generation)
    }
}
