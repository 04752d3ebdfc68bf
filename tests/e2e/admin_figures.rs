//! The admin page in a browser: whether its figures are whole, fresh and rightly filtered.

use serde_json::json;

use crate::admin::{is_cut, only_conversation, save, setting};
use crate::admin_page::{assert_fits, at_both_widths, bill};
use crate::support::browser::Browser;
use crate::support::home::printed;
use crate::support::logs::{claude, priced, with, write};
use crate::support::{Conversation, Format, Message, Proxy, Setup, eventually, outputs};

fn ask(proxy: &Proxy, project: &str, task: &str) {
    let mut chat = Conversation::new(Format::Messages);
    chat.task = task.into();
    if !project.is_empty() {
        chat.system = format!("Working directory: /home/me/{project}");
    }
    bill(proxy, &chat, 0, 1000);
}

#[track_caller]
fn assert_listed(browser: &Browser, titles: &[&str]) {
    eventually(&format!("the list is {titles:?}"), || browser.texts(".conversations a") == titles);
}

#[test]
fn someone_with_only_logs_sees_their_bill_and_no_dead_link() {
    at_both_widths(|browser| {
        let setup = priced().env("TZ", "Asia/Kolkata");
        let asked =
            json!({"type": "user", "sessionId": "first", "message": {"role": "user", "content": "Mend the till."}});
        let replies = (0..6).map(|step| claude(&format!("m{step}"), 20 * step, [400_000 + step, 0, 0]));
        let july = with(claude("july", 0, [400_010, 0, 0]), "timestamp", "2026-06-30T20:00:00.000Z");
        write(
            &setup,
            ".claude/projects/shop/first.jsonl",
            &Vec::from_iter([asked].into_iter().chain(replies).chain([july])),
        );
        let proxy = setup.start();
        browser.visit(&proxy, "overview");
        browser.sees("None of these requests went through trommel");
        assert_eq!(browser.texts(".figure")[0], "$3.50");
        let step = proxy.admin("report")["plan"]["steps"][0]["title"].take();
        for text in ["The plan", step.as_str().unwrap(), "2026-07", "2026-06", "1:30"] {
            browser.sees(text);
        }
        assert!(!browser.evaluate("document.body.innerText").to_string().contains('`'));
        assert_fits(browser);

        browser.click(".entries a[href='#conversations/first']");
        browser.sees("This conversation is from its agent's log");
        assert_eq!([&browser.texts("h1")[0], &browser.texts(".figure")[0]], ["Mend the till.", "$3.50"]);
        assert_fits(browser);
        browser.evaluate("history.back()");
        browser.click("a[href*='project=']");
        assert_listed(browser, &["Mend the till."]);
        assert!(browser.texts(".conversations button").is_empty());
    });
}

#[test]
fn a_filter_is_exact_and_keeps_the_period_and_a_search_takes_any_words() {
    at_both_widths(|browser| {
        let proxy = Proxy::start();
        ask(&proxy, "shop", "Mend the old till.");
        proxy.booked(1);
        proxy.database().execute("UPDATE conversation_totals SET last_at = last_at - 3 * 86400000", []).unwrap();
        ask(&proxy, "shop", "Über alles: add basic authentication");
        ask(&proxy, "shop-admin", "Fix KeyError: discount in the shop");
        ask(&proxy, "", "Set max_tokens=4096");
        proxy.booked(4);
        for (link, title) in [("shop&", "Über alles: add basic authentication"), ("project=&", "Set max_tokens=4096")]
        {
            browser.visit(&proxy, "overview/24");
            browser.click(&format!(".ranking a[href*='{link}']"));
            assert_listed(browser, &[title]);
            assert_fits(browser);
        }
        browser.click(".chip");
        browser.sees("1 to 3");
        browser.type_in("[name=search]", "discount  SHOP-admin fix");
        assert_listed(browser, &["Fix KeyError: discount in the shop"]);
        assert_eq!(proxy.admin("conversations?search=%C3%BCber+shop").as_array().unwrap().len(), 1);
        let is_clipped =
            "(it => it.offsetWidth < (it.style.width = 'max-content', it.style.flex = 'none', it.offsetWidth))";
        assert_eq!(browser.evaluate(&format!("{is_clipped}(document.querySelector('select'))")), false);
    });
}

#[test]
fn every_card_follows_traffic_and_settings() {
    let Some(browser) = Browser::start() else { return };
    let proxy = Proxy::start();
    ask(&proxy, "shop", "Mend the till.");
    browser.visit(&proxy, "overview");
    browser.sees("1 request in 1 conversation");
    browser.click(".tabs a[href='#overview/24']");
    eventually("the sentence names the period", || browser.texts(".sentence").concat().contains(" since "));

    let mode = || browser.evaluate("document.querySelector('[name=\"tool.admission\"]').selectedOptions[0].text");
    browser.click("[name='tool.admission'] [value=observe]");
    browser.sees("Saved: tool.admission is observe");
    browser.click("[name='tool.admission'] option:first-child");
    browser.sees("Saved: tool.admission follows the default");
    browser.evaluate("document.activeElement.blur()");
    assert_eq!(setting(&proxy, "modes.admission")["value"], "default");

    printed(&proxy, &["mode", "default", "off"]);
    ask(&proxy, "barn", "Mend the roof.");
    browser.sees("2 requests in 2 conversations");
    assert_eq!((mode(), browser.texts(".figure")[3].as_str()), ("off (default)".into(), "2"));
    assert!(browser.texts(".ranking a").concat().contains("barn"));
    assert!(!is_cut(&proxy, &mut Conversation::new(Format::Messages), 1));
}

#[test]
fn quota_and_budgets_are_shown() {
    at_both_widths(|browser| {
        let proxy = Proxy::start();
        let reset = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() + 3600;
        let body = json!({"type": "message", "content": [], "usage": {"input_tokens": 900_000, "output_tokens": 1}});
        let reply = Message::response(200).with("content-type", "application/json").with_body(body.to_string());
        let reply = reply.with("anthropic-ratelimit-unified-5h-utilization", "0.42");
        proxy.upstream.reply(reply.with("anthropic-ratelimit-unified-5h-reset", reset.to_string()));
        proxy.forward(&Conversation::new(Format::Messages).request().with("x-claude-code-session-id", "mine"));
        proxy.booked(1);
        save(&proxy, json!({"budget.daily_dollars": 0.5}));
        browser.visit(&proxy, "overview");
        for text in ["Claude · 5h", "42% used", "The daily budget is used up. Requests still go through.", " of $0.50"]
        {
            browser.sees(text);
        }
        assert_fits(browser);
        browser.click("nav a[href='#conversations']");
        browser.click(".conversations a[href='#conversations/mine']");
        browser.click(".titled button");
        assert!(browser.question().contains("may still be running") && browser.question().contains("cannot recall"));
        browser.confirm(true);
        browser.sees("No conversation has arrived yet");
        browser.click("nav a[href='#overview']");
        browser.sees("1 request cost");
    });
}

#[test]
fn a_cut_is_marked_within_a_line_and_a_cut_secret_is_not_said_to_be_sent() {
    let Some(browser) = Browser::start() else { return };
    let secret = "1-150 weighs";
    let (proxy, mut chat) = (Setup::new().env("SHIPPING_TOKEN", secret).start(), Conversation::new(Format::Messages));
    let output = format!("\x1b[32mShipping\x1b[0m\n{}", outputs::bulk(1));
    assert!(!proxy.last_result(chat.shell("./ship", &output)).contains(secret));
    let line = outputs::bulk(2).replace('\n', " ");
    let sent = proxy.last_result(chat.shell("./ship 2", &line));
    proxy.booked(2);
    browser.visit(&proxy, &format!("conversations/{}", only_conversation(&proxy)));
    browser.click("summary");
    browser.sees("They were cut, and did not reach the model");
    assert!(browser.texts(".lines")[0].starts_with("Shipping\n"));
    browser.click("details + details summary");
    browser.find(".shortened del");
    let gone = browser.texts(".shortened del").concat();
    let (head, tail) = line.split_once(&gone).unwrap();
    assert!(sent.contains(head) && sent.contains(tail.trim_end()) && !sent.contains(&gone), "{sent}");
}

#[test]
fn going_back_keeps_the_place_and_a_phones_controls_are_large() {
    let Some(browser) = Browser::start() else { return };
    let proxy = Proxy::start();
    (0..20).for_each(|number| ask(&proxy, "shop", &format!("Mend part {number}.")));
    proxy.booked(20);
    browser.as_phone();
    browser.visit(&proxy, "conversations");
    browser.sees("1 to 20");
    let smallest = "Math.min(...[...document.querySelectorAll('a, button, select')].map(it => it.offsetHeight))";
    assert!(browser.evaluate(smallest).as_u64().unwrap() >= 40);
    browser.click(".conversations li:last-child a");
    browser.sees("Modes in this conversation");
    assert_eq!(browser.evaluate("scrollY"), 0);
    browser.evaluate("history.back()");
    browser.sees("1 to 20");
    assert!(browser.evaluate("scrollY").as_f64().unwrap() > 1000.0);
}
