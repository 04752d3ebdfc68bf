//! The real binary between a raw client and a recording upstream, all on loopback.

#![cfg(unix)]

mod access;
mod admin;
mod admin_page;
mod admission;
mod answers;
mod attach;
mod bad_input;
mod bill;
mod clouds;
mod conversations;
mod doctor;
mod faults;
mod forgetting;
mod history;
mod judge;
mod keep_warm;
mod leaving;
mod ledger;
mod mcp;
mod network;
mod operations;
mod prices;
mod random_histories;
mod recall;
mod repair;
mod replay;
mod replicas;
mod report;
mod research;
mod research_web;
mod run;
mod run_with_server;
mod service;
mod setup;
mod sign_in;
mod skills;
mod statusline;
mod store;
mod support;
mod team;
mod tools;
mod transport;
mod update;
mod upgrade;
