//! Figures as people read them.

use trommel_core::billing::{Dollars, with_commas};
use trommel_core::models::HOW_TO_SET_A_PRICE;
use trommel_core::text::printable;

const WIDTH: usize = 100;
const MODELS_NAMED: usize = 5;

pub fn percent(part: Dollars, whole: Dollars) -> String {
    if whole > Dollars::ZERO { format!("{:.1}%", 100.0 * part.share_of(whole) + 0.0) } else { "-".to_owned() }
}

pub fn number(number: u64) -> String {
    with_commas(number as i64)
}

pub fn count(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", number(count), if count == 1 { "" } else { "s" })
}

/// A period, as words that can follow others.
pub fn between(first: Option<String>, last: Option<String>) -> String {
    match (first, last) {
        (Some(first), Some(last)) if first == last => format!(" on {first}"),
        (Some(first), Some(last)) => format!(" from {first} to {last}"),
        (Some(first), None) => format!(" since {first}"),
        (None, Some(last)) => format!(" up to {last}"),
        (None, None) => String::new(),
    }
}

pub fn guessed_prices(models: &[String]) -> String {
    let names: Vec<_> = models.iter().take(MODELS_NAMED).map(|name| or_unknown(name)).collect();
    let more = if models.len() > MODELS_NAMED { " and others" } else { "" };
    format!("Prices are a guess (*) for {}{more}. {HOW_TO_SET_A_PRICE}", names.join(", "))
}

pub fn or_unknown(name: &str) -> &str {
    if name.is_empty() { "(unknown)" } else { name }
}

/// Breaks a text into lines that fit a terminal, each after `indent`.
pub fn paragraph(indent: &str, text: &str) -> String {
    let mut lines: Vec<String> = Vec::new();
    for word in printable(text).split(' ') {
        match lines.last_mut().filter(|line| line.len() + word.len() < WIDTH) {
            Some(line) => line.extend([" ", word]),
            None => lines.push(format!("{indent}{word}")),
        }
    }
    lines.join("\n")
}
