//! A member cluster: its API server, and a Deployment controller that rolls out with no pod unavailable.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{
    network::Link,
    objects::{self, BAD_IMAGE, config_map_key, web},
};
use crate::{
    api::json::{self, number},
    runtime::memory::WatchEvent,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Pod {
    image: String,
    pub config_map: String,
    is_ready: bool,
    is_terminating: bool,
    /// The uid of its Deployment.
    owner: Value,
}

pub struct Member {
    pub name: &'static str,
    pub link: Link,
    /// Every change so far, for watches to follow.
    pub log: Vec<WatchEvent>,
    pub pods: Vec<Pod>,
    /// Its controller has stopped for now.
    pub is_slow: bool,
}

impl Member {
    pub fn new(name: &'static str, link: Link) -> Self {
        Self { name, link, log: Vec::new(), pods: Vec::new(), is_slow: false }
    }

    /// The Deployment, unless it is being deleted.
    pub fn copy(&self) -> Option<Arc<Value>> {
        self.link.server.object(&web()).filter(|copy| copy["metadata"]["deletionTimestamp"].is_null())
    }

    /// A pod is lost from the moment that its Deployment is deleted or scaled down.
    pub fn serving(&self) -> i64 {
        let Some(copy) = self.copy() else { return 0 };
        let ready = self.pods.iter().filter(|pod| pod.is_ready && pod.owner == copy["metadata"]["uid"]).count();
        number(&copy["spec"]["replicas"]).min(ready as i64)
    }

    /// Whether it has just the pods of its Deployment as that is now, and all are ready.
    pub fn has_rolled_out(&self) -> bool {
        self.copy().is_some_and(|copy| {
            let is_new =
                |pod: &Pod| pod.image == objects::image_of(&copy) && pod.config_map == objects::config_map_of(&copy);
            self.pods.iter().all(|pod| pod.is_terminating || (pod.is_ready && is_new(pod))) && self.serving() > 0
        })
    }

    /// Whether a pod that is to go on running mounts the ConfigMap, or a new one would.
    pub fn needs(&self, config_map: &str) -> bool {
        self.copy().is_some_and(|copy| {
            let is_its = |pod: &&Pod| pod.owner == copy["metadata"]["uid"] && !pod.is_terminating;
            objects::config_map_of(&copy) == config_map
                || self.pods.iter().filter(is_its).any(|pod| pod.config_map == config_map)
        })
    }

    /// One round of the controller, the kubelets and the garbage collector. Says whether any pod changed.
    pub fn tick(&mut self) -> bool {
        let (before, copy) = (self.pods.clone(), self.copy());
        self.pods.retain(|pod| !pod.is_terminating);
        let uid = copy.as_ref().map_or(&Value::Null, |copy| &copy["metadata"]["uid"]);
        self.pods.iter_mut().filter(|pod| pod.owner != *uid).for_each(Pod::terminate);
        match &copy {
            Some(copy) => self.roll_out(copy),
            None if self.pods.is_empty() => {
                let release = |object: &mut Value| drop(json::remove(object, &["metadata", "finalizers"]));
                drop(self.link.server.update(&web(), None, release));
            }
            None => {}
        }
        self.pods != before
    }

    fn roll_out(&mut self, copy: &Value) {
        let (wanted, server) = (number(&copy["spec"]["replicas"]) as usize, &self.link.server);
        let (image, config_map) = (objects::image_of(copy), objects::config_map_of(copy));
        let is_new = |pod: &Pod| pod.image == image && pod.config_map == config_map;
        for pod in self.pods.iter_mut().filter(|pod| !pod.is_terminating && pod.image != BAD_IMAGE) {
            pod.is_ready |= server.object(&config_map_key(&pod.config_map)).is_some();
        }
        self.pods.sort_by_key(|pod| (!pod.is_ready, !is_new(pod)));
        let (mut new, mut ready) = (0, 0);
        for pod in self.pods.iter_mut().filter(|pod| !pod.is_terminating) {
            if if is_new(pod) { new < wanted } else { pod.is_ready && ready < wanted } {
                new += usize::from(is_new(pod));
                ready += usize::from(pod.is_ready);
            } else {
                pod.terminate();
            }
        }
        let owner = copy["metadata"]["uid"].clone();
        let pod =
            Pod { image: image.into(), config_map: config_map.into(), is_ready: false, is_terminating: false, owner };
        self.pods.extend(std::iter::repeat_n(pod, wanted - new));
        let terminating = self.pods.iter().filter(|pod| pod.is_terminating).count();
        let status = json!({
            "observedGeneration": copy["metadata"]["generation"],
            "replicas": self.pods.len() - terminating,
            "updatedReplicas": wanted,
            "readyReplicas": ready,
            "availableReplicas": ready,
            "terminatingReplicas": terminating,
        });
        server.update(&web(), None, |copy| copy["status"] = status).unwrap();
    }
}

impl Pod {
    fn terminate(&mut self) {
        (self.is_ready, self.is_terminating) = (false, true);
    }
}
