//! The status page. It is one document with no data in it, and its policy lets it load nothing and run
//! only its own script.

use std::sync::LazyLock;

use axum::extract::{Request, State};
use axum::response::{Html, IntoResponse, Response};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::{StatusCode, header};
use sha2::{Digest, Sha256};

use crate::admin::access;
use crate::admin::state::Shared;
use crate::policy::headers::fields;

const STYLE: &str = include_str!("page.css");
/// Each comes after those that it imports.
const MODULES: [&str; 17] = [
    include_str!("words.js"),
    include_str!("dom.js"),
    include_str!("address.js"),
    include_str!("api.js"),
    include_str!("aim.js"),
    include_str!("table.js"),
    include_str!("chart.js"),
    include_str!("explanation.js"),
    include_str!("actions.js"),
    include_str!("health.js"),
    include_str!("traffic.js"),
    include_str!("advice.js"),
    include_str!("records.js"),
    include_str!("request.js"),
    include_str!("slow.js"),
    include_str!("tail.js"),
    include_str!("main.js"),
];

/// The modules as one. Each import is a line of its own, and no two modules have a name in common.
static SCRIPT: LazyLock<String> = LazyLock::new(|| {
    let lines = MODULES.into_iter().flat_map(str::lines);
    lines.filter(|line| !line.starts_with("import ")).collect::<Vec<_>>().join("\n")
});
static PAGE: LazyLock<String> =
    LazyLock::new(|| include_str!("page.html").replace("/*STYLE*/", STYLE).replace("/*SCRIPT*/", &SCRIPT));
static POLICY: LazyLock<String> = LazyLock::new(|| {
    let [style, script] = [STYLE, &SCRIPT].map(|text| STANDARD.encode(Sha256::digest(text)));
    format!(
        "default-src 'none'; style-src 'sha256-{style}'; script-src 'sha256-{script}'; connect-src 'self'; \
         img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
         require-trusted-types-for 'script'"
    )
});

/// A browser cannot send a token with a link, so it gets the page as the body of the 401, and the page asks for one.
pub async fn page(State(admin): Shared, request: Request) -> Response {
    let (request, _) = request.into_parts();
    let is_browser =
        fields::list(&request.headers, header::ACCEPT).any(|kind| kind.starts_with(b"text/html"));
    let page = (
        [(header::CONTENT_SECURITY_POLICY, POLICY.as_str()), (header::CACHE_CONTROL, "no-store")],
        Html(PAGE.as_str()),
    );
    match access::on_admin_port(&request, &admin.snapshot.load().config.admin) {
        Ok(_) => page.into_response(),
        Err(error) if error.status == StatusCode::UNAUTHORIZED && is_browser => {
            (error.status, [(header::WWW_AUTHENTICATE, "Bearer")], page).into_response()
        }
        Err(error) => error.into_response(),
    }
}
