//! Personal tokens and gateways: whose spend is whose, and who may see, delete and recall what.

use serde_json::{Value, json};

use crate::mcp::modern;
use crate::support::browser::{Browser, ENTER};
use crate::support::home::{printed, refusal};
use crate::support::judge::{Judge, Protocol};
use crate::support::outputs::bulk;
use crate::support::postgres::Postgres;
use crate::support::store::{Store, on_both};
use crate::support::{Conversation, Format, Message, Proxy, Setup, eventually, markers};

on_both![
    a_token_works_on_every_replica_until_it_is_removed,
    the_bill_is_split_by_person_and_project,
    a_person_gets_only_their_own_from_every_route,
    nobody_recalls_anothers_text,
    equal_output_is_each_persons_own,
    a_move_to_a_personal_token_changes_nothing_that_went_out,
];

const SHARED: &str = "token-of-the-users";
const ADMIN: &str = "token-of-the-admin";
const GATEWAY: &str = "token-of-the-gateway";
const NAME: &str = "x-forwarded-user";

fn for_team(setup: Setup) -> Setup {
    setup.env("TROMMEL_ACCESS__USER_TOKEN", SHARED).env("TROMMEL_ACCESS__ADMIN_TOKEN", ADMIN)
}

pub fn add(setup: &Setup, name: &str) -> String {
    printed(setup, &["user", "add", name]).trim().to_owned()
}

fn remote(token: &str, request: Message) -> Message {
    request.with("x-forwarded-for", "192.0.2.1").with("x-trommel-token", token)
}

#[track_caller]
fn results(proxy: &Proxy, token: &str, chat: &Conversation) -> Vec<String> {
    chat.results_in(&proxy.forward(&remote(token, chat.request())))
}

fn api(proxy: &Proxy, token: &str, method: &str, path: &str) -> Message {
    let request = Message::request(method, &format!("/admin/api/{path}")).with("content-type", "application/json");
    let body = if method == "PUT" { r#"{"mode": "off"}"# } else { "{}" };
    proxy.call(&remote(token, if method == "GET" { request } else { request.with_body(body) }))
}

#[track_caller]
fn get(proxy: &Proxy, token: &str, path: &str) -> Value {
    let response = api(proxy, token, "GET", path);
    assert_eq!(response.status(), 200, "{path}: {}", response.text());
    response.json()
}

fn column(rows: &Value, field: &str) -> Vec<Value> {
    rows.as_array().unwrap().iter().map(|row| row[field].clone()).collect()
}

fn only_conversation(proxy: &Proxy, token: &str) -> String {
    let ids = column(&get(proxy, token, "conversations"), "conversation");
    assert_eq!(ids.len(), 1);
    format!("conversations/{}", ids[0].as_str().unwrap())
}

fn booked(proxy: &Proxy, requests: u64) {
    eventually("the requests are booked", || get(proxy, ADMIN, "status")["totals"]["requests"] == requests);
}

/// Sends a conversation in which `word` is in the project, the task, the command and a tool's name.
fn work(proxy: &Proxy, token: &str, word: &'static str, output_tokens: usize) {
    let mut chat = Conversation::new(Format::Messages);
    (chat.system, chat.task) = (format!("Working directory: /srv/{word}"), format!("Mend the {word}."));
    chat.tools.push(word);
    let usage = json!({"input_tokens": 2000, "cache_read_input_tokens": 0, "output_tokens": output_tokens});
    let body = json!({"type": "message", "content": [], "usage": usage}).to_string();
    proxy.upstream.reply(Message::response(200).with("content-type", "application/json").with_body(body));
    markers::id(&results(proxy, token, chat.shell(&format!("./{word}"), &bulk(output_tokens)))[0]);
}

/// Whether the shell marker and the MCP tool give `text` for `id`, in a conversation that has only the id.
fn recalls(proxy: &Proxy, token: &str, id: &str, text: &str) -> [bool; 2] {
    let mut chat = Conversation::new(Format::Chat);
    chat.calls = fastrand::usize(..1 << 40);
    let call = modern("tools/call", json!({"name": "recall", "arguments": {"id": id}}));
    let by_tool = proxy.call(&remote(token, call)).json()["result"]["content"][0]["text"].take();
    [results(proxy, token, chat.recall(id, ""))[0].ends_with(text), by_tool.as_str().unwrap() == text]
}

fn a_token_works_on_every_replica_until_it_is_removed(store: &Store) {
    let replicas = [0, 1].map(|_| for_team(store.setup()).env("TROMMEL_ACCESS__PROTECT_PROXY", true).start());
    let setup = store.setup();
    assert!(printed(&setup, &["user", "list"]).contains("Nobody"));
    let (ada, bob) = (add(&setup, " Ada "), add(&setup, "bob@example.com"));
    assert!(refusal(&setup, &["user", "add", "ADA"]).contains("has a token already"));
    let list = printed(&setup, &["user", "list"]);
    assert!(list.contains(" ada ") && list.contains("bob@example.com") && !list.contains(&ada), "{list}");

    let question = || Conversation::new(Format::Chat).request();
    for proxy in &replicas {
        for token in [&ada, SHARED] {
            let received = proxy.forward(&remote(token, question()));
            assert!(!format!("{:?}{}", received.headers, proxy.log()).contains(token));
        }
    }
    for file in replicas[0].files() {
        assert!(!String::from_utf8_lossy(&std::fs::read(file).unwrap()).contains(&ada[8..]));
    }
    assert_eq!(store.number("SELECT COUNT(*) FROM users WHERE LENGTH(token_hash) = 16"), 2);

    printed(&setup, &["user", "remove", "Ada"]);
    assert!(refusal(&setup, &["user", "remove", "ada"]).contains("has no token"));
    for proxy in &replicas {
        eventually("the token is refused", || api(proxy, &ada, "GET", "status").status() == 401);
        // Not even a local caller goes on without a name.
        let response = proxy.call(&question().with("x-trommel-token", &ada));
        assert!(response.status() == 401 && response.text().contains("was removed"));
        assert_eq!(proxy.call(&remote(&ada, Message::post("/mcp", "{}"))).status(), 401);
        proxy.forward(&remote(&bob, question()));
    }
    let again = add(&setup, "ada");
    assert_eq!(column(&get(&replicas[0], &again, "conversations"), "user")[0], "ada");
}

#[test]
fn a_bad_name_is_refused() {
    let setup = Setup::new();
    for name in ["", " ", "a\nb", "a\u{1b}[2J", &"a".repeat(255)] {
        assert!(refusal(&setup, &["user", "add", name]).contains("1 to 254 bytes"), "{name:?}");
    }
    assert!(refusal(&setup, &["report", "--by", "user"]).contains("name no people"));
}

#[test]
fn known_tokens_work_while_the_store_is_away() {
    let Some(server) = Postgres::start() else { return };
    let proxy = for_team(Setup::new()).env("TROMMEL_STORE__URL", server.url()).start();
    let (ada, models) = (add(&proxy, "ada"), || Message::get("/v1/models"));
    proxy.forward(&remote(&ada, models()));
    server.stop("fast");
    eventually("a reading fails", || proxy.log().contains("may still work"));
    proxy.forward(&remote(&ada, models()));
    assert_eq!(proxy.call(&remote("trommel_unknown", models())).status(), 503);
}

fn the_bill_is_split_by_person_and_project(store: &Store) {
    let proxy = for_team(store.setup()).start();
    let (ada, odd) = (add(&proxy, "ada"), add(&proxy, "=bob, 'jr'"));
    work(&proxy, &ada, "crane", 9000);
    work(&proxy, &ada, "winch", 5000);
    work(&proxy, &odd, "crane", 3000);
    work(&proxy, SHARED, "crane", 1000);
    booked(&proxy, 4);

    let report = get(&proxy, ADMIN, "report?by=user");
    assert_eq!(column(&report["groups"], "name"), ["ada", "=bob, 'jr'", ""]);
    assert_eq!(column(&report["groups"], "requests"), [2, 1, 1]);
    let dollars: Vec<_> = column(&report["groups"], "dollars").iter().map(|it| it.as_f64().unwrap()).collect();
    assert!((dollars.iter().sum::<f64>() - report["dollars"].as_f64().unwrap()).abs() < 1e-9);

    let own = get(&proxy, &ada, "report?by=project");
    assert!((own["dollars"].as_f64().unwrap() - dollars[0]).abs() < 1e-9);
    assert_eq!(column(&own["groups"], "requests"), [1, 1]);
    assert_eq!(own["groups"], get(&proxy, ADMIN, "report?by=project&user=Ada")["groups"]);

    for (query, arguments) in
        [("by=user", &["--by", "person"][..]), ("by=project&user=ada", &["--by", "project", "--user", "ada"])]
    {
        let printed = printed(&proxy, &[&["report", "--csv"], arguments].concat());
        assert_eq!(api(&proxy, ADMIN, "GET", &format!("report.csv?{query}")).text(), printed);
    }
    assert!(api(&proxy, ADMIN, "GET", "report.csv?by=user").text().contains("\n\"'=bob, 'jr'\",1,"));
    assert!(printed(&proxy, &["report", "--by", "user"]).contains("By person"));
}

fn a_person_gets_only_their_own_from_every_route(store: &Store) {
    let proxy = for_team(store.setup()).start();
    let (ada, bob) = (add(&proxy, "ada"), add(&proxy, "bob"));
    work(&proxy, &ada, "crane", 100);
    booked(&proxy, 1);
    store.execute("UPDATE conversations SET experiment_group = 'treated'");
    store.execute("UPDATE requests SET miss_cost = 1, miss_cause = 'idle'");
    let groupings = ["day", "project", "model", "conversation", "user"];
    let reports = groupings.iter().flat_map(|by| [format!("report?by={by}"), format!("report.csv?by={by}")]);
    let paths: Vec<_> = reports.chain(["conversations", "conversations?search=e"].map(str::to_owned)).collect();
    let view = |token: &str| {
        let mut status = get(&proxy, token, "status");
        // Its steps depend on the time.
        assert_eq!(status["timeline"].take().as_array().unwrap().len().min(1), status["totals"]["requests"]);
        let answers = paths.iter().map(|path| api(&proxy, token, "GET", path).text().to_owned());
        answers.chain([status.to_string()]).collect::<Vec<_>>()
    };
    let (before, empty) = (view(&ada), view(&bob));
    assert!(!empty.concat().contains("crane") && !empty.concat().contains("sonnet"));
    let status = get(&proxy, &ada, "status");
    assert_eq!(status["decisions"], get(&proxy, ADMIN, "status")["decisions"]);
    assert_eq!([&status["records"], &status["data_dir"]], [&Value::Null; 2]);
    let report = get(&proxy, &bob, "report");
    assert_eq!((&report["conversations"], &report["experiment"]), (&json!(0), &Value::Null));
    assert_eq!(report["dearest_misses"], json!([]));

    work(&proxy, &bob, "winch", 200);
    work(&proxy, SHARED, "hoist", 300);
    booked(&proxy, 3);
    assert_eq!(view(&ada), before, "others' work shows");

    let conversation = only_conversation(&proxy, &ada);
    let rewrite = format!("rewrites/{}", get(&proxy, &ada, &conversation)["rewrites"][0]["id"].as_str().unwrap());
    assert_eq!(get(&proxy, &ada, &rewrite)["original"], bulk(100));
    let mode = format!("{conversation}/modes/tool.admission");
    for (method, path) in [("GET", &conversation), ("GET", &rewrite), ("PUT", &mode), ("DELETE", &conversation)] {
        let statuses = [&bob, SHARED, &ada].map(|token| api(&proxy, token, method, path).status());
        assert_eq!(statuses, [404, 401, 200], "{method} {path}");
    }
    assert_eq!(get(&proxy, ADMIN, "conversations").as_array().unwrap().len(), 2);
    for (method, path) in
        [("GET", "settings"), ("PATCH", "settings"), ("GET", "report?user=ada"), ("GET", "report.csv?user=ada")]
    {
        assert_eq!(api(&proxy, &bob, method, path).status(), 403, "{method} {path}");
    }
    assert_eq!(proxy.call(&remote(&bob, Message::get("/metrics"))).status(), 401);
    let local = Message::get("/admin/api/settings").with("authorization", format!("Bearer {bob}"));
    assert_eq!(proxy.call(&local).status(), 403);
}

#[test]
fn a_judges_fees_count_for_the_person_who_caused_them() {
    let judge = Judge::start(|_, _, _| 0.01);
    let setup = for_team(judge.setup(Protocol::SystemOne)).env("TYPESAFE_API_KEY", "stand-in");
    let proxy = setup.env("TROMMEL_JUDGE__WAIT_DOLLARS", 0).start();
    let (ada, bob) = (add(&proxy, "ada"), add(&proxy, "bob"));
    work(&proxy, &ada, "crane", 100);
    booked(&proxy, 1);
    let [all, own, other] = [ADMIN, &ada, &bob].map(|token| get(&proxy, token, "status"));
    assert!(all["judgments"][0]["cost"].as_f64().unwrap() > 0.0);
    assert_eq!([&own["judgments"], &own["totals"]], [&all["judgments"], &all["totals"]]);
    assert_eq!([&other["judgments"], &other["models"]], [&json!([]); 2]);
}

fn nobody_recalls_anothers_text(store: &Store) {
    let proxy = for_team(store.setup()).start();
    let (ada, bob) = (add(&proxy, "ada"), add(&proxy, "bob"));
    let id = markers::id(&results(&proxy, &ada, Conversation::new(Format::Chat).shell("./ship", &bulk(1)))[0]);

    // The very same request gets each caller an answer of their own, and asking again earns nothing.
    let mut chat = Conversation::new(Format::Chat);
    chat.recall(&id, "");
    for (token, is_given) in [(&*ada, true), (&bob, false), (SHARED, false)] {
        assert_eq!(results(&proxy, token, &chat)[0].contains("shipment"), is_given);
        assert_eq!(results(&proxy, token, chat.clone().shell("ls", "a"))[0].contains("shipment"), is_given);
        assert_eq!(recalls(&proxy, token, &id, &bulk(1)), [is_given; 2]);
    }
    assert_eq!(printed(&proxy, &["recall", &id]), bulk(1));
}

fn equal_output_is_each_persons_own(store: &Store) {
    let proxy = for_team(store.setup()).start();
    let [ada, bob, cy] = ["ada", "bob", "cy"].map(|name| add(&proxy, name));
    let ship = |token: &str, calls, seed| {
        let mut chat = Conversation { calls, ..Conversation::new(Format::Chat) };
        markers::id(&results(&proxy, token, chat.shell("./ship", &bulk(seed)))[0])
    };
    // With equal call ids too, the journal has one step for both.
    let shared = ship(&ada, 0, 1);
    assert_eq!(ship(&bob, 0, 1), shared);
    booked(&proxy, 2);
    let [first, second] = [&ada, &bob].map(|token| only_conversation(&proxy, token));
    for (token, is_given) in [(&*ada, true), (&bob, true), (&cy, false), (SHARED, false)] {
        assert_eq!(recalls(&proxy, token, &shared, &bulk(1)), [is_given; 2]);
    }
    assert_eq!(api(&proxy, &ada, "DELETE", &first).status(), 200);
    assert_eq!(recalls(&proxy, &bob, &shared, &bulk(1)), [true; 2]);
    assert_eq!(api(&proxy, &bob, "DELETE", &second).status(), 200);
    assert_eq!(store.number("SELECT COUNT(*) FROM archive"), 0);

    let ids = [ship(&ada, 10, 2), ship(&bob, 20, 2)];
    for (token, own, other) in [(&ada, &ids[0], &ids[1]), (&bob, &ids[1], &ids[0])] {
        assert_eq!([own, other].map(|id| recalls(&proxy, token, id, &bulk(2))), [[true; 2], [false; 2]]);
    }
}

fn a_move_to_a_personal_token_changes_nothing_that_went_out(store: &Store) {
    let mut proxy = for_team(store.setup()).start();
    let (ada, mut chat) = (add(&proxy, "ada"), Conversation::new(Format::Messages));
    let id = markers::id(&results(&proxy, SHARED, chat.shell("./ship", &bulk(1)))[0]);
    assert!(results(&proxy, SHARED, chat.recall(&id, "150-152"))[1].contains("shipment 1-150"));
    let mut before = results(&proxy, SHARED, chat.shell("./ship more", &bulk(2)));
    for seed in [3, 4] {
        // Its settings would decide otherwise.
        proxy = proxy.kill().env("TROMMEL_ADMISSION__KEEP_BYTES", 400 * seed).start();
        let sent = results(&proxy, &ada, chat.shell(&format!("./ship {seed}"), &bulk(seed)));
        assert_eq!(sent[..before.len()], before);
        before = sent;
    }
    assert_eq!(recalls(&proxy, &ada, &id, &bulk(1)), [true; 2]);
    assert_eq!(results(&proxy, SHARED, &chat), before, "going back");
}

#[test]
fn shortened_tools_outlast_a_move_to_a_personal_token() {
    let setup = for_team(Setup::new()).env("TROMMEL_MODES__TOOLS", "active").env("TROMMEL_TOOLS__SHORTEN", "Plan");
    let proxy = setup.start();
    let ada = add(&proxy, "ada");
    for shared_requests in [1, 3] {
        let (tools, task) = (vec!["bash", "Plan"], format!("Take {shared_requests} steps."));
        let mut chat = Conversation { tools, task, ..Conversation::new(Format::Messages) };
        let mut first = None;
        for step in 0..5 {
            let request =
                remote(if step < shared_requests { SHARED } else { &ada }, chat.format.post(&chat.described()));
            let tools = proxy.forward(&request).json()["tools"].take();
            assert_ne!(tools, chat.described()["tools"]);
            assert_eq!(*first.get_or_insert(tools.clone()), tools);
            chat.shell("ls", "a");
        }
    }
}

#[test]
fn only_the_gateway_may_name_a_person_and_the_name_goes_no_further() {
    let half = || for_team(Setup::new()).env("TROMMEL_ACCESS__USER_HEADER", "X-Forwarded-User");
    assert!(half().refusal().contains("needs both"));
    assert!(half().env("TROMMEL_ACCESS__GATEWAY_TOKEN", SHARED).refusal().contains("a secret of its own"));
    for header in ["two words", "Authorization"] {
        assert!(half().env("TROMMEL_ACCESS__USER_HEADER", header).refusal().contains("the name of a header"));
    }
    let proxy =
        half().env("TROMMEL_ACCESS__GATEWAY_TOKEN", GATEWAY).env("TROMMEL_ACCESS__TRUST_LOOPBACK", true).start();
    let (ada, bob) = (add(&proxy, "ada"), add(&proxy, "bob"));
    let question = |task: &str| Conversation { task: task.into(), ..Conversation::new(Format::Chat) }.request();
    for (task, token) in [("gateway", GATEWAY), ("shared", SHARED), ("personal", &bob), ("stranger", "")] {
        let received = proxy.forward(&question(task).with("x-trommel-token", token).with(NAME, "Ada"));
        assert_eq!([received.header(NAME), received.header("x-trommel-token")], [None; 2]);
    }
    booked(&proxy, 4);
    for (token, task) in [(&ada, "gateway"), (&bob, "personal")] {
        assert_eq!(column(&get(&proxy, token, "conversations"), "first_words"), [task]);
    }

    // All of these come from this machine, which would otherwise make them the admin's.
    let caller = |token: &str| Message::get("/admin/api/caller").with("x-trommel-token", token);
    assert_eq!(proxy.call(&caller(GATEWAY).with(NAME, "Zoë")).json()["user"], "zoë");
    for request in [caller(GATEWAY), caller(SHARED).with(NAME, "ada"), caller("").with(NAME, "ada")] {
        assert_eq!(proxy.call(&request).status(), 401);
    }
    let mut twice = caller(GATEWAY).with(NAME, "ada");
    twice.headers.push((NAME.into(), "bob".into()));
    for request in [twice, caller(GATEWAY).with(NAME, "a".repeat(255))] {
        assert_eq!(proxy.call(&request).status(), 400);
    }
    assert!(!proxy.admin("settings").to_string().contains(GATEWAY));
}

#[test]
fn a_token_in_tool_output_is_masked_on_the_page() {
    let proxy = for_team(Setup::new()).start();
    let ada = add(&proxy, "ada");
    results(&proxy, &ada, Conversation::new(Format::Chat).shell("./ship", &format!("{ada}\n{}", bulk(1))));
    booked(&proxy, 1);
    let rewrite = get(&proxy, &ada, &only_conversation(&proxy, &ada))["rewrites"][0]["id"].take();
    let texts = get(&proxy, ADMIN, &format!("rewrites/{}", rewrite.as_str().unwrap())).to_string();
    assert!(texts.contains("[redacted]") && !texts.contains(&ada));
}

#[test]
fn the_page_shows_the_admin_everyone_and_a_person_their_own() {
    let Some(browser) = Browser::start() else { return };
    let markup = "<img src=x onerror=window.ran=1>";
    let start = || {
        let proxy = for_team(Setup::new()).start();
        let (ada, odd) = (add(&proxy, "ada"), add(&proxy, markup));
        work(&proxy, &ada, "crane", 9000);
        work(&proxy, &odd, "winch", 100);
        booked(&proxy, 2);
        (proxy, ada)
    };
    let exported = |by: &str| {
        browser
            .evaluate(&format!("fetch(document.querySelector('[download$=\"{by}.csv\"]').href).then(it => it.text())"))
    };
    let (proxy, _) = start();
    browser.visit_with(ADMIN, &proxy, "overview/24");
    ["Spend by person", markup, "winch", "Settings"].into_iter().for_each(|text| browser.sees(text));
    assert!(exported("user").as_str().unwrap().contains("\nada,1,"));
    browser.click("a[href*='user=ada']");
    eventually("her conversation is listed", || browser.texts(".conversations a") == ["Mend the crane."]);
    assert_eq!(browser.evaluate("window.ran"), Value::Null);

    // A browser keeps one password for each address.
    let (proxy, ada) = start();
    browser.as_phone();
    browser.visit_with(&ada, &proxy, "overview");
    ["Only the conversations of ada", "crane", "x-trommel-token"].into_iter().for_each(|text| browser.sees(text));
    let shown = format!("{}{}", browser.evaluate("document.body.innerText"), exported("project"));
    for hidden in ["winch", "onerror", "Settings", "Spend by person"] {
        assert!(!shown.contains(hidden), "{hidden}");
    }
    assert!(browser.texts("select").is_empty());
    assert_eq!(browser.evaluate("document.documentElement.scrollWidth > innerWidth"), false);
    browser.click("nav a[href='#conversations']");
    eventually("her conversation is listed", || browser.texts(".conversations a") == ["Mend the crane."]);
    browser.click(".conversations button");
    browser.confirm(true);
    browser.sees("No conversation has arrived yet");
    assert_eq!(column(&get(&proxy, ADMIN, "conversations"), "first_words"), ["Mend the winch."]);
}

#[test]
fn what_litellm_says_about_a_person_goes_no_further() {
    let (name, email) = ("x-litellm-user_api_key_user_id", "x-litellm-user_api_key_user_email");
    let request = Conversation::new(Format::Chat).request().with(email, "ada@example.com");
    assert!(Proxy::start().forward(&request).header(email).is_some(), "LiteLLM may be the upstream");
    let proxy =
        Setup::new().env("TROMMEL_ACCESS__USER_HEADER", name).env("TROMMEL_ACCESS__GATEWAY_TOKEN", GATEWAY).start();
    for request in [request.clone(), request.with(name, "ada")] {
        let received = proxy.forward(&request.with("x-trommel-token", GATEWAY));
        assert_eq!([received.header(name), received.header(email)], [None; 2]);
    }
}

#[test]
fn a_person_can_lower_keep_warm_but_never_raise_it_above_the_admins() {
    let proxy = for_team(Setup::new()).start();
    let ada = add(&proxy, "ada");
    work(&proxy, &ada, "crane", 100);
    booked(&proxy, 1);
    let path = only_conversation(&proxy, &ada);
    let everywhere = |mode| printed(&proxy, &["mode", "cache.keep-warm", mode]);
    // Whether it is accepted, and the mode that pings then go by.
    let own_mode = || get(&proxy, &ada, &path)["overrides"]["cache.keep-warm"].take();
    let set = |token: &str, mode: Value| {
        let request = Message::request("PUT", &format!("/admin/api/{path}/modes/cache.keep-warm"));
        let request = request.with("content-type", "application/json").with_body(json!({"mode": mode}).to_string());
        json!([proxy.call(&remote(token, request)).status() == 200, own_mode()])
    };
    for admins in ["observe", "off"] {
        everywhere(admins);
        assert_eq!(set(&ada, json!("active")), json!([false, null]));
    }
    everywhere("active");
    assert_eq!(set(&ada, json!("off")), json!([true, "off"]));
    assert_eq!(set(&ada, json!("active")), json!([true, "active"]));
    assert!(!everywhere("off").contains("Still active"));
    assert_eq!(own_mode(), "off");

    assert_eq!(set(ADMIN, json!("active")), json!([true, "active"]));
    assert!(everywhere("off").contains("Still active"));
    everywhere("active");
    assert_eq!(set(ADMIN, json!("off")), json!([true, "off"]));
    assert_eq!([set(&ada, json!("active")), set(&ada, Value::Null)], [json!([false, "off"]), json!([true, "off"])]);
}

#[test]
fn a_tab_keeps_nothing_of_one_person_for_the_next() {
    let Some(browser) = Browser::start() else { return };
    let proxy = crate::research_web::setup("tavily", &[]).start();
    let [ada, bob, cy] = ["ada", "bob", "cy"].map(|name| add(&proxy, name));
    let ask = |name: &str| {
        browser.sees(&format!("Only the conversations of {name}"));
        browser.click("nav a[href='#research']");
        browser.find("[name=query]");
        assert_eq!(browser.evaluate("document.querySelector('[name=query]').value"), "");
        browser.type_in("[name=query]", &format!("question of {name}{ENTER}"));
        eventually("it is kept", || browser.evaluate("sessionStorage.research ?? ''").to_string().contains(name));
    };
    let assert_is_gone = |name: &str| {
        let all = browser.evaluate("document.documentElement.outerHTML + JSON.stringify(sessionStorage)").to_string();
        assert!(!all.contains(&format!("of {name}")), "{all}");
    };
    // As when someone answers the browser's prompt, the password changes while the page stays.
    let give_password = |token: &str| {
        browser.evaluate(&format!(
            "new Promise(done => {{ const it = new XMLHttpRequest(); it.onloadend = () => done(); \
             it.open('GET', `${{location.origin}}/admin/api/caller`, true, 'a', '{token}'); it.send(); }})"
        ))
    };
    browser.visit_with(&ada, &proxy, "overview");
    browser.open(&format!("http://{}/admin#overview", proxy.address));
    ask("ada");
    give_password(&bob);
    printed(&proxy, &["user", "remove", "ada"]);
    ask("bob");
    assert_is_gone("ada");

    give_password(&cy);
    browser.reload();
    ask("cy");
    assert_is_gone("bob");

    printed(&proxy, &["user", "remove", "cy"]);
    browser.sees("unknown or was removed");
    assert_is_gone("cy");
}
