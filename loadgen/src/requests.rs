//! Loads without messages: clients that wait for the answer to each request, and idle ones.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::time::{ClockId, clock_gettime};
use shardmq::amqp::method::*;

use crate::link::Link;
use crate::meter::{Meter, Run};
use crate::report::Figures;
use crate::settings::{Exchange, Request};
use crate::topology::Topology;

/// How often idle connections are checked for a heartbeat that is due.
const IDLE_TICK: Duration = Duration::from_millis(200);

pub fn repeat(run: &Run, request: Request) -> Result<Figures> {
    let settings = run.settings;
    ensure!(
        request == Request::Declare || settings.exchange != Exchange::Default,
        "the default exchange can't be bound"
    );
    let topology = Topology::new(run);
    let started = AtomicUsize::new(0);
    let figures = run.with_link(|link| topology.create(link)).and_then(|()| time(run, request, &topology, &started));
    let more_queues = if request == Request::Declare { started.into_inner() } else { 0 };
    let deleted = run.with_link(|link| topology.delete(link, more_queues)).context("can't clean up");
    figures.and_then(|figures| deleted.map(|_| figures))
}

fn time(run: &Run, request: Request, topology: &Topology, started: &AtomicUsize) -> Result<Figures> {
    let settings = run.settings;
    let connect = |client| Ok((run.connect()?, settings.quota(client, settings.clients)));
    let mut clients = (0..settings.clients).map(connect).collect::<Result<Vec<_>>>()?;
    let meter = Meter::start(run);
    let cpu_before = process_cpu_time()?;
    let measured = meter.measure(&mut clients, |(link, quota)| {
        for _ in 0..*quota {
            let start_ns = meter.now_ns();
            if meter.is_over(start_ns) {
                break;
            }
            perform(run, request, topology, link, started.fetch_add(1, Relaxed))?;
            meter.record_latencies([meter.now_ns() - start_ns]);
            meter.completed.fetch_add(1, Relaxed);
        }
        // The clients' threads may share CPUs, so they are judged together.
        Ok((process_cpu_time()? - cpu_before) / thread::available_parallelism()?.get().min(settings.clients) as u32)
    })?;
    ensure!(!measured.stalled, "the broker answered nothing for {:?} (see --timeout)", settings.timeout);
    clients.into_iter().try_for_each(|(link, _)| link.close())?;
    Ok(measured.figures)
}

fn perform(run: &Run, request: Request, topology: &Topology, link: &mut Link, number: usize) -> Result<()> {
    let new_route = topology.bindings() + number;
    match request {
        Request::Connect => {
            link.beat()?;
            run.with_link(|link| {
                let queue = declare_exclusive_queue(link)?;
                topology.send_bind_to(link, &queue, new_route);
                link.await_method(QueueBindOk::ID)
            })?;
        }
        Request::Declare => {
            topology.send_declare(link, run.settings.queues + number);
            link.await_method(QueueDeclareOk::ID)?;
        }
        Request::Bind | Request::BindAndUnbind => {
            topology.send_bind(link, new_route);
            link.await_method(QueueBindOk::ID)?;
            if request == Request::BindAndUnbind {
                topology.send_unbind(link, new_route);
                link.await_method(QueueUnbindOk::ID)?;
            }
        }
    }
    Ok(())
}

/// Opens connections, and then measures the broker while they do nothing.
pub fn idle(run: &Run) -> Result<Figures> {
    let clients = run.settings.clients;
    let before = run.broker_usage()?;
    let opening = Instant::now();
    let mut links: Vec<Link> = Vec::with_capacity(clients);
    let mut last_tick = opening;
    while links.len() < clients && !run.interrupted.load(Relaxed) {
        let mut link = run.connect().with_context(|| format!("after {} connections", links.len()))?;
        let queue = &declare_exclusive_queue(&mut link)?;
        link.call(BasicConsume { queue, ..Default::default() }, BasicConsumeOk::ID)?;
        links.push(link);
        if last_tick.elapsed() > IDLE_TICK {
            links.iter_mut().try_for_each(Link::beat)?;
            last_tick = Instant::now();
        }
    }
    let (count, seconds) = (links.len() as f64, opening.elapsed().as_secs_f64());

    let meter = Meter::start(run);
    let measured = meter.measure(&mut [&mut links], |links| {
        while !meter.is_over(meter.now_ns()) {
            thread::sleep(IDLE_TICK);
            links.iter_mut().try_for_each(Link::beat)?;
        }
        Ok(Duration::ZERO)
    })?;
    let growth =
        run.broker_usage()?.zip(before).map(|(now, then)| now.anonymous_bytes.saturating_sub(then.anonymous_bytes));
    links.into_iter().try_for_each(Link::close)?;
    let bytes_per_connection = growth.map(|bytes| bytes as f64 / count);
    Ok(Figures { count, seconds, rate: count / seconds, bytes_per_connection, ..measured.figures })
}

fn declare_exclusive_queue(link: &mut Link) -> Result<String> {
    let answer = link.call(QueueDeclare { exclusive: true, ..Default::default() }, QueueDeclareOk::ID)?;
    Ok(QueueDeclareOk::decode(&answer)?.queue.to_owned())
}

fn process_cpu_time() -> Result<Duration> {
    Ok(clock_gettime(ClockId::ProcessCPUTime).try_into()?)
}
