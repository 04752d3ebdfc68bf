//! What the store needs from a database. Every statement is written once, with `$1` for its parameters.

use super::{Error, Result};
use trommel_core::history::Key;
use trommel_core::time::Timestamp;

pub trait Sql: Send {
    /// Returns the number of rows changed.
    fn execute(&mut self, statement: &str, parameters: &[Value]) -> Result<u64>;
    fn query(&mut self, statement: &str, parameters: &[Value]) -> Result<Vec<Row>>;
    fn begin(&mut self) -> Result<()>;
    fn has_table(&mut self, name: &str) -> Result<bool>;

    /// Begins a transaction that no other of its kind overlaps. It waits for those, and has no time limit itself.
    fn begin_alone(&mut self) -> Result<()>;

    /// Sets the database up for use, once it is known to be one that this version may touch.
    fn adopt(&mut self) -> Result<()> {
        Ok(())
    }

    /// Takes what was deleted out of the database's files too, where that is the client's job.
    fn erase_deleted(&mut self) -> Result<()> {
        Ok(())
    }

    /// Does the housekeeping that would otherwise fall on a request's commit.
    fn tidy(&mut self) -> Result<()> {
        Ok(())
    }
}

#[derive(Clone, Debug)]
pub enum Value {
    Null,
    Integer(i64),
    Real(f64),
    Text(String),
    Blob(Vec<u8>),
}

macro_rules! params {
    ($($value:expr),* $(,)?) => { &[$($value.into()),*] };
}
pub(super) use params;

/// Such as `$2, $3, $4`.
pub fn placeholders(first: usize, count: usize) -> String {
    (first..first + count).map(|number| format!("${number}")).collect::<Vec<_>>().join(", ")
}

macro_rules! convert {
    ($($kind:ty => |$value:ident| $converted:expr;)*) => {
        $(impl From<$kind> for Value {
            fn from($value: $kind) -> Self {
                $converted
            }
        })*
    };
}

convert! {
    i64 => |number| Self::Integer(number);
    usize => |number| Self::Integer(number as i64);
    f64 => |number| Self::Real(number);
    // PostgreSQL refuses NUL in text. What has to be exact is stored as a blob.
    &str => |text| Self::Text(text.replace('\0', "\u{fffd}"));
    &String => |text| text.as_str().into();
    Vec<u8> => |bytes| Self::Blob(bytes);
    Key => |key| Self::Blob(key.0.to_vec());
    Timestamp => |time| Self::Integer(time.0);
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

pub struct Row(pub Vec<Value>);

impl Row {
    pub fn integer(&self, column: usize) -> i64 {
        if let Value::Integer(number) = self.0[column] { number } else { 0 }
    }

    pub fn text(&self, column: usize) -> &str {
        if let Value::Text(text) = &self.0[column] { text } else { "" }
    }

    pub fn blob(&self, column: usize) -> Option<&[u8]> {
        if let Value::Blob(bytes) = &self.0[column] { Some(bytes) } else { None }
    }

    pub fn key(&self, column: usize) -> Result<Key> {
        self.blob(column).and_then(|bytes| bytes.try_into().ok()).map(Key).ok_or_else(|| Error::of("a damaged key"))
    }
}
