//! What a process remembers between requests. All of it can be rebuilt from a request and the journal, except the steps
//! that the store failed to take.

use std::hash::BuildHasher;
use std::sync::Arc;

use bytes::Bytes;
use dashmap::DashMap;
use parking_lot::Mutex;
use twox_hash::XxHash3_128;

use super::step::Step;
use crate::ledger::Report;
use crate::recent::Recent;
use trommel_core::history::{Key, Text};
use trommel_core::profile::Profile;

/// Each cache's bound. It holds about fifty long conversations; one that has dropped out costs a few milliseconds once.
const CACHE_BYTES: usize = 16 << 20;
/// About what an entry takes besides its text and lines.
const ENTRY_BYTES: usize = 400;

/// A cache misses now and then, and a batch makes it miss. This many misses in a row mean that there is none.
const MISSES_IN_A_ROW: u32 = 4;
/// No provider caches a prompt below about 4,096 tokens for certain.
const CACHEABLE_BYTES: usize = 16 * 1024;

pub struct Memory {
    seed: u64,
    profiles: Mutex<Recent<u128, Arc<Profile>>>,
    steps: Mutex<Recent<Key, Arc<Step>>>,
    /// By upstream host and model: how many requests in a row found nothing cached.
    misses: DashMap<(String, String), u32>,
}

impl Default for Memory {
    fn default() -> Self {
        let seed = std::hash::RandomState::new().hash_one(());
        Self {
            seed,
            misses: DashMap::new(),
            profiles: Mutex::new(Recent::new(CACHE_BYTES)),
            steps: Mutex::new(Recent::new(CACHE_BYTES)),
        }
    }
}

impl Memory {
    /// Learns from a provider's count of cached tokens whether it caches at all.
    pub fn note_cached(&self, report: &Report, tokens: u64) {
        if tokens > 0 || (report.batch.is_none() && report.size.saturating_sub(report.new_size) >= CACHEABLE_BYTES) {
            let mut misses = self.misses.entry((report.host.clone(), report.model.name.clone())).or_default();
            *misses = if tokens > 0 { 0 } else { misses.saturating_add(1) };
        }
    }

    pub(super) fn is_uncached(&self, host: &str, model: &str) -> bool {
        self.misses.get(&(host.to_owned(), model.to_owned())).is_some_and(|misses| *misses >= MISSES_IN_A_ROW)
    }

    /// A quick hash of texts as the client encoded them. It spares the old part of a history from being decoded.
    pub(super) fn fingerprint<'a>(&self, texts: impl Iterator<Item = &'a Text>) -> u128 {
        texts.fold(u128::from(self.seed), |hash, text| {
            hash.rotate_left(64) ^ XxHash3_128::oneshot_with_seed(hash as u64 ^ self.seed.rotate_left(17), text.raw())
        })
    }

    pub(super) fn profiles(&self, fingerprints: &[u128]) -> Vec<Option<Arc<Profile>>> {
        let mut profiles = self.profiles.lock();
        fingerprints.iter().map(|fingerprint| profiles.get(fingerprint)).collect()
    }

    pub(super) fn keep_profile(&self, fingerprint: u128, profile: Arc<Profile>) {
        let weight = ENTRY_BYTES + 16 * profile.lines.count() + profile.intent.command.as_ref().map_or(0, String::len);
        self.profiles.lock().insert(fingerprint, profile, weight);
    }

    pub(super) fn steps(&self, points: impl Iterator<Item = Key>) -> Vec<Option<Arc<Step>>> {
        let mut steps = self.steps.lock();
        points.map(|point| steps.get(&point)).collect()
    }

    pub(super) fn keep_step(&self, point: Key, step: Arc<Step>) {
        let texts =
            step.forms.iter().filter_map(|(_, sent)| sent.as_ref()).flat_map(|sent| sent.encoded.iter().flatten());
        let weight = ENTRY_BYTES * step.forms.len() + 2 * texts.map(Bytes::len).sum::<usize>();
        self.steps.lock().insert(point, step, weight);
    }
}
