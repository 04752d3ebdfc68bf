//! Reads the public price list, `config/prices.tsv`, where it lies. Only a model that is asked for is ever parsed.

use super::schedule::Schedule;

const BEDROCK_HOST: &str = "bedrock-runtime.us-east-1.amazonaws.com";

#[derive(Clone, Copy, Debug, Default)]
pub struct PriceList(pub &'static str);

struct Provider {
    /// Whether its prices also serve at hosts that the list does not know.
    is_general: bool,
    hosts: &'static str,
    models: &'static str,
}

#[derive(Clone, Copy)]
struct Entry {
    name: &'static str,
    wildcards: &'static str,
    periods: &'static str,
}

fn columns(line: &'static str) -> Option<[&'static str; 3]> {
    let mut columns = line.split('\t');
    Some([columns.next()?, columns.next()?, columns.next()?])
}

impl Provider {
    fn entries(&self) -> impl Iterator<Item = Entry> + use<> {
        self.models.lines().filter_map(columns).map(|[name, wildcards, periods]| Entry { name, wildcards, periods })
    }
}

impl PriceList {
    fn providers(self) -> impl Iterator<Item = Provider> {
        self.0.split("\n\n").skip(1).filter_map(|section| {
            let (heading, models) = section.split_once('\n')?;
            let [_, reach, hosts] = columns(heading)?;
            Some(Provider { is_general: reach == "general", hosts, models })
        })
    }

    /// A model's listed name and its prices: those of the host itself, or else its maker's or a reseller's.
    pub fn find(self, host: &str, name: &str) -> Option<(&'static str, Schedule)> {
        // Gateways put a vendor before the name, and Claude Code puts `[1m]` after it.
        let bare = without_vendor(name.split('[').next().unwrap_or(name));
        let search = |provider: Provider| {
            let named = |name| provider.entries().find(|entry| any_fits(entry.wildcards, name));
            named(name)
                .or_else(|| named(bare))
                .or_else(|| provider.entries().find(|entry| without_vendor(entry.name) == bare))
        };
        // Such a name is Bedrock's wherever it is sent, as to Mantle or a gateway.
        let host = if bare.contains("anthropic.claude") { BEDROCK_HOST } else { host };
        let own = self.providers().find(|provider| any_fits(provider.hosts, host)).and_then(search);
        let entry = own.or_else(|| self.providers().filter(|provider| provider.is_general).find_map(search))?;
        let schedule: Schedule = serde_json::from_str(entry.periods).ok()?;
        Some((entry.name, if own.is_some() { schedule } else { schedule.without_off_peak() }))
    }

    /// The names that are priced at any host, without their vendors.
    pub fn names(self) -> impl Iterator<Item = &'static str> {
        let general = self.providers().filter(|provider| provider.is_general);
        general.flat_map(|provider| provider.entries()).map(|entry| without_vendor(entry.name))
    }
}

fn without_vendor(name: &str) -> &str {
    name.rsplit('/').next().unwrap_or(name)
}

fn any_fits(wildcards: &str, text: &str) -> bool {
    wildcards.split(' ').any(|wildcard| fits(wildcard.as_bytes(), text.as_bytes()))
}

/// `*` stands for any text, and `#` for a digit. Version 5.66 is not 5.6, so `*` does not lengthen such a number.
fn fits(wildcard: &[u8], text: &[u8]) -> bool {
    match (wildcard, text) {
        ([], _) => text.is_empty(),
        ([b'-' | b'.', b'1'..=b'9', b'*', ..], [_, _, b'0'..=b'9', ..]) => false,
        ([b'*', rest @ ..], _) => (0..=text.len()).any(|skipped| fits(rest, &text[skipped..])),
        ([b'#', rest @ ..], [first, others @ ..]) => first.is_ascii_digit() && fits(rest, others),
        ([wanted, rest @ ..], [first, others @ ..]) => wanted == first && fits(rest, others),
        (_, []) => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_line_of_the_list_is_readable() {
        let list = PriceList(include_str!("../../../config/prices.tsv"));
        let mut lines = 0;
        for provider in list.providers() {
            lines += 1;
            for entry in provider.entries() {
                let schedule: Schedule = serde_json::from_str(entry.periods).expect(entry.name);
                assert!(schedule.is_sound(), "{}", entry.name);
                lines += 1;
            }
        }
        assert_eq!(lines, list.0.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).count());
    }
}
