//! Bounds what one file may hold.
//!
//! A few kilobytes of aliases can stand for gigabytes. The tree itself shares what an alias names,
//! but whatever is compiled from it does not, so each alias is charged as if it were written out.

/// The most text in a file, and the most that its scalars may come to with aliases written out.
pub(super) const MAX_BYTES: usize = 64 << 20;

/// How deep lists and maps may nest. Whatever walks the tree uses the stack for each level.
pub(super) const MAX_DEPTH: usize = 128;

/// Room for a million tenants, or for 400,000 of envoyproxy/ratelimit's rules.
const MAX_NODES: usize = 5_000_000;

/// The nodes that the aliases of even the smallest file may stand for.
const BASE_ALIASED_NODES: usize = 500_000;

/// A long file gets more, so that each of its tenants can name a small anchor.
const ALIASED_PER_WRITTEN_NODE: usize = 4;

/// The size of a node and all that is in it, with aliases written out.
#[derive(Clone, Copy)]
pub(super) struct Size {
    nodes: usize,
    bytes: usize,
    /// The levels of lists and maps. A scalar has none.
    pub depth: usize,
}

impl Size {
    pub const EMPTY_COLLECTION: Self = Self {
        nodes: 1,
        bytes: 0,
        depth: 1,
    };

    pub fn of_scalar(text: &str) -> Self {
        Self {
            nodes: 1,
            bytes: text.len(),
            depth: 0,
        }
    }

    pub fn add_child(&mut self, child: Self) {
        self.nodes += child.nodes;
        self.bytes += child.bytes;
        self.depth = self.depth.max(child.depth + 1);
    }
}

/// What a file has used so far. All its documents draw on it, and so do the texts inside them.
#[derive(Default)]
pub struct Budget {
    written_nodes: usize,
    aliased_nodes: usize,
    bytes: usize,
}

impl Budget {
    pub(super) fn charge(&mut self, size: Size) -> Result<(), String> {
        self.written_nodes += size.nodes;
        self.bytes += size.bytes;
        self.check_totals()
    }

    pub(super) fn charge_alias(&mut self, size: Size) -> Result<(), String> {
        self.written_nodes += 1;
        self.aliased_nodes += size.nodes - 1;
        self.bytes += size.bytes;
        let allowed = BASE_ALIASED_NODES + ALIASED_PER_WRITTEN_NODE * self.written_nodes;
        if self.aliased_nodes > allowed {
            return Err(format!(
                "the aliases stand for more than {allowed} keys and values, which is the most for \
                 a file of this size"
            ));
        }
        self.check_totals()
    }

    fn check_totals(&self) -> Result<(), String> {
        if self.written_nodes + self.aliased_nodes > MAX_NODES {
            return Err(format!(
                "the file has more than {MAX_NODES} keys and values"
            ));
        }
        if self.bytes > MAX_BYTES {
            return Err(format!(
                "with its aliases written out, the file is larger than {} MiB",
                MAX_BYTES >> 20
            ));
        }
        Ok(())
    }
}
