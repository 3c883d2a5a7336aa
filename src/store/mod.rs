//! Keeps the counts, in this process or in Redis, and changes them atomically.
//!
//! The store knows nothing of policies. Its unit of work is an [`Operation`]: a list of
//! [`Charge`]s that are applied together. Each charge names a [`Counter`], which is a key and the
//! [`Meter`] that says how its count fades with time. The answer is an [`Outcome`], with one
//! verdict for the operation and one [`Reading`] for each charge.
//!
//! | Files | Job |
//! |---|---|
//! | `key`, `counter`, `charge`, `claim`, `operation`, `outcome` | The contract with the engine |
//! | `interface`, `settings`, `consumers`, `activity` | The traits that a store implements |
//! | `apply`, `meter/` | What an operation does to records. Pure |
//! | `memory/` | The store in this process, and its state file |
//! | `redis/` | The store that replicas share |
//! | `local/` | What a replica on Redis decides without asking it |
//!
//! The arithmetic exists twice: in `apply` and `meter/`, and in `redis/charge.lua`. Change both
//! together. The test `stores::equality` holds them equal.

mod activity;
mod apply;
mod charge;
mod claim;
mod consumers;
mod counter;
mod error;
mod format;
mod interface;
mod key;
mod local;
mod memory;
mod meter;
mod operation;
mod outcome;
mod redis;
mod settings;

pub use self::redis::{
    DEFAULT_PREFIX, Login, RedisBackend, RedisConfig, RedisStore, Resolver, TimeSource, TlsFiles,
};
pub use activity::ActivityStore;
pub use charge::{Action, Charge, ChargeClass, ChargeId, Charges, FairTiers, Formula};
pub use claim::{Claim, ClaimKind, TICKETS_PER_LEDGER};
pub use consumers::{Consumer, ConsumerStore};
pub use counter::{Counter, Meter, Role};
pub use error::StoreError;
pub use format::{MAX_AMOUNT, MAX_CHARGES, PAGE};
pub use interface::{Health, Store, View};
pub use key::{Key, SHARDS};
pub use memory::{Counters, DEFAULT_MAX_KEYS, MemoryStore};
pub use operation::{IfStoreFails, Operation, Undo};
pub use outcome::{Outcome, Reading, Verdict};
pub use settings::{Change, Cursor, Page, SettingsStore};
