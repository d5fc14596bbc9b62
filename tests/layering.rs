//! The rooms of `src/` build on each other in one direction, and only `runtime` touches the machine.
//! That is what lets a simulator run the real logic. Sources are read as tokens, so comments and strings don't count.

use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// Names that bring in an executor, a thread, a lock, a file, a socket, a clock or unchecked code.
const RUNTIME_ONLY: &[&str] = &[
    "glommio",
    "tokio",
    "thread",
    "crossbeam_channel",
    "Mutex",
    "RwLock",
    "async",
    "await",
    "fs",
    "rustix",
    "socket2",
    "TcpListener",
    "TcpStream",
    "Instant",
    "SystemTime",
    "UNIX_EPOCH",
    "unsafe",
];

/// No shard runs these rooms. `cli` reads the files that options name and waits for brokers'
/// answers; `admin` serves HTTP on a thread of its own.
fn is_allowed(room: &str, name: &str) -> bool {
    match room {
        "cli" => ["fs", "thread", "tokio", "async", "await"].contains(&name),
        "admin" => !["glommio", "unsafe"].contains(&name),
        _ => false,
    }
}

fn tokens(source: &str) -> Vec<TokenTree> {
    source.parse::<TokenStream>().expect("the source is Rust").into_iter().collect()
}

fn source_dir() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

/// The modules that `lib.rs` declares, in its order.
fn rooms() -> Vec<String> {
    let words: Vec<_> =
        tokens(&fs::read_to_string(source_dir().join("lib.rs")).unwrap()).iter().map(ToString::to_string).collect();
    words.windows(2).filter(|pair| pair[0] == "mod").map(|pair| pair[1].clone()).collect()
}

fn sources_under(path: PathBuf) -> Vec<PathBuf> {
    match fs::read_dir(&path) {
        Ok(entries) => entries.flat_map(|entry| sources_under(entry.unwrap().path())).collect(),
        Err(_) if path.extension().is_some_and(|extension| extension == "rs") => vec![path],
        Err(_) => Vec::new(),
    }
}

/// What some source mentions.
#[derive(Default)]
struct Mentions {
    names: Vec<String>,
    /// The names that follow a path to the crate's root.
    roots: Vec<String>,
}

impl Mentions {
    /// `depth` is how many `super`s lead from the source's module to the crate's root.
    fn of(source: &str, depth: usize) -> Self {
        let mut mentions = Self::default();
        mentions.scan(&tokens(source), depth);
        mentions
    }

    fn scan(&mut self, tokens: &[TokenTree], depth: usize) {
        // How far the path so far has climbed.
        let mut climbed = 0;
        for (index, token) in tokens.iter().enumerate() {
            match token {
                TokenTree::Punct(punct) if punct.as_char() == ':' => continue,
                TokenTree::Ident(name) if name == "crate" || name == "super" => {
                    climbed = if name == "crate" { depth } else { climbed + 1 };
                    continue;
                }
                TokenTree::Ident(name) => {
                    self.names.push(name.to_string());
                    self.roots.extend((climbed == depth).then(|| name.to_string()));
                }
                TokenTree::Group(group) => {
                    let inner: Vec<_> = group.stream().into_iter().collect();
                    if climbed == depth {
                        let paths = inner.split(|token| token.to_string() == ",");
                        self.roots.extend(paths.filter_map(<[_]>::first).map(ToString::to_string));
                    }
                    let is_module = group.delimiter() == Delimiter::Brace
                        && matches!(&tokens[..index], [.., TokenTree::Ident(keyword), _] if keyword == "mod");
                    self.scan(&inner, depth + usize::from(is_module));
                }
                _ => {}
            }
            climbed = 0;
        }
    }
}

/// A line for each name that `offending` picks from a file of `room`.
fn offences(room: &str, offending: impl Fn(Mentions) -> Vec<String>) -> Vec<String> {
    let in_file = |file: PathBuf| {
        let path = file.strip_prefix(source_dir()).unwrap();
        let depth = path.iter().count() - usize::from(path.ends_with("mod.rs"));
        let names = offending(Mentions::of(&fs::read_to_string(&file).unwrap(), depth));
        names.iter().map(|name| format!("src/{} names `{name}`", path.display())).collect::<Vec<_>>()
    };
    let folder = source_dir().join(room);
    let sources = if folder.is_dir() { sources_under(folder) } else { vec![folder.with_extension("rs")] };
    sources.into_iter().flat_map(in_file).collect()
}

#[test]
fn a_room_uses_only_those_listed_before_it() {
    let rooms = rooms();
    let mut found = Vec::new();
    for (index, room) in rooms.iter().enumerate() {
        let later = &rooms[index + 1..];
        found.extend(offences(room, |mentions| mentions.roots.into_iter().filter(|it| later.contains(it)).collect()));
    }
    assert!(found.is_empty(), "these imports point against the order in src/lib.rs: {found:#?}");
}

#[test]
fn only_the_runtime_touches_the_machine() {
    let touches = |room: &str| {
        let is_barred = |name: &str| RUNTIME_ONLY.contains(&name) && !is_allowed(room, name);
        offences(room, |mentions| mentions.names.into_iter().filter(|name| is_barred(name)).collect())
    };
    assert!(!touches("runtime").is_empty(), "the search is blind");
    let found: Vec<_> = rooms().iter().filter(|room| *room != "runtime").flat_map(|room| touches(room)).collect();
    assert!(found.is_empty(), "these belong in src/runtime: {found:#?}");
}

#[test]
fn every_way_to_name_a_room_is_seen() {
    let source = r#"
        //! crate::comment
        use crate::plain::Item;
        use crate::{grouped::{self, inner}, second};
        use super::sibling;
        use super::super::climbed;
        pub(crate) fn f() { crate::inline::call("crate::string") }
        mod tests { use super::super::sibling; use super::super::super::nested; }
    "#;
    assert_eq!(Mentions::of(source, 2).roots, ["plain", "grouped", "second", "climbed", "inline", "nested"]);
}
