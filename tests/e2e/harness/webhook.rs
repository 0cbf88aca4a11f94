//! An HTTPS server on loopback that answers JSON with JSON, for admission and interpreter webhooks.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::Arc,
    thread::spawn,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use rustls::{ServerConfig, ServerConnection, StreamOwned, pki_types::PrivatePkcs8KeyDer};
use serde_json::{Value, json};

use super::objects::With;

/// None leaves the request unanswered.
type Answer = dyn Fn(&Value) -> Option<Value> + Send + Sync;

pub struct Webhook {
    pub port: u16,
    certificate: String,
}

impl Webhook {
    pub fn answering(answer: impl Fn(&Value) -> Option<Value> + Send + Sync + 'static) -> Self {
        let own = rcgen::generate_simple_self_signed(["127.0.0.1".into(), "hook.default.svc".into()]).unwrap();
        #[allow(deprecated)]
        let config = ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
        let key = PrivatePkcs8KeyDer::from(own.signing_key.serialize_der()).into();
        let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let config = Arc::new(config.with_single_cert(vec![own.cert.der().clone()], key).unwrap());
        let (listener, answer) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(answer));
        let port = listener.local_addr().unwrap().port();
        spawn(move || {
            for socket in listener.incoming().flatten() {
                let (session, answer) = (ServerConnection::new(config.clone()).unwrap(), answer.clone());
                spawn(move || serve(StreamOwned::new(session, socket), &*answer));
            }
        });
        Self { port, certificate: own.cert.pem() }
    }

    pub fn client_config(&self) -> Value {
        json!({"url": format!("https://127.0.0.1:{}/ask", self.port), "caBundle": BASE64_STANDARD.encode(&self.certificate)})
    }

    pub fn replying(review: &Value, response: Value) -> Value {
        let response = response.with(json!({"uid": review["request"]["uid"]}));
        json!({"apiVersion": review["apiVersion"], "kind": review["kind"], "response": response})
    }

    pub fn patching(review: &Value, patch: Value) -> Value {
        Self::replying(review, json!({"patchType": "JSONPatch", "patch": BASE64_STANDARD.encode(patch.to_string())}))
    }
}

fn serve(stream: StreamOwned<ServerConnection, TcpStream>, answer: &Answer) -> Option<()> {
    let mut stream = BufReader::new(stream);
    loop {
        let head: Vec<_> = stream.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        // As a kubelet, it answers a path with text.
        if let Some(path) = head.first()?.strip_prefix("GET /containerLogs/") {
            let text = answer(&path.into())?.as_str()?.to_owned();
            write!(stream.get_mut(), "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{text}", text.len()).ok()?;
            continue;
        }
        head.first().filter(|line| line.starts_with("POST /ask"))?;
        let length = head.iter().find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok())?;
        let mut body = vec![0; length];
        stream.read_exact(&mut body).ok()?;
        if let Some(reply) = answer(&serde_json::from_slice(&body).ok()?).map(|reply| reply.to_string()) {
            let head = format!("HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: {}", reply.len());
            stream.get_mut().write_all(format!("{head}\r\n\r\n{reply}").as_bytes()).ok()?;
        }
    }
}
