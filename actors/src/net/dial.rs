//! Opens connections, with TLS where it is asked for.

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};

use actix_tls::connect::{ConnectError, ConnectInfo, Connection};
use awc::error::SendRequestError;
use awc::http::Uri;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;

use super::framing::Framing;

/// How this process reaches other hosts.
#[derive(Default)]
pub struct Network {
    /// Built at first need: reading the system's roots takes a while, and a local upstream never needs them.
    tls: OnceLock<Result<Arc<ClientConfig>, String>>,
}

impl Network {
    fn tls(&self) -> io::Result<Arc<ClientConfig>> {
        let build = || {
            let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
            let verifier = rustls_platform_verifier::Verifier::new(provider.clone())?;
            let config = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
            // `dangerous` is how rustls takes any verifier but its own. This one checks against the system's roots.
            Ok(Arc::new(config.dangerous().with_custom_certificate_verifier(Arc::new(verifier)).with_no_client_auth()))
        };
        self.tls
            .get_or_init(|| build().map_err(|error: rustls::Error| error.to_string()))
            .clone()
            .map_err(io::Error::other)
    }
}

/// Whether a host, as the URL names it, may be reached at an address that it resolves to.
pub type Guard = Arc<dyn Fn(&str, SocketAddr) -> bool + Send + Sync>;

/// The address that a guard turned down.
#[derive(Debug, thiserror::Error)]
#[error("the address {0} is not allowed")]
pub struct Refused(pub SocketAddr);

impl Refused {
    pub fn behind(error: &SendRequestError) -> Option<&Self> {
        match error {
            SendRequestError::Connect(awc::error::ConnectError::Io(error)) => error.get_ref()?.downcast_ref(),
            _ => None,
        }
    }
}

pub async fn connect(
    network: Arc<Network>,
    guard: Option<Guard>,
    target: ConnectInfo<Uri>,
    secure: bool,
) -> Result<Connection<Uri, Framing>, ConnectError> {
    let host = target.hostname().trim_matches(['[', ']']);
    let open = async {
        // Resolved once, so that a name cannot give one answer to the guard and another to the connection.
        let addresses: Vec<_> = tokio::net::lookup_host((host, target.port())).await?.collect();
        if let Some(address) = guard.and_then(|allows| addresses.iter().find(|address| !allows(host, **address))) {
            return Err(io::Error::other(Refused(*address)));
        }
        let stream = TcpStream::connect(addresses.as_slice()).await?;
        stream.set_nodelay(true)?;
        if !secure {
            return Ok(Framing::new(stream));
        }
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        Ok(Framing::new(tokio_rustls::TlsConnector::from(network.tls()?).connect(name, stream).await?))
    };
    Ok(Connection::new(target.request().clone(), open.await.map_err(ConnectError::Io)?))
}
