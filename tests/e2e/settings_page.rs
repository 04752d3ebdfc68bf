//! The Settings and Research pages, and the judge's card, in a browser.

use serde_json::json;

use crate::admin::{KEY, save, setting};
use crate::admin_page::assert_fits;
use crate::research_web::{ANSWER, QUESTION, article, hits, page, reply, research, setup};
use crate::support::browser::{Browser, ENTER};
use crate::support::judge::{Fault, Judge};
use crate::support::{Message, Proxy, Upstream, eventually};

#[test]
fn settings_stand_in_the_files_order_and_each_has_help() {
    let Some(browser) = Browser::start() else { return };
    let proxy = Proxy::start();
    browser.visit(&proxy, "settings");
    browser.find(".setting");
    let (mut section, mut keys) = ("", Vec::new());
    for line in include_str!("../../config/trommel.toml").lines().filter(|line| !line.starts_with('#')) {
        section = line.strip_prefix('[').map_or(section, |rest| rest.trim_end_matches(']'));
        if "modes admission forgetting tools keep_warm budget judge research experiment"
            .split(' ')
            .any(|own| own == section)
        {
            keys.extend(line.split_once(" = ").map(|(name, _)| format!("{section}.{name}")));
        }
    }
    assert_eq!(browser.texts(".setting label"), keys);
    for (key, help) in keys.iter().zip(browser.texts(".setting label + div")) {
        let is_sentence = help.starts_with(char::is_uppercase) && help.ends_with('.') && help.split(' ').count() > 5;
        assert!(is_sentence, "{key}: {help}");
    }
    browser.as_phone();
    assert_fits(&browser);
}

#[test]
fn a_field_says_saved_only_of_what_is_saved() {
    let Some(browser) = Browser::start() else { return };
    let proxy = Proxy::start();
    let field = "[id='admission.exempt_tools']";
    browser.visit(&proxy, "settings");
    browser.type_in(field, &format!("\"bash\", \"Read\"{ENTER}"));
    browser.sees("Saved.");
    assert_eq!(browser.evaluate("document.activeElement.value"), "bash, Read");
    browser.type_in(field, ", grep");
    browser.sees("Not saved yet.");
    assert!(!browser.texts("output").contains(&"Saved.".to_owned()));

    browser.type_in("[id='research.threshold']", &format!("x{ENTER}"));
    browser.sees("Not saved: research.threshold has a bad value: expected a number");
    drop(proxy.kill());
    browser.type_in(field, &ENTER.to_string());
    browser.sees("Not saved: trommel does not answer. Check that it is still running");
}

#[test]
fn a_saved_key_can_be_removed_while_a_variable_overrides_it() {
    let Some(browser) = Browser::start() else { return };
    let proxy = Proxy::start();
    save(&proxy, json!({"research.brave_api_key": KEY}));
    let proxy = proxy.kill().env("BRAVE_API_KEY", "another").start();
    browser.visit(&proxy, "settings");
    browser.sees("From BRAVE_API_KEY, locked. It overrides a value that is saved here.");
    browser.click("[id='research.brave_api_key'] + button");
    browser.sees("Removed.");
    assert!(!std::fs::read_to_string(proxy.data_dir.join("saved.toml")).unwrap().contains(KEY));
}

#[test]
fn the_judges_card_speaks_of_the_judge_and_the_key_in_use() {
    let Some(browser) = Browser::start() else { return };
    let (site, judge) = (Upstream::start(), Judge::wanting("semaphore"));
    let proxy = setup("tavily", &[&site]).env("TYPESAFE_BASE_URL", judge.url()).start();
    let ask = || {
        proxy.upstream.reply(reply(200, json!({"results": hits([site.url()].into_iter(), QUESTION)})));
        site.reply(article(ANSWER));
        research(&proxy, QUESTION);
    };
    ask();
    save(&proxy, json!({"judge.api_key": "wrong"}));
    browser.visit(&proxy, "overview");
    browser.sees("It has not been asked yet");

    // The local judge steps in, and answers last.
    judge.script(Fault::Reply(Message::response(401).with_body("no")));
    ask();
    browser.sees("It refused the key");
    assert!(String::from_utf8(proxy.command(&["status"]).output().unwrap().stdout).unwrap().contains("unauthorized"));

    save(&proxy, json!({"judge.api_key": KEY}));
    assert_eq!(proxy.admin("status")["judge"]["health"], "not_asked");
    ask();
    browser.sees("It answered the latest inquiry");
}

#[test]
fn the_research_page_explains_a_refusal_and_keeps_its_results() {
    let Some(browser) = Browser::start() else { return };
    let site = Upstream::start();
    let proxy = setup("tavily", &[&site]).start();
    (0..2).for_each(|_| proxy.upstream.reply(reply(200, json!({"results": hits([site.url()].into_iter(), QUESTION)}))));
    site.reply(Message::response(403).with_body("no"));
    browser.visit(&proxy, "research");
    browser.type_in("[name=query]", &format!("{QUESTION}{ENTER}"));
    browser.sees("none could be read (1 blocked by the site)");

    // The answer arrives while another page is shown.
    let fetch = site.hand_over();
    site.reply(article(ANSWER));
    browser.click("[type=checkbox]");
    browser.click("form button");
    browser.click("nav a[href='#settings']");
    browser.find(".setting");
    fetch().send(&article(ANSWER).with("connection", "close"));
    browser.click("nav a[href='#research']");
    for _ in ["after coming back", "after a reload"] {
        eventually("both sides are shown", || browser.texts("blockquote") == [ANSWER; 2]);
        assert_eq!(browser.evaluate("document.querySelector('[name=query]').value"), QUESTION);
        browser.reload();
    }
    browser.find("blockquote");
    browser.as_phone();
    assert_fits(&browser);
}

#[test]
fn a_save_harms_neither_a_saved_key_nor_what_is_typed_meanwhile() {
    let Some(browser) = Browser::start() else { return };
    let proxy = Proxy::start();
    save(&proxy, json!({"research.brave_api_key": KEY}));
    browser.visit(&proxy, "settings");
    browser.type_in("[id='research.brave_api_key']", &format!("   {ENTER}"));
    browser.sees("research.brave_api_key cannot be blank");
    assert_eq!(setting(&proxy, "research.brave_api_key")["is_set"], true);

    // A save waits for this lock.
    let lock = std::fs::File::open(proxy.data_dir.join("saved.lock")).unwrap();
    lock.lock().unwrap();
    browser.type_in("[id='tools.shorten']", &format!("Plan{ENTER}"));
    browser.type_in("[id='judge.api_key']", "start-of-a-key");
    drop(lock);
    browser.sees("Saved.");
    let focused = browser.evaluate("[document.activeElement.id, document.activeElement.value]");
    assert_eq!(focused, json!(["judge.api_key", "start-of-a-key"]));
    assert_eq!(setting(&proxy, "tools.shorten")["value"], json!(["Plan"]));
    for key in ["keep_warm.daily_dollars", "experiment.control_percent", "budget.daily_dollars"] {
        assert_eq!(save(&proxy, json!({key: 7})).status(), 200, "{key}");
    }
    let share = || browser.evaluate("document.getElementById('experiment.control_percent').value");
    eventually("the page follows", || share() == "7");
    assert_eq!(browser.evaluate("document.activeElement.value"), "start-of-a-key");
}

#[test]
fn research_shows_the_best_passages_first_and_says_what_failed() {
    let Some(browser) = Browser::start() else { return };
    let (site, judge) = (Upstream::start(), Judge::wanting("semaphore"));
    let proxy = setup("tavily", &[&site]).env("TYPESAFE_BASE_URL", judge.url()).env("TYPESAFE_API_KEY", KEY).start();
    judge.script(Fault::Reply(Message::response(401).with_body("no")));
    proxy.upstream.reply(reply(200, json!({"results": hits([site.url()].into_iter(), QUESTION)})));
    let part = |number: usize| {
        let words = String::from_iter((0..5 + number).map(|word| format!(" crate{number}x{word}")));
        let lead = if number.is_multiple_of(5) { "Semaphores limit concurrent access to" } else { "We have" };
        format!("<h2>Part {number}</h2><p>{lead}{words}.</p>")
    };
    let parts = String::from_iter((0..50).map(part));
    site.reply(page("text/html", format!("{parts}<h2>The end</h2><p>{QUESTION} {ANSWER}</p>")));
    browser.as_phone();
    browser.visit(&proxy, "research");
    browser.type_in("[name=query]", &format!("{QUESTION}{ENTER}"));
    browser.sees("These are not the judge's ratings: the judge failed (unauthorized)");
    assert_eq!(browser.texts(".passage").len(), 5);
    browser.click(".passage + details summary");
    browser.find("details .passage");
    let score = |text: &String| text.rsplit(' ').next().unwrap().parse::<f64>().unwrap();
    let scores = Vec::from_iter(browser.texts(".passage p").iter().map(score));
    assert!(scores.is_sorted_by(|a, b| a >= b) && scores[0] > scores[scores.len() - 1], "{scores:?}");
    assert_fits(&browser);

    proxy.upstream.reply(reply(401, json!({})));
    browser.click("[type=checkbox]");
    browser.click("form button");
    eventually("the search has failed", || browser.texts(".passage, form button:disabled").is_empty());
    browser.find(".notice.bad");
    assert_eq!(browser.texts("form output"), [""]);
}
