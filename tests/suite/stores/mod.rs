//! The stores, below any policy.

mod bounds;
mod equality;
mod model;

use weir::store::{Counter, Key, Meter};

fn key(number: usize) -> Key {
    // The lowest bits of a key are its shard.
    Key::new((number as u128) << 8, number)
}

fn counter(number: usize, meter: Meter) -> Counter {
    let key = key(number);
    Counter { key, meter }
}
