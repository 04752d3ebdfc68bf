//! Research that is turned away, or that finds nothing, says so and says what to do.

use serde_json::{Value, json};

use crate::mcp::modern;
use crate::research_web::{ANSWER, QUESTION, article, diagnostic, hits, page, redirect, reply, research, setup, visit};
use crate::support::{Message, Upstream};

/// Makes a page too long to be refused for its length alone.
fn small_print() -> String {
    format!("<p>{}", "Our terms say who may access this semaphore site, and limit what we keep about them. ".repeat(12))
}

fn html(title: &str, body: &str) -> Message {
    page("text/html", format!("<title>{title}</title>{body}{}", small_print()))
}

#[test]
fn a_wall_that_answers_200_is_a_diagnostic_and_never_evidence() {
    let walls = [
        html("Attention Required! | Shield", "<h1>Sorry, you have been blocked</h1><h2>Why have I been blocked?</h2>"),
        html("docs.example", "<p>Our systems have detected unusual traffic.<div class=g-recaptcha></div>"),
        html("Making sure you’re not a bot!", "<p>You are seeing this because the administrator has set it up."),
        html("Pardon Our Interruption", "<p>As you were browsing, something made us think you were a bot."),
        html("Sign in · Forge", "<form><input name=user><input type=password></form>"),
        html("Forum", "<p>You must be logged in to view this topic. Don't have an account? Join us."),
        html("安全验证", "<p>请完成下方验证后继续访问。"),
        page("text/plain", "Your IP address has been blocked: semaphore access limit."),
    ];
    let sites = [(); 9].map(|()| Upstream::start());
    sites.iter().zip(walls).for_each(|(site, wall)| site.reply(wall));
    sites[8].reply(redirect("/users/login?next=page"));
    sites[8].reply(html("Willkommen", "<form><input type=PASSWORD></form>"));
    let result = visit(&setup("tavily", &sites.each_ref()), &sites.each_ref(), QUESTION);
    for site in &sites {
        assert_eq!(diagnostic(&result, site)["code"], "blocked", "{result}");
    }
    assert!(diagnostic(&result, &sites[4])["message"].as_str().unwrap().contains("a login page"));
    assert_eq!(json!([result["sources"], result["metadata"]["tokens_before"]]), json!([[], 0]));
}

#[test]
fn an_article_about_walls_is_evidence() {
    let articles = [
        ("How a CAPTCHA works", "<p>A CAPTCHA asks you to verify you are human, or to prove you are not a robot."),
        ("Fixing \"Sorry, you have been blocked\"", "<p>\"Verify you are human\" appears after unusual traffic."),
        ("Access denied", "<p>Access denied means that the role lacks a permit.<blockquote>You have been blocked"),
        ("Adding a CAPTCHA", "<p>Try the widget here.<div class=g-recaptcha></div>"),
        ("Sign in", "<p>Forgot your password? Run this.<pre>forge auth reset</pre>"),
        ("A blog", "<p>You must be logged in to post a comment."),
    ];
    let sites = [(); 6].map(|()| Upstream::start());
    for (number, (site, (title, body))) in sites.iter().zip(articles).enumerate() {
        site.reply(html(title, &format!("<h1>{title}</h1>{body}</blockquote><p>Case {number}: {ANSWER}")));
    }
    let result = visit(&setup("tavily", &sites.each_ref()), &sites.each_ref(), QUESTION);
    assert_eq!(result["metadata"]["documents_fetched"], 6, "{result}");
    assert!(result["sources"].to_string().contains(ANSWER) && result["explanation"].is_null(), "{result}");
}

#[test]
fn a_wall_in_front_of_the_search_service_is_not_blamed_on_the_key() {
    let wall = |status| Message::response(status).with_body("\n<!DOCTYPE html><h1>Verify you are human</h1>");
    for provider in ["brave", "searxng", "tavily"] {
        let mut walls = vec![wall(200), wall(403).with("cf-mitigated", "challenge"), redirect("/login")];
        walls.extend((provider != "searxng").then(|| wall(403)));
        for wall in walls {
            let setup = setup(provider, &[]).env("BRAVE_API_KEY", "key-of-the-test");
            setup.upstream.reply(wall);
            let result = research(&setup, QUESTION);
            assert_eq!(json!([result["error"]["code"], result["sources"]]), json!(["search_blocked", []]), "{result}");
        }
    }
}

#[test]
fn a_wall_is_not_cached() {
    let site = Upstream::start();
    site.reply(html("Sign in", "<input type=password>"));
    site.reply(article(ANSWER));
    let proxy = setup("tavily", &[&site]).start();
    let found = [(); 2].map(|()| {
        proxy.upstream.reply(reply(200, json!({"results": hits([site.url()].into_iter(), QUESTION)})));
        proxy
            .call(&Message::post("/admin/api/research", json!({"query": QUESTION}).to_string()))
            .text()
            .contains(ANSWER)
    });
    assert_eq!(found, [false, true]);
}

#[test]
fn no_evidence_comes_with_its_cause_and_a_next_step_over_mcp_and_at_the_terminal() {
    let refusal = || Message::response(403).with_body("no");
    let aside = || page("text/html", "<p>Bread rises best in a warm kitchen.");
    let cases = [
        (vec![], "The search found nothing. Ask again"),
        (
            vec![refusal(), refusal()],
            "none could be read (2 blocked by the site), so they may still hold the answer. Open",
        ),
        (vec![aside()], "bears on the question. Ask in other words"),
        (vec![aside(), refusal()], "but others could not be read (1 blocked by the site)"),
    ];
    for (pages, words) in cases {
        let sites: Vec<_> = pages.iter().map(|_| Upstream::start()).collect();
        let proxy = setup("tavily", &Vec::from_iter(&sites)).start();
        for _ in 0..2 {
            proxy.upstream.reply(reply(200, json!({"results": hits(sites.iter().map(Upstream::url), QUESTION)})));
            sites.iter().zip(&pages).for_each(|(site, page)| site.reply(page.clone()));
        }
        let called = proxy.call(&modern("tools/call", json!({"name": "research", "arguments": {"query": QUESTION}})));
        assert!(called.text().contains(words), "{}", called.text());
        let printed = String::from_utf8(proxy.command(&["research", QUESTION]).output().unwrap().stdout).unwrap();
        assert!(printed.contains(words), "{printed}");
    }
}

#[test]
fn each_side_of_a_comparison_fetches_for_itself_and_keeps_no_more_than_there_was() {
    let site = Upstream::start();
    let blocks: String = (0..9).map(|step| format!("<p>Semaphores limit concurrent access {step}.")).collect();
    let text = format!("<h1>{}</h1>{blocks}", "How a semaphore limits concurrent access ".repeat(3));
    (0..2).for_each(|_| site.reply(page("text/html", text.clone())));
    let setup = setup("tavily", &[&site]);
    setup.upstream.reply(reply(200, json!({"results": hits([site.url()].into_iter(), QUESTION)})));
    let output = setup.command(&["research", QUESTION, "--compare", "--json"]).output().unwrap();
    let both: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(site.take().len(), 2);
    for mode in ["jev", "baseline"] {
        let [before, after] =
            ["tokens_before", "tokens_after"].map(|name| both[mode]["metadata"][name].as_u64().unwrap());
        assert!(before / 2 < after && after <= before, "{both}");
    }
}
