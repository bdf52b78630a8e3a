//! `quantscope serve`: the page, and a few fixed operations for it, on loopback.

mod gate;
mod job;
pub mod operations;
mod routes;

use crate::device::{self, Settings};
use crate::site;
use crate::stop::{self, Hold};
use crate::threads::Threads;
use anyhow::{Context, Result, ensure};
use gate::Gate;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use std::net::Ipv4Addr;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::timeout;

const MAX_CONNECTIONS: usize = 64;
/// How long a client may keep us waiting for its headers, for more of its body, or to read.
const PATIENCE: Duration = Duration::from_secs(30);
/// How often a wait looks for a request to stop.
const TICK: Duration = Duration::from_millis(50);

#[derive(Clone, clap::Args)]
pub struct Arguments {
    /// [default: any free one]
    #[arg(long, value_name = "N", default_value_t = 0, hide_default_value = true)]
    port: u16,
    /// Let a page that is hosted there pair with this bridge. May be repeated
    #[arg(long, value_name = "ORIGIN", value_parser = gate::parse_origin)]
    allow_origin: Vec<String>,
    /// Print the link, and open no browser
    #[arg(long)]
    no_open: bool,
    /// The most that the files of one job may take
    #[arg(long, value_name = "MB", default_value_t = 32_000, value_parser = clap::value_parser!(u32).range(1..))]
    max_upload: u32,
    /// How many jobs may run at once
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = clap::value_parser!(u32).range(1..=32))]
    max_jobs: u32,
    /// How long a whole job may take
    #[arg(long, value_name = "SECONDS", default_value_t = 14_400, value_parser = clap::value_parser!(u32).range(1..))]
    job_timeout: u32,
    #[command(flatten)]
    threads: Threads,
    #[command(flatten)]
    settings: Settings,
}

struct Bridge {
    arguments: Arguments,
    gate: Gate,
    jobs: Arc<Semaphore>,
    /// Listing devices starts programs too.
    listing: Arc<Semaphore>,
}

async fn serve(arguments: &Arguments) -> Result<()> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, arguments.port)).await;
    let listener = listener.with_context(|| {
        format!(
            "port {} cannot be used. Leave --port out to take a free one",
            arguments.port
        )
    })?;
    let address = listener.local_addr()?;
    let [jobs, listing, connections] = [arguments.max_jobs as usize, 1, MAX_CONNECTIONS]
        .map(|most| Arc::new(Semaphore::new(most)));
    let gate = Gate::new(address.port(), &arguments.allow_origin)?;
    let link = format!("http://{address}/#bridge={}.{}", address.port(), gate.token);
    println!("{link}");
    eprintln!(
        "Open that link, or paste it into a hosted page. Whoever has it can use your devices. Ctrl-C stops the bridge."
    );
    if !arguments.no_open && site::file("/").is_some() && open::that_detached(&link).is_err() {
        eprintln!("No browser could be opened.");
    }
    let bridge = Arc::new(Bridge {
        arguments: arguments.clone(),
        gate,
        jobs,
        listing,
    });
    while !stop::is_requested() {
        let Ok(Ok((stream, _))) = timeout(TICK, listener.accept()).await else {
            continue;
        };
        let (Ok(permit), bridge) = (connections.clone().try_acquire_owned(), bridge.clone()) else {
            continue;
        };
        tokio::spawn(async move {
            let service =
                hyper::service::service_fn(|request| routes::answer(bridge.clone(), request));
            let mut builder = http1::Builder::new();
            _ = builder
                .timer(TokioTimer::new())
                .header_read_timeout(PATIENCE)
                .serve_connection(TokioIo::new(stream), service)
                .await;
            drop(permit);
        });
    }
    // Each job cleans up, and then tells its page.
    _ = bridge.jobs.acquire_many(arguments.max_jobs).await;
    tokio::time::sleep(TICK).await;
    Ok(())
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    ensure!(
        site::file("/").is_some() || !arguments.allow_origin.is_empty(),
        "{} Or pair a hosted page with --allow-origin.",
        site::MISSING
    );
    device::check(&arguments.settings)?;
    let _hold = Hold::new()?;
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?
        .block_on(serve(arguments))?;
    Ok(ExitCode::SUCCESS)
}
