//! What an address says about where it leads. No name server is asked.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};
use std::time::Duration;

use url::{Host, Url};

/// Carries a run's secret, if its address cannot.
pub const RUN_HEADER: &str = "x-trommel-run";
/// Carries a token for trommel itself.
pub const TOKEN_HEADER: &str = "x-trommel-token";
/// In place of a pin, it marks an upstream that the user did not choose.
pub const GUESS: &str = "guess";
/// A port of this machine answers at once, unless its program is stuck.
const PATIENCE: Duration = Duration::from_secs(2);

/// The name in a path that starts with `/via/NAME`, and the path after it.
pub fn split_via(path: &str) -> Option<(&str, &str)> {
    let rest = path.strip_prefix("/via/")?;
    Some(rest.split_at(rest.find('/').unwrap_or(rest.len())))
}

/// An upstream's name, and the pin that `attach` may have put after it.
pub fn split_pin(via: &str) -> (&str, Option<&str>) {
    via.split_once('~').map_or((via, None), |(name, pin)| (name, Some(pin)))
}

/// The address at which to call what listens on `ip`.
pub fn reachable(ip: IpAddr) -> IpAddr {
    match ip {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
        ip => ip,
    }
}

fn ips(url: &Url) -> Vec<IpAddr> {
    match url.host() {
        Some(Host::Ipv4(ip)) => vec![reachable(ip.into())],
        Some(Host::Ipv6(ip)) => vec![reachable(ip.into())],
        Some(Host::Domain("localhost")) => vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()],
        _ => Vec::new(),
    }
}

fn sockets(url: &Url) -> impl Iterator<Item = SocketAddr> {
    ips(url).into_iter().filter_map(|ip| Some(SocketAddr::new(ip, url.port_or_known_default()?)))
}

pub fn is_at(url: &Url, server: SocketAddr) -> bool {
    url.scheme() == "http" && sockets(url).any(|own| own == server)
}

/// Whether an address is that of `server`, or looks like that of another trommel on this machine.
pub fn is_trommel(url: &Url, server: Option<SocketAddr>) -> bool {
    server.is_some_and(|server| is_at(url, server))
        || (url.scheme() == "http" && ips(url).iter().any(IpAddr::is_loopback) && split_via(url.path()).is_some())
}

pub fn accepts(address: &SocketAddr) -> bool {
    TcpStream::connect_timeout(address, PATIENCE).is_ok()
}

/// Whether a program listens at an address that names no other host than `localhost`.
pub fn is_listening(url: &Url) -> bool {
    sockets(url).any(|own| accepts(&own))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gateway_on_the_servers_port_is_not_the_server() {
        let is_server = |url: &str| is_at(&url.parse().unwrap(), "127.0.0.1:8750".parse().unwrap());
        for url in ["http://127.0.0.1:8750/v1", "http://LOCALHOST:8750", "http://0.0.0.0:8750"] {
            assert!(is_server(url), "{url}");
        }
        for url in ["http://127.0.0.2:8750", "http://[::1]:8750", "https://127.0.0.1:8750", "http://a.test:8750"] {
            assert!(!is_server(url), "{url}");
        }
    }
}
