//! The HTTP client for everything that trommel calls: upstreams, judges, search and pages.

mod base_url;
mod dial;
mod download;
mod framing;
mod network;
mod unverified;

use std::sync::Arc;
use std::time::Duration;

use awc::http::{Method, header};
use url::{Position, Url};

pub use self::base_url::BaseUrl;
pub use self::dial::{Guard, Refused};
pub use self::framing::StaleConnection;
pub use self::network::{Network, Settings};
pub(crate) use self::unverified::unverified_tls;

/// Long enough for a slow link, and short enough that a harness retries before its own timeout.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// An agent's steps are often tens of seconds apart, and most servers close an idle connection after a minute.
const IDLE_TIMEOUT: Duration = Duration::from_secs(50);

/// Sends requests as they are given: no redirects, no decompression, no added headers and no time limit.
#[derive(Clone)]
pub struct Client {
    plain: awc::Client,
    secure: awc::Client,
    network: Arc<Network>,
    guard: Option<Guard>,
}

impl Client {
    pub fn new(network: &Arc<Network>) -> Self {
        Self::build(network, None)
    }

    /// For URLs that strangers choose. Its pool is its own, so it never reuses a connection that `guard` has not seen.
    pub fn guarded(network: &Arc<Network>, guard: Guard) -> Self {
        Self::build(network, Some(guard))
    }

    /// The same client without its idle connections, for a second try after one of them proved stale.
    pub fn with_new_pool(&self) -> Self {
        Self::build(&self.network, self.guard.clone())
    }

    fn build(network: &Arc<Network>, guard: Option<Guard>) -> Self {
        let client = |secure| {
            let (network, guard) = (network.clone(), guard.clone());
            let dialer =
                actix_service::fn_service(move |target| dial::connect(network.clone(), guard.clone(), target, secure));
            let connector = awc::Connector::new()
                .connector(dialer)
                .limit(0)
                .timeout(CONNECT_TIMEOUT)
                .conn_keep_alive(IDLE_TIMEOUT)
                .conn_lifetime(Duration::from_secs(3600));
            awc::Client::builder()
                .connector(connector)
                .no_default_headers()
                .disable_redirects()
                .disable_timeout()
                .finish()
        };
        Self { plain: client(false), secure: client(true), network: network.clone(), guard }
    }

    /// A request that trommel makes in its own name.
    pub fn own_request(&self, method: Method, url: &Url) -> awc::ClientRequest {
        let request = self.request_path(method, url, &url[Position::BeforePath..Position::AfterQuery]);
        request.insert_header((header::USER_AGENT, concat!("trommel/", env!("CARGO_PKG_VERSION"))))
    }

    /// A request to `origin`'s host for `path`, which is sent without being normalised.
    pub fn request_path(&self, method: Method, origin: &Url, path: &str) -> awc::ClientRequest {
        // The dialer does the TLS, so that `Framing` can see the plain text. To awc, every connection is plain.
        let client = if origin.scheme() == "https" { &self.secure } else { &self.plain };
        let (host, port) = (origin.host_str().unwrap_or_default(), origin.port_or_known_default().unwrap_or(80));
        let request = client.request(method, format!("http://{host}:{port}{path}")).no_decompress();
        request.insert_header((header::HOST, &origin[Position::BeforeHost..Position::AfterPort]))
    }
}
