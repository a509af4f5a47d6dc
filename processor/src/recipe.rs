//! A distributed value is a recipe: a source, and the bodies and captured values applied to it.
//! Nothing is computed until someone wants a piece, which is what fuses a map into its consumer.

use std::collections::BTreeSet;
use std::sync::Arc;

use dunlin_common::cut::{Across, Cut, Grouping, Portion, Rework, Reworked};
use dunlin_common::packed::Packed;
use dunlin_common::recipe::{self as wire, Stage, Step, Steps};
use dunlin_common::{Error, Result, Value};

use crate::interpret::Body;
use crate::run::Run;

/// The lead replaces a heavier recipe by its values, as when a loop keeps mapping its own result.
/// That bounds requests, recursion and repeated work.
pub const WEIGHT_MAX: usize = 64;

pub struct Recipe {
    pub stage: Stage,
    pub cut: Arc<Cut>,
    pub method: Method,
    /// The steps that making one piece takes.
    pub weight: usize,
    /// Every piece can be made from what lies at its holder, with nothing shared between pieces.
    pub self_contained: bool,
    /// Making a piece may bring data of that piece's size into memory beforehand.
    pub gathers_operands: bool,
    /// Some of its steps are values that have taken the place of their recipes.
    pub has_held: bool,
}

pub enum Method {
    Source(usize),
    /// Without a pairing, all the inputs have the recipe's own cut.
    Map {
        inputs: Vec<Arc<Recipe>>,
        pairing: Option<Grouping>,
        body: Body,
    },
    Tree(Tree),
    Rework {
        input: Arc<Recipe>,
        reworked: Reworked,
    },
    /// Each holder has its pieces.
    Held,
}

pub struct Tree {
    pub input: Arc<Recipe>,
    pub across: Option<Across>,
    pub grouping: Grouping,
    pub body: Body,
}

impl Tree {
    /// What a member brings to one of the tree's pieces.
    pub fn portion(&self, piece: usize, member: usize) -> Portion {
        self.grouping.portion(piece, (0, &self.input.cut), member)
    }
}

impl Recipe {
    pub fn source(run: &Run, stage: Stage, index: usize) -> Arc<Self> {
        Self::leaf(stage, run.sources[index].cut.clone(), Method::Source(index))
    }

    pub fn held(stage: Stage, cut: Arc<Cut>) -> Arc<Self> {
        Self::leaf(stage, cut, Method::Held)
    }

    fn leaf(stage: Stage, cut: Arc<Cut>, method: Method) -> Arc<Self> {
        let has_held = matches!(method, Method::Held);
        Arc::new(Self { stage, cut, method, weight: 1, self_contained: true, gathers_operands: false, has_held })
    }

    pub fn map(stage: Stage, inputs: Vec<Arc<Self>>, body: Body) -> Result<Arc<Self>> {
        let cuts: Vec<&Cut> = inputs.iter().map(|input| &*input.cut).collect();
        let alike = inputs.iter().all(|input| Arc::ptr_eq(&input.cut, &inputs[0].cut) || input.cut == inputs[0].cut);
        let pairing = if alike { None } else { Some(Cut::pair(&cuts)?) };
        Ok(Arc::new(Self {
            stage,
            cut: pairing.as_ref().map_or(&inputs[0].cut, |pairing| &pairing.cut).clone(),
            weight: 1 + inputs.iter().map(|input| input.weight).sum::<usize>(),
            self_contained: alike && inputs.iter().all(|input| input.self_contained),
            gathers_operands: !alike || inputs.iter().any(|input| input.gathers_operands),
            has_held: inputs.iter().any(|input| input.has_held),
            method: Method::Map { inputs, pairing, body },
        }))
    }

    pub fn tree(stage: Stage, input: Arc<Self>, across: Option<Across>, body: Body) -> Result<Arc<Self>> {
        let grouping = input.cut.across(across.as_ref())?;
        let combines = grouping.members.iter().any(|members| members.len() > 1);
        Ok(Arc::new(Self {
            stage,
            cut: grouping.cut.clone(),
            weight: 1 + input.weight,
            self_contained: input.self_contained && !combines,
            gathers_operands: input.gathers_operands,
            has_held: input.has_held,
            method: Method::Tree(Tree { input, across, grouping, body }),
        }))
    }

    pub fn rework(stage: Stage, input: Arc<Self>, rework: Rework) -> Result<Arc<Self>> {
        let is_piecewise = !matches!(rework, Rework::Neighbours { .. });
        let reworked = input.cut.rework(rework)?;
        Ok(Arc::new(Self {
            stage,
            cut: reworked.cut.clone(),
            weight: 1 + input.weight,
            self_contained: is_piecewise && input.self_contained,
            gathers_operands: input.gathers_operands || !input.self_contained,
            has_held: input.has_held,
            method: Method::Rework { input, reworked },
        }))
    }

    pub fn of(value: &Value) -> Result<Arc<Self>> {
        let recipe = match value {
            Value::Distributed(handle) => handle.clone().downcast().ok(),
            _ => None,
        };
        recipe.ok_or_else(|| value.unexpected("a distributed value"))
    }

    /// Gives an error the place of the construct that made this value, unless it has one.
    pub fn blame<'a>(&'a self, run: &'a Run) -> impl Fn(Error) -> Error + 'a {
        move |error| match &self.method {
            Method::Map { body, .. } => run.blame(body.place)(error.in_step("map")),
            Method::Tree(Tree { body, .. }) => run.blame(body.place)(error.in_step("tree")),
            Method::Source(_) | Method::Rework { .. } | Method::Held => error,
        }
    }

    pub fn as_tree(&self) -> Result<&Tree> {
        match &self.method {
            Method::Tree(tree) => Ok(tree),
            _ => Err(malformed()),
        }
    }

    /// What one piece is made from at its holder. For a tree that has to combine several, nothing.
    pub fn operands(&self, piece: usize) -> Vec<(&Arc<Self>, Portion)> {
        match &self.method {
            Method::Map { inputs, pairing: None, .. } => {
                inputs.iter().map(|input| (input, Portion::whole(piece))).collect()
            }
            Method::Map { inputs, pairing: Some(pairing), .. } => {
                let members = inputs.iter().zip(&pairing.members[piece]);
                members
                    .enumerate()
                    .map(|(nth, (input, &member))| (input, pairing.portion(piece, (nth, &input.cut), member)))
                    .collect()
            }
            Method::Tree(tree) => match tree.grouping.members[piece][..] {
                [only] => vec![(&tree.input, tree.portion(piece, only))],
                _ => Vec::new(),
            },
            Method::Rework { input, reworked } => {
                reworked.pieces[piece].portions().into_iter().map(|portion| (input, portion)).collect()
            }
            Method::Source(_) | Method::Held => Vec::new(),
        }
    }

    /// Whether this piece is a tree's, and has several members to combine.
    pub fn combines(&self, piece: usize) -> bool {
        matches!(&self.method, Method::Tree(tree) if tree.grouping.members[piece].len() > 1)
    }

    pub fn held_stages(&self) -> BTreeSet<Stage> {
        match &self.method {
            _ if !self.has_held => BTreeSet::new(),
            Method::Map { inputs, .. } => inputs.iter().flat_map(|input| input.held_stages()).collect(),
            Method::Tree(Tree { input, .. }) | Method::Rework { input, .. } => input.held_stages(),
            Method::Source(_) | Method::Held => [self.stage.clone()].into(),
        }
    }

    pub fn pack(&self, run: &Run) -> Result<Steps> {
        let mut steps = Vec::new();
        self.pack_into(run, &mut steps)?;
        Ok(Steps(steps))
    }

    fn pack_into(&self, run: &Run, steps: &mut Vec<(Stage, Step)>) -> Result<usize> {
        if let Some(index) = steps.iter().position(|(stage, _)| *stage == self.stage) {
            return Ok(index);
        }
        let step = match &self.method {
            Method::Source(index) => Step::Source(*index),
            Method::Map { inputs, body, .. } => Step::Map {
                inputs: inputs.iter().map(|input| input.pack_into(run, steps)).collect::<Result<_>>()?,
                body: body.pack(run)?,
            },
            Method::Tree(tree) => Step::Tree {
                input: tree.input.pack_into(run, steps)?,
                across: tree.across.clone(),
                body: tree.body.pack(run)?,
            },
            Method::Rework { input, reworked } => {
                Step::Rework { input: input.pack_into(run, steps)?, rework: reworked.rework.clone() }
            }
            Method::Held => Step::Held,
        };
        steps.push((self.stage.clone(), step));
        Ok(steps.len() - 1)
    }

    pub fn unpack(run: &Run, Steps(steps): Steps, held_cut: impl Fn(&Stage) -> Result<Arc<Cut>>) -> Result<Arc<Self>> {
        let mut made: Vec<Arc<Self>> = Vec::new();
        for (stage, step) in steps {
            let earlier = |index: usize| {
                made.get(index).filter(|input| input.weight <= WEIGHT_MAX).cloned().ok_or_else(malformed)
            };
            let recipe = match step {
                Step::Source(index) if index < run.sources.len() => Self::source(run, stage, index),
                Step::Map { inputs, body } if !inputs.is_empty() => {
                    let body = Body::unpack(run, body, inputs.len())?;
                    Self::map(stage, inputs.into_iter().map(earlier).collect::<Result<_>>()?, body)?
                }
                Step::Tree { input, across, body } => {
                    Self::tree(stage, earlier(input)?, across, Body::unpack(run, body, 2)?)?
                }
                Step::Rework { input, rework } => Self::rework(stage, earlier(input)?, rework)?,
                Step::Held => held_cut(&stage).map(|cut| Self::held(stage, cut))?,
                Step::Source(_) | Step::Map { .. } => return Err(malformed()),
            };
            made.push(recipe);
        }
        made.pop().ok_or_else(malformed)
    }
}

impl Body {
    pub fn pack(&self, run: &Run) -> Result<wire::Body> {
        let captures = self.captures.iter().map(|value| Packed::new(value, &run.known)).collect::<Result<_>>()?;
        Ok(wire::Body { block: self.block, captures, place: self.place })
    }

    pub fn unpack(run: &Run, body: wire::Body, params: usize) -> Result<Self> {
        let program = &run.plan.program;
        // Weights in one part stand for a parameter, but travel as the first captured value.
        let arity = program.blocks.get(body.block).map(|block| (block.params + block.captures, block.results.len()));
        if arity != Some((params + body.captures.len(), 1)) || body.place.file >= program.files.len() {
            return Err(malformed());
        }
        let captures = body.captures.into_iter().map(|value| value.unpack(&run.known)).collect::<Result<_>>()?;
        Ok(Self { block: body.block, captures, place: body.place })
    }
}

pub fn malformed() -> Error {
    Error::invalid("a message between processors does not fit the run's plan")
}
