//! Hands a shard's thread to its executor, until one of its sockets stirs or its time comes.

use std::os::fd::{BorrowedFd, FromRawFd, IntoRawFd};
use std::time::Duration;

use futures_lite::{AsyncReadExt, FutureExt};
use glommio::net::UnixStream;
use glommio::timer::sleep;

/// Also how often the set is looked at if there is no descriptor to spare.
const SLEEP_MIN: Duration = Duration::from_millis(1);

#[derive(Default)]
pub(super) struct Parking {
    /// glommio waits only on streams, so the epoll set poses as one. Reading it waits until the
    /// set is readable, and then fails without taking anything. That works once for each stream.
    watch: Option<UnixStream>,
}

impl Parking {
    /// There is always a `timeout`, because glommio can park while a task is runnable: its timer ends that.
    /// Gives `None`, so that it can race a stream.
    pub async fn park<T>(&mut self, set: BorrowedFd<'_>, timeout: Duration) -> Option<T> {
        // Taken, so that a wait that loses its race leaves no watch behind that may have fired.
        let Some(mut watch) = self.watch.take().or_else(|| watch(set)) else {
            sleep(SLEEP_MIN).await;
            return None;
        };
        let stirred = async {
            watch.read(&mut [0]).await.expect_err("an epoll set is no socket");
            true
        };
        let timed_out = async {
            // A timer that is due already would end the wait without a visit to the reactor.
            sleep(timeout.max(SLEEP_MIN)).await;
            false
        };
        if !stirred.or(timed_out).await {
            self.watch = Some(watch);
        }
        None
    }
}

#[allow(unsafe_code)]
fn watch(set: BorrowedFd<'_>) -> Option<UnixStream> {
    let duplicate = set.try_clone_to_owned().ok()?;
    // SAFETY: the stream comes to own the descriptor, and socket calls on it only fail with ENOTSOCK.
    Some(unsafe { UnixStream::from_raw_fd(duplicate.into_raw_fd()) })
}
