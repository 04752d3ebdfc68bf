//! `trommel research` between stand-ins for the search providers and for the sites that they find.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use serde_json::{Value, json};

use crate::support::{Message, Setup, Upstream, Wire, gzip};

pub const QUESTION: &str = "How does a semaphore limit concurrent access?";
pub const ANSWER: &str = "A semaphore limits concurrent access by handing out a fixed number of permits to tasks.";
const KEY: &str = "key-of-the-test";

/// Every provider's address is `upstream`, and only `sites` may be fetched.
pub fn setup(provider: &str, sites: &[&Upstream]) -> Setup {
    let setup = Setup::new();
    let url = setup.upstream.url();
    let allowed: Vec<_> = sites.iter().map(|site| site.url().replace("http://", "")).collect();
    setup
        .env("TROMMEL_RESEARCH__PROVIDER", provider)
        .env("BRAVE_BASE_URL", &url)
        .env("SEARXNG_URL", &url)
        .env("TROMMEL_RESEARCH__TAVILY_URL", &url)
        .env("TROMMEL_RESEARCH__ALLOW_HOSTS", json!(allowed))
}

#[track_caller]
pub fn research(setup: &Setup, question: &str) -> Value {
    let output = setup.command(&["research", question, "--json"]).output().unwrap();
    let (stdout, stderr) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    assert!(!stdout.contains(KEY) && !stderr.contains(KEY), "the key is shown: {stdout}{stderr}");
    let result: Value = serde_json::from_str(&stdout).unwrap_or_else(|_| panic!("not JSON: {stdout}{stderr}"));
    assert_eq!(output.status.code(), Some(i32::from(!result["error"].is_null())), "{result}");
    result
}

pub fn reply(status: u16, body: Value) -> Message {
    Message::response(status).with("content-type", "application/json").with_body(body.to_string())
}

pub fn page(content_type: &str, body: impl Into<Vec<u8>>) -> Message {
    Message::response(200).with("content-type", content_type).with_body(body)
}

pub fn article(text: &str) -> Message {
    page("text/html", format!("<html><body><h1>Semaphore</h1><p>{text}</p></body></html>"))
}

pub fn redirect(location: &str) -> Message {
    Message::response(302).with("location", location).with_body("")
}

/// In a shape that each provider's reader takes.
pub fn hits(urls: impl Iterator<Item = String>, snippet: &str) -> Vec<Value> {
    urls.map(|url| json!({"title": snippet, "url": url, "description": snippet, "content": snippet})).collect()
}

fn numbered(site: &Upstream, range: Range<usize>) -> Vec<Value> {
    hits(range.map(|number| format!("{}/{number}", site.url())), ANSWER)
}

/// Researches with one search result for each of `sites`.
pub fn visit(setup: &Setup, sites: &[&Upstream], question: &str) -> Value {
    let urls = sites.iter().map(|site| format!("{}/page", site.url()));
    setup.upstream.reply(reply(200, json!({"results": hits(urls, question)})));
    research(setup, question)
}

#[track_caller]
pub fn diagnostic<'a>(result: &'a Value, site: &Upstream) -> &'a Value {
    let url = format!("{}/page", site.url());
    let found = result["metadata"]["diagnostics"].as_array().into_iter().flatten().find(|entry| entry["url"] == url);
    found.unwrap_or_else(|| panic!("no diagnostic for {url}: {result}"))
}

#[track_caller]
fn assert_quotes(result: &Value, text: &str) {
    assert!(result["sources"].to_string().contains(text), "{text} is not in {result}");
}

/// Writes a chunk, unless the client has hung up, which `Wire` takes for a failure.
fn offer(wire: &mut Wire, text: &str) -> bool {
    catch_unwind(AssertUnwindSafe(|| wire.write_chunk(text.as_bytes()))).is_ok()
}

fn parameter(request: &Message, name: &str) -> String {
    let mut pairs = url::form_urlencoded::parse(request.path().split_once('?').unwrap().1.as_bytes());
    pairs.find(|(known, _)| known == name).unwrap().1.into_owned()
}

#[test]
fn brave_is_asked_page_by_page_with_a_shortened_query() {
    let site = Upstream::start();
    let setup = setup("auto", &[&site]).env("BRAVE_API_KEY", KEY).env("TROMMEL_RESEARCH__SEARCH_RESULTS", 50);
    for (range, more) in [(0..20, true), (15..35, false)] {
        let body = json!({"query": {"more_results_available": more}, "web": {"results": numbered(&site, range)}});
        setup.upstream.reply(reply(200, body));
    }
    let result = research(&setup, &format!("{QUESTION}{}", " why".repeat(200)));
    assert_eq!(result["metadata"]["search_results"], 35, "{result}");
    let requests = setup.upstream.take();
    assert_eq!(requests.iter().map(|request| parameter(request, "offset")).collect::<Vec<_>>(), ["0", "1"]);
    for request in &requests {
        assert!(request.start.starts_with("GET /res/v1/web/search?"));
        assert_eq!(request.header("x-subscription-token"), Some(KEY));
        assert_eq!(parameter(request, "count"), "20");
        assert_eq!(parameter(request, "q").split(' ').count(), 50);
    }
    assert!(site.take().iter().all(|request| !format!("{request:?}").contains(KEY)));
}

#[test]
fn brave_is_asked_again_when_its_window_resets_soon() {
    let site = Upstream::start();
    let setup = setup("brave", &[&site]).env("BRAVE_API_KEY", KEY);
    let limited = reply(429, json!({})).with("x-ratelimit-limit", "1, 0").with("x-ratelimit-remaining", "0, 0");
    setup.upstream.reply(limited.with("x-ratelimit-reset", "0, 86400"));
    setup.upstream.reply(reply(200, json!({"web": {"results": numbered(&site, 0..1)}})));
    site.reply(article(ANSWER));
    assert_quotes(&research(&setup, QUESTION), ANSWER);
}

#[test]
fn searxng_is_asked_until_a_page_brings_nothing_new() {
    let site = Upstream::start();
    let setup = setup("auto", &[&site]);
    for range in [0..4, 4..7, 4..7] {
        setup.upstream.reply(reply(200, json!({"results": numbered(&site, range), "unresponsive_engines": []})));
    }
    assert_eq!(research(&setup, QUESTION)["metadata"]["search_results"], 7);
    let requests = setup.upstream.take();
    assert_eq!(requests.iter().map(|request| parameter(request, "pageno")).collect::<Vec<_>>(), ["1", "2", "3"]);
    assert!(requests[0].start.starts_with("GET /search?"));
    assert_eq!([parameter(&requests[0], "q"), parameter(&requests[0], "format")], [QUESTION, "json"]);
}

#[test]
fn tavily_is_keyless_unless_it_has_a_key() {
    let keyless = setup("auto", &[]).env("SEARXNG_URL", "").env("TROMMEL_RESEARCH__SEARCH_RESULTS", 50);
    visit(&keyless, &[], &"锁".repeat(500));
    let request = keyless.upstream.take_one();
    assert!(request.start.starts_with("POST /search "));
    assert_eq!((request.header("x-tavily-access-mode"), request.header("authorization")), (Some("keyless"), None));
    assert_eq!(request.json(), json!({"query": "锁".repeat(400), "max_results": 20, "search_depth": "basic"}));

    let keyed = keyless.env("TAVILY_API_KEY", KEY);
    visit(&keyed, &[], QUESTION);
    let request = keyed.upstream.take_one();
    assert_eq!(request.header("authorization"), Some(format!("Bearer {KEY}").as_str()));
    assert_eq!(request.header("x-tavily-access-mode"), None);
}

#[test]
fn each_providers_errors_say_what_to_do() {
    let brave = |code| json!({"error": {"code": code, "detail": format!("about {KEY}")}});
    let outage = json!({"results": [], "unresponsive_engines": [["wikipedia", "timeout"]]});
    let keyless = json!({"error": {"code": "limit", "message": "used up", "retry_after_seconds": 600}});
    let cases = [
        (
            "brave",
            422,
            brave("SUBSCRIPTION_TOKEN_INVALID"),
            "search_auth",
            "research.brave_api_key comes from BRAVE_API_KEY",
        ),
        ("brave", 422, brave("VALIDATION"), "search_failed", "query"),
        ("brave", 429, brave("QUOTA_LIMITED"), "search_rate_limited", "later"),
        ("brave", 503, json!(null), "search_unavailable", "later"),
        ("searxng", 403, json!(null), "search_not_configured", "search.formats"),
        ("searxng", 400, json!({"error": "No query"}), "search_failed", "No query"),
        ("searxng", 200, outage, "search_unavailable", "wikipedia (timeout)"),
        ("searxng", 200, json!("a home page"), "search_failed", "SEARXNG_URL"),
        ("tavily", 401, json!({"detail": {"error": "Unauthorized"}}), "search_auth", "research.tavily_api_key"),
        ("tavily", 429, keyless, "search_rate_limited", "10 minutes, or set research.tavily_api_key"),
        ("tavily", 432, json!({}), "search_rate_limited", "research.tavily_api_key"),
    ];
    for (provider, status, body, code, advice) in cases {
        let setup = setup(provider, &[]).env("BRAVE_API_KEY", KEY);
        setup.upstream.reply(reply(status, body));
        let error = &research(&setup, QUESTION)["error"];
        assert_eq!(error["code"], code, "{provider} {status}: {error}");
        assert!(error["message"].as_str().unwrap().contains(advice), "{error}");
        setup.upstream.take_one();
    }
    assert_eq!(research(&setup("brave", &[]), QUESTION)["error"]["code"], "search_not_configured");
}

#[test]
fn a_site_that_is_not_allowed_gets_no_connection_even_by_redirect() {
    let [open, closed, moved, circular, with_password] = [(); 5].map(|()| Upstream::start());
    open.reply(redirect(&format!("{}/inner", closed.url())));
    moved.reply(redirect("../new"));
    moved.reply(article(ANSWER));
    (0..10).for_each(|_| circular.reply(redirect("/page")));
    with_password.reply(redirect(&with_password.url().replace("//", "//me:word@")));
    let setup = setup("tavily", &[&open, &moved, &circular, &with_password]);
    let result = visit(&setup, &[&open, &closed, &moved, &circular, &with_password], QUESTION);
    assert_eq!(closed.connections(), 0);
    for site in [&open, &closed] {
        assert_eq!(diagnostic(&result, site)["code"], "address_refused");
    }
    assert_eq!(diagnostic(&result, &circular)["code"], "too_many_redirects");
    assert_eq!(circular.take().len(), 6);
    assert_eq!(diagnostic(&result, &with_password)["code"], "invalid_url");
    assert_quotes(&result, ANSWER);
}

#[test]
fn neither_a_name_nor_the_providers_connection_gets_past_the_guard() {
    let (setup, site) = (setup("tavily", &[]), Upstream::start());
    let urls = [site.url().replace("127.0.0.1", "localhost"), format!("{}/page", setup.upstream.url())];
    setup.upstream.reply(reply(200, json!({"results": hits(urls.into_iter(), ANSWER)})));
    let result = research(&setup, QUESTION);
    assert_eq!(result["metadata"]["diagnostics"].to_string().matches("address_refused").count(), 2, "{result}");
    assert_eq!(site.connections(), 0);
    setup.upstream.take_one();
}

#[test]
fn gbk_is_decoded_by_header_or_meta() {
    let (text, gbk) =
        ("信号量限制并发访问", b"\xd0\xc5\xba\xc5\xc1\xbf\xcf\xde\xd6\xc6\xb2\xa2\xb7\xa2\xb7\xc3\xce\xca");
    for (content_type, meta) in [("text/html; charset=GBK", ""), ("text/html", "<meta charset=\"gbk\">")] {
        let site = Upstream::start();
        site.reply(page(content_type, [meta.as_bytes(), b"<p>", &gbk.repeat(8), b"</p>"].concat()));
        assert_quotes(&visit(&setup("tavily", &[&site]), &[&site], "信号量如何限制并发访问"), text);
    }
}

#[test]
fn binary_blocked_and_missing_pages_are_reported_apart() {
    let cases = [
        (page("application/pdf", "%PDF-1.7"), "unsupported_type", "application/pdf"),
        (page("text/html", "%PDF-1.7"), "unsupported_type", "application/pdf"),
        (Message::response(403).with_body("no"), "blocked", "403"),
        (Message::response(429).with_body("no"), "blocked", "429"),
        (article("One moment").with("cf-mitigated", "challenge"), "blocked", "browser"),
        (Message::response(404).with_body("no"), "http_error", "404"),
    ];
    let sites = [(); 7].map(|()| Upstream::start());
    sites.iter().zip(&cases).for_each(|(site, (response, ..))| site.reply(response.clone()));
    sites[6].reply(page("text/plain", gzip(ANSWER.as_bytes())).with("content-encoding", "gzip"));
    let result = visit(&setup("tavily", &sites.each_ref()), &sites.each_ref(), QUESTION);
    for (site, (_, code, word)) in sites.iter().zip(cases) {
        let diagnostic = diagnostic(&result, site);
        assert!(diagnostic["code"] == code && diagnostic["message"].as_str().unwrap().contains(word), "{diagnostic}");
    }
    assert_quotes(&result, ANSWER);
}

#[test]
fn pages_that_trickle_or_never_end_do_not_hold_up_the_others() {
    let sites = [(); 5].map(|()| Upstream::start());
    let (trickling, unfinished) = (sites[0].hand_over(), sites[1].hand_over());
    let texts = [
        ANSWER,
        "Concurrent access waits at the semaphore until another holder drops its guard.",
        "To limit concurrent access to files, share one semaphore behind an Arc and acquire it first.",
    ];
    sites[2..].iter().zip(texts).for_each(|(site, text)| site.reply(article(text)));
    let setup = setup("tavily", &sites.each_ref()).env("TROMMEL_RESEARCH__FETCH_SECONDS", 3);
    let result = std::thread::scope(|scope| {
        let run = scope.spawn(|| visit(&setup, &sites.each_ref(), QUESTION));
        let (mut trickling, mut unfinished) = (trickling(), unfinished());
        unfinished.send(&article(ANSWER).with("content-length", 100_000));
        trickling.send(&Message::stream().with("content-type", "text/html"));
        while offer(&mut trickling, "<p>drip</p>") {
            std::thread::sleep(std::time::Duration::from_millis(50));
        }
        run.join().unwrap()
    });
    for site in &sites[..2] {
        assert_eq!(diagnostic(&result, site)["code"], "timeout");
    }
    texts.iter().for_each(|text| assert_quotes(&result, text));
}

#[test]
fn an_endless_page_is_cut_at_the_size_limit() {
    let site = Upstream::start();
    let endless = site.hand_over();
    let setup = setup("tavily", &[&site]).env("TROMMEL_RESEARCH__FETCH_KIB", 8);
    let result = std::thread::scope(|scope| {
        let run = scope.spawn(|| visit(&setup, &[&site], QUESTION));
        let mut wire = endless();
        wire.send(&Message::stream().with("content-type", "text/html"));
        wire.write_chunk(format!("<p>{ANSWER}</p>").as_bytes());
        while offer(&mut wire, &"<p>And so it goes on.</p>".repeat(100)) {}
        run.join().unwrap()
    });
    assert_quotes(&result, ANSWER);
}
