//! The `run` command: every scenario on every broker, as often as asked.
//!
//! Brokers take turns run by run, so that a machine which changes speed treats them alike.

use std::fs::File;
use std::io::{self, Write};
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, ensure};
use clap::Args;
use procfs::process::Process;
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::endpoint::Endpoint;
use crate::meter::Run;
use crate::placement::Layout;
use crate::report::{self, Faults, Row};
use crate::scenario::{self, Scenario};
use crate::settings::{Load, Overrides, Phase};
use crate::{flow, requests, tls};

#[derive(Args)]
#[command(args_override_self = true)]
pub struct Suite {
    /// The loads to run; `list` shows them
    #[arg(default_value = "work")]
    scenarios: Vec<String>,
    /// A broker, as amqp[s]://user:password@host:port/vhost#label. Repeat it to compare brokers
    #[arg(long, short, required = true, env = "AMQP_URL", hide_env_values = true)]
    // Parsed later, because clap would quote a wrong one, password and all.
    url: Vec<String>,
    /// The authorities to trust for amqps, in PEM
    #[arg(long, value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    /// The broker's process, to measure its CPU and memory: one for each URL, 0 where there is none
    #[arg(long)]
    pid: Vec<i32>,
    /// Run each load this often, and report medians
    #[arg(long, default_value = "1")]
    runs: NonZero<usize>,
    /// Also write the summary as JSON; to - means instead of the table
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Print no line each second
    #[arg(long)]
    quiet: bool,
    #[command(flatten)]
    overrides: Overrides,
}

impl Suite {
    /// Returns whether every message arrived once and in order.
    pub fn run(&self) -> Result<bool> {
        let groups = self.scenarios.iter().map(|name| self.steps(name)).collect::<Result<Vec<_>>>()?;
        let brokers = self.brokers()?;
        let json_only = self.json.as_ref().is_some_and(|path| path.as_os_str() == "-");
        let json: Option<Box<dyn Write>> = match &self.json {
            Some(_) if json_only => Some(Box::new(io::stdout())),
            Some(path) => {
                Some(Box::new(File::create(path).with_context(|| format!("can't write {}", path.display()))?))
            }
            None => None,
        };
        let interrupted = Arc::new(AtomicBool::new(false));
        for signal in [SIGINT, SIGTERM] {
            // The first signal ends the run in good order, the second at once.
            signal_hook::flag::register_conditional_default(signal, interrupted.clone())?;
            signal_hook::flag::register(signal, interrupted.clone())?;
        }

        let mut rows = Vec::new();
        let outcome = groups.iter().try_for_each(|steps| {
            let mut group = Vec::new();
            let outcome = self.run_group(steps, &brokers, &interrupted, &mut group);
            group.sort_by_key(|&(place, _)| place);
            rows.extend(group.into_iter().map(|(_, row)| row));
            outcome
        });
        if !json_only {
            report::print(&rows);
        }
        if let Some(mut out) = json {
            writeln!(out, "{}", serde_json::to_string_pretty(&rows)?)?;
        }
        outcome.map(|()| !rows.iter().any(|row| row.faults.any()))
    }

    fn steps(&self, name: &str) -> Result<Vec<Scenario>> {
        let mut steps = scenario::find(name)?;
        for step in &mut steps {
            step.settings = self.overrides.apply(step.settings.clone());
            step.settings.validate().context(step.name)?;
        }
        Ok(steps)
    }

    fn brokers(&self) -> Result<Vec<(Endpoint, Option<Process>)>> {
        ensure!(self.pid.is_empty() || self.pid.len() == self.url.len(), "give one --pid for each --url, or none");
        let load = |path: &Path| tls::trusting(path).with_context(|| format!("can't use {}", path.display()));
        let trust = self.tls_ca.as_deref().map(load).transpose()?;
        let process = |index| {
            let pid = self.pid.get(index).filter(|&&pid| pid != 0);
            pid.map(|&pid| Process::new(pid).with_context(|| format!("there is no process {pid}"))).transpose()
        };
        let broker = |(index, url): (usize, &String)| {
            let endpoint: Endpoint = url.parse().with_context(|| format!("--url number {}", index + 1))?;
            Ok((Endpoint { trust: trust.clone(), ..endpoint }, process(index)?))
        };
        self.url.iter().enumerate().map(broker).collect()
    }

    /// Adds a row for each step and broker, under their indexes.
    fn run_group(
        &self,
        steps: &[Scenario],
        brokers: &[(Endpoint, Option<Process>)],
        interrupted: &AtomicBool,
        rows: &mut Vec<((usize, usize), Row)>,
    ) -> Result<()> {
        // A second run would find the backlog gone, or would fit into the memory that the first freed.
        let once = matches!(steps[0].settings.load, Load::Idle | Load::Messages(Phase::Drain));
        for _ in 0..if once { 1 } else { self.runs.get() } {
            for (broker_index, (endpoint, process)) in brokers.iter().enumerate() {
                for (step_index, Scenario { name, settings, .. }) in steps.iter().enumerate() {
                    if interrupted.load(Relaxed) {
                        return Ok(());
                    }
                    let title = format!("{name} on {}", endpoint.label);
                    let layout =
                        Layout::discover(endpoint, settings.placement, settings.timeout).context(title.clone())?;
                    let run = Run { title, settings, layout, broker: process.as_ref(), quiet: self.quiet, interrupted };
                    let (figures, faults) = match settings.load {
                        Load::Messages(phase) => flow::run(&run, phase),
                        Load::Requests(request) => {
                            requests::repeat(&run, request).map(|figures| (figures, Faults::default()))
                        }
                        Load::Idle => requests::idle(&run).map(|figures| (figures, Faults::default())),
                    }
                    .context(run.title)?;
                    let place = (step_index, broker_index);
                    let index = rows.iter().position(|row| row.0 == place).unwrap_or_else(|| {
                        rows.push((place, Row::new(name, endpoint.label.clone(), settings.clone())));
                        rows.len() - 1
                    });
                    rows[index].1.add(figures, faults);
                }
            }
        }
        Ok(())
    }
}
