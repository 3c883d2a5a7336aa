//! The limit on the size of a call, which is the same on every port.

use crate::engine::Invalid;

/// This is far above what a gateway sends: Envoy allows a request 60 KiB of headers.
pub(super) const MAX_CALL_BYTES: usize = 1 << 20;

pub(super) fn too_large() -> Invalid {
    Invalid(format!("a call has at most {MAX_CALL_BYTES} bytes"))
}
