//! TLS and forward proxies. Only the forward proxy here knows `service.test`, so no name is looked up.

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;

use base64::prelude::*;
use parking_lot::Mutex;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::TcpStream;
use tokio::runtime::Runtime;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::{TlsAcceptor, rustls};

use crate::support::judge::{Judge, Protocol};
use crate::support::{Conversation, Format, Message, Proxy, Setup, Upstream, markers, outputs};

const NAMED: &str = "https://service.test";

fn fixture(name: &str) -> String {
    format!("{}/tests/fixtures/tls/{name}", env!("CARGO_MANIFEST_DIR"))
}

/// Serves connections until it is dropped.
struct Server {
    address: SocketAddr,
    _runtime: Runtime,
}

impl Server {
    fn start<F>(serve: impl Fn(TcpStream) -> F + Send + 'static) -> Self
    where
        F: Future<Output = std::io::Result<(u64, u64)>> + Send + 'static,
    {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let address = listener.local_addr().unwrap();
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_io().build().unwrap();
        runtime.spawn(async move {
            let listener = tokio::net::TcpListener::from_std(listener).unwrap();
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(serve(stream));
            }
        });
        Self { address, _runtime: runtime }
    }

    /// Puts TLS in front of a mock, with a certificate from the `company` or the `public` authority.
    fn tls(authority: &str, mock_url: &str) -> Self {
        let chain = vec![CertificateDer::from_pem_file(fixture(&format!("{authority}.pem"))).unwrap()];
        let key = PrivateKeyDer::from_pem_file(fixture("server.key")).unwrap();
        let config =
            rustls::ServerConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
                .with_safe_default_protocol_versions()
                .unwrap()
                .with_no_client_auth()
                .with_single_cert(chain, key)
                .unwrap();
        let acceptor = TlsAcceptor::from(Arc::new(config));
        let mock: SocketAddr = mock_url.strip_prefix("http://").unwrap().parse().unwrap();
        Self::start(move |stream| {
            let handshake = acceptor.accept(stream);
            async move { copy_bidirectional(&mut handshake.await?, &mut TcpStream::connect(mock).await?).await }
        })
    }

    fn url(&self) -> String {
        format!("https://{}", self.address)
    }
}

/// A forward proxy that wants a login, and leads every tunnel to one server.
struct Gate {
    server: Server,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Gate {
    const LOGIN: &str = "ada:p%40ss";

    fn to(target: &Server) -> Self {
        let (target, requests) = (target.address, Arc::<Mutex<Vec<String>>>::default());
        let seen = requests.clone();
        let server = Server::start(move |stream| {
            let seen = seen.clone();
            async move {
                let (mut stream, mut head) = (BufReader::new(stream), String::new());
                while stream.read_line(&mut head).await? > "\r\n".len() {}
                seen.lock().extend(head.lines().next().map(str::to_owned));
                if !head.contains(&format!("Proxy-Authorization: Basic {}\r\n", BASE64_STANDARD.encode("ada:p@ss"))) {
                    return stream.write_all(b"HTTP/1.1 407 Log in\r\n\r\n").await.map(|()| (0, 0));
                }
                stream.write_all(b"HTTP/1.1 200 Connected\r\nVia: gate\r\n\r\n").await?;
                copy_bidirectional(&mut stream, &mut TcpStream::connect(target).await?).await
            }
        });
        Self { server, requests }
    }

    fn url(&self, login: &str) -> String {
        format!("http://{login}@{}", self.server.address)
    }

    fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.requests.lock())
    }
}

fn trusting(setup: Setup) -> Setup {
    setup.env("TROMMEL_NETWORK__CA_FILE", fixture("company-ca.pem"))
}

/// A setup whose upstream is `url`, which a gate leads to the mock.
fn gated(url: &str, login: &str) -> (Setup, Gate, Server) {
    let mut setup = trusting(Setup::new());
    let front = Server::tls("company", &setup.upstream.url());
    let gate = Gate::to(&front);
    setup.upstream_url = url.to_owned();
    (setup.env("HTTPS_PROXY", gate.url(login)), gate, front)
}

fn bulk() -> Conversation {
    Conversation::new(Format::Messages).shell("./ship", &outputs::bulk(1)).clone()
}

#[track_caller]
fn assert_bad_gateway(proxy: &Proxy, why: &str) -> Message {
    let response = proxy.call(&bulk().request());
    assert_eq!(response.status(), 502);
    assert!(response.text().contains(why), "{}", response.text());
    assert!(proxy.upstream.take().is_empty());
    response
}

#[test]
fn an_upstream_is_reached_only_with_a_trusted_certificate() {
    let mut setup = Setup::new();
    let front = Server::tls("company", &setup.upstream.url());
    setup.upstream_url = front.url();
    let proxy = setup.start();
    assert_bad_gateway(&proxy, "certificate");

    let proxy = trusting(proxy.kill()).start();
    markers::id(&proxy.last_result(&bulk()));
}

/// Other systems keep their roots where `SSL_CERT_FILE` cannot stand in for them.
#[cfg(target_os = "linux")]
#[test]
fn the_extra_authority_adds_to_the_systems() {
    let setup = trusting(Setup::new()).env("SSL_CERT_FILE", fixture("public-ca.pem"));
    let [company, public] = ["company", "public"].map(|authority| Server::tls(authority, &setup.upstream.url()));
    let proxy =
        setup.env("TROMMEL_UPSTREAMS__COMPANY", company.url()).env("TROMMEL_UPSTREAMS__PUBLIC", public.url()).start();
    for path in ["/via/company/models", "/via/public/models"] {
        assert_eq!(proxy.forward(&Message::get(path)).path(), "/models");
    }
}

#[test]
fn bad_network_settings_fail_at_start() {
    for (name, value, advice) in [
        ("TROMMEL_NETWORK__CA_FILE", fixture("absent.pem"), "cannot read"),
        ("TROMMEL_NETWORK__CA_FILE", fixture("server.key"), "holds no PEM certificate"),
        ("HTTPS_PROXY", "socks5://ada:hunter2@127.0.0.1:1".to_owned(), "must look like http://host:port"),
    ] {
        let complaint = Setup::new().env(name, value).refusal();
        assert!(complaint.contains(advice) && !complaint.contains("hunter2"), "{complaint}");
    }
}

#[test]
fn an_upstream_is_reached_through_a_forward_proxy() {
    let (setup, gate, _front) = gated(NAMED, Gate::LOGIN);
    let received = setup.start().forward(&bulk().request());
    assert_eq!(received.header("host"), Some("service.test"));
    assert_eq!(received.header("proxy-authorization"), None);
    assert_eq!(gate.take(), ["CONNECT service.test:443 HTTP/1.1"]);
}

#[test]
fn a_tunnel_to_the_wrong_server_is_a_502() {
    let (setup, _gate, _front) = gated("https://other.test", Gate::LOGIN);
    assert_bad_gateway(&setup.start(), "certificate");
}

#[test]
fn a_refused_login_is_a_502_that_does_not_show_it() {
    let (setup, _gate, _front) = gated(NAMED, "ada:hunter2");
    let proxy = setup.start();
    let response = assert_bad_gateway(&proxy, "407");
    let settings = proxy.call(&Message::get("/admin/api/settings"));
    assert!(![response.text(), settings.text(), &proxy.log()].concat().contains("hunter2"));
}

#[test]
fn loopback_goes_direct() {
    let (mut setup, gate, front) = gated(NAMED, Gate::LOGIN);
    for url in [front.url(), front.url().replace("127.0.0.1", "localhost"), setup.upstream.url()] {
        setup.upstream_url = url;
        let proxy = setup.start();
        proxy.forward(&Message::get("/models"));
        setup = proxy.kill();
    }
    assert!(gate.take().is_empty());
}

#[test]
fn a_judge_is_reached_through_a_forward_proxy() {
    let judge = Judge::wanting("-150 weighs");
    let front = Server::tls("company", &judge.url());
    let gate = Gate::to(&front);
    let proxy = trusting(judge.setup(Protocol::SystemOne))
        .env("TYPESAFE_BASE_URL", NAMED)
        .env("TROMMEL_JUDGE__DEADLINE_MS", 30_000)
        .env("https_proxy", gate.url(Gate::LOGIN))
        .start();
    assert!(proxy.last_result(&bulk()).contains("-150 weighs"));
    assert_eq!(judge.take()[0].header("host"), Some("service.test"));
}

#[test]
fn research_searches_through_a_forward_proxy_and_reads_pages_over_tls() {
    let answer = "A semaphore limits concurrent access by handing out a fixed number of permits to tasks.";
    let (setup, gate, _front) = gated(NAMED, Gate::LOGIN);
    let sites = [("company", Upstream::start()), ("public", Upstream::start())];
    let fronts = sites.each_ref().map(|(authority, site)| Server::tls(authority, &site.url()));
    let hits = fronts.each_ref().map(|front| json!({"title": "Semaphore", "url": front.url(), "content": answer}));
    setup.upstream.reply(Message::response(200).with_body(json!({"results": hits}).to_string()));
    let page = format!("<h1>Semaphore</h1><p>{answer} Only the page says this.</p>");
    sites[0].1.reply(Message::response(200).with("content-type", "text/html").with_body(page));

    let allowed = json!(fronts.each_ref().map(|front| front.address));
    let setup = setup.env("SEARXNG_URL", NAMED).env("TROMMEL_RESEARCH__ALLOW_HOSTS", allowed);
    let output = setup.command(&["research", "How does a semaphore limit concurrent access?", "--json"]).output();
    let result = String::from_utf8(output.unwrap().stdout).unwrap();
    assert!(result.contains("Only the page says this.") && result.contains("certificate"), "{result}");
    assert!(sites[1].1.take().is_empty());
    assert_eq!(gate.take()[0], "CONNECT service.test:443 HTTP/1.1");
}
