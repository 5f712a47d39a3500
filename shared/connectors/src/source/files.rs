//! A source that consists of several files.
//!
//! Under `files = "together"`, one scan reads all matching files as one snapshot. Under `"each"`,
//! it reads only the next pending file. The bookmark has a hash of the files' names and editions,
//! so a scan resumes only if none has changed.

use std::sync::Arc;

use feedflip_core::config::Files;
use feedflip_core::error::SourceError;
use feedflip_core::record::Position;
use feedflip_engine::ports::{Chunk, Dropped, Scan};
use feedflip_store::feed::{Applied, AppliedFile};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::cloud::Listed;
use crate::source::drops::{Drops, content_hash};
use crate::source::opening::{Opened, Opening};
use crate::source::relay::{self, Outlet};

#[derive(Serialize, Deserialize)]
struct Bookmark {
    /// A hash of the names and editions of the scan's files.
    files: u64,
    name: String,
    within: String,
    /// Under `files = "each"`: the hash of the file's bytes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    content: Option<String>,
}

/// The files of one scan.
struct Plan {
    files: Vec<Listed>,
    warnings: Vec<String>,
    dropped: Option<Dropped>,
    applied: Option<Applied>,
}

impl Plan {
    fn hash(files: &[Listed]) -> u64 {
        let editions: Vec<_> = files.iter().map(|file| (&file.name, &file.edition)).collect();
        xxh3_64(serde_json::json!(editions).to_string().as_bytes())
    }

    fn together(files: Vec<Listed>) -> Result<Self, SourceError> {
        if files.is_empty() {
            return Err(SourceError::Failed(
                "no file matches. File names are relative to the configuration".to_owned(),
            ));
        }
        Ok(Self { files, warnings: Vec::new(), dropped: None, applied: None })
    }

    fn each(Drops { next, has_more, applied, warnings }: Drops) -> Self {
        let dropped = next.as_ref().map(|file| Dropped { name: file.name.clone(), has_more });
        Self { files: Vec::from_iter(next), warnings, dropped, applied: Some(applied) }
    }
}

pub(crate) async fn open(opening: Opening, applied: &Applied, bookmark: Option<&str>) -> Opened {
    let listed = opening.list().await?;
    let plan = match opening.access.config.files {
        Files::Each => Plan::each(Drops::find(&opening, listed, applied).await?),
        Files::Together => Plan::together(listed)?,
    };
    let (mut first, mut within, mut content) = (0, None, None);
    if let Some(bookmark) = bookmark {
        let bookmark = serde_json::from_str(bookmark)
            .ok()
            .filter(|at: &Bookmark| at.files == Plan::hash(&plan.files));
        let Some(at) = bookmark else { return Ok(None) };
        let Some(index) = plan.files.iter().position(|file| file.name == at.name) else {
            return Ok(None);
        };
        (first, within, content) = (index, Some(at.within), at.content);
    }
    if plan.files.is_empty() {
        let Plan { warnings, applied, .. } = plan;
        let chunk = Chunk { warnings, applied, is_unchanged: true, ..Chunk::default() };
        return Ok(Some(relay::spawn(|outlet| async move { outlet.send(chunk).await })));
    }
    // Hashed before the scan, so that content which arrives during it counts as not applied.
    if let (Some(dropped), None) = (&plan.dropped, &content) {
        content = Some(content_hash(&opening, &dropped.name).await?);
    }
    let reader = Reader { opening, plan, content };
    let Some(scan) = reader.open_file(first, within.as_deref()).await? else {
        return Ok(None);
    };
    let bookmark = bookmark.unwrap_or_default().to_owned();
    Ok(Some(relay::spawn(move |outlet| reader.read_on(first, scan, bookmark, outlet))))
}

struct Reader {
    opening: Opening,
    plan: Plan,
    content: Option<String>,
}

impl Reader {
    async fn open_file(&self, index: usize, bookmark: Option<&str>) -> Opened {
        let path = self.opening.location.path_of(&self.plan.files[index].name);
        self.opening.one(&path, bookmark).await.map_err(|error| self.blame(index, error))
    }

    fn blame(&self, index: usize, error: SourceError) -> SourceError {
        let is_in_the_way = self.plan.dropped.is_some() && matches!(error, SourceError::Failed(_));
        let advice =
            if is_in_the_way { ". Later files wait until it is mended or removed" } else { "" };
        error.reworded(|cause| format!("in {}, {cause}{advice}", self.plan.files[index].name))
    }

    async fn read_on(
        self,
        first: usize,
        mut scan: Box<dyn Scan>,
        mut bookmark: String,
        outlet: Outlet,
    ) -> Result<(), SourceError> {
        let (count, hash) = (self.plan.files.len(), Plan::hash(&self.plan.files));
        for index in first..count {
            if index > first {
                scan = self.open_file(index, None).await?.ok_or(SourceError::Changed)?;
            }
            let name: Arc<str> = self.plan.files[index].name.as_str().into();
            while let Some(mut chunk) =
                scan.next().await.map_err(|error| self.blame(index, error))?
            {
                for record in &mut chunk.records {
                    record.position =
                        Position::In(Box::new((Arc::clone(&name), record.position.clone())));
                }
                chunk
                    .warnings
                    .iter_mut()
                    .for_each(|warning| *warning = format!("in {name}, {warning}"));
                chunk.percent = chunk
                    .percent
                    .map(|percent| ((100 * index + usize::from(percent)) / count) as u8);
                let at = Bookmark {
                    files: hash,
                    name: name.to_string(),
                    within: chunk.bookmark,
                    content: self.content.clone(),
                };
                bookmark = serde_json::json!(at).to_string();
                outlet.send(Chunk { bookmark: bookmark.clone(), ..chunk }).await?;
            }
        }
        // If files were replaced during the scan, it may have mixed two snapshots.
        if self.plan.dropped.is_none() && Plan::hash(&self.opening.list().await?) != hash {
            return Err(SourceError::Changed);
        }
        let Plan { files, warnings, dropped, mut applied } = self.plan;
        if let Some((applied, file)) = applied.as_mut().zip(files.into_iter().next()) {
            applied.insert(file.name, AppliedFile { edition: file.edition, content: self.content });
        }
        outlet
            .send(Chunk {
                bookmark,
                warnings,
                dropped,
                applied,
                percent: Some(100),
                ..Chunk::default()
            })
            .await
    }
}
