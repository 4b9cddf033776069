//! The PROXY protocol, versions 1 and 2, by which a load balancer names the client before any other byte.

use std::io;
use std::net::IpAddr;

use proxy_header::{Error, ParseConfig, ProxyHeader};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

/// Version 2 may carry extensions, such as a few hundred bytes about a client's certificate.
const MAX_HEADER: usize = 4 << 10;

/// What a balancer says of a connection.
pub struct Proxied {
    /// `None` for the balancer's own connection, as for a health check.
    pub client: Option<IpAddr>,
    /// The client used TLS, which the balancer has ended. Only version 2 can say so.
    pub used_tls: bool,
}

/// Reads the header and nothing after it.
pub async fn read(stream: &mut TcpStream) -> io::Result<Proxied> {
    let (mut buffer, mut taken) = (vec![0; MAX_HEADER], 0);
    while taken < MAX_HEADER {
        let seen = taken + stream.peek(&mut buffer[taken..]).await?;
        let config = ParseConfig { include_tlvs: true, ..ParseConfig::default() };
        let (proxied, length) = match ProxyHeader::parse(&buffer[..seen], config) {
            Ok((header, length)) => {
                let client = header.proxied_address().map(|address| address.source.ip().to_canonical());
                let used_tls = header.ssl().is_some_and(|ssl| ssl.client_ssl());
                (Some(Proxied { client, used_tls }), length)
            }
            Err(Error::BufferTooShort) if seen == taken => return Err(io::ErrorKind::UnexpectedEof.into()),
            Err(Error::BufferTooShort) => (None, seen),
            Err(_) => break,
        };
        stream.read_exact(&mut buffer[taken.min(length)..length]).await?;
        match proxied {
            Some(proxied) => return Ok(proxied),
            None => taken = length,
        }
    }
    Err(io::ErrorKind::InvalidData.into())
}
