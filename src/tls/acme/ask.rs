//! Asking the operator's application whether a name may have a certificate.

use std::time::Duration;

use bytes::Bytes;
use http::{Request, StatusCode, header};
use http_body_util::{BodyExt, Empty, Limited};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use tokio::sync::{OnceCell, Semaphore};

use crate::config::tls::OnDemand;
use crate::net::{BoxError, client_tls};
use crate::origin::transport::with_causes;

/// Strangers cause these requests, so the application gets only a few at once.
const MAX_AT_ONCE: usize = 16;
/// Including the wait for one of those places.
const TIMEOUT: Duration = Duration::from_secs(10);
/// Shorter than application servers keep a connection, so that a request does not cross with its closing.
const IDLE_TIMEOUT: Duration = Duration::from_secs(1);
/// A body is read only so that its connection can be used again.
const MAX_BODY: usize = 16 << 10;
const BODY_TIMEOUT: Duration = Duration::from_millis(100);

pub struct Asker {
    client: OnceCell<Client<HttpsConnector<HttpConnector>, Empty<Bytes>>>,
    places: Semaphore,
}

pub enum Verdict {
    Approved,
    Refused(StatusCode),
    /// The application is down or broken, which approves nothing.
    Unanswered(String),
}

impl Default for Asker {
    fn default() -> Self {
        Self { client: OnceCell::new(), places: Semaphore::new(MAX_AT_ONCE) }
    }
}

impl Asker {
    /// `name` has only letters, digits, hyphens and dots, so it needs no escaping.
    pub async fn ask(&self, on_demand: &OnDemand, name: &str) -> Verdict {
        match tokio::time::timeout(TIMEOUT, self.status(on_demand.ask.expose(), name)).await {
            Ok(Ok(status)) if status.is_success() => Verdict::Approved,
            Ok(Ok(status)) if status.is_client_error() => Verdict::Refused(status),
            Ok(Ok(status)) => Verdict::Unanswered(format!("it answers {status}")),
            Ok(Err(error)) => Verdict::Unanswered(with_causes(&*error)),
            Err(_) => Verdict::Unanswered(format!("no answer in {}", humantime::format_duration(TIMEOUT))),
        }
    }

    async fn status(&self, url: &str, name: &str) -> Result<StatusCode, BoxError> {
        let _place = self.places.acquire().await?;
        let build = async || {
            let connector = HttpsConnectorBuilder::new().with_tls_config(client_tls(&[])?).https_or_http();
            let mut builder = Client::builder(TokioExecutor::new());
            builder.pool_timer(TokioTimer::new()).pool_idle_timeout(IDLE_TIMEOUT);
            Ok::<_, BoxError>(builder.build(connector.enable_http1().build()))
        };
        let client = self.client.get_or_try_init(build).await?;
        let separator = if url.contains('?') { '&' } else { '?' };
        let request =
            Request::get(format!("{url}{separator}domain={name}")).header(header::USER_AGENT, "selvedge");
        let (head, body) = client.request(request.body(Empty::new())?).await?.into_parts();
        tokio::time::timeout(BODY_TIMEOUT, Limited::new(body, MAX_BODY).collect()).await.ok();
        Ok(head.status)
    }
}
