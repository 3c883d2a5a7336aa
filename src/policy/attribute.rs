//! The attributes that a domain reads, and the one spelling in which each value is counted.

use std::borrow::Cow;
use std::net::{IpAddr, SocketAddr};

use caseless::Caseless;
use foldhash::fast::RandomState;
use indexmap::IndexMap;
use ipnet::IpNet;
use unicode_normalization::UnicodeNormalization;
use uuid::Uuid;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct AttributeId(pub usize);

/// In the order of [`WELL_KNOWN`].
impl AttributeId {
    pub const ROUTE: Self = Self(0);
    pub const METHOD: Self = Self(1);
    pub const PATH: Self = Self(2);
    pub const COST: Self = Self(3);
    pub const TENANT: Self = Self(4);
    pub const PLAN: Self = Self(5);
    pub const API_KEY: Self = Self(6);
    pub const ADDRESS: Self = Self(7);
    pub const FORWARDED_FOR: Self = Self(8);
    pub const STATUS: Self = Self(9);

    /// Whether weir acts on it by itself, and so must not take it from a path.
    pub(super) fn is_trusted(self) -> bool {
        self < Self::STATUS && self != Self::TENANT
    }
}

const WELL_KNOWN: [(&str, AttributeType); 10] = [
    ("route", AttributeType::Exact),
    ("method", AttributeType::Method),
    ("path", AttributeType::Path),
    ("cost", AttributeType::Exact),
    ("tenant", AttributeType::Name),
    ("plan", AttributeType::Name),
    ("api_key", AttributeType::Key),
    ("remote_address", AttributeType::ADDRESS),
    ("forwarded_for", AttributeType::Exact),
    ("status", AttributeType::Status),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AttributeType {
    /// Byte for byte.
    Exact,
    /// As sent, but a UUID in any spelling is one value.
    Text,
    /// As `Text`, and trimmed, Unicode-normalised and case-folded.
    Name,
    /// An IP address, counted by this many leading bits.
    Address {
        ipv4_prefix: u8,
        ipv6_prefix: u8,
    },
    /// An API key, to be looked up.
    Key,
    Method,
    /// Three digits. Anything else, such as Envoy's 0 after a hang-up, is no status.
    Status,
    /// Normalised when its route is matched.
    Path,
}

impl AttributeType {
    /// A customer gets a whole /64 and can use any address in it.
    pub const ADDRESS: Self = Self::Address {
        ipv4_prefix: 32,
        ipv6_prefix: 64,
    };

    pub fn normalise(self, value: &[u8]) -> Cow<'_, [u8]> {
        match self {
            Self::Exact | Self::Path => Cow::Borrowed(value),
            Self::Text => one_uuid(Cow::Borrowed(value)),
            Self::Name => one_uuid(fold(value)),
            Self::Key => Cow::Borrowed(match value.trim_ascii().split_at_checked(7) {
                Some((scheme, key)) if scheme.eq_ignore_ascii_case(b"bearer ") => key.trim_ascii(),
                _ => value.trim_ascii(),
            }),
            Self::Status => Cow::Borrowed(
                match value
                    .trim_ascii()
                    .split(|byte| !byte.is_ascii_digit())
                    .next()
                {
                    Some(digits @ [b'1'..=b'5', _, _]) => digits,
                    _ => b"",
                },
            ),
            // Servers answer HEAD by running GET.
            Self::Method if value.trim_ascii().eq_ignore_ascii_case(b"HEAD") => {
                Cow::Borrowed(b"GET")
            }
            Self::Method if value.iter().all(u8::is_ascii_uppercase) => Cow::Borrowed(value),
            Self::Method => Cow::Owned(value.trim_ascii().to_ascii_uppercase()),
            Self::Address { .. } if value.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'.')) => {
                Cow::Borrowed(value)
            }
            Self::Address { .. } => match parse_address(value) {
                Some(address) => Cow::Owned(address.to_string().into_bytes()),
                None => fold(value),
            },
        }
    }

    /// What a normalised value is counted under.
    pub fn identity(self, value: &[u8]) -> Cow<'_, [u8]> {
        let Self::Address {
            ipv4_prefix,
            ipv6_prefix,
        } = self
        else {
            return Cow::Borrowed(value);
        };
        let network = match parse_address(value) {
            Some(IpAddr::V4(_)) if ipv4_prefix == 32 => None,
            Some(address) => IpNet::new(
                address,
                if address.is_ipv4() {
                    ipv4_prefix
                } else {
                    ipv6_prefix
                },
            )
            .ok(),
            None => None,
        };
        network.map_or(Cow::Borrowed(value), |network| {
            Cow::Owned(network.trunc().to_string().into_bytes())
        })
    }
}

/// Reads an address with or without a port, brackets or a zone. IPv4 in IPv6 form becomes IPv4.
pub fn parse_address(value: &[u8]) -> Option<IpAddr> {
    let text = str::from_utf8(value).ok()?.trim();
    let host = text
        .strip_prefix('[')
        .unwrap_or(text)
        .split([']', '%'])
        .next()?;
    let address = host
        .parse()
        .or_else(|_| host.parse::<SocketAddr>().map(|socket| socket.ip()));
    address.ok().map(|address| address.to_canonical())
}

pub(super) fn fold(value: &[u8]) -> Cow<'_, [u8]> {
    let value = value.trim_ascii();
    if !value.is_ascii()
        && let Ok(text) = str::from_utf8(value)
    {
        let invisible = |c: &char| {
            matches!(
                c,
                '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}'
            )
        };
        let folded: String = text
            .nfkc()
            .default_case_fold()
            .filter(|c| !invisible(c))
            .nfkc()
            .collect();
        return Cow::Owned(folded.trim().as_bytes().to_vec());
    }
    // Without an early exit, this looks at many bytes at once.
    if value
        .iter()
        .fold(false, |found, byte| found | byte.is_ascii_uppercase())
    {
        Cow::Owned(value.to_ascii_lowercase())
    } else {
        Cow::Borrowed(value)
    }
}

fn one_uuid(value: Cow<'_, [u8]>) -> Cow<'_, [u8]> {
    if !(32..=45).contains(&value.len()) {
        return value;
    }
    match Uuid::try_parse_ascii(&value.to_ascii_lowercase()) {
        Ok(uuid) => Cow::Owned(uuid.to_string().into_bytes()),
        Err(_) => value,
    }
}

/// The attributes of a domain, numbered so that a call's values fit in a list.
#[derive(Debug)]
pub struct Schema(IndexMap<Vec<u8>, AttributeType, RandomState>);

impl Default for Schema {
    fn default() -> Self {
        Self(
            WELL_KNOWN
                .iter()
                .map(|(name, kind)| (name.as_bytes().to_vec(), *kind))
                .collect(),
        )
    }
}

impl Schema {
    /// The id of a name, which gets `kind` if it is new.
    pub(super) fn add(&mut self, name: &str, kind: AttributeType) -> AttributeId {
        let kind = if name == "account" {
            AttributeType::Name
        } else {
            kind
        };
        let entry = self.0.entry(name.as_bytes().to_vec());
        let id = AttributeId(entry.index());
        entry.or_insert(kind);
        id
    }

    pub(super) fn declare(&mut self, name: &str, kind: AttributeType) {
        self.0.insert(name.as_bytes().to_vec(), kind);
    }

    pub fn id(&self, name: &[u8]) -> Option<AttributeId> {
        self.0.get_index_of(name).map(AttributeId)
    }

    pub fn name(&self, id: AttributeId) -> Cow<'_, str> {
        String::from_utf8_lossy(self.0.get_index(id.0).map_or(&[], |(name, _)| name))
    }

    pub fn kind(&self, id: AttributeId) -> AttributeType {
        self.0
            .get_index(id.0)
            .map_or(AttributeType::Exact, |(_, kind)| *kind)
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }
}
