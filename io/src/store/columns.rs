//! Structs whose fields are a table's columns, so that each column's name is written once.

use serde::Serialize;
use trommel_core::billing::{Dollars, Tokens};
use trommel_core::time::Timestamp;

use super::Result;
use super::sql::{Row, Sql, Value, placeholders};

/// A column's value, or a struct of them. A struct in a struct adds its own columns.
pub(super) trait Columns: Sized {
    fn name(field: &'static str, names: &mut Vec<&'static str>) {
        names.push(field);
    }
    fn write(&self, values: &mut Vec<Value>);
    fn read(values: &mut dyn Iterator<Item = Value>) -> Self;
}

/// Columns that are totals, and how two of them make one: here, and in the database.
pub(super) trait Total: Columns + Default {
    fn add(&mut self, other: &Self);
    /// One template for each column, in which `{old}` and `{new}` stand for the two values.
    fn formulas() -> Vec<String>;
}

/// Declares a struct with `Columns`, and after `total` with `Total` too.
macro_rules! columns {
    ($(#[$about:meta])* pub struct $name:ident { $($(#[$note:meta])* pub $field:ident: $kind:ty,)* }) => {
        $(#[$about])*
        #[derive(Clone, Debug, Default, serde::Serialize)]
        pub struct $name { $($(#[$note])* pub $field: $kind,)* }

        impl $crate::store::columns::Columns for $name {
            fn name(_: &'static str, names: &mut Vec<&'static str>) {
                $(<$kind as $crate::store::columns::Columns>::name(stringify!($field), names);)*
            }

            fn write(&self, values: &mut Vec<$crate::store::Value>) {
                $($crate::store::columns::Columns::write(&self.$field, values);)*
            }

            fn read(values: &mut dyn Iterator<Item = $crate::store::Value>) -> Self {
                Self { $($field: $crate::store::columns::Columns::read(values),)* }
            }
        }
    };
    (total $(#[$about:meta])* pub struct $name:ident { $($(#[$note:meta])* pub $field:ident: $kind:ty,)* }) => {
        columns! { $(#[$about])* pub struct $name { $($(#[$note])* pub $field: $kind,)* } }

        impl $crate::store::columns::Total for $name {
            fn add(&mut self, other: &Self) {
                $($crate::store::columns::Total::add(&mut self.$field, &other.$field);)*
            }

            fn formulas() -> Vec<String> {
                [$(<$kind as $crate::store::columns::Total>::formulas()),*].concat()
            }
        }
    };
}
pub(super) use columns;

/// A time of which a total keeps the earliest.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Earliest(pub Timestamp);

/// A time of which a total keeps the latest.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Latest(pub Timestamp);

macro_rules! single_columns {
    ($($kind:ty: |$own:ident| $written:expr, $stored:pat => $read:expr;)*) => {
        $(impl Columns for $kind {
            fn write(&self, values: &mut Vec<Value>) {
                let $own = self;
                values.push($written.into());
            }

            fn read(values: &mut dyn Iterator<Item = Value>) -> Self {
                if let Some($stored) = values.next() { $read } else { Self::default() }
            }
        })*
    };
}

single_columns! {
    i64: |number| *number, Value::Integer(number) => number;
    // SQLite would store NaN as null, and refuse the row for good.
    f64: |number| if number.is_finite() { *number } else { 0.0 }, Value::Real(number) => number;
    Dollars: |amount| if amount.0.is_finite() { amount.0 } else { 0.0 }, Value::Real(amount) => Dollars(amount);
    // A count has to stay far from overflowing its total, or the database would refuse all rows from then on.
    Tokens: |count| count.0.clamp(-1 << 48, 1 << 48), Value::Integer(count) => Tokens(count);
    bool: |flag| i64::from(*flag), Value::Integer(number) => number != 0;
    String: |text| text, Value::Text(text) => text;
    Vec<u8>: |bytes| bytes.clone(), Value::Blob(bytes) => bytes;
    Timestamp: |time| *time, Value::Integer(time) => Timestamp(time);
    Earliest: |time| time.0, Value::Integer(time) => Earliest(Timestamp(time));
    Latest: |time| time.0, Value::Integer(time) => Latest(Timestamp(time));
}

impl<T: Columns> Columns for Option<T> {
    fn write(&self, values: &mut Vec<Value>) {
        match self {
            Some(value) => value.write(values),
            None => values.push(Value::Null),
        }
    }

    fn read(values: &mut dyn Iterator<Item = Value>) -> Self {
        values.next().filter(|value| !matches!(value, Value::Null)).map(|value| T::read(&mut std::iter::once(value)))
    }
}

macro_rules! single_totals {
    ($($kind:ty: |$old:ident, $new:ident| $sum:expr, $formula:literal;)*) => {
        $(impl Total for $kind {
            fn add(&mut self, other: &Self) {
                let ($old, $new) = (&*self, other);
                *self = $sum;
            }

            fn formulas() -> Vec<String> {
                vec![$formula.to_owned()]
            }
        })*
    };
}

single_totals! {
    i64: |old, new| old.saturating_add(*new), "{old} + {new}";
    f64: |old, new| old + new, "{old} + {new}";
    Dollars: |old, new| *old + *new, "{old} + {new}";
    Tokens: |old, new| *old + *new, "{old} + {new}";
    String: |old, new| if new.is_empty() { old } else { new }.clone(), "COALESCE(NULLIF({new}, ''), {old})";
    Earliest: |old, new| Earliest(old.0.min(new.0)), "CASE WHEN {new} < {old} THEN {new} ELSE {old} END";
    Latest: |old, new| Latest(old.0.max(new.0)), "CASE WHEN {new} > {old} THEN {new} ELSE {old} END";
}

/// As in SQL's `SUM`, a total is null until one of its parts is not.
impl<T: Total + Clone> Total for Option<T> {
    fn add(&mut self, other: &Self) {
        match (self.as_mut(), other) {
            (Some(own), Some(other)) => own.add(other),
            (None, _) => self.clone_from(other),
            (_, None) => {}
        }
    }

    fn formulas() -> Vec<String> {
        T::formulas().iter().map(|formula| format!("COALESCE({formula}, {{old}}, {{new}})")).collect()
    }
}

fn names<T: Columns>() -> Vec<&'static str> {
    let mut names = Vec::new();
    T::name("", &mut names);
    names
}

/// `T`'s columns, for a `SELECT`.
pub(super) fn list<T: Columns>() -> String {
    names::<T>().join(", ")
}

pub(super) fn read<T: Columns>(row: Row) -> T {
    T::read(&mut row.0.into_iter())
}

fn insertion(table: &str, names: &[&str]) -> String {
    format!("INSERT INTO {table} ({}) VALUES ({})", names.join(", "), placeholders(1, names.len()))
}

pub(super) fn insert<T: Columns>(sql: &mut dyn Sql, table: &str, rows: &[T]) -> Result<()> {
    let statement = insertion(table, &names::<T>()) + " ON CONFLICT DO NOTHING";
    rows.iter().try_for_each(|row| {
        let mut values = Vec::new();
        row.write(&mut values);
        sql.execute(&statement, &values).map(drop)
    })
}

/// Adds each total to the row that has its values in the columns `key`. Racing transactions must give their rows in
/// one order, or they may deadlock.
pub(super) fn add<T: Total>(
    sql: &mut dyn Sql,
    table: &str,
    key: &[&str],
    rows: impl IntoIterator<Item = (Vec<Value>, T)>,
) -> Result<()> {
    let names = names::<T>();
    let assign = |(name, formula): (&&str, String)| {
        let sum = formula.replace("{old}", &format!("{table}.{name}")).replace("{new}", &format!("excluded.{name}"));
        format!("{name} = {sum}")
    };
    let statement = format!(
        "{} ON CONFLICT ({}) DO UPDATE SET {}",
        insertion(table, &[key, &names].concat()),
        key.join(", "),
        names.iter().zip(T::formulas()).map(assign).collect::<Vec<_>>().join(", ")
    );
    rows.into_iter().try_for_each(|(mut values, total)| {
        total.write(&mut values);
        sql.execute(&statement, &values).map(drop)
    })
}
