//! An ACME authority that issues nothing, and answers orders as a test tells it to. A real one is in `tests/external`.

use std::net::SocketAddr;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde_json::{Value, json};

use crate::support::*;

pub struct ScriptedAuthority {
    pub server: Origin,
    pub roots: Authority,
}

pub fn problem(code: u16, kind: &str, detail: &str) -> Script {
    answer(code, &json!({ "type": format!("urn:ietf:params:acme:error:{kind}"), "detail": detail }))
}

pub fn answer(code: u16, body: &Value) -> Script {
    status(code).with("replay-nonce: a").chunked().then(body.to_string())
}

/// Whether the edge shows a certificate for `name` that `roots` has signed. It returns once the edge has decided.
pub fn is_served(address: SocketAddr, name: &str, roots: &Authority) -> bool {
    Request::new(address, "/").with(&format!("host: {name}")).over(roots.client()).try_send().is_ok()
}

impl ScriptedAuthority {
    /// `script` gets every request from a new order on, and the authority's own URL.
    pub fn new(script: impl Fn(&Message, &str) -> Script + Send + Sync + 'static) -> Self {
        let roots = Authority::new();
        let server = Origin::with_tls(roots.server("127.0.0.1"), move |request| {
            let url = format!("https://{}", request.header("host"));
            let [nonce, account, order] = ["nonce", "account", "order"].map(|path| format!("{url}/{path}"));
            match request.target() {
                "/dir" => {
                    answer(200, &json!({ "newNonce": nonce, "newAccount": account, "newOrder": order }))
                }
                "/nonce" => status(200).with("replay-nonce: a"),
                "/account" => answer(201, &json!({})).with(&format!("location: {account}/1")),
                _ => script(request, &url),
            }
        });
        Self { server, roots }
    }

    /// Top-level keys for an edge that orders here. `acme` has more keys of that table, each ending in a comma.
    pub fn settings(&self, acme: &str) -> String {
        let (ca, state) = (self.roots.path("ca.pem"), self.roots.path("state"));
        let directory = format!("https://{}/dir", self.server.address);
        format!(
            "tls.listen = '127.0.0.1:0'\ntls.refresh_interval = '10ms'
            tls.acme = {{ {acme} directory = '{directory}', ca = {ca:?}, state_dir = {state:?} }}"
        )
    }

    /// Puts a certificate in the state folder, in the form that every release has written.
    pub fn save_certificate(&self, name: &str) {
        self.roots.issue("saved", name);
        let parts =
            ["saved.key", "saved.pem"].map(|file| std::fs::read_to_string(self.roots.path(file)).unwrap());
        let folder = self.roots.path(&format!("state/127.0.0.1_{}_dir", self.server.address.port()));
        std::fs::create_dir_all(&folder).unwrap();
        std::fs::write(folder.join(format!("{name}.pem")), parts.join("\n")).unwrap();
    }

    /// The name of each order so far.
    pub fn orders(&self) -> Vec<String> {
        let name = |request: &Message| {
            let signed: Value = serde_json::from_str(&request.text()).unwrap();
            let payload = BASE64_URL_SAFE_NO_PAD.decode(signed["payload"].as_str().unwrap()).unwrap();
            serde_json::from_slice::<Value>(&payload).unwrap()["identifiers"][0]["value"]
                .as_str()
                .unwrap()
                .into()
        };
        self.server.seen().iter().filter(|request| request.target() == "/order").map(name).collect()
    }
}
