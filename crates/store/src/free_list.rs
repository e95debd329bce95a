//! The pool's free blocks, by NUMA node. A thread gets those of its own node, unless that would
//! take more memory than the budget while another node's lie free.

use std::cell::Cell;
use std::io;

use crate::block::{Arena, Block, Node};

thread_local! {
    static NODE: Cell<Node> = const { Cell::new(None) };
}

/// Where the blocks that this thread takes from now on should lie. `None` is anywhere.
pub fn prefer_node(node: Node) {
    NODE.set(node);
}

#[derive(Default)]
pub(crate) struct FreeList {
    by_node: Vec<NodeBlocks>,
    /// Beyond the capacity, and no longer resident.
    discarded: Vec<Block>,
}

/// One NUMA node's free blocks, and the source of its new ones.
struct NodeBlocks {
    free: Vec<Block>,
    arena: Arena,
}

impl FreeList {
    pub fn free_blocks(&self) -> usize {
        self.by_node.iter().map(|local| local.free.len()).sum()
    }

    pub fn arenas(&mut self) -> impl Iterator<Item = &mut Arena> {
        self.by_node.iter_mut().map(|local| &mut local.arena)
    }

    /// Returns `count` blocks, unless `allocate` fails. Up to `unused_blocks` may be resident
    /// without being in use.
    #[inline]
    pub fn take(
        &mut self,
        count: usize,
        unused_blocks: usize,
        mut allocate: impl FnMut(&mut Arena) -> io::Result<Block>,
    ) -> io::Result<impl Iterator<Item = Block>> {
        let own = self.index_of(NODE.get());
        while self.by_node[own].free.len() < count {
            let may_grow = self.free_blocks() < unused_blocks;
            let mut others = self.by_node.iter_mut().enumerate().filter(|(index, _)| *index != own);
            let foreign =
                if may_grow { None } else { others.find_map(|(_, local)| local.free.pop()) };
            let block = foreign.or_else(|| self.discarded.pop());
            let block = block.map_or_else(|| allocate(&mut self.by_node[own].arena), Ok)?;
            self.by_node[own].free.push(block);
        }
        let free = &mut self.by_node[own].free;
        Ok(free.drain(free.len() - count..))
    }

    #[inline]
    pub fn put(&mut self, block: Block) {
        let index = self.index_of(block.node());
        self.by_node[index].free.push(block);
    }

    /// Gives a free block's pages back to the kernel.
    pub fn discard_one(&mut self) {
        if let Some(mut block) = self.by_node.iter_mut().find_map(|local| local.free.pop()) {
            block.discard();
            self.discarded.push(block);
        }
    }

    #[inline]
    fn index_of(&mut self, node: Node) -> usize {
        self.by_node.iter().position(|local| local.arena.node() == node).unwrap_or_else(|| {
            self.by_node.push(NodeBlocks { free: Vec::new(), arena: Arena::new(node) });
            self.by_node.len() - 1
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_gets_its_own_nodes_blocks_until_the_budget_is_resident() {
        let mut free_list = FreeList::default();
        let mut take_and_return = |node, count| {
            prefer_node(Some(node));
            let allocate = |arena: &mut Arena| arena.allocate(4096, 4 * 4096);
            let blocks = Vec::from_iter(free_list.take(count, 4, allocate).unwrap());
            let nodes = Vec::from_iter(blocks.iter().flat_map(Block::node));
            blocks.into_iter().for_each(|block| free_list.put(block));
            (nodes, free_list.free_blocks())
        };
        assert_eq!(take_and_return(0, 2), (vec![0, 0], 2));
        assert_eq!(take_and_return(1, 3), (vec![1, 1, 0], 4));
        assert_eq!(take_and_return(0, 2), (vec![0, 0], 4));
    }
}
