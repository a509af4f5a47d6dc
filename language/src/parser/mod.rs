//! Tokens to a syntax tree: workflows, blocks and statements. A mistake costs one statement.

mod expression;

use std::collections::BTreeSet;

use dunlin_common::program::Type;
use dunlin_common::text;

use crate::Source;
use crate::lexer::{self, Kind, Token};
use crate::mistake::Mistake;
use crate::syntax::{Block, ExprKind, File, Name, Param, Span, Statement, Workflow};

/// Brackets, blocks and operands inside one another. It bounds the parser's recursion.
const DEPTH_MAX: usize = 100;
const PARAMS_MAX: usize = 256;

const HEADING: &str = "a workflow looks like `workflow name(data: distributed, n: int = 1) { ... }`";

type Parsed<T> = Result<T, Box<Mistake>>;

/// The file has at least one workflow, or there is at least one mistake.
pub fn parse(source: &Source) -> (File, Vec<Mistake>) {
    let text = source.text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    let mut parser = Parser { text: &text, tokens: lexer::tokens(&text), ..Parser::default() };
    let workflows = parser.workflows();
    let mistakes = parser.mistakes;
    (File { name: source.name.clone(), text, workflows }, mistakes)
}

#[derive(Default)]
struct Parser<'a> {
    text: &'a str,
    tokens: Vec<Token<'a>>,
    at: usize,
    depth: usize,
    /// Inside round or square brackets, where the end of a line ends nothing.
    bracketed: bool,
    /// A `{` whose `}` is indented less than it: the likely culprit if one turns out to be unclosed.
    suspect: Option<Span>,
    mistakes: Vec<Mistake>,
}

fn fail<T>(span: Span, message: impl Into<String>, help: impl Into<String>) -> Parsed<T> {
    Err(Box::new(Mistake::new(span, message, help)))
}

impl<'a> Parser<'a> {
    fn ahead(&self, distance: usize) -> Token<'a> {
        self.tokens[(self.at + distance).min(self.tokens.len() - 1)]
    }

    fn peek(&self) -> Token<'a> {
        self.ahead(0)
    }

    fn previous(&self) -> Span {
        self.tokens[self.at - 1].span
    }

    fn next(&mut self) -> Token<'a> {
        let token = self.peek();
        self.at += usize::from(token.kind != Kind::End);
        token
    }

    fn sees(&self, text: &str) -> bool {
        self.peek().text == text
    }

    fn eat(&mut self, text: &str) -> bool {
        let seen = self.sees(text);
        self.at += usize::from(seen);
        seen
    }

    fn expect(&mut self, text: &str, help: &str) -> Parsed<()> {
        if self.eat(text) { Ok(()) } else { self.unexpected(&format!("`{text}`"), help) }
    }

    fn unexpected<T>(&self, wanted: &str, help: &str) -> Parsed<T> {
        let token = self.peek();
        if let Some((message, help)) = token.fault() {
            return fail(token.span, message, help);
        }
        if self.at > 0 && token.starts_line && (self.sees("}") || self.starts_statement() || self.leaves_workflow()) {
            // The next line is sound: this one stopped short.
            let last = self.tokens[self.at - 1];
            return fail(last.span, format!("expected {wanted} after `{}`", last.text), help);
        }
        let found = if token.kind == Kind::End { "nothing".into() } else { format!("`{}`", token.text) };
        fail(token.span, format!("expected {wanted}, but found {found}"), help)
    }

    fn starts_statement(&self) -> bool {
        self.sees("while") || self.sees("return") || (self.peek().kind == Kind::Name && self.ahead(1).text == "=")
    }

    fn leaves_workflow(&self) -> bool {
        self.peek().kind == Kind::End || (self.sees("workflow") && self.ahead(1).is_word())
    }

    /// Takes the next token as a name, whatever it is.
    fn word(&mut self) -> Name {
        let token = self.next();
        Name { text: token.text.into(), span: token.span }
    }

    fn name(&mut self, help: &str) -> Parsed<Name> {
        let token = self.peek();
        match token.kind {
            Kind::Name => Ok(self.word()),
            Kind::Keyword if matches!(self.ahead(1).text, "=" | ":" | "(" | "," | "in") => fail(
                token.span,
                format!("`{}` is a keyword, so it cannot be a name", token.text),
                "choose another name",
            ),
            _ => self.unexpected("a name", help),
        }
    }

    fn distinct<'n>(names: impl IntoIterator<Item = &'n Name>, thing: &str) -> Parsed<()> {
        let mut seen = BTreeSet::new();
        match names.into_iter().find(|name| !seen.insert(&name.text)) {
            Some(name) => {
                fail(name.span, format!("there are two {thing}s named `{}`", name.text), "rename or remove one")
            }
            None => Ok(()),
        }
    }

    fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        if self.depth == DEPTH_MAX {
            let message = format!("this is nested more than {DEPTH_MAX} deep");
            return fail(self.peek().span, message, "assign the inner parts to variables first");
        }
        self.depth += 1;
        let parsed = parse(self);
        self.depth -= 1;
        parsed
    }

    /// Items with commas between them, from just after an opening bracket to just after `close`.
    fn items<T>(&mut self, close: &str, mut item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let outer = std::mem::replace(&mut self.bracketed, true);
        let mut items = Vec::new();
        while !self.eat(close) {
            items.push(item(self)?);
            if !self.eat(",") && !self.sees(close) {
                let help = format!("put `,` between the items, and `{close}` after the last");
                return self.unexpected(&format!("`,` or `{close}`"), &help);
            }
        }
        self.bracketed = outer;
        Ok(items)
    }

    fn workflows(&mut self) -> Vec<Workflow> {
        let mut workflows: Vec<Workflow> = Vec::new();
        while self.peek().kind != Kind::End || (workflows.is_empty() && self.mistakes.is_empty()) {
            if let Err(mistake) = self.workflow(&mut workflows) {
                self.mistakes.push(*mistake);
                // Either its own heading or braces are wrong, or text follows a `}` that came too soon.
                if let Some(last) = workflows.last_mut() {
                    last.body = None;
                }
                while !self.leaves_workflow() {
                    self.next();
                }
            }
        }
        let repeated = Self::distinct(workflows.iter().map(|workflow| &workflow.name), "workflow");
        self.mistakes.extend(repeated.err().map(|mistake| *mistake));
        workflows
    }

    /// Adds the workflow as soon as its name is known, so that calls to a broken one are not blamed.
    fn workflow(&mut self, workflows: &mut Vec<Workflow>) -> Parsed<()> {
        if self.sees("}") {
            return fail(
                self.peek().span,
                "this `}` closes nothing",
                "remove it, or an earlier one that came too soon",
            );
        }
        if self.starts_statement() {
            let help = "move it inside one, or remove an earlier `}` that came too soon";
            return fail(self.peek().span, "this statement is outside any workflow", help);
        }
        let summary = self.comment_above();
        self.expect("workflow", HEADING)?;
        let index = workflows.len();
        workflows.push(Workflow { name: self.name(HEADING)?, summary, params: Vec::new(), body: None });
        self.suspect = None;
        workflows[index].params = self.params()?;
        workflows[index].body = Some(self.block()?);
        Ok(())
    }

    fn comment_above(&self) -> String {
        let start = if self.at == 0 { 0 } else { self.previous().end };
        let gap = &self.text[start as usize..self.peek().span.start as usize];
        // The first part is the rest of the previous token's line, and the last is this line's indent.
        let lines: Vec<&str> = gap.split('\n').skip(usize::from(self.at > 0)).collect();
        let above = lines.iter().rev().skip(1).map_while(|line| line.trim().strip_prefix('#'));
        let mut comments: Vec<&str> = above.map(str::trim).filter(|line| !line.is_empty()).collect();
        comments.reverse();
        comments.join(" ")
    }

    fn params(&mut self) -> Parsed<Vec<Param>> {
        self.expect("(", HEADING)?;
        let params = self.items(")", Self::param)?;
        if let Some(extra) = params.get(PARAMS_MAX) {
            let message = format!("a workflow may have {PARAMS_MAX} parameters at most");
            return fail(extra.name.span, message, "group some of them in a record");
        }
        Self::distinct(params.iter().map(|param| &param.name), "parameter")?;
        Ok(params)
    }

    fn param(&mut self) -> Parsed<Param> {
        let name = self.name(HEADING)?;
        if &*name.text == "after" {
            return fail(
                name.span,
                "a parameter cannot be named `after`",
                "every call takes `after:`; choose another name",
            );
        }
        let types = Type::ALL.map(|kind| kind.to_string());
        if !self.eat(":") || !self.peek().is_word() {
            let help = format!("write `{}: TYPE`; the types are {}", name.text, text::list(&types));
            return fail(name.span, format!("the parameter `{}` has no type", name.text), help);
        }
        let written = self.next();
        let kind = types.iter().position(|name| name == written.text).map(|index| Type::ALL[index]);
        if kind.is_none() {
            let help = text::choose_from(written.text, "types", &types);
            self.mistakes.push(Mistake::new(written.span, format!("there is no type `{}`", written.text), help));
        }
        let default = if self.eat("=") { Some(self.expression()?) } else { None };
        Ok(Param { name, kind, default })
    }

    fn block(&mut self) -> Parsed<Block> {
        let open = self.peek();
        self.expect("{", "a block goes in braces: `{ ... }`")?;
        let outer = self.bracketed;
        let mut statements = Vec::new();
        let mut indent = u32::MAX;
        loop {
            while self.eat(";") {}
            if self.sees("}") {
                break;
            }
            if self.leaves_workflow() {
                return fail(
                    self.suspect.unwrap_or(open.span),
                    "this `{` is never closed",
                    "add a `}` where its block ends",
                );
            }
            let start = self.at;
            self.bracketed = false;
            let follows_call =
                matches!(statements.last(), Some(Statement::Expr(expr)) if matches!(*expr.kind, ExprKind::Call(_)));
            let statement = self.statement(follows_call || self.peek().indent > indent);
            indent = self.tokens[start].indent;
            statements.push(statement.unwrap_or_else(|mistake| self.recover(start, *mistake)));
        }
        let close = self.next();
        if close.starts_line && close.indent < open.indent {
            self.suspect.get_or_insert(open.span);
        }
        self.bracketed = outer;
        Ok(Block { statements, end: close.span })
    }

    fn statement(&mut self, seems_to_continue: bool) -> Parsed<Statement> {
        let first = self.peek();
        let statement = if first.is_word() && self.ahead(1).text == "=" {
            let name = self.name("an assignment is `name = value`")?;
            self.next();
            Statement::Assign(name, self.expression()?)
        } else if self.eat("while") {
            Statement::While(first.span, self.condition()?, self.nested(Self::block)?)
        } else if self.eat("return") {
            Statement::Return(first.span, self.expression()?)
        } else if first.starts_line && first.text == "-" && seems_to_continue {
            // Read as two statements, `f(x)` and `-y` would quietly give the block the wrong value.
            return fail(first.span, "this `-` does not continue the line above", lexer::CONTINUE);
        } else {
            Statement::Expr(self.expression()?)
        };
        if self.peek().starts_line || self.sees(";") || self.sees("}") {
            return Ok(statement);
        }
        let help = match (first.text, self.peek().text) {
            ("for", _) => "visit the pieces with `map p in data { ... }`, or repeat with `while`",
            ("elif" | "elseif", _) => "write `else if`",
            ("let" | "var", _) | (_, ":" | "," | "=") => "an assignment is one plain name, `=` and a value",
            (_, ")" | "]") => "this bracket closes nothing; remove it",
            (_, "[") => "there is no indexing; a record's field is `r.name`",
            _ => "put an operator between two values, and a new line or `;` between two statements",
        };
        self.unexpected("the end of the statement", help)
    }

    /// Skips the statement that began at `start`, with any blocks and continuation lines it has.
    fn recover(&mut self, start: usize, mistake: Mistake) -> Statement {
        self.mistakes.push(mistake);
        let failed = std::mem::replace(&mut self.at, start);
        let (mut braces, mut brackets) = (0usize, 0usize);
        let (mut names, mut before_equals) = (Vec::new(), true);
        while !self.leaves_workflow() {
            let token = self.peek();
            if braces == 0 && self.at > start && self.at >= failed {
                let indented = token.indent > self.tokens[start].indent;
                let continues = matches!(token.text, "else" | "{" | ")" | "]") || indented;
                let fresh = self.starts_statement() && (brackets == 0 || !indented);
                if matches!(token.text, "}" | ";") || (token.starts_line && (fresh || !continues)) {
                    break;
                }
            }
            match token.text {
                "{" => braces += 1,
                "}" => braces = braces.saturating_sub(1),
                "(" | "[" => brackets += 1,
                ")" | "]" => brackets = brackets.saturating_sub(1),
                _ => {}
            }
            let word = self.word();
            before_equals &= !token.text.ends_with('=');
            if token.kind == Kind::Name && (before_equals || self.sees("=")) {
                names.push(word);
            }
        }
        Statement::Broken(names)
    }
}
