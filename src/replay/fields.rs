//! Which values are read from a log's lines, and where each is found.

use super::entry::{Entry, Standard};

/// The fields before this one say when the request came and how it ended. They are not attributes.
const FIRST_ATTRIBUTE: Standard = Standard::Method;

/// The standard fields, and then any that `--field` adds.
pub struct Fields(Vec<Field>);

pub struct Field {
    name: String,
    /// The members of a JSON line that may hold the value. The first that is there counts.
    pub json_names: Vec<String>,
    /// Where the text formats have the value, if they do.
    pub text_source: Option<Standard>,
}

impl Fields {
    /// Each mapping has a name of weir's, and the log's field from which to take its value.
    pub fn new(mappings: &[(String, String)]) -> Self {
        let mut fields = Vec::new();
        for standard in Standard::ALL {
            let names = standard.names();
            fields.push(Field {
                name: names[0].into(),
                json_names: names.iter().map(ToString::to_string).collect(),
                text_source: Some(standard),
            });
        }
        for (name, source) in mappings {
            let is_source = |standard: &Standard| standard.names().contains(&source.as_str());
            let mapped = Field {
                name: name.clone(),
                json_names: vec![source.clone()],
                text_source: Standard::ALL.into_iter().find(is_source),
            };
            match fields.iter_mut().find(|field| field.name == *name) {
                Some(field) => *field = mapped,
                None => fields.push(mapped),
            }
        }
        Self(fields)
    }

    pub(super) fn all(&self) -> &[Field] {
        &self.0
    }

    pub(super) fn includes(&self, name: &str) -> bool {
        self.0.iter().any(|field| field.name == name)
    }

    pub fn has_value(&self, entry: &Entry, name: &str) -> bool {
        self.named_values(entry)
            .any(|(field, value)| field == name && !value.is_empty())
    }

    /// The attributes of the call that the request would have made.
    pub fn attributes<'a>(&'a self, entry: &'a Entry) -> impl Iterator<Item = (&'a str, &'a [u8])> {
        self.named_values(entry)
            .skip(FIRST_ATTRIBUTE as usize)
            .filter(|(_, value)| !value.is_empty())
    }

    fn named_values<'a>(&'a self, entry: &'a Entry) -> impl Iterator<Item = (&'a str, &'a [u8])> {
        let names = self.0.iter().map(|field| field.name.as_str());
        names.zip(entry.values.iter())
    }
}
