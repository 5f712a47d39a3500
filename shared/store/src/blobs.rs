//! Operations that are built from the calls of the [`Blobs`] port, the same on every back end.

use feedflip_core::error::{Error, Result, StoreError};

use crate::ports::{Blobs, Write};

const MAX_REPLACE_ATTEMPTS: u32 = 8;

/// Replaces a file with `text`, unless and until what is stored `is_current`.
pub async fn replace_file(
    blobs: &dyn Blobs,
    key: &str,
    text: &str,
    is_current: impl Fn(&[u8]) -> Result<bool>,
) -> Result<()> {
    for _ in 0..MAX_REPLACE_ATTEMPTS {
        let stored = blobs.get_tagged(key).await?;
        if let Some(stored) = &stored
            && is_current(&stored.bytes)?
        {
            return Ok(());
        }
        let tag = stored.as_ref().map(|stored| stored.tag.as_str());
        if blobs.replace(key, tag, text.to_owned().into()).await? == Write::Applied {
            return Ok(());
        }
    }
    Err(Error::Store(StoreError::new(format!("replace {key}"), "no attempt was confirmed")))
}
