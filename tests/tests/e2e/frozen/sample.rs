//! A copy of all that an installation has stored, from which another can be made.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use aws_sdk_dynamodb::types::AttributeValue;
use feedflip_aws::Bucket;
use feedflip_store::ports::Blobs;
use serde_json::Value;
use tempfile::TempDir;
use walkdir::WalkDir;

use crate::support::{Emulator, Site, jsonl, repository};

/// The folder, or the bucket, for delivered files and photos. A stack's own bucket will not do,
/// since its name differs each time.
const OUTPUT: &str = "site";

pub fn fixtures() -> PathBuf {
    repository().join("tests/fixtures")
}

pub fn fixtures_named(ending: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(fixtures()).unwrap().map(|entry| entry.unwrap().path());
    let paths = Vec::from_iter(paths.filter(|path| path.to_str().unwrap().ends_with(ending)));
    assert!(!paths.is_empty(), "no fixture ends in {ending}");
    paths
}

/// What each release has left of this scenario.
pub fn saved(scenario: &str) -> Vec<Sample> {
    let unpack = |archive| {
        let unpacked = TempDir::new().unwrap();
        let bytes = zstd::Decoder::new(File::open(archive).unwrap()).unwrap();
        tar::Archive::new(bytes).unpack(&unpacked).unwrap();
        Sample { folder: unpacked.path().to_owned(), _unpacked: Some(unpacked) }
    };
    fixtures_named(&format!("-{scenario}.tar.zst")).into_iter().map(unpack).collect()
}

/// Lets a stack write to [`OUTPUT`], and returns how a configuration names that.
pub fn output(site: &Site) -> String {
    let Some(emulator) = &site.emulator else { return OUTPUT.to_owned() };
    emulator.create_bucket(OUTPUT);
    emulator.update_stack(&[("WriteBuckets", OUTPUT), ("PhotoBuckets", OUTPUT)]);
    format!("s3://{OUTPUT}")
}

/// The files in [`OUTPUT`].
pub fn output_files(site: &Site) -> Files {
    match &site.emulator {
        Some(emulator) => download(emulator, OUTPUT),
        None => files(&site.path(OUTPUT)),
    }
}

type Files = BTreeMap<String, Vec<u8>>;

pub struct Sample {
    folder: PathBuf,
    _unpacked: Option<TempDir>,
}

impl Sample {
    pub fn at(folder: PathBuf) -> Self {
        Self { folder, _unpacked: None }
    }

    /// Saves the site under `target/tmp/samples/SCENARIO`, from where a release takes its fixture.
    pub fn record(site: &Site, scenario: &str) -> Self {
        let sample = Path::new(env!("CARGO_TARGET_TMPDIR")).join("samples").join(scenario);
        let folder = sample.join(if site.emulator.is_some() { "aws" } else { "embedded" });
        let _ = fs::remove_dir_all(&folder);
        site.wait_until_idle();
        match &site.emulator {
            Some(emulator) => {
                write(&folder.join("bucket"), download(emulator, &emulator.resources().bucket));
                fs::write(folder.join("table.jsonl"), jsonl(&dump_table(emulator))).unwrap();
            }
            None => {
                write(&folder.join("state"), files(&site.path(".feedflip")));
                fs::copy(site.path("feedflip.toml"), folder.join("feedflip.toml")).unwrap();
            }
        }
        if fs::read_to_string(site.path("feedflip.toml")).unwrap().contains(OUTPUT) {
            write(&folder.join(OUTPUT), output_files(site));
        }
        Self::at(sample)
    }

    /// A new installation with this content, on the back end of `other`.
    pub fn open_like(&self, other: &Site) -> Site {
        if other.emulator.is_some() { self.open_on_aws() } else { self.open_embedded() }
    }

    fn open_embedded(&self) -> Site {
        let (site, folder) = (Site::embedded(), self.folder.join("embedded"));
        site.write("feedflip.toml", fs::read(folder.join("feedflip.toml")).unwrap());
        write(&site.path(".feedflip"), files(&folder.join("state")));
        write(&site.path(OUTPUT), files(&folder.join(OUTPUT)));
        site
    }

    fn open_on_aws(&self) -> Site {
        let site = Site::on_aws(&[("WriteBuckets", OUTPUT), ("PhotoBuckets", OUTPUT)]);
        let (emulator, folder) = (site.emulator.as_ref().unwrap(), self.folder.join("aws"));
        emulator.create_bucket(OUTPUT);
        for (name, bucket) in [("bucket", &*emulator.resources().bucket), (OUTPUT, OUTPUT)] {
            for (key, bytes) in files(&folder.join(name)) {
                emulator.upload(bucket, &key, bytes);
            }
        }
        load_table(emulator, &fs::read_to_string(folder.join("table.jsonl")).unwrap());
        site
    }
}

/// Each file under `folder`, by its path from there.
fn files(folder: &Path) -> Files {
    let paths = WalkDir::new(folder).into_iter().flatten().map(|entry| entry.into_path());
    let name = |path: &Path| path.strip_prefix(folder).unwrap().to_str().unwrap().to_owned();
    paths.filter(|path| path.is_file()).map(|path| (name(&path), fs::read(path).unwrap())).collect()
}

fn write(folder: &Path, files: Files) {
    for (name, bytes) in files {
        fs::create_dir_all(folder.join(&name).parent().unwrap()).unwrap();
        fs::write(folder.join(name), bytes).unwrap();
    }
}

fn download(emulator: &Emulator, bucket: &str) -> Files {
    let bucket: &dyn Blobs = &Bucket::new(&emulator.aws(), bucket);
    emulator.runtime.block_on(async {
        let mut files = Files::new();
        for key in bucket.list("").await.unwrap() {
            files.insert(key.clone(), bucket.get(&key).await.unwrap().unwrap().to_vec());
        }
        files
    })
}

fn load_table(emulator: &Emulator, lines: &str) {
    let (client, table) =
        (aws_sdk_dynamodb::Client::new(&emulator.sdk), emulator.resources().table);
    for line in lines.lines() {
        let mut item: BTreeMap<String, Value> = serde_json::from_str(line).unwrap();
        // Otherwise the emulator would begin to delete the items once the sample is two weeks old.
        if let Some(expires) = item.get_mut("expires") {
            *expires = u32::MAX.into();
        }
        let item = item.into_iter().map(|(name, value)| match value {
            Value::String(text) => (name, AttributeValue::S(text)),
            number => (name, AttributeValue::N(number.to_string())),
        });
        let put = client.put_item().table_name(&table).set_item(Some(item.collect()));
        emulator.runtime.block_on(put.send()).unwrap();
    }
}

fn dump_table(emulator: &Emulator) -> Vec<Value> {
    let scan = aws_sdk_dynamodb::Client::new(&emulator.sdk).scan();
    let items = scan.table_name(emulator.resources().table).into_paginator().items();
    let as_json = |(name, value)| match value {
        AttributeValue::S(text) => (name, Value::String(text)),
        other => (name, other.as_n().unwrap().parse().unwrap()),
    };
    let items = emulator.runtime.block_on(items.send().try_collect()).unwrap();
    items
        .into_iter()
        .map(|item| BTreeMap::from_iter(item).into_iter().map(as_json).collect())
        .collect()
}
