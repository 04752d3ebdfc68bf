//! What `trommel research` makes of the pages that it finds. The embedding model is absent, unless a test names one.

use std::net::TcpListener;
use std::sync::Arc;
use std::thread;

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::support::judge::{Fault, Judge, Protocol};
use crate::support::{Message, Setup, Wire};

const QUESTION: &str = "How does a semaphore limit access?";
const ANSWER: &str = "A semaphore limits access by handing out a fixed number of permits.";
const ASIDE: &str = "Bread rises best in a warm kitchen.";

/// A search provider that finds all of its own pages, each under its name.
struct Site {
    url: String,
    fetched: Arc<Mutex<Vec<String>>>,
}

impl Site {
    fn start(pages: &[(&'static str, String)]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let site = Self { url: format!("http://{}", listener.local_addr().unwrap()), fetched: Arc::default() };
        let hit = |(name, _): &(&str, String)| json!({"title": name, "url": site.page(name), "description": name});
        let results = json!({"type": "search", "web": {"results": pages.iter().map(hit).collect::<Vec<_>>()}});
        let (pages, fetched) = (pages.to_vec(), site.fetched.clone());
        thread::spawn(move || {
            for mut wire in listener.incoming().flatten().map(Wire::new) {
                let Some(request) = wire.read() else { continue };
                let page = pages.iter().find(|(name, _)| request.path().strip_prefix('/') == Some(name));
                fetched.lock().extend(page.map(|(name, _)| name.to_string()));
                let (media, body) = page.map_or(("application/json", results.to_string()), |(_, html)| {
                    ("text/html; charset=utf-8", html.clone())
                });
                wire.send(
                    &Message::response(200).with("content-type", media).with("connection", "close").with_body(body),
                );
            }
        });
        site
    }

    fn page(&self, name: &str) -> String {
        format!("{}/{name}", self.url)
    }

    #[track_caller]
    fn research(&self, setup: Setup, arguments: &[&str]) -> Value {
        let setup = setup.env("BRAVE_API_KEY", "key-of-the-test").env("BRAVE_BASE_URL", &self.url);
        let setup = setup.env("TROMMEL_RESEARCH__PROVIDER", "brave").env("TROMMEL_RESEARCH__ALLOW_HOSTS", "127.0.0.1");
        let output = setup.command(&[&["research", "--json"], arguments].concat()).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        serde_json::from_slice(&output.stdout).unwrap()
    }
}

fn article(paragraphs: &[&str]) -> String {
    format!("<nav>semaphore menu</nav><h1 id=top>Guide</h1><p>{}", paragraphs.join("<p>"))
}

fn texts(result: &Value) -> Vec<&str> {
    let blocks = result["sources"].as_array().unwrap().iter().flat_map(|source| source["evidence"].as_array().unwrap());
    blocks.map(|block| block["text"].as_str().unwrap()).collect()
}

fn codes(result: &Value) -> Vec<&str> {
    let diagnostics = result["metadata"]["diagnostics"].as_array().into_iter().flatten();
    diagnostics.map(|diagnostic| diagnostic["code"].as_str().unwrap()).collect()
}

#[test]
fn a_discarded_result_is_never_fetched_and_a_doubtful_one_is() {
    let site = Site::start(&[("baking", article(&[ASIDE])), ("doubtful", article(&[ASIDE, ANSWER]))]);
    let judge =
        Judge::start(|_, item, _| if item.contains("doubtful") || item.contains("permits") { 0.4 } else { 0.3 });
    let result = site.research(judge.setup(Protocol::SystemOne), &[QUESTION]);
    assert_eq!(*site.fetched.lock(), ["doubtful"]);
    let url = site.page("doubtful#top");
    let block = json!({"text": ANSWER, "type": "paragraph", "parent_heading": "Guide", "block_id": "d0b1", "url": url, "score": 0.4});
    assert_eq!(result["sources"][0]["evidence"], json!([block]));
    assert_eq!(result["metadata"]["judge"]["tokens"], 2 * Judge::TOKENS);
}

#[test]
fn late_blocks_are_judged_in_batches_and_the_baseline_asks_nobody() {
    let site = Site::start(&[("permits", article(&[vec![ASIDE; 69], vec![ANSWER]].concat()))]);
    let judge = Judge::wanting("permits");
    let both = site.research(judge.setup(Protocol::SystemOne), &[QUESTION, "--compare"]);
    let mut sizes: Vec<_> =
        judge.take().iter().map(|asked| asked.json()["state"]["items"].as_array().unwrap().len()).collect();
    sizes.sort_unstable();
    assert_eq!(sizes, [1, 10, 30, 30]);
    assert_eq!([texts(&both["jev"]), texts(&both["baseline"])], [[ANSWER]; 2]);
    assert!(both["baseline"]["metadata"]["judge"].is_null());
}

#[test]
fn a_failed_judge_leaves_the_ranking_to_the_local_one() {
    let (site, judge) = (Site::start(&[("guide", article(&[ASIDE, ANSWER]))]), Judge::wanting("Bread"));
    judge.script(Fault::Reply(Message::response(401).with_body("no")));
    let result = site.research(judge.setup(Protocol::SystemOne), &[QUESTION]);
    assert_eq!((texts(&result), codes(&result)), (vec![ANSWER], vec!["judge_failed"]));
    assert_eq!(judge.take().len(), 1);
}

#[test]
fn of_two_copies_the_authoritative_one_stays() {
    let site = Site::start(&[("mirror", article(&[ANSWER])), ("official", article(&[ANSWER]))]);
    let judge = Judge::start(
        |_, item, question| if question.contains("authoritative") && item.contains("mirror") { 0.0 } else { 0.9 },
    );
    let result = site.research(judge.setup(Protocol::SystemOne), &[QUESTION]);
    assert_eq!(texts(&result), [ANSWER]);
    assert_eq!(result["sources"][0]["url"], site.page("official"));
    assert_eq!(result["sources"][0]["evidence"][0]["also_seen_at"], json!([site.page("mirror")]));
}

#[test]
fn the_budget_holds_whole_blocks() {
    let steps: Vec<_> = (0..8).map(|step| format!("Step {step}: {ANSWER}")).collect();
    let mut paragraphs: Vec<_> = steps.iter().map(String::as_str).collect();
    paragraphs.extend([ASIDE; 8]);
    let site = Site::start(&[("guide", article(&paragraphs))]);
    let result = site.research(Setup::new(), &[QUESTION, "--max-evidence-tokens", "60"]);
    assert!((40..=60).contains(&result["metadata"]["tokens_after"].as_u64().unwrap()), "{result}");
    assert!(texts(&result).iter().all(|text| paragraphs[..8].contains(text)));
    assert_eq!(codes(&site.research(Setup::new(), &[QUESTION, "--max-evidence-tokens", "1"])), ["over_budget"]);
}

#[test]
fn a_damaged_model_leaves_the_ranking_to_keywords() {
    let (site, model) = (Site::start(&[("guide", article(&[ASIDE, ANSWER]))]), tempfile::tempdir().unwrap());
    for name in ["tokenizer.json", "model.onnx"] {
        std::fs::write(model.path().join(name), "damaged").unwrap();
    }
    let result = site.research(Setup::new().env("TROMMEL_JUDGE__MODEL_DIR", model.path().display()), &[QUESTION]);
    assert_eq!(texts(&result), [ANSWER]);
    assert_eq!(result["metadata"]["judge"]["name"], "keywords");
}

#[test]
#[ignore = "needs TROMMEL_JUDGE__MODEL_DIR, the folder that `trommel fetch-model` prints"]
fn the_model_finds_an_answer_in_other_words_and_none_to_another_question() {
    let model = std::env::var("TROMMEL_JUDGE__MODEL_DIR").expect("TROMMEL_JUDGE__MODEL_DIR is set");
    let answer = "A stalled connection is closed after the timeout of thirty seconds.";
    let site = Site::start(&[("network", format!("<h2>Baking</h2><p>{ASIDE}<h2>Limits</h2><p>{answer}"))]);
    let ask = |question| site.research(Setup::new().env("TROMMEL_JUDGE__MODEL_DIR", &model), &[question]);
    assert_eq!(texts(&ask("how long until a hung network socket gets dropped")), [answer]);
    assert_eq!(texts(&ask("which network shows the football final")), [""; 0]);
}

#[test]
fn a_chinese_question_picks_its_block() {
    let answer = "缓存在一小时后过期，之后会重新请求。";
    let site = Site::start(&[("guide", article(&["主题的颜色可以修改。", answer, "安装需要管理员权限。"]))]);
    assert_eq!(texts(&site.research(Setup::new(), &["缓存什么时候过期？"])), [answer]);
}

#[test]
fn pages_without_evidence_are_told_apart_and_hidden_text_is_found() {
    let site = Site::start(&[
        ("challenge", "<h1>Verify you are human</h1>".to_owned()),
        ("shell", "<div id=root></div><script>render('semaphore')</script>".to_owned()),
        ("deep", "<div>".repeat(100_000)),
        ("baking", article(&[ASIDE])),
        ("streamed", format!("<div id=root></div><div hidden id='S:0'><p>{ANSWER}</p></div>")),
    ]);
    let result = site.research(Setup::new(), &[QUESTION]);
    assert_eq!(codes(&result), ["blocked", "empty", "too_deep", "no_match"]);
    assert_eq!(texts(&result), [ANSWER]);
}

#[test]
fn the_model_gets_the_evidence_without_counters() {
    let site = Site::start(&[("semaphore", article(&[ANSWER]))]);
    let setup = Setup::new().env("BRAVE_API_KEY", "key-of-the-test").env("BRAVE_BASE_URL", &site.url);
    let proxy =
        setup.env("TROMMEL_RESEARCH__PROVIDER", "brave").env("TROMMEL_RESEARCH__ALLOW_HOSTS", "127.0.0.1").start();
    let call = crate::mcp::modern("tools/call", json!({"name": "research", "arguments": {"query": QUESTION}}));
    let result = proxy.call(&call).json()["result"].take();
    let shown: Value = serde_json::from_str(result["content"][0]["text"].as_str().unwrap()).unwrap();
    assert_eq!((texts(&shown), &shown["sources"][0]["url"]), (vec![ANSWER], &json!(site.page("semaphore"))));
    for counter in ["metadata", "score", "block_id", "tokens"] {
        assert!(!result.to_string().contains(counter), "{result}");
    }
}
