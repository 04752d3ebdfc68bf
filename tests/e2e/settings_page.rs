//! The Settings and Research pages, and the judge's card, in a browser.

use serde_json::json;

use crate::admin::{KEY, save};
use crate::admin_page::assert_fits;
use crate::research_web::{ANSWER, QUESTION, article, hits, reply, research, setup};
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
        if ["modes", "admission", "forgetting", "judge", "research"].contains(&section) {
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
