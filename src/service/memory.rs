//! Bounds the memory that request bodies take together.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};

/// Decompressing takes a core and a window of memory that no reservation counts.
const DECOMPRESSIONS_AT_ONCE: usize = 2;
/// Planning copies the texts that it reads, up to several times. So large bodies take turns, this many MiB at once.
const PLANNED_MIB_AT_ONCE: usize = 64;
const LARGE_BODY_MIB: usize = 4;

#[derive(Clone)]
pub struct Memory {
    capacity: usize,
    /// One permit is one byte.
    free: Arc<Semaphore>,
    decompressions: Arc<Semaphore>,
    /// One permit is one MiB.
    planning: Arc<Semaphore>,
}

pub struct Exhausted;

/// The bytes that one request holds. Dropping it gives them back.
pub struct Reservation {
    memory: Memory,
    held: Option<OwnedSemaphorePermit>,
}

impl Memory {
    pub fn new(bytes: usize) -> Self {
        let capacity = bytes.clamp(1, Semaphore::MAX_PERMITS);
        let [free, decompressions, planning] =
            [capacity, DECOMPRESSIONS_AT_ONCE, PLANNED_MIB_AT_ONCE].map(|count| Arc::new(Semaphore::new(count)));
        Self { capacity, free, decompressions, planning }
    }

    /// Waits until a body of this size may be planned. An ordinary one never waits.
    pub async fn turn_to_plan(&self, bytes: usize) -> Option<SemaphorePermit<'_>> {
        let mib = Some(bytes >> 20).filter(|mib| *mib >= LARGE_BODY_MIB)?;
        self.planning.acquire_many(mib.min(PLANNED_MIB_AT_ONCE) as u32).await.ok()
    }

    /// An empty reservation.
    pub fn reserve(&self) -> Reservation {
        Reservation { memory: self.clone(), held: None }
    }

    /// A reservation that never passes the memory.
    pub fn reserve_exactly(&self, bytes: usize) -> Option<Reservation> {
        let held = self.free.clone().try_acquire_many_owned(bytes.try_into().ok()?).ok()?;
        Some(Reservation { memory: self.clone(), held: Some(held) })
    }
}

impl Reservation {
    /// Never waits, because half-read bodies that waited for each other's bytes would wait for ever.
    pub fn grow(&mut self, bytes: usize) -> Result<(), Exhausted> {
        // A request that holds the whole memory is alone. It may go past it, or no retry could ever succeed.
        let own = self.held.as_ref().map_or(0, OwnedSemaphorePermit::num_permits);
        let wanted = u32::try_from(bytes.min(self.memory.capacity - own)).unwrap_or(u32::MAX);
        let more = self.memory.free.clone().try_acquire_many_owned(wanted).map_err(|_| Exhausted)?;
        match &mut self.held {
            Some(held) => held.merge(more),
            None => self.held = Some(more),
        }
        Ok(())
    }

    /// Runs a decompression on another thread when its turn comes. Its bytes and its turn count until it ends, even if
    /// the caller has left by then.
    pub async fn decompress<T: Send + 'static>(
        &mut self,
        job: impl FnOnce(&mut Self) -> T + Send + 'static,
    ) -> Option<T> {
        let turn = self.memory.decompressions.clone().acquire_owned().await.ok()?;
        let mut moved = Self { memory: self.memory.clone(), held: self.held.take() };
        let work = tokio::task::spawn_blocking(move || (job(&mut moved), moved, turn));
        let (outcome, moved, _) = work.await.ok()?;
        *self = moved;
        Some(outcome)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn bytes_are_shared_and_come_back() {
        let memory = Memory::new(100);
        let (mut first, mut second) = (memory.reserve(), memory.reserve());
        assert!(first.grow(30).is_ok() && first.grow(30).is_ok() && second.grow(40).is_ok());
        assert!(second.grow(1).is_err());
        drop(first);
        assert!(second.grow(1).is_ok());
    }

    #[test]
    fn large_bodies_take_turns_at_planning_and_others_pass_them() {
        let memory = Memory::new(100);
        let is_let_in = |bytes| memory.turn_to_plan(bytes).now_or_never().is_some();
        let turn = memory.turn_to_plan(500 << 20).now_or_never().unwrap();
        assert!(is_let_in(1 << 20) && !is_let_in(8 << 20));
        drop(turn);
        assert!(is_let_in(8 << 20));
    }

    #[test]
    fn only_a_request_that_is_alone_may_pass_the_budget() {
        let memory = Memory::new(100);
        let (mut large, mut small) = (memory.reserve(), memory.reserve());
        assert!(small.grow(1).is_ok() && large.grow(500).is_err());
        drop(small);
        assert!(large.grow(500).is_ok() && large.grow(500).is_ok());
        assert!(memory.reserve().grow(1).is_err());
    }
}
