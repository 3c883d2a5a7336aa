//! The names of keys in Redis, and the slots that a cluster puts them in.

use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use crc::{CRC_16_XMODEM, Crc};

use crate::store::format::FORMAT_VERSION;
use crate::store::key::{Key, SHARDS};

const CLUSTER_SLOTS: usize = 16_384;

/// The index in [`TAGS`] of the records that are not counters: the secret, settings and so on.
pub const META: usize = SHARDS;

/// A cluster hashes only the part of a key within braces, so keys with one tag share a slot.
pub struct HashTag {
    text: String,
    pub slot: usize,
}

impl HashTag {
    fn new(text: String) -> Self {
        let checksum = Crc::<u16>::new(&CRC_16_XMODEM).checksum(text.as_bytes());
        let slot = usize::from(checksum) % CLUSTER_SLOTS;
        Self { text, slot }
    }

    /// The first number whose slot is near the middle of the shard's equal part of all slots. So
    /// nodes that have equal ranges get equal work.
    fn for_shard(shard: usize) -> Option<Self> {
        let width = CLUSTER_SLOTS / SHARDS;
        let middle = shard * width + width / 2;
        (0_u32..)
            .map(|number| Self::new(format!("{number:x}")))
            .find(|tag| tag.slot.abs_diff(middle) < width / 4)
    }
}

/// The tag of each shard, and then that of [`META`].
pub static TAGS: LazyLock<Vec<HashTag>> = LazyLock::new(|| {
    let shards = (0..SHARDS).filter_map(HashTag::for_shard);
    shards.chain([HashTag::new("meta".into())]).collect()
});

/// What the keys of each of [`TAGS`] start with.
pub struct Names(Vec<String>);

impl Names {
    pub fn new(prefix: &str) -> Self {
        let start = |tag: &HashTag| format!("{prefix}:{FORMAT_VERSION}:{{{}}}", tag.text);
        Self(TAGS.iter().map(start).collect())
    }

    /// Replaces `name` by the key's, so that a batch can use one buffer for all of its keys.
    pub fn write(&self, key: Key, name: &mut String) {
        name.clone_from(&self.0[key.shard()]);
        URL_SAFE_NO_PAD.encode_string(key.bytes(), name);
    }

    pub fn meta(&self, name: &str) -> String {
        [&self.0[META], name].concat()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_slot_ranges_hold_equally_many_shards() {
        for quarter in 0..4 {
            let is_inside = |tag: &&HashTag| tag.slot / (CLUSTER_SLOTS / 4) == quarter;
            assert_eq!(TAGS[..SHARDS].iter().filter(is_inside).count(), SHARDS / 4);
        }
    }
}
