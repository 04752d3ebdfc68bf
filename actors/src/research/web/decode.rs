//! Turns a response's bytes into text, or says why they are not text.

use std::io::{ErrorKind, Read};
use std::sync::LazyLock;

use encoding_rs::{Encoding, UTF_8};
use flate2::read::MultiGzDecoder;
use regex::bytes::Regex;

use super::{Media, Problem, problem};

/// Browsers look for a charset in the first 1,024 bytes, but real pages put it later.
const SNIFFED_BYTES: usize = 4096;

/// `None` if the server does not say, and the content has to.
pub fn media(content_type: &str, path: &str) -> Result<Option<Media>, Problem> {
    let essence = content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
    Ok(Some(match essence.as_str() {
        "text/html" | "application/xhtml+xml" => Media::Html,
        "text/markdown" | "text/x-markdown" => Media::Markdown,
        // Code hosts serve every raw file as plain text.
        "" | "text/plain" if path.ends_with(".md") || path.ends_with(".markdown") => Media::Markdown,
        "" => return Ok(None),
        "application/json" | "application/xml" | "application/yaml" | "application/toml" => Media::Plain,
        other if other.starts_with("text/") => Media::Plain,
        other => return Err(not_text(other)),
    }))
}

fn not_text(kind: &str) -> Problem {
    problem("unsupported_type", format!("skipped: the page is {kind:.80}, not text; open it with another tool"))
}

/// At most one byte more than `limit`, so that the caller sees an excess. A body that `is_cut` may end anywhere.
pub fn gunzip(bytes: &[u8], limit: usize, is_cut: bool) -> Result<Vec<u8>, Problem> {
    let mut plain = Vec::new();
    match MultiGzDecoder::new(bytes).take(limit as u64 + 1).read_to_end(&mut plain) {
        Err(error) if !(is_cut && error.kind() == ErrorKind::UnexpectedEof) => {
            Err(problem("fetch_failed", format!("the page's gzip is damaged ({error}); try again later")))
        }
        _ => Ok(plain),
    }
}

pub fn text(bytes: &[u8], content_type: &str, media: Option<Media>) -> Result<(Media, String), Problem> {
    static HEADER: LazyLock<Regex> = LazyLock::new(|| pattern(r#"(?i-u);\s*charset\s*=\s*["']?([\w:.-]+)"#));
    static META: LazyLock<Regex> = LazyLock::new(|| pattern(r#"(?i-u)<meta\s[^>]*?charset\s*=\s*["']?\s*([\w:.-]+)"#));
    static HTML: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i-u)<(!doctype html|html|head|body)[\s>]"));

    let start = &bytes[..bytes.len().min(SNIFFED_BYTES)];
    if start.starts_with(b"%PDF-") {
        return Err(not_text("application/pdf"));
    }
    let media = media.unwrap_or_else(|| if HTML.is_match(start) { Media::Html } else { Media::Plain });
    let declared = |regex: &Regex, within: &[u8]| Encoding::for_label_no_replacement(&regex.captures(within)?[1]);
    // A meta element that could be read as ASCII is not UTF-16, whatever it says.
    let in_meta = || declared(&META, start).filter(|_| media == Media::Html).map(Encoding::output_encoding);
    let (text, ..) = declared(&HEADER, content_type.as_bytes()).or_else(in_meta).unwrap_or(UTF_8).decode(bytes);
    if text.bytes().take(SNIFFED_BYTES).any(|byte| byte == 0) {
        return Err(not_text("binary data"));
    }
    Ok((media, text.into_owned()))
}

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("a valid pattern")
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn check(content_type: &str, bytes: &[u8]) -> Result<String, &'static str> {
        let decoded = media(content_type, "/").and_then(|media| text(bytes, content_type, media));
        decoded.map(|(_, text)| text).map_err(|problem| problem.code)
    }

    #[test]
    fn the_header_names_the_charset_before_the_page_does() {
        assert!(check("text/html; charset=\"GBK\"", b"<meta charset=utf-8>\xd6\xd0").unwrap().ends_with('中'));
        assert!(check("text/html; charset=odd", b"<meta charset='gb2312'>\xd6\xd0").unwrap().ends_with('中'));
        assert!(check("text/plain", "<meta charset=gbk>中".as_bytes()).unwrap().ends_with('中'));
        assert!(check("", "<html><meta charset=utf-16>中".as_bytes()).unwrap().ends_with('中'));
        assert_eq!(check("text/plain", b"\xff\xfea\0").unwrap(), "a");
    }

    #[test]
    fn binary_is_skipped_whatever_it_is_called() {
        for (content_type, bytes) in [("image/png", &b"a"[..]), ("text/html", b"%PDF-1.7"), ("", b"PK\x03\x04\0\0")] {
            assert_eq!(check(content_type, bytes), Err("unsupported_type"));
        }
    }

    #[test]
    fn gzip_stops_at_the_limit() {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(&vec![b'a'; 1 << 20]).unwrap();
        let packed = encoder.finish().unwrap();
        assert_eq!(gunzip(&packed, 100, false).unwrap().len(), 101);
        assert!(!gunzip(&packed[..packed.len() / 2], 1 << 20, true).unwrap().is_empty());
        assert!(gunzip(&packed[..packed.len() / 2], 1 << 20, false).is_err());
    }
}
