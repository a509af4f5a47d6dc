//! The syntax of `GLOB#VARIABLE`. A special character stands for itself inside brackets: `[#]`.

use std::path::{Path, PathBuf};

use dunlin_common::{Error, Result};
use regex_lite::Regex;
use serde::{Deserialize, Serialize};

const SPECIAL: [char; 5] = ['*', '?', '[', '{', '#'];

/// Unsupported formats are here too, so that they are refused as files and not as unknown names.
const EXTENSIONS: [&str; 16] = [
    "nc", "nc3", "nc4", "cdf", "netcdf", "h5", "hdf5", "npy", "npz", "grib", "grib2", "grb", "grb2", "csv", "parquet",
    "zarr",
];

/// Whether a run's argument names files, and not a data set or a URI.
pub fn names_files(argument: &str) -> bool {
    if argument.starts_with("http://") || argument.starts_with("https://") {
        return false;
    }
    let extension = argument.rsplit_once('.').map(|(_, extension)| extension.to_lowercase());
    argument.contains(SPECIAL)
        || ["/", "./", "../", "~/"].iter().any(|prefix| argument.starts_with(prefix))
        || extension.is_some_and(|extension| EXTENSIONS.contains(&extension.as_str()))
        || Path::new(argument).is_file()
}

/// The same pattern, in a form that means the same in a process with another current folder or home.
pub fn absolute(pattern: &str) -> Result<String> {
    let (base, rest) = match pattern.strip_prefix("~/") {
        Some(rest) => (std::env::home_dir().ok_or_else(|| Error::invalid("there is no home folder for `~`"))?, rest),
        None if pattern.starts_with('/') => (PathBuf::from("/"), &pattern[1..]),
        None => (std::env::current_dir()?, pattern),
    };
    // The name of a file that exists means that file, whatever characters it has.
    let literal = [rest, split(rest).0].into_iter().find(|path| base.join(path).is_file()).unwrap_or_default();
    let base =
        base.to_str().ok_or_else(|| Error::invalid("this folder's name is not UTF-8").in_file(base.display()))?;
    Ok(format!("{}/{}{}", escape(base.trim_end_matches('/')), escape(literal), &rest[literal.len()..]))
}

fn escape(path: &str) -> String {
    path.chars().map(|c| if SPECIAL.contains(&c) { format!("[{c}]") } else { c.into() }).collect()
}

/// The glob, and the variable after its last `#` that is not in brackets.
fn split(pattern: &str) -> (&str, Option<&str>) {
    let mut marks = pattern.rmatch_indices('#').map(|(at, _)| (&pattern[..at], &pattern[at + 1..]));
    match marks.find(|(glob, variable)| !(glob.ends_with('[') && variable.starts_with(']'))) {
        Some((glob, variable)) => (glob, Some(variable).filter(|name| !name.is_empty())),
        None => (pattern, None),
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Pattern {
    /// The last fixed folder.
    pub root: PathBuf,
    /// What lies below it. The last one matches files.
    pub components: Vec<Component>,
    pub labels: Vec<String>,
    pub variable: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Component {
    Name(String),
    Wild(Wildcard),
    /// `**`: any number of folders.
    Folders,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Wildcard(Vec<Token>);

#[derive(Clone, Serialize, Deserialize)]
enum Token {
    Literal(char),
    Regex(String),
    /// By its position in `Pattern::labels`.
    Label(usize),
}

impl Pattern {
    pub fn parse(pattern: &str) -> Result<Self> {
        let anchored = absolute(pattern)?;
        let (glob, variable) = split(&anchored);
        let mut labels = Vec::new();
        let mut components = Vec::new();
        for text in glob.split('/').filter(|text| !["", "."].contains(text)) {
            components.push(component(text, &mut labels).map_err(|error| error.in_file(pattern))?);
        }
        components.dedup_by(|a, b| matches!((a, b), (Component::Folders, Component::Folders)));
        if let None | Some(Component::Folders) = components.last() {
            components.push(component("*", &mut labels)?);
        }
        let mut root = PathBuf::from("/");
        while let [Component::Name(folder), _, ..] = &components[..] {
            root.push(folder);
            components.remove(0);
        }
        Ok(Self { root, components, labels, variable: variable.map(Into::into) })
    }
}

fn component(text: &str, labels: &mut Vec<String>) -> Result<Component> {
    if text == "**" {
        return Ok(Component::Folders);
    }
    let mut tokens = Vec::new();
    let mut rest = text;
    while let Some(first) = rest.chars().next() {
        rest = &rest[first.len_utf8()..];
        tokens.push(match first {
            '*' => Token::Regex(".*".into()),
            '?' => Token::Regex(".".into()),
            '[' => class(&mut rest)?,
            '{' => label(&mut rest, labels, &tokens)?,
            literal => Token::Literal(literal),
        });
    }
    let name = tokens.iter().map(|token| if let Token::Literal(c) = token { Some(*c) } else { None });
    Ok(name.collect::<Option<String>>().map_or(Component::Wild(Wildcard(tokens)), Component::Name))
}

/// What follows a `[`.
fn class(rest: &mut &str) -> Result<Token> {
    let negated = rest.starts_with(['!', '^']);
    let body = &rest[usize::from(negated)..];
    // A `]` that comes first is a member.
    let (end, _) = body.char_indices().skip(1).find(|&(_, c)| c == ']').ok_or_else(|| {
        Error::invalid("a `[` in the pattern is never closed").remedy("write `[[]` for the character itself")
    })?;
    *rest = &body[end + 1..];
    let members: Vec<char> = body[..end].chars().collect();
    if let ([only], false) = (&members[..], negated) {
        return Ok(Token::Literal(*only));
    }
    let mut regex = String::from(if negated { "[^" } else { "[" });
    let mut members = &members[..];
    while let [low, '-', high, others @ ..] | [low @ high, others @ ..] = members {
        regex += &format!("{}-{}", quote(*low), quote(*high));
        members = others;
    }
    Ok(Token::Regex(regex + "]"))
}

/// What follows a `{`.
fn label(rest: &mut &str, labels: &mut Vec<String>, before: &[Token]) -> Result<Token> {
    let is_name = |name: &str| {
        name.starts_with(|c: char| c.is_alphabetic() || c == '_')
            && name.chars().all(|c| c.is_alphanumeric() || c == '_')
    };
    let (name, after) = rest.split_once('}').filter(|(name, _)| is_name(name)).ok_or_else(|| {
        Error::invalid("braces in a pattern hold the name of a dimension, as in `{member}`")
            .remedy("use `[..]` for alternatives, and `[{]` for the character itself")
    })?;
    *rest = after;
    let position = labels.iter().position(|label| label == name).unwrap_or_else(|| {
        labels.push(name.into());
        labels.len() - 1
    });
    if before.iter().any(|token| matches!(token, Token::Label(other) if *other == position)) {
        return Err(Error::invalid(format!("`{{{name}}}` is twice in one name")).remedy("write `*` for one of them"));
    }
    Ok(Token::Label(position))
}

fn quote(c: char) -> String {
    format!("\\x{{{:x}}}", u32::from(c))
}

impl Wildcard {
    /// Whether it asks outright for names that start with a dot.
    pub fn admits_hidden(&self) -> bool {
        matches!(self.0[0], Token::Literal('.'))
    }

    /// Labels that are `known` from folders above must recur, and each new one is a group.
    /// A label takes as little as it can and `*` as much, so `*_{member}_v*` does what it seems to.
    pub fn regex(&self, known: &[String]) -> Result<Regex> {
        let translate = |token: &Token| match token {
            Token::Literal(c) => quote(*c),
            Token::Regex(regex) => regex.clone(),
            Token::Label(position) => known.get(*position).map_or("(.*?)".into(), |text| regex_lite::escape(text)),
        };
        Regex::new(&format!("(?s)^{}$", self.0.iter().map(translate).collect::<String>()))
            .map_err(|error| Error::invalid(format!("the pattern is malformed: {error}")))
    }
}
