//! The directory that stands in for the store when that fails.

use std::convert::Infallible;

use super::{Directory, Identity, Role};
use crate::history::Key;

/// It knows no requests, and so no tails.
#[derive(Default)]
pub struct InMemory {
    links: Vec<(String, String)>,
    identities: Vec<Identity>,
}

impl Directory for InMemory {
    type Error = Infallible;

    fn find(&mut self, key: &str) -> Result<Option<Identity>, Infallible> {
        let link = self.links.iter().rfind(|(known, _)| known == key);
        Ok(link.and_then(|(_, id)| self.identities.iter().find(|identity| identity.id == *id)).cloned())
    }

    fn claim(&mut self, key: &str, _: Option<&str>) -> Result<Option<String>, Infallible> {
        Ok(self.links.iter().rposition(|(known, _)| known == key).map(|index| self.links.remove(index).1))
    }

    fn link(&mut self, key: &str, id: &str) -> Result<(), Infallible> {
        self.links.push((key.to_owned(), id.to_owned()));
        Ok(())
    }

    fn ending_with(&mut self, _: Key) -> Result<Option<String>, Infallible> {
        Ok(None)
    }

    fn add(&mut self, identity: Identity) -> Result<Identity, Infallible> {
        self.identities.retain(|known| known.id != identity.id || known.role != Role::Side);
        let known = self.identities.iter().find(|known| known.id == identity.id).cloned();
        Ok(known.unwrap_or_else(|| {
            self.identities.push(identity.clone());
            identity
        }))
    }
}
