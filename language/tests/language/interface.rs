//! Signatures, a run's arguments, and the standard workflows.

use dunlin_common::program::{Literal, OpKind, Type};
use dunlin_language::{Param, compile, parse_literal, signature, standard, standards};

use crate::{FUNCTIONS, build, source};

const SCALE: &str = "# Not the summary.

# Scales the data,
#   piece by piece.
workflow scale(data: distributed, by: number = (1 + 2) * 3, shift: number = by) {
    return (scaled: map p in data { p * by + shift })
}";

#[test]
fn a_signature_has_the_summary_and_the_text_of_defaults() {
    let signature = signature(&source(SCALE)).unwrap();
    assert_eq!((&*signature.name, &*signature.summary), ("scale", "Scales the data, piece by piece."));
    let params: Vec<_> =
        signature.params.iter().map(|param| (&*param.name, param.kind, param.default.as_deref())).collect();
    let expected = [
        ("data", Type::Distributed, None),
        ("by", Type::Number, Some("(1 + 2) * 3")),
        ("shift", Type::Number, Some("by")),
    ];
    assert_eq!(params, expected);
}

#[test]
fn given_arguments_become_inputs_in_the_order_of_declaration() {
    let program = compile(&source(SCALE), &["by", "data"], &FUNCTIONS).unwrap();
    assert_eq!(program.inputs, [("data".into(), Type::Distributed), ("by".into(), Type::Number)]);
    let OpKind::Map { inputs, body } = &program.blocks[program.entry()].ops[0].kind else { panic!("{program:?}") };
    assert_eq!((&inputs[..], &body.captures[..]), (&[0][..], &[1][..]), "`shift` is `by`");
}

#[test]
fn unknown_and_missing_arguments_are_explained() {
    let message = |given: &[&str]| compile(&source(SCALE), given, &FUNCTIONS).unwrap_err().to_string();
    assert!(message(&[]).starts_with("`scale` needs the argument `data`") && message(&[]).contains("`data=DATA`"));
    let misspelt = message(&["dta"]);
    assert!(misspelt.contains("did you mean `data`?") && !misspelt.contains("needs the argument"), "{misspelt}");
    assert_eq!(message(&["data", "x", "y"]).matches("has no parameter").count(), 2);
}

#[test]
fn only_the_functions_on_offer_are_known() {
    let error = compile(&source(SCALE), &["data"], &[]).unwrap_err();
    assert!(error.message().contains("needs the function `multiply`"), "{error}");
}

#[test]
fn literals_are_read_as_their_parameter_says() {
    let read = |text, kind| parse_literal(text, &Param { name: "x".into(), kind, default: None });
    for (text, kind, literal) in [
        ("True", Type::Bool, Literal::Bool(true)),
        ("-9007199254740993", Type::Int, Literal::Int(-9007199254740993)),
        ("1e3", Type::Int, Literal::Int(1000)),
        ("1e-12", Type::Number, Literal::Number(1e-12)),
        ("inf", Type::Number, Literal::Number(f64::INFINITY)),
        ("007", Type::Text, Literal::Text("007".into())),
        ("lat,lon", Type::Dims, Literal::Text("lat,lon".into())),
        ("7", Type::Any, Literal::Int(7)),
        ("seven", Type::Any, Literal::Text("seven".into())),
    ] {
        assert_eq!(read(text, kind), Ok(literal));
    }
    for (text, kind) in [
        ("maybe", Type::Bool),
        ("1.5", Type::Int),
        ("1e30", Type::Int),
        ("1,5", Type::Number),
        ("", Type::Dims),
        ("lat,lat", Type::Dims),
        ("1,2", Type::List),
    ] {
        assert!(read(text, kind).unwrap_err().message().starts_with("`x` "), "{text}");
    }
}

#[test]
fn standard_workflows_have_one_output_and_trees_that_commute() {
    const STATISTICS: [&str; 6] = ["mean", "std", "sum", "min", "max", "count"];
    let mut names = Vec::new();
    for source in standards() {
        let signature = signature(&source).unwrap();
        assert!(!signature.summary.is_empty());
        assert_eq!(standard(&signature.name).as_ref(), Some(&source));
        assert_eq!(standard(&format!("std.{}", signature.name)).as_ref(), Some(&source));

        let program = build(&source).unwrap();
        if !STATISTICS.contains(&&*signature.name) {
            continue;
        }
        let ops = &program.blocks[program.entry()].ops;
        let OpKind::Record(outputs) = &ops.last().unwrap().kind else { panic!("{program:?}") };
        assert_eq!(outputs.iter().map(|(name, _)| &**name).collect::<Vec<_>>(), [&signature.name]);
        let tree = ops.iter().find(|op| matches!(op.kind, OpKind::Tree { across: Some(_), .. })).unwrap();
        for op in &program.blocks[tree.kind.closures()[0].block].ops {
            let commutes =
                |name: &str| FUNCTIONS.iter().any(|function| function.full_name() == name && function.commutative);
            match &op.kind {
                OpKind::Call { function, .. } => assert!(commutes(&program.functions[*function])),
                other => assert!(matches!(other, OpKind::Field { .. } | OpKind::Record(_))),
            }
        }
        names.push(signature.name);
    }
    assert_eq!(names, STATISTICS);
    assert_eq!(standard("median"), None);
}
