//! The workflow language: text to a checked program, with every mistake shown at its place.
//!
//! `parser` makes a syntax tree. `check` walks it once, finding types, inlining calls to other
//! workflows and handing operations to `builder`, which numbers their slots.

mod builder;
mod check;
mod lexer;
mod literal;
mod mistake;
mod parser;
mod scope;
mod standard;
mod syntax;
mod types;

use dunlin_common::program::{Program, Type};
use dunlin_common::services::Function;
use dunlin_common::{Error, Result, text};

pub use literal::parse_literal;
pub use standard::{standard, standards};

use mistake::Mistake;
use syntax::File;

/// Some thousands of lines. A workflow travels with each run, so it cannot be a place for data.
const SOURCE_BYTES_MAX: usize = 256_000;

/// A workflow file.
#[derive(Clone, Debug, PartialEq)]
pub struct Source {
    /// What messages call it: `average.flow`.
    pub name: String,
    pub text: String,
}

/// How a workflow is called.
#[derive(Clone, Debug, PartialEq)]
pub struct Signature {
    pub name: String,
    /// The comment directly above it, as one line.
    pub summary: String,
    pub params: Vec<Param>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Param {
    pub name: String,
    pub kind: Type,
    /// The source text of its default.
    pub default: Option<String>,
}

/// Describes the first workflow of a file. It finds mistakes of syntax only.
pub fn signature(source: &Source) -> Result<Signature> {
    let (file, mistakes) = parse(source)?;
    if !mistakes.is_empty() {
        return Err(mistake::render(&file, mistakes));
    }
    let workflow = &file.workflows[0];
    let params = workflow.params.iter().map(|param| Param {
        name: param.name.text.to_string(),
        kind: param.kind.expect("an unknown type is a mistake"),
        default: param.default.as_ref().map(|default| file.text[default.span.range()].to_owned()),
    });
    Ok(Signature { name: workflow.name.text.to_string(), summary: workflow.summary.clone(), params: params.collect() })
}

/// Checks every workflow of a file, and makes a program of the first.
///
/// The parameters named in `given` become the program's inputs, in the order of their
/// declaration. The others take their defaults.
pub fn compile(source: &Source, given: &[&str], functions: &[Function]) -> Result<Program> {
    let (file, mistakes) = parse(source)?;
    check::program(&file, mistakes, given, functions).map_err(|mistakes| mistake::render(&file, mistakes))
}

fn parse(source: &Source) -> Result<(File, Vec<Mistake>)> {
    if source.text.len() > SOURCE_BYTES_MAX {
        let [size, limit] = [source.text.len(), SOURCE_BYTES_MAX].map(|bytes| text::bytes(bytes as u64));
        return Err(Error::invalid(format!("this file has {size}, but a workflow file may have {limit} at most"))
            .in_file(&source.name)
            .remedy("pass data as an argument instead of writing it into the workflow"));
    }
    Ok(parser::parse(source))
}
