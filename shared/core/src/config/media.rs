//! A feed's `media` table: which photos are mirrored, where they go, and in which sizes.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::Url;

use super::load::Mistake;
use super::shaping::check_published_path;
use super::values::{OneOrMore, one_or_more};
use super::{
    Basic, FeedConfig, Http, IdPaths, Name, OAuth2, Path, Period, Rate, SourceKind, WithSecrets,
};
use crate::time::MINUTE;

const MAX_SIZES: usize = 8;
const MAX_SIDE: u32 = 8192;
const MAX_CONCURRENCY: usize = 32;

/// A download must end within the time that a Lambda function reserves for handing over.
const MAX_TIMEOUT: Period = Period(Duration::from_secs(80));

/// The fields that a published photo has beside its sizes.
pub const ORIGINAL: &str = "original";
pub const SIDES: [&str; 2] = ["width", "height"];

/// Photos that are fetched, resized, and published under addresses of the site's own.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Media {
    /// A list in the published object: of addresses, or of objects.
    pub path: Path,
    /// For objects: the field with the address, or with the name of a member of the source's zip.
    pub url: Option<Path>,
    /// For objects: what tells an object's photos apart, where their addresses change.
    pub id: Option<IdPaths>,
    /// The only hosts that are asked, such as `images.example.com` or `*.example.com`.
    #[serde(default, deserialize_with = "one_or_more")]
    #[schemars(with = "OneOrMore")]
    pub hosts: Vec<Host>,
    /// The folder for the files, or `s3://BUCKET/PREFIX`.
    pub to: String,
    /// The address under which the site serves that folder.
    pub base_url: String,
    /// By name, the box that each size fits into, such as `640x480`.
    #[serde(default)]
    pub sizes: IndexMap<Name, Dimensions>,
    #[serde(default)]
    pub format: PhotoFormat,
    /// Also keep the file as it came. Unless given, only if there are no `sizes`.
    pub original: Option<bool>,
    /// How long destinations wait for a version's photos.
    #[serde(default = "default_wait")]
    pub wait: Period,
    /// Ask again after this time whether a photo has changed.
    pub recheck: Option<Period>,
    /// How many requests the hosts allow together, such as `2/s`.
    #[serde(default, deserialize_with = "one_or_more")]
    #[schemars(with = "OneOrMore")]
    pub rate: Vec<Rate>,
    /// Downloads at once, 32 at most.
    #[serde(default = "default_concurrency")]
    pub concurrency: usize,
    /// For a whole download, `80s` at most.
    #[serde(default = "default_timeout")]
    pub timeout: Period,
    /// Added to each request.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<String, WithSecrets>,
    /// Added to the address.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub query: BTreeMap<String, WithSecrets>,
    pub basic: Option<Basic>,
    pub oauth2: Option<OAuth2>,
    /// A certificate and its key in PEM: the text, or the name of a file with it.
    pub client_certificate: Option<WithSecrets>,
    /// A further authority to trust, likewise.
    pub ca_certificate: Option<WithSecrets>,
}

fn default_wait() -> Period {
    Period(MINUTE)
}

fn default_concurrency() -> usize {
    8
}

fn default_timeout() -> Period {
    Period(Duration::from_secs(30))
}

impl Media {
    pub fn keeps_original(&self) -> bool {
        self.original.unwrap_or(self.sizes.is_empty())
    }

    /// The connection settings, as the `Http` struct that sources use.
    pub fn http(&self) -> Http {
        Http {
            headers: self.headers.clone(),
            query: self.query.clone(),
            timeout: self.timeout,
            basic: self.basic.clone(),
            oauth2: self.oauth2.clone(),
            client_certificate: self.client_certificate.clone(),
            ca_certificate: self.ca_certificate.clone(),
            ..Http::default()
        }
    }
}

/// The format of resized photos.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PhotoFormat {
    #[default]
    Webp,
    #[serde(alias = "jpg")]
    Jpeg,
}

impl PhotoFormat {
    pub fn extension(self) -> &'static str {
        match self {
            Self::Webp => "webp",
            Self::Jpeg => "jpg",
        }
    }
}

/// A width and a height in pixels, such as `640x480`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct Dimensions {
    pub width: u32,
    pub height: u32,
}

impl Dimensions {
    /// The largest size with this shape that fits into `bounds`. It never grows.
    pub fn fitted_into(self, bounds: Self) -> Self {
        let share = |bound: u32, side: u32| f64::from(bound) / f64::from(side);
        let scale = share(bounds.width, self.width).min(share(bounds.height, self.height)).min(1.0);
        let scaled = |side: u32| ((f64::from(side) * scale).round() as u32).max(1);
        Self { width: scaled(self.width), height: scaled(self.height) }
    }
}

impl TryFrom<String> for Dimensions {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let side = |side: &str| side.trim().parse().ok().filter(|pixels| *pixels > 0);
        let sides = text.split_once(['x', 'X', '×']);
        sides
            .and_then(|(width, height)| Some(Self { width: side(width)?, height: side(height)? }))
            .ok_or_else(|| {
                format!("{text:?} is no size: write a width and a height, like \"640x480\"")
            })
    }
}

impl From<Dimensions> for String {
    fn from(size: Dimensions) -> Self {
        size.to_string()
    }
}

impl fmt::Display for Dimensions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}", self.width, self.height)
    }
}

/// A host that photos may come from. `*.example.com` stands for all hosts below that name.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct Host {
    name: url::Host,
    is_wildcard: bool,
    /// Without one, only the scheme's own port is allowed.
    port: Option<u16>,
}

impl Host {
    pub fn allows(&self, url: &Url) -> bool {
        let has_name = match (&self.name, url.host()) {
            (url::Host::Domain(parent), Some(url::Host::Domain(name))) if self.is_wildcard => {
                name.strip_suffix(parent.as_str()).is_some_and(|rest| rest.ends_with('.'))
            }
            (own, name) => name.is_some_and(|name| *own == name),
        };
        let has_port = match self.port {
            Some(port) => url.port_or_known_default() == Some(port),
            None => url.port().is_none(),
        };
        has_name && has_port
    }

    fn parse(text: &str) -> Option<Self> {
        let (name, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
            Some((name, port)) => (name, Some(port.parse().ok()?)),
            None => (text, None),
        };
        let below = name.strip_prefix("*.");
        let name =
            Some(below.unwrap_or(name)).filter(|name| !name.contains(['*', '$', '{', ',']))?;
        let name = url::Host::parse(name).ok()?;
        let is_wildcard = below.is_some();
        (!is_wildcard || matches!(name, url::Host::Domain(_))).then_some(Self {
            name,
            is_wildcard,
            port,
        })
    }
}

impl TryFrom<String> for Host {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Self::parse(&text).ok_or_else(|| {
            format!(
                "{text:?} is no host: write it without https:// or a path, like \
                 \"images.example.com\", \"*.example.com\" or \"example.com:8443\""
            )
        })
    }
}

impl From<Host> for String {
    fn from(Host { name, is_wildcard, port }: Host) -> Self {
        let port = port.map(|port| format!(":{port}")).unwrap_or_default();
        format!("{}{name}{port}", if is_wildcard { "*." } else { "" })
    }
}

pub(super) fn check_media(feed: &FeedConfig) -> Result<(), Mistake> {
    let Some(media) = &feed.media else { return Ok(()) };
    let refuse = |key, problem: &str| Err((key, problem.to_owned()));
    check_path(feed, &media.path).map_err(|problem| ("media.path", problem))?;
    if media.id.is_some() && media.url.is_none() {
        return refuse("media.id", "is for a list of objects, and needs `url`");
    }
    let is_place = matches!(SourceKind::of(&media.to), SourceKind::File | SourceKind::S3);
    if !is_place || media.to.is_empty() || media.to.contains("${") {
        return refuse("media.to", "must be a folder, or s3://BUCKET/PREFIX, without ${…}");
    }
    let is_address =
        media.base_url.starts_with('/') || SourceKind::of(&media.base_url) == SourceKind::Http;
    if !is_address || media.base_url.contains(['$', '?', '#', ' ']) {
        return refuse(
            "media.base_url",
            "must start with https://, http:// or /, and have no query or ${…}",
        );
    }
    check_sizes(media)?;
    if media.recheck.is_some_and(|recheck| recheck.0 < Duration::from_secs(1)) {
        return refuse("media.recheck", "must be at least \"1s\"");
    }
    if media.basic.is_some() && media.oauth2.is_some() {
        return refuse("media.oauth2", "cannot be combined with `basic`: keep one");
    }
    if media.rate.len() > 8 {
        return refuse("media.rate", "may list at most 8 rates");
    }
    if !(1..=MAX_CONCURRENCY).contains(&media.concurrency) {
        return refuse("media.concurrency", &format!("must be from 1 to {MAX_CONCURRENCY}"));
    }
    if media.timeout.0.is_zero() || media.timeout.0 > MAX_TIMEOUT.0 {
        let problem = format!("must be longer than 0 seconds, and at most {MAX_TIMEOUT}");
        return refuse("media.timeout", &problem);
    }
    Ok(())
}

/// Only `media` may write the list: a copy of it could outlive its files.
fn check_path(feed: &FeedConfig, path: &Path) -> Result<(), String> {
    check_published_path(feed, path)?;
    let lingering = feed.linger.iter().flat_map(|linger| linger.set.keys());
    let overlaps = |other: &&Path| {
        let (a, b) = (path.as_str(), other.as_str());
        Path::begins_with(a, b) || Path::begins_with(b, a)
    };
    // An ignored address would never be renewed.
    if let Some(other) = feed.ignore.iter().find(overlaps) {
        return Err(format!(
            "overlaps `{other}` in `ignore`: take it out there. With `media.id`, a new address is \
             no update anyway"
        ));
    }
    match feed.once.iter().chain(&feed.track).chain(lingering).find(overlaps) {
        Some(other) => Err(format!(
            "overlaps `{other}` in `once`, `track` or `linger.set`: take it out there, or do that \
             in a second feed, with `from`"
        )),
        None => Ok(()),
    }
}

fn check_sizes(media: &Media) -> Result<(), Mistake> {
    if media.sizes.is_empty() && !media.keeps_original() {
        return Err(("media.original", "is false, so give `sizes`".to_owned()));
    }
    if media.sizes.len() > MAX_SIZES {
        return Err(("media.sizes", format!("may have at most {MAX_SIZES} sizes")));
    }
    for (name, size) in &media.sizes {
        if name.as_str() == ORIGINAL || SIDES.contains(&name.as_str()) {
            return Err((
                "media.sizes",
                format!("cannot have `{name}`, which is another field of a photo"),
            ));
        }
        if size.width.max(size.height) > MAX_SIDE {
            return Err((
                "media.sizes",
                format!("has {size}, but a side may be at most {MAX_SIDE}"),
            ));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Bundle;

    #[test]
    fn a_host_allows_just_its_own_name_and_port() {
        for (host, allowed, refused) in [
            ("Img.example.com", "https://IMG.example.com:443/a", "https://img.example.com:8443/a"),
            ("img.example.com", "http://img.example.com/a", "http://img.example.com@other.com/a"),
            ("*.example.com", "https://a.b.example.com/", "https://badexample.com/"),
            ("*.example.com", "https://a.example.com/", "https://a.example.com.other.com/"),
            ("*.example.com", "https://a.example.com/", "https://example.com/"),
            ("127.0.0.1:80", "http://127.0.0.1/", "https://127.0.0.1/"),
            ("[::1]:81", "http://[::1]:81/", "http://[::1]/"),
            ("bücher.de", "https://xn--bcher-kva.de/", "https://bucher.de/"),
        ] {
            let host =
                Host::try_from(String::from(Host::try_from(host.to_owned()).unwrap())).unwrap();
            let allows = |url: &str| host.allows(&url.parse().unwrap());
            assert!(allows(allowed) && !allows(refused), "{host:?}");
        }
    }

    #[test]
    fn a_size_keeps_its_shape_and_never_grows() {
        let fit = |size: &str, bounds: &str| {
            let [size, bounds] =
                [size, bounds].map(|text| Dimensions::try_from(text.to_owned()).unwrap());
            size.fitted_into(bounds).to_string()
        };
        assert_eq!(fit("4000x3000", "640x640"), "640x480");
        assert_eq!(fit("3000x4000", "640x480"), "360x480");
        assert_eq!(fit("100x50", "640x480"), "100x50");
        assert_eq!(fit("9000x1", "90x90"), "90x1");
    }

    #[test]
    fn a_mistake_names_its_key_and_the_fix() {
        for (feed, media, problem) in [
            ("", "hosts = 'https://a.com/'", "without https://"),
            ("", "hosts = '*'", "is no host"),
            ("", "sizes.card = '640'", "like \"640x480\""),
            ("", "sizes.width = '1x1'", "another field"),
            ("", "sizes.card = '9000x1'", "at most 8192"),
            ("", "original = false", "give `sizes`"),
            ("", "id = 'key'", "needs `url`"),
            ("track = ['photos']", "", "overlaps `photos`"),
            ("ignore = ['photos.*.url']", "", "With `media.id`"),
            ("fields.fotos = 'a'\nfields.photo = 'a'", "", "the nearest is `photo`"),
        ] {
            let text = format!(
                "[feeds.a]\nsource = 'a'\nid = 'id'\n{feed}\n[feeds.a.media]\npath = 'photos'\n\
                 to = 'm'\nbase_url = '/m'\n{media}"
            );
            let error = Bundle::gather("f.toml", &text, |_| Err(String::new())).unwrap_err();
            assert!(error.0.contains(problem), "{error}");
        }
    }
}
