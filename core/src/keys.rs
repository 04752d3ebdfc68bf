//! Finds a client's keys, and decides whether they may go to a host. `config/keys.toml` holds what is known about keys.

use std::collections::{BTreeMap, BTreeSet};

use regex::Regex;
use serde::Deserialize;

use crate::history::Key;

/// How the names of headers and query parameters end whose values are keys, whatever they look like.
const KEY_NAMES: [&str; 7] =
    ["authorization", "-auth", "api-key", "apikey", "virtual-key", "subscription-key", "access-token"];
/// Under any other name, a shorter word only happens to begin like a key.
const SHORTEST_KEY: usize = 20;
/// Hex digits of a key's hash in a pin: enough to tell two keys apart, and too few to stand for one.
const MARK_DIGITS: usize = 6;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Keys {
    vendors: BTreeMap<String, Vendor>,
    upstreams: BTreeMap<String, Vec<Shape>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Vendor {
    hosts: Vec<String>,
    shapes: Vec<Shape>,
    shared: Vec<Shape>,
    login_header: Option<String>,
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

fn fits(shapes: &[Shape], text: &str) -> bool {
    shapes.iter().any(|shape| shape.0.is_match(text))
}

/// A key or a login that a request carries.
pub struct Credential<'a> {
    text: &'a str,
    /// The header or the query parameter that holds it.
    place: &'a str,
    /// The vendor, if it can be nobody else's.
    owner: Option<&'a str>,
}

impl Credential<'_> {
    /// What a pin says of it. A vendor's keys have one mark, so that they can be renewed.
    fn mark(&self) -> String {
        self.owner.map_or_else(|| String::from(Key::of([self.text]))[..MARK_DIGITS].to_owned(), str::to_owned)
    }
}

/// Where a request is about to go.
pub struct Destination<'a> {
    pub host: &'a str,
    /// The NAME of `/via/NAME`.
    pub name: Option<&'a str>,
    /// False for the built-in default, where a request goes because nobody said otherwise.
    pub is_chosen: bool,
    /// The keys for which an attached agent's address was written, as [`Keys::pin`] gives them.
    pub pin: Option<&'a str>,
}

impl Keys {
    /// The credentials among a request's headers and query parameters, which are given as names and values.
    pub fn find<'a>(&'a self, fields: &'a [(impl AsRef<str>, impl AsRef<str>)]) -> Vec<Credential<'a>> {
        let vendor = |is_it: &dyn Fn(&Vendor) -> bool| {
            self.vendors.iter().find(|(_, vendor)| is_it(vendor)).map(|(name, _)| name.as_str())
        };
        let has = |header: &String| fields.iter().any(|(name, _)| name.as_ref().eq_ignore_ascii_case(header));
        let login = vendor(&|vendor| vendor.login_header.as_ref().is_some_and(has));
        let mut found = Vec::new();
        for (place, value) in fields.iter().map(|(name, value)| (name.as_ref(), value.as_ref())) {
            let name = place.to_ascii_lowercase().replace('_', "-");
            let credential = |text: &'a str| {
                let is_login = name == "authorization" && !text.starts_with("sk-");
                let owner = vendor(&|vendor| fits(&vendor.shapes, text)).or(login.filter(|_| is_login));
                Credential { text, place, owner }
            };
            if name == "key" || KEY_NAMES.iter().any(|end| name.ends_with(end)) {
                // A header that is sent twice may arrive as one, with a comma.
                let keys = value.split(',').filter_map(|part| part.split_whitespace().last());
                found.extend(keys.filter(|text| !text.eq_ignore_ascii_case("bearer")).map(credential));
            } else {
                let words = value.split([' ', '\t', ',', ';', '=', '"']).filter(|word| word.len() >= SHORTEST_KEY);
                found.extend(words.map(credential).filter(|key| key.owner.is_some() || key.text.starts_with("sk-")));
            }
        }
        found
    }

    /// The vendor whose host this is.
    fn receiver(&self, host: &str) -> Option<(&String, &Vendor)> {
        let labels = || host.trim_end_matches('.').split('.');
        let is_it = |own: &String| {
            own.split('.').count() == labels().count()
                && own.split('.').zip(labels()).all(|(own, label)| own == "*" || own.eq_ignore_ascii_case(label))
        };
        self.vendors.iter().find(|(_, vendor)| vendor.hosts.iter().any(is_it))
    }

    /// Text for an address, which limits it to these keys and to those of `host`'s vendor or of the `login`'s.
    pub fn pin(&self, keys: &[Credential], host: &str, login: Option<&str>) -> String {
        let vendors = self.receiver(host).map(|(name, _)| name.as_str()).into_iter().chain(login);
        let marks = BTreeSet::from_iter(keys.iter().map(Credential::mark).chain(vendors.map(str::to_owned)));
        Vec::from_iter(marks).join(".")
    }

    /// Whether a request with these keys may go. The error says what to do, and holds nothing of a key.
    pub fn check(&self, keys: &[Credential], to: &Destination) -> Result<(), String> {
        // Its key may be one that was not recognised, and its text is not meant for that vendor either.
        if keys.is_empty() && !to.is_chosen {
            return Err(format!("this request has no key that says it is for {}. {}", to.host, advice("NAME")));
        }
        keys.iter().try_for_each(|key| self.check_one(key, to))
    }

    fn check_one(&self, key: &Credential, to: &Destination) -> Result<(), String> {
        let refusal =
            |why: String| Err(format!("trommel will not send the key in {} to {}, {why}", key.place, to.host));
        if to.pin.is_some_and(|pin| !pin.split('.').any(|mark| mark == key.mark())) {
            return refusal(
                "since the agent was attached with another key. If you have a new key or gateway, run \
                 `trommel attach AGENT` in a shell that has it, and restart the agent. A gateway that is named in the \
                 agent's own settings file gets any key"
                    .to_owned(),
            );
        }
        if let Some((name, shapes)) = to.name.and_then(|name| self.upstreams.get_key_value(name)) {
            let why = format!("since it has none of the shapes that keys.toml gives for the upstream {name}");
            return if fits(shapes, key.text) { Ok(()) } else { refusal(why) };
        }
        let Some((name, vendor)) = self.receiver(to.host) else { return Ok(()) };
        let may_be_its = key.owner.is_none() && fits(&vendor.shared, key.text);
        if key.owner == Some(name) || fits(&vendor.shapes, key.text) || (may_be_its && to.is_chosen) {
            return Ok(());
        }
        let (why, name) = match key.owner {
            Some(owner) => (format!("it is a key for {owner}"), owner),
            None if may_be_its => ("several vendors have such keys, and you have not chosen one".to_owned(), "NAME"),
            None => ("it has none of the shapes that keys.toml gives for that host".to_owned(), "NAME"),
        };
        refusal(format!("since {why}. {}", advice(name)))
    }
}

fn advice(name: &str) -> String {
    format!(
        "Put /via/{name} in the base URL, before any /v1, with that name under [upstreams] in trommel.toml; or start \
         the server with --upstream URL"
    )
}
