//! OpenSSH and vsftpd on loopback, behind a relay that can cut their connections.
//!
//! A server listens on 127.0.0.2, and the relay on the same ports of 127.0.0.1. So FTP's data
//! connections pass through it too.

use std::fs::{self, File};
use std::io::{self, Read};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, SystemTime};

use tempfile::TempDir;

use super::{Background, Site, wait_for};

const SERVER_HOST: &str = "127.0.0.2";
const DATA_PORTS: u16 = 8;
/// A connection that is to be cut carries this much in one direction.
const BYTES_BEFORE_CUT: u64 = 600_000;

pub struct FileServer {
    /// Of the folder that it serves, without a closing slash.
    pub url: String,
    folder: TempDir,
    cuts: Arc<AtomicU32>,
    process: Option<Background>,
}

impl FileServer {
    /// It has an Ed25519 and an ECDSA host key, and takes the key in the file `user`.
    pub fn sftp() -> Self {
        Self::sftp_with("ed25519", "")
    }

    /// Likewise, with another kind of key for the user, and `more` lines of sshd's configuration.
    pub fn sftp_with(user_key: &str, more: &str) -> Self {
        let (mut server, port) = Self::new("sftp", 1);
        for (name, kind) in [("host", "ed25519"), ("host2", "ecdsa"), ("user", user_key)] {
            server.shell(&format!("ssh-keygen -q -N '' -t {kind} -f {name}"));
        }
        let folder = server.folder.path().display();
        let config = format!(
            "ListenAddress {SERVER_HOST}:{port}\nHostKey {folder}/host\nHostKey {folder}/host2\nPidFile none
             AuthorizedKeysFile {folder}/user.pub\nStrictModes no\nPasswordAuthentication no\nSubsystem sftp internal-sftp\n{more}\n"
        );
        server.serve("\"$(command -v sshd)\" -D -e -f server.conf", &config, port);
        server
    }

    /// With TLS it insists on that, and on the data connection resuming it. It takes any password.
    pub fn ftp(has_tls: bool) -> Self {
        Self::ftp_with(has_tls, "")
    }

    /// Likewise, with `more` of vsftpd's settings.
    pub fn ftp_with(has_tls: bool, more: &str) -> Self {
        let (mut server, port) = Self::new(if has_tls { "ftps" } else { "ftp" }, 1 + DATA_PORTS);
        let new = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256";
        server.shell(&format!(
            "{new} -subj /CN=ca -out ca.pem -keyout ca.key && {new} -subj /CN=server -out server.pem -keyout server.key \
             -CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1"
        ));
        let (folder, tls) = (server.folder.path().display(), if has_tls { "YES" } else { "NO" });
        let config = format!(
            "listen=YES listen_address={SERVER_HOST} listen_port={port} pasv_min_port={} pasv_max_port={}
             run_as_launching_user=YES seccomp_sandbox=NO isolate=NO isolate_network=NO anonymous_enable=YES
             anon_root={folder} anon_world_readable_only=NO write_enable=YES anon_upload_enable=YES anon_other_write_enable=YES
             ssl_enable={tls} allow_anon_ssl=YES force_anon_logins_ssl={tls} force_anon_data_ssl={tls}
             rsa_cert_file={folder}/server.pem rsa_private_key_file={folder}/server.key {more}",
            port + 1,
            port + DATA_PORTS
        );
        server.serve(
            "vsftpd server.conf",
            &Vec::from_iter(config.split_whitespace()).join("\n"),
            port,
        );
        server
    }

    fn new(scheme: &str, ports: u16) -> (Self, u16) {
        let (folder, cuts) = (TempDir::new().unwrap(), Arc::new(AtomicU32::new(0)));
        fs::create_dir(folder.path().join("files")).unwrap();
        // Below the ports that the system hands out.
        let listen = |first: u16| {
            (first..first + ports)
                .map(|port| TcpListener::bind(("127.0.0.1", port)))
                .collect::<io::Result<Vec<_>>>()
        };
        let listeners = std::iter::repeat_with(|| listen(fastrand::u16(12_000..30_000)))
            .flatten()
            .next()
            .unwrap();
        let port = listeners[0].local_addr().unwrap().port();
        for listener in listeners {
            let cuts = Arc::clone(&cuts);
            std::thread::spawn(move || {
                listener.incoming().flatten().for_each(|client| drop(relay(client, &cuts)))
            });
        }
        let url = format!("{scheme}://127.0.0.1:{port}{}/files", folder.path().display());
        (Self { url, folder, cuts, process: None }, port)
    }

    fn command(&self, script: &str) -> Command {
        let mut command = Command::new("sh");
        command
            .args(["-c", &format!("PATH=$PATH:/usr/sbin; {script}")])
            .current_dir(&self.folder)
            .stdin(Stdio::null());
        command
    }

    fn shell(&self, script: &str) -> String {
        let output = self.command(script).output().unwrap();
        assert!(output.status.success(), "{script}: {output:?}");
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    }

    fn serve(&mut self, program: &str, config: &str, port: u16) {
        fs::write(self.folder.path().join("server.conf"), config).unwrap();
        let mut process = self.command(&format!("exec {program} >log 2>&1")).spawn().unwrap();
        wait_for("the file server", || {
            assert!(process.try_wait().unwrap().is_none(), "{}", self.shell("cat log"));
            TcpStream::connect((SERVER_HOST, port)).is_ok()
        });
        self.process = Some(Background(process));
    }

    /// The fingerprint of the host key in this file.
    pub fn fingerprint(&self, name: &str) -> String {
        self.shell(&format!("ssh-keygen -l -f {name}.pub | cut -d' ' -f2"))
    }

    /// The `login` that it takes, as a line of TOML.
    pub fn login(&self, site: &Site) -> String {
        let keys = match self.url.split(':').next() {
            Some("sftp") => {
                let (user, key) = (self.shell("id -un"), site.secret(&self.shell("cat user")));
                format!("user = '{user}', key = '{key}', host_key = '{}'", self.fingerprint("host"))
            }
            Some("ftps") => {
                format!("ca_certificate = '{}'", site.secret(&self.shell("cat ca.pem")))
            }
            _ => format!("user = 'ftp', password = '{}'", site.secret("open sesame")),
        };
        format!("login = {{ {keys} }}")
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join("files").join(name)
    }

    /// Puts a file there that was uploaded so many minutes ago.
    pub fn put(&self, name: &str, content: impl AsRef<[u8]>, minutes: u64) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
        File::open(self.path(name))
            .unwrap()
            .set_modified(SystemTime::now() - Duration::from_secs(60 * minutes))
            .unwrap();
    }

    pub fn names(&self) -> String {
        self.shell("ls -A files")
    }

    /// Has so many of the next large transfers cut. Returns how many cuts were still to come.
    pub fn cut(&self, transfers: u32) -> u32 {
        self.cuts.swap(transfers, Ordering::SeqCst)
    }
}

fn relay(client: TcpStream, cuts: &Arc<AtomicU32>) -> io::Result<()> {
    let server = TcpStream::connect((SERVER_HOST, client.local_addr()?.port()))?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    for (mut from, mut to) in [(client.try_clone()?, server.try_clone()?), (server, client)] {
        let cuts = Arc::clone(cuts);
        std::thread::spawn(move || {
            let is_large = io::copy(&mut (&from).take(BYTES_BEFORE_CUT), &mut to)
                .is_ok_and(|copied| copied == BYTES_BEFORE_CUT);
            if is_large
                && cuts
                    .fetch_update(Ordering::SeqCst, Ordering::SeqCst, |left| left.checked_sub(1))
                    .is_ok()
            {
                return from.shutdown(Shutdown::Both).and(to.shutdown(Shutdown::Both));
            }
            let _ = io::copy(&mut from, &mut to);
            to.shutdown(Shutdown::Write)
        });
    }
    Ok(())
}
