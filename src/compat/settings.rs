//! What envoyproxy/ratelimit sets through its environment, for all descriptor domains at once.

use crate::policy::OnFailure;

#[derive(Clone, Debug)]
pub struct DescriptorSettings {
    /// Calls pass, whatever their statuses say.
    pub shadow_mode: bool,
    /// Every descriptor is in quota mode.
    pub quota_mode: bool,
    /// A refused call uses up nothing.
    pub stop_increment: bool,
    /// Several documents may add to one domain.
    pub merge_domains: bool,
    /// A month is one of the UTC calendar, instead of 30 days.
    pub calendar_months: bool,
    /// The response describes the call in its dynamic metadata.
    pub dynamic_metadata: bool,
    /// The names of the headers for the limit, what remains, and the reset.
    pub headers: Option<[String; 3]>,
    /// The share of a limit from which the statistics count hits as near it.
    pub near_limit_ratio: f32,
    /// What to answer when the store fails. None is an error, which leaves the decision to Envoy.
    pub on_failure: Option<OnFailure>,
}

impl Default for DescriptorSettings {
    fn default() -> Self {
        Self {
            shadow_mode: false,
            quota_mode: false,
            stop_increment: false,
            merge_domains: false,
            calendar_months: false,
            dynamic_metadata: false,
            headers: None,
            near_limit_ratio: 0.8,
            on_failure: None,
        }
    }
}
