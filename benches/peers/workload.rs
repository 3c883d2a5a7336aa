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

/// What differs between the rows of a workload's table.
pub enum Rows {
    /// Each contender runs the setup that these flags describe.
    Contenders(&'static str),
    /// weir alone runs the setup that each row's flags describe.
    Setups(&'static [&'static str]),
    Interfaces,
    Envoy,
    Reload,
}

impl Workload {
    pub fn rows(self) -> Rows {
        match self {
            Self::Single => Rows::Contenders("--limits 1"),
            Self::Layered => Rows::Contenders(""),
            Self::Memory => Rows::Contenders("--store memory"),
            Self::Serial => Rows::Contenders("--connections 1 --in-flight 1"),
            Self::Paced => Rows::Contenders("--pace 10000 --in-flight 400"),
            Self::Race => Rows::Contenders("--limits 1 --tenants 1 --allowed 1000 --calls 20000"),
            Self::Flood => Rows::Contenders("--limits 1 --tenants 1 --allowed 1000"),
            Self::Kinds => Rows::Setups(KINDS),
            Self::Sizes => Rows::Setups(SIZES),
            Self::Connections => Rows::Setups(CONNECTIONS),
            Self::Interfaces => Rows::Interfaces,
            Self::Envoy => Rows::Envoy,
            Self::Reload => Rows::Reload,
        }
    }
}
