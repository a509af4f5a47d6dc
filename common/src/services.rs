//! A processor's service description: the functions it offers, as `services.xml`.

use quick_xml::events::Event;
use serde::{Deserialize, Serialize};

use crate::program::Type;
use crate::{Error, Result};

/// The namespace of the built-in functions, which workflows call by their bare names.
pub const CORE: &str = "core";

/// The XML Schema of `services.xml`.
pub const SCHEMA: &str = include_str!("../services.xsd");

/// Room for some ten thousand functions.
pub const XML_BYTES_MAX: usize = 4 << 20;
const XML_DEPTH_MAX: usize = 16;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename = "services")]
pub struct Services {
    #[serde(rename = "@url")]
    pub url: String,
    /// The most that one run may take out of the site.
    #[serde(rename = "@export-bytes-max")]
    pub export_bytes_max: u64,
    #[serde(rename = "function", default)]
    pub functions: Vec<Function>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename = "function")]
pub struct Function {
    #[serde(rename = "@name")]
    pub name: String,
    #[serde(rename = "@namespace")]
    pub namespace: String,
    /// It is associative and its two arguments may be swapped, so pieces may meet in any order.
    #[serde(rename = "@commutative", default)]
    pub commutative: bool,
    /// Its result has a value for every cell of its arguments, so it makes no data smaller.
    #[serde(rename = "@cellwise", default)]
    pub cellwise: bool,
    pub summary: String,
    /// What it reads, in the order of a call, then what it writes. A call's value is the one
    /// written argument, or a record of them if there are several.
    #[serde(rename = "argument", default)]
    pub arguments: Vec<Argument>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Argument {
    #[serde(rename = "@name")]
    pub name: String,
    #[serde(rename = "@access")]
    pub access: Access,
    #[serde(rename = "@type")]
    pub kind: Type,
    #[serde(rename = "@optional", default)]
    pub optional: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Access {
    Read,
    Write,
}

impl Function {
    /// `namespace.name`
    pub fn full_name(&self) -> String {
        format!("{}.{}", self.namespace, self.name)
    }

    pub fn reads(&self) -> impl Iterator<Item = &Argument> {
        self.arguments.iter().filter(|argument| argument.access == Access::Read)
    }

    pub fn writes(&self) -> impl Iterator<Item = &Argument> {
        self.arguments.iter().filter(|argument| argument.access == Access::Write)
    }

    /// `sum(x: array, dim: dims?) -> array`
    pub fn signature(&self) -> String {
        let declare = |arg: &Argument| format!("{}: {}{}", arg.name, arg.kind, if arg.optional { "?" } else { "" });
        let name = if self.namespace == CORE { self.name.clone() } else { self.full_name() };
        let reads: Vec<String> = self.reads().map(declare).collect();
        let gives = match &self.writes().collect::<Vec<_>>()[..] {
            [only] => only.kind.to_string(),
            several => format!("({})", several.iter().map(|arg| declare(arg)).collect::<Vec<_>>().join(", ")),
        };
        format!("{name}({}) -> {gives}", reads.join(", "))
    }

    pub fn to_xml(&self) -> String {
        to_xml(self)
    }
}

impl Services {
    pub fn to_xml(&self) -> String {
        to_xml(self)
    }

    pub fn from_xml(xml: &str) -> Result<Self> {
        if xml.len() > XML_BYTES_MAX {
            return Err(Error::invalid(format!("its services.xml is over the limit of {XML_BYTES_MAX} bytes")));
        }
        // Checked first, so that no part of the reader's work depends on how deep a document goes.
        let (mut reader, mut depth) = (quick_xml::Reader::from_str(xml), 0usize);
        while let Ok(event) = reader.read_event() {
            match event {
                Event::Start(_) if depth == XML_DEPTH_MAX => {
                    return Err(Error::invalid(format!("its services.xml is nested more than {XML_DEPTH_MAX} deep")));
                }
                Event::Start(_) => depth += 1,
                Event::End(_) => depth = depth.saturating_sub(1),
                Event::Eof => break,
                _ => {}
            }
        }
        quick_xml::de::from_str(xml)
            .map_err(|error| Error::invalid(format!("its services.xml cannot be read: {error}")))
    }
}

fn to_xml(element: &impl Serialize) -> String {
    let mut xml = String::from("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n");
    let mut serializer = quick_xml::se::Serializer::new(&mut xml);
    serializer.indent(' ', 2);
    element.serialize(serializer).expect("descriptions hold only named elements and attributes");
    xml + "\n"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn damaged_and_outlandish_documents_are_refused() {
        let wrap = |inner: &str| format!(r#"<services url="u" export-bytes-max="1">{inner}</services>"#);
        let function = r#"<function name="f" namespace="n"><summary>a &lt; b</summary></function>"#;
        assert_eq!(Services::from_xml(&wrap(function)).unwrap().functions[0].summary, "a < b");
        let whole = wrap(function);
        assert!((0..whole.len()).all(|len| Services::from_xml(&whole[..len]).is_err()));

        let nested = |tag: &str| wrap(&(format!("<{tag}>").repeat(150_000) + &format!("</{tag}>").repeat(150_000)));
        let entities: String = (1..30).map(|n| format!(r#"<!ENTITY e{n} "&e{0};&e{0};">"#, n - 1)).collect();
        let bomb = format!(r#"<!DOCTYPE s [<!ENTITY e0 "x">{entities}]>{}"#, wrap(&function.replace("&lt;", "&e29;")));
        for xml in [nested("function"), nested("x"), bomb, wrap(&function.repeat(XML_BYTES_MAX / function.len() + 1))] {
            assert!(Services::from_xml(&xml).is_err());
        }
    }
}
