//! PostgreSQL, MariaDB and PgBouncer on loopback ports. They take seconds to start, so the tests
//! share one of each.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use tempfile::TempDir;

use super::{free_port, wait_for};

/// Of every user but the administrator. A URL has to encode it.
pub const PASSWORD: &str = "sesame/@42";

/// None of the servers runs as root.
const NOBODY: u32 = 65534;

/// Nothing drops a static, so a server ends when the tests do and its input closes.
const UNTIL_INPUT_CLOSES: &str = r#""$@" & read -r _; kill $!; wait; rm -rf "$PWD""#;

pub static POSTGRES: LazyLock<DatabaseServer> = LazyLock::new(DatabaseServer::postgres);
pub static MARIADB: LazyLock<DatabaseServer> = LazyLock::new(DatabaseServer::mariadb);
pub static PGBOUNCER: LazyLock<DatabaseServer> = LazyLock::new(DatabaseServer::pgbouncer);

/// Its folder has `ca.pem`, which has signed a certificate for 127.0.0.1, and `other.pem`.
pub struct DatabaseServer {
    pub port: u16,
    pub folder: PathBuf,
    is_root: bool,
    shell: Option<Child>,
}

impl DatabaseServer {
    fn new() -> Self {
        let folder = TempDir::new().unwrap().keep();
        let is_root = folder.metadata().unwrap().uid() == 0;
        if is_root {
            chown(&folder, Some(NOBODY), Some(NOBODY)).unwrap();
        }
        let server = Self { port: free_port(), folder, is_root, shell: None };
        let new = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256";
        for name in ["ca", "other"] {
            server.run(&format!("{new} -subj /CN={name} -out {name}.pem -keyout {name}.key"));
        }
        server.run(&format!(
            "{new} -subj /CN=server -out server.pem -keyout server.key -CA ca.pem -CAkey ca.key \
             -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1"
        ));
        server
    }

    fn postgres() -> Self {
        let mut server = Self::new();
        server.run("initdb -D data -U admin -E UTF8 --no-locale --no-sync");
        let access = "host all admin all trust\nhost all all all scram-sha-256\n";
        fs::write(server.folder.join("data/pg_hba.conf"), access).unwrap();
        server.serve(&format!(
            "postgres -D data -h 127.0.0.1 -p {} -c unix_socket_directories= -c fsync=off \
             -c timezone=Asia/Tokyo -c ssl=on -c ssl_cert_file=../server.pem -c ssl_key_file=../server.key",
            server.port
        ));
        server.wait_until(|| psql(server.port, "admin", "postgres"));
        server
    }

    /// Its defaults are unkind: Latin-1, a collation that ignores case, and no strict mode.
    fn mariadb() -> Self {
        let mut server = Self::new();
        let (folder, port) = (server.folder.display().to_string(), server.port);
        let own = format!("--no-defaults --datadir={folder}/data --innodb-log-file-size=8M");
        server.run(&format!(
            "mariadb-install-db {own} --skip-test-db --auth-root-authentication-method=normal"
        ));
        server.serve(&format!(
            "mariadbd {own} --bind-address=127.0.0.1 --port={port} --socket={folder}/socket \
             --skip-name-resolve --character-set-server=latin1 --sql-mode= --default-time-zone=+09:00 \
             --innodb-flush-log-at-trx-commit=0 --ssl-cert={folder}/server.pem --ssl-key={folder}/server.key"
        ));
        server.wait_until(|| mariadb(port, "root", "mysql"));
        server
    }

    /// In front of [`POSTGRES`]. Each transaction gets a server process that knows of no other.
    fn pgbouncer() -> Self {
        let mut server = Self::new();
        let settings = format!(
            "[databases]\n* = host=127.0.0.1 port={}\n\
             [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {}\nunix_socket_dir =\n\
             auth_type = scram-sha-256\nauth_file = users\nauth_user = admin\nadmin_users = admin\n\
             pool_mode = transaction\nserver_reset_query_always = 1\n",
            POSTGRES.port, server.port
        );
        fs::write(server.folder.join("settings"), settings).unwrap();
        fs::write(server.folder.join("users"), format!("\"admin\" \"{PASSWORD}\"\n")).unwrap();
        server.serve("pgbouncer settings");
        server.wait_until(|| psql(server.port, "admin", "postgres"));
        server
    }

    fn command(&self, program: &str) -> Command {
        // Debian keeps the servers off the usual path.
        let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
        let mut path = Vec::from_iter(versions.map(|version| version.path().join("bin")));
        path.extend(std::env::split_paths(&std::env::var_os("PATH").unwrap()));
        path.push(Path::new("/usr/sbin").to_owned());
        let mut command = Command::new(program);
        command
            .env_clear()
            .env("PATH", std::env::join_paths(path).unwrap())
            .current_dir(&self.folder);
        if self.is_root {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    fn run(&self, line: &str) {
        let output = self.command("sh").args(["-c", line]).output().unwrap();
        assert!(output.status.success(), "{line} fails; ./test installs it: {output:?}");
    }

    fn serve(&mut self, line: &str) {
        let log = File::create(self.folder.join("log")).unwrap();
        let mut command = self.command("sh");
        command.args(["-c", UNTIL_INPUT_CLOSES, "sh"]).args(line.split_whitespace());
        command.stdin(Stdio::piped()).stdout(log.try_clone().unwrap()).stderr(log);
        self.shell = Some(command.spawn().unwrap());
    }

    fn wait_until(&self, client: impl Fn() -> Command) {
        let answers = || client().arg("SELECT 1").output().unwrap().status.success();
        wait_for(&format!("the server that logs to {}/log", self.folder.display()), answers);
    }
}

/// The server's own client. It takes SQL as one further argument.
pub fn psql(port: u16, user: &str, database: &str) -> Command {
    let mut command = Command::new("psql");
    command.args([
        "-XqAt",
        "-F",
        "|",
        "-P",
        "null=NULL",
        "-h",
        "127.0.0.1",
        "-p",
        &port.to_string(),
    ]);
    command.envs([("PGPASSWORD", PASSWORD), ("PGTZ", "UTC"), ("PGCLIENTENCODING", "UTF8")]);
    command.args(["-U", user, database, "-c"]);
    command
}

/// Likewise. It takes names in double quotes, as the others do.
pub fn mariadb(port: u16, user: &str, database: &str) -> Command {
    let mut command = Command::new("mariadb");
    command.args(["--no-defaults", "-NBr", "-h127.0.0.1", "--default-character-set=utf8mb4"]);
    command.args(["--init-command=SET sql_mode = 'ANSI_QUOTES'", &format!("-P{port}")]);
    command.args((user != "root").then(|| format!("-p{PASSWORD}")));
    command.args(["-u", user, database, "-e"]);
    command
}
