//! What the tests share. Most start with [`Proxy::start`], build a [`Conversation`], and look at [`Proxy::results`].

pub mod browser;
pub mod clock;
mod conversation;
pub mod definitions;
pub mod harness;
pub mod home;
mod http;
pub mod judge;
pub mod load;
pub mod logs;
pub mod markers;
pub mod outputs;
pub mod postgres;
mod prefix_cache;
mod proxy;
pub mod store;
pub mod thinker;
mod upstream;

pub use self::conversation::{Conversation, Format};
pub use self::http::{Message, Wire};
pub use self::prefix_cache::PrefixCache;
pub use self::proxy::{Process, Proxy, Setup};
pub use self::upstream::Upstream;

use std::time::{Duration, Instant};

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(40);

/// Polls for something that gives no signal of its own.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "it never happened that {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    std::io::Write::write_all(&mut encoder, bytes).unwrap();
    encoder.finish().unwrap()
}

pub fn zstd(bytes: &[u8]) -> Vec<u8> {
    zstd::encode_all(bytes, 1).unwrap()
}
