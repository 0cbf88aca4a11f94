//! `fairlead up`.

use std::{
    fs,
    io::{BufRead, BufReader},
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::harness::{
    api::Api,
    eventually,
    guide::Terminal,
    objects::*,
    world::{FAIRLEAD, room_for_a_fleet},
};

/// Ends `up` if the test fails first.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn up(scratch: &Path, args: &[&str]) -> Command {
    let mut command = Command::new(FAIRLEAD);
    command.arg("up").args(args).current_dir(scratch).env("TMPDIR", scratch).stdout(Stdio::piped());
    command
}

/// The processes that work in `scratch`, and what is in it.
fn leftovers(scratch: &Path) -> Vec<PathBuf> {
    let entries = |dir: &Path| fs::read_dir(dir).unwrap().flatten().map(|entry| entry.path());
    let works_there = |process: &PathBuf| fs::read_link(process.join("cwd")).is_ok_and(|dir| dir.starts_with(scratch));
    entries(Path::new("/proc")).filter(works_there).chain(entries(scratch)).collect()
}

fn context(kubeconfig: &Path, at: usize) -> Api {
    let config: Value = fs::read_to_string(kubeconfig).unwrap().parse().unwrap();
    let (url, token) = (&config["clusters"][at]["cluster"]["server"], &config["users"][at]["user"]["token"]);
    Api::new(&format!("context {at}"), url.as_str().unwrap(), token.as_str().unwrap(), kubeconfig.parent().unwrap())
        .within("shop")
}

#[test]
fn up_shows_a_running_example_takes_the_tour_and_ctrl_c_leaves_nothing() {
    let (_room, scratch) = (room_for_a_fleet(), tempfile::tempdir().unwrap());
    let mut up = Running(up(scratch.path(), &["--replicas=2"]).spawn().unwrap());
    let mut output = BufReader::new(up.0.stdout.take().unwrap()).lines().map(Result::unwrap);
    let said: Vec<_> = output.by_ref().take_while(|line| !line.starts_with("Ctrl-C")).collect();
    let rows = said
        .iter()
        .filter(|line| line.starts_with("member"))
        .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "));
    assert_eq!(rows.collect::<Vec<_>>(), ["member1 1 1", "member2 2 2", "member3 3 3"], "{said:#?}");
    assert!(said.iter().any(|line| line.contains("simulated")));

    let kubeconfig = Path::new(said.iter().find_map(|line| line.strip_prefix("  export KUBECONFIG=")).unwrap());
    assert_eq!(fs::metadata(kubeconfig.parent().unwrap()).unwrap().permissions().mode() & 0o777, 0o700);
    let (hub, member) = (context(kubeconfig, 0), context(kubeconfig, 3));
    assert_eq!(
        Api::new("stranger", &hub.url, &member.token, kubeconfig.parent().unwrap()).call("GET", "/api", &Value::Null).0,
        401
    );
    hub.patch("Deployment/web", spec(json!({"replicas": 2})));
    hub.expect("Deployment/web", "/status/readyReplicas", 2);
    eventually("member3's pods", 1, || member.list("Pod").len());
    hub.create(policy("jobs", "Job", &[3]));
    hub.create(
        object("Job", "batch")
            .with(spec(json!({"template": pod_template("batch").with(spec(json!({"restartPolicy": "Never"})))}))),
    );
    member.expect("Job/batch", "/status/conditions/type=Complete/status", "True");
    assert_eq!(hub.list("Pod"), [Value::Null; 0]);

    hub.patch("Deployment/web", spec(json!({"replicas": 6})));
    hub.expect("Deployment/web", "/status/readyReplicas", 6);
    let page = said.iter().find_map(|line| line.strip_prefix("The fleet page is at ")?.strip_suffix('/')).unwrap();
    let (terminal, dir) = (Terminal::new(kubeconfig, &[]), kubeconfig.parent().unwrap());
    take_the_tour(&terminal, &hub);
    a_tenant_sees_only_its_own_spans(&terminal, &hub, page, dir);

    assert!(leftovers(scratch.path()).len() > 9);
    kill_process(Pid::from_child(&up.0), Signal::INT).unwrap();
    assert!(up.0.wait().unwrap().success());
    assert_eq!(leftovers(scratch.path()), Vec::<PathBuf>::new());
}

fn expect_spans(terminal: &Terminal, object: &str, expected: &[&str]) {
    eventually("the trace's missing and present spans", Ok(()), || {
        let trace: Value = terminal.run(&format!("fairlead trace {object} -n shop -o json")).parse().unwrap();
        let named = |span: &Value| format!("{} {}", span["name"], span["cluster"]).replace('"', "");
        let present: Vec<_> = trace["waterfall"]["spans"].as_array().unwrap().iter().map(named).collect();
        let missing: Vec<_> = expected.iter().filter(|span| !present.contains(&span.to_string())).collect();
        if missing.is_empty() { Ok(()) } else { Err((missing, present)) }
    });
}

fn take_the_tour(terminal: &Terminal, hub: &Api) {
    let mut tour = terminal.open("tour");
    tour.step();
    expect_spans(terminal, "deploy/web", &["queue wait null", "schedule null", "apply member3", "healthy member3"]);
    assert!(tour.step().contains("not ready"));
    tour.step();
    hub.expect("Deployment/web", "/status/readyReplicas", 6);
    expect_spans(terminal, "deploy/web", &["apply member1", "healthy member1", "healthy member2"]);
    tour.step();
    assert!(tour.step().contains("Aborted"));
    expect_spans(terminal, "deploy/checkout", &["apply member1", "healthy member1"]);
    assert!(tour.step().contains("nginx:1.27"));
    tour.step();
    let refusal = terminal.try_to("fairlead local stop etcd").stderr;
    assert!(String::from_utf8(refusal).unwrap().contains("this fleet has no etcd; it has hub"));
}

/// Two namespaces join one pipeline's trace.
fn a_tenant_sees_only_its_own_spans(terminal: &Terminal, shop: &Api, page: &str, dir: &Path) {
    let joined = annotated("traceparent", "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01");
    for (hub, member) in [(shop.clone(), 1), (shop.within("default"), 2)] {
        hub.create(policy("piped", "ConfigMap/piped", &[member]));
        hub.create(config_map("piped", "1").with(joined.clone()));
    }
    expect_spans(terminal, "cm/piped", &["healthy member1", "healthy member2"]);
    let members_shown = |token: &str| {
        let path = "/view/explain?kind=cm&namespace=shop&name=piped";
        let view = Api::new("page", page, token, dir).must("GET", path, &Value::Null).to_string();
        ["for member1", "for member2"].map(|place| view.split_once("waterfall").unwrap().1.contains(place))
    };
    assert_eq!([members_shown(""), members_shown(&shop.reader_token())], [[true, true], [true, false]]);
}

#[test]
fn kill_9_leaves_nothing_either() {
    let (_room, scratch) = (room_for_a_fleet(), tempfile::tempdir().unwrap());
    let up = Running(up(scratch.path(), &["--members=1"]).spawn().unwrap());
    eventually("the servers' start", true, || leftovers(scratch.path()).len() >= 7);
    drop(up);
    eventually("what is left", Vec::<PathBuf>::new(), || leftovers(scratch.path()));
}

#[test]
fn a_server_that_fails_is_quoted_and_the_others_are_stopped() {
    let [scratch, bin] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let script = bin.path().join("kube-apiserver");
    fs::write(&script, "#!/bin/sh\ncase $0 in *apiserver) echo no such flag; exit 3;; esac\nexec /bin/sleep 600\n")
        .unwrap();
    fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).unwrap();
    ["etcd", "kube-controller-manager"].iter().for_each(|name| symlink(&script, bin.path().join(name)).unwrap());
    let output = up(scratch.path(), &[]).env("PATH", bin.path()).output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && said.contains("exit status: 3") && said.contains("no such flag"), "{said}");
    assert_eq!(leftovers(scratch.path()), Vec::<PathBuf>::new());
}

#[test]
fn without_any_source_for_the_servers_it_says_what_to_install() {
    let scratch = tempfile::tempdir().unwrap();
    // Downloads go to a proxy on loopback that hangs up on them.
    let proxy = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let mut command = up(scratch.path(), &[]);
    command.env_clear().env("HOME", scratch.path()).env("ALL_PROXY", format!("http://{}", proxy.local_addr().unwrap()));
    let was_asked = std::thread::spawn(move || proxy.accept().is_ok());
    let output = command.output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && said.contains("on PATH") && said.contains("cannot fetch"), "{said}");
    assert!(was_asked.join().unwrap());
}
