//! Cuts a page into blocks under their headings.

mod html;
mod markdown;
mod nesting;

use std::sync::Arc;

use super::Problem;
use super::findings::Kind;
use super::web::Media;
use trommel_core::text::start_of;

/// A larger block is split. Code is less use in pieces, and gets more room.
const PROSE_BYTES: usize = 900;
const CODE_BYTES: usize = 2000;
const HEADING_BYTES: usize = 160;
/// A page with more text than this may be about CAPTCHAs or JavaScript, but is no mere notice.
const NOTICE_BYTES: usize = 600;
const CHALLENGES: [&str; 10] = [
    "captcha",
    "you are human",
    "you are a human",
    "not a robot",
    "are you a robot",
    "just a moment",
    "checking your browser",
    "access denied",
    "unusual traffic",
    "attention required",
];
const SHELLS: [&str; 5] = ["enable javascript", "requires javascript", "javascript is ", "loading...", "loading…"];

#[derive(Debug, Default)]
pub struct Block {
    pub kind: Kind,
    pub text: String,
    pub language: String,
    pub section: Arc<Section>,
}

#[derive(Debug, Default)]
pub struct Section {
    pub heading: String,
    /// The heading above that one.
    pub outer: String,
    pub anchor: String,
}

pub fn parse(text: &str, media: &Media) -> Result<Vec<Block>, Problem> {
    let problem = |code, message: &str| Err(Problem { code, message: message.to_owned() });
    let mut outline = Outline::default();
    let mut title = String::new();
    match media {
        Media::Html if nesting::is_excessive(text) => return problem("too_deep", "the page is nested too deeply"),
        Media::Html => title = html::read(text, &mut outline),
        Media::Markdown => markdown::read(text, &mut outline),
        Media::Plain => markdown::read_plain(text, &mut outline),
    }
    outline.close(0);
    let blocks = outline.blocks;
    let bytes: usize = blocks.iter().map(|block| block.text.len()).sum();
    if bytes < NOTICE_BYTES && matches!(media, Media::Html) {
        let texts = blocks.iter().flat_map(|block| [block.section.heading.as_str(), &block.text]);
        let notice = texts.chain([title.as_str()]).collect::<Vec<_>>().join(" ").to_lowercase();
        if CHALLENGES.iter().any(|sign| notice.contains(sign)) {
            return problem("blocked", "the site sent a challenge or a refusal in place of the page");
        }
        if bytes < NOTICE_BYTES / 3 && SHELLS.iter().any(|sign| notice.contains(sign)) {
            return problem("empty", "the page shows its text only with JavaScript");
        }
    }
    if blocks.is_empty() {
        problem("empty", "the page has no readable text; it may need JavaScript")
    } else {
        Ok(blocks)
    }
}

/// Collects blocks, and knows which headings are open.
#[derive(Default)]
struct Outline {
    blocks: Vec<Block>,
    open: Vec<(usize, Arc<Section>)>,
    /// The last heading, while nothing stands under it.
    bare: Option<(usize, String)>,
}

impl Outline {
    fn section(&self) -> Arc<Section> {
        self.open.last().map(|(_, section)| section.clone()).unwrap_or_default()
    }

    /// Ends the sections from `level` down. A heading with nothing under it would be lost, so it becomes a block.
    fn close(&mut self, level: usize) {
        self.open.retain(|(open, _)| *open < level);
        if let Some((_, text)) = self.bare.take().filter(|(bare, _)| *bare >= level) {
            self.push(Kind::Heading, &text, "");
        }
    }

    fn heading(&mut self, level: usize, text: &str, anchor: &str) {
        let text = text.trim_matches(|letter: char| letter.is_whitespace() || "¶§\u{200b}".contains(letter));
        if text.is_empty() {
            return;
        }
        self.close(level);
        // A signature is evidence in itself, and a long heading would not survive as a label.
        if text.contains('(') || text.len() > HEADING_BYTES {
            self.push(Kind::Heading, text, "");
        } else {
            self.bare = Some((level, text.to_owned()));
        }
        let (heading, outer) = (start_of(text, HEADING_BYTES).to_owned(), self.section().heading.clone());
        let anchor = if anchor.len() <= HEADING_BYTES { anchor.to_owned() } else { String::new() };
        self.open.push((level, Arc::new(Section { heading, outer, anchor })));
    }

    fn push(&mut self, kind: Kind, text: &str, language: &str) {
        let is_code = kind == Kind::Code;
        let (mut rest, most) = (text, if is_code { CODE_BYTES } else { PROSE_BYTES });
        while !rest.is_empty() {
            let piece;
            (piece, rest) = rest.split_at(cut(rest, most));
            let text = if is_code { piece.trim_matches(['\n', '\r']) } else { piece.trim() };
            if text.chars().any(char::is_alphanumeric) || (is_code && !text.trim().is_empty()) {
                let language = start_of(language, 24).to_owned();
                self.blocks.push(Block { kind, text: text.to_owned(), language, section: self.section() });
                self.bare = None;
            }
        }
    }
}

/// Where the first piece of `text` ends: at the strongest break in the later part of `most` bytes.
fn cut(text: &str, most: usize) -> usize {
    let start = start_of(text, most);
    let after = |mark: &str| start.rfind(mark).filter(|at| *at > most / 3).map(|at| at + mark.len());
    if start.len() == text.len() {
        return text.len();
    }
    ["\n\n", "\n- ", "\n", ". ", "。", " "]
        .into_iter()
        .find_map(|mark| after(mark).map(|end| if mark == "\n- " { end - 2 } else { end }))
        .unwrap_or(start.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shape(text: &str, media: Media) -> Vec<String> {
        let show =
            |block: &Block| format!("{:?}{}|{}|{}", block.kind, block.language, block.section.heading, block.text);
        parse(text, &media).unwrap().iter().map(show).collect()
    }

    #[test]
    fn html_keeps_content_and_drops_furniture() {
        let page = "<nav>Home</nav><div class='cookie-banner'>Accept</div><script>x()</script><h1>Pools</h1>\
            <p>Set <b>the</b>\n size.</p><pre><code class='language-rust'>if a {\n    b &lt; c\n}</code></pre>\
            <ul><li><p>one</p><li>two</ul><table><tr><th>k<th>v<tr><td>a<td>1</table><blockquote>Said</blockquote>";
        let expected = [
            "Paragraph|Pools|Set the size.",
            "Coderust|Pools|if a {\n    b < c\n}",
            "List|Pools|- one\n- two",
            "Table|Pools|k | v\na | 1",
            "Quote|Pools|Said",
        ];
        assert_eq!(shape(page, Media::Html), expected);
    }

    #[test]
    fn a_fence_hides_what_looks_like_a_heading() {
        let page = "# Use\n\nRun it:\n```sh\n# twice\n\n  go\n```\n- a\n- b\n\nEnd\n---\n> so";
        let expected = ["Paragraph|Use|Run it:", "Codesh|Use|# twice\n\n  go", "List|Use|- a\n- b", "Quote|End|> so"];
        assert_eq!(shape(page, Media::Markdown), expected);
    }

    #[test]
    fn an_oversized_block_is_split_without_loss() {
        let text = "缓存过期。".repeat(1000);
        let blocks = parse(&text, &Media::Plain).unwrap();
        assert!(blocks.iter().all(|block| block.text.len() <= PROSE_BYTES && block.text.ends_with('。')));
        assert_eq!(blocks.iter().map(|block| block.text.as_str()).collect::<String>(), text);
    }

    #[test]
    fn pages_without_content_say_why() {
        for (page, code) in [
            ("<title>Just a moment...</title><p>Wait.".to_owned(), "blocked"),
            ("<div id=root></div><noscript>Please enable JavaScript.</noscript>".to_owned(), "empty"),
            ("<div>".repeat(50_000), "too_deep"),
            ("<span><div></span>".repeat(50_000), "too_deep"),
        ] {
            assert_eq!(parse(&page, &Media::Html).unwrap_err().code, code);
        }
        assert_eq!(shape(&"<p>unclosed<br>".repeat(5000), Media::Html).len(), 5000);
    }
}
