//! The pool's free blocks, by NUMA node. A thread gets those of its own node, unless that would
//! take more memory than the budget while another node's lie free.

use std::cell::Cell;
use std::io;

use crate::block::{Block, Node, Quarry};

thread_local! {
    static NODE: Cell<Node> = const { Cell::new(None) };
}

/// Where the blocks that this thread takes from now on should lie. `None` is anywhere.
pub fn prefer_node(node: Node) {
    NODE.set(node);
}

#[derive(Default)]
pub(crate) struct Shelf {
    bins: Vec<Bin>,
    /// Beyond the capacity, and no longer resident.
    discarded: Vec<Block>,
}

struct Bin {
    free: Vec<Block>,
    quarry: Quarry,
}

impl Shelf {
    pub fn free_blocks(&self) -> usize {
        self.bins.iter().map(|bin| bin.free.len()).sum()
    }

    pub fn quarries(&mut self) -> impl Iterator<Item = &mut Quarry> {
        self.bins.iter_mut().map(|bin| &mut bin.quarry)
    }

    /// Gives `count` blocks, unless `cut` fails. Up to `unused_blocks` may be resident
    /// without being in use.
    #[inline]
    pub fn take(
        &mut self,
        count: usize,
        unused_blocks: usize,
        mut cut: impl FnMut(&mut Quarry) -> io::Result<Block>,
    ) -> io::Result<impl Iterator<Item = Block>> {
        let own = self.bin_of(NODE.get());
        while self.bins[own].free.len() < count {
            let may_grow = self.free_blocks() < unused_blocks;
            let mut others = self.bins.iter_mut().enumerate().filter(|(bin, _)| *bin != own);
            let foreign = if may_grow { None } else { others.find_map(|(_, bin)| bin.free.pop()) };
            let block = foreign.or_else(|| self.discarded.pop());
            let block = block.map_or_else(|| cut(&mut self.bins[own].quarry), Ok)?;
            self.bins[own].free.push(block);
        }
        let free = &mut self.bins[own].free;
        Ok(free.drain(free.len() - count..))
    }

    #[inline]
    pub fn put(&mut self, block: Block) {
        let bin = self.bin_of(block.node());
        self.bins[bin].free.push(block);
    }

    /// Gives a free block's pages back to the kernel.
    pub fn discard_one(&mut self) {
        if let Some(mut block) = self.bins.iter_mut().find_map(|bin| bin.free.pop()) {
            block.discard();
            self.discarded.push(block);
        }
    }

    #[inline]
    fn bin_of(&mut self, node: Node) -> usize {
        self.bins.iter().position(|bin| bin.quarry.node() == node).unwrap_or_else(|| {
            self.bins.push(Bin { free: Vec::new(), quarry: Quarry::new(node) });
            self.bins.len() - 1
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_gets_its_own_nodes_blocks_until_the_budget_is_resident() {
        let mut shelf = Shelf::default();
        let mut take_and_return = |node, count| {
            prefer_node(Some(node));
            let cut = |quarry: &mut Quarry| quarry.cut(4096, 4 * 4096);
            let blocks = Vec::from_iter(shelf.take(count, 4, cut).unwrap());
            let nodes = Vec::from_iter(blocks.iter().flat_map(Block::node));
            blocks.into_iter().for_each(|block| shelf.put(block));
            (nodes, shelf.free_blocks())
        };
        assert_eq!(take_and_return(0, 2), (vec![0, 0], 2));
        assert_eq!(take_and_return(1, 3), (vec![1, 1, 0], 4));
        assert_eq!(take_and_return(0, 2), (vec![0, 0], 4));
    }
}
