//! What one row of a table varies: the store, the policy, the callers and the load.

use std::time::Duration;

use clap::{Parser, ValueEnum};

/// The defaults are the layered workload.
#[derive(Clone, Parser)]
#[command(name = "--with", no_binary_name = true, args_override_self = true)]
pub struct Setup {
    #[arg(long, default_value = "redis")]
    pub store: Store,
    #[arg(long, default_value = "rate")]
    pub kind: LimitKind,
    /// Limits on each call: per tenant, then a global one, per tenant and route, and more per tenant
    #[arg(long, default_value_t = 3)]
    pub limits: usize,
    /// The calls that the first limit allows in a day. The others are never reached
    #[arg(long, default_value_t = PLENTY)]
    pub allowed: u32,
    /// The first limit is reserved by a check and settled by a finish
    #[arg(long)]
    pub settled: bool,
    /// Calls that get a ticket are not finished
    #[arg(long)]
    pub unfinished: bool,
    /// The last limit is only observed
    #[arg(long)]
    pub observed: bool,
    #[arg(long, default_value_t = 20)]
    pub routes: u32,
    /// Gives each route a limit of its own in this way. Calls then name a path instead of a route
    #[arg(long)]
    pub rules: Option<Rules>,
    #[arg(long, default_value_t = 10_000)]
    pub tenants: u32,
    /// The nth tenant makes an nth as many calls as the first
    #[arg(long)]
    pub skewed: bool,
    /// Pads tenants' names to this length
    #[arg(long, default_value_t = 0)]
    pub name_bytes: usize,
    /// weir's threads, if not one for each core
    #[arg(long)]
    pub workers: Option<usize>,
    #[arg(long, default_value_t = 4)]
    pub connections: usize,
    /// Over all connections
    #[arg(long, default_value_t = 128)]
    pub in_flight: usize,
    /// Calls a second, whether or not earlier ones have been answered
    #[arg(long)]
    pub pace: Option<u32>,
    /// Sends so many calls, and no warm-up
    #[arg(long)]
    pub calls: Option<u64>,
    /// In seconds
    #[arg(long, default_value_t = 1)]
    pub warm_up: u64,
}

/// A limit of so many calls is never reached.
pub const PLENTY: u32 = 1_000_000_000;

/// How calls are sent, and when that stops.
#[derive(Clone, Copy)]
pub struct Load {
    pub connections: usize,
    /// The most calls in flight on each connection.
    pub in_flight: usize,
    /// Sending stops after this time or after so many calls, whichever comes first.
    pub time: Duration,
    pub calls: u64,
    /// The time between calls, whether or not earlier ones have been answered.
    pub gap: Option<Duration>,
    /// Whether a call that gets a ticket is finished.
    pub finishes: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Store {
    Redis,
    Memory,
    /// Of three nodes
    Cluster,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum LimitKind {
    Rate,
    Fixed,
    Weighted,
    Sliding,
    Quota,
    Concurrent,
}

/// How a limit picks its calls.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Rules {
    Route,
    Prefix,
    Network,
}

impl Setup {
    pub fn of(flags: &[&str]) -> Self {
        Self::parse_from(flags.iter().flat_map(|flags| flags.split_whitespace()))
    }

    /// What each limit is counted per.
    pub fn layers(&self) -> impl Iterator<Item = &'static [&'static str]> {
        let first: [&[&str]; 3] = [&["tenant"], &[], &["tenant", "route"]];
        first
            .into_iter()
            .chain(std::iter::repeat(first[0]))
            .take(self.limits)
    }

    pub fn allowed_by(&self, layer: usize) -> u32 {
        if layer == 0 { self.allowed } else { PLENTY }
    }

    pub fn load(&self, seconds: u64) -> Load {
        Load {
            connections: self.connections,
            in_flight: self.in_flight.div_ceil(self.connections),
            time: Duration::from_secs(if self.calls.is_some() { 60 } else { seconds }),
            calls: self.calls.unwrap_or(u64::MAX),
            gap: self.pace.map(|pace| Duration::from_secs(1) / pace),
            finishes: !self.unfinished,
        }
    }
}
