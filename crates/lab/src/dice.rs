//! Choices that follow from a seed, so that a failure can be played again.

use std::ops::Range;

/// This is SplitMix64, whose numbers are the same on every machine and in every release.
pub struct Dice(pub u64);

impl Dice {
    pub fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ (mixed >> 31)) % bound as u64) as usize
    }

    pub fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())]
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == 0
    }
}

/// Returns the seeds that `KUBEADM_ETCD_SEEDS=FIRST..END` names, or else the usual ones.
pub fn seeds(usual: Range<u64>) -> Range<u64> {
    std::env::var("KUBEADM_ETCD_SEEDS").map_or(usual, |text| {
        let (first, end) = text.split_once("..").expect("FIRST..END");
        first.parse().unwrap()..end.parse().unwrap()
    })
}
