//! The programs that trommel works with: harnesses and MCP hosts.

pub mod attach;
pub mod folders;
pub mod run;
pub mod service;
pub mod setup;

/// The parser's defaults would pass a damaged file, such as one that lacks a comma.
const JSON_SYNTAX: jsonc_parser::ParseOptions = jsonc_parser::ParseOptions {
    allow_comments: true,
    allow_trailing_commas: true,
    allow_loose_object_property_names: false,
    allow_missing_commas: false,
    allow_single_quoted_strings: false,
    allow_hexadecimal_numbers: false,
    allow_unary_plus_numbers: false,
    allow_bare_decimal_point_numbers: false,
    allow_non_finite_numbers: false,
    allow_extended_string_escapes: false,
};
