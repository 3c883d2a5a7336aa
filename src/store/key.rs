//! The names under which records are stored.

use serde::{Deserialize, Serialize};

/// Keys fall into this many sets, each of which a cluster keeps on one node. Every set in a batch
/// costs a script call, so there are no more than it takes to fill a large cluster evenly.
pub const SHARDS: usize = 64;

/// The name of a record: six bits for its shard, and 90 bits of a keyed digest, which show nothing
/// of the caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Key([u8; 12]);

impl Key {
    pub fn new(digest: u128, shard: usize) -> Self {
        let [bytes @ .., _, _, _, _] = digest.to_le_bytes();
        Self(bytes).on_shard(shard)
    }

    pub fn shard(self) -> usize {
        usize::from(self.0[0]) % SHARDS
    }

    pub(super) fn bytes(self) -> [u8; 12] {
        self.0
    }

    /// The same digest on another shard.
    pub(super) fn on_shard(mut self, shard: usize) -> Self {
        let digest_bits = usize::from(self.0[0]) / SHARDS * SHARDS;
        self.0[0] = (digest_bits + shard % SHARDS) as u8;
        self
    }

    /// A related key on the same shard, one for each `tag` above 0. It costs no second digest.
    pub(super) fn tagged(mut self, tag: u8) -> Self {
        self.0[11] ^= tag;
        self
    }

    /// As [`Self::tagged`], for a `number` above 0. It changes other bytes, so the two never meet.
    pub(super) fn numbered(mut self, number: u64) -> Self {
        for (byte, mask) in self.0[3..].iter_mut().zip(number.to_le_bytes()) {
            *byte ^= mask;
        }
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn related_keys_differ_and_stay_on_their_shard() {
        let key = Key::new(0x1234_5678_9abc_def0_1234_5678, 17);
        let related = [key, key.tagged(1), key.numbered(1), key.numbered(u64::MAX)];
        for (index, key) in related.iter().enumerate() {
            assert_eq!(key.shard(), 17);
            assert!(!related[..index].contains(key));
        }
    }
}
