//! `s3`: the keys that sign requests to a bucket.

use http::HeaderName;

use crate::config::read::table::{Result, Table};
use crate::config::read::values::{self, Secret};

#[derive(Clone, Debug)]
pub struct S3 {
    pub region: String,
    pub access_key: Secret,
    pub secret_key: Secret,
    pub session_token: Option<Secret>,
    /// The fields that the operator's settings put in a request, which the bucket may be sent.
    pub edits: Vec<HeaderName>,
}

impl S3 {
    pub fn read(mut table: Table<'_>) -> Result<Option<Self>> {
        // Each goes into a header.
        let key = |text: &str| {
            let is_word = text.bytes().all(|byte| byte.is_ascii_graphic());
            values::secret(text)
                .and_then(|key| is_word.then_some(key).ok_or("a key is one word of ASCII".into()))
        };
        let region = table.get("region", values::name)?;
        let access_key = table.get("access_key", key)?;
        let secret_key = table.get("secret_key", values::secret)?;
        let session_token = table.get("session_token", key)?;
        table.finish_with(r#"the keys here are region, access_key, secret_key and session_token; the endpoint goes in `origins`, and the bucket in rewrite = "/BUCKET/*""#)?;
        let complete = || {
            Ok(Self {
                region: table.require("region", region, r#""us-east-1""#)?,
                access_key: table.require("access_key", access_key, r#"{ env = "AWS_ACCESS_KEY_ID" }"#)?,
                secret_key: table.require(
                    "secret_key",
                    secret_key,
                    r#"{ env = "AWS_SECRET_ACCESS_KEY" }"#,
                )?,
                session_token,
                edits: vec![],
            })
        };
        table.is_present().then(complete).transpose()
    }
}
