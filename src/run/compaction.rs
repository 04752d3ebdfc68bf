//! The size that `--compact-at` takes.

use std::ops::RangeInclusive;

/// Below this an agent's own prefix leaves no room, and no model's window is larger.
const SIZES: RangeInclusive<f64> = 20_000.0..=10_000_000.0;

pub fn parse_size(text: &str) -> Result<u64, String> {
    let text = text.trim().to_lowercase();
    let scaled = |suffix, factor| Some((text.strip_suffix(suffix)?, factor));
    let (number, factor) = scaled('k', 1e3).or_else(|| scaled('m', 1e6)).unwrap_or((&text, 1.0));
    match number.parse::<f64>().map(|number| (number * factor).round()) {
        Ok(tokens) if SIZES.contains(&tokens) => Ok(tokens as u64),
        Ok(_) => Err("expected from 20k to 10m tokens, such as 200k".to_owned()),
        Err(_) => Err("expected a number of tokens, such as 200k, 200000 or 0.2m".to_owned()),
    }
}
