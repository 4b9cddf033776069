//! The file that `init` writes. It holds only a site, so it serves as edge.toml or as a file that edge.toml includes.

use std::fmt;

use toml::Value;

use crate::config::OriginUrl;

pub struct Draft {
    pub origin: OriginUrl,
    pub hosts: Vec<String>,
    pub origin_host: Option<String>,
    pub preset: Option<String>,
}

impl fmt::Display for Draft {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            out,
            "# `selvedge check` names any mistake in this file. docs/configuration.md lists every key.\n"
        )?;
        writeln!(out, "[[site]]")?;
        writeln!(out, "origins = {}", Value::from(vec![self.origin.to_string()]))?;
        if self.hosts.is_empty() {
            writeln!(out, "# Without this, the site answers for any name.\n# hosts = [\"example.com\"]")?;
        } else {
            writeln!(out, "hosts = {}", Value::from(self.hosts.clone()))?;
        }
        if let Some(name) = &self.origin_host {
            writeln!(out, "\n# The origin does not serve the visitors' name, so it is sent its own.")?;
            writeln!(out, "origin_host = {}", Value::from(name.as_str()))?;
        }
        if let Some(preset) = &self.preset {
            writeln!(
                out,
                "\n# The application's cookies, private paths and lifetimes. `selvedge check --print` spells them out."
            )?;
            return writeln!(out, "preset = {}", Value::from(preset.as_str()));
        }
        writeln!(out, "\n# Tracking parameters would otherwise cost a fetch for each visitor.")?;
        writeln!(out, "strip_query = [\"utm_*\", \"fbclid\", \"gclid\"]")?;
        writeln!(
            out,
            "\n# How long to keep a page to which the origin gives no lifetime. Unless you purge, an edit may take this long to show."
        )?;
        writeln!(out, "# default_ttl = \"5 min\"")
    }
}
