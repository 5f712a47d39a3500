//! The objects that a destination has refused. They are not sent again until they change.
//!
//! They are stored as a few *lists*, each sorted by id. A round adds a short list, and merges it
//! with the newest ones as long as those are not much longer. So the lists stay few, and a line is
//! rewritten only each time that its list doubles.

use std::collections::BTreeSet;
use std::sync::Arc;

use feedflip_core::error::Result;
use feedflip_core::format;
use feedflip_core::format::Versioned;
use feedflip_core::text::clip;
use feedflip_store::blobs::read_checked;
use feedflip_store::ports::Blobs;
use feedflip_store::sorted::{
    Keyed, Pages, Piece, PieceEditor, PieceWriter, READ_BUDGET, filter_map, find_line, flatten,
    keep_newer, merge, pages_of, read_lines, read_pieces,
};
use feedflip_store::upload::Upload;
use futures::TryStreamExt;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::pending::PendingDelivery;
use super::store::is_catalog;

/// An object that a destination does not get until it changes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Parked {
    pub id: String,
    /// Whether it is the object's removal that was refused.
    pub removal: bool,
    pub reason: String,
    pub since: Timestamp,
}

impl Parked {
    pub fn new(id: &str, removal: bool, reason: &str, since: Timestamp) -> Self {
        Self { id: id.to_owned(), removal, reason: clip(reason, 600), since }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct ParkedLine {
    pub parked: Parked,
    /// The refused request. `None` for a file destination.
    #[serde(rename = "owed")]
    pub pending: Option<PendingDelivery>,
}

impl Versioned for ParkedLine {
    const FORMAT: u32 = 1;
}

impl Keyed for ParkedLine {
    fn id(&self) -> &[u8] {
        self.parked.id.as_bytes()
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct ParkedFiles {
    /// For each list, oldest first: its only piece, or else its [`Catalog`].
    keys: Vec<String>,
    /// The length of each list. Empty in the oldest state records, whose lists are also unsorted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    lengths: Vec<u64>,
    pub count: u64,
}

#[derive(Serialize, Deserialize)]
struct Catalog {
    pieces: Vec<Piece>,
}

impl Versioned for Catalog {
    /// In format 1 a key always names a file of lines.
    const FORMAT: u32 = 2;
}

impl ParkedFiles {
    /// The parked objects whose ids sort after `after`.
    pub async fn read(
        &self,
        blobs: &Arc<dyn Blobs>,
        after: &str,
    ) -> Result<Pages<'static, ParkedLine>> {
        if !self.is_sorted() {
            return Ok(pages_of(self.read_unsorted(blobs, after).await?));
        }
        let mut lists = Vec::new();
        for key in &self.keys {
            let pieces = pieces_at(&**blobs, key).await?;
            lists.push(read_pieces(blobs, &pieces, after, READ_BUDGET / self.keys.len()));
        }
        Ok(merge(lists, keep_newer))
    }

    pub async fn find(&self, blobs: &dyn Blobs, id: &str) -> Result<Option<Parked>> {
        for key in &self.keys {
            let pieces = pieces_at(blobs, key).await?;
            let Some(piece) = Piece::holding(&pieces, id) else { continue };
            if let Some((_, line)) = find_line::<ParkedLine>(blobs, &pieces[piece].key, id).await? {
                return Ok(Some(line.parked));
            }
        }
        Ok(None)
    }

    /// The first object that is parked here, but not in `old`.
    pub async fn first_not_in(&self, blobs: &Arc<dyn Blobs>, old: &Self) -> Result<Option<Parked>> {
        if self.count == 0 {
            return Ok(None);
        }
        let mark = |is_old| move |line| Some(Marked { line, is_old });
        let lists = vec![
            filter_map(self.read(blobs, "").await?, mark(false)),
            filter_map(old.read(blobs, "").await?, mark(true)),
        ];
        let is_new = |marked: Marked| (!marked.is_old).then_some(marked.line.parked);
        flatten(filter_map(merge(lists, keep_newer), is_new)).try_next().await
    }

    /// The keys of all its files.
    pub async fn all_keys(&self, blobs: &dyn Blobs) -> Result<BTreeSet<String>> {
        let mut keys = BTreeSet::from_iter(self.keys.iter().cloned());
        for key in &self.keys {
            keys.extend(pieces_at(blobs, key).await?.into_iter().map(|piece| piece.key));
        }
        Ok(keys)
    }

    /// Adds `lines`. Returns the new lists, and the keys of the files that are no longer used.
    pub async fn with(
        &self,
        blobs: &Arc<dyn Blobs>,
        upload: &mut Upload,
        mut lines: Vec<ParkedLine>,
        piece_lines: usize,
    ) -> Result<(Self, Vec<String>)> {
        lines.sort_by(|a, b| a.id().cmp(b.id()));
        let (mut kept, replaced) = self.split_for_merge(lines.len() as u64);
        // The count makes these names differ from those of any list that is replaced, now or later.
        let name = format!("parked-{}.jsonl", self.count + lines.len() as u64);
        let mut writer = PieceWriter::new(&name, piece_lines);
        let mut pages = merge(vec![replaced.read(blobs, "").await?, pages_of(lines)], keep_newer);
        while let Some(page) = pages.try_next().await? {
            for line in page {
                writer.push(upload, &line, None).await?;
            }
        }
        let pieces = writer.finish(upload).await?;
        let mut unused = replaced.all_keys(&**blobs).await?;
        for piece in &pieces {
            unused.remove(&piece.key);
        }
        kept.push_list(upload, pieces).await?;
        upload.flush().await?;
        Ok((kept, Vec::from_iter(unused)))
    }

    /// Adds a list that has been written as `pieces`, unless it is empty.
    pub async fn push_list(&mut self, upload: &mut Upload, pieces: Vec<Piece>) -> Result<()> {
        let length = pieces.iter().map(|piece| piece.lines).sum();
        let key = match &pieces[..] {
            [] => return Ok(()),
            [only] => only.key.clone(),
            _ => upload.add("parked.json", format::encode(&Catalog { pieces })).await?,
        };
        self.push_key(key, length);
        Ok(())
    }

    fn push_key(&mut self, key: String, length: u64) {
        self.keys.push(key);
        self.lengths.push(length);
        self.count += length;
    }

    /// The lists that stay as they are, and those that are merged with `added` new lines.
    fn split_for_merge(&self, added: u64) -> (Self, Self) {
        if !self.is_sorted() {
            return (Self::default(), self.clone());
        }
        let (mut kept, mut replaced) = (self.clone(), Self::default());
        while let Some(length) =
            kept.lengths.pop_if(|length| *length <= 2 * (added + replaced.count))
        {
            kept.count -= length;
            replaced.push_key(kept.keys.pop().unwrap_or_default(), length);
        }
        (kept, replaced)
    }

    fn is_sorted(&self) -> bool {
        self.lengths.len() == self.keys.len()
    }

    async fn read_unsorted(&self, blobs: &Arc<dyn Blobs>, after: &str) -> Result<Vec<ParkedLine>> {
        let mut lines: Vec<ParkedLine> = Vec::new();
        for key in &self.keys {
            for piece in pieces_at(&**blobs, key).await? {
                lines.extend(read_lines(Arc::clone(blobs), piece.key).try_concat().await?);
            }
        }
        lines.retain(|line| line.id() > after.as_bytes());
        lines.sort_by(|a, b| a.id().cmp(b.id()));
        Ok(lines)
    }
}

struct Marked {
    line: ParkedLine,
    is_old: bool,
}

impl Keyed for Marked {
    fn id(&self) -> &[u8] {
        self.line.id()
    }
}

/// The pieces of the list at `key`.
async fn pieces_at(blobs: &dyn Blobs, key: &str) -> Result<Vec<Piece>> {
    if !is_catalog(key) {
        return Ok(vec![Piece::whole_list(key, 0)]);
    }
    Ok(format::decode::<Catalog>(key, &read_checked(blobs, key).await?)?.pieces)
}

/// Removes objects from the parked lists, in order of id.
pub(super) struct ParkedEditor {
    lists: Vec<EditedList>,
}

struct EditedList {
    key: String,
    length: u64,
    editor: PieceEditor<ParkedLine>,
    is_changed: bool,
}

impl ParkedEditor {
    pub async fn open(
        parked: &ParkedFiles,
        blobs: &Arc<dyn Blobs>,
        upload: &mut Upload,
        piece_lines: usize,
    ) -> Result<Self> {
        let parked = match parked.is_sorted() {
            true => parked.clone(),
            false => parked.with(blobs, upload, Vec::new(), piece_lines).await?.0,
        };
        let mut lists = Vec::new();
        for (key, length) in parked.keys.into_iter().zip(parked.lengths) {
            let pieces = pieces_at(&**blobs, &key).await?;
            let writer = PieceWriter::new("parked.jsonl", piece_lines);
            let editor = PieceEditor::new(Arc::clone(blobs), pieces, writer, |_| None);
            lists.push(EditedList { key, length, editor, is_changed: false });
        }
        Ok(Self { lists })
    }

    pub async fn take(&mut self, upload: &mut Upload, id: &str) -> Result<Option<ParkedLine>> {
        for list in &mut self.lists {
            if let Some(line) = list.editor.take(upload, id).await? {
                list.is_changed = true;
                return Ok(Some(line));
            }
        }
        Ok(None)
    }

    pub async fn finish(self, upload: &mut Upload) -> Result<ParkedFiles> {
        let mut parked = ParkedFiles::default();
        for EditedList { key, length, editor, is_changed } in self.lists {
            if is_changed {
                let pieces = editor.finish(upload).await?;
                parked.push_list(upload, pieces).await?;
            } else {
                parked.push_key(key, length);
            }
        }
        Ok(parked)
    }
}
