//! A set of NUMA nodes, by their positions in the machine.

use std::ops::{BitAnd, BitOr, Sub};

/// The most significant word comes first, so that masks sort as the kubelet's numbers do.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mask([u64; 4]);

impl Mask {
    pub const CAPACITY: usize = 256;

    pub fn with(mut self, at: usize) -> Self {
        self.0[3 - at / 64] |= 1 << (at % 64);
        self
    }

    pub fn has(self, at: usize) -> bool {
        self.0[3 - at / 64] >> (at % 64) & 1 == 1
    }

    pub fn width(self) -> usize {
        self.0.iter().map(|word| word.count_ones() as usize).sum()
    }

    pub fn is_empty(self) -> bool {
        self == Self::default()
    }

    /// Ascending.
    pub fn iter(self) -> impl Iterator<Item = usize> {
        self.0.into_iter().rev().enumerate().flat_map(|(word, bits)| {
            let rests = std::iter::successors(Some(bits), |bits| Some(bits & bits.wrapping_sub(1)));
            rests
                .take_while(|&bits| bits != 0)
                .map(move |bits| word * 64 + bits.trailing_zeros() as usize)
        })
    }

    /// On a small machine, a mask is a place in a table.
    pub fn index(self) -> usize {
        self.0[3] as usize
    }

    pub fn of_index(index: usize) -> Self {
        Self([0, 0, 0, index as u64])
    }

    fn zip(self, other: Self, combine: impl Fn(u64, u64) -> u64) -> Self {
        Self(std::array::from_fn(|word| combine(self.0[word], other.0[word])))
    }
}

impl FromIterator<usize> for Mask {
    fn from_iter<I: IntoIterator<Item = usize>>(positions: I) -> Self {
        positions.into_iter().fold(Self::default(), Self::with)
    }
}

impl BitAnd for Mask {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        self.zip(other, |a, b| a & b)
    }
}

impl BitOr for Mask {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        self.zip(other, |a, b| a | b)
    }
}

impl Sub for Mask {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.zip(other, |a, b| a & !b)
    }
}
