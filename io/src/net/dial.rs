//! Opens connections, through a forward proxy and with TLS where they are asked for.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use actix_tls::connect::{ConnectError, ConnectInfo, Connection};
use awc::error::SendRequestError;
use awc::http::Uri;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::framing::Framing;
use super::network::{ForwardProxy, Network};

/// A forward proxy's answer to CONNECT is a few lines.
const MAX_ANSWER_BYTES: usize = 8192;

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
        let port = target.port();
        let stream = match (network.proxy_for(host, port).filter(|_| secure), guard) {
            (None, None) => TcpStream::connect((host, port)).await?,
            (None, Some(guard)) => TcpStream::connect(checked(host, port, &guard).await?.as_slice()).await?,
            (Some(proxy), None) => tunnel(proxy, &format!("{}:{port}", target.hostname())).await?,
            (Some(proxy), Some(guard)) => {
                let address = checked(host, port, &guard).await?.into_iter().min_by_key(SocketAddr::is_ipv6);
                tunnel(proxy, &address.ok_or(io::ErrorKind::NotFound)?.to_string()).await?
            }
        };
        stream.set_nodelay(true)?;
        if !secure {
            return Ok(Framing::new(stream));
        }
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        Ok(Framing::new(tokio_rustls::TlsConnector::from(network.tls()?).connect(name, stream).await?))
    };
    Ok(Connection::new(target.request().clone(), open.await.map_err(ConnectError::Io)?))
}

/// Resolves once, so that a name cannot give one answer to the guard and another to the connection.
async fn checked(host: &str, port: u16, allows: &Guard) -> io::Result<Vec<SocketAddr>> {
    let addresses: Vec<_> = tokio::net::lookup_host((host, port)).await?.collect();
    match addresses.iter().find(|address| !allows(host, **address)) {
        Some(address) => Err(io::Error::other(Refused(*address))),
        None => Ok(addresses),
    }
}

async fn tunnel(proxy: &ForwardProxy, authority: &str) -> io::Result<TcpStream> {
    let unreachable = |error| io::Error::other(format!("the forward proxy at {}:{}: {error}", proxy.host, proxy.port));
    let mut stream = TcpStream::connect((proxy.host.as_str(), proxy.port)).await.map_err(unreachable)?;
    stream
        .write_all(format!("CONNECT {authority} HTTP/1.1\r\nHost: {authority}\r\n{}\r\n", proxy.credentials).as_bytes())
        .await?;
    // Byte by byte, because what follows the answer belongs to the tunnel.
    let mut answer = Vec::new();
    while !answer.ends_with(b"\r\n\r\n") && answer.len() < MAX_ANSWER_BYTES {
        answer.push(stream.read_u8().await.map_err(unreachable)?);
    }
    match String::from_utf8_lossy(&answer).split_whitespace().nth(1).and_then(|status| status.parse::<u16>().ok()) {
        Some(200..300) => Ok(stream),
        status => Err(unreachable(io::Error::other(format!("it answered {}", status.unwrap_or(0))))),
    }
}
