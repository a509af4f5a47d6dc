//! A program made ready to run: its functions found, its slots laid out, and the map bodies that
//! can stream their piece picked out.

use dunlin_common::program::{Block, OpKind, Program, Slot};
use dunlin_common::{Error, Result};
use dunlin_kernels::{Kernel, Reduction};

pub struct Code {
    pub kernels: Vec<&'static Kernel>,
    pub blocks: Vec<Layout>,
    /// The workflow's own slots that a loop reads.
    pub looped: Vec<Slot>,
}

pub struct Layout {
    /// The first slot that each operation fills.
    pub first_slots: Vec<Slot>,
    pub slots: usize,
    /// The slots that each operation waits for.
    pub needs: Vec<Vec<Slot>>,
    /// Whether several operations want each one's first result.
    pub is_shared: Vec<bool>,
    pub fusion: Option<Fusion>,
}

/// The order for a body that only ever reduces its piece, which then need never be in memory.
pub struct Fusion {
    /// Operations that depend on no more of the piece than its layout, which stands in for it.
    pub before: Vec<usize>,
    /// Calls that are all answered by one pass over it.
    pub reductions: Vec<(usize, Reduction)>,
    pub after: Vec<usize>,
}

const PIECE: Slot = 0;

impl Code {
    pub fn new(program: &Program) -> Result<Self> {
        let find = |name: &String| {
            Kernel::named(name).ok_or_else(|| {
                Error::not_found(format!("its processor has no function `{name}`"))
                    .remedy("`dunlin functions` says where each one is offered")
            })
        };
        let kernels: Vec<_> = program.functions.iter().map(find).collect::<Result<_>>()?;
        let blocks = program.blocks.iter().map(|block| Layout::new(program, block, &kernels)).collect();
        let loops = program.blocks[program.entry()].ops.iter().filter(|op| matches!(op.kind, OpKind::While { .. }));
        let looped = loops.flat_map(|op| op.kind.closures()).flat_map(|body| body.captures.iter().copied()).collect();
        Ok(Self { kernels, blocks, looped })
    }
}

impl Layout {
    fn new(program: &Program, block: &Block, kernels: &[&Kernel]) -> Self {
        let mut slots = block.params + block.captures;
        let mut first_slots = Vec::new();
        for op in &block.ops {
            first_slots.push(slots);
            slots += program.width(op);
        }
        let mut uses = vec![0usize; slots];
        for op in block.ops.iter().filter(|op| !matches!(op.kind, OpKind::Layout(_) | OpKind::DefaultDim(_))) {
            op.needs().into_iter().for_each(|slot| uses[slot] += 1);
        }
        let is_shared = first_slots.iter().map(|&slot| uses.get(slot) > Some(&1)).collect();
        let needs = block.ops.iter().map(|op| op.needs()).collect();
        let mut layout = Self { first_slots, slots, needs, is_shared, fusion: None };
        layout.fusion = layout.fuse(program, block, kernels);
        layout
    }

    fn fuse(&self, program: &Program, block: &Block, kernels: &[&Kernel]) -> Option<Fusion> {
        if block.params == 0 || block.results.contains(&PIECE) {
            return None;
        }
        let mut fusion = Fusion { before: Vec::new(), reductions: Vec::new(), after: Vec::new() };
        let mut from_piece = vec![false; self.slots];
        from_piece[PIECE] = true;
        for (index, op) in block.ops.iter().enumerate() {
            let needs = &self.needs[index];
            let peeks = match &op.kind {
                OpKind::Call { function, args } => {
                    kernels[*function].reads_layout && args.first() == Some(&Some(PIECE))
                }
                kind => *kind == OpKind::Layout(PIECE),
            };
            let needs = &needs[usize::from(peeks)..];
            let dependent = needs.iter().filter(|&&slot| from_piece[slot]).count();
            match &op.kind {
                _ if dependent == 0 => fusion.before.push(index),
                _ if !needs.contains(&PIECE) => fusion.after.push(index),
                OpKind::Call { function, args } if !peeks && dependent == 1 && args.first() == Some(&Some(PIECE)) => {
                    fusion.reductions.push((index, kernels[*function].reduction()?));
                }
                _ => return None,
            }
            from_piece[self.first_slots[index]..][..program.width(op)].fill(dependent > 0);
        }
        Some(fusion).filter(|fusion| !fusion.reductions.is_empty())
    }
}
