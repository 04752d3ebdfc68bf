//! The bound on the memory that request bodies in flight take together.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

pub struct Full;

pub struct Room {
    capacity: usize,
    used: Arc<AtomicUsize>,
}

/// One request's share, given back when it is dropped.
pub struct Share {
    capacity: usize,
    used: Arc<AtomicUsize>,
    own: usize,
}

impl Room {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, used: Arc::default() }
    }

    pub fn enter(&self) -> Share {
        Share { capacity: self.capacity, used: self.used.clone(), own: 0 }
    }
}

impl Share {
    pub fn take(&mut self, bytes: usize) -> Result<(), Full> {
        let others = self.used.fetch_add(bytes, Ordering::Relaxed) - self.own;
        self.own += bytes;
        // A request that is alone always fits, or no retry could ever succeed.
        if others > 0 && others + self.own > self.capacity {
            return Err(Full);
        }
        Ok(())
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.used.fetch_sub(self.own, Ordering::Relaxed);
    }
}
