//! Builds a domain's schema: the attributes that it declares, and those that its rules name.

use http::HeaderName;
use indexmap::IndexSet;

use super::raw::{Named, RawType, RawTypeName};
use crate::policy::attribute::AttributeType;
use crate::policy::quantity::Count;
use crate::policy::read::{At, Problem, Scalar, ScalarOrMap, deserialize};
use crate::policy::schema::{AttributeId, Schema};

/// The built-in attributes whose type a policy may change.
const DECLARABLE: [AttributeId; 3] = [
    AttributeId::TENANT,
    AttributeId::API_KEY,
    AttributeId::ADDRESS,
];

/// Forward-auth takes these from the gateway's own headers.
const FORWARDED: [&str; 4] = ["method", "path", "remote_address", "forwarded_for"];

/// The names under `attributes`. Declaring a name says that it is meant, however odd it looks.
pub type Declared = IndexSet<String>;

pub fn declare_all(
    schema: &mut Schema,
    raw: Named<ScalarOrMap<RawType>>,
) -> Result<Declared, Problem> {
    let mut declared = Declared::default();
    for (name, raw_type) in raw {
        declare(schema, &name, raw_type).at(&*name)?;
        declared.insert(name.0);
    }
    Ok(declared)
}

fn declare(schema: &mut Schema, name: &str, raw: ScalarOrMap<RawType>) -> Result<(), Problem> {
    let raw = match raw {
        ScalarOrMap::Map(raw) => raw,
        ScalarOrMap::Scalar(type_name) => RawType {
            kind: Some(deserialize(serde_json::Value::String(type_name))?),
            ipv4_prefix: None,
            ipv6_prefix: None,
        },
    };
    if let Some(id) = schema.id(name.as_bytes())
        && id.is_built_in()
        && !DECLARABLE.contains(&id)
    {
        return Err(Problem::new(format!("the type of `{name}` is fixed")));
    }
    let has_prefix = raw.ipv4_prefix.is_some() || raw.ipv6_prefix.is_some();
    let kind = match raw.kind {
        None | Some(RawTypeName::Address) => AttributeType::Address {
            ipv4_prefix: prefix_length(raw.ipv4_prefix, 32)
                .at("ipv4_prefix")?
                .unwrap_or(32),
            ipv6_prefix: prefix_length(raw.ipv6_prefix, 128)
                .at("ipv6_prefix")?
                .unwrap_or(64),
        },
        Some(_) if has_prefix => return Err(Problem::new("only an `address` has prefix lengths")),
        Some(RawTypeName::Exact) => AttributeType::Exact,
        Some(RawTypeName::Text) => AttributeType::Text,
        Some(RawTypeName::Name) => AttributeType::Name,
    };
    schema.declare(name, kind);
    Ok(())
}

fn prefix_length(raw: Option<Count>, address_bits: u8) -> Result<Option<u8>, String> {
    let Some(Count(bits)) = raw else {
        return Ok(None);
    };
    match u8::try_from(bits) {
        Ok(bits) if bits <= address_bits => Ok(Some(bits)),
        _ => Err(format!("an address has only {address_bits} bits")),
    }
}

/// Refuses an expression or a list where one attribute's name belongs, since no call would have an
/// attribute of that name. `advice` says what to write in this place.
pub fn check_name(name: &str, declared: &Declared, advice: &str) -> Result<(), String> {
    // Attributes are often named after headers, pseudo-headers, labels and metadata keys.
    let is_plain = name
        .chars()
        .all(|c| c.is_alphanumeric() || "_-.:/@".contains(c));
    let is_number = |text: &str| text.chars().all(|c| c.is_ascii_digit() || c == '.');
    let is_arithmetic = name.rsplit('/').next().is_some_and(is_number);
    if (is_plain && !is_arithmetic) || declared.contains(name) {
        return Ok(());
    }
    Err(format!("`{name}` is not an attribute's name; {advice}"))
}

pub fn request_headers(raw: Named<Scalar>) -> Result<Vec<(String, HeaderName)>, Problem> {
    let mut headers = Vec::new();
    for (attribute, header) in raw {
        if FORWARDED.contains(&&*attribute) {
            let cause = "this comes from the gateway's X-Forwarded headers";
            return Err(Problem::new(cause).at(&*attribute));
        }
        let header = header_name(header).at(&*attribute)?;
        headers.push((attribute.0, header));
    }
    Ok(headers)
}

pub fn header_name(raw: Scalar) -> Result<HeaderName, Problem> {
    HeaderName::try_from(raw.0).map_err(Problem::new)
}
