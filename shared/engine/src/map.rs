//! The map step: judges a batch of candidates ahead of the reduce step, and writes their objects.
//!
//! Judging needs each id's entry in the base, and a batch has ids from all over the index. So a run
//! maps only where those lookups cost nothing, or little beside the rest: in a first load, and where
//! each record takes a request for its detail. In a first load the records' text then never has to
//! be sorted across batches. Any other run leaves the judging to the reduce step.

use bytes::Bytes;
use feedflip_core::error::Result;

use crate::process::details::Details;
use crate::process::{BatchProcessor, Processed, Task};
use crate::run::RunContext;
use crate::run::candidate::{Candidate, Stage};
use crate::run::segment::Segment;

pub(crate) fn is_needed(context: &RunContext) -> bool {
    // The rows of a group may be in any batch.
    (context.has_details() && !context.kind.is_without_source())
        || (context.is_first_load() && context.rules.config.group.is_none())
}

/// Stores the objects, and a segment in which each of the sorted `candidates` has its verdict.
pub(crate) async fn map(
    context: &RunContext,
    mut candidates: Vec<Candidate>,
    details: Option<Details<'_>>,
    block_bytes: usize,
) -> Result<Segment> {
    let ids = Vec::from_iter(candidates.iter().map(|candidate| candidate.id.as_str()));
    let entries = context.base.index.lookup(&context.files).entries(&ids).await?;
    let may_accept = details.is_none();
    let (mut tasks, mut judged, mut accepted) = (Vec::new(), Vec::new(), Vec::new());
    for (candidate, before) in candidates.iter_mut().zip(entries) {
        if may_accept
            && candidate.unjudged().is_some_and(|record| record.is_compact)
            && let Some(found) = context.rules.accept(&candidate.text)
        {
            candidate.accept(found);
        }
        let Some(record) = candidate.unjudged() else {
            accepted.extend(candidate.take_object());
            continue;
        };
        if context.settle(record, before.as_ref()).is_some() {
            candidate.advance(Stage::Settled, Bytes::new());
            continue;
        }
        tasks.push(Task::process(candidate, record, before));
        judged.push(candidate);
    }
    if let Some(details) = details {
        details.fetch(context, &mut tasks).await?;
    }
    let Processed { verdicts, mut files, filled } =
        BatchProcessor::process(context, tasks, accepted).await?;
    for (verdict, candidate) in verdicts.into_iter().zip(judged) {
        verdict.put_into(candidate);
    }
    let (mut segment, file) =
        Segment::encode(&context.files, &context.run, candidates, block_bytes);
    segment.filled = filled;
    files.push(file);
    context.files.put(files).await?;
    Ok(segment)
}
