//! The properties that must hold, and the report of one that does not.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Property {
    /// A call is allowed exactly when the store admitted it.
    AllowedIfAdmitted,
    /// A call is admitted exactly when every limit that applies has room for it.
    AdmittedIfItFits,
    /// An allowed call is counted in every limit that applies, and a refused one in none.
    Counted,
    /// Nothing is delayed without `max_delay` or `max_queue`, nor for longer than they allow.
    DelayedOnlyByShaping,
    /// A check and its finish leave the slots as they were, and settle to the real amount.
    Settled,
    /// An observed limit would refuse the same calls that it refuses when it is enforced.
    ObservedAsEnforced,
    /// No key is ever read as two kinds of meter.
    OneMeterPerKey,
    /// The store is healthy, so no call to it fails.
    StoreAnswers,
}

#[derive(Debug)]
pub struct Finding {
    pub property: Property,
    pub detail: String,
}

/// Returns a finding from the function unless the condition holds.
macro_rules! require {
    ($condition:expr, $property:expr, $($detail:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::properties::finding::Finding {
                property: $property,
                detail: format!($($detail)+),
            });
        }
    };
}

pub(super) use require;
