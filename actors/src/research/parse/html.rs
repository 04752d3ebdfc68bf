//! Reads HTML, without its navigation, banners and scripts. Hidden containers count: pre-rendered text waits in them.

use dom_query::{Document, NodeRef};

use super::{Kind, Outline};

const UNREAD: [&str; 14] = [
    "head", "script", "style", "nav", "footer", "svg", "button", "select", "textarea", "iframe", "dialog", "canvas",
    "object", "video",
];
const ROLES: [&str; 6] = ["navigation", "banner", "contentinfo", "search", "dialog", "menu"];
/// Whole class names and ids. A part would also match a wrapper such as `has-sidebar`.
const FURNITURE: [&str; 22] = [
    "sidebar",
    "navbar",
    "nav",
    "menu",
    "toc",
    "breadcrumb",
    "breadcrumbs",
    "footer",
    "cookie-banner",
    "cookie-notice",
    "cookie-consent",
    "advertisement",
    "headerlink",
    "hash-link",
    "doc-anchor",
    "anchor",
    "linenos",
    "lineno",
    "sr-only",
    "skip-link",
    "pagination",
    "table-of-contents",
];
const BREAKING: [&str; 19] = [
    "p",
    "div",
    "section",
    "article",
    "main",
    "header",
    "aside",
    "details",
    "summary",
    "figure",
    "figcaption",
    "caption",
    "form",
    "address",
    "hr",
    "dd",
    "dl",
    "li",
    "tr",
];
/// A defined term ranks below every heading.
const TERM_LEVEL: usize = 7;

enum Step<'a> {
    Enter(NodeRef<'a>),
    Leave(NodeRef<'a>),
}

/// Visits the tree without recursion. `visit` says whether to go into a node, and only such a node is left.
fn walk<'a>(root: NodeRef<'a>, mut visit: impl FnMut(&Step<'a>) -> bool) {
    let mut steps: Vec<_> = root.children_it(true).map(Step::Enter).collect();
    while let Some(step) = steps.pop() {
        if let (true, Step::Enter(node)) = (visit(&step), step) {
            steps.push(Step::Leave(node));
            steps.extend(node.children_it(true).map(Step::Enter));
        }
    }
}

/// Returns the page's title.
pub fn read(html: &str, outline: &mut Outline) -> String {
    let document = Document::from(html);
    let mut reader = Reader { outline, text: String::new(), linked: 0, links: 0, terms: 0, containers: Vec::new() };
    walk(document.root(), |step| match step {
        Step::Enter(node) => reader.enter(node),
        Step::Leave(node) => {
            reader.leave(node);
            false
        }
    });
    reader.flush();
    document.select_single("title").text().to_string()
}

struct Reader<'a> {
    outline: &'a mut Outline,
    text: String,
    /// The bytes of `text` that are in links.
    linked: usize,
    /// The open links, definition lists, and lists, quotes and tables.
    links: usize,
    terms: usize,
    containers: Vec<Kind>,
}

impl Reader<'_> {
    fn enter(&mut self, node: &NodeRef) -> bool {
        if node.is_text() {
            let before = self.text.len();
            append(&mut self.text, &node.text());
            self.linked += if self.links > 0 { self.text.len() - before } else { 0 };
        }
        let Some(name) = node.node_name().filter(|name| !is_furniture(node, name)) else { return false };
        match &*name {
            "h1" | "h2" | "h3" | "h4" | "h5" | "h6" | "dt" => {
                self.flush();
                let (level, mut text) = (name[1..].parse().unwrap_or(TERM_LEVEL + self.terms), String::new());
                append(&mut text, &verbatim(node));
                let opened = || node.parent().filter(|_| node.prev_element_sibling().is_none())?.id_attr();
                self.outline.heading(level, &text, &node.id_attr().or_else(opened).unwrap_or_default());
                return false;
            }
            "pre" => {
                self.flush();
                self.outline.push(Kind::Code, &verbatim(node), &language(node).unwrap_or_default());
                return false;
            }
            "a" => self.links += 1,
            "br" => self.new_line(),
            "td" | "th" if !self.text.is_empty() && !self.text.ends_with('\n') => append(&mut self.text, " | "),
            "li" => {
                self.new_line();
                self.text.push_str("- ");
            }
            name => {
                self.terms += usize::from(name == "dl");
                self.boundary(name);
                self.containers.extend(container(name));
            }
        }
        true
    }

    fn leave(&mut self, node: &NodeRef) {
        let name = node.node_name().unwrap_or_default();
        if container(&name).is_some() {
            if self.containers.len() == 1 {
                self.flush();
            }
            self.containers.pop();
        }
        self.boundary(&name);
        match &*name {
            "a" => self.links -= 1,
            "dl" => {
                self.flush();
                self.outline.close(TERM_LEVEL + self.terms);
                self.terms -= 1;
            }
            _ => {}
        }
    }

    fn boundary(&mut self, name: &str) {
        if BREAKING.contains(&name) || container(name).is_some() {
            match self.containers.last() {
                None => self.flush(),
                Some(Kind::Table) if name != "tr" => append(&mut self.text, " "),
                Some(_) => self.new_line(),
            }
        }
    }

    fn new_line(&mut self) {
        if !self.text.is_empty() && !self.text.ends_with('\n') && !self.text.ends_with("\n- ") && self.text != "- " {
            self.text.truncate(self.text.trim_end().len());
            self.text.push('\n');
        }
    }

    fn flush(&mut self) {
        let (text, linked) = (std::mem::take(&mut self.text), std::mem::take(&mut self.linked));
        // What is nearly all links is a menu by another name.
        if linked * 10 <= text.len() * 8 {
            self.outline.push(self.containers.first().copied().unwrap_or_default(), &text, "");
        }
    }
}

fn container(name: &str) -> Option<Kind> {
    match name {
        "ul" | "ol" => Some(Kind::List),
        "blockquote" => Some(Kind::Quote),
        "table" => Some(Kind::Table),
        _ => None,
    }
}

fn is_furniture(node: &NodeRef, name: &str) -> bool {
    // A section's id comes from its title, and a heading may be its own anchor.
    let may_be_named = matches!(name, "div" | "aside" | "header" | "ul" | "ol" | "span" | "td" | "a");
    let is_named = |attribute| {
        node.attr(attribute).is_some_and(|names| names.split_ascii_whitespace().any(|name| FURNITURE.contains(&name)))
    };
    UNREAD.contains(&name)
        || node.attr("role").is_some_and(|role| ROLES.contains(&&*role))
        || (may_be_named && (is_named("class") || is_named("id")))
}

/// Adds text with its white space collapsed, as a browser shows it.
fn append(to: &mut String, text: &str) {
    for letter in text.chars() {
        if !letter.is_whitespace() {
            to.push(letter);
        } else if !to.is_empty() && !to.ends_with([' ', '\n']) {
            to.push(' ');
        }
    }
}

/// Highlighters end a line with `<br>` or give each its own `<div>`.
fn verbatim(root: &NodeRef) -> String {
    let mut text = String::new();
    walk(*root, |step| {
        match step {
            Step::Enter(node) if node.is_text() => text.push_str(&node.text()),
            Step::Enter(node) if node.has_name("br") => text.push('\n'),
            Step::Enter(node) => return node.node_name().is_some_and(|name| !is_furniture(node, &name)),
            Step::Leave(node) if node.has_name("div") && !text.ends_with('\n') => text.push('\n'),
            Step::Leave(_) => {}
        }
        false
    });
    text
}

fn language(pre: &NodeRef) -> Option<String> {
    let code = pre.children_it(false).find(|child| child.has_name("code"));
    code.into_iter().chain([*pre]).chain(pre.ancestors_it(Some(2))).find_map(|node| {
        let classes = node.class().unwrap_or_default();
        let prefixes = ["language-", "lang-", "highlight-source-", "highlight-"];
        let named = classes.split(' ').find_map(|class| prefixes.iter().find_map(|prefix| class.strip_prefix(prefix)));
        named.map(str::to_owned).or_else(|| Some(node.attr("data-language").or(node.attr("data-lang"))?.to_string()))
    })
}
