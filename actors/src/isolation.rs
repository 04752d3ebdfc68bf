//! Runs pure work so that it neither holds up nor takes down other requests.

use std::panic::{AssertUnwindSafe, catch_unwind};

use tokio::sync::Semaphore;

/// Below this many bytes a rule is done within about a millisecond, and a thread hop would be a good part of its cost.
const INLINE_BYTES: usize = 64 * 1024;
/// A rule takes many times its text in memory, so only a few jobs of this size run at once.
const HEAVY_BYTES: usize = 1 << 20;
static HEAVY_JOBS: Semaphore = Semaphore::const_new(2);

#[derive(Debug, thiserror::Error)]
#[error("a rule panicked")]
pub struct Panicked;

pub fn caught<T>(job: impl FnOnce() -> T) -> Result<T, Panicked> {
    catch_unwind(AssertUnwindSafe(job)).map_err(|_| Panicked)
}

/// Runs `job`, which is about to read `bytes` of text: in place if that is little, otherwise on a thread of its own.
pub async fn isolated<T: Send + 'static>(
    bytes: usize,
    job: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Panicked> {
    if bytes < INLINE_BYTES {
        return caught(job);
    }
    let permit = if bytes < HEAVY_BYTES { None } else { HEAVY_JOBS.acquire().await.ok() };
    let finish = move || {
        let _permit = permit;
        job()
    };
    tokio::task::spawn_blocking(finish).await.map_err(|_| Panicked)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[actix::test]
    async fn a_panic_costs_only_its_own_job() {
        for bytes in [0, INLINE_BYTES] {
            assert!(isolated::<()>(bytes, || panic!("a broken rule")).await.is_err());
            assert_eq!(isolated(bytes, || 7).await.unwrap(), 7);
        }
    }

    #[actix::test]
    async fn a_large_job_does_not_hold_up_a_small_one() {
        let (release, released) = std::sync::mpsc::channel();
        let large = isolated(INLINE_BYTES, move || released.recv());
        let small = isolated(0, move || release.send("done"));
        assert_eq!(futures_util::future::join(large, small).await.0.unwrap(), Ok("done"));
    }
}
