//! The file that `init` writes.

use std::net::IpAddr;

use toml::Value;
use url::Url;

use crate::config::OriginUrl;

/// The edge's default ports, each with the one that it is given if the origin has that.
const VISITORS_PORT: (u16, u16) = (8080, 8090);
const ADMIN_PORT: (u16, u16) = (8081, 8091);

pub struct Draft {
    pub origin: OriginUrl,
    pub hosts: Vec<String>,
    pub origin_host: Option<String>,
    pub preset: Option<String>,
    /// Another file includes it, so it may hold only the site.
    pub is_included: bool,
}

impl Draft {
    pub fn text(&self) -> String {
        let mut text =
            "# `selvedge check` names any mistake in this file. docs/configuration.md lists every key.\n\n"
                .to_owned();
        for (table, ports) in [("server", VISITORS_PORT), ("admin", ADMIN_PORT)] {
            let port = self.port(ports);
            if port != ports.0 {
                text += &format!(
                    "[{table}]\n# The origin has the usual port.\nlisten = \"127.0.0.1:{port}\"\n\n"
                );
            }
        }
        text + &self.site()
    }

    pub fn site(&self) -> String {
        let mut lines =
            vec!["[[site]]".into(), format!("origins = {}", Value::from(vec![self.origin.to_string()]))];
        if self.hosts.is_empty() {
            lines.push("# Without this, the site answers for any name.".into());
            lines.push(r#"# hosts = ["example.com"]"#.into());
        } else {
            lines.push(format!("hosts = {}", Value::from(self.hosts.clone())));
        }
        if let Some(name) = &self.origin_host {
            lines.push("\n# The origin does not serve the visitors' name, so it is sent its own.".into());
            lines.push(format!("origin_host = {}", Value::from(name.as_str())));
        }
        if let Some(preset) = &self.preset {
            lines.push("\n# The application's cookies, private paths and lifetimes. `selvedge check --print` shows them.".into());
            lines.push(format!("preset = {}", Value::from(preset.as_str())));
        } else {
            lines.push("\n# Tracking parameters would otherwise cost a fetch for each visitor.".into());
            lines.push(r#"strip_query = ["utm_*", "fbclid", "gclid"]"#.into());
            lines.push("\n# For pages to which the origin gives no lifetime. Unless you purge, an edit may take this long to show.".into());
            lines.push(r#"# default_ttl = "5 min""#.into());
        }
        lines.join("\n") + "\n"
    }

    /// Where the edge will take visitors.
    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port(VISITORS_PORT))
    }

    /// The front page's URL, as a first visitor will ask for it.
    pub fn home(&self) -> Result<Url, url::ParseError> {
        let host = self.hosts.first().map_or_else(|| self.address(), |host| host.replace('*', "www"));
        Url::parse(&format!("http://{host}/"))
    }

    /// Whether the origin has this port of this machine.
    pub fn origin_has_port(&self, port: u16) -> bool {
        let is_own_address = |address: IpAddr| address.is_loopback() || address.is_unspecified();
        let is_here = self.origin.host == "localhost" || self.origin.host.parse().is_ok_and(is_own_address);
        is_here && self.origin.socket.is_none() && self.origin.port == port
    }

    fn port(&self, (usual, other): (u16, u16)) -> u16 {
        if self.origin_has_port(usual) && !self.is_included { other } else { usual }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{Config, Listen};

    #[test]
    fn the_edge_keeps_clear_of_its_origins_port() {
        for (origin, expected) in
            [("localhost:8080", [8090, 8081]), ("127.0.0.1:8081", [8080, 8091]), ("web:8080", [8080, 8081])]
        {
            let origin = OriginUrl::parse(origin).unwrap();
            let draft = Draft { origin, hosts: vec![], origin_host: None, preset: None, is_included: false };
            let config = Config::from_toml(&draft.text()).unwrap();
            let visitors = Listen::tcp(&config.server.listen[0]).unwrap();
            assert_eq!([visitors.port(), config.admin.listen.port()], expected);
            assert_eq!(draft.address(), visitors.to_string());
        }
    }
}
