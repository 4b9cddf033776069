//! The benchmark's floor: one read and one write for each request, and no HTTP parsing.
//!
//! Usage: `floor ADDRESS FILE`. Every read is answered with FILE as the body.

use std::io;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

#[tokio::main(flavor = "current_thread")]
async fn main() -> io::Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [address, file] = &arguments[..] else { return Err(io::Error::other("usage: floor ADDRESS FILE")) };
    let body = std::fs::read(file)?;
    let head = format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n", body.len());
    let response: &'static [u8] = [head.as_bytes(), &body].concat().leak();
    let listener = TcpListener::bind(address).await?;
    loop {
        tokio::spawn(answer(listener.accept().await?.0, response));
    }
}

async fn answer(mut stream: TcpStream, response: &[u8]) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let mut request = [0; 4096];
    while stream.read(&mut request).await? > 0 {
        stream.write_all(response).await?;
    }
    Ok(())
}
