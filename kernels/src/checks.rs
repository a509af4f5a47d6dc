//! What a workflow can say to its user: warnings, and reasons to refuse.

use dunlin_common::{Error, Result, Value};

use crate::Args;

pub const WARN: &str = "warn";
pub const REQUIRE: &str = "require";

/// A long paragraph. Texts travel with every answer and are kept in the run's record.
const TEXT_CHARACTERS_MAX: usize = 1000;

/// Gives the text that is to be shown, which is empty if there is none.
pub fn warn(args: Args) -> Result<Value> {
    let applies = args.flag(1, true)?;
    let text = shortened(args.get(0))?;
    Ok(Value::Text(if applies { text } else { String::new() }.into()))
}

pub fn require(args: Args) -> Result<Value> {
    let text = shortened(args.get(1))?;
    if args.flag(0, true)? { Ok(Value::Bool(true)) } else { Err(Error::invalid(text)) }
}

fn shortened(text: &Value) -> Result<String> {
    Ok(text.text()?.chars().take(TEXT_CHARACTERS_MAX).collect())
}
