//! `selvedge explain`.

use std::net::IpAddr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::client::Client;
use super::output::{Failure, rows, say, warn};
use crate::config::Config;

/// Say why a URL is cached or not, and what would change that
#[derive(clap::Args)]
#[command(after_help = "Examples:
  selvedge explain https://example.com/about
  selvedge explain /cart -H 'Cookie: session=1'

If no stored copy would answer, the edge asks the origin with a GET, or with the POST of -d on a path
that caches POSTs. If cookies are the cause, or a page would be a hit in spite of them, it asks with
and without each of them. Nothing is stored.")]
pub struct Explain {
    /// A full URL as visitors ask for it, or a path on the first site
    url: String,
    /// A header of the request; may be repeated
    #[arg(short = 'H', long = "header", value_name = "NAME: VALUE")]
    headers: Vec<String>,
    /// The visitor's address, for `allow`, `deny` and conditions [default: the first trusted proxy's, or 127.0.0.1]
    #[arg(long = "client", value_name = "IP")]
    address: Option<IpAddr>,
    /// A login for `basic_auth`
    #[arg(short, long, value_name = "NAME:PASSWORD")]
    user: Option<String>,
    /// The method, for conditions and preflights [default: GET, or POST with -d]
    #[arg(short = 'X', long, value_name = "METHOD")]
    method: Option<String>,
    /// Explain a POST with this body, for `cache_post` and `graphql`. It is JSON unless -H says otherwise
    #[arg(short, long, value_name = "BODY")]
    data: Option<String>,
    #[command(flatten)]
    client: Client,
}

impl Explain {
    pub(super) async fn run(mut self) -> Result<(), Failure> {
        self.headers
            .extend(self.user.map(|login| format!("Authorization: Basic {}", STANDARD.encode(login))));
        let mut question = json!({ "url": self.url, "headers": self.headers });
        if let Some(address) = self.address {
            question["client"] = json!(address);
        }
        if let Some(method) = self.method {
            question["method"] = json!(method);
        }
        if let Some(body) = self.data {
            question["body"] = json!(body);
        }
        let answer = self.client.show("/explain", Some(question), describe).await?;
        if let Some(file) = self.client.file()
            && answer["config_digest"] != Config::digest_of(&file)?
        {
            let note = format!(
                "\nThis answer is by the running edge's settings, not by {}, which differs from them. To try that file, reload the edge with it or start a second edge.",
                file.display()
            );
            if self.client.json { warn(note) } else { say(note) }
        }
        Ok(())
    }
}

fn describe(answer: &Value) -> String {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let list = |value: &Value| value.as_array().into_iter().flatten().map(text).collect::<Vec<_>>();
    let lifetime = Some(&answer["lifetime"]).filter(|lifetime| lifetime.is_object()).map(|lifetime| {
        let part = |name, words| {
            lifetime[name]
                .as_i64()
                .filter(|seconds| *seconds > 0)
                .map(|seconds| format!("; {seconds} s {words}"))
        };
        let parts = [
            ("remaining", "left"),
            ("stale_while_revalidate", "stale while refreshing"),
            ("stale_if_error", "stale on errors"),
        ];
        let rest: String = parts.into_iter().filter_map(|(name, words)| part(name, words)).collect();
        format!("{} s, from {}{rest}", lifetime["seconds"], text(&lifetime["from"]))
    });
    let mut lines = vec![
        (
            "Cause",
            answer["reason"]
                .as_str()
                .map(|token| format!("{} (detail={token})", text(&answer["cause"])))
                .unwrap_or_default(),
        ),
        ("Fix", text(&answer["fix"])),
        ("Site", text(&answer["site"])),
        ("Rule", answer["rule"].as_str().unwrap_or("none, so the site's own settings apply").into()),
        ("Key", list(&answer["key_parts"]).join(" + ")),
        ("Owner", text(&answer["owner"])),
        ("Status", answer["status"].as_u64().map(|status| status.to_string()).unwrap_or_default()),
        (
            "Origin",
            match &answer["origin_status"] {
                status if status.is_null() || *status == answer["status"] => String::new(),
                status => format!("answers {status}"),
            },
        ),
        ("Lifetime", lifetime.unwrap_or_default()),
        ("Tags", list(&answer["tags"]).join(", ")),
        ("In body", list(&answer["found_tags"]).join(", ")),
        ("Links", list(&answer["links"]).join(" ")),
    ];
    lines.extend(answer["fragments"].as_array().into_iter().flatten().map(|fragment| {
        let words = ["url", "cache", "reason"].into_iter().filter_map(|name| fragment[name].as_str());
        ("Fragment", words.collect::<Vec<_>>().join(" "))
    }));
    lines.extend(list(&answer["conditions"]).into_iter().map(|held| ("Held", held)));
    lines.extend(list(&answer["near_misses"]).into_iter().map(|near_miss| ("Nearly", near_miss)));
    lines.extend(list(&answer["steps"]).into_iter().map(|step| ("Step", step)));
    lines.extend(list(&answer["removed"]).into_iter().map(|removed| ("Removed", removed)));
    for copy in answer["variants"].as_array().into_iter().flatten() {
        let varied = Some(list(&copy["vary"]).join(", ")).filter(|names| !names.is_empty());
        let varied = varied.map(|names| format!(", for one value of {names}")).unwrap_or_default();
        lines.push((
            "Variant",
            format!(
                "{}, {} bytes, age {} s, ttl {} s{varied}",
                copy["status"], copy["bytes"], copy["age"], copy["ttl"]
            ),
        ));
    }
    for cookie in answer["cookies"].as_array().into_iter().flatten() {
        lines.push(("Cookie", format!("{}: {}", text(&cookie["name"]), text(&cookie["advice"]))));
    }
    let costly = list(&answer["costly_cookies"]);
    if !costly.is_empty() {
        lines.push(("Costly", format!("These cookies cost the site most hits: {}", costly.join(", "))));
    }
    lines.extend(list(&answer["warnings"]).into_iter().map(|warning| ("Warning", warning)));
    lines.retain(|(_, text)| !text.is_empty());
    format!("{}\n\n{}", text(&answer["summary"]), rows(lines))
}
