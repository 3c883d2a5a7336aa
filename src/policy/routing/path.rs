//! Reads a request's path in the ways that the servers behind a gateway do.

use std::borrow::Cow;

use percent_encoding::percent_decode;

use crate::policy::spelling::fold;

pub type Segments<'a> = Vec<Cow<'a, [u8]>>;

/// The usual reading: decoded segments, without the query, `;` parameters, empty segments and dot
/// segments.
pub fn segments(target: &[u8]) -> Segments<'_> {
    let decoded = raw_segments(target).map(|segment| {
        let before_parameters = segment.split(|byte| *byte == b';').next();
        percent_decode(before_parameters.unwrap_or_default()).into()
    });
    resolve_dots(decoded)
}

/// The reading of a server that gives dots and `;` no special meaning, if that may differ.
pub fn unresolved_segments(target: &[u8]) -> Option<Segments<'_>> {
    let decoded = || {
        raw_segments(target)
            .filter(|segment| !segment.is_empty())
            .map(|segment| Cow::from(percent_decode(segment)))
    };
    let is_special =
        |segment: &[u8]| segment.contains(&b';') || segment.iter().all(|byte| *byte == b'.');
    if !decoded().any(|segment| is_special(&segment)) {
        return None;
    }
    Some(decoded().collect())
}

/// The reading of a server that takes `%2F` and a backslash for a slash, if that differs.
pub fn split_at_hidden_slashes(segments: &Segments<'_>) -> Option<Segments<'static>> {
    if !segments.iter().any(|segment| segment.iter().any(is_slash)) {
        return None;
    }
    let parts = segments.iter().flat_map(|segment| segment.split(is_slash));
    Some(resolve_dots(parts.map(|part| Cow::Owned(part.to_vec()))))
}

/// Whether a `..` stands behind such a slash. Servers then take the path to unrelated places.
pub fn hides_parent_segment(segments: &Segments<'_>) -> bool {
    let mut parts = segments.iter().flat_map(|segment| segment.split(is_slash));
    parts.any(|part| part == b"..")
}

/// The one spelling that conditions and counters see.
pub fn canonical(segments: &Segments<'_>) -> Vec<u8> {
    let split = split_at_hidden_slashes(segments);
    let mut path = Vec::new();
    for segment in split.as_ref().unwrap_or(segments) {
        path.push(b'/');
        path.extend_from_slice(&fold(segment));
    }
    if path.is_empty() { b"/".to_vec() } else { path }
}

fn raw_segments(target: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut parts = target
        .trim_ascii()
        .split(|byte| matches!(byte, b'?' | b'#'));
    let path = parts.next().unwrap_or_default();
    let segments = path.split(|byte| *byte == b'/');
    // A target may be a whole URL. It then starts with `https:`, an empty segment and the host.
    let is_url = segments
        .clone()
        .next()
        .is_some_and(|first| first.ends_with(b":"));
    segments.skip(if is_url { 3 } else { 0 })
}

fn is_slash(byte: &u8) -> bool {
    matches!(byte, b'/' | b'\\')
}

fn resolve_dots<'a>(parts: impl Iterator<Item = Cow<'a, [u8]>>) -> Segments<'a> {
    let mut segments = Vec::new();
    for part in parts {
        match &*part {
            b"" | b"." => {}
            b".." => {
                segments.pop();
            }
            _ => segments.push(part),
        }
    }
    segments
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_has_one_canonical_path() {
        for spelling in [
            "/v1/a",
            " //V1///a/?x=/y",
            "/../v1/./b/%2e%2E/%61#top",
            "/v1;x=1/a;y",
            "/v1%2fa",
            "/v1\\a",
            "https://api.example.com/v1/a",
        ] {
            assert_eq!(
                canonical(&segments(spelling.as_bytes())),
                b"/v1/a",
                "{spelling}"
            );
        }
        assert_eq!(canonical(&segments(b"/a/..")), b"/");
    }
}
