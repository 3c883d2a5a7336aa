//! The tables that the benchmark prints, and the flags of each row.

use clap::ValueEnum;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Workload {
    /// One limit per tenant
    Single,
    /// A global limit, one per tenant, and one per tenant and route
    Layered,
    /// Layered, counted in memory
    Memory,
    /// Layered, one call at a time
    Serial,
    /// Layered, 10,000 calls a second
    Paced,
    /// 20,000 calls against a limit of 1,000
    Race,
    /// One spent tenant
    Flood,
    /// weir alone, with each kind of limit
    Kinds,
    /// weir alone, on small and large inputs
    Sizes,
    /// weir alone, with few and many connections and threads
    Connections,
    /// Layered, through each of weir's interfaces
    Interfaces,
    /// What a decision adds to a request through Envoy, which must be on PATH
    Envoy,
    /// Reloads of 10,000 rules under load
    Reload,
}

const KINDS: &[&str] = &[
    "--kind rate",
    "--kind fixed",
    "--kind weighted",
    "--kind quota",
    "--kind sliding --warm-up 5",
    "--kind concurrent --unfinished --warm-up 5",
    "--kind concurrent",
    "--settled",
    "--observed",
];

const SIZES: &[&str] = &[
    "--tenants 10000",
    "--limits 1",
    "--limits 20",
    "--tenants 1",
    "--tenants 100",
    "--tenants 1000000 --warm-up 15",
    "--tenants 1000000 --warm-up 15 --skewed",
    "--name-bytes 1000",
    "--allowed 3",
    "--allowed 3 --tenants 1",
    "--limits 2 --rules route --routes 10",
    "--limits 2 --rules route --routes 10000",
    "--limits 2 --rules prefix --routes 10000",
    "--limits 2 --rules network --routes 10000",
];

const CONNECTIONS: &[&str] = &[
    "--connections 4",
    "--workers 1",
    "--connections 1",
    "--connections 1 --in-flight 5000",
    "--connections 500 --in-flight 500",
];

impl Workload {
    /// For those that the peers run too.
    pub fn shared_flags(self) -> Option<&'static str> {
        Some(match self {
            Self::Single => "--limits 1",
            Self::Layered => "",
            Self::Memory => "--store memory",
            Self::Serial => "--connections 1 --in-flight 1",
            Self::Paced => "--pace 10000 --in-flight 400",
            Self::Race => "--limits 1 --tenants 1 --allowed 1000 --calls 20000",
            Self::Flood => "--limits 1 --tenants 1 --allowed 1000",
            _ => return None,
        })
    }

    /// For those that weir runs alone.
    pub fn variations(self) -> &'static [&'static str] {
        match self {
            Self::Kinds => KINDS,
            Self::Sizes => SIZES,
            Self::Connections => CONNECTIONS,
            _ => &[],
        }
    }
}
