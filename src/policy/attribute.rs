//! The types of attributes, each of which says which spellings of a value count as one.

use std::borrow::Cow;
use std::net::IpAddr;

use super::address::{client_range, parse_address};
use super::spelling::{fold, normalise_uuid};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AttributeType {
    /// Values are compared byte for byte.
    Exact,
    /// As `Exact`, but a UUID in any spelling is one value.
    Text,
    /// As `Text`, and also trimmed, Unicode-normalised and case-folded.
    Name,
    /// An IP address, counted by this many leading bits.
    Address { ipv4_prefix: u8, ipv6_prefix: u8 },
    /// An API key, which the engine replaces by its tenant.
    Key,
    /// An HTTP method.
    Method,
    /// An HTTP status of three digits. Anything else, such as Envoy's 0 after a hang-up, is absent.
    Status,
    /// A request's path. It is normalised later, when its route is matched.
    Path,
}

impl AttributeType {
    /// An IPv6 customer gets a whole /64, and can use any address in it.
    pub const ADDRESS: Self = Self::Address {
        ipv4_prefix: 32,
        ipv6_prefix: 64,
    };

    /// The one spelling of a value that conditions see. If it is empty, the value is absent.
    pub fn normalise(self, value: &[u8]) -> Cow<'_, [u8]> {
        match self {
            Self::Exact | Self::Path => Cow::Borrowed(value),
            Self::Text => normalise_uuid(Cow::Borrowed(value)),
            Self::Name => normalise_uuid(fold(value)),
            Self::Key => Cow::Borrowed(without_bearer(value)),
            Self::Status => Cow::Borrowed(status_digits(value)),
            Self::Method => normalise_method(value),
            Self::Address { .. } => normalise_address(value),
        }
    }

    /// What a normalised value is counted under. Only for addresses is that not the value itself.
    pub fn identity(self, value: &[u8]) -> Cow<'_, [u8]> {
        let Self::Address {
            ipv4_prefix,
            ipv6_prefix,
        } = self
        else {
            return Cow::Borrowed(value);
        };
        let address = match parse_address(value) {
            Some(IpAddr::V4(_)) if ipv4_prefix == 32 => return Cow::Borrowed(value),
            Some(address) => address,
            None => return Cow::Borrowed(value),
        };
        let range = client_range(address, ipv4_prefix, ipv6_prefix);
        // A whole IPv4 address is written without its length, however it arrived.
        let text = match range.addr() {
            IpAddr::V4(client) if ipv4_prefix == 32 => client.to_string(),
            _ => range.to_string(),
        };
        Cow::Owned(text.into_bytes())
    }
}

fn without_bearer(value: &[u8]) -> &[u8] {
    const SCHEME: &[u8] = b"bearer ";
    let value = value.trim_ascii();
    match value.split_at_checked(SCHEME.len()) {
        Some((scheme, key)) if scheme.eq_ignore_ascii_case(SCHEME) => key.trim_ascii(),
        _ => value,
    }
}

/// The `401` of `401 Unauthorized`, or nothing if the value does not start with a status.
fn status_digits(value: &[u8]) -> &[u8] {
    let mut numbers = value.trim_ascii().split(|byte| !byte.is_ascii_digit());
    match numbers.next() {
        Some(digits @ [b'1'..=b'5', _, _]) => digits,
        _ => b"",
    }
}

fn normalise_method(value: &[u8]) -> Cow<'_, [u8]> {
    // Servers answer HEAD by running GET, so it costs them the same.
    if value.trim_ascii().eq_ignore_ascii_case(b"HEAD") {
        Cow::Borrowed(b"GET")
    } else if value.iter().all(u8::is_ascii_uppercase) {
        Cow::Borrowed(value)
    } else {
        Cow::Owned(value.trim_ascii().to_ascii_uppercase())
    }
}

fn normalise_address(value: &[u8]) -> Cow<'_, [u8]> {
    // A bare IPv4 address is the usual case, and has only one spelling.
    if value.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'.')) {
        return Cow::Borrowed(value);
    }
    match parse_address(value) {
        Some(address) => Cow::Owned(address.to_string().into_bytes()),
        None => fold(value),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn identity(kind: AttributeType, value: &str) -> String {
        let normalised = kind.normalise(value.as_bytes());
        String::from_utf8(kind.identity(&normalised).into_owned()).unwrap()
    }

    #[test]
    fn each_type_has_its_one_spelling() {
        let cases = [
            (AttributeType::Exact, " Acme", " Acme"),
            (AttributeType::Name, " Stra\u{200b}ße", "strasse"),
            (AttributeType::Key, "BEARER  sk_1 ", "sk_1"),
            (AttributeType::Method, "head", "GET"),
            (AttributeType::Method, " post", "POST"),
            (AttributeType::Status, "401 Unauthorized", "401"),
            (AttributeType::Status, "0", ""),
            (AttributeType::ADDRESS, "192.0.2.1:80", "192.0.2.1"),
            (AttributeType::ADDRESS, "64:ff9b::192.0.2.1", "192.0.2.1"),
            (AttributeType::ADDRESS, "2001:DB8::1", "2001:db8::/64"),
        ];
        for (kind, value, expected) in cases {
            assert_eq!(identity(kind, value), expected, "{value}");
        }
    }

    #[test]
    fn a_translated_address_takes_the_ipv4_prefix() {
        let wide = AttributeType::Address {
            ipv4_prefix: 24,
            ipv6_prefix: 48,
        };
        assert_eq!(identity(wide, "64:ff9b::192.0.2.1"), "192.0.2.0/24");
        assert_eq!(identity(wide, "192.0.2.200"), "192.0.2.0/24");
    }
}
