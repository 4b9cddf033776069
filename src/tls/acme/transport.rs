//! HTTP to the authority. instant-acme sets no deadline, reads a body of any size, hides `Retry-After` on errors,
//! and panics on a huge one. So every exchange passes through here.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{HeaderMap, Method, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use instant_acme::{BodyWrapper, BytesResponse, HttpClient, Problem};

use super::failure::{self, Cause, Failure, UNSTATED_WAIT};
use super::limits::LONGEST_WAIT;
use crate::clock::{Clock, Time};
use crate::config::tls::Acme;
use crate::net::{BoxError, client_tls};
use crate::origin::transport::with_causes;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
/// A chain of certificates has a few kilobytes.
const MAX_BODY: usize = 128 << 10;

#[derive(Clone)]
pub struct Transport {
    client: Client<HttpsConnector<HttpConnector>, BodyWrapper<Bytes>>,
    clock: Clock,
}

impl Transport {
    pub fn new(acme: &Acme, clock: Clock) -> std::io::Result<Self> {
        let connector =
            HttpsConnectorBuilder::new().with_tls_config(client_tls(&acme.ca)?).https_only().enable_http1();
        let client = Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE_TIMEOUT)
            .build(connector.build());
        Ok(Self { client, clock })
    }

    async fn exchange(self, request: Request<BodyWrapper<Bytes>>) -> Result<BytesResponse, Failure> {
        // Only the directory and nonces are got by other methods, and they are about no name.
        let is_about_name = request.method() == Method::POST;
        let reading = async {
            let (parts, body) = self.client.request(request).await?.into_parts();
            Ok::<_, BoxError>((parts, Limited::new(body, MAX_BODY).collect().await?.to_bytes()))
        };
        let read = tokio::time::timeout(REQUEST_TIMEOUT, reading).await;
        let (mut parts, body) = read.unwrap_or_else(|elapsed| Err(elapsed.into())).map_err(|error| {
            let reason = failure::printable(&with_causes(&*error));
            Failure::other(format!("no answer could be read from the authority: {reason}"))
        })?;
        let wait = retry_after(&parts.headers, self.clock.wall());
        if let Some(failure) = judge(parts.status, wait, &body, is_about_name) {
            return Err(failure);
        }
        parts.headers.remove(header::RETRY_AFTER);
        parts.headers.extend(wait.map(|wait| (header::RETRY_AFTER, wait.as_secs().into())));
        Ok(Response::from_parts(parts, http_body_util::Full::new(body)).into())
    }
}

impl HttpClient for Transport {
    fn request(
        &self,
        request: Request<BodyWrapper<Bytes>>,
    ) -> BoxFuture<'static, Result<BytesResponse, instant_acme::Error>> {
        let exchange = self.clone().exchange(request);
        Box::pin(async { exchange.await.map_err(|failure| instant_acme::Error::Other(failure.into())) })
    }
}

fn retry_after(headers: &HeaderMap, now: Time) -> Option<Duration> {
    let text = headers.get(header::RETRY_AFTER)?.to_str().ok()?.trim();
    let wait = if !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit()) {
        Duration::from_secs(text.parse().unwrap_or(u64::MAX))
    } else {
        Time::from(httpdate::parse_http_date(text).ok()?).since(now)
    };
    Some(wait.min(LONGEST_WAIT))
}

/// The failure in a response, if it is one that instant-acme would not report in full.
fn judge(status: StatusCode, wait: Option<Duration>, body: &[u8], is_about_name: bool) -> Option<Failure> {
    if status.as_u16() < 400 {
        return None;
    }
    let problem = serde_json::from_slice::<Problem>(body).ok().filter(|problem| problem.r#type.is_some());
    let is_limit = status == StatusCode::TOO_MANY_REQUESTS
        || problem.as_ref().is_some_and(|problem| failure::kind(problem) == "rateLimited");
    let cause = match wait {
        _ if is_limit => Cause::Limited { wait: wait.unwrap_or(UNSTATED_WAIT), every_name: !is_about_name },
        Some(wait) if status == StatusCode::SERVICE_UNAVAILABLE => Cause::Limited { wait, every_name: true },
        _ if problem.is_some() && is_about_name => return None,
        _ => Cause::Other,
    };
    let text = match problem {
        Some(problem) => format!("the authority says {}", failure::words(&problem)),
        None if body.is_empty() => format!("the authority answers {status}"),
        None => {
            format!(
                "the authority answers {status}: \"{}\"",
                failure::printable(&String::from_utf8_lossy(body))
            )
        }
    };
    Some(Failure { cause, text })
}
