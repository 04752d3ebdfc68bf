//! The caches of this crate, which are bounded by bytes.

use std::hash::Hash;

use quick_cache::{OptionsBuilder, Weighter};

pub type Cache<K, V> = quick_cache::sync::Cache<K, V, Bytes<V>, foldhash::fast::RandomState>;

/// Says how many bytes an entry takes.
#[derive(Clone)]
pub struct Bytes<V>(fn(&V) -> usize);

impl<K, V> Weighter<K, V> for Bytes<V> {
    fn weight(&self, _: &K, value: &V) -> u64 {
        self.0(value) as u64
    }
}

/// It has one shard, since an entry has to fit into its shard.
pub fn bounded<K: Eq + Hash, V: Clone>(bytes: usize, weight: fn(&V) -> usize) -> Cache<K, V> {
    let mut options = OptionsBuilder::new();
    options.shards(1).estimated_items_capacity(bytes / 2048).weight_capacity(bytes as u64);
    let options = options.build().expect("both capacities are set");
    Cache::with_options(options, Bytes(weight), Default::default(), Default::default())
}
