//! Opens connections, with TLS where it is asked for.

use std::io;
use std::sync::{Arc, OnceLock};

use actix_tls::connect::{ConnectError, ConnectInfo, Connection};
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

pub async fn connect(
    network: Arc<Network>,
    target: ConnectInfo<Uri>,
    secure: bool,
) -> Result<Connection<Uri, Framing>, ConnectError> {
    let host = target.hostname().trim_matches(['[', ']']);
    let open = async {
        let stream = TcpStream::connect((host, target.port())).await?;
        stream.set_nodelay(true)?;
        if !secure {
            return Ok(Framing::new(stream));
        }
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        Ok(Framing::new(tokio_rustls::TlsConnector::from(network.tls()?).connect(name, stream).await?))
    };
    Ok(Connection::new(target.request().clone(), open.await.map_err(ConnectError::Io)?))
}
