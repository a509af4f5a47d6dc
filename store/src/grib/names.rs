//! What ecCodes calls a parameter, a type of level, a centre or a type of data.
//!
//! A name can depend on more than the code: temperature is `t`, but `2t` at two metres. Of the rules
//! in `names.tsv` that a field meets, that with the most conditions wins, and then the last.

use std::collections::HashMap;
use std::sync::LazyLock;

pub const ECMWF: i64 = 98;

/// The fact that chooses between ecCodes' old names (0) and its new ones. It adds nothing to a rule's rank.
pub const ERA: &str = "era";

/// What rules ask about a field, under the names that `make_names.py` gives. `None` is "missing".
pub type Facts = Vec<(&'static str, Option<i64>)>;

/// By code, the rest of each line. Few are ever looked at, so they are parsed only then.
static RULES: LazyLock<HashMap<&str, Vec<&str>>> = LazyLock::new(|| {
    let mut rules: HashMap<_, Vec<_>> = HashMap::new();
    for (code, rule) in include_str!("names.tsv").lines().filter_map(|line| line.split_once('\t')) {
        rules.entry(code).or_default().push(rule);
    }
    rules
});

pub struct Parameter {
    /// Its numbers in the message, with dots between them.
    pub code: String,
    pub name: String,
    pub id: Option<f64>,
    pub units: Option<&'static str>,
    /// What cfgrib calls the variable, and what ecCodes used to.
    pub aliases: Vec<String>,
}

/// Remembers its answers, as a file asks the same few questions over and over.
#[derive(Default)]
pub struct Names(HashMap<(String, i64, Facts), Option<&'static str>>);

impl Names {
    /// `centre` is the one whose local tables apply.
    pub fn parameter(&mut self, code: &str, centre: i64, facts: &Facts) -> Parameter {
        let mut answer = self.answer(code, centre, facts).unwrap_or_default().split('\t');
        let mut next = || answer.next().filter(|text| !text.is_empty());
        let name = next().map_or_else(|| format!("var{}", code.replace('.', "_")), str::to_owned);
        let (id, units) = (next().and_then(|id| id.parse().ok()), next());
        Parameter { code: code.into(), name, id, units, aliases: next().map(Into::into).into_iter().collect() }
    }

    pub fn level(&mut self, edition: u8, code: u8, centre: i64, facts: &Facts) -> Option<&'static str> {
        self.answer(&format!("L{edition}.{code}"), centre, facts)
    }

    fn answer(&mut self, code: &str, centre: i64, facts: &Facts) -> Option<&'static str> {
        *self.0.entry((code.into(), centre, facts.clone())).or_insert_with(|| look_up(code, centre, facts))
    }
}

pub fn centre(code: i64) -> String {
    look_up(&format!("C{code}"), 0, &[]).map_or_else(|| code.to_string(), str::to_owned)
}

pub fn mars_type(code: i64) -> Option<&'static str> {
    look_up(&format!("T{code}"), 0, &[])
}

fn look_up(code: &str, centre: i64, facts: &[(&str, Option<i64>)]) -> Option<&'static str> {
    let holds =
        |condition: &str| condition.split_once('=').is_some_and(|(fact, x)| facts.contains(&(fact, x.parse().ok())));
    let rank = |rule: &&'static str| {
        let (scope, rest) = rule.split_once('\t')?;
        let (conditions, answer) = rest.split_once('\t')?;
        let applies = matches!(scope, "0" | "-") || scope.parse() == Ok(centre);
        let conditions = conditions.split_whitespace();
        (applies && conditions.clone().all(holds))
            .then(|| ((scope != "-", conditions.filter(|condition| !condition.starts_with(ERA)).count()), answer))
    };
    RULES.get(code)?.iter().filter_map(rank).max_by_key(|(rank, _)| *rank).map(|(_, answer)| answer)
}
