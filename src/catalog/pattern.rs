//! The regular expressions of permissions and policies. As in RabbitMQ, they are not anchored.

use fancy_regex::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};

/// Bounds the time of one match of a pattern with look-around or back-references, on a shard.
const BACKTRACK_MAX: usize = 10_000;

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
        let compile = || {
            RegexBuilder::new(&text)
                .backtrack_limit(BACKTRACK_MAX)
                .build()
                .map_err(|error| format!("invalid pattern '{text}': {error}"))
        };
        let regex = if text == ".*" { None } else { Some(compile()?) };
        Ok(Self { text, regex })
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> Self {
        pattern.text
    }
}
