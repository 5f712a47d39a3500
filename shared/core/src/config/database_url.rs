//! The `url` of a database, as the servers' own clients and hosting companies spell it.
//!
//! The URL may hold a password, so no message quotes any value in it, and nothing here is `Debug`.

use std::fmt;

use percent_encoding::percent_decode_str;
use url::Url;

const ENCODING_ADVICE: &str =
    "If its password has any of / ? # %, write those as %2F, %3F, %23 and %25";

/// Parameters that frameworks add for their own use.
const IGNORED: [&str; 8] = [
    "applicationname",
    "charset",
    "connectionlimit",
    "connecttimeout",
    "encoding",
    "pgbouncer",
    "pool",
    "serverversion",
];

pub enum DatabaseUrl {
    /// The name of an SQLite file.
    File(String),
    Server(Box<DatabaseServer>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    Postgres,
    MySql,
}

#[derive(Clone)]
pub struct DatabaseServer {
    pub protocol: Protocol,
    /// A host name, an IP address, or the path of a Unix socket.
    pub host: String,
    pub port: u16,
    pub user: String,
    pub password: Option<String>,
    pub database: String,
    pub ssl_mode: Option<SslMode>,
    /// The name of a file with the authorities to trust.
    pub ca_file: Option<String>,
    /// The remaining fields are PostgreSQL's.
    pub schema: Option<String>,
    pub options: Option<String>,
    pub requires_channel_binding: bool,
}

/// In order of strictness.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum SslMode {
    Disable,
    /// Encrypts if the server can.
    Prefer,
    /// Encrypts, but takes any certificate.
    Require,
    /// Also checks who has signed the certificate.
    VerifyCa,
    /// Also checks that it is for this host.
    VerifyFull,
}

impl DatabaseUrl {
    /// An error continues a sentence that starts with "`url`".
    pub fn parse(text: &str) -> Result<Self, String> {
        let (scheme, rest) = text.trim().split_once(':').unwrap_or_default();
        let protocol = match scheme.to_ascii_lowercase().as_str() {
            "sqlite" => return parse_file(rest),
            "postgres" | "postgresql" => Protocol::Postgres,
            "mysql" | "mariadb" => Protocol::MySql,
            _ => return Err("must start with postgres://, mysql:// or sqlite:".to_owned()),
        };
        Ok(Self::Server(Box::new(DatabaseServer::parse(protocol, text.trim())?)))
    }
}

fn parse_file(rest: &str) -> Result<DatabaseUrl, String> {
    let name = rest.strip_prefix("//").unwrap_or(rest);
    if name.is_empty() || name == ":memory:" || name.contains('?') {
        return Err("must name a file, without parameters: sqlite:site.db".to_owned());
    }
    Ok(DatabaseUrl::File(name.to_owned()))
}

impl DatabaseServer {
    fn parse(protocol: Protocol, text: &str) -> Result<Self, String> {
        // libpq allows a user without a host, for a socket that a parameter names.
        let url = Url::parse(text)
            .or_else(|_| Url::parse(&text.replacen("@/", "@localhost/", 1)))
            .map_err(|error| format!("is no URL: {error}. {ENCODING_ADVICE}"))?;
        // Part of a password would otherwise be taken for the host or the database, and be shown.
        let has_stray_at = url.path().contains('@')
            || (url.password().is_none() && url.username().is_empty() && text.contains('@'));
        if has_stray_at || url.fragment().is_some() {
            return Err(format!("has an @ or a # after its host. {ENCODING_ADVICE}"));
        }
        let host = url.host_str().filter(|host| !host.is_empty()).unwrap_or("localhost");
        let usual_port = if protocol == Protocol::Postgres { 5432 } else { 3306 };
        let mut server = Self {
            protocol,
            host: decode(host.trim_matches(['[', ']'])),
            port: url.port().unwrap_or(usual_port),
            user: decode(url.username()),
            password: url.password().map(decode),
            database: decode(url.path().trim_start_matches('/')),
            ssl_mode: None,
            ca_file: None,
            schema: None,
            options: None,
            requires_channel_binding: false,
        };
        for pair in url.query().unwrap_or_default().split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = pair.split_once('=').unwrap_or((pair, "true"));
            server.set(name, decode(value))?;
        }
        if server.user.is_empty() || server.database.is_empty() {
            return Err(
                "needs a user and a database, as in postgres://USER:PASSWORD@HOST/DATABASE"
                    .to_owned(),
            );
        }
        Ok(server)
    }

    fn set(&mut self, name: &str, value: String) -> Result<(), String> {
        let is_on = !["0", "false", "off"].contains(&plain(&value).as_str());
        match (plain(name).as_str(), self.protocol) {
            ("user", _) => self.user = value,
            ("password", _) => self.password = Some(value),
            ("host" | "socket" | "unixsocket", _) => self.host = value,
            ("sslmode", _) => self.require(SslMode::parse(&value)?),
            ("sslrootcert", _) if value == "system" => self.require(SslMode::VerifyFull),
            ("sslrootcert" | "sslca", _) => self.ca_file = Some(value),
            ("ssl", _) if is_on => self.require(SslMode::Require),
            ("ssl", _) => self.require(SslMode::Disable),
            ("sslverifyservercert", _) if is_on => self.require(SslMode::VerifyFull),
            ("sslverifyservercert", _) => {}
            ("schema", Protocol::Postgres) => self.schema = Some(value),
            ("options", Protocol::Postgres) => self.options = Some(value),
            ("channelbinding", Protocol::Postgres) => {
                self.requires_channel_binding = value == "require";
            }
            (name, _) if IGNORED.contains(&name) => {}
            _ => {
                let known =
                    "sslmode, sslrootcert, ssl-mode, ssl-ca, host, socket, schema and options";
                // Its name is not shown, since it may be the rest of a password.
                return Err(format!("has a parameter other than {known}. {ENCODING_ADVICE}"));
            }
        }
        Ok(())
    }

    /// Of several parameters the strictest counts.
    fn require(&mut self, least: SslMode) {
        self.ssl_mode = self.ssl_mode.max(Some(least));
    }

    pub fn is_socket(&self) -> bool {
        self.host.starts_with('/')
    }
}

/// Names the database, without the user and the password.
impl fmt::Display for DatabaseServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the database {} at {}:{}", self.database, self.host, self.port)
    }
}

impl SslMode {
    fn parse(text: &str) -> Result<Self, String> {
        match plain(text).as_str() {
            "disable" | "disabled" => Ok(Self::Disable),
            "allow" | "prefer" | "preferred" => Ok(Self::Prefer),
            "require" | "required" => Ok(Self::Require),
            "verifyca" => Ok(Self::VerifyCa),
            "verifyfull" | "verifyidentity" => Ok(Self::VerifyFull),
            _ => Err(
                "has an unknown sslmode: use disable, prefer, require, verify-ca or verify-full"
                    .to_owned(),
            ),
        }
    }
}

/// Without case, `-` and `_`, in which clients differ.
fn plain(word: &str) -> String {
    word.replace(['-', '_'], "").to_ascii_lowercase()
}

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn server(text: &str) -> DatabaseServer {
        match DatabaseUrl::parse(text).unwrap() {
            DatabaseUrl::Server(server) => *server,
            DatabaseUrl::File(_) => panic!("{text} is taken for a file"),
        }
    }

    #[test]
    fn each_client_s_spelling_is_read() {
        for (query, mode, ca_file) in [
            ("", None, None),
            (
                "sslmode=verify-full&sslrootcert=a%20b+c.pem",
                Some(SslMode::VerifyFull),
                Some("a b+c.pem"),
            ),
            ("sslrootcert=system&sslmode=require", Some(SslMode::VerifyFull), None),
            ("ssl-mode=VERIFY_CA&ssl-ca=ca.pem", Some(SslMode::VerifyCa), Some("ca.pem")),
            ("sslMode=DISABLED&charset=utf8mb4&serverVersion=8", Some(SslMode::Disable), None),
            ("ssl-verify-server-cert&ssl=true", Some(SslMode::VerifyFull), None),
        ] {
            let server = server(&format!("mysql://me@host/site?{query}"));
            assert_eq!((server.ssl_mode, server.ca_file.as_deref()), (mode, ca_file), "{query}");
        }
        let remote = server(" postgresql://m%40e:p@ss%2F@[::1]/my%20site\n");
        assert_eq!(remote.to_string(), "the database my site at ::1:5432");
        assert_eq!((&*remote.user, remote.password.as_deref()), ("m@e", Some("p@ss/")));
        assert!(server("postgres://me@/site?host=/run/postgresql").is_socket());
        for (text, expected) in [("sqlite:a b.db", "a b.db"), ("sqlite:///var/a.db", "/var/a.db")] {
            assert!(
                matches!(DatabaseUrl::parse(text), Ok(DatabaseUrl::File(name)) if name == expected)
            );
        }
    }

    #[test]
    fn a_url_that_cannot_be_read_is_refused_without_its_password() {
        for (text, expected) in [
            ("postgres://me:hunter/2@host/site", "%2F"),
            ("postgres://me:12/hunter@host/site", "%2F"),
            ("postgres://me:12#hunter@host/site", "%23"),
            ("postgres://me:12?hunter@host/site", "%3F"),
            ("postgres://me:hunter@host", "needs a user and a database"),
            ("postgres://me:hunter@host/site?sslmode=hunter", "unknown sslmode"),
            ("mysql://me:a@b?hunter@host/site", "%3F"),
            ("mysql://me@host/site?password=a&hunter", "a parameter other than sslmode"),
            ("hunter://host", "must start with"),
            ("sqlite::memory:", "must name a file"),
        ] {
            let message = DatabaseUrl::parse(text).err().unwrap();
            assert!(message.contains(expected) && !message.contains("hunter"), "{text}: {message}");
        }
    }
}
