//! Translates between the names in a script and those on one broker.

use std::sync::LazyLock;

use lapin::uri::AMQPUri;
use regex::{Captures, Regex};

use crate::script::{LOGIN, PREFIX};

pub struct Names {
    /// Keeps this play apart from all others on the broker.
    prefix: String,
    /// The user and virtual host as error texts quote them, each with its stand-in.
    login: [(String, String); 2],
    /// The queue names and consumer tags that the broker made up, in the order that they first came.
    made_up: Vec<String>,
}

impl Names {
    pub fn new(url: &AMQPUri, seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        Self {
            prefix: std::iter::repeat_with(|| rng.alphanumeric()).take(PREFIX.len()).collect(),
            login: [
                (format!("was '{}'", url.authority.userinfo.username), format!("was '{LOGIN}'")),
                (format!("vhost '{}'", url.vhost), "vhost '/'".to_owned()),
            ],
            made_up: Vec::new(),
        }
    }

    /// Puts this play's prefix into encoded frames. No length changes.
    pub fn localise(&self, frames: &mut [u8]) {
        for start in memchr::memmem::find_iter(frames, PREFIX).collect::<Vec<_>>() {
            frames[start..][..PREFIX.len()].copy_from_slice(self.prefix.as_bytes());
        }
    }

    /// `text` as it would read from any broker.
    pub fn normalise(&mut self, text: &str) -> String {
        static MADE_UP: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(amq\.(?:gen|ctag)-)[\w-]{22}").unwrap());
        static TOKEN: LazyLock<Regex> = LazyLock::new(|| Regex::new(r#"reply-to\.[^"']+"#).unwrap());
        static USER: LazyLock<Regex> = LazyLock::new(|| Regex::new(r#"user_id: Some\("[^"]*"\)"#).unwrap());
        let text = MADE_UP.replace_all(text, |name: &Captures<'_>| {
            let number = self.made_up.iter().position(|known| *known == name[0]).unwrap_or_else(|| {
                self.made_up.push(name[0].to_owned());
                self.made_up.len() - 1
            });
            format!("{}{number}", &name[1])
        });
        let text = TOKEN.replace_all(&text, "reply-to.TOKEN");
        let text = USER.replace_all(&text, format!("user_id: Some({LOGIN:?})"));
        let text = text.replace(&self.prefix, "").replace(PREFIX, "");
        self.login.iter().fold(text, |text, (real, stand_in)| text.replace(real, stand_in))
    }
}
