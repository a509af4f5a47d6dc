//! Mistakes in a workflow, and how they are shown.

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use dunlin_common::{Error, text};

use crate::syntax::{File, Span};

/// More than anyone reads. A file with more is most likely not a workflow.
const SHOWN_MAX: usize = 50;

pub struct Mistake {
    pub span: Span,
    pub message: String,
    pub help: String,
    /// The call through which the checker came to it.
    pub call: Option<Span>,
}

impl Mistake {
    pub fn new(span: Span, message: impl Into<String>, help: impl Into<String>) -> Self {
        Self { span, message: message.into(), help: help.into(), call: None }
    }
}

/// One error that shows them all, in the order of the text.
pub fn render(file: &File, mut mistakes: Vec<Mistake>) -> Error {
    // A workflow is checked alone and again at each call. A call is blamed only for what is new.
    mistakes.sort_by_key(|mistake| (mistake.span, mistake.call));
    mistakes
        .dedup_by(|later, first| later.span == first.span && (later.call.is_some() || later.message == first.message));

    let mut shown: Vec<String> = mistakes.iter().take(SHOWN_MAX).map(|mistake| show(file, mistake)).collect();
    if mistakes.len() > SHOWN_MAX {
        shown.push(format!("and {}", text::count(mistakes.len() - SHOWN_MAX, "more mistake")));
    }
    // Whoever prints the error puts this before it.
    let all = shown.join("\n\n");
    Error::invalid(all.strip_prefix("error: ").unwrap_or(&all))
}

fn show(file: &File, mistake: &Mistake) -> String {
    let first_line = |span: Span| {
        let range = span.range();
        range.start..file.text[range.clone()].find('\n').map_or(range.end, |length| range.start + length)
    };
    let snippet = Snippet::source(&file.text)
        .path(&file.name)
        .annotation(AnnotationKind::Primary.span(first_line(mistake.span)))
        .annotations(mistake.call.map(|call| AnnotationKind::Context.span(first_line(call)).label("in this call")));
    let group =
        Level::ERROR.primary_title(&mistake.message).element(snippet).element(Level::HELP.message(&mistake.help));
    Renderer::plain().render(&[group])
}
