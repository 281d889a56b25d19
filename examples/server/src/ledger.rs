//! The record of orders. The stall is planted here.

use std::collections::BTreeMap;

use luge::instrument_sled;

const OLD_ORDERS: usize = 400_000;

pub struct Ledger {
    /// The item and price of the latest orders, oldest overwritten.
    orders: Vec<(usize, u32)>,
    count: usize,
    takings: BTreeMap<usize, u64>,
}

#[instrument_sled(always)]
impl Ledger {
    pub fn with_history() -> Self {
        let orders = (0..OLD_ORDERS).map(|number| (number * number % 65_521, 999)).collect();
        Self { orders, count: 0, takings: BTreeMap::new() }
    }

    /// Returns the number of the receipt.
    pub fn append(&mut self, item: usize, cents: u32) -> usize {
        self.orders[self.count % OLD_ORDERS] = (item, cents);
        self.count += 1;
        self.count
    }

    /// Adds up all of history again.
    #[instrument_sled(args(orders = self.orders.len()))]
    pub fn audit(&mut self) {
        self.takings.clear();
        for &(item, cents) in &self.orders {
            *self.takings.entry(item).or_default() += u64::from(cents);
        }
    }
}
