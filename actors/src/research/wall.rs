//! Recognises a CAPTCHA, a block page or a login wall that a site sends as if it were the page.
//!
//! An article about such pages uses their words too, but in the middle of its own sentences. A wall opens its sentences
//! with them, has the form or the widget itself, and says little else. So signs are counted against the page's length.

use dom_query::Document;

use super::Problem;
use super::findings::Kind;
use super::parse::Block;
use super::web::{Media, Page};

/// Up to so many bytes of text, so many signs make a wall. The common challenge pages have under 2,000 bytes.
const SIGNS_NEEDED: [(usize, usize); 3] = [(250, 1), (4000, 2), (12_000, 3)];
const COURTESIES: [&str; 5] = ["sorry, but ", "sorry, ", "to continue, ", "please ", "请"];

/// Each list has its entries between `|`.
struct Wall {
    name: &'static str,
    /// Whole titles or headings.
    titles: &'static str,
    /// How its sentences begin.
    openings: &'static str,
    /// Whole steps of its address.
    paths: &'static str,
    /// A CSS selector.
    elements: &'static str,
}

const WALLS: [Wall; 2] = [
    Wall {
        name: "a CAPTCHA or a block page",
        titles: "just a moment|one moment|one more step|attention required|access denied|forbidden|403 forbidden|blocked|\
            security check|robot check|bot verification|human verification|verification required|client challenge|\
            request rejected|too many requests|安全验证|人机验证",
        openings: "verify you are|verify you're|verify that you are|verify that you're|verifying you are|\
            confirm you are|confirm you're|confirm that you are|let's confirm you are|prove you are|prove you're|\
            prove your humanity|are you a robot|are you a human|are you human|i'm not a robot|i am not a robot|\
            making sure you're not a bot|we just need to make sure you|checking your browser|\
            checking if the site connection|performing security verification|enable javascript and cookies|\
            enable js and|enable cookies|complete the security check|complete the captcha|complete the challenge|\
            complete the following challenge|solve the captcha|solve this captcha|press & hold|press and hold to|\
            enter the characters you see|type the characters you see|our systems have detected|we have detected unusual|\
            we've detected unusual|this page checks to see|pardon our interruption|as you were browsing|\
            you have been blocked|you've been blocked|you are being rate limited|why have i been blocked|\
            why do i have to complete|you are unable to access|you don't have permission to access|\
            your request has been blocked|your request was blocked|your ip address has been|your ip has been|\
            your access to this|access to this page has been|the requested url was rejected|your support id is|\
            this website is using a security service|this website uses a security service|request unsuccessful|\
            you are seeing this because the administrator|cloudflare ray id|ray id:|incapsula incident id|\
            完成安全验证|完成下方验证|输入验证码|拖动滑块",
        paths: "captcha|showcaptcha|challenge|blocked|sorry",
        elements: ".g-recaptcha, .h-captcha, .cf-turnstile, #px-captcha, #challenge-form, #challenge-error-text, \
            #cf-error-details, #anubis_challenge, form[action*=aptcha], form[id*=aptcha], iframe[src*=aptcha], \
            input[name*=aptcha]",
    },
    Wall {
        name: "a login page",
        titles: "sign in|log in|login|sign up|sign in required|login required|authentication required|members only|登录",
        openings: "sign in to continue|log in to continue|login to continue|sign in to view|log in to view|\
            sign in to see|log in to see|sign in to read|log in to read|sign in to your account|log in to your account|\
            sign in or |log in or |sign up to continue|subscribe to continue|subscribe to read|\
            create a free account to|you must be logged in|you must be signed in|you must log in|you must sign in|\
            you need to sign in|you need to log in|you need to be logged in|this content is for members|\
            this content is only available to|forgot password|forgot your password|don't have an account|\
            already have an account|already a subscriber|already a member|先登录|登录后|忘记密码",
        paths: "login|signin|sign-in|sign_in|authwall|sso",
        elements: "input[type=password]",
    },
];

/// `blocks` is what the page has been parsed into.
pub fn check(page: &Page, blocks: &[Block]) -> Result<(), Problem> {
    let bytes: usize = blocks.iter().map(|block| block.text.len()).sum();
    let needed = SIGNS_NEEDED.iter().find(|(most, _)| bytes <= *most);
    let Some((_, needed)) = needed.filter(|_| blocks.iter().all(|block| block.kind != Kind::Code)) else {
        return Ok(());
    };
    let document = Document::from(if page.media == Media::Html { page.text.as_str() } else { "" });
    let title = document.select_single("title").text();
    let names = title.split(['|', '·', '–', '—']).flat_map(|part| part.split(" - "));
    let headings = blocks.iter().map(|block| block.section.heading.as_str());
    let prose = blocks.iter().filter(|block| block.kind != Kind::Quote).map(|block| block.text.as_str());
    let sentences: Vec<_> = names.chain(headings).chain(prose).flat_map(sentences).collect();
    let path = page.url.path().to_lowercase();

    let signs = |wall: &Wall| {
        let opens = |opening: &&str| sentences.iter().any(|sentence| sentence.starts_with(opening));
        let is_titled = wall.titles.split('|').any(|title| sentences.iter().any(|sentence| sentence == title));
        // A manual's page about logging in has this title and this address too, so the two count as one sign.
        let is_named = is_titled || wall.paths.split('|').any(|own| path.split(['/', '.']).any(|step| step == own));
        wall.openings.split('|').filter(opens).count()
            + usize::from(is_named)
            + usize::from(document.select(wall.elements).exists())
    };
    match WALLS.iter().find(|wall| signs(wall) >= *needed) {
        Some(Wall { name, .. }) => Err(Problem {
            code: "blocked",
            message: format!("the site sent {name} in place of the page; open the page in a browser"),
        }),
        None => Ok(()),
    }
}

/// In lower case, and without a courtesy at the start.
fn sentences(text: &str) -> Vec<String> {
    let plain = |sentence: &str| {
        let bare = COURTESIES.iter().fold(sentence.trim(), |rest, word| rest.strip_prefix(word).unwrap_or(rest));
        bare.to_owned()
    };
    text.to_lowercase().replace('’', "'").split(['.', '!', '?', '…', '\n', '。', '，']).map(plain).collect()
}
