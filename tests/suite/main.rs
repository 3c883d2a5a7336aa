//! All tests, as one program so that they link once.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

#[macro_use]
mod support;

mod admin;
mod answers;
mod budgets;
mod command;
mod concurrency;
mod console;
mod counting;
mod decisions;
mod envoy;
mod failures;
mod floods;
mod fuzz;
mod gateways;
mod grpc;
mod identity;
mod layout;
mod library;
mod lifecycle;
mod manual;
mod matching;
mod monitoring;
mod outbound;
mod policy_files;
mod properties;
mod quotas;
mod races;
mod ratelimit;
mod replay;
mod schemes;
mod shaping;
mod shedding;
mod stored;
mod stores;
mod trying;
