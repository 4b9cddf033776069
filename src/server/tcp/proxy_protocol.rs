//! The PROXY protocol, versions 1 and 2, by which a load balancer names the client before any other byte.

use std::io;
use std::net::IpAddr;

use proxy_header::{Error, ParseConfig, ProxyHeader};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

/// Version 2 may carry extensions, such as a few hundred bytes about a client's certificate.
const MAX_HEADER: usize = 4 << 10;

/// Reads the header and nothing after it. `None` is the balancer's own connection, as for a health check.
pub async fn read_client(stream: &mut TcpStream) -> io::Result<Option<IpAddr>> {
    let (mut buffer, mut taken) = (vec![0; MAX_HEADER], 0);
    while taken < MAX_HEADER {
        let seen = taken + stream.peek(&mut buffer[taken..]).await?;
        let config = ParseConfig { include_tlvs: false, ..ParseConfig::default() };
        let (client, length) = match ProxyHeader::parse(&buffer[..seen], config) {
            Ok((header, length)) => {
                (Some(header.proxied_address().map(|address| address.source.ip())), length)
            }
            Err(Error::BufferTooShort) if seen == taken => return Err(io::ErrorKind::UnexpectedEof.into()),
            Err(Error::BufferTooShort) => (None, seen),
            Err(_) => break,
        };
        stream.read_exact(&mut buffer[taken.min(length)..length]).await?;
        match client {
            Some(client) => return Ok(client.map(|address| address.to_canonical())),
            None => taken = length,
        }
    }
    Err(io::ErrorKind::InvalidData.into())
}
