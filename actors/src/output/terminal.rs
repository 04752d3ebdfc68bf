//! Reduces a line to what a terminal would have left on the screen.

use std::borrow::Cow;

/// `line` without escape sequences and without the text that a carriage return drew over. A final `\r` stays.
pub fn as_displayed(line: &str) -> Cow<'_, str> {
    let inside = line.strip_suffix('\r').unwrap_or(line);
    if memchr::memchr2(0x1b, b'\r', inside.as_bytes()).is_none() {
        return line.into();
    }
    let plain = anstream::adapter::strip_str(inside).to_string();
    let drawn = plain.rsplit('\r').find(|text| !text.trim().is_empty()).unwrap_or_default();
    format!("{drawn}{}", &line[inside.len()..]).into()
}
