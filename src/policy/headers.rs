//! Which response headers a domain asks for.

use http::HeaderName;
use serde::Deserialize;

use super::read::{Scalar, unknown};

#[derive(Debug)]
pub struct Headers {
    pub ietf: IetfDraft,
    pub styles: Vec<HeaderStyle>,
    /// The header that names the limit which refused a call.
    pub reason: Option<HeaderName>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum HeaderStyle {
    Ietf,
    Github,
    Envoy,
    Stripe,
}

/// The revision of the IETF's draft on `RateLimit` headers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Scalar")]
pub enum IetfDraft {
    None,
    /// `RateLimit-Limit`, `RateLimit-Remaining` and `RateLimit-Reset`.
    Early,
    #[default]
    Eleven,
    Twelve,
}

impl TryFrom<Scalar> for IetfDraft {
    type Error = String;

    fn try_from(text: Scalar) -> Result<Self, String> {
        match text.trim().trim_start_matches('0') {
            "none" => Ok(Self::None),
            "3" => Ok(Self::Early),
            "10" | "11" => Ok(Self::Eleven),
            "12" => Ok(Self::Twelve),
            _ => Err(unknown("draft", &text, ["3", "10", "11", "12", "none"])),
        }
    }
}
