//! What the engine is handed besides the call.

use crate::policy::{Overrides, Policy};
use crate::secret::Secret;
use crate::time::EstimatedTime;

#[derive(Clone, Copy)]
pub struct Context<'p, 'o> {
    pub policy: &'p Policy,
    pub overrides: &'o Overrides,
    pub secret: Secret,
    /// The store has not been reached yet, and may turn out to have another secret.
    pub secret_is_provisional: bool,
    pub now: EstimatedTime,
}
