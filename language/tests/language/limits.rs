//! Large workflows compile, and those past a limit are refused by its name, all on half of a thread's usual stack.

use std::thread;

use crate::{build, source};

/// How many operations the program has, or the error.
fn outcome(text: String) -> Result<usize, String> {
    let count = move || build(&source(&text)).map(|program| program.blocks.iter().map(|block| block.ops.len()).sum());
    thread::Builder::new()
        .stack_size(1_000_000)
        .spawn(count)
        .unwrap()
        .join()
        .unwrap()
        .map_err(|error| error.to_string())
}

#[track_caller]
fn refused(text: String, limit: &str) {
    let error = outcome(text).unwrap_err();
    assert!(error.contains(limit) && !error.contains("\nerror: "), "{error}");
}

fn with_body(statements: String) -> String {
    format!("workflow main(x: array, d: distributed) {{\n{statements}\nreturn (x: x)\n}}\n")
}

fn wrapped(before: &str, after: &str, times: usize) -> String {
    with_body(format!("x = {}x{}", before.repeat(times), after.repeat(times)))
}

/// Workflows that each evaluate `expression`, in which `NEXT` is the following workflow.
fn calls(expression: &str, length: usize) -> String {
    let link = |n: usize| {
        format!("workflow w{n}(x: array) {{ return (x: {}) }}\n", expression.replace("NEXT", &format!("w{}", n + 1)))
    };
    (0..length).map(link).collect::<String>() + &format!("workflow w{length}(x: array) {{ return (x: -x) }}")
}

#[test]
fn flat_chains_may_be_long() {
    assert_eq!(outcome(wrapped("x * x + ", "", 5_000)), Ok(10_001));
    assert_eq!(outcome(with_body("x = x + x\n".repeat(10_000))), Ok(10_001));
    assert_eq!(outcome(format!("workflow w(r: record) {{ return (x: r{}) }}", ".a".repeat(5_000))), Ok(5_001));
}

#[test]
fn tokens_may_be_long() {
    let long = "é".repeat(100_000);
    assert_eq!(outcome(with_body(format!("x = \"{long}\""))), Ok(2));
    assert_eq!(outcome(with_body(format!("# {long}"))), Ok(1));
    refused(with_body(format!("x = “{long}”")), "curly quotes");
    refused(with_body(format!("x = \"{}", "\\\"".repeat(100_000))), "no closing quote");
}

#[test]
fn nesting_in_the_text_is_bounded() {
    for (before, after) in [("(", ")"), ("abs(", ")"), ("-", ""), ("not ", ""), ("x ^ ", ""), ("(a: ", ").a")] {
        assert!(outcome(wrapped(before, after, 90)).is_ok(), "{before}");
        refused(wrapped(before, after, 20_000), "nested more than 100 deep");
    }
    for (before, after) in [("[", "]"), ("map p in ", "{ p }"), ("foldl a = ", ", p in d { a }"), ("if ", "{1}else{2}")]
    {
        refused(wrapped(before, after, 5_000), "nested more than 100 deep");
    }
    refused(wrapped("if x { x } else ", "", 5_000), "nested more than 100 deep");
    let loops = with_body("while x {".repeat(5_000) + &"}".repeat(5_000));
    assert!(outcome(loops).unwrap_err().contains("nested more than 100 deep"));
    assert!(outcome(with_body("if x {".repeat(5_000))).unwrap_err().contains("never closed"));
}

#[test]
fn blocks_nest_as_deep_as_a_program_allows() {
    for keyword in ["if", "while"] {
        let nest = |depth| with_body(format!("{keyword} x {{\n").repeat(depth) + "x = -x" + &"}".repeat(depth));
        assert!(outcome(nest(64)).is_ok());
        refused(nest(65), "nested more than 64 deep");
    }
}

#[test]
fn nesting_through_calls_is_bounded() {
    assert!(outcome(calls("NEXT(x).x", 40)).is_ok());
    for expression in ["NEXT(x).x", "if x { NEXT(x).x } else { x }", &format!("{}NEXT(x).x", "-".repeat(90))] {
        refused(calls(expression, 1_000), "nested more than");
    }
    let link = |n: usize| format!("workflow w{n}(r: record = w{}()) {{ return r }}\n", n + 1);
    refused((0..1_000).map(link).collect::<String>() + "workflow w1000() { return () }", "nested more than 200 deep");
    let link = |n: usize| format!("workflow w{n}(x: array) {{ while x {{ w{}(x) }}; return () }}\n", n + 1);
    refused((0..1_000).map(link).collect::<String>() + "workflow w1000(x: array) { return () }", "nested more than");
}

#[test]
fn programs_cannot_grow_exponentially() {
    assert_eq!(outcome(calls("NEXT(x).x + NEXT(x).x", 10)), Ok(2_048));
    refused(calls("NEXT(x).x + NEXT(x).x", 35), "more than 50000 operations");
    // Here nothing is emitted, so only the walk itself grows.
    let link = |n: usize| format!("workflow w{n}(r: record) {{ return w{0}(w{0}(r)) }}\n", n + 1);
    refused((0..40).map(link).collect::<String>() + "workflow w40(r: record) { return r }", "more than 500000 steps");
    let text = format!("workflow text() {{ return (x: \"{}\") }}", "a".repeat(100_000));
    refused(with_body("text()\n".repeat(5_000)) + &text, "more than 500000 steps");
}

#[test]
fn records_are_bounded() {
    refused(with_body("x = (a: x)\n".repeat(17)), "nested more than 16 deep");
    refused(with_body("x = (a: x, b: x, c: x)\n".repeat(7)), "more than 1000 fields");
}

#[test]
fn files_names_and_reports_are_bounded() {
    refused(with_body("# padding\n".repeat(30_000)), "256 kB at most");
    refused(with_body(format!("{} = 1", "n".repeat(101))), "longer than 100 characters");
    let params: String = (0..257).map(|n| format!("p{n}: int, ")).collect();
    refused(format!("workflow w({params}) {{ return () }}"), "256 parameters at most");
    let error = outcome(with_body("x = $\n".repeat(1_000))).unwrap_err();
    assert!(error.ends_with("and 950 more mistakes"), "{error}");
}
