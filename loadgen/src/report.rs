//! The results: figures and faults of each run, their medians, and the table that shows them.

use std::ops::AddAssign;

use comfy_table::{CellAlignment, Table, presets};
use serde::Serialize;

use crate::settings::{Load, Settings, Wait};

/// A thread that is busy for more of the time than this may be what limits the rate.
const SATURATED: f64 = 0.9;
/// A paced run that reaches less of its rate than this has fallen behind.
const ON_PACE: f64 = 0.97;

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Figures {
    /// Deliveries, requests or connections.
    pub count: f64,
    pub seconds: f64,
    pub rate: f64,
    pub p50_us: Option<f64>,
    pub p99_us: Option<f64>,
    pub p999_us: Option<f64>,
    pub max_us: Option<f64>,
    /// The share of the time that the generator's busiest thread worked.
    pub generator_busy: f64,
    /// The broker's CPU time: in cores, and for each thing counted.
    pub broker_busy: Option<f64>,
    pub broker_cpu_us: Option<f64>,
    /// The peak of the broker's resident memory that no file backs.
    pub anonymous_bytes: Option<f64>,
    pub bytes_per_connection: Option<f64>,
}

impl Figures {
    /// The median of each figure on its own.
    fn median(runs: &[Self]) -> Self {
        let of = |figure: fn(&Self) -> Option<f64>| median(runs.iter().filter_map(figure).collect());
        Self {
            count: of(|run| Some(run.count)).unwrap_or_default(),
            seconds: of(|run| Some(run.seconds)).unwrap_or_default(),
            rate: of(|run| Some(run.rate)).unwrap_or_default(),
            p50_us: of(|run| run.p50_us),
            p99_us: of(|run| run.p99_us),
            p999_us: of(|run| run.p999_us),
            max_us: of(|run| run.max_us),
            generator_busy: of(|run| Some(run.generator_busy)).unwrap_or_default(),
            broker_busy: of(|run| run.broker_busy),
            broker_cpu_us: of(|run| run.broker_cpu_us),
            anonymous_bytes: of(|run| run.anonymous_bytes),
            bytes_per_connection: of(|run| run.bytes_per_connection),
        }
    }
}

fn median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    let last = values.len().checked_sub(1)?;
    Some(values[last / 2].midpoint(values[last.div_ceil(2)]))
}

macro_rules! faults {
    ($($(#[$attribute:meta])* $name:ident,)*) => {
        /// How many messages failed each check.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
        pub struct Faults { $($(#[$attribute])* pub $name: u64),* }

        impl Faults {
            fn describe(&self) -> String {
                let counts = [$((self.$name, stringify!($name))),*].into_iter().filter(|&(count, _)| count > 0);
                counts.map(|(count, name)| format!("{count} {name}")).collect::<Vec<_>>().join(", ")
            }
        }

        impl AddAssign for Faults {
            fn add_assign(&mut self, other: Self) {
                $(self.$name += other.$name;)*
            }
        }
    };
}

faults! {
    lost,
    duplicated,
    reordered,
    /// Of the wrong size, in the wrong queue, or never sent.
    foreign,
    /// Still delivered, or in a queue, after every message had arrived.
    surplus,
    /// Delivered before their wait was over.
    early,
    /// Delivered while another consumer had an unacked message of their group.
    shared,
    /// Delivered from a stream without the next offset.
    misnumbered,
}

impl Faults {
    pub fn any(&self) -> bool {
        *self != Self::default()
    }
}

/// One scenario on one broker.
#[derive(Serialize)]
pub struct Row {
    pub scenario: &'static str,
    pub broker: String,
    pub settings: Settings,
    median: Figures,
    /// Over all runs.
    pub faults: Faults,
    generator_limited: bool,
    runs: Vec<Figures>,
}

impl Row {
    pub fn new(scenario: &'static str, broker: String, settings: Settings) -> Self {
        let (median, faults) = Default::default();
        Self { scenario, broker, settings, median, faults, generator_limited: false, runs: Vec::new() }
    }

    pub fn add(&mut self, figures: Figures, faults: Faults) {
        self.runs.push(figures);
        self.faults += faults;
        self.median = Figures::median(&self.runs);
        // A paced loop writes as often as it can, so it is always busy and yet keeps up.
        self.generator_limited =
            self.median.generator_busy > SATURATED && (self.settings.rate == 0 || self.is_behind());
    }

    fn is_behind(&self) -> bool {
        let Figures { rate, seconds, .. } = self.median;
        // A run goes on after its last publish for as long as messages wait.
        let waits = self.settings.wait != Wait::None;
        let publishing = if waits { 1.0 - self.settings.max_wait.as_secs_f64() / seconds } else { 1.0 };
        rate < ON_PACE * publishing * (self.settings.rate * self.settings.copies()) as f64
    }

    fn notes(&self) -> impl Iterator<Item = String> {
        let Figures { generator_busy, broker_busy, bytes_per_connection, .. } = self.median;
        let certainty = if broker_busy.is_some_and(|busy| busy < SATURATED) { "is" } else { "may be" };
        let notes = [
            self.faults.any().then(|| format!("FAILED: {}", self.faults.describe())),
            self.is_behind().then(|| format!("didn't hold {} a second", human::count(self.settings.rate as f64))),
            self.generator_limited.then(|| {
                format!(
                    "the generator {certainty} the bottleneck ({} busy); try --threads",
                    human::percent(generator_busy)
                )
            }),
            (self.settings.load == Load::Idle).then(|| match bytes_per_connection {
                Some(bytes) => format!("{} for each connection", human::bytes(bytes)),
                None => "memory is measured only with --pid".to_owned(),
            }),
        ];
        notes.into_iter().flatten().map(|note| format!("{} on {}: {note}", self.scenario, self.broker))
    }
}

pub fn print(rows: &[Row]) {
    let cells = |row: &Row| {
        let figures = &row.median;
        let first = rows.iter().find(|other| other.scenario == row.scenario).filter(|first| !std::ptr::eq(*first, row));
        [
            ("scenario", Some(row.scenario.to_owned())),
            ("broker", Some(row.broker.clone())),
            ("a second", Some(human::count(figures.rate))),
            ("first ÷ this", first.map(|first| human::count(first.median.rate / figures.rate))),
            ("p50", figures.p50_us.map(human::micros)),
            ("p99", figures.p99_us.map(human::micros)),
            ("p99.9", figures.p999_us.map(human::micros)),
            ("CPU each", figures.broker_cpu_us.map(human::micros)),
            ("CPU", figures.broker_busy.map(human::percent)),
            ("memory", figures.anonymous_bytes.map(human::bytes)),
            ("generator", Some(human::percent(figures.generator_busy))),
        ]
    };
    let lines: Vec<_> = rows.iter().map(cells).collect();
    let Some(first) = lines.first() else { return };
    let used: Vec<_> = (0..first.len()).filter(|&column| lines.iter().any(|line| line[column].1.is_some())).collect();
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_header(used.iter().map(|&column| first[column].0));
    table.add_rows(lines.iter().map(|line| used.iter().map(|&column| line[column].1.as_deref().unwrap_or(""))));
    table.column_iter_mut().skip(2).for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    println!("{}", table.trim_fmt());
    rows.iter().flat_map(Row::notes).for_each(|note| println!("{note}"));
}

/// Numbers to three digits, with their units.
pub mod human {
    fn scaled(mut value: f64, units: &[&str]) -> String {
        let mut unit = 0;
        while value >= 999.5 && unit + 1 < units.len() {
            (value, unit) = (value / 1000.0, unit + 1);
        }
        let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
        format!("{value:.decimals$}{}", units[unit])
    }

    pub fn count(value: f64) -> String {
        scaled(value, &["", "k", "M"])
    }

    pub fn micros(value: f64) -> String {
        scaled(value * 1000.0, &[" ns", " µs", " ms", " s"])
    }

    pub fn percent(share: f64) -> String {
        format!("{:.*}%", usize::from(share < 0.1), share * 100.0)
    }

    pub fn bytes(value: f64) -> String {
        bytesize::ByteSize(value as u64).to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_is_the_middle_or_between_the_two_middles() {
        assert_eq!(median(vec![9.0, 1.0, 2.0]), Some(2.0));
        assert_eq!(median(vec![9.0, 1.0, 2.0, 4.0]), Some(3.0));
        assert_eq!(median(vec![]), None);
    }

    #[test]
    fn numbers_have_three_digits() {
        assert_eq!([7.0, 999.7, 25_640.0, 135e6].map(human::count), ["7.00", "1.00k", "25.6k", "135M"]);
        assert_eq!([0.052, 1500.0].map(human::micros), ["52.0 ns", "1.50 ms"]);
    }

    #[test]
    fn a_busy_generator_is_blamed_unless_it_holds_its_rate() {
        let blamed = |rate, generator_busy| {
            let mut row = Row::new("any", String::new(), Settings { rate, ..Settings::default() });
            row.add(Figures { rate: 1000.0, generator_busy, ..Figures::default() }, Faults::default());
            row.generator_limited
        };
        assert_eq!(
            [blamed(0, 0.99), blamed(0, 0.5), blamed(1000, 0.99), blamed(2000, 0.99)],
            [true, false, false, true]
        );
    }
}
