//! Credentials that rotate, certificates that rustls refuses, and TLS to a trace collector.

use std::{
    io::Read,
    net::TcpListener,
    sync::Arc,
    thread::{self, JoinHandle},
};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::{ServerConfig, ServerConnection, StreamOwned, server::WebPkiClientVerifier};
use serde_json::{Value, json};

use crate::harness::{eventually, objects::*, world::World};

struct Authority(CertifiedIssuer<'static, KeyPair>);

fn named(name: &str) -> CertificateParams {
    let mut params = CertificateParams::new(["127.0.0.1".into()]).unwrap();
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

impl Authority {
    fn new(name: &str) -> Self {
        let mut params = named(name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    fn issue(&self, name: &str) -> (rcgen::Certificate, KeyPair) {
        let key = KeyPair::generate().unwrap();
        (named(name).signed_by(&key, &self.0).unwrap(), key)
    }

    /// Writes NAME.crt and NAME.key for a user.
    fn write(&self, world: &World, name: &str, user: &str) -> [String; 2] {
        let (certificate, key) = self.issue(user);
        [
            world.write(&format!("{name}.crt"), &certificate.pem()),
            world.write(&format!("{name}.key"), &key.serialize_pem()),
        ]
    }

    /// The URL of a server that asks for a client's certificate, and the first four bytes that it is then sent.
    fn collector(&self) -> (String, JoinHandle<String>) {
        #[allow(deprecated)]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let (mut roots, (certificate, key)) = (rustls::RootCertStore::empty(), self.issue("collector"));
        roots.add(self.0.der().clone()).unwrap();
        let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build().unwrap();
        let config = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
        let key = key.serialize_der().try_into().unwrap();
        let mut config =
            config.with_client_cert_verifier(clients).with_single_cert(vec![certificate.into()], key).unwrap();
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("https://{}", listener.local_addr().unwrap());
        let serve = move || {
            let (connection, mut start) = (ServerConnection::new(config.into()).unwrap(), [0; 4]);
            let read = StreamOwned::new(connection, listener.accept().unwrap().0).read_exact(&mut start);
            read.map_or_else(|error| error.to_string(), |()| String::from_utf8_lossy(&start).into())
        };
        (url, thread::spawn(serve))
    }
}

#[test]
fn replicas_follow_rotated_credentials_and_send_traces_over_mutual_tls() {
    let (world, authority) = (World::joined(1), Authority::new("users"));
    let (hub, trusted) = (world.hub.within("default"), world.write("users.crt", &authority.0.pem()));
    world.restart_server_with(&hub, &[&format!("--client-ca-file={trusted}")]);
    eventually("the hub's readiness", 200, || hub.call("GET", "/readyz", &Value::Null).0);
    let rotate_to = |user: &str| {
        hub.create(object("ServiceAccount", user));
        let subjects =
            json!([{"kind": "User", "name": user}, {"kind": "ServiceAccount", "namespace": "default", "name": user}]);
        let grant = json!({"roleRef": {"kind": "ClusterRole", "name": "cluster-admin"}, "subjects": subjects});
        hub.create(object("ClusterRoleBinding", user).with(grant));
        authority.write(&world, "client", user);
        world.write("token", &format!("{}\r\n", hub.token_of(user)));
        let ((certificate, key), soon) =
            (authority.issue(user), jiff::Timestamp::now() + jiff::SignedDuration::from_secs(20));
        let status = json!({"clientCertificateData": certificate.pem(), "clientKeyData": key.serialize_pem(), "expirationTimestamp": soon.to_string()});
        world.write("plugin.json", &json!({"kind": "ExecCredential", "status": status}).to_string());
    };
    rotate_to("first");

    let bundle = world.write("bundle.crt", &(Authority::new("other").0.pem() + &authority.0.pem()));
    let [certificate, key] = authority.write(&world, "exporter", "exporter");
    let plugin = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "/bin/cat", "args": ["plugin.json"], "interactiveMode": "Never"});
    let replicas = [
        (
            "files",
            json!({"client-certificate": "client.crt", "client-key": "client.key"}),
            "http/protobuf",
            "OTEL_EXPORTER_OTLP_CERTIFICATE",
        ),
        ("token", json!({"tokenFile": "token"}), "grpc", "SSL_CERT_FILE"),
        ("plugin", json!({"exec": plugin}), "http/json", "SSL_CERT_FILE"),
    ];
    let started = replicas.map(|(name, user, protocol, roots)| {
        let (url, first_bytes) = authority.collector();
        let variables = [
            ("OTEL_EXPORTER_OTLP_ENDPOINT", &*url),
            ("OTEL_EXPORTER_OTLP_PROTOCOL", protocol),
            ("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", &certificate),
            ("OTEL_EXPORTER_OTLP_CLIENT_KEY", &key),
            (roots, &bundle),
        ];
        world.launch_with(
            name,
            &[&format!("--kubeconfig={}", world.kubeconfig(&hub, json!({}), Some(user)))],
            &variables,
        );
        (name, first_bytes)
    });
    started.iter().for_each(|(name, _)| world.expect_ready(name, true));
    world.settle();

    rotate_to("second");
    hub.delete("ClusterRoleBinding/first");
    let space = world.space();
    space.create(policy("p", "ConfigMap", &[]));
    (0..40).for_each(|number| drop(space.create(config_map(&format!("map{number}"), "1"))));
    eventually("the copies", 40, || space.member(1).list("ConfigMap").len());
    let sent = started.map(|(name, first_bytes)| {
        world.expect_ready(name, true);
        eventually("the export of a trace", true, || first_bytes.is_finished());
        first_bytes.join().unwrap()
    });
    assert_eq!(sent, ["POST", "PRI ", "POST"]);
    assert!(world.log("plugin").contains("is not grpc or http/protobuf"));

    let missing = json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "no-such-plugin"}});
    let flag = format!("--kubeconfig={}", world.kubeconfig(&hub, json!({}), Some(missing)));
    world.fail(&["status", &flag], "cannot get credentials from no-such-plugin: No such file");
    a_refused_certificate_comes_with_a_way_round(&world, &authority);
}

fn a_refused_certificate_comes_with_a_way_round(world: &World, authority: &Authority) {
    let ((certificate, key), member) = (authority.issue("old"), &world.members[0]);
    let mut der = certificate.der().to_vec();
    let version = der.windows(5).position(|bytes| bytes == [0xa0, 3, 2, 1, 2]).unwrap() + 4;
    der[version] = 0;
    let user = json!({
        "client-certificate": world.write("v1.crt", &pem::encode(&pem::Pem::new("CERTIFICATE", der))),
        "client-key": world.write("v1.key", &key.serialize_pem()),
    });
    let join = |kubeconfig: String, complaint| {
        world.fail(&["join", "member1", "--cluster-kubeconfig", &kubeconfig], complaint)
    };
    join(world.kubeconfig(member, json!({}), Some(user)), "X.509 v1");

    world.write("users.key", &authority.0.key().serialize_pem());
    world.restart_server_with(member, &["--tls-cert-file=users.crt", "--tls-private-key-file=users.key"]);
    eventually("the member's port", true, || std::net::TcpStream::connect(member.url.replace("https://", "")).is_ok());
    join(world.kubeconfig(member, json!({"certificate-authority": "users.crt"}), None), "CA:FALSE");
}
