//! How trommel reaches what lies outside its process: the database, and other hosts.
//!
//! This crate is an implementation detail of the `trommel` binary and has no stable interface of its own.
#![doc(hidden)]

pub mod net;
pub mod store;
