//! The benchmarks' HTTP/3 client, since Debian's h2load has no QUIC. It reaches only loopback.

use std::error::Error;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};
use clap::{Parser, Subcommand, ValueEnum};
use futures_util::future::try_join_all;
use futures_util::{StreamExt, stream};
use quinn::crypto::rustls::QuicClientConfig;
use rustls::crypto::aws_lc_rs::{self, cipher_suite, kx_group};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

type Result<T> = std::result::Result<T, Box<dyn Error>>;
type Requests = h3::client::SendRequest<h3_quinn::OpenStreams, Bytes>;

const STREAMS: usize = 128;

#[derive(Parser)]
struct Options {
    #[arg(long)]
    port: u16,
    /// The server's own certificate
    #[arg(long)]
    cert: PathBuf,
    #[arg(long)]
    connections: usize,
    #[command(subcommand)]
    work: Work,
}

#[derive(Subcommand)]
enum Work {
    /// Each connection goes through the paths, with as many requests in hand. Prints the result as JSON.
    Load {
        #[arg(long)]
        passes: usize,
        /// A folder with the body that each path must give
        #[arg(long)]
        expected: PathBuf,
        #[arg(short = 'H')]
        headers: Vec<String>,
        paths: Vec<String>,
    },
    /// Prints a line once all have arrived, and stays until its input ends.
    Stall {
        how: Stall,
        /// Each request adds a number to it
        prefix: String,
    },
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Stall {
    /// 128 requests whose responses are not read
    Unread,
    /// 128 heads that stop after 50 KB
    Heads,
    /// One request, after which nothing is acknowledged
    Vanish,
    Silent,
}

/// Each has a socket of its own, as in a browser.
async fn connect(options: &Options, window: u32) -> Result<(quinn::Connection, Requests)> {
    let (mut roots, mut provider) = (rustls::RootCertStore::empty(), aws_lc_rs::default_provider());
    roots.add(CertificateDer::from_pem_file(&options.cert)?)?;
    (provider.cipher_suites, provider.kx_groups) =
        (vec![cipher_suite::TLS13_AES_128_GCM_SHA256], vec![kx_group::X25519]);
    let tls =
        rustls::ClientConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions()?;
    let mut tls = tls.with_root_certificates(roots).with_no_client_auth();
    tls.alpn_protocols = vec![b"h3".to_vec()];
    let tls = QuicClientConfig::try_from(tls)?;
    let (mut config, mut transport) =
        (quinn::ClientConfig::new(Arc::new(tls)), quinn::TransportConfig::default());
    transport.stream_receive_window(window.into());
    config.transport_config(transport.into());
    let endpoint = quinn::Endpoint::client((Ipv4Addr::LOCALHOST, 0).into())?;
    let server = SocketAddr::from((Ipv4Addr::LOCALHOST, options.port));
    let quic = endpoint.connect_with(config, server, "127.0.0.1")?.await?;
    let (mut driver, requests) =
        h3::client::builder().send_grease(false).build(h3_quinn::Connection::new(quic.clone())).await?;
    tokio::spawn(async move { driver.wait_idle().await });
    Ok((quic, requests))
}

fn request(port: u16, path: &str, headers: &[String]) -> Result<http::Request<()>> {
    let request = http::Request::get(format!("https://127.0.0.1:{port}{path}"));
    let lines = headers.iter().filter_map(|line| line.split_once(": "));
    Ok(lines.fold(request, |request, (name, value)| request.header(name, value)).body(())?)
}

async fn fetch(requests: &mut Requests, (request, body): &(http::Request<()>, Vec<u8>)) -> Result<Duration> {
    let (began, mut rest) = (Instant::now(), Some(&body[..]));
    let mut stream = requests.send_request(request.clone()).await?;
    stream.finish().await?;
    let status = stream.recv_response().await?.status();
    while let Some(data) = stream.recv_data().await? {
        rest = rest.and_then(|rest| rest.strip_prefix(data.chunk()));
    }
    if status != 200 || rest != Some(&[]) {
        return Err(format!("{} gave {status}, or a wrong body", request.uri()).into());
    }
    Ok(began.elapsed())
}

async fn load(options: &Options, page: &[(http::Request<()>, Vec<u8>)], passes: usize) -> Result<()> {
    let began = Instant::now();
    let connection = async || {
        let ((quic, requests), next) = (connect(options, 6 << 20).await?, AtomicUsize::new(0));
        let stream = async || {
            let (mut requests, mut times) = (requests.clone(), vec![]);
            while let Some(number) =
                Some(next.fetch_add(1, Relaxed)).filter(|number| *number < passes * page.len())
            {
                times.push(fetch(&mut requests, &page[number % page.len()]).await?);
            }
            Result::Ok(times)
        };
        let times = try_join_all(page.iter().map(|_| stream())).await?.concat();
        quic.close(0x100_u32.into(), b"");
        Result::Ok(times)
    };
    let mut all: stream::FuturesUnordered<_> = (0..options.connections).map(|_| connection()).collect();
    let mut times = vec![];
    while let Some(more) = all.next().await {
        times.extend(more?);
    }
    times.sort();
    let (seconds, p99_ms) =
        (began.elapsed().as_secs_f64(), times[times.len() * 99 / 100].as_secs_f64() * 1e3);
    println!("{}", serde_json::json!({ "requests": times.len(), "seconds": seconds, "p99_ms": p99_ms }));
    // The closes have yet to be sent.
    tokio::time::sleep(Duration::from_millis(10)).await;
    Ok(())
}

async fn stall(options: &Options, how: Stall, prefix: &str) -> Result<()> {
    let connection = async |number: usize| {
        let (quic, mut requests) =
            connect(options, if how == Stall::Unread { 1000 } else { 6 << 20 }).await?;
        let count = match how {
            Stall::Unread | Stall::Heads => STREAMS,
            Stall::Vanish => 1,
            Stall::Silent => 0,
        };
        // Dropping a stream or the connection would tell the server, so they are forgotten.
        std::mem::forget(requests.clone());
        for index in 0..count {
            if how == Stall::Heads {
                let (mut send, receive) = quic.open_bi().await?;
                send.write_all(&[&[1, 0x80, 0, 0xea, 0x60][..], &[0; 50_000]].concat()).await.ok();
                std::mem::forget((send, receive));
            } else {
                let path = format!("{prefix}{:010}", number * STREAMS + index);
                let mut stream = requests.send_request(request(options.port, &path, &[])?).await?;
                stream.finish().await?;
                std::mem::forget(stream);
            }
        }
        Result::Ok(())
    };
    // Being refused, dropped or left unread is the server's right.
    let arrivals = stream::iter(0..options.connections)
        .map(|number| tokio::time::timeout(Duration::from_secs(2), connection(number)));
    let arrived = arrivals
        .buffer_unordered(50)
        .filter(|ended| std::future::ready(matches!(ended, Ok(Ok(())))))
        .count()
        .await;
    tokio::time::sleep(Duration::from_millis(10)).await;
    println!("{arrived}");
    let until_input_ends = || std::io::stdin().lines().count();
    if how == Stall::Vanish {
        // This blocks the one thread, which would acknowledge.
        until_input_ends();
    } else {
        tokio::task::spawn_blocking(until_input_ends).await?;
    }
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let options = Options::parse();
    match &options.work {
        Work::Load { passes, expected, headers, paths } => {
            let with_body = |path: &String| {
                Ok((request(options.port, path, headers)?, std::fs::read(expected.join(&path[1..]))?))
            };
            load(&options, &paths.iter().map(with_body).collect::<Result<Vec<_>>>()?, *passes).await
        }
        Work::Stall { how, prefix } => stall(&options, *how, prefix).await,
    }
}
