//! A processor's service description: the functions it offers, as `services.xml`.

use serde::{Deserialize, Serialize};

use crate::program::Type;
use crate::{Error, Result};

/// The namespace of the built-in functions, which workflows call by their bare names.
pub const CORE: &str = "core";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename = "services")]
pub struct Services {
    #[serde(rename = "@url")]
    pub url: String,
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
