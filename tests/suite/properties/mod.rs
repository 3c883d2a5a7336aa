//! Tests the whole path, from a policy's text to the store and back, by its properties.
//!
//! Each seed makes a `scenario`: a `policy` with every key in play, and a list of steps such as
//! checks, finishes, reloads and plan changes. `generate` makes these. A `run` gives each step to
//! weir, through `replica`, and to a model that is written from the manual and shares no code with
//! weir. In the model, `terms` says which limits apply to a call, `ledger` and `tally` what each
//! count must hold, `admission` whether a call must pass, and `ticket` what a finish must do. `spy`
//! watches the store. `finding` names the properties, `twin` compares observed limits with enforced
//! ones, and `search` tries the seeds and cuts a failing scenario down to the steps that matter.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `WEIR_TEST_POLICIES` | How many seeds to try |
//! | `WEIR_TEST_FIRST_SEED` | The first of them. A seed also decides which store is used |

mod admission;
mod call;
mod conditions;
mod finding;
mod generate;
mod ledger;
mod policy;
mod replica;
mod run;
mod scenario;
mod search;
mod spy;
mod tally;
mod terms;
mod ticket;
mod time;
mod twin;
