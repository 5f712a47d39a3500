//! The properties that every reader has to have, for the property tests and the fuzz targets.
//!
//! A reader must yield the same records however its input is buffered and wherever it resumes, and
//! its output must stay in proportion to its input.

use std::cell::RefCell;
use std::io::{self, Read};

use feedflip_core::config::FeedConfig;

use super::context::MAX_VALUE_BYTES;
use super::{Input, Mark, Records, Result, begin, read, size_of_record};
use crate::source::unpack::unpack;

/// How many times larger than its input a reader's output may be. The worst case is nested XML
/// markup around stray bytes, each of which becomes three.
const MAX_GROWTH: usize = 64;

/// A reader that returns its bytes in pieces of random sizes, from a seed.
struct Trickle<'a>(&'a [u8], fastrand::Rng);

impl Read for Trickle<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.1.usize(1..=1 + self.0.len() / 8).min(buffer.len());
        self.0.read(&mut buffer[..length])
    }
}

/// The chunks of `bytes`, read from the start or from a mark, and how reading ended.
pub(super) fn chunks(
    bytes: &[u8],
    config: &FeedConfig,
    seed: u64,
    from: Option<&Mark>,
) -> (Vec<(Records, Mark)>, Result<()>) {
    let found = RefCell::new(Vec::new());
    let deliver = |records, mark| {
        found.borrow_mut().push((records, mark));
        true
    };
    let offset = from.map_or(0, |mark| mark.offset);
    let source = Trickle(&bytes[offset as usize..], fastrand::Rng::with_seed(seed));
    // The state makes a round trip through JSON, as it does in a bookmark.
    let progress = from.map(|mark| {
        serde_json::from_value(serde_json::json!(mark.progress)).expect("a bookmark reads back")
    });
    let input = Input::new(Box::new(source), offset, config.limits, &deliver);
    let ending = read(input, config, config.source.as_written(), progress);
    (found.take(), ending)
}

/// Panics unless `source` gives the same records however it arrives, and after a resume from any
/// of its checkpoints, and unless they are in proportion to it. Returns the number of checkpoints.
pub fn check_alike(source: &[u8], config: &FeedConfig, seed: u64) -> usize {
    let mut bytes = Vec::new();
    let unpacked = unpack(Box::new(io::Cursor::new(source.to_vec())), config, None);
    if unpacked.and_then(|mut unpacked| unpacked.bytes.read_to_end(&mut bytes)).is_err() {
        return 0;
    }
    let outcome = |chunks: &[(Records, Mark)], ending: &Result<()>| {
        let mut all = Records::default();
        chunks.iter().for_each(|(chunk, _)| all.append(chunk.clone()));
        let Records { records, warnings, .. } = all.converted();
        let records = records.into_iter().map(|record| (record.text, record.position, record.flaw));
        ending.is_ok().then_some((Vec::from_iter(records), warnings))
    };
    // Detecting the format reads far ahead, so only a scan that starts after it gets small pieces.
    let mut input = Input::new(Box::new(&bytes[..]), 0, config.limits, &|_, _| true);
    let Ok(progress) = begin(&mut input, config, config.source.as_written()) else {
        return 0;
    };
    let (whole, ending) =
        chunks(&bytes, config, seed, Some(&Mark { offset: input.offset(), progress }));
    let (at_once, its_ending) = chunks(&bytes, config, seed, None);
    check_proportion(&at_once, bytes.len(), input.offset() as usize, config);
    let [one, other] = [outcome(&whole, &ending), outcome(&at_once, &its_ending)]
        .map(|all| all.map(|(records, _)| records));
    assert!(one == other, "it depends on how it arrives");
    for (done, (_, mark)) in whole.iter().enumerate() {
        let (rest, rest_ending) = chunks(&bytes, config, seed ^ done as u64, Some(mark));
        assert!(
            outcome(&rest, &rest_ending) == outcome(&whole[done + 1..], &ending),
            "it differs after chunk {done}"
        );
    }
    whole.len()
}

/// Panics if the output is more than [`MAX_GROWTH`] times the input. The header and the `context`,
/// which each record repeats by design, are not counted.
fn check_proportion(chunks: &[(Records, Mark)], input: usize, header: usize, config: &FeedConfig) {
    let context = config.context.keys().map(|name| name.len() + 6 * input.min(MAX_VALUE_BYTES));
    let repeated = MAX_GROWTH * header + context.sum::<usize>();
    let mut output = 0;
    for record in chunks.iter().flat_map(|(chunk, _)| chunk.clone().converted().records) {
        let is_within_limit = record.text.len() as u64 <= config.limits.record_size.0;
        assert!(is_within_limit || record.flaw.is_some(), "{} is too large", record.position);
        output += size_of_record(&record).saturating_sub(repeated);
    }
    assert!(output <= MAX_GROWTH * input, "{input} bytes became {output}");
}
