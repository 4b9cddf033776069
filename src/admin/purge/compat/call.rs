//! One request to a compat port, as the dialects see it.

use bytes::Bytes;
use http::request::Parts;
use http::{StatusCode, header};

use crate::admin::error::ApiError;
use crate::admin::state::Admin;
use crate::config::Sites;
use crate::policy::Host;
use crate::purge::Purge;

const MAX_SKIPPED: usize = 20;

/// An authorised request, and what a dialect needs to answer it.
pub struct Call<'a> {
    pub admin: &'a Admin,
    pub sites: &'a Sites,
    pub site: &'a str,
    pub source: &'a str,
    pub request: Parts,
    pub body: Bytes,
    /// The cluster's members that have not confirmed its purge.
    pub unconfirmed: std::sync::OnceLock<Vec<String>>,
    pub skipped: std::sync::OnceLock<Vec<String>>,
}

impl Call<'_> {
    /// Applies a purge within the site, and returns its id and how it was understood. Selectors that would be
    /// refused are left out, and noted in `skipped`.
    pub async fn purge(&self, purge: Purge) -> Result<(u64, Purge), ApiError> {
        let mut purge = Purge { site: Some(self.site.into()), ..purge };
        let mut notes = purge.remove_strays(self.sites);
        notes.truncate(MAX_SKIPPED);
        if purge.is_empty() && !notes.is_empty() {
            return Err(ApiError::bad_request(notes.join("; ")));
        }
        let (selection, understood) = purge.resolve(self.sites)?;
        self.skipped.set(notes.clone()).ok();
        let order = crate::invalidate::Order::new(self.source, selection, understood, notes);
        let receipt = self.admin.invalidator.apply(&order).await?;
        self.unconfirmed.set(receipt.unconfirmed).ok();
        Ok((receipt.id, order.understood))
    }

    /// Every line of a header, joined by `separator`.
    pub fn header(&self, name: &str, separator: &str) -> Option<String> {
        let joined =
            crate::policy::headers::fields::joined(&self.request.headers, name, separator.as_bytes())?;
        Some(String::from_utf8_lossy(&joined).trim().to_owned())
    }

    /// `target` on the request's `Host`; or on every host of the site, if it does not name that `Host`.
    pub fn on_host(&self, target: &str) -> String {
        let host = Host::of_request(&self.request.uri, self.request.headers.get(header::HOST), false);
        let served = host.filter(|host| {
            self.sites
                .for_host(host.name())
                .is_some_and(|site| *site.name == *self.site && !site.hosts.is_empty())
        });
        served.map_or_else(|| target.to_owned(), |host| format!("http://{}{target}", host.name()))
    }

    pub fn target(&self) -> &str {
        self.request.uri.path_and_query().map_or("/", |target| target.as_str())
    }

    pub fn no_route(&self) -> ApiError {
        let method = &self.request.method;
        let path = self.request.uri.path();
        ApiError::new(
            StatusCode::NOT_FOUND,
            format!("{method} {path} is not a purge request of this dialect"),
        )
    }
}
