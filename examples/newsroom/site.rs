//! The newsroom's origin, and the edge's configuration for it.

use std::error::Error;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::extract::{Form, Path, State};
use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Redirect, Response};
use axum::routing::get;
use parking_lot::Mutex;
use selvedge::{Config, Edge, Purge};
use sha2::{Digest, Sha256};
use tokio::sync::watch;

const RENDER_TIME: Duration = Duration::from_millis(80);
const STYLE: &str =
    "body { font: 18px/1.5 Georgia, serif; max-width: 40rem; margin: 2rem auto; padding: 0 1rem }
nav { font-weight: bold; border-bottom: 3px double; padding-bottom: 0.5rem }
footer { margin-top: 3rem; border-top: 1px solid #ccc; color: #555; font: 14px sans-serif }
input { width: 70%; font: inherit }
";
const SCRIPT: &str = "const show = (id, text) => (document.getElementById(id).textContent = text);
fetch('/me').then((response) => response.text()).then((text) => show('me', text));
const socket = new WebSocket(location.origin.replace('http', 'ws') + '/live');
socket.onmessage = (event) => show('live', 'Live: ' + event.data);
";

struct Newsroom {
    articles: Mutex<Vec<Article>>,
    latest: watch::Sender<String>,
    visitors: AtomicUsize,
    edge: OnceLock<Weak<Edge>>,
}

#[derive(Clone)]
struct Article {
    id: usize,
    revision: usize,
    section: &'static str,
    headline: String,
}

#[derive(serde::Deserialize)]
struct Edit {
    headline: String,
}

type Shared = State<Arc<Newsroom>>;

/// Starts the origin, and an edge on the given ports for visitors, the admin API and TLS.
pub async fn start([plain, admin, secure]: [u16; 3], access_log: &str) -> Result<Arc<Edge>, Box<dyn Error>> {
    let stories = [
        ("city", "The new bridge opens"),
        ("city", "The library stays open late"),
        ("science", "A comet returns"),
    ];
    let article = |(id, (section, headline)): (usize, (_, &str))| Article {
        id,
        revision: 1,
        section,
        headline: headline.into(),
    };
    let newsroom = Arc::new(Newsroom {
        articles: Mutex::new((1..).zip(stories).map(article).collect()),
        latest: watch::Sender::new("no edits yet".into()),
        visitors: 0.into(),
        edge: OnceLock::new(),
    });
    let routes = axum::Router::new()
        .route("/", get(async |state| list(state, None).await))
        .route("/sections/{name}", get(async |state, Path(name)| list(state, Some(name)).await))
        .route("/articles/{id}", get(read))
        .route("/articles/{id}/edit", get(edit_form).post(edit))
        .route(&asset_path(STYLE, "css"), get(async || asset(STYLE, "text/css")))
        .route(&asset_path(SCRIPT, "js"), get(async || asset(SCRIPT, "text/javascript")))
        .route("/me", get(private_block))
        .route(
            "/live",
            get(async |State(state): Shared, socket: WebSocketUpgrade| {
                socket.on_upgrade(|socket| ticker(state, socket))
            }),
        )
        .with_state(newsroom.clone());
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let origin = listener.local_addr()?;
    tokio::spawn(axum::serve(listener, routes).into_future());

    let folder = tempfile::tempdir()?;
    let signed = rcgen::generate_simple_self_signed(["localhost".into(), "127.0.0.1".into()])?;
    std::fs::write(folder.path().join("site.pem"), signed.cert.pem() + &signed.signing_key.serialize_pem())?;
    let settings = format!(
        r#"
        server.listen = "127.0.0.1:{plain}"
        admin.listen = "127.0.0.1:{admin}"
        tls.listen = "127.0.0.1:{secure}"
        tls.certs = [{{ cert = "site.pem", key = "site.pem" }}]
        log.access = "{access_log}"

        [[site]]
        name = "newsroom"
        origins = ["http://{origin}"]
        compress = true
        "#
    );
    std::fs::write(folder.path().join("edge.toml"), settings)?;
    let edge = Arc::new(Edge::start(Config::load(folder.path().join("edge.toml"))?).await?);
    newsroom.edge.get_or_init(|| Arc::downgrade(&edge));
    // The edge watches the certificate's file, so the folder stays until the runtime ends.
    tokio::spawn(async move {
        let _folder = folder;
        std::future::pending::<()>().await;
    });
    Ok(edge)
}

async fn list(State(newsroom): Shared, section: Option<String>) -> Response {
    let mut articles = newsroom.articles.lock().clone();
    articles.retain(|article| section.as_ref().is_none_or(|name| name == article.section));
    if articles.is_empty() {
        return StatusCode::NOT_FOUND.into_response();
    }
    let item = |article: &Article| {
        format!(r#"<li><a href="/articles/{}">{}</a>"#, article.id, escape(&article.headline))
    };
    // A list carries the tag of each article that it shows, so purging an article refreshes it too.
    let tags: Vec<_> = articles.iter().map(|article| format!("article-{}", article.id)).collect();
    let content = format!("<ul>{}</ul>", articles.iter().map(item).collect::<String>());
    cached_page(section.as_deref().unwrap_or("Front page"), &content, &format!("lists {}", tags.join(" ")))
        .await
}

async fn read(State(newsroom): Shared, Path(id): Path<usize>) -> Result<Response, StatusCode> {
    let Article { revision, section, headline, .. } = newsroom.article(id)?;
    let content = format!(
        r#"<p>Filed under <a href="/sections/{section}">{section}</a>. <a href="/articles/{id}/edit">Edit</a>"#
    );
    let page = cached_page(&headline, &content, &format!("article-{id}")).await;
    Ok(([("etag", format!("\"{id}-{revision}\""))], page).into_response())
}

async fn edit_form(State(newsroom): Shared, Path(id): Path<usize>) -> Result<Response, StatusCode> {
    let headline = escape(&newsroom.article(id)?.headline);
    let form = format!(
        r#"<form method="post"><input name="headline" value="{headline}" required> <button>Publish</button></form>"#
    );
    Ok(([("cache-control", "no-store")], page("Edit", &form)).into_response())
}

async fn edit(
    State(newsroom): Shared,
    Path(id): Path<usize>,
    Form(edit): Form<Edit>,
) -> Result<Redirect, StatusCode> {
    let old = newsroom.article(id)?;
    newsroom.articles.lock()[id - 1] =
        Article { revision: old.revision + 1, headline: edit.headline.clone(), ..old };
    let mut purge = Purge::default();
    purge.tags.push(format!("article-{id}"));
    let edge = newsroom.edge.get().and_then(Weak::upgrade).ok_or(StatusCode::SERVICE_UNAVAILABLE)?;
    edge.purge(&purge).await.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    newsroom.latest.send_replace(edit.headline);
    Ok(Redirect::to(&format!("/articles/{id}")))
}

/// Loaded by each page's script, so that the pages themselves are the same for everyone.
async fn private_block(State(newsroom): Shared) -> impl IntoResponse {
    let number = newsroom.visitors.fetch_add(1, Relaxed) + 1;
    ([("cache-control", "private, no-store")], format!("This block is yours alone: number {number}.\n"))
}

async fn ticker(newsroom: Arc<Newsroom>, mut socket: WebSocket) {
    let mut latest = newsroom.latest.subscribe();
    latest.mark_changed();
    while latest.changed().await.is_ok() {
        let headline = latest.borrow_and_update().clone();
        if socket.send(Message::text(headline)).await.is_err() {
            return;
        }
    }
}

impl Newsroom {
    fn article(&self, id: usize) -> Result<Article, StatusCode> {
        self.articles.lock().iter().find(|article| article.id == id).cloned().ok_or(StatusCode::NOT_FOUND)
    }
}

/// The edge keeps it for an hour, since an edit purges it; browsers check back each time.
async fn cached_page(title: &str, content: &str, tags: &str) -> Response {
    tokio::time::sleep(RENDER_TIME).await;
    ([("cache-control", "public, max-age=0, s-maxage=3600"), ("surrogate-key", tags)], page(title, content))
        .into_response()
}

fn page(title: &str, content: &str) -> Html<String> {
    let (title, style, script) = (escape(title), asset_path(STYLE, "css"), asset_path(SCRIPT, "js"));
    Html(format!(
        r#"<!doctype html><html lang="en"><meta charset="utf-8"><title>{title}</title><link rel="icon" href="data:,">
<link rel="stylesheet" href="{style}"><script defer src="{script}"></script>
<nav><a href="/">Newsroom</a></nav><h1>{title}</h1>{content}
<footer><p id="me"></p><p id="live"></p></footer>
"#
    ))
}

fn asset(content: &'static str, media_type: &'static str) -> Response {
    ([("cache-control", "public, max-age=31536000, immutable"), ("content-type", media_type)], content)
        .into_response()
}

fn asset_path(content: &str, extension: &str) -> String {
    format!("/assets/{}.{extension}", hex::encode(&Sha256::digest(content)[..4]))
}

fn escape(text: &str) -> String {
    quick_xml::escape::escape(text).into_owned()
}
