//! Identities. How they are derived is part of the stored format.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// Names a result, a catalog or a point in a history.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Key(pub [u8; 16]);

impl Key {
    pub fn of<T: AsRef<[u8]>>(fields: impl IntoIterator<Item = T>) -> Self {
        let mut hasher = blake3::Hasher::new();
        for field in fields {
            hasher.update(&(field.as_ref().len() as u64).to_le_bytes()).update(field.as_ref());
        }
        Self::shortened(hasher.finalize())
    }

    /// The next link of a hash chain.
    pub fn then(self, next: Self) -> Self {
        Self::shortened(blake3::hash([self.0, next.0].as_flattened()))
    }

    pub fn nth(self, count: usize) -> Self {
        self.then(Self((count as u128).to_le_bytes()))
    }

    fn shortened(hash: blake3::Hash) -> Self {
        Self(std::array::from_fn(|index| hash.as_bytes()[index]))
    }
}

impl From<Key> for String {
    fn from(key: Key) -> Self {
        format!("{:032x}", u128::from_be_bytes(key.0))
    }
}

impl TryFrom<String> for Key {
    type Error = std::num::ParseIntError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        u128::from_str_radix(&text, 16).map(|number| Self(number.to_be_bytes()))
    }
}

/// Names an original in the archive: 60 bits of its hash under the store's secret, so it cannot be guessed.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RecallId(String);

impl RecallId {
    /// What stands before an id, in a marker and in the call that recalls.
    pub const DIRECTIVE: &str = "trommel:recall";

    const LENGTH: usize = 12;
    const ALPHABET: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";

    pub fn of(text: &str, secret: &[u8; 32]) -> Self {
        let hash = blake3::keyed_hash(secret, text.as_bytes());
        let letter = |byte: &u8| char::from(Self::ALPHABET[usize::from(byte % 32)]);
        Self(hash.as_bytes()[..Self::LENGTH].iter().map(letter).collect())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for RecallId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let id = text.trim().trim_start_matches(Self::DIRECTIVE).trim().to_lowercase();
        if id.len() == Self::LENGTH && id.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
            Ok(Self(id))
        } else {
            Err(format!("a recall id is the {} letters and digits that follow `trommel:recall`", Self::LENGTH))
        }
    }
}

impl fmt::Display for RecallId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}
