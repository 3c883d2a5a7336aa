//! The version of the stored format, and the sizes that every store keeps to.

/// Raised whenever the name or the content of anything stored changes its meaning.
pub const FORMAT_VERSION: u32 = 1;

/// The largest amount or ceiling. It has the 15 digits that a `RateLimit` header allows, and a
/// few of them still add up exactly in Lua's doubles.
pub const MAX_AMOUNT: u64 = 999_999_999_999_999;

/// The most charges in an operation. Lua can unpack only so many values at once.
pub const MAX_CHARGES: usize = 1_024;

/// The most settings, consumers or operations that are sent to a store in one go.
pub const PAGE: usize = 1_000;
