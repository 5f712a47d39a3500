use std::collections::BTreeMap;
use std::sync::Arc;

use feedflip_core::error::Error;
use feedflip_core::format;
use feedflip_core::format::Versioned;
use feedflip_core::hash::Hash;
use serde::{Deserialize, Serialize};

use super::*;
use crate::blobs::PART_BYTES;
use crate::memory::Memory;
use crate::ports::Blobs;
use crate::upload::Upload;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Line {
    id: String,
    text: String,
}

impl Versioned for Line {
    const FORMAT: u32 = 1;
}

impl Keyed for Line {
    fn id(&self) -> &[u8] {
        self.id.as_bytes()
    }
}

fn line(number: u32, text: &str) -> Line {
    Line { id: format!("{number:04}"), text: text.to_owned() }
}

/// A list in a store of its own.
struct List {
    memory: Arc<Memory>,
    blobs: Arc<dyn Blobs>,
    pieces: Vec<Piece>,
    max_lines: usize,
}

impl List {
    async fn of(lines: &[Line], max_lines: usize) -> Self {
        let memory = Arc::new(Memory::default());
        let mut list = Self { blobs: memory.clone(), memory, pieces: Vec::new(), max_lines };
        list.edit(lines.iter().map(|line| (line.id.clone(), Some(line.clone()))).collect()).await;
        list
    }

    /// Replaces or removes the line of each id, and returns the old ones.
    async fn edit(&mut self, edits: BTreeMap<String, Option<Line>>) -> Vec<Option<Line>> {
        let upload = &mut Upload::new(Arc::clone(&self.blobs), String::new());
        let writer = PieceWriter::new("list.jsonl", self.max_lines);
        let mut editor =
            PieceEditor::new(Arc::clone(&self.blobs), self.pieces.clone(), writer, |_| None);
        let mut old = Vec::new();
        for (id, new) in edits {
            old.push(editor.take(upload, &id).await.unwrap());
            if let Some(line) = new {
                editor.put(upload, &line).await.unwrap();
            }
        }
        self.pieces = editor.finish(upload).await.unwrap();
        upload.flush().await.unwrap();
        old
    }

    async fn read(&self, after: &str, budget: usize) -> Result<Vec<Line>> {
        read_pieces(&self.blobs, &self.pieces, after, budget).try_concat().await
    }
}

#[tokio::test]
async fn an_edited_list_is_what_a_map_would_hold() {
    for seed in 0..30 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut list, mut model) = (List::of(&[], 4).await, BTreeMap::new());
        for round in 0..20 {
            let mut edits = BTreeMap::new();
            for _ in 0..random.usize(0..15) {
                let new = line(random.u32(..60), &round.to_string());
                edits.insert(new.id.clone(), (random.u8(..3) > 0).then_some(new));
            }
            let expected = Vec::from_iter(edits.keys().map(|id| model.remove(id)));
            model.extend(edits.values().flatten().map(|line| (line.id.clone(), line.clone())));
            assert_eq!(list.edit(edits).await, expected, "seed {seed}");
            assert!(
                list.read("", READ_BUDGET).await.unwrap().iter().eq(model.values()),
                "seed {seed}"
            );
            assert_eq!(
                list.pieces.iter().map(|piece| piece.lines).sum::<u64>(),
                model.len() as u64
            );
        }
    }
}

#[tokio::test]
async fn an_edit_reads_and_rewrites_only_its_piece_and_many_leave_no_tiny_pieces() {
    let mut list =
        List::of(&Vec::from_iter((1..=50).map(|number| line(100 * number, ""))), 10).await;
    for number in (0..100).rev().chain(2501..2600) {
        let (before, reads) = (list.pieces.clone(), list.memory.contents().reads);
        list.edit([(line(number, "").id, Some(line(number, "")))].into()).await;
        assert_eq!(before.iter().filter(|piece| !list.pieces.contains(piece)).count(), 1);
        assert_eq!(list.memory.contents().reads, reads + 1);
    }
    assert!(list.pieces.iter().all(|piece| piece.lines >= 5), "{:?}", list.pieces);
}

#[tokio::test]
async fn any_budget_reads_the_same_lines_even_if_they_are_longer_than_it() {
    let lines =
        Vec::from_iter((0..40).map(|number| line(number, &"é\n".repeat(number as usize * 9))));
    let list = List::of(&lines, 16).await;
    for budget in [1, 50, 1000, READ_BUDGET] {
        assert_eq!(list.read("", budget).await.unwrap(), lines);
        assert_eq!(list.read("0017", budget).await.unwrap(), lines[18..]);
    }
}

#[tokio::test]
async fn a_file_of_several_parts_gives_no_line_if_its_end_is_damaged() {
    let lines = Vec::from_iter((0..9).map(|number| line(number, &"x".repeat(PART_BYTES / 4))));
    let (memory, file) = (Arc::new(Memory::default()), format::encode_lines(&lines));
    let key = format!("list.{}.jsonl", Hash::of(&file));
    memory.contents().files.insert(key.clone(), file.clone());
    assert_eq!(read_lines::<Line>(memory.clone(), key.clone()).try_concat().await.unwrap(), lines);

    memory.contents().files.insert(key.clone(), file.slice(..file.len() - 1));
    let first_page = read_lines::<Line>(memory, key).try_next().await;
    assert!(matches!(first_page, Err(Error::Damaged { .. })));
}

#[tokio::test]
async fn a_line_is_found_by_its_id_and_not_by_a_text_that_equals_it() {
    let lines = [line(1, "0002"), line(2, "0003")];
    let list = List::of(&lines, 10).await;
    let find = async |id| find_line::<Line>(&*list.blobs, &list.pieces[0].key, id).await.unwrap();
    assert_eq!((find("0002").await, find("0003").await), (Some((1, lines[1].clone())), None));
}
