//! Makes several calls to the ports at once, without leaving any of them half done.
//!
//! A call that has begun may hold something scarce, such as a connection or a permit, and it gets
//! on only while it is polled. A `buffered` stream keeps such calls waiting whenever its consumer
//! is busy, so a consumer that makes calls of its own can wait for them forever. Clippy therefore
//! bans `buffered` in the engine, in favour of these two.

use feedflip_core::error::Result;
use futures::future::{BoxFuture, try_join_all};
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};

/// The results of all `calls`, in order, with up to `at_once` of them under way.
pub fn collect<'a, T: Send + 'a>(
    calls: impl Iterator<Item = impl Future<Output = Result<T>> + Send + 'a> + Send + 'a,
    at_once: usize,
) -> BoxFuture<'a, Result<Vec<T>>> {
    #[expect(clippy::disallowed_methods, reason = "the stream is polled until it ends")]
    stream::iter(calls).buffered(at_once).try_collect().boxed()
}

/// The same, as a stream. It finishes a group of `at_once` calls before it yields their results.
pub fn in_groups<'a, T: Send + 'a>(
    calls: impl Iterator<Item = impl Future<Output = Result<T>> + Send + 'a> + Send + 'a,
    at_once: usize,
) -> BoxStream<'a, Result<T>> {
    let groups = stream::iter(calls).chunks(at_once).then(try_join_all);
    groups.map_ok(|results| stream::iter(results).map(Ok)).try_flatten().boxed()
}
