//! Why a finish, a renewal, a charge, a refund or a report did not go through.

use crate::engine::Invalid;
use crate::store::StoreError;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Invalid(#[from] Invalid),
    #[error("this is not a ticket that weir issued")]
    Forged,
    #[error("the ticket has expired; its slots are free and its estimates stay charged")]
    Expired,
    #[error("the ticket was already finished")]
    Closed,
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl Failure {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Invalid(_) => "invalid",
            Self::Forged => "forged",
            Self::Expired => "expired",
            Self::Closed => "closed",
            Self::Store(_) => "store_failure",
        }
    }
}
