//! Work that a release was in the middle of goes on. These forms exist only between two messages,
//! where the end-to-end samples cannot stop. `tests/fixtures/README.md` lists the samples.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use feedflip_engine::ports::Reply;
use feedflip_engine::testing::{FEED, Rig, assert_has, homes};
use feedflip_engine::{Message, Outcome, Role, RunOptions, Tuning};
use feedflip_store::ports::StateRecord;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// A feed's name and a run's number.
type Run = (String, u64);

/// All that is stored or queued between two messages.
#[derive(Serialize, Deserialize)]
struct Moment {
    /// Each state record's revision and body.
    records: BTreeMap<String, (u64, String)>,
    files: BTreeMap<String, Vec<u8>>,
    pending: Vec<(Run, BTreeSet<String>)>,
    results: Vec<(Run, BTreeMap<String, String>)>,
    queue: Vec<String>,
}

impl Moment {
    fn of(rig: &Rig) -> Self {
        let contents = rig.memory.contents();
        let records = contents.items.clone().into_iter();
        Self {
            records: records.map(|(name, record)| (name, (record.revision, record.body))).collect(),
            files: contents.files.iter().map(|(key, file)| (key.clone(), file.to_vec())).collect(),
            pending: contents.pending.clone().into_iter().collect(),
            results: contents.results.clone().into_iter().collect(),
            queue: rig.outside().queue.iter().map(Message::encode).collect(),
        }
    }

    /// A new installation with this content, configuration included. Its source is empty.
    async fn open(self) -> Rig {
        let rig = rig("").await;
        rig.outside().queue =
            self.queue.iter().map(|text| Message::decode(text).unwrap()).collect();
        let mut contents = rig.memory.contents();
        let record = |(name, (revision, body))| (name, StateRecord { revision, body });
        contents.items = self.records.into_iter().map(record).collect();
        contents.files = self.files.into_iter().map(|(key, file)| (key, file.into())).collect();
        contents.pending = self.pending.into_iter().collect();
        contents.results = self.results.into_iter().collect();
        drop(contents);
        rig
    }
}

/// Small sizes give a few dozen objects several batches, ranges and shards.
async fn rig(keys: &str) -> Rig {
    let tuning =
        Tuning { batch_records: 8, range_bytes: 512, shard_entries: 8, ..Tuning::default() };
    Rig::tuned(keys, tuning).await
}

/// Records `today` in `target/tmp`, and returns it after what each release has left of `scenario`.
fn with_saved(scenario: &str, today: Vec<Moment>) -> Vec<Moment> {
    let name = format!("{scenario}.json.zst");
    let packed = zstd::encode_all(&*serde_json::to_vec(&today).unwrap(), 0).unwrap();
    fs::write(Path::new(env!("CARGO_TARGET_TMPDIR")).join(&name), packed).unwrap();

    let mut moments = Vec::new();
    for entry in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures")).unwrap() {
        let path = entry.unwrap().path();
        if path.to_str().unwrap().ends_with(&name) {
            let json = zstd::decode_all(fs::File::open(path).unwrap()).unwrap();
            moments.extend(serde_json::from_slice::<Vec<Moment>>(&json).unwrap());
        }
    }
    assert!(!moments.is_empty(), "no fixture ends in {name}");
    moments.extend(today);
    moments
}

/// Of forty homes, four are gone, sixteen now cost 2, and one costs 1.
fn second_day() -> Vec<Value> {
    [&homes(40, 2)[4..20], &homes(40, 1)[20..21], &homes(40, 3)[21..]].concat()
}

/// Only a feed with details hands batches of records to its workers.
const DETAILED: &str = "layout = 'packed'
    http.detail = { url = 'http://source/{{ id }}', into = 'detail' }
    omit = ['detail']
    rules = [{ check = 'price > 1' }]";

fn serve_details(rig: &Rig) {
    rig.outside().details = (0..40).map(|number| (format!("h{number:02}"), json!({}))).collect();
}

#[tokio::test(start_paused = true)]
async fn a_run_goes_on_from_each_step_after_its_scan() {
    let rig = rig(DETAILED).await;
    serve_details(&rig);
    rig.sync(&homes(40, 3)).await;
    rig.run_until(&second_day(), Role::Worker).await;
    let (mut today, mut files) = (Vec::new(), BTreeSet::new());
    while !rig.keys("/work/").is_empty() {
        today.push(Moment::of(&rig));
        files.extend(rig.keys("/work/"));
        assert!(rig.step().await);
    }
    for form in ["config", "batch", "segment", "hits", "seal", "plan", "reduced"] {
        assert_has(&files, &format!("/work/{form}."));
    }

    for moment in with_saved("run", today) {
        let rig = moment.open().await;
        serve_details(&rig);
        rig.drain().await;
        let report = rig.last_run(FEED).await;
        let counts = (report.counts.updated, report.counts.deleted, report.counts.rejected);
        assert_eq!((report.outcome, counts), (Outcome::Published, (16, 4, 1)));
        assert_eq!(rig.published().await, [&homes(40, 2)[4..20], &homes(40, 3)[20..]].concat());
        rig.collect_and_verify().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_collection_goes_on_from_each_checkpoint() {
    let rig = rig("layout = 'packed'\nkeep = { versions = 1, age = '0s' }").await;
    rig.sync(&homes(40, 3)).await;
    rig.sync(&second_day()).await;
    rig.pass_hours(48);
    let tick = Message::tick(rig.now());
    rig.outside().queue.push_back(tick);
    let mut today = Vec::new();
    loop {
        let Some(message) = rig.outside().queue.pop_front() else { break };
        // With no time left, it hands over after each step.
        rig.engine.handle(&message, Some(rig.now())).await.unwrap();
        if !rig.keys("/work/collection.").is_empty() {
            today.push(Moment::of(&rig));
        }
    }
    assert!(today.len() > 1);

    for moment in with_saved("collection", today) {
        let rig = moment.open().await;
        rig.pass_hours(48);
        rig.drain().await;
        assert_eq!(rig.published().await, second_day());
        rig.verify().await;
        assert!(rig.engine.reader.export(FEED, Some(1)).await.is_err());
    }
}

/// The rate leaves no request for the question whether the work is done.
const CONFIRMING: &str = "[feeds.homes.destinations.portal]
    kind = 'http'
    url = 'http://portal/{{ id }}'
    confirm = { url = 'http://portal/task/{{ body.task }}', done_when = 'body.done' }
    rate = '1/6m'";

/// Delivers to a portal that has done its work when it is asked. Returns the requests' addresses.
async fn deliver(rig: &Rig) -> Vec<String> {
    let body = json!({"task": 7, "done": true}).to_string();
    let reply =
        move |_: &_| Ok(Reply { status: 202, body: body.clone().into(), ..Reply::default() });
    rig.outside().portal = Some(Box::new(reply));
    rig.engine.delivery.deliver(FEED, "portal").await.unwrap();
    rig.outside().requests.iter().map(|request| request.url.clone()).collect()
}

#[tokio::test(start_paused = true)]
async fn a_request_that_waits_for_its_confirmation_is_not_sent_again() {
    let rig = rig(CONFIRMING).await;
    rig.feed(&homes(1, 1));
    rig.sync_with(RunOptions { no_deliver: true, ..RunOptions::default() }).await;
    assert_eq!(deliver(&rig).await, ["http://portal/h00"]);

    for moment in with_saved("confirmation", vec![Moment::of(&rig)]) {
        let rig = moment.open().await;
        rig.pass_hours(1);
        assert_eq!(deliver(&rig).await, ["http://portal/task/7"]);
        assert_eq!(rig.engine.destinations.destination(FEED, "portal").await.unwrap().waiting, 0);
    }
}
