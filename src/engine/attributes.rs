//! The entries of all of a call's descriptors as one set, each value in its one spelling.

use std::borrow::Cow;

use super::request::{Invalid, MAX_DESCRIPTORS, MAX_ENTRIES, Request};
use crate::policy::{AttributeId, Conditions, Schema};
use crate::store::MAX_AMOUNT;

pub struct Attributes<'a> {
    schema: &'a Schema,
    values: Vec<Option<Value<'a>>>,
    /// An API key that nobody issued. It can be counted, but no condition sees it.
    pub key_is_unknown: bool,
}

#[derive(Clone)]
struct Value<'a> {
    text: Cow<'a, [u8]>,
    /// The descriptors that it came from, one bit each.
    sources: u64,
}

impl<'a> Attributes<'a> {
    pub fn read(schema: &'a Schema, request: &Request<'a>) -> Result<Self, Invalid> {
        if request.descriptors.len() > MAX_DESCRIPTORS || request.entries.len() > MAX_ENTRIES {
            let cause = format!(
                "a call has at most {MAX_DESCRIPTORS} descriptors and {MAX_ENTRIES} attributes"
            );
            return Err(Invalid(cause));
        }
        let mut set = Self {
            schema,
            values: vec![None; schema.count()],
            key_is_unknown: false,
        };
        for (index, entry) in request
            .entries
            .iter()
            .enumerate()
            .filter(|(_, entry)| !entry.value.is_empty())
        {
            match schema.id(entry.key) {
                Some(id) => set.add(
                    id,
                    schema.kind(id).normalise(entry.value),
                    1 << entry.descriptor,
                )?,
                None => {
                    let mut earlier = request.entries[..index]
                        .iter()
                        .filter(|other| !other.value.is_empty());
                    if earlier.any(|other| other.key == entry.key && other.value != entry.value) {
                        return Err(Invalid("an attribute has two different values".into()));
                    }
                }
            }
        }
        Ok(set)
    }

    /// Adds a normalised value, which must agree with any that is there.
    pub fn add(
        &mut self,
        id: AttributeId,
        text: Cow<'a, [u8]>,
        sources: u64,
    ) -> Result<(), Invalid> {
        match self.values.get_mut(id.0) {
            _ if text.is_empty() => {}
            Some(Some(known)) if known.text == text => known.sources |= sources,
            Some(Some(_)) => {
                return Err(Invalid(format!(
                    "`{}` has two different values",
                    self.schema.name(id)
                )));
            }
            _ => self.set(id, text, sources),
        }
        Ok(())
    }

    /// Replaces a value by a normalised one.
    pub fn set(&mut self, id: AttributeId, text: Cow<'a, [u8]>, sources: u64) {
        if let Some(value) = self.values.get_mut(id.0) {
            *value = (!text.is_empty()).then_some(Value { text, sources });
        }
    }

    /// Normalises and adds a value, unless there is one.
    pub fn fill(&mut self, id: AttributeId, raw: Cow<'a, [u8]>, sources: u64) {
        if self.get(id).is_none() {
            let kind = self.schema.kind(id);
            let text = match raw {
                Cow::Borrowed(raw) => kind.normalise(raw),
                Cow::Owned(raw) => Cow::Owned(kind.normalise(&raw).into_owned()),
            };
            self.set(id, text, sources);
        }
    }

    pub fn get(&self, id: AttributeId) -> Option<&[u8]> {
        self.values.get(id.0)?.as_ref().map(|value| &*value.text)
    }

    /// The value, if it is still the caller's own text.
    pub fn as_sent(&self, id: AttributeId) -> Option<&'a [u8]> {
        match self.values.get(id.0)?.as_ref()?.text {
            Cow::Borrowed(text) => Some(text),
            Cow::Owned(_) => None,
        }
    }

    /// The value as conditions see it.
    pub fn tested(&self, id: AttributeId) -> Option<&[u8]> {
        self.get(id)
            .filter(|_| !(id == AttributeId::API_KEY && self.key_is_unknown))
    }

    pub fn meet(&self, conditions: &Conditions) -> bool {
        conditions.hold(|id| self.tested(id))
    }

    /// What the value is counted under.
    pub fn identity(&self, id: AttributeId) -> Option<Cow<'_, [u8]>> {
        self.get(id)
            .map(|value| self.schema.kind(id).identity(value))
    }

    pub fn sources(&self, ids: &[AttributeId]) -> u64 {
        let values = ids.iter().filter_map(|id| self.values.get(id.0)?.as_ref());
        values.fold(0, |sources, value| sources | value.sources)
    }

    /// An amount too large to count becomes the largest that can be.
    pub fn amount(&self, id: AttributeId) -> Result<Option<u64>, Invalid> {
        let Some(text) = self.get(id).map(<[u8]>::trim_ascii) else {
            return Ok(None);
        };
        // Many JSON writers print a whole number so.
        let digits = text.strip_suffix(b".0").unwrap_or(text);
        if digits.is_empty() || !digits.iter().all(u8::is_ascii_digit) {
            return Err(Invalid(format!(
                "`{}` is not a whole number of 0 or more",
                self.schema.name(id)
            )));
        }
        Ok(Some(digits.iter().fold(0, |sum, digit| {
            (sum * 10 + u64::from(digit - b'0')).min(MAX_AMOUNT)
        })))
    }
}
