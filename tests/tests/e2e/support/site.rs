//! An installation with one feed, `homes`, driven through the `feedflip` binary.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, mpsc};

use feedflip_aws::{Bucket, Table};
use feedflip_local::{Folder, Sqlite};
use feedflip_store::ports::{Blobs, State, Write};
use serde_json::Value;
use tempfile::TempDir;

use super::emulator::aim_at;
use super::{
    Emulator, HANG, Reply, STACK, Server, assert_like, binary, jsonl, python, repository, signal,
    wait_for,
};

pub struct Site {
    pub folder: TempDir,
    /// Serves the feed.
    pub source: Server,
    pub emulator: Option<Emulator>,
    stderr: RefCell<String>,
    secret: RefCell<Option<String>>,
}

impl Site {
    pub fn embedded() -> Self {
        Self {
            folder: TempDir::new().unwrap(),
            source: Server::start(),
            emulator: None,
            stderr: RefCell::default(),
            secret: RefCell::default(),
        }
    }

    pub fn on_aws(parameters: &[(&str, &str)]) -> Self {
        Self::on(Emulator::with_stack(parameters))
    }

    pub fn on(emulator: Emulator) -> Self {
        Self { emulator: Some(emulator), ..Self::embedded() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    /// Copies a program into the folder. Were this process to write it, a child that another test is
    /// starting could still have it open, and running it would fail with "Text file busy".
    pub fn install(&self, program: &Path, name: &str) {
        let mut install = Command::new("install");
        assert!(install.arg(program).arg(self.path(name)).status().unwrap().success());
    }

    /// Reads the feed from `source`, with `more` keys and tables.
    pub fn configure(&self, more: &str) {
        self.configure_source(&format!("{}/feed", self.source.url), more);
    }

    pub fn configure_source(&self, source: &str, more: &str) {
        self.configure_whole(&format!("[feeds.homes]\nsource = '{source}'\nid = 'id'\n{more}\n"));
    }

    pub fn configure_whole(&self, text: &str) {
        self.write("feedflip.toml", text);
        if self.emulator.is_some() {
            self.ok("config push");
        }
    }

    /// Puts `value` where this back end keeps secrets, and returns how a configuration names it.
    pub fn secret(&self, value: &str) -> String {
        let Some(emulator) = &self.emulator else {
            self.secret.replace(Some(value.to_owned()));
            return "${SECRET}".to_owned();
        };
        let name = format!("/feedflip/{STACK}/secret");
        emulator.set_parameter(&name, value);
        format!("${{ssm:{name}}}")
    }

    pub fn feed(&self, records: &[Value]) {
        self.source.always(Reply::ok(jsonl(records)));
    }

    /// Where files are dropped: a folder, or a prefix in the stack's bucket.
    pub fn incoming(&self) -> String {
        self.location("incoming")
    }

    /// Where file destinations may be written.
    pub fn exports(&self) -> String {
        self.location("exports")
    }

    /// Where photos may be stored.
    pub fn media(&self) -> String {
        self.location("media")
    }

    fn location(&self, folder: &str) -> String {
        match &self.emulator {
            Some(emulator) => format!("s3://{}/{folder}", emulator.resources().bucket),
            None => folder.to_owned(),
        }
    }

    pub fn drop_file(&self, name: &str, content: impl Into<Vec<u8>>) {
        let key = format!("incoming/{name}");
        let Some(emulator) = &self.emulator else {
            fs::create_dir_all(self.path("incoming")).unwrap();
            return self.write(&key, content.into());
        };
        emulator.upload(&emulator.resources().bucket, &key, content.into());
    }

    pub fn read_export(&self, name: &str) -> String {
        let key = format!("exports/{name}");
        match self.emulator {
            Some(_) => self.read(&key),
            None => fs::read_to_string(self.path(&key)).unwrap(),
        }
    }

    /// The paths that the source is asked for while `action` runs.
    pub fn asked(&self, action: impl FnOnce()) -> Vec<String> {
        let before = self.source.requests().len();
        action();
        self.source.requests().into_iter().skip(before).map(|request| request.path).collect()
    }

    /// `line` is split at spaces.
    pub fn command(&self, line: &str) -> Command {
        let mut command = self.program(binary("feedflip"));
        command.args(line.split(' ')).args(self.emulator.iter().flat_map(|_| ["--stack", STACK]));
        command.envs(self.secret.borrow().iter().map(|value| ("SECRET", value)));
        command
    }

    /// Runs in the site's folder, and can reach no AWS but the site's.
    pub fn program(&self, path: PathBuf) -> Command {
        let mut command = Command::new(path);
        let url = self.emulator.as_ref().map_or("http://127.0.0.1:9", |emulator| &emulator.url);
        aim_at(url, &mut command).current_dir(&self.folder).stdin(Stdio::null());
        command
    }

    pub fn openssl(&self, arguments: &str) -> Command {
        let mut command = Command::new("openssl");
        command.args(arguments.split(' ')).current_dir(&self.folder);
        command
    }

    /// Writes `NAME.pem` and `NAME.key` for 127.0.0.1, and returns the certificate of their authority, `ca.pem`.
    pub fn make_certificates(&self, names: &[&str]) -> String {
        let new = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256";
        let signed = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1";
        self.run(0, &mut self.openssl(&format!("{new} -subj /CN=ca -out ca.pem -keyout ca.key")));
        for name in names {
            let files = format!("-out {name}.pem -keyout {name}.key");
            self.run(0, &mut self.openssl(&format!("{new} {signed} -subj /CN={name} {files}")));
        }
        fs::read_to_string(self.path("ca.pem")).unwrap()
    }

    pub fn start(&self, line: &str) -> Background {
        Background(self.command(line).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap())
    }

    /// Runs a command, checks its exit status, and returns its output.
    #[track_caller]
    pub fn run(&self, status: i32, command: &mut Command) -> String {
        let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let ((finished, watchdog), id) = (mpsc::channel::<()>(), child.id());
        std::thread::spawn(move || {
            if watchdog.recv_timeout(HANG) == Err(mpsc::RecvTimeoutError::Timeout) {
                signal(id, "KILL");
            }
        });
        let output = child.wait_with_output().unwrap();
        drop(finished);
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(
            output.status.code(),
            Some(status),
            "{:?}\n{stdout}{stderr}",
            command.get_args()
        );
        self.stderr.replace(stderr);
        stdout
    }

    #[track_caller]
    pub fn ok(&self, line: &str) -> String {
        self.run(0, &mut self.command(line))
    }

    /// Runs a command that has to fail, and returns all that it printed.
    #[track_caller]
    pub fn fails(&self, status: i32, line: &str) -> String {
        self.run(status, &mut self.command(line)) + &self.stderr.borrow()
    }

    /// The JSON Lines that a command prints, as a list.
    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        self.ok(&format!("{line} --json"))
            .lines()
            .map(|line| serde_json::from_str::<Value>(line).unwrap())
            .collect()
    }

    pub fn status(&self) -> Value {
        self.json("status homes")[0].take()
    }

    /// Syncs, checks the outcome, its exit status and the given counts, and returns the report.
    #[track_caller]
    pub fn sync(&self, outcome: &str, counts: Value) -> Value {
        self.sync_with("", outcome, counts)
    }

    #[track_caller]
    pub fn sync_with(&self, flags: &str, outcome: &str, counts: Value) -> Value {
        let status = match outcome {
            "failed" => 1,
            "held" => 3,
            "skipped" => 4,
            _ => 0,
        };
        let output =
            self.run(status, &mut self.command(format!("sync homes --json {flags}").trim_end()));
        let report: Value = serde_json::from_str(&output).unwrap();
        assert_like(&report, serde_json::json!({"outcome": outcome, "counts": counts}));
        let count = |name: &str| report["counts"][name].as_u64().unwrap();
        let parts = ["inserted", "updated", "unchanged", "rejected", "duplicates", "filtered"];
        assert_eq!(count("seen"), parts.map(count).iter().sum::<u64>(), "{report}");
        report
    }

    /// `records` have to be in order of id.
    #[track_caller]
    pub fn assert_published(&self, records: &[Value]) {
        let (actual, expected) = (self.ok("export homes"), jsonl(records));
        let difference = actual.lines().zip(expected.lines()).find(|(a, b)| a != b);
        assert_eq!((difference, actual.lines().count()), (None, records.len()));
    }

    /// Checks `export` against the first release's reader of the stored files, which a site may have
    /// copied.
    #[track_caller]
    pub fn assert_read_as_format_1(&self, feed: &str) {
        let root = match &self.emulator {
            Some(emulator) => format!("s3://{}", emulator.resources().bucket),
            None => ".feedflip".to_owned(),
        };
        let mut reader = self.program(python());
        reader.arg(repository().join("examples/website/read_version.py")).args([&root, feed]);
        let lines = |text: String| BTreeSet::from_iter(text.lines().map(str::to_owned));
        assert_eq!(lines(self.run(0, &mut reader)), lines(self.ok(&format!("export {feed}"))));
    }

    /// A stack goes on after a command has returned: it writes `current.json`, deletes work files
    /// and handles repeated messages.
    pub fn wait_until_idle(&self) {
        let Some(emulator) = &self.emulator else { return };
        let queues = ["coordinator", "worker", "finalizer", "deliver"];
        wait_for("the stack to rest", || queues.iter().all(|queue| emulator.waiting(queue) == 0));
    }

    /// What the last command logged.
    pub fn stderr(&self) -> String {
        self.stderr.borrow().clone()
    }

    /// What the last command logged or, on a stack, all that the functions have.
    pub fn log(&self) -> String {
        self.emulator.as_ref().map_or_else(|| self.stderr(), Emulator::function_log)
    }

    pub fn keys(&self) -> Vec<String> {
        self.on_blobs(async |blobs| blobs.list("feeds/").await.unwrap())
    }

    pub fn read(&self, key: &str) -> String {
        let bytes = self.on_blobs(async |blobs| blobs.get(key).await.unwrap().unwrap());
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// A feed's or a stream's item, as it is stored.
    pub fn item(&self, key: &str) -> Value {
        let item = self.on_state(false, async |state| state.load(key).await.unwrap().unwrap());
        serde_json::from_str(&item.body).unwrap()
    }

    /// Puts an item back as it was, like a restore from a backup.
    pub fn restore_item(&self, key: &str, item: &Value) {
        self.on_state(true, async |state| {
            let revision = state.load(key).await.unwrap().unwrap().revision;
            assert_eq!(state.swap(key, revision, &item.to_string()).await.unwrap(), Write::Applied);
        });
    }

    fn on_state<T>(&self, writes: bool, work: impl AsyncFnOnce(&dyn State) -> T) -> T {
        if let Some(emulator) = &self.emulator {
            let table = Table::new(&emulator.aws(), &emulator.resources().table);
            return emulator.runtime.block_on(work(&table));
        }
        let open = if writes { Sqlite::open } else { Sqlite::open_to_read };
        let state = open(&self.path(".feedflip")).unwrap();
        tokio::runtime::Runtime::new().unwrap().block_on(work(&state))
    }

    /// Goes to the files under `media/` behind feedflip's back.
    pub fn on_photos<T>(&self, work: impl AsyncFnOnce(Arc<dyn Blobs>) -> T) -> T {
        match self.emulator {
            Some(_) => self.on_blobs(work),
            None => tokio::runtime::Runtime::new()
                .unwrap()
                .block_on(work(Arc::new(Folder::new(self.folder.path())))),
        }
    }

    /// Goes to the stored files behind feedflip's back.
    pub fn on_blobs<T>(&self, work: impl AsyncFnOnce(Arc<dyn Blobs>) -> T) -> T {
        match &self.emulator {
            Some(emulator) => {
                let bucket = Bucket::new(&emulator.aws(), &emulator.resources().bucket);
                emulator.runtime.block_on(work(Arc::new(bucket)))
            }
            None => tokio::runtime::Runtime::new()
                .unwrap()
                .block_on(work(Arc::new(Folder::new(&self.path(".feedflip"))))),
        }
    }
}

/// A command in the background. It is killed when this is dropped.
pub struct Background(pub Child);

impl Background {
    pub fn wait(mut self) -> Option<i32> {
        self.0.wait().unwrap().code()
    }

    pub fn signal(&self, name: &str) {
        signal(self.0.id(), name);
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
