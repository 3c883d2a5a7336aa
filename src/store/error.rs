//! Why a store could not answer.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum StoreError {
    /// The operation was not applied.
    #[error("the store is unreachable")]
    Down,
    /// The operation is still on its way, and may yet be applied.
    #[error("the store did not answer in time")]
    Timeout,
    #[error("the call reached the store too late, and was not applied")]
    Late,
    /// Nobody will ever know whether the operation was applied.
    #[error("the store was lost while it had the call")]
    Lost,
    /// The operation was not sent.
    #[error("too many calls are waiting for the store")]
    Overloaded,
    #[error("the store is full")]
    Full,
    /// The operation was not applied. Operations on other records are not affected.
    #[error("a record that the call needs is damaged")]
    Damaged,
}
