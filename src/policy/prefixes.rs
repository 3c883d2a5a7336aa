//! An index from prefixes to numbers. Finding those of a text takes one look-up for each length
//! that a prefix has, however many prefixes there are.

use foldhash::HashMap;

#[derive(Debug, Default)]
pub struct Prefixes {
    numbers: HashMap<Vec<u8>, Vec<usize>>,
    lengths: Vec<usize>,
}

impl Prefixes {
    /// The numbers under exactly this prefix, for adding to.
    pub fn under(&mut self, prefix: &[u8]) -> &mut Vec<usize> {
        if !self.lengths.contains(&prefix.len()) {
            self.lengths.push(prefix.len());
        }
        self.numbers.entry(prefix.into()).or_default()
    }

    /// The numbers under every prefix that the text has.
    pub fn of(&self, text: &[u8]) -> impl Iterator<Item = usize> {
        let prefixes = self.lengths.iter().filter_map(|length| text.get(..*length));
        let lists = prefixes.filter_map(|prefix| self.numbers.get(prefix));
        lists.flatten().copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_finds_each_of_its_prefixes() {
        let mut prefixes = Prefixes::default();
        for (number, prefix) in ["", "ab", "ac", "abc", "abcd"].into_iter().enumerate() {
            prefixes.under(prefix.as_bytes()).push(number);
        }
        assert_eq!(prefixes.of(b"abc").collect::<Vec<_>>(), [0, 1, 3]);
    }
}
