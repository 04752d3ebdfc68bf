//! Runs all-MiniLM-L6-v2 on the CPU.

use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, mpsc};
use std::time::{Duration, Instant};

use etcetera::BaseStrategy;
use parking_lot::Mutex;
use rten::{Model, ModelOptions, NodeId, RunOptions, ThreadPool};
use rten_tensor::NdTensor;
use rten_tensor::prelude::*;
use rten_text::tokenizer::{EncodeOptions, Tokenizer};

use super::vector::{self, Compact};
use crate::cache::{self, Cache};
use crate::judge::Settings;
use trommel_core::history::Key;
use trommel_core::text::start_of;
use trommel_io::net::BaseUrl;

pub const MODEL_FILE: &str = "onnx/model_quantized.onnx";
pub const TOKENIZER_FILE: &str = "tokenizer.json";
/// The length that the model was trained on. Time grows in step with it.
const MAX_TOKENS: usize = 128;
/// About that many tokens of prose.
const WINDOW_BYTES: usize = 550;
const MAX_WINDOWS: usize = 4;
/// The step of the model that gives each token's vector before any context has changed it.
const LOOKUP_NODE: &str = "/embeddings/word_embeddings/Gather_output_0";
const CACHE_BYTES: usize = 16 << 20;
/// Embedding is background work beside a proxy, and takes no more cores than this.
const MAX_THREADS: usize = 4;
/// Left of a deadline for what follows the embedding.
const MARGIN: Duration = Duration::from_millis(50);

/// How much of a text's embedding is kept.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Grain {
    Text,
    Token,
}

pub(super) struct Embedding {
    /// The mean of the tokens' vectors, at unit length.
    pub mean: Vec<f32>,
    /// Empty for `Grain::Text`.
    pub tokens: Vec<Compact>,
}

/// Each grain has a model and a cache of its own, so only a process that does research pays for the finer one.
struct Lane {
    model: OnceLock<Result<Model, String>>,
    cache: Cache<Key, Arc<Embedding>>,
}

impl Default for Lane {
    fn default() -> Self {
        let bytes = |embedding: &Arc<Embedding>| (embedding.mean.len() + 32) * (4 + embedding.tokens.len());
        Self { model: OnceLock::new(), cache: cache::bounded(CACHE_BYTES, bytes) }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Embeddings {
    Ready,
    Missing,
    Broken(String),
}

pub struct Embedder {
    pub directory: PathBuf,
    /// Where to fetch the model from. `None` for a folder that the user named, which is never written to.
    pub(super) hub: Option<BaseUrl>,
    lanes: [Lane; 2],
    /// Held while a job runs: two at once would only make both late.
    turn: Mutex<()>,
}

impl Embedder {
    pub fn new(settings: &Settings) -> Self {
        let cache = etcetera::choose_base_strategy().map_or_else(|_| std::env::temp_dir(), |base| base.cache_dir());
        let (directory, hub) = match settings.model_dir.as_str() {
            "" => (cache.join("trommel/models/all-MiniLM-L6-v2"), Some(settings.hub_url.clone())),
            named => (named.into(), None),
        };
        Self { directory, hub, lanes: Default::default(), turn: Mutex::new(()) }
    }

    pub fn state(&self) -> Embeddings {
        let mut loaded = self.lanes.iter().filter_map(|lane| lane.model.get()).peekable();
        let is_loaded = loaded.peek().is_some();
        match loaded.find_map(|model| model.as_ref().err()) {
            Some(why) => Embeddings::Broken(why.clone()),
            None if !is_loaded && (self.model_file().is_none() || !self.directory.join(TOKENIZER_FILE).is_file()) => {
                Embeddings::Missing
            }
            _ => Embeddings::Ready,
        }
    }

    /// A named folder may hold the hub's layout or just the files, and either size of the model.
    fn model_file(&self) -> Option<PathBuf> {
        let names = [MODEL_FILE, "model_quantized.onnx", "onnx/model.onnx", "model.onnx"];
        names.into_iter().map(|name| self.directory.join(name)).find(|file| file.is_file())
    }

    /// Each text's embedding, as far as they are ready by the deadline. Work goes on after it, into the cache.
    pub(super) fn embed(
        self: &Arc<Self>,
        texts: Vec<String>,
        grain: Grain,
        deadline: Instant,
    ) -> Vec<Option<Arc<Embedding>>> {
        let keys: Vec<_> = texts.iter().map(|text| Key::of([text])).collect();
        let mut embeddings: Vec<_> = keys.iter().map(|key| self.lanes[grain as usize].cache.get(key)).collect();
        let wanted: Vec<_> = texts.into_iter().enumerate().filter(|(at, _)| embeddings[*at].is_none()).collect();
        if wanted.is_empty() || self.state() != Embeddings::Ready {
            return embeddings;
        }
        let (sender, results) = mpsc::channel();
        let embedder = self.clone();
        std::thread::spawn(move || {
            if let Some(_turn) = embedder.turn.try_lock_until(deadline) {
                embedder.run(&wanted, &keys, grain, &sender);
            }
        });
        while let Ok((at, embedding)) =
            results.recv_timeout(deadline.saturating_duration_since(Instant::now() + MARGIN))
        {
            embeddings[at] = Some(embedding);
        }
        embeddings
    }

    /// The tokens that the model would read of each text, between its two marks for the start and the end.
    pub(super) fn tokenize<'a>(&self, texts: impl Iterator<Item = &'a str>) -> Option<Vec<Vec<i32>>> {
        // A tokenizer cannot leave its thread, and takes about as long to load as one text takes to embed.
        let tokenizer = Tokenizer::from_file(self.directory.join(TOKENIZER_FILE)).ok()?;
        let tokenize = |text| {
            let options = EncodeOptions { max_chunk_len: Some(MAX_TOKENS), overlap: 0 };
            let encoded = tokenizer.encode(start_of(text, 2 * WINDOW_BYTES), Some(options));
            encoded.iter().flat_map(|encoded| encoded.token_ids()).map(|id| *id as i32).collect()
        };
        Some(texts.map(tokenize).collect())
    }

    /// Each token's vector out of context, which takes next to no time.
    pub(super) fn look_up(&self, tokens: &[i32]) -> Option<Vec<Compact>> {
        let (model, pool) = (self.model(Grain::Token)?, Arc::new(ThreadPool::with_num_threads(1)));
        let states = states(model, model.find_node(LOOKUP_NODE)?, tokens, &pool)?;
        Some(states.iter().map(|state| Compact::new(state)).collect())
    }

    fn run(
        &self,
        texts: &[(usize, String)],
        keys: &[Key],
        grain: Grain,
        results: &mpsc::Sender<(usize, Arc<Embedding>)>,
    ) -> Option<()> {
        let (model, cache) = (self.model(grain)?, &self.lanes[grain as usize].cache);
        let tokens = self.tokenize(texts.iter().map(|(_, text)| text.as_str()))?;
        let (texts, next): (Vec<_>, _) = (texts.iter().map(|(at, _)| *at).zip(tokens).collect(), AtomicUsize::new(0));
        // One text a core is quicker than all cores on each text.
        let work = || {
            let pool = Arc::new(ThreadPool::with_num_threads(1));
            while let Some((at, tokens)) = texts.get(next.fetch_add(1, Ordering::Relaxed)) {
                if let Some(embedding) = cache.get(&keys[*at]).or_else(|| infer(model, tokens, grain, &pool)) {
                    cache.insert(keys[*at], embedding.clone());
                    results.send((*at, embedding)).ok();
                }
            }
        };
        let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
        std::thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));
        Some(())
    }

    fn model(&self, grain: Grain) -> Option<&Model> {
        self.lanes[grain as usize].model.get_or_init(|| self.load(grain)).as_ref().ok()
    }

    fn load(&self, grain: Grain) -> Result<Model, String> {
        let load = || -> Result<_, Box<dyn std::error::Error>> {
            Tokenizer::from_file(self.directory.join(TOKENIZER_FILE))?;
            let file = self.model_file().ok_or("the model's file is gone")?;
            // Packing the weights ahead takes 10 MB, and saves a third of the time.
            Ok(ModelOptions::with_all_ops().prepack_weights(grain == Grain::Token).load_file(file)?)
        };
        let describe = |error| format!("the model in {} does not load: {error}", self.directory.display());
        load().map_err(describe).inspect_err(|why| tracing::warn!("{why}"))
    }
}

fn infer(model: &Model, tokens: &[i32], grain: Grain, pool: &Arc<ThreadPool>) -> Option<Arc<Embedding>> {
    let states = states(model, *model.output_ids().first()?, tokens, pool)?;
    let sum = (0..states.first()?.len()).map(|unit| states.iter().map(|state| state[unit]).sum());
    let kept = if grain == Grain::Token { &states[..] } else { &[] };
    let tokens = kept.iter().map(|state| Compact::new(state)).collect();
    Some(Arc::new(Embedding { mean: vector::unit(sum.collect()), tokens }))
}

/// Each token's vector, as the model has it at `node`.
fn states(model: &Model, node: NodeId, tokens: &[i32], pool: &Arc<ThreadPool>) -> Option<Vec<Vec<f32>>> {
    tokens.first()?;
    let shape = [1, tokens.len()];
    let inputs = [
        ("input_ids", NdTensor::from_data(shape, tokens.to_vec())),
        ("attention_mask", NdTensor::full(shape, 1)),
        ("token_type_ids", NdTensor::zeros(shape)),
    ];
    let inputs =
        inputs.into_iter().filter_map(|(name, tensor)| Some((model.find_node(name)?, tensor.into()))).collect();
    let options = RunOptions::default().with_thread_pool(Some(pool.clone()));
    let [states] = model.run_n(inputs, [node], Some(options)).ok()?;
    let states: NdTensor<f32, 3> = states.try_into().ok()?;
    Some(states.to_vec().chunks(states.size(2).max(1)).map(<[f32]>::to_vec).collect())
}

/// A long text in pieces that the model can take whole.
pub fn windows(mut text: &str) -> Vec<&str> {
    let mut windows = Vec::new();
    while !text.is_empty() && windows.len() < MAX_WINDOWS {
        let window = start_of(text, WINDOW_BYTES);
        let end = window.rfind(['\n', '.']).filter(|end| window.len() < text.len() && *end > WINDOW_BYTES / 2);
        let window;
        (window, text) = text.split_at(end.map_or(start_of(text, WINDOW_BYTES).len(), |end| end + 1));
        windows.push(window);
    }
    windows
}
