//! The variables of one workflow, in a layer for each open block.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use crate::builder::Id;
use crate::syntax::Span;
use crate::types::Ty;

/// A value that the program will compute.
#[derive(Clone)]
pub struct Val {
    pub id: Id,
    pub ty: Ty,
    /// The values that a record was made of, where its construction is in view.
    pub fields: Option<Rc<BTreeMap<Arc<str>, Val>>>,
}

impl Val {
    /// Stands in after a mistake. No program is made then, so its id means nothing.
    pub const ERROR: Self = Self { id: Id::MAX, ty: Ty::Error, fields: None };

    pub fn new(id: Id, ty: Ty) -> Self {
        Self { id, ty, fields: None }
    }
}

#[derive(Clone)]
pub enum Binding {
    /// With the place of its assignment.
    Value(Val, Span),
    /// Assigned by one branch of the `if` at this place, and not by the other.
    OneBranch(Span),
    /// First assigned in the loop at this place.
    InLoop(Span),
}

pub type Variables = BTreeMap<Arc<str>, Binding>;

/// What stands between a block and the variables outside it.
#[derive(Clone, Copy, PartialEq)]
pub enum Wall {
    /// It may read and assign them.
    None,
    /// The branch of an `if` inside an expression may only read them.
    Branch,
    /// The body of a map, tree or fold may only read them, and only those in one part.
    Body,
}

#[derive(Default)]
pub struct Scope {
    layers: Vec<(Wall, Variables)>,
}

impl Scope {
    pub fn push(&mut self, wall: Wall) {
        self.layers.push((wall, Variables::new()));
    }

    /// Gives what the innermost block assigned.
    pub fn pop(&mut self) -> Variables {
        self.layers.pop().expect("a layer is open").1
    }

    pub fn set(&mut self, name: &Arc<str>, binding: Binding) {
        self.layers.last_mut().expect("a layer is open").1.insert(name.clone(), binding);
    }

    /// A variable, with the highest wall between it and here.
    pub fn get(&self, name: &str) -> Option<(&Binding, Wall)> {
        let mut crossed = Wall::None;
        for (wall, variables) in self.layers.iter().rev() {
            if let Some(binding) = variables.get(name) {
                return Some((binding, crossed));
            }
            if *wall == Wall::Body || crossed == Wall::None {
                crossed = *wall;
            }
        }
        None
    }

    pub fn names(&self) -> Vec<Arc<str>> {
        let names: BTreeSet<&Arc<str>> = self.layers.iter().flat_map(|(_, variables)| variables.keys()).collect();
        names.into_iter().cloned().collect()
    }
}
