//! A real Prometheus that scrapes a world's replicas.

use std::path::Path;

use fairlead::local::free_port;
use serde_json::{Value, json};

use super::{api::Api, eventually, programs::program, world::World};

pub struct Prometheus(Api);

impl Prometheus {
    /// Returns once each replica has been scraped.
    pub fn scraping(world: &World, replicas: &[&str], rules: &Path) -> Self {
        let (processes, address) = (&world.fleet.processes, format!("127.0.0.1:{}", free_port().unwrap()));
        let targets: Vec<_> = replicas.iter().map(|name| world.address(name)).collect();
        let config = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [rules],
            "scrape_configs": [{"job_name": "fairlead", "static_configs": [{"targets": targets}]}],
        });
        std::fs::write(processes.dir().join("prometheus.json"), config.to_string()).unwrap();
        let listen = format!("--web.listen-address={address}");
        let flags =
            ["--config.file=prometheus.json", "--storage.tsdb.path=tsdb", "--enable-feature=exemplar-storage", &listen];
        processes.start("prometheus", &program("prometheus"), &flags.map(String::from)).unwrap();
        let prometheus = Self(Api::new("prometheus", &format!("http://{address}"), "", processes.dir()));
        eventually("Prometheus's readiness", 200, || {
            assert!(processes.id("prometheus").is_some(), "{}", processes.log_tail("prometheus"));
            prometheus.0.call("GET", "/-/ready", &Value::Null).0
        });
        eventually("the targets that are up", vec![1.0; replicas.len()], || prometheus.values("up"));
        prometheus
    }

    #[track_caller]
    fn ask(&self, endpoint: &str, query: &str) -> Value {
        let query = form_urlencoded::Serializer::new(String::new()).append_pair("query", query).finish();
        self.0.must("GET", &format!("/api/v1/{endpoint}?{query}"), &Value::Null)["data"].take()
    }

    /// The value of each series, now.
    #[track_caller]
    pub fn values(&self, query: &str) -> Vec<f64> {
        let value = |series: &Value| series["value"][1].as_str().unwrap().parse().unwrap();
        self.ask("query", query)["result"].as_array().unwrap().iter().map(value).collect()
    }

    /// How each rule's last evaluation went.
    pub fn health_of_rules(&self) -> Vec<Value> {
        let groups = self.ask("rules", "")["groups"].take();
        let rules = groups.as_array().unwrap().iter().flat_map(|group| group["rules"].as_array().unwrap());
        rules.map(|rule| rule["health"].clone()).collect()
    }

    /// The traces that Grafana would offer beside the query's graph.
    pub fn exemplars(&self, query: &str) -> Vec<String> {
        let found = self.ask("query_exemplars", query);
        let exemplars =
            found.as_array().into_iter().flatten().flat_map(|series| series["exemplars"].as_array().unwrap());
        exemplars.map(|exemplar| exemplar["labels"]["trace_id"].as_str().unwrap().to_owned()).collect()
    }
}
