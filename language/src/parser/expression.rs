//! Expressions, by precedence climbing.

use dunlin_common::program::Literal;
use dunlin_common::text;

use super::{Parsed, Parser, fail};
use crate::lexer::{CONTINUE, Kind, Token};
use crate::syntax::{Block, Call, Expr, ExprKind, Fold, If, Map, Name, Operator, Span, Statement, Tree};

const RECORD: &str = "a record names each of its fields: `(total: x, n: y)`";
const MAP: &str = "write `map p in data { ... }`, or `map u, v in us, vs { ... }`";
const TREE: &str = "write `tree a, b in parts { ... }`, or `tree a, b in parts across \"time\" { ... }`";
const FOLD: &str = "a fold looks like `foldl acc = 0, p in parts { ... }`";

// How tightly operators bind. A prefix `-` lies between `PRODUCT` and `POWER`.
const OR: u8 = 0;
const AND: u8 = 1;
const NOT: u8 = 2;
const COMPARISON: u8 = 3;
const SUM: u8 = 4;
const PRODUCT: u8 = 5;
const POWER: u8 = 6;

fn infix(symbol: &str) -> Option<(u8, &'static str)> {
    Some(match symbol {
        "or" => (OR, "or"),
        "and" => (AND, "and"),
        "<" => (COMPARISON, "less"),
        "<=" => (COMPARISON, "less_equal"),
        ">" => (COMPARISON, "greater"),
        ">=" => (COMPARISON, "greater_equal"),
        "==" => (COMPARISON, "equal"),
        "!=" => (COMPARISON, "not_equal"),
        "+" => (SUM, "add"),
        "-" => (SUM, "subtract"),
        "*" => (PRODUCT, "multiply"),
        "/" => (PRODUCT, "divide"),
        "%" => (PRODUCT, "remainder"),
        "^" | "**" => (POWER, "power"),
        _ => return None,
    })
}

impl Parser<'_> {
    pub(super) fn expression(&mut self) -> Parsed<Expr> {
        self.binding(OR)
    }

    pub(super) fn condition(&mut self) -> Parsed<Expr> {
        let condition = self.expression()?;
        if self.sees("=") {
            return fail(self.peek().span, "a condition cannot assign", "compare with `==`");
        }
        Ok(condition)
    }

    /// An expression whose operators all bind at least as tightly as `loosest`.
    fn binding(&mut self, loosest: u8) -> Parsed<Expr> {
        self.nested(|parser| {
            let first = parser.operand(loosest)?;
            parser.chain(first, loosest)
        })
    }

    fn line_continues(&self) -> bool {
        self.bracketed || !self.peek().starts_line
    }

    /// Ends an expression at the last token taken.
    fn finish(&self, start: Span, kind: ExprKind) -> Expr {
        Expr { kind: Box::new(kind), span: start.to(self.previous()) }
    }

    fn chain(&mut self, first: Expr, loosest: u8) -> Parsed<Expr> {
        let mut rest = Vec::new();
        let mut compared = false;
        while let Some((level, function)) = infix(self.peek().text)
            && level >= loosest
            && self.line_continues()
        {
            let span = self.next().span;
            if compared && level == COMPARISON {
                return fail(span, "comparisons cannot be chained", "write `a < b and b < c`");
            }
            compared = level == COMPARISON;
            // A power takes the powers to its right with it.
            rest.push((Operator { function, span }, self.binding((level + 1).min(POWER))?));
        }
        Ok(if rest.is_empty() { first } else { self.finish(first.span, ExprKind::Chain(first, rest)) })
    }

    fn operand(&mut self, loosest: u8) -> Parsed<Expr> {
        let Token { text, span, .. } = self.peek();
        let (function, level) = match text {
            "-" => ("negate", POWER),
            "not" if loosest <= NOT => ("not", NOT),
            "not" => return fail(span, "`not` needs brackets here", "write `(not x)`"),
            _ => return self.primary().and_then(|primary| self.fields(primary)),
        };
        self.next();
        let operand = self.binding(level)?;
        let kind = match (text, &*operand.kind) {
            ("-", ExprKind::Literal(Literal::Int(int))) => ExprKind::Literal(Literal::Int(-int)),
            ("-", ExprKind::Literal(Literal::Number(number))) => ExprKind::Literal(Literal::Number(-number)),
            _ => ExprKind::Prefix(Operator { function, span }, operand),
        };
        Ok(self.finish(span, kind))
    }

    fn fields(&mut self, record: Expr) -> Parsed<Expr> {
        let mut names = Vec::new();
        while self.line_continues() && self.eat(".") {
            if !self.peek().is_word() || !self.line_continues() {
                return self.unexpected("a field's name", "a record's field is `r.name`");
            }
            names.push(self.word());
        }
        Ok(if names.is_empty() { record } else { self.finish(record.span, ExprKind::Fields(record, names)) })
    }

    fn primary(&mut self) -> Parsed<Expr> {
        let token = self.peek();
        let parse = match token.text {
            "(" if self.ahead(1).text == ")" || self.ahead(2).text == ":" => Self::record,
            "(" => Self::group,
            "[" => Self::list,
            "if" => Self::branches,
            "map" => Self::map,
            "tree" => Self::tree,
            "foldl" | "foldr" => Self::fold,
            // After a line that stopped short, this is the next statement and not an operand.
            _ if token.starts_line && !self.bracketed && self.starts_statement() => Self::literal,
            _ if token.kind == Kind::Name => Self::variable_or_call,
            _ => Self::literal,
        };
        let kind = parse(self)?;
        Ok(self.finish(token.span, kind))
    }

    fn literal(&mut self) -> Parsed<ExprKind> {
        let token = self.peek();
        let literal = match (token.kind, token.text) {
            (_, "true" | "false") => Literal::Bool(token.text == "true"),
            (Kind::Number, _) | (_, "inf" | "nan") => Literal::Number(token.text.parse().expect("lexed as a number")),
            (Kind::Int, digits) => match digits.parse() {
                Ok(int) => Literal::Int(int),
                Err(_) => return fail(token.span, "this whole number does not fit in 64 bits", "write it like `1e20`"),
            },
            (Kind::Text, _) => Literal::Text(unescape(token)?.into()),
            (_, "else") => return fail(token.span, "this `else` has no `if`", "put it just after the `}` of an `if`"),
            (_, symbol) if token.starts_line && infix(symbol).is_some() => return self.unexpected("a value", CONTINUE),
            _ => {
                return self.unexpected("a value", "a value is a number, \"text\", a name, a call, a list or a record");
            }
        };
        self.next();
        Ok(ExprKind::Literal(literal))
    }

    fn group(&mut self) -> Parsed<ExprKind> {
        self.next();
        let outer = std::mem::replace(&mut self.bracketed, true);
        let inner = self.expression()?;
        let help = if self.sees(",") || self.sees("=") { RECORD } else { "close the bracket" };
        self.expect(")", help)?;
        self.bracketed = outer;
        Ok(*inner.kind)
    }

    fn list(&mut self) -> Parsed<ExprKind> {
        self.next();
        self.items("]", Self::expression).map(ExprKind::List)
    }

    fn record(&mut self) -> Parsed<ExprKind> {
        self.next();
        let fields = self.items(")", |parser| match parser.label() {
            Some(name) => Ok((name, parser.expression()?)),
            None => parser.unexpected("a field's name and `:`", RECORD),
        })?;
        Self::distinct(fields.iter().map(|(name, _)| name), "field")?;
        Ok(ExprKind::Record(fields))
    }

    /// `name:`
    fn label(&mut self) -> Option<Name> {
        (self.peek().is_word() && self.ahead(1).text == ":").then(|| {
            let name = self.word();
            self.next();
            name
        })
    }

    fn variable_or_call(&mut self) -> Parsed<ExprKind> {
        let (mut namespace, mut name) = (None, self.word());
        let bracket = self.ahead(2);
        if self.sees(".") && self.ahead(1).is_word() && bracket.text == "(" && (self.bracketed || !bracket.starts_line)
        {
            self.next();
            namespace = Some(std::mem::replace(&mut name, self.word()));
        }
        if !(self.line_continues() && self.eat("(")) {
            return Ok(ExprKind::Variable(name));
        }
        let args = self.items(")", Self::argument)?;
        Self::call(namespace, name, args)
    }

    fn argument(&mut self) -> Parsed<(Option<Name>, Expr)> {
        if self.peek().is_word() && self.ahead(1).text == "=" {
            let help = format!("write `{}: ...`, or close the call before this", self.peek().text);
            return fail(self.ahead(1).span, "an argument is named with `:`, not `=`", help);
        }
        Ok((self.label(), self.expression()?))
    }

    fn call(namespace: Option<Name>, name: Name, mut args: Vec<(Option<Name>, Expr)>) -> Parsed<ExprKind> {
        if let Some([_, (_, late)]) = args.windows(2).find(|pair| pair[0].0.is_some() && pair[1].0.is_none()) {
            return fail(
                late.span,
                "an argument without a name follows a named one",
                "name it too, or move it forward",
            );
        }
        Self::distinct(args.iter().flat_map(|(label, _)| label), "argument")?;
        let after = args.iter().position(|(label, _)| label.as_ref().is_some_and(|label| &*label.text == "after"));
        let after = after.map(|index| args.remove(index).1);
        Ok(ExprKind::Call(Call { namespace, name, args, after }))
    }

    fn branches(&mut self) -> Parsed<ExprKind> {
        let keyword = self.next().span;
        let condition = self.condition()?;
        let then = self.block()?;
        let otherwise = if !self.eat("else") {
            None
        } else if self.sees("if") {
            let start = self.peek().span;
            let inner = self.nested(Self::branches)?;
            Some(Block { statements: vec![Statement::Expr(self.finish(start, inner))], end: self.previous() })
        } else {
            Some(self.block()?)
        };
        Ok(ExprKind::If(If { keyword, condition, then, otherwise }))
    }

    /// `a, b in`
    fn piece_names(&mut self, help: &str) -> Parsed<Vec<Name>> {
        let mut names = vec![self.name(help)?];
        while self.eat(",") && !self.sees("in") {
            names.push(self.name(help)?);
        }
        self.expect("in", help)?;
        Self::distinct(&names, "piece")?;
        Ok(names)
    }

    fn map(&mut self) -> Parsed<ExprKind> {
        let keyword = self.next().span;
        let names = self.piece_names(MAP)?;
        let mut inputs = vec![self.expression()?];
        while self.eat(",") && !self.sees("{") {
            inputs.push(self.expression()?);
        }
        if names.len() != inputs.len() {
            let (names, inputs) = (text::count(names.len(), "name"), text::count(inputs.len(), "input"));
            return fail(keyword, format!("this `map` has {names} for {inputs}"), MAP);
        }
        Ok(ExprKind::Map(Map { keyword, names, inputs, body: self.block()? }))
    }

    fn tree(&mut self) -> Parsed<ExprKind> {
        let keyword = self.next().span;
        let Ok(names) = self.piece_names(TREE)?.try_into() else {
            return fail(keyword, "a `tree` names the two values that it combines", TREE);
        };
        let input = self.expression()?;
        let across = if self.eat("across") { Some(self.expression()?) } else { None };
        let into = if across.is_some() && self.eat("into") { Some(self.expression()?) } else { None };
        if !self.sees("{") {
            return self.unexpected("`{`", TREE);
        }
        Ok(ExprKind::Tree(Tree { keyword, names, input, across, into, body: self.block()? }))
    }

    fn fold(&mut self) -> Parsed<ExprKind> {
        let Token { text, span: keyword, .. } = self.next();
        let accumulator = self.name(FOLD)?;
        self.expect("=", FOLD)?;
        let start = self.expression()?;
        self.expect(",", FOLD)?;
        let names = [accumulator, self.name(FOLD)?];
        Self::distinct(&names, "value")?;
        self.expect("in", FOLD)?;
        let input = self.expression()?;
        Ok(ExprKind::Fold(Fold { keyword, backwards: text == "foldr", names, start, input, body: self.block()? }))
    }
}

fn unescape(token: Token) -> Parsed<String> {
    let mut characters = token.text[1..token.text.len() - 1].chars();
    let mut text = String::new();
    while let Some(character) = characters.next() {
        text.push(match (character == '\\').then(|| characters.next()).flatten() {
            None => character,
            Some('n') => '\n',
            Some('t') => '\t',
            Some(escaped @ ('"' | '\\')) => escaped,
            Some(other) => {
                let help = r#"the escapes are \", \n, \t, and \\ for a backslash"#;
                return fail(token.span, format!("there is no escape `\\{other}`"), help);
            }
        });
    }
    Ok(text)
}
