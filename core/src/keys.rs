//! Decides whether a client's key may go to a host. `config/keys.toml` holds what is known about keys.

use std::collections::BTreeMap;

use regex::Regex;
use serde::Deserialize;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Keys {
    vendors: BTreeMap<String, Vendor>,
    upstreams: BTreeMap<String, Vec<Shape>>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Vendor {
    #[serde(default)]
    hosts: Vec<String>,
    shapes: Vec<Shape>,
}

#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
struct Shape(Regex);

impl TryFrom<String> for Shape {
    type Error = regex::Error;

    fn try_from(pattern: String) -> Result<Self, Self::Error> {
        Regex::new(&format!("^(?:{pattern})$")).map(Self)
    }
}

/// Where a request is about to go.
pub struct Destination<'a> {
    pub host: &'a str,
    /// The NAME of `/via/NAME`.
    pub name: Option<&'a str>,
    /// False for the built-in default, where a request goes because nobody said otherwise.
    pub is_chosen: bool,
}

impl Keys {
    /// The error says how to name the right upstream, and holds nothing of the key.
    pub fn check(&self, key: &str, to: &Destination) -> Result<(), String> {
        let fits = |shapes: &[Shape]| shapes.iter().any(|shape| shape.0.is_match(key));
        let host = to.host.trim_end_matches('.');
        let receiver = self.vendors.iter().find(|(_, vendor)| vendor.hosts.iter().any(|own| own == host));
        let owners =
            Vec::from_iter(self.vendors.iter().filter(|(_, vendor)| fits(&vendor.shapes)).map(|(name, _)| name));
        let is_allowed = match (to.name.and_then(|name| self.upstreams.get(name)), receiver) {
            (Some(shapes), _) => fits(shapes),
            (None, Some((name, _))) => owners.contains(&name) && (to.is_chosen || owners.len() == 1),
            (None, None) => true,
        };
        let name = if let [owner] = owners[..] { owner } else { "NAME" };
        is_allowed.then_some(()).ok_or_else(|| {
            format!(
                "trommel will not send this key to {host}, since it may be another vendor's; add /via/{name} to the \
                 base URL, before any /v1"
            )
        })
    }
}
