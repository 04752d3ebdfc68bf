//! The admin page in a browser.

use serde_json::{Value, json};

use crate::admin::{KEY, is_cut, only_conversation, save};
use crate::support::browser::{Browser, ENTER};
use crate::support::judge::Judge;
use crate::support::{Conversation, Format, Message, Proxy, Setup, Upstream, eventually, outputs};

const MARKUP: &str = "</pre><img src=x onerror=\"window.ran=1\"><script>window.ran=1</script>";

/// Sends a request, which the upstream bills with these counts.
pub fn bill(proxy: &Proxy, chat: &Conversation, read: u64, written: u64) {
    let usage = json!({"input_tokens": 5, "cache_read_input_tokens": read, "cache_creation_input_tokens": written, "output_tokens": 100});
    let body = json!({"type": "message", "content": [], "usage": usage}).to_string();
    proxy.upstream.reply(Message::response(200).with("content-type", "application/json").with_body(body));
    proxy.forward(&chat.request());
}

#[track_caller]
pub fn assert_fits(browser: &Browser) {
    assert_eq!(browser.evaluate("document.documentElement.scrollWidth > innerWidth"), false, "it scrolls sideways");
}

/// Runs `test` at a desktop's width and at a phone's.
pub fn at_both_widths(test: fn(&Browser)) {
    let Some(browser) = Browser::start() else { return };
    test(&browser);
    browser.as_phone();
    test(&browser);
}

#[test]
fn any_conversation_can_be_found_and_deleted() {
    at_both_widths(|browser| {
        let (proxy, mut chat) = (Proxy::start(), Conversation::new(Format::Messages));
        chat.system = "Working directory: /home/me/shed".into();
        chat.task = format!("Paint it. {MARKUP}");
        bill(&proxy, &chat, 0, 400_000);
        for number in 0..29 {
            let mut other = Conversation::new(Format::Messages);
            other.task = format!("Mend part {number}.");
            bill(&proxy, &other, 0, 1000);
        }
        proxy.booked(30);
        let titles = || browser.texts(".conversations a");
        browser.visit(&proxy, "conversations");
        browser.sees("1 to 25");
        browser.click("[rel=next]");
        browser.sees("26 to 30");
        assert_eq!(titles()[4], chat.task);
        browser.click("[name=sort] [value=cost]");
        browser.sees("1 to 25");
        assert_eq!(titles()[0], chat.task);
        assert_fits(browser);

        browser.type_in("[name=search]", "SHED");
        eventually("one is left", || titles() == [chat.task.clone()]);
        assert_eq!(browser.evaluate("document.activeElement.value"), "SHED");
        for (is_accepted, left) in [(false, 30), (true, 29)] {
            browser.click(".conversations button");
            browser.confirm(is_accepted);
            eventually("the answer holds", || proxy.admin("conversations").as_array().unwrap().len() == left);
        }
        browser.sees("No conversation matches");
        assert_eq!(browser.evaluate("window.ran"), Value::Null);
    });
}

#[test]
fn a_miss_is_shown_with_its_cause_and_its_price() {
    at_both_widths(|browser| {
        let (proxy, mut chat) = (Proxy::start(), Conversation::new(Format::Messages));
        bill(&proxy, chat.shell("pwd", "/a"), 0, 100_000);
        proxy.booked(1);
        chat.tools.push("deploy");
        bill(&proxy, chat.shell("pwd", "/b"), 0, 100_100);
        proxy.booked(2);
        let id = only_conversation(&proxy);
        let requests = proxy.admin(&format!("conversations/{id}"))["requests"].take();
        let miss = &requests[1]["miss"];
        assert_eq!(json!([requests[0]["miss"], miss["cause"], miss["tokens"]]), json!([null, "tools", 100_005]));
        let [price, first, second] =
            [&miss["dollars"], &requests[0]["cost"], &requests[1]["cost"]].map(|dollars| dollars.as_f64().unwrap());
        assert!(0.1 < price && price < second, "{miss}");

        for (page, title) in [
            ("overview".to_owned(), "What fills the prefix"),
            (format!("conversations/{id}"), "What each request cost"),
        ] {
            browser.visit(&proxy, &page);
            for text in [title, "The tools changed", "deploy"] {
                browser.sees(text);
            }
            let figures = browser.texts(".figure");
            assert_eq!([&figures[0], &figures[2]], [&format!("${:.2}", first + second), &format!("${price:.2}")]);
            browser.find("svg rect.misses");
            assert_fits(browser);
        }
    });
}

#[test]
fn the_experiment_is_shown_with_its_intervals() {
    at_both_widths(|browser| {
        let proxy = Setup::new().env("TROMMEL_EXPERIMENT__CONTROL_PERCENT", 50).start();
        for number in 0..120 {
            let mut chat = Conversation::new(Format::Messages);
            chat.task = format!("Mend part {number}.");
            bill(&proxy, &chat, 0, 1000 + 10 * number);
        }
        proxy.booked(120);
        browser.visit(&proxy, "overview");
        browser.sees(proxy.admin("report")["experiment"]["sentence"].as_str().unwrap());
        browser.find(".interval .point");
        assert_fits(browser);
    });
}

#[test]
fn commands_can_be_copied_and_the_refresh_never_stops_without_a_sign() {
    at_both_widths(|browser| {
        let proxy = Proxy::start();
        browser.visit(&proxy, "");
        browser.click(".command button");
        browser.sees("Copied");
        assert_eq!(browser.clipboard(), format!("trommel run --data-dir {} -- claude", proxy.data_dir.display()));
        browser.sees(&format!("=http://{} ENABLE_TOOL_SEARCH=true claude", proxy.address));
        assert_fits(browser);

        let select = |selector: &str| {
            browser.evaluate(&format!("getSelection().selectAllChildren(document.querySelector('{selector}'))"))
        };
        let fail = || {
            proxy.upstream.reply(Message::response(401).with_body("{}"));
            proxy.call(&Conversation::new(Format::Messages).request());
        };
        select("div + p + .command code");
        fail();
        browser.sees("1 of 1 request failed. The key was refused");
        assert!(browser.evaluate("`${getSelection()}`").as_str().unwrap().starts_with("ANTHROPIC_BASE_URL="));

        select("main .notice");
        fail();
        browser.sees("Paused where you are working");
        browser.evaluate("getSelection().empty()");
        browser.sees("2 of 2 requests failed");
        drop(proxy.kill());
        browser.sees("Not updating");
    });
}

#[test]
fn each_request_that_saved_nothing_has_its_reason() {
    at_both_widths(|browser| {
        let (proxy, mut chat) = (Proxy::start(), Conversation::new(Format::Messages));
        let connection = proxy.upstream.hand_over();
        let mut wire = proxy.open(&chat.request());
        drop(connection());
        assert_eq!(wire.read().unwrap().status(), 502);
        proxy.upstream.take();
        browser.visit(&proxy, &format!("conversations/{}", only_conversation(&proxy)));
        browser.sees("Status 502. The upstream could not be reached");
        browser.click("[name='tool.admission'] [value=off]");
        browser.sees("Saved: tool.admission is off");
        assert!(!is_cut(&proxy, &mut chat, 1));

        let mut other = Conversation::new(Format::Messages);
        (other.task, other.tools) = ("Paint the shed.".into(), vec!["weigh"]);
        proxy.forward(&other.call("weigh", json!({}), &outputs::bulk(2)).request());
        browser.visit(&proxy, "overview");
        for text in ["1 of 3 requests failed", "off in this conversation alone", "The agent offers no shell"] {
            browser.sees(text);
        }
        assert_fits(browser);
    });
}

#[test]
fn a_rewrite_has_its_time_numbered_lines_and_only_secrets_masked() {
    at_both_widths(|browser| {
        let proxy = Proxy::start();
        let output = format!("rows.sort(key=lambda row: row.id)\nDB_PASSWORD=hunter2\n{}", outputs::bulk(1));
        let sent = proxy.last_result(Conversation::new(Format::Messages).shell("./ship", &output));
        browser.visit(&proxy, &format!("conversations/{}", only_conversation(&proxy)));
        browser.find("summary time[datetime]");
        browser.click("summary");
        browser.sees("Secrets are masked here as [redacted]. The model got them as they were.");
        assert_eq!(browser.texts(".lines"), [&output, &sent].map(|text| text.replace("hunter2", "[redacted]")));

        let gone: Vec<_> = output
            .lines()
            .filter(|line| !sent.lines().any(|own| own == *line))
            .map(|line| format!("{line}\n"))
            .collect();
        assert_eq!(browser.texts(".lines .cut"), gone);
        let last = output.lines().count();
        let numbered = browser.texts(&format!(".lines [data-line='{last}']"));
        assert_eq!(Vec::from_iter(numbered.iter().map(|line| line.trim_end())), [output.lines().last().unwrap(); 2]);
        assert_fits(browser);
    });
}

#[test]
fn observing_shows_dollars_and_the_original() {
    at_both_widths(|browser| {
        let proxy = Proxy::start();
        save(&proxy, json!({"modes.default": "observe"}));
        bill(&proxy, Conversation::new(Format::Messages).shell("./ship", &outputs::bulk(1)), 0, 100_000);
        proxy.booked(1);
        let dollars = proxy.admin("status")["decisions"][0]["would_save"].as_f64().unwrap();
        assert!((0.01..0.1).contains(&dollars), "{dollars}");
        browser.visit(&proxy, "");
        for text in ["A decision only observes", "Shorten tool output", &format!("would save ${dollars:.3}")] {
            browser.sees(text);
        }
        browser.sees(&format!("trommel mode --data-dir {} tool.admission active", proxy.data_dir.display()));
        assert_fits(browser);
        browser.visit(&proxy, &format!("conversations/{}", only_conversation(&proxy)));
        browser.click("summary");
        browser.sees("Would have been sent");
        assert_eq!(browser.texts(".lines")[0], outputs::bulk(1));
    });
}

#[test]
fn a_mode_that_was_not_saved_does_not_look_saved() {
    at_both_widths(|browser| {
        let proxy = Setup::new().env("TROMMEL_MODES__ADMISSION", "active").start();
        assert!(is_cut(&proxy, &mut Conversation::new(Format::Messages), 1));
        browser.visit(&proxy, "");
        browser.click("[name='context.forget'] [value=off]");
        browser.sees("Saved: context.forget is off");
        browser.click("[name='tool.admission'] [value=off]");
        browser.sees("Not saved: modes.admission is set by TROMMEL_MODES__ADMISSION");
        assert_eq!(browser.evaluate("document.querySelector('[name=\"tool.admission\"]').value"), "active");
        assert_fits(browser);
    });
}

#[test]
fn the_page_follows_traffic_and_shows_markup_as_text() {
    let Some(browser) = Browser::start() else { return };
    let (proxy, mut chat) = (Proxy::start(), Conversation::new(Format::Messages));
    browser.visit(&proxy, "");
    browser.sees("Connect an agent");
    let output = format!("{MARKUP}\n{}", outputs::bulk(1));
    let sent = proxy.last_result(chat.shell(&format!("./ship '{MARKUP}'"), &output));
    browser.sees("Net saving (estimate)");
    browser.sees("claude-sonnet");

    browser.click("nav a[href='#conversations']");
    browser.click(".conversations a");
    browser.type_in("summary", &ENTER.to_string());
    browser.sees("Original");
    let texts = browser.evaluate("[...document.querySelectorAll('details pre')].map(pre => pre.textContent)");
    assert_eq!(texts, json!([output, sent]));
    assert_eq!(browser.evaluate("[window.ran, document.querySelector('main img, main script')]"), json!([null, null]));
    browser.find("svg .main");

    browser.click("select[name='tool.admission'] option:last-child");
    browser.sees("tool.admission is off");
    assert!(!is_cut(&proxy, &mut chat, 2));
}

#[test]
fn a_key_saved_on_the_page_takes_effect() {
    let Some(browser) = Browser::start() else { return };
    let judge = Judge::wanting("-150 weighs");
    let setup = Setup::new().env("TYPESAFE_BASE_URL", judge.url()).env("TROMMEL_JUDGE__DEADLINE_MS", 30_000);
    let proxy = setup.env("TROMMEL_JUDGE__PRICE", 0).env("TROMMEL_JUDGE__WAIT_DOLLARS", 0).start();
    browser.visit(&proxy, "settings");
    browser.sees("From TROMMEL_JUDGE__DEADLINE_MS, locked");
    browser.find("[id='judge.deadline_ms']:disabled");
    browser.type_in("[id='forgetting.keep_turns']", &format!("x{ENTER}"));
    browser.find("output.bad");
    browser.type_in("[id='judge.api_key']", &format!("{KEY}{ENTER}"));
    browser.sees("Saved.");
    assert_eq!(browser.evaluate("document.getElementById('judge.api_key').value"), "");

    let sent = proxy.last_result(Conversation::new(Format::Messages).shell("./ship", &outputs::bulk(1)));
    assert!(sent.contains("-150 weighs"));
    assert_eq!(judge.take()[0].header("authorization"), Some(format!("Bearer {KEY}").as_str()));
    browser.visit(&proxy, "overview");
    browser.sees("It answered the latest inquiry");
}

#[test]
fn the_page_shows_research_evidence_and_its_funnel() {
    let Some(browser) = Browser::start() else { return };
    let site = Upstream::start();
    let reply = |media, body: String| site.reply(Message::response(200).with("content-type", media).with_body(body));
    let hit = json!({"title": "Semaphores", "url": format!("{}/guide", site.url()), "description": "A semaphore limits access"});
    reply("application/json", json!({"type": "search", "web": {"results": [hit]}}).to_string());
    reply("text/html", "<h1>Guide</h1><p>A semaphore limits access with &lt;img src=x&gt; permits.".into());
    let setup = Setup::new().env("BRAVE_API_KEY", KEY).env("BRAVE_BASE_URL", site.url());
    let proxy =
        setup.env("TROMMEL_RESEARCH__PROVIDER", "brave").env("TROMMEL_RESEARCH__ALLOW_HOSTS", "127.0.0.1").start();
    browser.visit(&proxy, "research");
    browser.type_in("[name=query]", &format!("How does a semaphore limit access?{ENTER}"));
    browser.sees("with <img src=x> permits");
    assert_eq!(browser.evaluate("document.querySelectorAll('progress').length"), 4);
}
