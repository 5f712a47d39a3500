//! Copies the files that a zip has beside the feed into the store, since they may be its photos.
//!
//! A member that the last zip had too is recognised by the directory alone, and is not unpacked.

use std::collections::{HashMap, VecDeque};
use std::io::{self, Read, Seek, SeekFrom};

use bytes::Bytes;
use feedflip_core::config::FeedConfig;
use feedflip_core::error::{Error, unless_damaged};
use feedflip_core::format::{self, to_json};
use feedflip_core::hash::Hash;
use feedflip_core::photos::{Archive, MAX_MEMBERS, MAX_PHOTO_SIZE, Member};
use feedflip_engine::RateLimiter;
use feedflip_engine::ports::MemberStore;
use tokio::task::spawn_blocking;

use crate::source::spool::interrupted;
use crate::source::unpack::{Listing, Zip, failure, too_large};

/// Members are unpacked, and then stored, in groups of about this size.
const GROUP_BYTES: usize = 16 << 20;
const GROUP_MEMBERS: usize = 256;

pub(super) enum Members {
    /// Holds the key of their [`Archive`], if the zip has any.
    Copied(Option<String>),
    /// Another invocation of the same run goes on from here.
    OutOfTime,
}

pub(super) struct Copier<'a> {
    pub store: &'a MemberStore,
    pub config: &'a FeedConfig,
    pub limiter: &'a RateLimiter,
    pub has_deadline: bool,
}

impl Copier<'_> {
    pub async fn copy(&self, mut zip: Zip) -> io::Result<Members> {
        // The feed's own reader has begun, and goes on from here afterwards.
        let (mut file, position) = (zip.file.try_clone()?, zip.file.stream_position()?);
        let (zip, listed) =
            spawn_blocking(move || zip.others().map(|listed| (zip, listed))).await??;
        self.check_limits(&listed)?;
        let members = match listed.is_empty() {
            true => Members::Copied(None),
            false => self.copy_listed(zip, listed).await?,
        };
        file.seek(SeekFrom::Start(position))?;
        Ok(members)
    }

    fn check_limits(&self, listed: &[Listing]) -> io::Result<()> {
        if listed.len() > MAX_MEMBERS {
            return Err(failure(format!(
                "the zip has over {MAX_MEMBERS} files: have it sent in parts"
            )));
        }
        let limit = self.config.limits.unpacked_size;
        let sizes =
            listed.iter().map(|member| member.size).filter(|size| *size <= MAX_PHOTO_SIZE.0);
        if sizes.sum::<u64>() > limit.0 {
            return Err(too_large(limit));
        }
        Ok(())
    }

    async fn copy_listed(&self, mut zip: Zip, listed: Vec<Listing>) -> io::Result<Members> {
        let MemberStore { files, run, .. } = self.store;
        let earlier = self.read_earlier().await.map_err(interrupted)?;
        let copies = self.known_copies(&earlier).await.map_err(interrupted)?;
        let (mut archive, mut left) = (Archive::default(), VecDeque::new());
        for listing in listed {
            let identity = identity_of(&listing);
            match copies.get(&identity) {
                Some(key) => drop(
                    archive
                        .members
                        .insert(listing.name, Member { identity, copy: Ok(key.clone()) }),
                ),
                None => left.push_back(listing),
            }
        }
        while !left.is_empty() {
            let unpack = move || (unpack_group(&mut zip, &mut left), zip, left);
            let group;
            (group, zip, left) = spawn_blocking(unpack).await?;
            self.store_group(group, &mut archive).await.map_err(interrupted)?;
            if !left.is_empty() && self.limiter.is_out_of_time() {
                return Ok(Members::OutOfTime);
            }
        }
        // The key is part of each record's hashes, so the same members have to keep it.
        let key = match earlier.into_iter().find(|(_, earlier)| *earlier == archive) {
            Some((key, _)) => key,
            None => files
                .write(run, "archive.json", format::encode(&archive))
                .await
                .map_err(interrupted)?,
        };
        Ok(Members::Copied(Some(key)))
    }

    async fn read_earlier(&self) -> Result<Vec<(String, Archive)>, Error> {
        let mut earlier = Vec::new();
        for key in &self.store.known {
            let archive = unless_damaged(self.store.files.read_document(key).await)?;
            earlier.extend(archive.map(|archive| (key.clone(), archive)));
        }
        Ok(earlier)
    }

    /// The key of each member that need not be copied, by its identity.
    async fn known_copies(
        &self,
        earlier: &[(String, Archive)],
    ) -> Result<HashMap<Hash, String>, Error> {
        let members = earlier.iter().flat_map(|(_, archive)| archive.members.values());
        let mut copies: HashMap<_, _> =
            members.filter_map(|one| Some((one.identity, one.copy.clone().ok()?))).collect();
        // Deadlines come with S3, where a file that is listed is whole.
        if self.has_deadline {
            let MemberStore { files, run, .. } = self.store;
            let folder = files.members_folder(run);
            for key in files.blobs.list(&folder).await? {
                let identity =
                    key[folder.len()..].split('.').next().and_then(|text| text.parse().ok());
                copies.extend(identity.map(|identity| (identity, key)));
            }
        }
        Ok(copies)
    }

    async fn store_group(
        &self,
        group: Vec<(Listing, Result<Bytes, String>)>,
        archive: &mut Archive,
    ) -> Result<(), Error> {
        let (MemberStore { files, run, .. }, mut copies) = (self.store, Vec::new());
        for (listing, bytes) in group {
            let identity = identity_of(&listing);
            let copy = bytes.map(|bytes| {
                let key =
                    format!("{}{identity}.{}.bin", files.members_folder(run), Hash::of(&bytes));
                copies.push((key.clone(), bytes));
                key
            });
            archive.members.insert(listing.name, Member { identity, copy });
        }
        files.put(copies).await
    }
}

fn identity_of(Listing { name, size, crc, .. }: &Listing) -> Hash {
    Hash::of(to_json(&(name, size, crc)))
}

fn unpack_group(
    zip: &mut Zip,
    left: &mut VecDeque<Listing>,
) -> Vec<(Listing, Result<Bytes, String>)> {
    let (mut group, mut size) = (Vec::new(), 0);
    while size < GROUP_BYTES
        && group.len() < GROUP_MEMBERS
        && let Some(listing) = left.pop_front()
    {
        let bytes = unpack(zip, &listing);
        size += bytes.as_ref().map_or(0, Bytes::len);
        group.push((listing, bytes));
    }
    group
}

/// A member that cannot be read fails only the photos that name it.
fn unpack(zip: &mut Zip, listing: &Listing) -> Result<Bytes, String> {
    if listing.size > MAX_PHOTO_SIZE.0 {
        return Err(format!("it is larger than {MAX_PHOTO_SIZE}"));
    }
    let mut bytes = Vec::new();
    let read = zip
        .read(listing.number)
        .and_then(|member| member.take(listing.size + 1).read_to_end(&mut bytes));
    match read {
        Ok(length) if length as u64 == listing.size => Ok(bytes.into()),
        Ok(_) => Err("its size is not the one that the zip gives".to_owned()),
        Err(error) => Err(format!("it cannot be unpacked: {error}")),
    }
}
