//! The deployment's secret, which turns callers' text into digests and signs tickets.

use std::fmt;
use std::io;
use std::path::Path;

use sha2::{Digest as _, Sha256};
use siphasher::sip128::SipHasher24;

const SHORTEST_TEXT: usize = 16;

/// What counters' names and tickets depend on. All replicas need the same one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Secret([u8; 16]);

impl Secret {
    #[doc(hidden)]
    pub fn random() -> io::Result<Self> {
        let mut bytes = [0; 16];
        getrandom::fill(&mut bytes).map_err(io::Error::other)?;
        Ok(Self(bytes))
    }

    /// Derives a secret from a file's content, whatever white space surrounds it.
    pub fn from_text(text: &[u8]) -> io::Result<Self> {
        let text = text.trim_ascii();
        if text.len() < SHORTEST_TEXT {
            let message = format!("a secret needs at least {SHORTEST_TEXT} characters");
            return Err(io::Error::other(message));
        }
        let mut bytes = [0; 16];
        bytes.copy_from_slice(&Sha256::digest(text)[..16]);
        Ok(Self(bytes))
    }

    /// Starts a digest. Digests made for different purposes are unrelated.
    pub(crate) fn digest(&self, purpose: Purpose) -> Digest {
        let mut input = Vec::with_capacity(96);
        input.push(purpose as u8);
        Digest {
            secret: *self,
            input,
        }
    }

    /// The digest of an input that was put together under another secret.
    pub(crate) fn digest_of(&self, input: &[u8]) -> u128 {
        SipHasher24::new_with_key(&self.0).hash(input).as_u128()
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

/// The secret that a replica brings to a store, which may already have one.
#[derive(Clone, Copy)]
pub(crate) enum SecretOffer {
    /// The operator gave it. The store keeps only its fingerprint, which must match.
    Given(Secret),
    /// The replica made it up. The store keeps the first such secret, and hands it to the others.
    Made(Secret),
}

impl SecretOffer {
    pub fn new(given: Option<Secret>) -> io::Result<Self> {
        match given {
            Some(secret) => Ok(Self::Given(secret)),
            None => Secret::random().map(Self::Made),
        }
    }

    pub fn secret(self) -> Secret {
        match self {
            Self::Given(secret) | Self::Made(secret) => secret,
        }
    }

    /// What a store keeps of it.
    pub fn to_stored(self) -> String {
        match self {
            Self::Given(secret) => {
                let fingerprint = secret.digest(Purpose::Fingerprint).finish();
                format!("given:{fingerprint:032x}")
            }
            Self::Made(secret) => format!("made:{}", hex::encode(secret.0)),
        }
    }

    /// The secret to use with a store that keeps `stored`. None if the two cannot agree.
    pub fn agree(self, stored: &str) -> Option<Secret> {
        match self {
            Self::Given(secret) => (stored == self.to_stored()).then_some(secret),
            Self::Made(_) => {
                let digits = stored.strip_prefix("made:")?;
                hex::FromHex::from_hex(digits).ok().map(Secret)
            }
        }
    }
}

/// Reads a password or a token, whatever white space surrounds it.
pub fn read_word(path: &Path) -> io::Result<String> {
    let text = std::fs::read_to_string(path)
        .map_err(|error| io::Error::other(format!("{}: {error}", path.display())))?;
    match text.trim_start_matches('\u{feff}').trim() {
        "" => Err(io::Error::other(format!("{} is empty", path.display()))),
        word => Ok(word.to_owned()),
    }
}

/// What a digest is for. These numbers are part of the stored format.
#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    Counter = 1,
    Ticket = 2,
    Ledger = 3,
    Lease = 4,
    Fingerprint = 5,
    #[cfg(feature = "server")]
    Descriptor = 6,
    Caller = 7,
    Refused = 8,
}

/// The parts of a keyed digest, as they are put together.
pub(crate) struct Digest {
    secret: Secret,
    pub input: Vec<u8>,
}

impl Digest {
    /// Adds text behind its length, so that no two lists of parts read the same.
    pub fn add(&mut self, text: &[u8]) -> &mut Self {
        self.input
            .extend_from_slice(&(text.len() as u32).to_le_bytes());
        self.input.extend_from_slice(text);
        self
    }

    pub fn text(mut self, text: &[u8]) -> Self {
        self.add(text);
        self
    }

    pub fn number(mut self, number: u64) -> Self {
        self.input.extend_from_slice(&number.to_le_bytes());
        self
    }

    pub fn finish(&self) -> u128 {
        self.secret.digest_of(&self.input)
    }
}
