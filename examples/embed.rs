//! The edge inside another program, which purges it with a function call: `cargo run --example embed`.

use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use selvedge::{Config, Edge, Purge};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    // The application, on a port that only the edge needs to know.
    let price = Arc::new(AtomicUsize::new(10));
    let shown = price.clone();
    let page = async move || {
        (
            [("cache-control", "s-maxage=3600"), ("surrogate-key", "prices")],
            format!("It costs {}", shown.load(SeqCst)),
        )
    };
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let origin = listener.local_addr()?;
    tokio::spawn(
        axum::serve(listener, axum::Router::new().route("/", axum::routing::get(page))).into_future(),
    );

    let config = Config::from_toml(&format!(
        r#"
        server.listen = "127.0.0.1:0"
        admin.listen = "127.0.0.1:0"
        log.access = "off"
        site = [{{ origins = "http://{origin}" }}]
        "#
    ))?;
    let edge = Edge::start(config).await?;
    visit(&edge).await?;
    visit(&edge).await?;

    price.store(12, SeqCst);
    let mut purge = Purge::default();
    purge.tags.push("prices".into());
    edge.purge(&purge).await?;
    visit(&edge).await?;

    edge.shutdown().await;
    Ok(())
}

/// Prints `X-Cache` and the page.
async fn visit(edge: &Edge) -> Result<(), Box<dyn Error>> {
    let (mut stream, mut response) = (TcpStream::connect(edge.addresses()[0]).await?, String::new());
    stream.write_all(b"GET / HTTP/1.1\r\nhost: shop.test\r\nconnection: close\r\n\r\n").await?;
    stream.read_to_string(&mut response).await?;
    let cache = response.lines().find_map(|line| line.strip_prefix("x-cache: "));
    println!("{}: {}", cache.unwrap_or_default(), response.lines().last().unwrap_or_default());
    Ok(())
}
