//! Figures as people read them.

use trommel_core::text::printable;

const WIDTH: usize = 100;
const MODELS_NAMED: usize = 5;

/// Amounts below a cent get more digits.
pub fn money(amount: f64) -> String {
    let sign = if amount < 0.0 { "-" } else { "" };
    match (amount.abs() * 100.0).round() as u64 {
        0 if amount != 0.0 => format!("{sign}${:.4}", amount.abs()),
        cents => format!("{sign}${}.{:02}", number(cents / 100), cents % 100),
    }
}

pub fn percent(part: f64, whole: f64) -> String {
    if whole > 0.0 { format!("{:.1}%", 100.0 * part / whole + 0.0) } else { "-".to_owned() }
}

pub fn number(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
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
    format!(
        "Prices are a guess (*) for {}{more}. To correct them, add the model to a models.toml in the data directory, as \
         docs/savings.md shows.",
        names.join(", ")
    )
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
