//! Three nodes in front of one origin: `cargo run --example fleet`.
//!
//! It starts `nats-server`, which must be installed, and takes any free ports.

use std::error::Error;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, ExitCode, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use selvedge::{Config, Edge};
use tokio::signal::unix::{SignalKind, signal};

/// Ends the server when it is dropped.
struct Nats(Child);

impl Drop for Nats {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}

#[tokio::main]
async fn main() -> ExitCode {
    run()
        .await
        .inspect_err(|error| eprintln!("fleet: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

async fn run() -> Result<(), Box<dyn Error>> {
    let (folder, mut terminate) = (tempfile::tempdir()?, signal(SignalKind::terminate())?);
    let (_server, nats) = start_nats(folder.path())?;
    let (origin, secret) = (start_origin().await?, fastrand::u128(..));
    let mut nodes = vec![];
    for node in ["edge-1", "edge-2", "edge-3"] {
        let settings = format!(
            r#"
            server.listen = "127.0.0.1:0"
            admin.listen = "127.0.0.1:0"
            site = [{{ origins = "http://{origin}" }}]

            [cluster]
            node = "{node}"
            nats = "nats://{nats}"
            listen = "127.0.0.1:0"
            secret = "{secret}"
            "#
        );
        nodes.push(Edge::start(Config::from_toml(&settings)?).await?);
    }
    let ([one, two, three], admin) =
        ([0, 1, 2].map(|node| nodes[node].addresses()[0]), nodes[1].admin_address());
    println!(
        "Three nodes are up, with a status page at http://{admin}/
Host is in the key, so give them all the same one, as a load balancer would:

  curl -i -H 'Host: site.test' http://{one}/page    # MISS
  curl -i -H 'Host: site.test' http://{two}/page    # HIT, with no second fetch
  curl -i -H 'Host: site.test' http://{three}/page    # HIT
  curl -X POST 'http://{admin}/purge?tag=pages'    # 200 once all three have confirmed
  curl -i -H 'Host: site.test' http://{three}/page    # MISS
  curl http://{admin}/cluster

Ctrl-C stops them. The access logs follow.
"
    );
    tokio::select! {
        _ = tokio::signal::ctrl_c() => Ok(()),
        _ = terminate.recv() => Ok(()),
    }
}

/// Returns its address too.
fn start_nats(folder: &std::path::Path) -> Result<(Nats, String), Box<dyn Error>> {
    // Debian keeps it outside an ordinary user's PATH.
    let path = std::env::var("PATH").unwrap_or_default() + ":/usr/sbin";
    let mut command = Command::new("nats-server");
    command
        .env("PATH", path)
        .args(["-js", "-a", "127.0.0.1", "-p", "-1", "-sd"])
        .arg(folder)
        .stderr(Stdio::piped());
    let advice = |error| format!("cannot start nats-server: {error}; on Debian, apt-get install nats-server");
    let mut server = Nats(command.spawn().map_err(advice)?);
    let mut log =
        BufReader::new(server.0.stderr.take().ok_or("nats-server has no log")?).lines().map_while(Result::ok);
    let address = log.find_map(|line| Some(line.split_once("client connections on ")?.1.to_owned()));
    std::thread::spawn(|| log.for_each(drop));
    Ok((server, address.ok_or("nats-server ended at once")?))
}

async fn start_origin() -> std::io::Result<std::net::SocketAddr> {
    let fetches = Arc::new(AtomicUsize::new(1));
    let page = async move || {
        let body = format!("This is the origin's fetch number {}.\n", fetches.fetch_add(1, SeqCst));
        ([("cache-control", "s-maxage=3600"), ("surrogate-key", "pages")], body)
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(page)).into_future());
    Ok(address)
}
