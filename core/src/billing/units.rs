//! Dollars, tokens, and the price that turns the one into the other.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Mul, Neg, Sub, SubAssign};

use serde::{Deserialize, Serialize};

/// Agents' histories of code and JSON run at about this. It serves where nothing has counted the tokens.
const BYTES_PER_TOKEN: f64 = 3.8;

#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
pub struct Dollars(pub f64);

/// Negative where something that was to remove tokens has added some.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Tokens(pub i64);

/// Dollars for a million tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Deserialize)]
pub struct Price(pub f64);

macro_rules! amounts {
    ($($unit:ident, scaled by $scale:expr;)*) => {$(
        impl $unit {
            pub const ZERO: Self = Self(0 as _);

            /// How much of `whole` this is. Nothing is no share of nothing.
            pub fn share_of(self, whole: Self) -> f64 {
                if whole > Self::ZERO { self.0 as f64 / whole.0 as f64 } else { 0.0 }
            }

            /// What is left after `other`, and never less than nothing.
            pub fn less(self, other: Self) -> Self {
                if self > other { self - other } else { Self::ZERO }
            }
        }

        impl Add for $unit {
            type Output = Self;
            fn add(self, other: Self) -> Self {
                Self(self.0 + other.0)
            }
        }

        impl Sub for $unit {
            type Output = Self;
            fn sub(self, other: Self) -> Self {
                Self(self.0 - other.0)
            }
        }

        impl Neg for $unit {
            type Output = Self;
            fn neg(self) -> Self {
                Self::ZERO - self
            }
        }

        impl Mul<f64> for $unit {
            type Output = Self;
            fn mul(self, factor: f64) -> Self {
                Self($scale(self.0 as f64 * factor))
            }
        }

        impl AddAssign for $unit {
            fn add_assign(&mut self, other: Self) {
                *self = *self + other;
            }
        }

        impl SubAssign for $unit {
            fn sub_assign(&mut self, other: Self) {
                *self = *self - other;
            }
        }

        impl Sum for $unit {
            fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
                parts.fold(Self::ZERO, Self::add)
            }
        }
    )*};
}

amounts! {
    Dollars, scaled by f64::from;
    Price, scaled by f64::from;
    Tokens, scaled by |count: f64| count.round() as i64;
}

impl Tokens {
    /// A guess, from the size of a text.
    pub fn of_bytes(bytes: usize) -> Self {
        Self(bytes as i64) * BYTES_PER_TOKEN.recip()
    }
}

impl From<u32> for Tokens {
    fn from(count: u32) -> Self {
        Self(count.into())
    }
}

impl Mul<Price> for Tokens {
    type Output = Dollars;

    fn mul(self, price: Price) -> Dollars {
        Dollars(self.0 as f64 * price.0 / 1e6)
    }
}

/// To the cent. An amount below one cent gets two more digits.
impl fmt::Display for Dollars {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (sign, amount) = (if self.0 <= -0.00005 { "-" } else { "" }, self.0.abs());
        match (amount * 100.0).round() as i64 {
            _ if (0.00005..0.00995).contains(&amount) => write!(out, "{sign}${amount:.4}"),
            cents => write!(out, "{sign}${}.{:02}", with_commas(cents / 100), cents % 100),
        }
    }
}

impl fmt::Display for Tokens {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&with_commas(self.0))
    }
}

pub fn with_commas(number: i64) -> String {
    match number / 1000 {
        0 => number.to_string(),
        thousands => format!("{},{:03}", with_commas(thousands), (number % 1000).abs()),
    }
}
