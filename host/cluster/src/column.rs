//! A vector that is cheap to copy and then to change.

use std::sync::Arc;

/// Entries in a chunk. A write after a snapshot copies one chunk and the list of chunks, and at
/// 65,000 nodes this makes the two about the same size.
pub(crate) const CHUNK: usize = 256;

/// A copy-on-write vector, in which every entry that was never set has the default value.
#[derive(Debug, Default, Clone)]
pub(crate) struct Column<T> {
    chunks: Arc<Vec<Arc<[T; CHUNK]>>>,
}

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
    pub fn value(&self, index: u32) -> i64 {
        self.get(index).copied().unwrap_or_default()
    }

    /// Copies nothing when the value is already there.
    pub fn set(&mut self, index: u32, value: i64) {
        if self.value(index) != value {
            *self.get_mut(index) = value;
        }
    }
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
    }
}
