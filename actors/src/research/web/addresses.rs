//! Which addresses a page may be fetched from.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::LazyLock;

use ipnet::IpNet;
use serde::Deserialize;

/// Special-purpose ranges and multicast. The table is our own because `IpAddr::is_global` is not stable.
static NOT_GLOBAL: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    let ranges = [
        "0.0.0.0/8",       // this network
        "10.0.0.0/8",      // private
        "100.64.0.0/10",   // carrier-grade NAT
        "127.0.0.0/8",     // loopback
        "169.254.0.0/16",  // link-local, where clouds keep their metadata
        "172.16.0.0/12",   // private
        "192.0.0.0/24",    // protocol assignments
        "192.0.2.0/24",    // documentation
        "192.88.99.0/24",  // 6to4 relays
        "192.168.0.0/16",  // private
        "198.18.0.0/15",   // benchmarks, and some VPNs' made-up addresses
        "198.51.100.0/24", // documentation
        "203.0.113.0/24",  // documentation
        "224.0.0.0/3",     // multicast, reserved and broadcast
        "::/3",            // with the next two, all but global unicast
        "4000::/2",
        "8000::/1",
        "2001::/23",     // protocol assignments, Teredo among them
        "2001:db8::/32", // documentation
        "3fff::/20",     // documentation
    ];
    ranges.iter().map(|range| range.parse().expect("a valid range")).collect()
});

/// Globally routable addresses, and the exceptions in `research.allow_hosts`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(try_from = "Vec<String>")]
pub struct Rules {
    ranges: Vec<IpNet>,
    sockets: Vec<SocketAddr>,
    names: Vec<String>,
}

impl TryFrom<Vec<String>> for Rules {
    type Error = &'static str;

    fn try_from(allow_hosts: Vec<String>) -> Result<Self, Self::Error> {
        let mut rules = Self::default();
        for entry in allow_hosts.iter().map(|entry| entry.trim()).filter(|entry| !entry.is_empty()) {
            if let Ok(range) = entry.parse() {
                rules.ranges.push(range);
            } else if let Ok(address) = entry.trim_matches(['[', ']']).parse::<IpAddr>() {
                rules.ranges.push(address.to_canonical().into());
            } else if let Ok(socket) = entry.parse() {
                rules.sockets.push(socket);
            } else if let Ok(url::Host::Domain(name)) = url::Host::parse(entry.trim_end_matches('.'))
                && !name.contains('*')
            {
                rules.names.push(name);
            } else {
                return Err(
                    "each entry must be a whole host name, an IP address, IP:port or a range such as 10.0.0.0/8",
                );
            }
        }
        Ok(rules)
    }
}

impl Rules {
    pub fn allow(&self, host: &str, socket: SocketAddr) -> bool {
        let (given, reached) = (socket.ip().to_canonical(), destination(socket.ip()));
        !NOT_GLOBAL.iter().any(|range| range.contains(&reached))
            || self.ranges.iter().any(|range| range.contains(&given))
            || self.sockets.contains(&socket)
            || self.names.iter().any(|name| name.eq_ignore_ascii_case(host.trim_end_matches('.')))
    }
}

/// Where a packet ends up: mapped, NAT64 and 6to4 addresses each carry an IPv4 address.
fn destination(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => match address.segments() {
            [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
                Ipv4Addr::from_bits(u32::from(high) << 16 | u32::from(low)).into()
            }
            _ => address.into(),
        },
        address => address,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(allow_hosts: &[&str], host: &str, address: &str) -> bool {
        let allow_hosts: Vec<_> = allow_hosts.iter().map(ToString::to_string).collect();
        Rules::try_from(allow_hosts).unwrap().allow(host, SocketAddr::new(address.parse().unwrap(), 80))
    }

    #[test]
    fn refuses_what_is_not_globally_routable() {
        let addresses = "0.0.0.0 10.1.2.3 100.64.0.1 100.127.255.255 127.0.0.1 169.254.1.1 172.16.0.1 172.31.255.255 \
            192.0.0.8 192.0.2.1 192.88.99.1 192.168.1.1 198.19.0.1 198.51.100.1 203.0.113.1 224.0.0.1 255.255.255.255 \
            :: ::1 ::10.0.0.1 ::ffff:127.0.0.1 64:ff9b::10.0.0.1 64:ff9b:1::1 2002:7f00:1:: 100::1 2001::1 \
            2001:db8::1 3fff::1 5f00::1 fc00::1 fd00::1 fe80::1 fec0::1 ff02::1";
        for address in addresses.split_whitespace() {
            assert!(!check(&[], "docs.example", address), "{address}");
        }
    }

    #[test]
    fn allows_the_rest_however_it_is_wrapped() {
        let addresses = "11.0.0.1 100.128.0.1 172.32.0.1 198.20.0.1 223.255.255.255 2600::1 2001:200::1 \
            ::ffff:11.0.0.1 64:ff9b::11.0.0.1 2002:b00:1::";
        for address in addresses.split_whitespace() {
            assert!(check(&[], "docs.example", address), "{address}");
        }
    }

    #[test]
    fn an_exception_that_could_never_fit_is_refused() {
        for entry in ["10/x", "10.0.0.0/33", "wiki.example:8080", "https://wiki.example", "*.example"] {
            assert!(Rules::try_from(vec![entry.to_owned()]).is_err(), "{entry}");
        }
    }

    #[test]
    fn an_exception_opens_only_what_it_names() {
        let allowed = ["198.18.0.0/15", "10.0.0.1", "[::1]", "Wiki.Example", "10.0.0.2:80", "10.0.0.3:81", ""];
        for address in ["198.19.3.4", "10.0.0.1", "::ffff:10.0.0.1", "::1", "10.0.0.2"] {
            assert!(check(&allowed, "docs.example", address), "{address}");
        }
        for address in ["127.0.0.1", "10.0.0.3", "64:ff9b::10.0.0.1"] {
            assert!(!check(&allowed, "docs.example", address), "{address}");
        }
        assert!(check(&allowed, "wiki.example.", "192.168.0.1"));
        assert!(!check(&allowed, "other.wiki.example", "192.168.0.1"));
    }
}
