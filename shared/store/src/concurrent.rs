//! Makes several calls to the ports at once, without leaving any of them half done.
//!
//! A call that has begun may hold something scarce, such as a connection or a permit, and it
//! advances only while it is polled. A `buffered` stream keeps such calls waiting whenever its
//! consumer is busy, so a consumer that makes calls of its own can wait for them forever. Clippy
//! therefore bans `buffered` in the engine, in favour of these.

use feedflip_core::error::Result;
use futures::future::{BoxFuture, try_join_all};
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt, future, stream};

/// The results of all `calls`, in order, with up to `at_once` of them under way.
pub fn collect<'a, T: Send + 'a>(
    calls: impl Iterator<Item = impl Future<Output = Result<T>> + Send + 'a> + Send + 'a,
    at_once: usize,
) -> BoxFuture<'a, Result<Vec<T>>> {
    #[expect(clippy::disallowed_methods, reason = "the stream is polled until it ends")]
    stream::iter(calls).buffered(at_once).try_collect().boxed()
}

/// Like [`collect`], as a stream. It finishes a group of `at_once` calls before it yields their
/// results.
pub fn in_groups<'a, T: Send + 'a>(
    calls: impl Iterator<Item = impl Future<Output = Result<T>> + Send + 'a> + Send + 'a,
    at_once: usize,
) -> BoxStream<'a, Result<T>> {
    let groups = stream::iter(calls).chunks(at_once).then(try_join_all);
    groups.map_ok(|results| stream::iter(results).map(Ok)).try_flatten().boxed()
}

/// Like [`in_groups`], but the groups start with one call and double. A reader that wants only the
/// start then pays for little more.
pub fn in_growing_groups<'a, T: Send + 'a>(
    calls: impl Iterator<Item = impl Future<Output = Result<T>> + Send + 'a> + Send + 'a,
    at_once: usize,
) -> BoxStream<'a, Result<T>> {
    let groups = stream::unfold((calls, 1), move |(mut calls, size)| {
        let group = Vec::from_iter(calls.by_ref().take(size));
        future::ready((!group.is_empty()).then(|| (group, (calls, at_once.min(2 * size)))))
    });
    groups.then(try_join_all).map_ok(|results| stream::iter(results).map(Ok)).try_flatten().boxed()
}
