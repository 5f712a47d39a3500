//! A feed's `destinations` tables: the portals (HTTP APIs), files and databases that it is delivered
//! to.
//!
//! All kinds share one struct, so `Destination::complete` checks that the keys fit the `kind`.

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::load::{Mistake, ReadFile};
use super::tables::{ChildTable, Columns, IndexColumns, check_tables};
use super::values::{OneOrMore, one_or_more};
use super::{Basic, Expression, Http, OAuth2, Period, Rate, WithSecrets};
use crate::template::{Markup, Template};
use crate::time::HOUR;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

/// The longest `timeout`. A request must end within the time that a Lambda function reserves for
/// handing its work over to the next invocation.
const MAX_TIMEOUT: Period = Period(Duration::from_secs(80));

/// A portal, a file or a database that follows the published versions.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Destination {
    pub kind: DestinationKind,
    /// Only these objects. One that leaves it is removed there.
    #[serde(rename = "where")]
    pub filter: Option<Expression>,
    /// A Jinja template of the file, or of a request's body: its file's name, or its text.
    pub template: Option<TemplateText>,
    /// Alert once a change has waited this long.
    #[serde(default = "default_max_lag")]
    pub max_lag: Period,
    /// A file, or `s3://BUCKET/KEY`.
    pub path: Option<String>,
    /// For a portal, a template of an object's URL, with a fixed host. For a database,
    /// `postgres://…`, `mysql://…` or `sqlite:FILE`.
    pub url: Option<WithSecrets>,
    /// `PUT` unless given.
    pub method: Option<Method>,
    /// An expression over `status` and `body`, for portals that report errors in a 200.
    pub ok_when: Option<Expression>,
    /// How many requests the portal allows, such as `60/min`.
    #[serde(default, deserialize_with = "one_or_more", skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "OneOrMore")]
    pub rate: Vec<Rate>,
    /// Requests at once: 8 unless given, and 32 at most.
    pub concurrency: Option<usize>,
    /// For a whole request, or for reaching a database: `30s` unless given, and `80s` at most.
    pub timeout: Option<Period>,
    /// A certificate and its key in PEM: the text, or the name of a file with it.
    pub client_certificate: Option<WithSecrets>,
    /// A further authority to trust, likewise.
    pub ca_certificate: Option<WithSecrets>,
    /// Added to each request.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<String, WithSecrets>,
    /// Added to the URL.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub query: BTreeMap<String, WithSecrets>,
    pub basic: Option<Basic>,
    pub oauth2: Option<OAuth2>,
    pub delete: Option<Removal>,
    /// The table with a row for each object.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub table: Option<String>,
    /// The column of the object's id: `id` unless given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    /// Without any there is one column, `object`, with the whole object as JSON.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub columns: Columns,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub index: Vec<IndexColumns>,
    /// Further tables by name, each with a row for each item of a list.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub children: BTreeMap<String, ChildTable>,
    /// Sign in to Amazon RDS with IAM, in place of a password.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub iam: bool,
}

fn default_max_lag() -> Period {
    Period(HOUR)
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum DestinationKind {
    Http,
    File,
    Sql,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Method {
    Put,
    Post,
    Patch,
    Delete,
    Get,
}

/// The request that takes an object down.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Removal {
    pub method: Option<Method>,
    pub url: Option<WithSecrets>,
    pub template: Option<TemplateText>,
}

/// A template that is written out, or the name of its file, which loading reads.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct TemplateText {
    written: String,
    #[serde(skip)]
    pub(super) text: String,
}

/// A built-in file format, in which a whole version is written without a template.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ExportFormat {
    Jsonl,
    Json,
    Csv,
}

impl TemplateText {
    fn file(&self) -> Option<&str> {
        Some(self.written.as_str()).filter(|written| !written.contains(['{', '<', '=']))
    }

    fn read(&mut self, read: &mut ReadFile) -> Result<(), String> {
        let text = match self.file() {
            Some(file) => read(file)
                .map_err(|cause| format!("names {file}, which cannot be read: {cause}"))?,
            None => self.written.clone(),
        };
        text.trim_start_matches('\u{feff}').clone_into(&mut self.text);
        Ok(())
    }
}

impl Destination {
    /// The destination's connection settings, as the `Http` struct that sources use.
    pub fn http(&self) -> Http {
        Http {
            headers: self.headers.clone(),
            query: self.query.clone(),
            timeout: Period(self.timeout()),
            basic: self.basic.clone(),
            oauth2: self.oauth2.clone(),
            client_certificate: self.client_certificate.clone(),
            ca_certificate: self.ca_certificate.clone(),
            ..Http::default()
        }
    }

    pub fn timeout(&self) -> Duration {
        self.timeout.map_or(DEFAULT_TIMEOUT, |timeout| timeout.0)
    }

    pub fn key_column(&self) -> &str {
        self.key.as_deref().unwrap_or("id")
    }

    /// The names of a database's table and of its child tables.
    pub fn table_names(&self) -> impl Iterator<Item = &str> {
        self.table.iter().chain(self.children.keys()).map(String::as_str)
    }

    /// The format that the extension of `path` implies, for a file without a template.
    pub fn format(&self) -> Option<ExportFormat> {
        let path = self.path.as_deref()?.to_ascii_lowercase();
        let uncompressed = path.strip_suffix(".gz").or(path.strip_suffix(".zst")).unwrap_or(&path);
        match uncompressed.rsplit_once('.')?.1 {
            "jsonl" | "ndjson" => Some(ExportFormat::Jsonl),
            "json" => Some(ExportFormat::Json),
            "csv" => Some(ExportFormat::Csv),
            _ => None,
        }
    }

    /// The template of a file, or of the request that sends an object.
    pub fn body(&self) -> Result<Option<Template>, String> {
        self.template.as_ref().map(|template| self.compile(template)).transpose()
    }

    pub fn compile(&self, template: &TemplateText) -> Result<Template, String> {
        let markup = self
            .content_type()
            .and_then(Markup::of_content_type)
            .or_else(|| Markup::of_file(self.path.as_deref()?))
            .or_else(|| Markup::of_file(template.file()?))
            .or_else(|| Markup::of_text(&template.text));
        let usual = if self.kind == DestinationKind::Http { Markup::Json } else { Markup::Plain };
        Template::new(&template.text, markup.unwrap_or(usual))
    }

    /// Whether the removal request identifies the object. Otherwise it might remove a whole
    /// collection.
    ///
    /// `id` always identifies it. A field of `object` does only with `PUT`, or when `delete` has
    /// its own URL or template: in a URL that objects are posted to, the field may name a group,
    /// such as their branch.
    pub fn removal_names_object(&self) -> bool {
        let removal = self.delete.clone().unwrap_or_default();
        let url = removal.url.as_ref().or(self.url.as_ref());
        let url = url.map(|url| Template::new(url.as_written(), Markup::Url));
        let body = removal.template.as_ref().map(|template| self.compile(template));
        let templates = url.into_iter().chain(body).flatten();
        let uses = Vec::from_iter(templates.flat_map(|template| template.variables()));
        let is_specific = removal.url.is_some()
            || removal.template.is_some()
            || matches!(self.method, None | Some(Method::Put));
        uses.iter().any(|name| name == "id" || (name == "object" && is_specific))
    }

    pub(super) fn content_type(&self) -> Option<&str> {
        let header =
            self.headers.iter().find(|(name, _)| name.eq_ignore_ascii_case("content-type"));
        header.map(|(_, value)| value.as_written())
    }

    /// Reads the template files, and runs the checks that deserialization cannot express.
    pub(super) fn complete(&mut self, read: &mut ReadFile) -> Result<(), Mistake> {
        self.check_keys()?;
        let removal = self.delete.as_mut().and_then(|removal| removal.template.as_mut());
        for (key, template) in [("template", self.template.as_mut()), ("delete.template", removal)]
        {
            template.map(|template| template.read(read)).transpose().map_err(|why| (key, why))?;
        }
        let removal = self.delete.as_ref().and_then(|removal| removal.template.as_ref());
        for (key, template) in [("template", self.template.as_ref()), ("delete.template", removal)]
        {
            let Some(template) = template else { continue };
            self.check_template(self.compile(template)).map_err(|problem| (key, problem))?;
        }
        match self.kind {
            DestinationKind::Http => self.check_http(),
            DestinationKind::File => self.check_file(),
            DestinationKind::Sql => self.check_database(),
        }
    }

    /// Refuses a key that belongs to another kind of destination.
    fn check_keys(&self) -> Result<(), Mistake> {
        const COMMON: [&str; 3] = ["kind", "where", "max_lag"];
        const TABLES: [&str; 6] = ["table", "key", "columns", "index", "children", "iam"];
        let (kind, fits): (_, fn(&str) -> bool) = match self.kind {
            DestinationKind::Http => ("http", |key| !TABLES.contains(&key)),
            DestinationKind::File => ("file", |key| ["path", "template"].contains(&key)),
            DestinationKind::Sql => ("sql", |key| {
                TABLES.contains(&key) || ["url", "timeout", "ca_certificate"].contains(&key)
            }),
        };
        let keys = toml::Table::try_from(self).unwrap_or_default();
        match keys.keys().find(|key| !COMMON.contains(&key.as_str()) && !fits(key)) {
            Some(key) => Err(("kind", format!("is \"{kind}\", which takes no `{key}`"))),
            None => Ok(()),
        }
    }

    fn check_template(&self, template: Result<Template, String>) -> Result<(), String> {
        let known: &[_] = match self.kind {
            DestinationKind::Http => &["id", "object", "version", "changed_at"],
            DestinationKind::File | DestinationKind::Sql => &["objects", "version"],
        };
        let template = template.map_err(|cause| format!("is no valid template: {cause}"))?;
        match template.variables().into_iter().find(|name| !known.contains(&name.as_str())) {
            Some(name) => Err(format!("uses `{name}`, but sees only {}", known.join(", "))),
            None => Ok(()),
        }
    }

    fn check_http(&self) -> Result<(), Mistake> {
        let refuse = |key, problem: &str| Err((key, problem.to_owned()));
        if self.path.is_some() {
            return refuse("path", "is for `kind = \"file\"`: give `url`");
        }
        if self.url.is_none() {
            return refuse("kind", "is \"http\", which needs `url`");
        }
        let removal = self.delete.as_ref().and_then(|removal| removal.url.as_ref());
        for (key, url) in [("url", self.url.as_ref()), ("delete.url", removal)] {
            let Some(url) = url.map(WithSecrets::as_written) else { continue };
            if !has_fixed_host(url) {
                return refuse(key, "must start with http:// or https://, a fixed host, and a /");
            }
            self.check_template(Template::new(url, Markup::Url)).map_err(|why| (key, why))?;
        }
        if self.basic.is_some() && self.oauth2.is_some() {
            return refuse("oauth2", "cannot be combined with `basic`: keep one");
        }
        if self.rate.len() > 8 {
            return refuse("rate", "may list at most 8 rates");
        }
        if self.concurrency.is_some_and(|at_once| !(1..=32).contains(&at_once)) {
            return refuse("concurrency", "must be from 1 to 32");
        }
        self.check_timeout()
    }

    fn check_timeout(&self) -> Result<(), Mistake> {
        if self.timeout().is_zero() || self.timeout() > MAX_TIMEOUT.0 {
            let problem = format!("must be longer than 0 seconds, and at most {MAX_TIMEOUT}");
            return Err(("timeout", problem));
        }
        Ok(())
    }

    fn check_database(&self) -> Result<(), Mistake> {
        if self.url.is_none() {
            return Err(("kind", "is \"sql\", which needs `url`".to_owned()));
        }
        self.check_timeout()?;
        check_tables(self)
    }

    fn check_file(&self) -> Result<(), Mistake> {
        let refuse = |key, problem: &str| Err((key, problem.to_owned()));
        let Some(path) = &self.path else {
            return refuse("kind", "is \"file\", which needs `path`");
        };
        let is_file = match path.split_once("://") {
            Some((scheme, rest)) => scheme == "s3" && rest.contains('/'),
            None => !path.is_empty(),
        };
        if !is_file || path.ends_with('/') || path.contains("${") {
            return refuse("path", "must be a file name, or s3://BUCKET/KEY, without ${…}");
        }
        if self.template.is_none() && self.format().is_none() {
            return refuse(
                "path",
                "must end in .json, .jsonl or .csv, unless there is a `template`",
            );
        }
        Ok(())
    }
}

/// Whether the URL's host ends before the first template tag. An object's content must not be able
/// to choose where the credentials go.
fn has_fixed_host(url: &str) -> bool {
    let fixed = Template::fixed_start(url);
    let lower = fixed.to_ascii_lowercase();
    let rest = match lower.strip_prefix("${") {
        Some(rest) => rest.split_once('}').map(|(_, rest)| rest),
        None => lower.strip_prefix("https://").or(lower.strip_prefix("http://")),
    };
    rest.is_some_and(|rest| fixed == url || rest.contains(['/', '?']))
}
