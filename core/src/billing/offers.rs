//! What fills the prefix, where a log says what its requests offered.

use std::collections::{BTreeMap, BTreeSet};

use super::{Conversation, Dollars, PrefixPart, Record, Tokens};
use crate::conversation::server_of;

/// The parts of one prefix: each one's kind, name and size.
pub type Offer = Vec<(&'static str, String, Tokens)>;

/// Sums by kind and name. Until the end, a part's tokens are those of all its requests.
#[derive(Default)]
pub struct PrefixSums(BTreeMap<(String, String), PrefixPart>);

impl PrefixSums {
    /// Takes in those of the `records` whose offer is known, and notes the agent under the name of each tool and server.
    pub(super) fn add_logged(
        &mut self,
        conversation: &Conversation,
        records: &[&Record],
        offered_by: &mut BTreeMap<String, BTreeSet<String>>,
    ) {
        let mut own = BTreeMap::<(&str, &str), PrefixPart>::new();
        for same in records.chunk_by(|a, b| a.offer == b.offer) {
            let Some(offer) = same[0].offer.and_then(|number| conversation.offers.get(usize::from(number))) else {
                continue;
            };
            let (cost, size) =
                (same.iter().map(|it| it.spend.prefix).sum::<Dollars>(), offer.iter().map(|it| it.2).sum());
            let mut sizes = BTreeMap::<_, Tokens>::new();
            for (kind, name, tokens) in offer {
                for key in [(*kind, name.as_str())].into_iter().chain(server_of(name).map(|name| ("server", name))) {
                    *sizes.entry(key).or_default() += *tokens;
                }
            }
            for (key, tokens) in sizes {
                let part = own.entry(key).or_default();
                (part.tokens, part.requests) =
                    (part.tokens + tokens * same.len() as f64, part.requests + same.len() as u64);
                part.dollars += cost * tokens.share_of(size);
            }
        }
        let ids = BTreeSet::from_iter(records.iter().map(|record| record.id));
        for (_, tool) in conversation.calls.iter().filter(|(id, _)| ids.contains(id)) {
            for key in [("tool", &**tool)].into_iter().chain(server_of(tool).map(|name| ("server", name))) {
                own.entry(key).and_modify(|part| *part.calls.get_or_insert(0) += 1);
            }
        }
        for ((kind, name), part) in own {
            offered_by.entry(name.to_owned()).or_default().insert(conversation.agent.clone());
            let calls = part.calls.or((!name.is_empty()).then_some(0));
            self.absorb(PrefixPart { kind: kind.to_owned(), name: name.to_owned(), calls, conversations: 1, ..part });
        }
    }

    /// Takes in a part as a report has it.
    pub fn add(&mut self, part: PrefixPart) {
        let requests = part.requests.max(1);
        self.absorb(PrefixPart { tokens: part.tokens * requests as f64, requests, ..part });
    }

    fn absorb(&mut self, part: PrefixPart) {
        let sums = self.0.entry((part.kind, part.name)).or_default();
        (sums.tokens, sums.dollars) = (sums.tokens + part.tokens, sums.dollars + part.dollars);
        (sums.requests, sums.conversations) = (sums.requests + part.requests, sums.conversations + part.conversations);
        sums.calls = part.calls.map(|calls| calls + sums.calls.unwrap_or(0)).or(sums.calls);
    }

    /// The dearest first, and last what is only an estimate.
    pub fn finish(self) -> Vec<PrefixPart> {
        let mean = |((kind, name), sums): (_, PrefixPart)| PrefixPart {
            kind,
            name,
            tokens: Tokens(sums.tokens.0 / sums.requests as i64),
            ..sums
        };
        let mut parts = Vec::from_iter(self.0.into_iter().map(mean));
        parts.sort_by(|a, b| a.is_estimate().cmp(&b.is_estimate()).then(b.dollars.0.total_cmp(&a.dollars.0)));
        parts
    }
}
