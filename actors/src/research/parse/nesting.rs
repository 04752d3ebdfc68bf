//! Estimates how deeply HTML nests before it is parsed, since the parser's time is quadratic in the depth.

/// Browsers stop nesting here too.
const MAX_DEPTH: usize = 512;
/// Elements that have no content, or that the next of their kind closes.
const FLAT: [&str; 26] = [
    "area", "base", "br", "col", "embed", "hr", "img", "input", "link", "meta", "param", "source", "track", "wbr", "p",
    "li", "dt", "dd", "tr", "td", "th", "option", "tbody", "thead", "a", "body",
];
/// The end of one of these also ends whatever was left open in it.
const ENCLOSING: [&str; 10] = ["div", "section", "article", "table", "ul", "ol", "dl", "pre", "blockquote", "svg"];

pub fn is_excessive(html: &str) -> bool {
    let html = html.to_ascii_lowercase();
    let (mut rest, mut open) = (html.as_str(), Vec::new());
    while let Some((_, tag)) = rest.split_once('<') {
        let (is_end, tag) = tag.strip_prefix('/').map_or((false, tag), |tag| (true, tag));
        let name;
        (name, rest) = tag.split_at(tag.find([' ', '\t', '\r', '\n', '/', '>', '<']).unwrap_or(tag.len()));
        if name.starts_with("!--") {
            rest = tag.split_once("-->").map_or("", |(_, rest)| rest);
        } else if !name.starts_with(|letter: char| letter.is_ascii_alphabetic()) || FLAT.contains(&name) {
            continue;
        } else if is_end {
            match open.iter().rposition(|open| *open == name) {
                Some(at) if ENCLOSING.contains(&name) => open.truncate(at),
                Some(at) => drop(open.remove(at)),
                None => {}
            }
        } else if matches!(name, "script" | "style") {
            rest = rest.split_once(&format!("</{name}")).map_or("", |(_, rest)| rest);
        } else {
            // Only in SVG and MathML does a slash close a tag.
            let closes_itself =
                rest.split('<').next().and_then(|tag| tag.split_once('>')).is_some_and(|(tag, _)| {
                    tag.ends_with('/') && open.iter().any(|open| matches!(*open, "svg" | "math"))
                });
            open.extend((!closes_itself).then_some(name));
            if open.len() > MAX_DEPTH {
                return true;
            }
        }
    }
    false
}
