//! Numbers filed under prefixes, and found with one look-up for each length of prefix.

use foldhash::HashMap;

#[derive(Debug, Default)]
pub struct Prefixes {
    filed: HashMap<Vec<u8>, Vec<usize>>,
    lengths: Vec<usize>,
}

impl Prefixes {
    pub fn under(&mut self, prefix: &[u8]) -> &mut Vec<usize> {
        if !self.lengths.contains(&prefix.len()) {
            self.lengths.push(prefix.len());
        }
        self.filed.entry(prefix.into()).or_default()
    }

    /// All that is filed under a prefix of the text.
    pub fn of(&self, text: &[u8]) -> impl Iterator<Item = usize> {
        self.lengths
            .iter()
            .filter_map(|length| self.filed.get(text.get(..*length)?))
            .flatten()
            .copied()
    }
}
