//! A vector that is cheap to copy and then to change.

use std::ops::RangeInclusive;
use std::sync::Arc;

/// Entries in a chunk. A write after a snapshot copies one chunk and the list of chunks, and at
/// 65,000 nodes this makes the two about the same size.
const CHUNK: usize = 256;

/// A copy-on-write vector, in which every entry that was never set has the default value.
#[derive(Debug, Default, Clone)]
pub(crate) struct Column<T> {
    chunks: Arc<Vec<Arc<[T; CHUNK]>>>,
}

/// A number for each node's row, which no other version of that row has in any snapshot.
#[derive(Debug, Default, Clone)]
pub struct Generations(pub(crate) Column<i64>);

impl<T: Default + Clone> Column<T> {
    pub fn get(&self, index: u32) -> Option<&T> {
        Some(&self.chunks.get(index as usize / CHUNK)?[index as usize % CHUNK])
    }

    pub fn get_mut(&mut self, index: u32) -> &mut T {
        let (chunks, chunk) = (Arc::make_mut(&mut self.chunks), index as usize / CHUNK);
        if chunks.len() <= chunk {
            chunks.resize(chunk + 1, Arc::new(std::array::from_fn(|_| T::default())));
        }
        &mut Arc::make_mut(&mut chunks[chunk])[index as usize % CHUNK]
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.chunks.iter().flat_map(|chunk| chunk.iter())
    }
}

impl Column<i64> {
    /// The indexes whose value is not the one that `earlier` has.
    pub fn changed_since(&self, earlier: &Self) -> Vec<u32> {
        let mut changed = Vec::new();
        for (number, chunk) in self.chunks.iter().enumerate() {
            let old = earlier.chunks.get(number).map_or(&[0; CHUNK], |it| it);
            if !std::ptr::eq(old, &**chunk) {
                let differing = (0..CHUNK).filter(|&at| chunk[at] != old[at]);
                changed.extend(differing.map(|at| (number * CHUNK + at) as u32));
            }
        }
        changed
    }

    /// Keeps the indexes whose value is in a range. It does not branch on the values, because in a
    /// half-full cluster no processor could predict them.
    pub fn retain_within(&self, range: &RangeInclusive<i64>, indexes: &mut Vec<u32>) {
        let is_within = |value: i64| (value >= *range.start()) & (value <= *range.end());
        let chunks = self.chunks.as_slice();
        let Some(first) = indexes.iter().position(|&it| !is_within(value_in(chunks, it))) else {
            return;
        };
        // Read first, since each read would wait for the write before it.
        let (values, mut kept) = (self.gather(&indexes[first..]), first);
        for (at, value) in (first..).zip(values) {
            indexes[kept] = indexes[at];
            kept += usize::from(is_within(value));
        }
        indexes.truncate(kept);
    }

    pub fn gather(&self, indexes: &[u32]) -> Vec<i64> {
        let chunks = self.chunks.as_slice();
        indexes.iter().map(|&index| value_in(chunks, index)).collect()
    }

    pub fn value(&self, index: u32) -> i64 {
        value_in(&self.chunks, index)
    }

    /// Copies nothing when the value is already there.
    pub fn set(&mut self, index: u32, value: i64) {
        if self.value(index) != value {
            *self.get_mut(index) = value;
        }
    }
}

fn value_in(chunks: &[Arc<[i64; CHUNK]>], index: u32) -> i64 {
    chunks.get(index as usize / CHUNK).map_or(0, |chunk| chunk[index as usize % CHUNK])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_leaves_earlier_copies_alone_and_shares_the_other_chunks() {
        let mut column = Column::default();
        column.set(1000, 1);
        let earlier = column.clone();
        column.set(1000, 2);

        assert_eq!([earlier.value(1000), column.value(1000), column.value(9999)], [1, 2, 0]);
        assert!(Arc::ptr_eq(&earlier.chunks[0], &column.chunks[0]));
        column.set(2000, 3);
        assert_eq!(column.changed_since(&earlier), [1000, 2000]);
    }
}
