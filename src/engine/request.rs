//! A call, as every interface hands it over.

use crate::time::Micros;

/// A set of descriptors is held in one `u64`, a bit for each.
pub const MAX_DESCRIPTORS: usize = 64;
pub const MAX_ENTRIES: usize = 256;

/// Text is bytes, because an end client can put any into a header.
#[derive(Clone, Debug)]
pub struct Request<'a> {
    pub domain: &'a [u8],
    /// How many times the route's cost the call costs, unless a descriptor says otherwise.
    pub hits: u64,
    pub intent: Intent,
    pub max_wait: MaxWait,
    /// Without a finish, slots would be taken and never freed, so `concurrent` limits are skipped.
    pub will_finish: bool,
    pub(super) entries: Vec<Entry<'a>>,
    pub(super) descriptors: Vec<Descriptor>,
}

/// One attribute, as it was sent.
#[derive(Clone, Copy, Debug)]
pub(super) struct Entry<'a> {
    pub key: &'a [u8],
    pub value: &'a [u8],
    /// The index of the descriptor that held it.
    pub descriptor: usize,
}

/// Envoy sends attributes in groups, each of which can have its own hits. Other callers send one.
#[derive(Clone, Copy, Debug)]
pub(super) struct Descriptor {
    pub hits: Option<u64>,
    pub refund: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Intent {
    Check,
    /// Count the amounts that the call gives, past the limit if need be.
    Charge,
    /// Return the amounts that the call gives.
    Refund,
}

/// How long a call can be delayed by a limit that shapes traffic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MaxWait {
    /// Up to this, within each limit's `max_delay`.
    Waits(Micros),
    /// Up to this, within each limit's `max_queue`.
    Queues(Micros),
}

/// Why a call cannot be understood. It never repeats the caller's text.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub String);

impl<'a> Request<'a> {
    pub fn new(domain: &'a [u8]) -> Self {
        Self {
            domain,
            hits: 1,
            intent: Intent::Check,
            max_wait: MaxWait::Waits(Micros::MAX),
            will_finish: true,
            entries: Vec::new(),
            descriptors: Vec::new(),
        }
    }

    /// A call with one set of attributes.
    pub fn with<K, V>(domain: &'a str, attributes: impl IntoIterator<Item = (&'a K, &'a V)>) -> Self
    where
        K: AsRef<[u8]> + ?Sized + 'a,
        V: AsRef<[u8]> + ?Sized + 'a,
    {
        let mut request = Self::new(domain.as_bytes());
        let as_bytes = |(key, value): (&'a K, &'a V)| (key.as_ref(), value.as_ref());
        request.add_descriptor(attributes.into_iter().map(as_bytes), None, false);
        request
    }

    /// `hits` replaces the call's for the limits that read one of these keys, and with `refund`
    /// they are returned instead of charged.
    pub fn add_descriptor(
        &mut self,
        entries: impl IntoIterator<Item = (&'a [u8], &'a [u8])>,
        hits: Option<u64>,
        refund: bool,
    ) {
        let descriptor = self.descriptors.len();
        self.descriptors.push(Descriptor { hits, refund });
        let entry = |(key, value)| Entry {
            key,
            value,
            descriptor,
        };
        self.entries.extend(entries.into_iter().map(entry));
    }

    /// The descriptors in a set, which has one bit for each.
    pub(super) fn descriptors_in(&self, set: u64) -> impl Iterator<Item = &Descriptor> + Clone {
        let numbered = self.descriptors.iter().take(MAX_DESCRIPTORS).enumerate();
        let members = numbered.filter(move |(index, _)| set & (1 << index) != 0);
        members.map(|(_, descriptor)| descriptor)
    }

    /// Whether the call does nothing but return hits.
    pub(super) fn only_refunds(&self) -> bool {
        let mut descriptors = self.descriptors.iter();
        descriptors.len() > 0 && descriptors.all(|descriptor| descriptor.refund)
    }
}
