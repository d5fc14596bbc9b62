//! All that commands print. Names and bodies are anyone's text, so nothing here lets a character
//! through that a terminal would obey.

use std::io::{self, BufWriter, Write};

use serde_json::Value;

use super::failure::Outcome;

/// Control characters, and those that break a line or reverse the text around them.
fn is_obeyed(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Writes such characters as JSON would, which keeps JSON what it was.
pub(super) fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\n' => shown.push_str("\\n"),
            '\r' => shown.push_str("\\r"),
            '\t' => shown.push_str("\\t"),
            _ if is_obeyed(character) => shown.push_str(&format!("\\u{:04x}", character as u32)),
            _ => shown.push(character),
        }
    }
    shown
}

/// One line of standard output.
pub(super) fn line(text: &str) -> Outcome {
    lines([text])
}

pub(super) fn lines(lines: impl IntoIterator<Item: AsRef<str>>) -> Outcome {
    let mut output = BufWriter::new(io::stdout().lock());
    lines.into_iter().try_for_each(|line| writeln!(output, "{}", printable(line.as_ref())))?;
    Ok(output.flush()?)
}

/// One line of standard error. If that is closed, there is nobody to tell.
pub(super) fn note(text: &str) {
    _ = writeln!(io::stderr(), "{}", printable(text));
}

pub(super) fn json(value: &Value) -> Outcome {
    lines(format!("{value:#}").lines())
}
