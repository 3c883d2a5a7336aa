//! All that exists only so that weir can take the place of envoyproxy/ratelimit.
//!
//! That service's files describe a domain as a tree of descriptors, and it counts in its own way.
//! This module sits on top of the limiter: it shares the store and the metrics with weir's own
//! domains, and nothing else. No module below `api` imports it.
//!
//! | Job | Files |
//! |---|---|
//! | Rules | `compile` reads a document into the tree in `domain`. `ruleset` holds a replica's domains of both dialects, and `settings` what applies to all descriptor domains. `xds` takes rules from a management server. |
//! | A call | `service` leads it through `matching` (descriptors to rules), `counting` (the store) and `answer` (the response). They pass along the types in `decision`. |
//! | Statistics | `stats` counts under that service's names, for StatsD and for Prometheus. |
//! | The process | `environment` turns that service's variables into flags, and `probes` has its stricter ideas of health. |

mod answer;
mod compile;
mod counting;
mod decision;
mod domain;
pub(crate) mod environment;
mod matching;
mod probes;
mod ruleset;
mod service;
mod settings;
mod stats;
mod xds;

pub use probes::Probes;
pub use ruleset::Ruleset;
pub(crate) use ruleset::RulesetBuilder;
pub(crate) use service::DescriptorService;
pub use settings::DescriptorSettings;
pub(crate) use stats::Stats;
pub use stats::{Mapper, Statsd};
pub(crate) use xds::{Xds, XdsSettings};
