//! Every crate that goes into a binary can be had under a licence that lets us ship it under ours.

use std::collections::BTreeSet;
use std::process::Command;

/// These ask for no more than a notice.
const PERMISSIVE: [&str; 8] =
    ["MIT", "Apache-2.0", "BSD-2-Clause", "BSD-3-Clause", "ISC", "Zlib", "BSL-1.0", "Unicode-3.0"];
/// The MPL covers only these crates' own files, which we don't change. glommio and dirs bring them.
const UNDER_THE_MPL: [&str; 2] = ["bitmaps", "option-ext"];

/// Takes AND as the outer operator, which errs on the strict side.
fn is_permissive(expression: &str) -> bool {
    expression.replace('/', " OR ").split(" AND ").all(|choices| {
        choices.trim_matches(['(', ')']).split(" OR ").any(|licence| PERMISSIVE.contains(&licence.trim()))
    })
}

#[test]
fn every_dependency_has_a_licence_from_the_list() {
    let mut tree = Command::new(env!("CARGO"));
    tree.args(["tree", "--locked", "--workspace", "--edges=normal", "--prefix=none", "--format={p}|{l}|"]);
    let output = tree.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let text = String::from_utf8(output.stdout).unwrap();
    let crates = text.lines().filter_map(|line| Some((line.split(' ').next()?, line.split('|').nth(1)?)));
    let others: BTreeSet<_> = crates.filter(|(_, licence)| !is_permissive(licence)).collect();
    let are_known = others.iter().all(|(_, licence)| licence.starts_with("MPL-2.0"));
    assert!(are_known && others.iter().map(|(name, _)| *name).eq(UNDER_THE_MPL), "not permissive: {others:?}");
}

#[test]
fn other_licences_are_refused() {
    assert!(["MIT/GPL-3.0", "(GPL-3.0 OR MIT) AND ISC"].into_iter().all(is_permissive));
    assert!(!["", "GPL-3.0", "MIT AND GPL-3.0", "(MIT OR ISC) AND GPL-3.0"].into_iter().any(is_permissive));
}
