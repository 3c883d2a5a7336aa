//! The entries of all of a call's descriptors as one set, each value in its one spelling.

use std::borrow::Cow;

use super::proxies::client_in_list;
use super::request::{Entry, Invalid, MAX_DESCRIPTORS, MAX_ENTRIES, Request};
use crate::policy::{AttributeId, AttributeType, Conditions, Domain, Schema};
use crate::store::MAX_AMOUNT;

pub struct Attributes<'a> {
    schema: &'a Schema,
    /// By [`AttributeId`].
    values: Vec<Option<Value<'a>>>,
    /// The API key is one that nobody issued. It can be counted, but no condition sees it.
    pub key_is_unknown: bool,
}

#[derive(Clone)]
struct Value<'a> {
    text: Cow<'a, [u8]>,
    /// The descriptors that it came from, one bit each.
    descriptors: u64,
}

impl<'a> Attributes<'a> {
    /// Entries that are empty, or that the domain does not read, are left out.
    pub fn read(domain: &'a Domain, request: &Request<'a>) -> Result<Self, Invalid> {
        if request.descriptors.len() > MAX_DESCRIPTORS || request.entries.len() > MAX_ENTRIES {
            return Err(Invalid(format!(
                "a call has at most {MAX_DESCRIPTORS} descriptors and {MAX_ENTRIES} attributes"
            )));
        }
        let mut attributes = Self::empty(&domain.schema);
        for entry in &request.entries {
            if let Some((id, text)) = normalise(domain, entry) {
                attributes.add(id, text, 1 << entry.descriptor)?;
            }
        }
        Ok(attributes)
    }

    /// As [`Self::read`], for a finish, which must go ahead whatever it reports. It also returns
    /// the attributes that were sent with two different values.
    pub fn read_leniently(domain: &'a Domain, report: &Request<'a>) -> (Self, Vec<AttributeId>) {
        let mut attributes = Self::empty(&domain.schema);
        let mut ambiguous = Vec::new();
        for entry in &report.entries {
            if let Some((id, text)) = normalise(domain, entry)
                && !ambiguous.contains(&id)
                && attributes.add(id, text, 0).is_err()
            {
                ambiguous.push(id);
            }
        }
        (attributes, ambiguous)
    }

    fn empty(schema: &'a Schema) -> Self {
        Self {
            schema,
            values: vec![None; schema.count()],
            key_is_unknown: false,
        }
    }

    /// Adds a normalised value, which must agree with any that is there.
    pub fn add(
        &mut self,
        id: AttributeId,
        text: Cow<'a, [u8]>,
        descriptors: u64,
    ) -> Result<(), Invalid> {
        if text.is_empty() {
            return Ok(());
        }
        match self.values.get_mut(id.0) {
            Some(Some(earlier)) if earlier.text == text => earlier.descriptors |= descriptors,
            Some(Some(_)) => {
                let name = self.schema.name(id);
                return Err(Invalid(format!("`{name}` has two different values")));
            }
            Some(None) | None => self.set(id, text, descriptors),
        }
        Ok(())
    }

    /// Replaces a value by a normalised one. An empty one removes it.
    pub fn set(&mut self, id: AttributeId, text: Cow<'a, [u8]>, descriptors: u64) {
        if let Some(value) = self.values.get_mut(id.0) {
            *value = (!text.is_empty()).then_some(Value { text, descriptors });
        }
    }

    /// Normalises and adds a value, unless there is one already.
    pub fn set_if_absent(&mut self, id: AttributeId, raw: Cow<'a, [u8]>, descriptors: u64) {
        if self.get(id).is_some() {
            return;
        }
        let kind = self.schema.kind(id);
        let text = match raw {
            Cow::Borrowed(raw) => kind.normalise(raw),
            Cow::Owned(raw) => Cow::Owned(kind.normalise(&raw).into_owned()),
        };
        self.set(id, text, descriptors);
    }

    fn value(&self, id: AttributeId) -> Option<&Value<'a>> {
        self.values.get(id.0)?.as_ref()
    }

    pub fn get(&self, id: AttributeId) -> Option<&[u8]> {
        self.value(id).map(|value| &*value.text)
    }

    /// The value, if it is still a part of the request. It can then outlive a change to this set.
    pub fn borrowed(&self, id: AttributeId) -> Option<&'a [u8]> {
        match self.value(id)?.text {
            Cow::Borrowed(text) => Some(text),
            Cow::Owned(_) => None,
        }
    }

    /// The value as conditions see it.
    pub fn for_conditions(&self, id: AttributeId) -> Option<&[u8]> {
        if id == AttributeId::API_KEY && self.key_is_unknown {
            return None;
        }
        self.get(id)
    }

    pub fn meet(&self, conditions: &Conditions) -> bool {
        conditions.hold(|id| self.for_conditions(id))
    }

    /// What the value is counted under. For an address, that is its network.
    pub fn identity(&self, id: AttributeId) -> Option<Cow<'_, [u8]>> {
        let value = self.get(id)?;
        Some(self.schema.kind(id).identity(value))
    }

    /// The descriptors that any of these attributes came from, one bit each.
    pub fn descriptors_of(&self, ids: &[AttributeId]) -> u64 {
        let values = ids.iter().filter_map(|id| self.value(*id));
        values.fold(0, |set, value| set | value.descriptors)
    }

    /// The value as an amount, if there is a value.
    pub fn amount(&self, id: AttributeId) -> Result<Option<u64>, Invalid> {
        let Some(text) = self.get(id) else {
            return Ok(None);
        };
        match parse_amount(text) {
            Some(amount) => Ok(Some(amount)),
            None => {
                let name = self.schema.name(id);
                Err(Invalid(format!("`{name}` is not a number of 0 or more")))
            }
        }
    }
}

fn normalise<'a>(domain: &Domain, entry: &Entry<'a>) -> Option<(AttributeId, Cow<'a, [u8]>)> {
    let id = domain.schema.id(entry.key)?;
    let kind = domain.schema.kind(id);
    let value = if matches!(kind, AttributeType::Address { .. }) {
        client_in_list(domain, entry.value)
    } else {
        entry.value
    };
    Some((id, kind.normalise(value)))
}

/// Reads a number as JSON writes it. A fraction rounds up, so that nothing is free, and an amount
/// too large to count becomes the largest that can be.
fn parse_amount(text: &[u8]) -> Option<u64> {
    let text = str::from_utf8(text).ok()?.trim();
    // This keeps out signs, and the words for infinity and "not a number".
    if !text.starts_with(|first: char| first.is_ascii_digit() || first == '.') {
        return None;
    }
    // A double holds every whole amount exactly.
    let number: f64 = text.parse().ok()?;
    Some((number.ceil() as u64).min(MAX_AMOUNT))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_round_up() {
        for (text, amount) in [
            ("0", 0),
            (" 12.0 ", 12),
            ("7000.5", 7_001),
            ("0.001", 1),
            ("2.5e3", 2_500),
            ("1E+2", 100),
            ("999999999999998", MAX_AMOUNT - 1),
            ("1e400", MAX_AMOUNT),
        ] {
            assert_eq!(parse_amount(text.as_bytes()), Some(amount), "{text}");
        }
    }

    #[test]
    fn other_text_is_no_amount() {
        for text in ["", ".", "-1", "+1", "1,000", "0x10", "1e", "inf", "NaN"] {
            assert_eq!(parse_amount(text.as_bytes()), None, "{text}");
        }
    }
}
