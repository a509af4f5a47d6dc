//! The syntax tree. Chains of operators and fields are flat, so only real nesting makes it deep.

use std::ops::Range;
use std::sync::Arc;

use dunlin_common::program::{Literal, Type};

/// Bytes of a file's text, with the line and column of the first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span {
    pub start: u32,
    pub end: u32,
    pub line: u32,
    pub column: u32,
}

impl Span {
    pub fn to(self, last: Self) -> Self {
        Self { end: last.end, ..self }
    }

    pub fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

pub struct File {
    pub name: String,
    /// Without a byte order mark, and with `\n` ending every line.
    pub text: String,
    pub workflows: Vec<Workflow>,
}

#[derive(Clone)]
pub struct Name {
    pub text: Arc<str>,
    pub span: Span,
}

pub struct Workflow {
    pub name: Name,
    pub summary: String,
    pub params: Vec<Param>,
    /// Absent if the heading or the braces are wrong, when checking would find only echoes of that.
    pub body: Option<Block>,
}

pub struct Param {
    pub name: Name,
    /// Absent if misspelt.
    pub kind: Option<Type>,
    pub default: Option<Expr>,
}

pub struct Block {
    pub statements: Vec<Statement>,
    /// The closing brace.
    pub end: Span,
}

pub enum Statement {
    Assign(Name, Expr),
    While(Span, Expr, Block),
    Return(Span, Expr),
    Expr(Expr),
    /// One that could not be parsed, with the names that it may have meant to assign.
    Broken(Vec<Name>),
}

impl Statement {
    pub fn as_if(&self) -> Option<&If> {
        let Self::Expr(expr) = self else { return None };
        if let ExprKind::If(branches) = &*expr.kind { Some(branches) } else { None }
    }

    /// The blocks of an `if` or a `while`, whose assignments reach the statements after it.
    pub fn blocks(&self) -> impl Iterator<Item = &Block> {
        let blocks = match self {
            Self::While(_, _, body) => [Some(body), None],
            _ => self.as_if().map_or([None; 2], |branches| [Some(&branches.then), branches.otherwise.as_ref()]),
        };
        blocks.into_iter().flatten()
    }
}

pub struct Expr {
    pub kind: Box<ExprKind>,
    pub span: Span,
}

pub enum ExprKind {
    Literal(Literal),
    Variable(Name),
    List(Vec<Expr>),
    Record(Vec<(Name, Expr)>),
    Fields(Expr, Vec<Name>),
    Call(Call),
    Prefix(Operator, Expr),
    /// Applied from left to right.
    Chain(Expr, Vec<(Operator, Expr)>),
    If(If),
    Map(Map),
    Tree(Tree),
    Fold(Fold),
}

#[derive(Clone, Copy)]
pub struct Operator {
    /// The `core` function that it stands for.
    pub function: &'static str,
    pub span: Span,
}

pub struct Call {
    pub namespace: Option<Name>,
    pub name: Name,
    /// Those without a name come first.
    pub args: Vec<(Option<Name>, Expr)>,
    pub after: Option<Expr>,
}

impl Call {
    /// Its name, with the namespace.
    pub fn span(&self) -> Span {
        self.namespace.as_ref().unwrap_or(&self.name).span.to(self.name.span)
    }
}

pub struct If {
    pub keyword: Span,
    pub condition: Expr,
    pub then: Block,
    /// `else if` is an `else` that holds one `if`.
    pub otherwise: Option<Block>,
}

pub struct Map {
    pub keyword: Span,
    pub names: Vec<Name>,
    pub inputs: Vec<Expr>,
    pub body: Block,
}

pub struct Tree {
    pub keyword: Span,
    pub names: [Name; 2],
    pub input: Expr,
    pub across: Option<Expr>,
    pub into: Option<Expr>,
    pub body: Block,
}

pub struct Fold {
    pub keyword: Span,
    pub backwards: bool,
    /// The accumulator, then the piece.
    pub names: [Name; 2],
    pub start: Expr,
    pub input: Expr,
    pub body: Block,
}
