//! Learns how a provider's tokenizer differs from ours, from the counts that it reports for text.
//!
//! Tokenizers differ most in how they split numbers, punctuation and other scripts than Latin. So a count is taken to be
//! a weighted sum of a text's features, and a Kalman filter moves the weights with each count that the provider gives.

use std::array::from_fn;
use std::ops::{Add, Sub};

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy)]
enum Feature {
    /// By our own tokenizer.
    Tokens,
    Bytes,
    /// Digits that follow a digit. Some tokenizers take one at a time, and ours takes three.
    Digits,
    Punctuation,
    Lines,
    /// Letters of two bytes, as in Greek, Cyrillic and Arabic, and longer ones, as in Chinese and Hindi.
    ShortLetters,
    LongLetters,
    /// Bytes around the texts that were read: the messages' frames, and what the model wrote.
    Rest,
    /// The tokens of tool definitions once more, since each provider renders those in its own way.
    Tools,
    /// One for a whole prompt, for the text that the provider adds to it.
    Prompt,
}

const FEATURES: usize = 10;
/// Each weight before any count is known, and by how much providers may differ from that.
const PRIOR: [(f64, f64); FEATURES] = [
    (1.0, 0.15),
    (0.0, 0.02),
    (0.0, 0.5),
    (0.0, 0.2),
    (0.0, 0.5),
    (0.0, 0.4),
    (0.0, 0.7),
    (0.2, 0.1),
    (0.0, 0.3),
    (0.0, 200.0),
];
/// With each count, this much of the certainty goes, so that a new model under an old name is followed.
const FADING: f64 = 0.02;
/// A count that is more standard deviations off was of something else, such as a history that the provider holds.
const MOST_SURPRISE: f64 = 4.0;
/// No tokenizer differs from ours by more than this factor.
const MOST_FACTOR: f64 = 4.0;

#[derive(Clone, Copy, Debug, Default)]
pub struct Features([f32; FEATURES]);

impl Features {
    /// Of a text in which our tokenizer finds `tokens`.
    pub fn of_text(text: &str, tokens: usize) -> Self {
        let (mut counts, mut follows_digit) = ([0; FEATURES], false);
        (counts[Feature::Tokens as usize], counts[Feature::Bytes as usize]) = (tokens, text.len());
        for byte in text.bytes() {
            let feature = match byte {
                b'0'..=b'9' if follows_digit => Some(Feature::Digits),
                b'\n' => Some(Feature::Lines),
                0xc0..0xe0 => Some(Feature::ShortLetters),
                0xe0.. => Some(Feature::LongLetters),
                _ => byte.is_ascii_punctuation().then_some(Feature::Punctuation),
            };
            follows_digit = byte.is_ascii_digit();
            if let Some(feature) = feature {
                counts[feature as usize] += 1;
            }
        }
        Self(counts.map(|count| count as f32))
    }

    /// What a prompt has besides its texts: `bytes` around them, and tool definitions of these features.
    pub fn of_frame(bytes: usize, tools: Self) -> Self {
        let mut frame = Self::default();
        frame.0[Feature::Rest as usize] = bytes as f32;
        frame.0[Feature::Tools as usize] = tools.0[Feature::Tokens as usize];
        frame.0[Feature::Prompt as usize] = 1.0;
        frame
    }

    fn get(&self, feature: Feature) -> f64 {
        self.0[feature as usize].into()
    }

    fn weighed(&self, weights: &[f64; FEATURES]) -> f64 {
        self.0.iter().zip(weights).map(|(feature, weight)| f64::from(*feature) * weight).sum()
    }
}

impl Add for Features {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(from_fn(|index| self.0[index] + other.0[index]))
    }
}

impl Sub for Features {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(from_fn(|index| self.0[index] - other.0[index]))
    }
}

/// What is known of one model's tokenizer. The store keeps it as JSON.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Calibration {
    weights: [f64; FEATURES],
    covariance: [[f64; FEATURES]; FEATURES],
}

impl Default for Calibration {
    fn default() -> Self {
        let covariance = from_fn(|row| from_fn(|column| prior_covariance(row, column)));
        Self { weights: PRIOR.map(|(weight, _)| weight), covariance }
    }
}

fn prior_covariance(row: usize, column: usize) -> f64 {
    if row == column { PRIOR[row].1.powi(2) } else { 0.0 }
}

impl Calibration {
    /// How many tokens the provider would find in a text.
    pub fn tokens(&self, text: Features) -> f64 {
        let own = text.get(Feature::Tokens);
        text.weighed(&self.weights).clamp(own / MOST_FACTOR, own * MOST_FACTOR)
    }

    /// Takes in the provider's count for a prompt of text alone, or for the difference between two prompts.
    pub fn learn(&mut self, text: Features, tokens: f64) {
        let old = self.covariance;
        self.covariance =
            from_fn(|row| from_fn(|column| old[row][column] * (1.0 - FADING) + prior_covariance(row, column) * FADING));
        // No weights fit exactly, and least of all on the bytes that were not read.
        let noise = (0.03 * text.get(Feature::Tokens)).powi(2) + (0.08 * text.get(Feature::Rest)).powi(2) + 25.0;
        let spread = self.covariance.map(|row| text.weighed(&row));
        let (variance, error) = (text.weighed(&spread) + noise, tokens - text.weighed(&self.weights));
        if error.powi(2) > MOST_SURPRISE.powi(2) * variance {
            return;
        }
        for row in 0..FEATURES {
            self.weights[row] += spread[row] * error / variance;
            self.covariance[row] =
                from_fn(|column| self.covariance[row][column] - spread[row] * spread[column] / variance);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_learnt_of_one_script_leaves_another_as_it_is() {
        let latin = Features::of_text(&"word ".repeat(1000), 1000);
        let (chinese, mut calibration) = (Features::of_text(&"字".repeat(1000), 1000), Calibration::default());
        calibration.learn(latin, 1100.0);
        calibration.learn(latin + chinese, 3100.0);
        assert!((calibration.tokens(latin) - 1100.0).abs() < 30.0);
        assert!((calibration.tokens(chinese) - 2000.0).abs() < 60.0);
    }

    #[test]
    fn a_count_that_no_tokenizer_would_give_is_passed_over() {
        let (text, mut calibration) = (Features::of_text(&"word ".repeat(1000), 1000), Calibration::default());
        calibration.learn(text, 50_000.0);
        assert_eq!(calibration.tokens(text), 1000.0);
    }
}
