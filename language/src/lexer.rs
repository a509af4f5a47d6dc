//! Text to tokens. What is not of the language becomes a token too, for the parser to explain.

use logos::{Lexer, Logos};

use crate::syntax::Span;

/// Keeps messages readable, and the search for a near name quick.
const NAME_BYTES_MAX: usize = 100;

pub const CONTINUE: &str = "to continue a line, end it with the operator, or put the whole in brackets";

#[derive(Logos, Clone, Copy, Debug, PartialEq)]
#[logos(extras = usize)]
#[logos(skip r"[ \t\n\u{a0}]+")]
#[logos(skip(r"#[^\n]*", allow_greedy = true))]
pub enum Kind {
    #[regex("[A-Za-z_][A-Za-z0-9_]*", |lexer| lexer.slice().len() <= NAME_BYTES_MAX)]
    Name,
    #[regex("workflow|if|else|while|return|map|tree|foldl|foldr|in|across|and|or|not|true|false|inf|nan", priority = 9)]
    Keyword,
    #[regex("[0-9]+", priority = 9)]
    Int,
    #[regex(r"([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")]
    Number,
    #[token("\"", rest_of_text)]
    Text,
    #[regex(r"[-+*/%^<>=(){}\[\],:;.]|\*\*|[<>=!]=")]
    Symbol,
    /// Only the quote, so that braces later on its line still pair up.
    UnclosedText,
    #[regex(r#"[“”„‘’']([^“”„‘’'"\n]*[“”‘’'"])?"#)]
    MisquotedText,
    #[regex(r"&&|\|\||//|[-+*/]=")]
    Unknown,
    End,
}

/// Reads on from an opening quote. The lexer's `extras` is where the last search in vain ended,
/// so that a line full of stray quotes is searched only once.
fn rest_of_text(lexer: &mut Lexer<Kind>) -> Kind {
    if lexer.span().start < lexer.extras {
        return Kind::UnclosedText;
    }
    let (mut escaped, mut length) = (false, 0);
    for byte in lexer.remainder().bytes().take_while(|&byte| byte != b'\n') {
        length += 1;
        if byte == b'"' && !escaped {
            lexer.bump(length);
            return Kind::Text;
        }
        escaped = byte == b'\\' && !escaped;
    }
    lexer.extras = lexer.span().end + length;
    Kind::UnclosedText
}

#[derive(Clone, Copy)]
pub struct Token<'a> {
    pub kind: Kind,
    pub text: &'a str,
    pub span: Span,
    pub starts_line: bool,
    /// The column of the first token on its line.
    pub indent: u32,
}

/// The last token is `End`, which lies just after the one before it.
pub fn tokens(text: &str) -> Vec<Token<'_>> {
    let mut tokens: Vec<Token> = Vec::new();
    let (mut counted, mut line, mut column) = (0, 1, 1);
    for (kind, range) in Kind::lexer(text).spanned() {
        for character in text[counted..range.start].chars() {
            (line, column) = if character == '\n' { (line + 1, 1) } else { (line, column + 1) };
        }
        counted = range.start;
        let neighbour = tokens.last().filter(|last| last.span.line == line);
        tokens.push(Token {
            kind: kind.unwrap_or(Kind::Unknown),
            span: Span { start: range.start as u32, end: range.end as u32, line, column },
            text: &text[range],
            starts_line: neighbour.is_none(),
            indent: neighbour.map_or(column, |last| last.indent),
        });
    }
    let end = tokens.last().map_or(0, |last| last.span.end);
    let span = Span { start: end, end, line, column };
    tokens.push(Token { kind: Kind::End, text: "", span, starts_line: true, indent: 0 });
    tokens
}

impl Token<'_> {
    /// A name or a keyword. Either may name a field or an argument.
    pub fn is_word(&self) -> bool {
        matches!(self.kind, Kind::Name | Kind::Keyword)
    }

    /// What is wrong with a token that is right nowhere, and the remedy.
    pub fn fault(&self) -> Option<(String, String)> {
        let shown = self.text.escape_debug().to_string().replace(r"\\", r"\");
        let foreign = |help: &str| (format!("`{shown}` is not part of the language"), help.into());
        Some(match (self.kind, self.text) {
            (Kind::UnclosedText, _) => {
                ("this text has no closing quote".into(), "end it with a straight \" on the same line".into())
            }
            (Kind::MisquotedText, text) => {
                let quotes = if text.starts_with('\'') { "single" } else { "curly" };
                let inner = text.trim_matches(['“', '”', '„', '‘', '’', '\'', '"']);
                (format!("this text is in {quotes} quotes"), format!("use straight double quotes: \"{inner}\""))
            }
            (Kind::Unknown, "&&" | "&") => foreign("write `and`"),
            (Kind::Unknown, "||" | "|") => foreign("write `or`"),
            (Kind::Unknown, "!" | "~") => foreign("write `not`"),
            (Kind::Unknown, "\\") => foreign(CONTINUE),
            (Kind::Unknown, "//") => foreign("a comment starts with `#`, and division is `/`"),
            (Kind::Unknown, "−" | "–" | "—") => foreign("write a plain `-`"),
            (Kind::Unknown, "+=" | "-=" | "*=" | "/=") => foreign(&format!("write `x = x {} y`", &self.text[..1])),
            (Kind::Unknown, text) if text.len() > NAME_BYTES_MAX => {
                (format!("this name is longer than {NAME_BYTES_MAX} characters"), "shorten it".into())
            }
            (Kind::Unknown, _) => foreign("names hold ASCII letters, digits and `_`; other text goes in double quotes"),
            _ => return None,
        })
    }
}
