//! Finds the trees whose pieces may meet in any order, so that each site can combine its own first.

use std::sync::Arc;

use dunlin_common::program::{Block, BlockId, OpKind, Program};

/// A field of `a` or `b`, however deep.
type Path = Vec<Arc<str>>;

#[derive(Clone, PartialEq)]
enum Term {
    A(Path),
    B(Path),
    /// A commutative call on this field of both.
    Merged(Path),
    Record(Vec<(Arc<str>, Term)>),
    /// The same wherever the body runs.
    Fixed,
    Other,
}

/// `commutes` says, from the service descriptions, which of the program's functions do.
pub fn commutative_bodies(program: &Program, commutes: &[bool]) -> Vec<BlockId> {
    let bodies = program.blocks.iter().flat_map(|block| &block.ops).filter_map(|op| match &op.kind {
        OpKind::Tree { body, .. } => Some(body.block),
        _ => None,
    });
    bodies.filter(|&body| merges_in_place(&result(program, &program.blocks[body], commutes), &[])).collect()
}

fn result(program: &Program, body: &Block, commutes: &[bool]) -> Term {
    let mut terms = vec![Term::A(Vec::new()), Term::B(Vec::new())];
    terms.resize(body.params + body.captures, Term::Fixed);
    for op in &body.ops {
        let term = match &op.kind {
            OpKind::Literal(_) => Term::Fixed,
            OpKind::Field { record, name } => {
                let within = |path: &Path| path.iter().chain([name]).cloned().collect();
                match &terms[*record] {
                    Term::A(path) => Term::A(within(path)),
                    Term::B(path) => Term::B(within(path)),
                    Term::Fixed => Term::Fixed,
                    _ => Term::Other,
                }
            }
            OpKind::Expect { value, .. } => terms[*value].clone(),
            OpKind::Call { function, args } if commutes[*function] => match args[..] {
                [Some(x), Some(y), ref rest @ ..] if rest.iter().flatten().all(|&slot| terms[slot] == Term::Fixed) => {
                    match (&terms[x], &terms[y]) {
                        (Term::A(a), Term::B(b)) | (Term::B(b), Term::A(a)) if a == b => Term::Merged(a.clone()),
                        _ => Term::Other,
                    }
                }
                _ => Term::Other,
            },
            OpKind::Record(fields) => {
                Term::Record(fields.iter().map(|(name, slot)| (name.clone(), terms[*slot].clone())).collect())
            }
            _ => Term::Other,
        };
        // A record of records could double at every line, so only those that can still qualify are kept.
        let term = if can_qualify(&term) { term } else { Term::Other };
        terms.extend(std::iter::repeat_n(term, program.width(op)));
    }
    terms.swap_remove(body.results[0])
}

fn can_qualify(term: &Term) -> bool {
    let Term::Record(fields) = term else { return true };
    fields
        .first()
        .and_then(|(_, field)| place_of(field))
        .is_some_and(|path| merges_in_place(term, &path[..path.len().saturating_sub(1)]))
}

/// The field that a term would have to be put in.
fn place_of(term: &Term) -> Option<&[Arc<str>]> {
    match term {
        Term::Merged(path) => Some(path),
        Term::Record(fields) => place_of(&fields.first()?.1)?.split_last().map(|(_, outer)| outer),
        _ => None,
    }
}

/// Whether every field of the result is the merger of that same field of `a` and of `b`.
fn merges_in_place(term: &Term, at: &[Arc<str>]) -> bool {
    match term {
        Term::Merged(path) => path == at,
        Term::Record(fields) => {
            fields.iter().all(|(name, field)| merges_in_place(field, &[at, std::slice::from_ref(name)].concat()))
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use dunlin_language::Source;

    use super::*;

    fn commutes(body: &str) -> bool {
        let text = format!("workflow w(data: distributed, k: number) {{ return (x: tree a, b in data {{ {body} }}) }}");
        let functions = dunlin_kernels::describe();
        let program =
            dunlin_language::compile(&Source { name: "w.flow".into(), text }, &["data", "k"], &functions).unwrap();
        let is_commutative =
            |name: &String| functions.iter().any(|function| function.full_name() == *name && function.commutative);
        !commutative_bodies(&program, &program.functions.iter().map(is_commutative).collect::<Vec<_>>()).is_empty()
    }

    #[test]
    fn only_commutative_calls_field_by_field_may_be_reordered() {
        for body in [
            "a + b",
            "b * a",
            "merge_moments(a, b)",
            "merge_sums(a, b, \"year\")",
            "(n: a.n + b.n, top: maximum(b.top, a.top))",
            "(in: (n: a.in.n + b.in.n))",
        ] {
            assert!(commutes(body), "{body}");
        }
        for body in [
            "a",
            "a - b",
            "a + a",
            "a + k",
            "merge_sums(a.n, b.n, a.by)",
            "a + b + k",
            "(n: a.n + b.m, m: a.m + b.n)",
            "(n: a.m + b.m, m: a.n + b.n)",
            "(n: a.n + b.n, first: a.first)",
            "a.n + b.n",
        ] {
            assert!(!commutes(body), "{body}");
        }
    }
}
