//! What a process remembers between requests. All of it can be rebuilt from a request and the journal, except the steps
//! that the store failed to take.

use std::hash::BuildHasher;
use std::sync::Arc;

use dashmap::DashMap;
use trommel_core::billing::Tokens;
use trommel_core::definitions::ToolList;
use trommel_core::history::{Key, Text, ToolResult};
use trommel_core::output::Tools;
use trommel_core::planning::{Effect, Step};
use trommel_core::profile::Profile;
use trommel_core::time::Timestamp;
use twox_hash::XxHash3_128;

use super::Request;
use super::cache_uses::CacheUses;
use super::routes::Routes;
use crate::cache::{self, Cache};
use crate::isolation::{Panicked, isolated};

/// Each cache's bound. It holds about fifty long conversations; one that has dropped out costs a few milliseconds once.
const CACHE_BYTES: usize = 16 << 20;
/// About what an entry takes besides its text and lines.
const ENTRY_BYTES: usize = 400;
const REMEMBERED_CONVERSATIONS: usize = 4096;

/// A cache misses now and then, and a batch makes it miss. This many misses in a row mean that there is none.
const MISSES_IN_A_ROW: u32 = 4;
/// No provider caches a prompt below about 4,096 tokens for certain.
const CACHEABLE_BYTES: usize = 16 * 1024;

pub struct Memory {
    seed: u64,
    profiles: Cache<u128, Arc<Profile>>,
    steps: Cache<Key, Arc<Step>>,
    tool_lists: Cache<u128, Arc<ToolList>>,
    /// By upstream host and model: how many requests in a row found nothing cached.
    misses: DashMap<(String, String), u32>,
    /// By conversation, host and model.
    last_requests: Cache<Key, Timestamp>,
    pub(super) routes: Routes,
    pub cache_uses: CacheUses,
}

impl Default for Memory {
    fn default() -> Self {
        let seed = std::hash::RandomState::new().hash_one(());
        Self {
            seed,
            routes: Routes::default(),
            cache_uses: CacheUses::default(),
            misses: DashMap::new(),
            last_requests: cache::bounded(REMEMBERED_CONVERSATIONS * ENTRY_BYTES, |_| ENTRY_BYTES),
            profiles: cache::bounded(CACHE_BYTES, profile_bytes),
            tool_lists: cache::bounded(CACHE_BYTES / 8, |tool_list| ENTRY_BYTES + tool_list.size()),
            steps: cache::bounded(CACHE_BYTES, step_bytes),
        }
    }
}

impl Memory {
    /// Learns from a provider's count of cached tokens whether it caches at all.
    pub fn note_cached(&self, effect: &Effect, Tokens(tokens): Tokens) {
        if tokens > 0 || (effect.batch.is_none() && effect.size.saturating_sub(effect.new_size) >= CACHEABLE_BYTES) {
            let mut misses = self.misses.entry((effect.host.clone(), effect.model.name.clone())).or_default();
            *misses = if tokens > 0 { 0 } else { misses.saturating_add(1) };
        }
    }

    /// Any request renews the provider's cache, also one that adds no step to the journal.
    pub(super) fn note_request(&self, request: &Request) {
        if !request.conversation.is_empty() {
            self.note_use(&request.conversation, &request.host, &request.history.model, request.now);
        }
    }

    pub(crate) fn note_use(&self, conversation: &str, host: &str, model: &str, at: Timestamp) {
        self.last_requests.insert(Key::of([conversation, host, model]), at);
    }

    pub(super) fn last_request(&self, request: &Request) -> Option<Timestamp> {
        self.last_requests.get(&Key::of([&request.conversation, &request.host, &request.history.model]))
    }

    pub(super) fn is_uncached(&self, host: &str, model: &str) -> bool {
        self.misses.get(&(host.to_owned(), model.to_owned())).is_some_and(|misses| *misses >= MISSES_IN_A_ROW)
    }

    /// Each result's profile, made now if it is not remembered.
    pub(super) async fn profiles(
        &self,
        results: &[ToolResult],
        tools: &Arc<Tools>,
    ) -> Result<Vec<Arc<Profile>>, Panicked> {
        let look_up = |result| {
            let hash = self.hash(result);
            self.profiles.get(&hash).ok_or(hash)
        };
        let known: Vec<_> = results.iter().map(look_up).collect();
        let unknown: Vec<_> =
            results.iter().zip(&known).filter(|(_, known)| known.is_err()).map(|(result, _)| result.clone()).collect();
        let (size, tools) = (unknown.iter().map(ToolResult::size).sum(), tools.clone());
        let mut made = isolated(size, move || Profile::of_all(&unknown, &tools)).await?.into_iter().map(Arc::new);
        let mut keep_next = |hash| made.next().inspect(|profile| self.profiles.insert(hash, profile.clone()));
        Ok(known.into_iter().filter_map(|known| known.map_or_else(&mut keep_next, Some)).collect())
    }

    /// What these lists of tools offer, read now if it is not remembered.
    pub(super) async fn tool_list(&self, lists: &[Text]) -> Result<Arc<ToolList>, Panicked> {
        let hash = self.hash_texts(lists.iter());
        if let Some(tool_list) = self.tool_lists.get(&hash) {
            return Ok(tool_list);
        }
        let (size, lists) = (lists.iter().map(Text::size).sum(), lists.to_vec());
        let tool_list = Arc::new(isolated(size, move || ToolList::read(&lists)).await?);
        self.tool_lists.insert(hash, tool_list.clone());
        Ok(tool_list)
    }

    /// A quick hash of a result as the client encoded it. It spares the old part of a history from being decoded.
    fn hash(&self, result: &ToolResult) -> u128 {
        let call = result.call.iter().flat_map(|call| call.tool.iter().chain([&call.input]));
        self.hash_texts([&result.call_id].into_iter().chain(call).chain(&result.parts))
    }

    fn hash_texts<'a>(&self, texts: impl Iterator<Item = &'a Text>) -> u128 {
        texts.fold(u128::from(self.seed), |hash, text| {
            hash.rotate_left(64) ^ XxHash3_128::oneshot_with_seed(hash as u64 ^ self.seed.rotate_left(17), text.raw())
        })
    }

    pub(super) fn step(&self, position: Key) -> Option<Arc<Step>> {
        self.steps.get(&position)
    }

    pub(super) fn drop_step(&self, position: Key) {
        self.steps.remove(&position);
    }

    pub(super) fn keep_step(&self, step: &Arc<Step>) {
        self.steps.insert(step.position, step.clone());
    }
}

fn profile_bytes(profile: &Arc<Profile>) -> usize {
    ENTRY_BYTES + 16 * profile.lines.count() + profile.intent.command.as_ref().map_or(0, String::len)
}

/// A form holds its text twice: as it is, and encoded.
fn step_bytes(step: &Arc<Step>) -> usize {
    let forms = step.forms.iter().filter_map(|(_, form)| form.as_ref());
    let texts = forms.flat_map(|form| {
        form.parts.iter().flatten().chain(&form.images).chain(form.call.iter().map(|call| &call.json))
    });
    ENTRY_BYTES * step.forms.len() + 2 * texts.map(String::len).sum::<usize>()
}
