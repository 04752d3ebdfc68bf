//! Runs all-MiniLM-L6-v2 on the CPU.

use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, mpsc};
use std::time::{Duration, Instant};

use etcetera::BaseStrategy;
use parking_lot::Mutex;
use rten::{Model, RunOptions, ThreadPool};
use rten_tensor::NdTensor;
use rten_tensor::prelude::*;
use rten_text::tokenizer::{EncodeOptions, Tokenizer};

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
const CACHE_BYTES: usize = 16 << 20;
/// Embedding is background work beside a proxy, and takes no more cores than this.
const MAX_THREADS: usize = 4;
/// Left of a deadline for what follows the embedding.
const MARGIN: Duration = Duration::from_millis(50);

type Vector = Arc<[f32]>;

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
    loaded: OnceLock<Result<Model, String>>,
    cache: Cache<Key, Vector>,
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
        Self {
            directory,
            hub,
            loaded: OnceLock::new(),
            cache: cache::bounded(CACHE_BYTES, |vector| 4 * vector.len() + 64),
            turn: Mutex::new(()),
        }
    }

    pub fn state(&self) -> Embeddings {
        match self.loaded.get() {
            Some(Err(why)) => Embeddings::Broken(why.clone()),
            None if self.model_file().is_none() || !self.directory.join(TOKENIZER_FILE).is_file() => {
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

    /// Each text's unit vector, as far as they are ready by the deadline. Work goes on after it, into the cache.
    pub(super) fn embed(self: &Arc<Self>, texts: Vec<String>, deadline: Instant) -> Vec<Option<Vector>> {
        let keys: Vec<_> = texts.iter().map(|text| Key::of([text])).collect();
        let mut vectors: Vec<_> = keys.iter().map(|key| self.cache.get(key)).collect();
        let wanted: Vec<_> = texts.into_iter().enumerate().filter(|(at, _)| vectors[*at].is_none()).collect();
        if wanted.is_empty() || self.state() != Embeddings::Ready {
            return vectors;
        }
        let (sender, results) = mpsc::channel();
        let embedder = self.clone();
        std::thread::spawn(move || {
            if let Some(_turn) = embedder.turn.try_lock_until(deadline) {
                embedder.run(&wanted, &keys, &sender);
            }
        });
        while let Ok((at, vector)) = results.recv_timeout(deadline.saturating_duration_since(Instant::now() + MARGIN)) {
            vectors[at] = Some(vector);
        }
        vectors
    }

    fn run(&self, texts: &[(usize, String)], keys: &[Key], results: &mpsc::Sender<(usize, Vector)>) -> Option<()> {
        let model = self.loaded.get_or_init(|| self.load()).as_ref().ok()?;
        // A tokenizer cannot leave its thread, and takes about as long to load as one text takes to embed.
        let tokenizer = Tokenizer::from_file(self.directory.join(TOKENIZER_FILE)).ok()?;
        let tokenize = |(at, text): &(usize, String)| {
            let options = EncodeOptions { max_chunk_len: Some(MAX_TOKENS), overlap: 0 };
            let encoded = tokenizer.encode(start_of(text, 2 * WINDOW_BYTES), Some(options)).ok()?;
            Some((*at, encoded.token_ids().iter().map(|id| *id as i32).collect::<Vec<_>>()))
        };
        let (texts, next): (Vec<_>, _) = (texts.iter().filter_map(tokenize).collect(), AtomicUsize::new(0));
        // One text a core is quicker than all cores on each text.
        let work = || {
            let pool = Arc::new(ThreadPool::with_num_threads(1));
            while let Some((at, tokens)) = texts.get(next.fetch_add(1, Ordering::Relaxed)) {
                let cached = self.cache.get(&keys[*at]);
                if let Some(vector) = cached.or_else(|| infer(model, tokens, &pool)) {
                    self.cache.insert(keys[*at], vector.clone());
                    results.send((*at, vector)).ok();
                }
            }
        };
        let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
        std::thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));
        Some(())
    }

    fn load(&self) -> Result<Model, String> {
        let load = || -> Result<_, Box<dyn std::error::Error>> {
            Tokenizer::from_file(self.directory.join(TOKENIZER_FILE))?;
            Ok(Model::load_file(self.model_file().ok_or("the model's file is gone")?)?)
        };
        let describe = |error| format!("the model in {} does not load: {error}", self.directory.display());
        load().map_err(describe).inspect_err(|why| tracing::warn!("{why}"))
    }
}

/// The mean of the tokens' states, at unit length.
fn infer(model: &Model, tokens: &[i32], pool: &Arc<ThreadPool>) -> Option<Vector> {
    let shape = [1, tokens.len()];
    let inputs = [
        ("input_ids", NdTensor::from_data(shape, tokens.to_vec())),
        ("attention_mask", NdTensor::full(shape, 1)),
        ("token_type_ids", NdTensor::zeros(shape)),
    ];
    let inputs =
        inputs.into_iter().filter_map(|(name, tensor)| Some((model.find_node(name)?, tensor.into()))).collect();
    let options = RunOptions::default().with_thread_pool(Some(pool.clone()));
    let [states] = model.run_n(inputs, [*model.output_ids().first()?], Some(options)).ok()?;
    let states: NdTensor<f32, 3> = states.try_into().ok()?;

    let [_, tokens, width] = states.shape();
    let sum: Vec<f32> = (0..width).map(|unit| (0..tokens).map(|token| states[[0, token, unit]]).sum()).collect();
    let length = sum.iter().map(|value| value * value).sum::<f32>().sqrt().max(f32::EPSILON);
    Some(sum.iter().map(|value| value / length).collect())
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
