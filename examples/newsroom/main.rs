//! A small news site with the edge in front of it: `cargo run --example newsroom`.
//!
//! It takes the ports 8080, 8081 and 8443, or any free ones with `-- --any-port`.

mod site;

use std::error::Error;
use std::process::ExitCode;

#[tokio::main]
async fn main() -> ExitCode {
    run().await.map_or_else(
        |error| {
            eprintln!(
                "newsroom: {error}\nTo take any free ports: cargo run --example newsroom -- --any-port"
            );
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

async fn run() -> Result<(), Box<dyn Error>> {
    let any_port = std::env::args().any(|argument| argument == "--any-port");
    let edge = site::start(if any_port { [0; 3] } else { [8080, 8081, 8443] }, "text").await?;
    let (site, admin, secure) = (edge.addresses()[0], edge.admin_address(), edge.tls_addresses()[0]);
    println!(
        r#"The newsroom is at http://{site}/ and, with a self-signed certificate, https://{secure}/
Its pages take 80 ms to make. In another terminal, watch X-Cache and Cache-Status:

  curl -i http://{site}/articles/1                              # MISS
  curl -i http://{site}/articles/1                              # HIT
  curl -i http://{site}/articles/1 -H 'If-None-Match: "1-1"'    # 304
  curl -X POST 'http://{admin}/purge?tag=article-1'
  curl -i http://{site}/articles/1                              # MISS

  curl -i http://{site}/me                                      # private, so never stored
  curl -i http://{site}/articles/2/edit -d headline=Changed     # purges the article and its lists
  curl http://{admin}/stats

Ctrl-C stops it. The access log follows.
"#
    );
    Ok(tokio::signal::ctrl_c().await?)
}
