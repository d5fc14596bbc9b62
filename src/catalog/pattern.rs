//! The regular expressions of permissions and policies. As in RabbitMQ, they are not anchored.

use fancy_regex::{Expr, Regex, RegexBuilder};
use serde::{Deserialize, Serialize};

use crate::amqp::SHORT_STRING_MAX_BYTES;
use crate::limits::MIB;

// A plain pattern matches in linear time. These bound one with look-around or back-references, which
// runs on a shard too: how often it may go back, and how many steps it may take forwards each time.
const BACKTRACK_MAX: usize = 2_000;
const STEPS_MAX: usize = 2_000;
const COMPILED_BYTES_MAX: usize = MIB;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Pattern {
    text: String,
    /// `None` matches everything.
    regex: Option<Regex>,
}

impl Pattern {
    pub(super) fn everything() -> Self {
        Self { text: ".*".to_owned(), regex: None }
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    #[inline]
    pub fn matches_everything(&self) -> bool {
        self.regex.is_none()
    }

    /// A match that takes too long counts as none.
    pub fn matches(&self, name: &str) -> bool {
        self.regex.as_ref().is_none_or(|regex| regex.is_match(name).unwrap_or(false))
    }
}

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let regex = (text != ".*").then(|| compile(&text)).transpose();
        Ok(Self { regex: regex.map_err(|error| format!("invalid pattern '{text}': {error}"))?, text })
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> Self {
        pattern.text
    }
}

fn compile(text: &str) -> Result<Regex, Box<dyn std::error::Error>> {
    let is_plain = regex::RegexBuilder::new(text).size_limit(COMPILED_BYTES_MAX).build().is_ok();
    if !is_plain && steps(&Expr::parse_tree(text)?.expr) > STEPS_MAX {
        return Err("it could take too long to match".into());
    }
    Ok(RegexBuilder::new(text).backtrack_limit(BACKTRACK_MAX).delegate_size_limit(COMPILED_BYTES_MAX).build()?)
}

/// The most steps forwards that a match against a name can take.
fn steps(expression: &Expr) -> usize {
    let inner = expression.children_iter().map(steps).fold(0, usize::saturating_add).max(1);
    match *expression {
        Expr::Repeat { lo, hi, .. } => inner.saturating_mul(hi.min(SHORT_STRING_MAX_BYTES).max(lo)),
        Expr::SubroutineCall(_) => usize::MAX,
        _ => inner,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn look_around_works_unless_it_could_stall_a_shard() {
        for text in [r"^(?!amq\.).*", "^((?!amq).)*$"] {
            let pattern = Pattern::try_from(text.to_owned()).unwrap();
            assert!(pattern.matches(&"x".repeat(255)) && !pattern.matches("amq.gen"));
        }
        for text in ["((((?=.)){1000}){1000}){1000}", "((?=((?=.*).)*).)*"] {
            assert!(Pattern::try_from(text.to_owned()).unwrap_err().contains("too long"));
        }
    }
}
