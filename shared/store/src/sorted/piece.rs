//! A sorted list as it is stored: files of lines that follow each other by id.

use std::sync::Arc;

use feedflip_core::error::Result;
use feedflip_core::format;
use feedflip_core::format::Versioned;
use futures::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::lines::LineReader;
use super::{Keyed, Pages, filter_map};
use crate::blobs::read_checked;
use crate::concurrent;
use crate::ports::Blobs;
use crate::upload::Upload;

/// A piece ends once it has this many bytes, however few its lines.
const MAX_PIECE_BYTES: usize = 3 << 19;

/// What a reader sets aside for each piece that it fetches ahead.
const BYTES_PER_FETCH: usize = 2 << 20;

/// The bytes of lines that one reader fetches ahead, however many lists it reads.
pub const READ_BUDGET: usize = 16 << 20;

/// One file of a sorted list.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Piece {
    pub key: String,
    /// The id on its first line.
    pub first: String,
    pub lines: u64,
    /// In a list of pending work: when its oldest line began to wait.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub oldest: Option<Timestamp>,
}

impl Piece {
    /// The piece of a list that is stored as just one file.
    pub fn whole_list(key: &str, lines: u64) -> Self {
        Self { key: key.to_owned(), first: String::new(), lines, oldest: None }
    }

    /// The position in `pieces` of the only one that can hold `id`.
    pub fn holding(pieces: &[Self], id: &str) -> Option<usize> {
        pieces.partition_point(|piece| piece.first.as_str() <= id).checked_sub(1)
    }
}

/// The lines whose ids sort after `after`. About `budget` bytes of them are fetched ahead.
pub fn read_pieces<T: Keyed + DeserializeOwned + Versioned + Send + 'static>(
    blobs: &Arc<dyn Blobs>,
    pieces: &[Piece],
    after: &str,
    budget: usize,
) -> Pages<'static, T> {
    let start = Piece::holding(pieces, after).unwrap_or_default();
    let keys = Vec::from_iter(pieces[start..].iter().map(|piece| piece.key.clone()));
    let at_once = (budget / BYTES_PER_FETCH).max(1);
    let (blobs, after) = (Arc::clone(blobs), after.to_owned());
    let open = move |key| LineReader::open(Arc::clone(&blobs), key, budget / at_once);
    let readers = concurrent::in_growing_groups(keys.into_iter().map(open), at_once);
    let lines = readers.map_ok(LineReader::into_pages).try_flatten().boxed();
    filter_map(lines, move |line: T| (line.id() > after.as_bytes()).then_some(line))
}

/// The line for `id` in one file, with its number from 0. The file need not be sorted.
pub async fn find_line<T: Keyed + DeserializeOwned + Versioned>(
    blobs: &dyn Blobs,
    key: &str,
    id: &str,
) -> Result<Option<(usize, T)>> {
    let mut file = read_checked(blobs, key).await?;
    format::check::<T>(key, &format::take_line(&mut file))?;
    // Searching for the id as text is much faster than parsing every line.
    let quoted = format::to_json(&id);
    let finder = memchr::memmem::Finder::new(&quoted);
    let mut number = 0;
    while !file.is_empty() {
        let text = format::take_line(&mut file);
        if finder.find(&text).is_some() {
            let line: T = format::parse(key, &text)?;
            if line.id() == id.as_bytes() {
                return Ok(Some((number, line)));
            }
        }
        number += 1;
    }
    Ok(None)
}

/// Cuts lines, which come in order of id, into pieces.
pub struct PieceWriter {
    name: String,
    pub max_lines: usize,
    pieces: Vec<Piece>,
    /// The piece that is being filled, still without its key, and its bytes.
    current: Option<(Piece, Vec<u8>)>,
}

impl PieceWriter {
    /// `name` is the pieces' file name, such as `changes/list.jsonl`.
    pub fn new(name: &str, max_lines: usize) -> Self {
        Self { name: name.to_owned(), max_lines, pieces: Vec::new(), current: None }
    }

    /// `waiting_since` goes into [`Piece::oldest`].
    pub async fn push<T: Keyed + Serialize + Versioned + Sync>(
        &mut self,
        upload: &mut Upload,
        line: &T,
        waiting_since: Option<Timestamp>,
    ) -> Result<()> {
        let (piece, bytes) = self.current.get_or_insert_with(|| {
            let first = String::from_utf8_lossy(line.id()).into_owned();
            (
                Piece { key: String::new(), first, lines: 0, oldest: None },
                format::header_line::<T>(),
            )
        });
        format::push_line(bytes, line);
        piece.lines += 1;
        piece.oldest = piece.oldest.into_iter().chain(waiting_since).min();
        if piece.lines >= self.max_lines as u64 || bytes.len() >= MAX_PIECE_BYTES {
            self.end_piece(upload).await?;
        }
        Ok(())
    }

    /// Adds a piece that is stored already.
    pub async fn reuse(&mut self, upload: &mut Upload, piece: Piece) -> Result<()> {
        self.end_piece(upload).await?;
        self.pieces.push(piece);
        Ok(())
    }

    pub async fn finish(mut self, upload: &mut Upload) -> Result<Vec<Piece>> {
        self.end_piece(upload).await?;
        Ok(self.pieces)
    }

    async fn end_piece(&mut self, upload: &mut Upload) -> Result<()> {
        if let Some((piece, mut bytes)) = self.current.take() {
            bytes.shrink_to_fit();
            self.pieces.push(Piece { key: upload.add(&self.name, bytes).await?, ..piece });
        }
        Ok(())
    }
}
