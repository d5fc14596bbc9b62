//! A client of the management API, shardmq's or RabbitMQ's, over HTTP or HTTPS.
//!
//! A password goes to the host that was named and to no other: there are no proxies and no redirects.

use std::path::{Path, PathBuf};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::de::DeserializeOwned;
use serde_json::Value;
use ureq::Agent;
use ureq::http::{Method, Request, StatusCode, header};
use url::Url;

use super::failure::{Exit, Failure, Outcome};
use super::trust::Trust;
use super::{password, refusal};
use crate::catalog::GUEST;
use crate::limits::HTTP_SMALL_BODY_BYTES;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// For all but a `POST`: an import or a move takes as long as it takes.
const CALL_TIMEOUT: Duration = Duration::from_secs(120);
/// Well before the broker closes an idle connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);
const ANSWER_BYTES_MAX: u64 = 1 << 30;

/// A route under `/api/`. Each `{}` takes a name, which stays one segment whatever it holds.
macro_rules! route {
    ($form:literal $(, $name:expr)* $(,)?) => {
        &format!($form $(, $crate::cli::api::escape(&$name))*)
    };
}
pub(super) use route;

pub(super) fn escape(name: &str) -> String {
    utf8_percent_encode(name, NON_ALPHANUMERIC).to_string()
}

/// Where a broker is, and who asks.
#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub(super) struct Remote {
    /// The broker's management API
    #[arg(long, env = "SHARDMQ_URL", default_value = "http://localhost:15672", hide_env_values = true, global = true)]
    pub url: String,

    /// Who logs in [default: the user in the URL, or guest]
    #[arg(short, long, env = "SHARDMQ_USER", value_name = "NAME", global = true)]
    pub user: Option<String>,

    /// A file that holds the password. Without one it is taken from SHARDMQ_PASSWORD, or asked for
    #[arg(long, env = "SHARDMQ_PASSWORD_FILE", value_name = "FILE", global = true)]
    pub password_file: Option<PathBuf>,

    #[command(flatten)]
    pub trust: Trust,
}

pub(super) struct Login {
    pub user: String,
    pub password: String,
}

impl Login {
    /// What is given outright wins over the URL. Only guest's password is not asked for.
    pub fn find(url: &Url, user: Option<&str>, password_file: Option<&Path>, variable: &str) -> Outcome<Self> {
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let in_url = Some(url.username()).filter(|name| !name.is_empty()).map(decode);
        let user = user.map(str::to_owned).or(in_url).unwrap_or_else(|| GUEST.to_owned());
        let given = password_file.map(password::read).transpose()?;
        let password = match given.or_else(|| url.password().map(decode)).or_else(|| std::env::var(variable).ok()) {
            Some(password) => password,
            None if user == GUEST => GUEST.to_owned(),
            None => password::ask(&format!("Password of {user}"), &format!("{variable} or a password file"))?,
        };
        Ok(Self { user, password })
    }
}

/// The complaint doesn't quote the text, which may hold a password.
pub(super) fn parse_url(text: &str) -> Outcome<Url> {
    Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https")).ok_or_else(|| {
        Failure::new(Exit::Usage, "the URL of a management API looks like http://HOST:15672 or https://HOST:15671")
    })
}

impl Remote {
    pub fn connect(&self) -> Outcome<Api> {
        let url = parse_url(&self.url)?;
        let login = Login::find(&url, self.user.as_deref(), self.password_file.as_deref(), "SHARDMQ_PASSWORD")?;
        Api::new(&url, login, &self.trust)
    }
}

pub(super) struct Api {
    agent: Agent,
    /// Without the login, and without a last slash.
    pub address: String,
    pub login: Login,
}

impl Api {
    pub fn new(url: &Url, login: Login, trust: &Trust) -> Outcome<Self> {
        let mut config = Agent::config_builder()
            .http_status_as_error(false)
            .proxy(None)
            .max_redirects(0)
            .max_idle_age(IDLE_TIMEOUT)
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_await_100(Some(CONNECT_TIMEOUT))
            .user_agent(concat!("shardmq/", env!("CARGO_PKG_VERSION")));
        if url.scheme() == "https" {
            config = config.tls_config(trust.for_https()?);
        }
        let prefix = url.path().trim_end_matches('/').trim_end_matches("/api");
        let address = format!("{}{prefix}", url.origin().ascii_serialization());
        Ok(Self { agent: config.build().into(), address, login })
    }

    pub fn get<T: DeserializeOwned>(&self, route: &str) -> Outcome<T> {
        self.call(Method::GET, route, &[])
    }

    pub fn post<T: DeserializeOwned>(&self, route: &str, body: &Value) -> Outcome<T> {
        self.call(Method::POST, route, body.to_string().as_bytes())
    }

    pub fn put(&self, route: &str, body: &Value) -> Outcome {
        self.call::<Value>(Method::PUT, route, body.to_string().as_bytes()).map(drop)
    }

    pub fn delete(&self, route: &str) -> Outcome {
        self.call::<Value>(Method::DELETE, route, &[]).map(drop)
    }

    /// An answer without a body counts as `null`.
    pub fn call<T: DeserializeOwned>(&self, method: Method, route: &str, body: &[u8]) -> Outcome<T> {
        let (status, answer) = self
            .exchange(method, route, body)
            .map_err(|error| Failure::new(Exit::Unreachable, format!("no answer from {}: {error}", self.address)))?;
        if !status.is_success() {
            return Err(refusal::explain(self, route, status, &answer));
        }
        serde_json::from_slice(if answer.is_empty() { b"null" } else { &answer }).map_err(|error| {
            Failure::new(Exit::Failed, format!("{} doesn't answer as a management API does: {error}", self.address))
        })
    }

    fn exchange(&self, method: Method, route: &str, body: &[u8]) -> Result<(StatusCode, Vec<u8>), ureq::Error> {
        let credentials = BASE64_STANDARD.encode(format!("{}:{}", self.login.user, self.login.password));
        let timeout = (method != Method::POST).then_some(CALL_TIMEOUT);
        let mut request = Request::builder()
            .method(method)
            .uri(format!("{}/api/{route}", self.address))
            .header(header::AUTHORIZATION, format!("Basic {credentials}"))
            .header(header::CONTENT_TYPE, "application/json");
        // Or else a refusal that comes while the body is on its way would look like a broken connection.
        if body.len() > HTTP_SMALL_BODY_BYTES {
            request = request.header(header::EXPECT, "100-continue");
        }
        let mut response =
            self.agent.run(self.agent.configure_request(request.body(body)?).timeout_global(timeout).build())?;
        Ok((response.status(), response.body_mut().with_config().limit(ANSWER_BYTES_MAX).read_to_vec()?))
    }
}
