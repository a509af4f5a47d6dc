//! A program as text that can be read against its source.
//!
//! Slots are given names that are unique in the program, and a captured slot keeps its outer name.

use dunlin_common::program::{Closure, Literal, Op, OpKind, Program};

pub fn listing(program: &Program) -> String {
    let mut lister = Lister { program, text: String::new(), names: 0 };
    let inputs: Vec<String> = program.inputs.iter().map(|(name, kind)| format!("{name}: {kind}")).collect();
    lister.line(0, format!("{}({})", program.name, inputs.join(", ")));
    lister.block(&Closure { block: program.entry(), captures: Vec::new() }, &[], 1);
    lister.text
}

struct Lister<'a> {
    program: &'a Program,
    text: String,
    names: usize,
}

fn pick(names: &[String], slots: &[usize]) -> Vec<String> {
    slots.iter().map(|&slot| names[slot].clone()).collect()
}

impl Lister<'_> {
    fn line(&mut self, depth: usize, line: String) {
        self.text += &format!("{}{}\n", "  ".repeat(depth), line.trim_end());
    }

    fn fresh(&mut self, count: usize) -> Vec<String> {
        self.names += count;
        (self.names - count..self.names).map(|number| format!("v{number}")).collect()
    }

    fn block(&mut self, closure: &Closure, outer: &[String], depth: usize) {
        let block = &self.program.blocks[closure.block];
        let mut names = self.fresh(block.params);
        self.line(depth, format!("take {}", names.join(", ")));
        names.extend(pick(outer, &closure.captures));
        for op in &block.ops {
            let made = self.fresh(self.program.width(op));
            let after: String = pick(&names, &op.after).iter().map(|name| format!(" after {name}")).collect();
            let place = self.program.locate(op.place);
            self.line(depth, format!("{} = {}{after}  @{place}", made.join(", "), self.operation(op, &names)));
            for inner in op.kind.closures() {
                self.block(inner, &names, depth + 1);
            }
            names.extend(made);
        }
        self.line(depth, format!("give {}", pick(&names, &block.results).join(", ")));
    }

    fn operation(&self, op: &Op, names: &[String]) -> String {
        let operands = pick(names, &op.kind.operands()).join(", ");
        match &op.kind {
            OpKind::Literal(Literal::Bool(truth)) => truth.to_string(),
            OpKind::Literal(Literal::Int(int)) => int.to_string(),
            OpKind::Literal(Literal::Number(number)) => format!("{number:?}"),
            OpKind::Literal(Literal::Text(text)) => format!("{text:?}"),
            OpKind::Call { function, args } => {
                let args: Vec<&str> = args.iter().map(|arg| arg.map_or("_", |slot| &names[slot])).collect();
                format!("{}({})", self.program.functions[*function], args.join(", "))
            }
            OpKind::List(_) => format!("[{operands}]"),
            OpKind::Record(fields) => {
                let fields: Vec<String> =
                    fields.iter().map(|(name, slot)| format!("{name}: {}", names[*slot])).collect();
                format!("({})", fields.join(", "))
            }
            OpKind::Field { name, .. } => format!("{operands}.{name}"),
            OpKind::Expect { wanted, .. } => format!("expect {wanted} {operands}"),
            OpKind::If { .. } => format!("if {operands}"),
            OpKind::While { .. } => format!("while {operands}"),
            OpKind::Map { .. } => format!("map {operands}"),
            OpKind::Tree { .. } => format!("tree {operands}"),
            OpKind::Fold { backwards, .. } => format!("{} {operands}", if *backwards { "foldr" } else { "foldl" }),
            OpKind::Layout(_) => format!("layout {operands}"),
            OpKind::Rework { .. } => format!("rework {operands}"),
            OpKind::Gather(_) => format!("gather {operands}"),
            OpKind::DefaultDim(_) => format!("default_dim {operands}"),
        }
    }
}
