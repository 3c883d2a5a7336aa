//! Reads how long an API asks its callers to wait.

use std::time::{Duration, SystemTime};

use http::header::RETRY_AFTER;
use http::{HeaderMap, StatusCode};

/// The `Retry-After` of a 429 or a 503, which is a number of seconds or a date. On other statuses,
/// such as a redirect, the header does not ask for a pause in all requests.
pub fn requested_pause(
    status: StatusCode,
    headers: &HeaderMap,
    now: SystemTime,
) -> Option<Duration> {
    if status != StatusCode::TOO_MANY_REQUESTS && status != StatusCode::SERVICE_UNAVAILABLE {
        return None;
    }
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    if let Ok(seconds) = text.parse() {
        return Some(Duration::from_secs(seconds));
    }
    let date = httpdate::parse_http_date(text).ok()?;
    Some(date.duration_since(now).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The pause in seconds, a minute into 1970.
    fn pause(status: u16, header: &str) -> Option<u64> {
        let headers = HeaderMap::from_iter([(RETRY_AFTER, header.parse().unwrap())]);
        let now = SystemTime::UNIX_EPOCH + Duration::from_secs(60);
        requested_pause(status.try_into().unwrap(), &headers, now).map(|pause| pause.as_secs())
    }

    #[test]
    fn seconds_and_dates_are_read() {
        assert_eq!(pause(429, " 7 "), Some(7));
        assert_eq!(pause(503, "Thu, 01 Jan 1970 00:01:30 GMT"), Some(30));
        assert_eq!(pause(503, "Thu, 01 Jan 1970 00:00:30 GMT"), Some(0));
    }

    #[test]
    fn other_values_and_statuses_ask_for_no_pause() {
        for header in ["", "soon", "-1"] {
            assert_eq!(pause(429, header), None, "{header}");
        }
        assert_eq!(pause(301, "7"), None);
    }
}
