//! Reduces a line to what a terminal would have left on the screen.

use std::borrow::Cow;

/// More than a spinner leaves. This much may be a file whose lines end in a bare carriage return.
const NOTICEABLE_BYTES: usize = 200;
const MARKER_END: &str = " characters before a carriage return omitted …]";

/// `line` without escape sequences and, if `drops_redrawn`, without the text that a carriage return drew over.
/// A final `\r` stays.
pub fn as_displayed(line: &str, drops_redrawn: bool) -> Cow<'_, str> {
    let inside = line.strip_suffix('\r').unwrap_or(line);
    if memchr::memchr2(0x1b, b'\r', inside.as_bytes()).is_none() {
        return line.into();
    }
    let plain = anstream::adapter::strip_str(inside).to_string();
    let last = plain.rsplit('\r').find(|text| !text.trim().is_empty()).unwrap_or_default();
    let drawn = if drops_redrawn { last } else { &plain };
    let marker = match plain.len() - drawn.len() {
        ..NOTICEABLE_BYTES => String::new(),
        _ => format!("[… {}{MARKER_END}", plain.chars().count() - drawn.chars().count()),
    };
    format!("{marker}{drawn}{}", &line[inside.len()..]).into()
}

/// The program's own text in a line that `as_displayed` gave.
pub fn without_marker(line: &str) -> &str {
    line.strip_prefix("[… ").and_then(|rest| rest.split_once(MARKER_END)).map_or(line, |(_, drawn)| drawn)
}
