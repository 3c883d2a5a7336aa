//! The names of keys, and the slots that a cluster puts them in.

use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use crate::store::{FORMAT_VERSION, Key, SHARDS};

const SLOTS: usize = 16_384;

/// The place of the records that are no meters, after those of the shards.
pub const META: usize = SHARDS;

/// The hash tag and the slot of each shard, and then of [`META`]. A shard's tag is the first number
/// whose slot is near the middle of the shard's part of the slots, so nodes that have equal ranges
/// get equal work.
pub static TAGS: LazyLock<Vec<(String, u16)>> = LazyLock::new(|| {
    let checksum = crc::Crc::<u16>::new(&crc::CRC_16_XMODEM);
    let slotted = |tag: String| (checksum.checksum(tag.as_bytes()) % SLOTS as u16, tag);
    let width = SLOTS / SHARDS;
    let shards = (0..SHARDS).filter_map(|shard| {
        let mut candidates = (0_u32..).map(|number| slotted(format!("{number:x}")));
        candidates
            .find(|(slot, _)| usize::from(*slot).abs_diff(shard * width + width / 2) < width / 4)
    });
    shards
        .chain([slotted("meta".into())])
        .map(|(slot, tag)| (tag, slot))
        .collect()
});

/// What the keys of each of [`TAGS`] start with.
pub struct Names(Vec<String>);

impl Names {
    pub fn new(prefix: &str) -> Self {
        Self(
            TAGS.iter()
                .map(|(tag, _)| format!("{prefix}:{FORMAT_VERSION}:{{{tag}}}"))
                .collect(),
        )
    }

    pub fn write(&self, key: Key, name: &mut String) {
        name.clone_from(&self.0[key.shard()]);
        URL_SAFE_NO_PAD.encode_string(key.0, name);
    }

    pub fn meta(&self, name: &str) -> String {
        [&self.0[META], name].concat()
    }
}
