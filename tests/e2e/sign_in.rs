//! `trommel admin`.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::support::browser::Browser;
use crate::support::home::printed;
use crate::support::{Conversation, Format, Message, Proxy, Setup, Upstream, eventually};

const TOKEN: &str = "token-of-the-admin";

fn locked() -> Proxy {
    Setup::new().env("TROMMEL_ACCESS__ADMIN_TOKEN", TOKEN).start()
}

fn link(proxy: &Proxy) -> url::Url {
    let link = printed(proxy, &["admin"]);
    assert!(!link.contains(TOKEN));
    link.trim().parse().unwrap()
}

/// A session's path and its cookie.
fn sign_in(proxy: &Proxy, link: &url::Url) -> (String, String) {
    let response = proxy.call(&Message::get(link.path()));
    let cookie = response.header("set-cookie").unwrap().split(';').next().unwrap();
    (response.header("location").unwrap().to_owned(), cookie.to_owned())
}

fn age(proxy: &Proxy, folder: &str, minutes: u64) {
    for file in fs::read_dir(proxy.data_dir.join(folder)).unwrap() {
        let then = SystemTime::now() - Duration::from_mins(minutes);
        File::open(file.unwrap().path()).unwrap().set_modified(then).unwrap();
    }
}

#[test]
fn a_link_works_once_and_a_session_needs_both_its_path_and_its_cookie() {
    let proxy = locked();
    let first = link(&proxy);
    let ((path, cookie), (_, other)) = (sign_in(&proxy, &first), sign_in(&proxy, &link(&proxy)));
    assert_eq!(proxy.call(&Message::get(first.path())).status(), 403);
    assert_eq!(proxy.call(&Message::get("/admin/sign-in/..%2Ftrommel.db")).status(), 403);

    let proxy = proxy.restart();
    let request = |path: &str, cookie: &str| Message::get(&format!("{path}/api/status?hours=1")).with("cookie", cookie);
    let status = |path: &str, cookie: &str| proxy.call(&request(path, cookie)).status();
    assert_eq!(status(&path, &format!("theirs=é; {cookie}")), 200);
    assert_eq!([status(&path, "a=b"), status(&path, &other), status("/admin", &cookie)], [403, 403, 401]);
    assert_eq!(proxy.call(&request(&path, &cookie).with("origin", "http://127.0.0.1:1")).status(), 403);

    let late = link(&proxy);
    age(&proxy, "sign-in-codes", 3);
    age(&proxy, "sessions", 13 * 60);
    assert!(proxy.call(&Message::get(late.path())).text().contains("run `trommel admin` again"));
    assert_eq!(status(&path, &cookie), 403);
    assert!(proxy.upstream.take().is_empty() && !proxy.log().contains(&cookie));
}

/// Runs the command with a stand-in for the browser. Returns the stand-in's arguments, and the printed link.
fn open(proxy: &Proxy) -> (PathBuf, url::Url) {
    let browser = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/e2e/support/manager.sh");
    let printed = proxy.command(&["admin"]).env("BROWSER", browser).output().unwrap().stdout;
    let arguments = || fs::read_to_string(proxy.home().join("calls")).unwrap_or_default();
    eventually("the browser starts", || arguments().ends_with('\n'));
    (arguments().trim().into(), String::from_utf8(printed).unwrap().trim().parse().unwrap())
}

#[test]
fn a_new_token_or_a_sign_out_ends_a_session() {
    let is_in = |proxy: &Proxy, (path, cookie): &(String, String)| {
        proxy.call(&Message::get(&format!("{path}/api/status")).with("cookie", cookie)).status() == 200
    };
    let proxy = Proxy::start();
    let [leaving, staying] = [(); 2].map(|()| sign_in(&proxy, &link(&proxy)));
    let sign_out = Message::post(&format!("{}/sign-out", leaving.0), "").with("cookie", &leaving.1);
    assert_eq!(proxy.call(&sign_out.clone().with("origin", "http://other.test")).status(), 403);
    assert_eq!(proxy.call(&sign_out).status(), 204);
    assert_eq!([is_in(&proxy, &leaving), is_in(&proxy, &staying)], [false, true]);

    fs::remove_file(proxy.data_dir.join("admin-token")).unwrap();
    let proxy = proxy.restart();
    let later = sign_in(&proxy, &link(&proxy));
    assert_eq!([is_in(&proxy, &staying), is_in(&proxy, &later)], [false, true]);
    assert!(!is_in(&proxy.kill().env("TROMMEL_ACCESS__ADMIN_TOKEN", TOKEN).start(), &later));
}

#[test]
fn the_button_signs_out_of_a_session_and_of_a_password() {
    let Some(browser) = Browser::start() else { return };
    let proxy = locked();
    browser.open(link(&proxy).as_str());
    browser.click("#sign-out");
    browser.sees("Signed out");
    browser.reload();
    browser.sees("not signed in any more");

    browser.visit(&proxy, "settings");
    browser.sees("modes.default");
    // Without credentials of its own, this request gets those that the browser has kept. One that is refused may wait
    // for the browser's own prompt.
    let is_let_in = || {
        let request = "fetch(`${location.origin}/admin/api/caller`, {signal: AbortSignal.timeout(3000)})";
        browser.evaluate(&format!("{request}.then(it => it.ok, () => false)"))
    };
    assert_eq!(is_let_in(), true);
    browser.click("#sign-out");
    browser.sees("Signed out");
    assert_eq!((browser.texts(".setting").len(), is_let_in()), (0, false.into()));
}

#[test]
fn the_browsers_arguments_hold_no_secret_and_without_a_server_there_is_advice() {
    let proxy = locked();
    let (page, link) = open(&proxy);
    assert_eq!(page, proxy.home().join("trommel-sign-in.html"));
    assert_eq!(page.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert!(fs::read_to_string(&page).unwrap().contains(link.as_str()));
    sign_in(&proxy, &link);
    assert!(!page.exists());
    let output = proxy.kill().command(&["admin"]).output().unwrap();
    assert!(!output.status.success() && String::from_utf8(output.stderr).unwrap().contains("trommel service install"));
}

#[test]
fn a_browser_is_signed_in_and_shows_its_cookie_to_no_other_port() {
    let Some(browser) = Browser::start() else { return };
    let (proxy, neighbour) = (locked(), Upstream::start());
    browser.open(&format!("file://{}", open(&proxy).0.display()));
    browser.sees("No request has arrived");
    browser.click("nav a[href='#settings']");
    browser.sees("modes.default");
    let save =
        "import(`${location.pathname}/dom.js`).then(dom => dom.api('settings', 'PATCH', {'modes.default': 'off'}))";
    browser.evaluate(save);
    assert!(fs::read_to_string(proxy.data_dir.join("saved.toml")).unwrap().contains("off"));

    browser.evaluate(&format!("location.assign('{}/admin/session/')", neighbour.url()));
    let mut received = Vec::new();
    eventually("the neighbour is visited", || {
        received.extend(neighbour.take());
        !received.is_empty()
    });
    assert_eq!([received[0].header("cookie"), received[0].header("referer")], [None, None]);
}

#[test]
fn the_address_that_a_session_shows_leads_to_the_upstream() {
    let Some(browser) = Browser::start() else { return };
    // Only the upstream that the server was given will do.
    let other = Upstream::start();
    let proxy = Setup::new()
        .env("TROMMEL_UPSTREAMS__ANTHROPIC", other.url())
        .env("TROMMEL_UPSTREAMS__OPENAI", other.url())
        .start();
    browser.as_phone();
    browser.open(link(&proxy).as_str());
    browser.sees("Connect an agent");
    let commands = browser.texts(".command code").join(" ");
    for (variable, path, format) in [
        ("ANTHROPIC_BASE_URL=", "/v1/messages", Format::Messages),
        ("OPENAI_BASE_URL=", "/chat/completions", Format::Chat),
    ] {
        let base = commands.split_once(variable).unwrap().1.split(' ').next().unwrap();
        let url: url::Url = format!("{base}{path}").parse().unwrap();
        assert_eq!(url.authority(), proxy.address.to_string());
        let response = proxy.call_as_is(&Message::post(url.path(), Conversation::new(format).body().to_string()));
        assert_eq!((response.status(), proxy.upstream.take_one().path()), (200, format.path()));
    }
    browser.sees("2 requests in");
    browser.click("nav a[href='#conversations']");
    browser.click(".conversations a");
    browser.sees("Modes in this conversation");
    crate::admin_page::assert_fits(&browser);
}
