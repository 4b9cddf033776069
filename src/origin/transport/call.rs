//! One request on a connection of its own, for what is not a visitor's: the command line and `notify`.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response, header};
use hyper::body::Incoming;

use super::{Connection, Upload, connect};
use crate::config::OriginUrl;
use crate::policy::fields::text_value;

/// The caller sets the time limit.
pub async fn call(server: &OriginUrl, mut request: Request<Bytes>) -> io::Result<Response<Incoming>> {
    let addresses: Vec<_> = tokio::net::lookup_host((&*server.host, server.port)).await?.collect();
    let tls = server.https.then(|| crate::net::client_tls(&[])).transpose()?;
    let Connection { mut sender, .. } = connect::open(
        &addresses,
        tls.map(|config| (Arc::new(config), &*server.host)),
        Duration::ZERO,
        connect::USUAL_HEADER_LINES,
        None,
    )
    .await?;
    request.headers_mut().insert(header::HOST, text_value(server.authority()));
    sender.send_request(request.map(Upload::bytes)).await.map_err(io::Error::other)
}
