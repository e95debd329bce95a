//! Buffers go back here between uses, so that an idle connection holds none and a busy one does
//! not allocate. The latest to come back is the first to go out, since it is still in the cache.

pub(crate) trait Reusable: Default {
    fn clear(&mut self);
    /// What it keeps allocated when it is clear.
    fn heap_bytes(&self) -> usize;
}

pub(crate) struct Spares<T> {
    stack: Vec<Box<T>>,
    bytes: usize,
    max_bytes: usize,
    /// So many at the bottom of the stack have not been taken since the last trim.
    unused: usize,
}

impl<T: Reusable> Spares<T> {
    pub fn new(max_bytes: usize) -> Self {
        Self { stack: Vec::new(), bytes: 0, max_bytes, unused: 0 }
    }

    #[inline]
    pub fn take(&mut self) -> Box<T> {
        let spare = self.stack.pop().inspect(|spare| self.bytes -= Self::weight(spare));
        self.unused = self.unused.min(self.stack.len());
        spare.unwrap_or_default()
    }

    /// Frees those that have not been needed since the last call. Gives their bytes.
    pub fn trim(&mut self) -> usize {
        let freed_bytes = self.stack.drain(..self.unused).map(|spare| Self::weight(&spare)).sum();
        (self.bytes, self.unused) = (self.bytes - freed_bytes, self.stack.len());
        freed_bytes
    }

    #[inline]
    pub fn put(&mut self, mut spare: Box<T>) {
        let weight = Self::weight(&spare);
        if weight <= self.max_bytes / 4 && self.bytes + weight <= self.max_bytes {
            spare.clear();
            self.bytes += weight;
            self.stack.push(spare);
        }
    }

    #[inline]
    fn weight(spare: &T) -> usize {
        size_of::<T>() + spare.heap_bytes()
    }
}
