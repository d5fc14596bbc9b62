//! The broker's options. Each is declared once, for its flag, its environment variable and its key in the file.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use clap::{Args, ValueEnum, value_parser};
use tracing::level_filters::LevelFilter;

use super::password;
use crate::admin::{Listeners, Service};
use crate::catalog::{GUEST, Quotas};
use crate::limits::{MESSAGE_BYTES_MAX, SHARDS_MAX};
use crate::runtime::{self, Addresses, Config, StartError, TlsFiles};

/// Above any CPU number that Linux's affinity mask holds.
const CPUS_MAX: usize = 1024;
/// The default share of the memory for messages. Declarations may take half as much again.
const MEMORY_PERCENT: u64 = 40;
// RabbitMQ's, where tools look first.
const HTTP_PORT: u16 = 15672;
const METRICS_PORT: u16 = 15692;

// Also the options of the commands that work on a stopped broker's data.
#[derive(Args)]
pub(super) struct Place {
    /// A TOML file whose keys are the names of the broker's options
    #[arg(long, env = "SHARDMQ_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,

    /// Where messages and definitions are kept [default: $XDG_DATA_HOME/shardmq, or ~/.local/share/shardmq]
    #[arg(long, env = "SHARDMQ_DATA_DIR", value_name = "DIR")]
    pub data_dir: Option<PathBuf>,
}

impl Place {
    pub fn data_dir(&self) -> Result<PathBuf, StartError> {
        let default = || dirs::data_dir().map(|folder| folder.join("shardmq"));
        self.data_dir.clone().or_else(default).ok_or_else(|| {
            StartError::new("this user has no home folder to keep data in", "Name a folder with --data-dir")
        })
    }
}

#[derive(Args)]
pub(super) struct Options {
    #[command(flatten)]
    pub place: Place,

    /// Where to accept AMQP connections; may be repeated [default: 127.0.0.1:5672 and [::1]:5672]
    #[arg(long, env = "SHARDMQ_LISTEN", value_name = "ADDR", value_delimiter = ',', value_parser = parse_address)]
    listen: Vec<SocketAddr>,

    /// Where to accept AMQP over TLS; may be repeated [default with a certificate: 127.0.0.1:5671 and [::1]:5671]
    #[arg(long, env = "SHARDMQ_TLS_LISTEN", value_name = "ADDR", value_delimiter = ',', value_parser = parse_address)]
    tls_listen: Vec<SocketAddr>,

    /// Where to serve the management API, or off; may be repeated [default: 127.0.0.1:15672 and [::1]:15672]
    #[arg(long, env = "SHARDMQ_HTTP_LISTEN", value_name = "ADDR", value_delimiter = ',', value_parser = parse_address_or_off)]
    http_listen: Vec<AddressOrOff>,

    /// Where to serve the management API over TLS; may be repeated [default: off]
    #[arg(long, env = "SHARDMQ_HTTPS_LISTEN", value_name = "ADDR", value_delimiter = ',', value_parser = parse_address_or_off)]
    https_listen: Vec<AddressOrOff>,

    /// Where to serve metrics, which need no login, or off; may be repeated [default: 127.0.0.1:15692 and [::1]:15692]
    #[arg(long, env = "SHARDMQ_METRICS_LISTEN", value_name = "ADDR", value_delimiter = ',', value_parser = parse_address_or_off)]
    metrics_listen: Vec<AddressOrOff>,

    /// The server's certificate and its chain, in PEM. SIGHUP reloads the TLS files
    #[arg(long, env = "SHARDMQ_TLS_CERT", value_name = "FILE")]
    tls_cert: Option<PathBuf>,

    /// The certificate's private key, in PEM
    #[arg(long, env = "SHARDMQ_TLS_KEY", value_name = "FILE")]
    tls_key: Option<PathBuf>,

    /// The authorities whose client certificates are accepted, in PEM. EXTERNAL logs in as a certificate's common name
    #[arg(long, env = "SHARDMQ_TLS_CLIENT_CA", value_name = "FILE")]
    tls_client_ca: Option<PathBuf>,

    /// Refuse TLS clients that show no certificate
    #[arg(long, env = "SHARDMQ_TLS_REQUIRE_CLIENT_CERT")]
    tls_require_client_cert: bool,

    /// The first administrator, who takes the place of guest
    #[arg(long, env = "SHARDMQ_ADMIN_USER", value_name = "NAME")]
    admin_user: Option<String>,

    /// That user's password. Taken from the environment or the configuration file only, never as a flag
    #[arg(
        long,
        env = "SHARDMQ_ADMIN_PASSWORD",
        value_name = "TEXT",
        hide_env_values = true,
        hide_default_value = true
    )]
    admin_password: Option<String>,

    /// A file that holds that password
    #[arg(long, env = "SHARDMQ_ADMIN_PASSWORD_FILE", value_name = "FILE")]
    admin_password_file: Option<PathBuf>,

    /// Definitions to import at every start, in the JSON that shardmq and RabbitMQ export
    #[arg(long, env = "SHARDMQ_DEFINITIONS", value_name = "FILE")]
    pub definitions: Option<PathBuf>,

    /// The most connections in all [default: as many as the limit on open files allows]
    #[arg(long, env = "SHARDMQ_MAX_CONNECTIONS", value_name = "N")]
    max_connections: Option<u64>,

    /// The most channels in all
    #[arg(long, env = "SHARDMQ_MAX_CHANNELS", value_name = "N")]
    max_channels: Option<u64>,

    /// The most queues in all
    #[arg(long, env = "SHARDMQ_MAX_QUEUES", value_name = "N")]
    max_queues: Option<u64>,

    /// How many shards to run [default: one for each CPU that the affinity mask and the cgroup allow]
    #[arg(long, env = "SHARDMQ_SHARDS", value_name = "N", value_parser = value_parser!(u16).range(1..=SHARDS_MAX as i64))]
    shards: Option<u16>,

    /// The CPUs to pin shards to, such as 0-3,8 [default: those in the affinity mask]
    #[arg(long, env = "SHARDMQ_CPUS", value_name = "LIST", value_parser = parse_cpus)]
    cpus: Option<Cpus>,

    /// For how many microseconds an idle shard polls before it sleeps
    #[arg(long, env = "SHARDMQ_SPIN_US", value_name = "N", default_value_t = 0)]
    spin_us: u16,

    /// The memory that messages may take, and half as much declarations, such as 512MiB [default: 40% of the cgroup's or the machine's]
    #[arg(long, env = "SHARDMQ_MEMORY_LIMIT", value_name = "SIZE")]
    memory_limit: Option<ByteSize>,

    /// Publishers are blocked while less than this is free on the disk [default: 128 to 256MiB a shard, at most a quarter of the disk]
    #[arg(long, env = "SHARDMQ_DISK_FREE_LIMIT", value_name = "SIZE")]
    disk_free_limit: Option<ByteSize>,

    /// The largest message body, up to 1GiB
    #[arg(long, env = "SHARDMQ_MAX_MESSAGE_SIZE", value_name = "SIZE", default_value = "128MiB", value_parser = parse_message_size)]
    max_message_size: usize,

    /// off, error, warn, info, debug or trace
    #[arg(long, env = "SHARDMQ_LOG_LEVEL", value_name = "LEVEL", default_value = "info")]
    pub log_level: LevelFilter,

    /// Logs go to standard error, in this form
    #[arg(long, env = "SHARDMQ_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    pub log_format: LogFormat,
}

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum LogFormat {
    Text,
    Json,
}

#[derive(Clone)]
struct Cpus(Vec<usize>);

#[derive(Clone)]
struct AddressOrOff(Option<SocketAddr>);

fn addresses(given: &[AddressOrOff]) -> Vec<SocketAddr> {
    given.iter().filter_map(|address| address.0).collect()
}

impl Options {
    /// The name and the password.
    pub fn first_administrator(&self) -> Result<Option<(&str, String)>, StartError> {
        let read = |path| password::read(path).map_err(|cause| StartError::new(cause, "Check --admin-password-file"));
        let remedy = "Give SHARDMQ_ADMIN_USER, and one of SHARDMQ_ADMIN_PASSWORD and SHARDMQ_ADMIN_PASSWORD_FILE";
        match (
            self.admin_user.as_deref(),
            self.admin_password.clone(),
            self.admin_password_file.as_deref().map(read).transpose()?,
        ) {
            (None, None, None) => Ok(None),
            (Some(GUEST), ..) => {
                Err(StartError::new("the first administrator can't be called guest", "Choose another name"))
            }
            (Some(name), Some(password), None) | (Some(name), None, Some(password))
                if !name.is_empty() && !password.is_empty() =>
            {
                Ok(Some((name, password)))
            }
            _ => Err(StartError::new("the first administrator needs a name and one password, neither empty", remedy)),
        }
    }

    fn tls(&self) -> Result<Option<TlsFiles>, StartError> {
        let (client_authorities, require_client_certificate) =
            (self.tls_client_ca.clone(), self.tls_require_client_cert);
        match (self.tls_cert.clone(), self.tls_key.clone()) {
            _ if require_client_certificate && client_authorities.is_none() => Err(StartError::new(
                "client certificates are required, but no authority is named",
                "Give --tls-client-ca",
            )),
            (Some(certificate), Some(key)) => {
                Ok(Some(TlsFiles { certificate, key, client_authorities, require_client_certificate }))
            }
            (None, None)
                if client_authorities.is_none()
                    && self.tls_listen.is_empty()
                    && addresses(&self.https_listen).is_empty() =>
            {
                Ok(None)
            }
            _ => Err(StartError::new("TLS needs a certificate and its key", "Give both --tls-cert and --tls-key")),
        }
    }

    pub fn http_listeners(&self) -> Result<Listeners, StartError> {
        // Whoever moves AMQP's port may be running several brokers.
        let may_be_busy = !self.listen.is_empty();
        let or_default = |given: &[AddressOrOff], port| match given {
            [] => Addresses::Loopback { port, may_be_busy },
            _ => Addresses::Given(addresses(given)),
        };
        let mut listeners = Listeners::default();
        listeners.bind(Service::Http, or_default(&self.http_listen, HTTP_PORT))?;
        listeners.bind(Service::Https, Addresses::Given(addresses(&self.https_listen)))?;
        listeners.bind(Service::Metrics, or_default(&self.metrics_listen, METRICS_PORT))?;
        Ok(listeners)
    }

    /// Whether anything but the shards will read the catalog: the set-up, the API or the metrics.
    fn reads_catalog(&self) -> bool {
        let is_off = |given: &[AddressOrOff]| !given.is_empty() && addresses(given).is_empty();
        let serves_http =
            !is_off(&self.http_listen) || !is_off(&self.metrics_listen) || !addresses(&self.https_listen).is_empty();
        serves_http || self.admin_user.is_some() || self.definitions.is_some()
    }

    pub fn config(&self) -> Result<Config, StartError> {
        let allowed = runtime::allowed_cpus();
        let cpus = self.cpus.as_ref().map_or(&allowed, |cpus| &cpus.0).clone();
        if let Some(cpu) = cpus.iter().find(|cpu| !allowed.contains(cpu)) {
            return Err(StartError::new(
                format!("CPU {cpu} is not one that this process may use"),
                format!("Give --cpus some of {allowed:?}"),
            ));
        }
        // This also takes the cgroup's quota into account.
        let usable = std::thread::available_parallelism().map_or(1, usize::from).min(cpus.len());
        let default_shards = if self.cpus.is_some() { cpus.len() } else { usable };
        let shards = self.shards.map_or(default_shards.min(SHARDS_MAX), usize::from);
        if shards > usable {
            tracing::warn!(shards, cpus = usable, "more shards than CPUs: that works, but is slower than one for each");
        }
        let default_memory = || ByteSize(runtime::memory_bytes() * MEMORY_PERCENT / 100);
        Ok(Config {
            listen: self.listen.clone(),
            tls_listen: self.tls_listen.clone(),
            tls: self.tls()?,
            quotas: Quotas { connections: self.max_connections, channels: self.max_channels, queues: self.max_queues },
            shards,
            cpus,
            spin: Duration::from_micros(self.spin_us.into()),
            data_dir: self.place.data_dir()?,
            memory_limit_bytes: self.memory_limit.unwrap_or_else(default_memory).as_u64() as usize,
            disk_free_limit_bytes: self.disk_free_limit.map(|size| size.as_u64()),
            max_message_bytes: self.max_message_size,
            mirrors_catalog: self.reads_catalog(),
        })
    }
}

fn parse_address(text: &str) -> Result<SocketAddr, String> {
    let found = text
        .trim()
        .to_socket_addrs()
        .map_err(|error| format!("{error}; expected HOST:PORT, such as 0.0.0.0:5672"))?
        .next();
    found.ok_or_else(|| "the name has no address".to_owned())
}

fn parse_address_or_off(text: &str) -> Result<AddressOrOff, String> {
    (text.trim() != "off").then(|| parse_address(text)).transpose().map(AddressOrOff)
}

fn parse_cpus(text: &str) -> Result<Cpus, String> {
    let mut cpus = Vec::new();
    for part in text.split(',') {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        match (first.trim().parse::<usize>(), last.trim().parse::<usize>()) {
            (Ok(first), Ok(last)) if first <= last && last < CPUS_MAX => cpus.extend(first..=last),
            _ => return Err(format!("'{part}' is neither a CPU's number nor a range such as 0-3")),
        }
    }
    cpus.sort_unstable();
    cpus.dedup();
    Ok(Cpus(cpus))
}

fn parse_message_size(text: &str) -> Result<usize, String> {
    let bytes = text.parse::<ByteSize>()?.as_u64() as usize;
    if bytes <= MESSAGE_BYTES_MAX { Ok(bytes) } else { Err("it may be 1GiB at most".to_owned()) }
}
