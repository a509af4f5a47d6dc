//! The language, through its public interface.

mod cases;
mod interface;
mod limits;
mod listing;
mod mutation;
#[path = "../../../tests/dunlin/skip.rs"]
mod skip;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use dunlin_common::Result;
use dunlin_common::program::Program;
use dunlin_common::services::{Function, Services};
use dunlin_language::{Source, compile, signature};

/// The built-in functions, and some that a site might add.
static FUNCTIONS: LazyLock<Vec<Function>> = LazyLock::new(|| {
    let site = Services::from_xml(include_str!("../services.xml")).unwrap();
    [dunlin_kernels::describe(), site.functions].concat()
});

fn source(text: &str) -> Source {
    Source { name: "test.flow".into(), text: text.into() }
}

/// Compiles with just the arguments that have no default.
fn build(source: &Source) -> Result<Program> {
    let params = signature(source).map(|signature| signature.params).unwrap_or_default();
    let given: Vec<&str> = params.iter().filter(|param| param.default.is_none()).map(|param| &*param.name).collect();
    let program = compile(source, &given, &FUNCTIONS)?;
    assert!(program.is_well_formed(), "ill-formed program from:\n{}", source.text);
    Ok(program)
}

fn in_crate(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// The workflow files of a folder, in order.
fn flows(folder: &Path) -> Vec<Source> {
    let mut names: Vec<String> =
        fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.retain(|name| name.ends_with(".flow"));
    names.sort();
    assert!(!names.is_empty(), "no workflows in {}", folder.display());
    names.into_iter().map(|name| Source { text: fs::read_to_string(folder.join(&name)).unwrap(), name }).collect()
}
