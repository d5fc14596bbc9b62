//! `shardmq migrate`: copies a running broker's definitions, and moves its queued messages here.
//!
//! It keeps no state. What is still in the old broker's queues is what remains to be done, because
//! a message is acknowledged there only once it is stored here. A stream says itself how far it is copied.

mod carry;
mod definitions;
mod report;
mod source;
mod stream;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use clap::{Args, ValueEnum};
use indicatif::{ProgressBar, ProgressStyle};
use regex::Regex;
use serde_json::Value;
use signal_hook::consts::{SIGINT, SIGTERM};

use self::carry::Carrier;
use self::report::{Queue, Report};
use self::source::Source;
use super::api::{Api, Login, parse_url};
use super::failure::{Exit, Failure, Outcome};
use super::output::printable;
use super::remote::{Format, Task};
use super::trust::Trust;

/// Messages reach queues that were emptied already, as dead letters or from publishers. A few more
/// rounds fetch those, and a publisher that never stops is named in the end.
const ROUNDS_MAX: usize = 3;
const PRODUCT: &str = "shardmq";

#[derive(Args)]
pub(super) struct Migrate {
    /// The old broker's management API, such as http://admin@old-host:15672
    #[arg(long, env = "SHARDMQ_FROM", value_name = "URL", hide_env_values = true)]
    from: String,
    /// A file that holds the password there. Without one it is taken from SHARDMQ_FROM_PASSWORD, or asked for
    #[arg(long, value_name = "FILE")]
    from_password_file: Option<PathBuf>,
    /// Where it speaks AMQP, such as amqps://old-host:5671 [default: the API's host, and the port that it names]
    #[arg(long, value_name = "URL")]
    from_amqp: Option<String>,
    /// The authorities to trust there, in PEM [default: the system's]
    #[arg(long, value_name = "FILE")]
    from_ca_file: Option<PathBuf>,
    /// A client certificate and its key to show there, in one PEM file
    #[arg(long, value_name = "FILE")]
    from_identity_file: Option<PathBuf>,

    /// Only this virtual host and its users; may be repeated [default: all]
    #[arg(short = 'p', long = "vhost", value_name = "NAME")]
    vhosts: Vec<String>,
    /// Move only the messages of queues whose names this matches
    #[arg(long, value_name = "REGEX")]
    queues: Option<Regex>,
    /// Do only one of the two
    #[arg(long, value_name = "PART")]
    only: Option<Part>,
    /// Take messages also from queues that have consumers
    #[arg(long)]
    despite_consumers: bool,
    /// Check and count all, and change nothing
    #[arg(short = 'n', long)]
    dry_run: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Definitions,
    Messages,
}

impl Task for Migrate {
    fn run(self, here: &Api, format: Format) -> Outcome {
        let url = parse_url(&self.from)?;
        let trust = Trust { ca_file: self.from_ca_file.clone(), identity_file: self.from_identity_file.clone() };
        let login = Login::find(&url, None, self.from_password_file.as_deref(), "SHARDMQ_FROM_PASSWORD")?;
        let there = Api::new(&url, login, &trust)?;
        let overview = there.get("overview")?;
        check_ends(&overview, &here.get("overview")?, here)?;
        let vhosts = self.choose_vhosts(&there)?;

        let executor = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let mut report = Report::new(self.dry_run);
        // The old broker is asked for everything first, so that a wrong address changes nothing.
        let mut source = None;
        if self.only != Some(Part::Definitions) {
            let source = source.insert(Source::find(&there, &url, self.from_amqp.as_deref(), &trust, &overview)?);
            report.queues = source.queues(&vhosts, self.queues.as_ref())?;
            executor.block_on(source.survey(here, &mut report.queues, self.despite_consumers))?;
        }
        if self.only != Some(Part::Messages) {
            let chosen = (!self.vhosts.is_empty()).then_some(&*vhosts);
            report.definitions = Some(definitions::copy(&there, here, chosen, self.dry_run)?);
        }
        let outcome = match source.filter(|_| !self.dry_run) {
            Some(mut source) => {
                let outcome = executor.block_on(self.move_messages(&mut source, here, &mut report.queues));
                executor.block_on(source.hang_up());
                outcome
            }
            None => Ok(()),
        };
        format.print(&report.json(), || report.lines())?;
        outcome.and_then(|()| report.verdict())
    }
}

impl Migrate {
    fn choose_vhosts(&self, there: &Api) -> Outcome<Vec<String>> {
        let all: Vec<Value> = there.get("vhosts?columns=name")?;
        let mut names: Vec<String> = all.iter().filter_map(|vhost| vhost["name"].as_str()).map(Into::into).collect();
        if let Some(unknown) = self.vhosts.iter().find(|name| !names.contains(name)) {
            return Err(Failure::new(Exit::NotFound, format!("{} has no virtual host '{unknown}'", there.address)));
        }
        names.retain(|name| self.vhosts.is_empty() || self.vhosts.contains(name));
        Ok(names)
    }

    async fn move_messages(&self, source: &mut Source<'_>, here: &Api, queues: &mut [Queue]) -> Outcome {
        let interrupted = Arc::new(AtomicBool::new(false));
        for signal in [SIGINT, SIGTERM] {
            // The first lets the messages under way arrive, and a second ends the process.
            signal_hook::flag::register_conditional_default(signal, interrupted.clone())?;
            signal_hook::flag::register(signal, interrupted.clone())?;
        }
        let style = ProgressStyle::with_template("{bar:30} {human_pos}/{human_len}, {eta} left  {wide_msg}");
        let bar = ProgressBar::new(0).with_style(style.expect("the template is valid"));
        let carrier = Carrier { here, bar: &bar, interrupted: &interrupted };
        for _ in 0..ROUNDS_MAX {
            let waiting: u64 = queues.iter().filter(|queue| queue.is_waiting()).map(|queue| queue.left).sum();
            if waiting == 0 {
                break;
            }
            bar.set_length(bar.position() + waiting);
            for queue in queues.iter_mut().filter(|queue| queue.is_waiting()) {
                bar.set_message(printable(&queue.name));
                let outcome = carrier.carry(source, queue).await;
                source.settle(outcome, queue)?;
                if interrupted.load(Ordering::Relaxed) {
                    return Err(Failure::new(Exit::Failed, "interrupted. The same command goes on from here"));
                }
            }
            source.survey(here, queues, self.despite_consumers).await?;
        }
        for queue in queues.iter_mut().filter(|queue| queue.is_waiting()) {
            queue.obstacle = Some("more keep coming. Stop its publishers, and run this again".to_owned());
        }
        Ok(())
    }
}

/// Mixing the two up must not feed a broker its own messages, or change the old one.
fn check_ends(old: &Value, new: &Value, here: &Api) -> Outcome {
    if new["product_name"] != PRODUCT {
        let cause = format!("{} is not shardmq. Name the new broker with --url", here.address);
        return Err(Failure::new(Exit::Usage, cause));
    }
    if ["product_name", "cluster_name", "listeners"].iter().all(|key| old[key] == new[key]) {
        return Err(Failure::new(Exit::Usage, "--from and --url name the same broker"));
    }
    Ok(())
}
