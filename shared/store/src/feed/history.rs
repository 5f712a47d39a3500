//! What a range of versions did to each id.
//!
//! A [`History`] merges the change lists of single versions and of spans into one stream of
//! [`Touched`] ids.

use std::collections::BTreeMap;
use std::mem;

use feedflip_core::error::Result;
use feedflip_core::format::Versioned;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{BlobRange, Changed, EntryState, FeedFiles, Manifest, Op, RunId, Span, SpanFile};
use crate::concurrent;
use crate::sorted::{Keyed, Pages, Piece, READ_BUDGET, filter_map, find_line, merge, read_pieces};

/// The least that the reader of one list fetches at a time, however many lists there are.
const MIN_BUDGET: usize = 16 << 10;

const READS_AT_ONCE: usize = 16;

/// An id that a range of versions has changed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Touched {
    pub id: String,
    /// Its object after the last of the `events`, unless that was a deletion.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub object: Option<BlobRange>,
    /// Oldest first, and never empty.
    pub events: Vec<ChangeEvent>,
}

impl Versioned for Touched {
    const FORMAT: u32 = 1;
}

impl Keyed for Touched {
    fn id(&self) -> &[u8] {
        self.id.as_bytes()
    }
}

impl Touched {
    /// What a reader who has the version before the range has to do.
    pub fn net_op(&self) -> Op {
        match (self.events.first().map(|event| event.op), &self.object) {
            (_, None) => Op::Delete,
            (Some(Op::Insert), Some(_)) => Op::Insert,
            (_, Some(_)) => Op::Update,
        }
    }

    fn append(&mut self, newer: &mut Self) {
        self.object = newer.object.take();
        self.events.append(&mut newer.events);
    }
}

/// What one version did to one id.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ChangeEvent {
    pub version: u64,
    pub at: Timestamp,
    pub run: Option<RunId>,
    pub op: Op,
    pub state: EntryState,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fields: Vec<String>,
}

/// The lists of changes that together cover a range of versions.
pub struct History {
    files: FeedFiles,
    /// By the first version that each covers.
    lists: BTreeMap<u64, ChangeList>,
}

enum ChangeList {
    /// The [`Changed`] lines of one version.
    Single(Publication, Vec<Piece>),
    /// The [`Touched`] lines of a span.
    Merged(Vec<Piece>),
}

/// The fields of a [`ChangeEvent`] that come from the manifest, not from the [`Changed`] line.
#[derive(Clone)]
struct Publication {
    version: u64,
    at: Timestamp,
    run: Option<RunId>,
}

/// What reading a span has found.
enum Opened {
    List(u64, ChangeList),
    Parts(Vec<Span>),
    Lost(Span),
}

impl History {
    pub(super) fn new(files: &FeedFiles) -> Self {
        Self { files: files.clone(), lists: BTreeMap::new() }
    }

    pub(super) fn add_version(&mut self, manifest: &Manifest) {
        self.lists.insert(manifest.version, ChangeList::of(manifest));
    }

    /// Adds the versions in `spans` that come after `since`. Returns the spans that are lost.
    pub(super) async fn add_spans(&mut self, spans: &[Span], since: u64) -> Result<Vec<Span>> {
        let (mut spans, mut lost) = (spans.to_vec(), Vec::new());
        while !spans.is_empty() {
            let wanted = mem::take(&mut spans).into_iter().filter(|span| span.last > since);
            let reads = Vec::from_iter(wanted.map(|span| open_span(&self.files, span, since)));
            for opened in concurrent::collect(reads.into_iter(), READS_AT_ONCE).await? {
                match opened {
                    Opened::List(first, list) => drop(self.lists.insert(first, list)),
                    Opened::Parts(parts) => spans.extend(parts),
                    Opened::Lost(span) => lost.push(span),
                }
            }
        }
        Ok(lost)
    }

    /// The changed ids that sort after `after`, in order.
    pub fn touched(&self, after: &str) -> Pages<'static, Touched> {
        let all_lines: u64 = self.lists.values().map(ChangeList::lines).sum();
        let mut layers = Vec::new();
        for list in self.lists.values() {
            let share = READ_BUDGET as u64 * list.lines() / all_lines.max(1);
            layers.push(list.read(&self.files, after, MIN_BUDGET.max(share as usize)));
        }
        merge(layers, Touched::append)
    }

    /// What happened to `id`, oldest first.
    pub async fn events_of(&self, id: &str) -> Result<Vec<ChangeEvent>> {
        let reads = Vec::from_iter(self.lists.values().map(|list| list.find(&self.files, id)));
        let found = concurrent::collect(reads.into_iter(), READS_AT_ONCE).await?;
        Ok(found.into_iter().flatten().flat_map(|touched| touched.events).collect())
    }
}

async fn open_span(files: &FeedFiles, span: Span, since: u64) -> Result<Opened> {
    if span.is_single() {
        let manifest = Manifest::read_shared(files, Some(&span.key)).await?;
        return Ok(Opened::List(span.first, ChangeList::of(&manifest)));
    }
    let Some(SpanFile { parts, merged }) = span.read(files).await? else {
        return Ok(Opened::Lost(span));
    };
    Ok(match merged {
        Some(pieces) if span.first > since => Opened::List(span.first, ChangeList::Merged(pieces)),
        _ => Opened::Parts(parts),
    })
}

impl ChangeList {
    fn of(manifest: &Manifest) -> Self {
        let publication = Publication {
            version: manifest.version,
            at: manifest.published,
            run: manifest.run.clone(),
        };
        Self::Single(publication, manifest.changes.clone())
    }

    fn pieces(&self) -> &[Piece] {
        let (Self::Single(_, pieces) | Self::Merged(pieces)) = self;
        pieces
    }

    fn lines(&self) -> u64 {
        self.pieces().iter().map(|piece| piece.lines).sum()
    }

    fn read(&self, files: &FeedFiles, after: &str, budget: usize) -> Pages<'static, Touched> {
        match self {
            Self::Merged(pieces) => read_pieces(&files.blobs, pieces, after, budget),
            Self::Single(publication, pieces) => {
                let (changes, publication) =
                    (read_pieces(&files.blobs, pieces, after, budget), publication.clone());
                filter_map(changes, move |change| Some(publication.touched_by(change)))
            }
        }
    }

    async fn find(&self, files: &FeedFiles, id: &str) -> Result<Option<Touched>> {
        let Some(piece) = Piece::holding(self.pieces(), id) else { return Ok(None) };
        let (blobs, key) = (&*files.blobs, &self.pieces()[piece].key);
        Ok(match self {
            Self::Merged(_) => find_line(blobs, key, id).await?.map(|(_, touched)| touched),
            Self::Single(publication, _) => {
                find_line(blobs, key, id).await?.map(|(_, change)| publication.touched_by(change))
            }
        })
    }
}

impl Publication {
    fn touched_by(&self, Changed { op, id, state, object, fields }: Changed) -> Touched {
        let Self { version, at, run } = self.clone();
        Touched { id, object, events: vec![ChangeEvent { version, at, run, op, state, fields }] }
    }
}
