//! A job is one request. Its body brings the files, its response the progress and then the results, and closing it cancels.

use super::gate::Refusal;
use super::operations::{COMPARED, REQUEST, Task, WORKER};
use super::{Bridge, PATIENCE, TICK};
use crate::files::Scratch;
use crate::stop;
use crate::worker::{Message, Worker, failure};
use anyhow::{Context, Result, bail, ensure};
use http_body_util::BodyExt;
use hyper::StatusCode;
use hyper::body::{Body, Bytes, Frame, Incoming};
use quantscope_exec::error::Error;
use quantscope_exec::words::Count;
use std::convert::Infallible;
use std::io::Read;
use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio::time::timeout;

/// For a worker to stop its runner, and clear its folder on a phone.
const GRACE: Duration = Duration::from_secs(10);

pub struct Reply(mpsc::Receiver<Bytes>);

impl Body for Reply {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut std::task::Context,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        self.0
            .poll_recv(context)
            .map(|bytes| bytes.map(|bytes| Ok(Frame::data(bytes))))
    }
}

pub fn max_bytes(bridge: &Bridge) -> u64 {
    u64::from(bridge.arguments.max_upload) * 1_000_000
}

struct Job {
    bridge: Arc<Bridge>,
    started: Instant,
}

impl Job {
    fn check_time(&self) -> Result<()> {
        stop::check()?;
        let limit = self.bridge.arguments.job_timeout;
        ensure!(
            self.started.elapsed().as_secs() < u64::from(limit),
            "The job took more than {limit} s, and was stopped. If it needs longer, start the bridge with a higher --job-timeout."
        );
        Ok(())
    }

    async fn receive(&self, body: &mut Incoming, mut file: impl AsyncWrite + Unpin) -> Result<()> {
        let mut heard = Instant::now();
        loop {
            self.check_time()?;
            match timeout(TICK, body.frame()).await {
                Ok(Some(frame)) => {
                    file.write_all(frame?.data_ref().map_or(&[], |bytes| bytes))
                        .await?;
                    heard = Instant::now();
                }
                Ok(None) => return Ok(file.flush().await?),
                Err(_) => ensure!(heard.elapsed() < PATIENCE, "they stopped coming"),
            }
        }
    }

    async fn store(&self, body: &mut Incoming) -> Result<Scratch> {
        let scratch = Scratch::new()?;
        self.receive(
            body,
            tokio::fs::File::create(scratch.path().join(REQUEST)).await?,
        )
        .await?;
        Ok(scratch)
    }

    fn send(&self, page: &mpsc::Sender<Bytes>, bytes: impl Into<Bytes>) -> Result<()> {
        let waiting = Instant::now();
        while waiting.elapsed() < PATIENCE {
            if let Ok(room) =
                Handle::current().block_on(async { timeout(TICK, page.reserve()).await })
            {
                room?.send(bytes.into());
                return Ok(());
            }
            self.check_time()?;
        }
        bail!("the page stopped reading")
    }

    fn say(&self, page: &mpsc::Sender<Bytes>, message: &Message) -> Result<()> {
        self.send(page, serde_json::to_string(message)? + "\n")
    }

    /// Returns the names of the files that the worker left.
    fn supervise(&self, folder: &Path, page: &mpsc::Sender<Bytes>) -> Result<Vec<String>> {
        let arguments = &self.bridge.arguments;
        let task = Task {
            settings: arguments.settings.clone(),
            threads: arguments.threads.clone(),
        };
        let mut worker = Worker::start("The bridge's worker", WORKER, folder, &task)?;
        worker.running.grace = GRACE;
        worker.finish(|progress| {
            self.check_time()?;
            ensure!(!page.is_closed(), "cancelled");
            match progress {
                Some(Message::Compared) => self.deliver(folder, COMPARED, page),
                progress => progress
                    .iter()
                    .try_for_each(|progress| self.say(page, progress)),
            }
        })
    }

    fn deliver(&self, folder: &Path, name: &str, page: &mpsc::Sender<Bytes>) -> Result<()> {
        let mut file = std::fs::File::open(folder.join(name))?;
        self.say(
            page,
            &Message::Part {
                name: name.into(),
                bytes: file.metadata()?.len(),
            },
        )?;
        loop {
            let mut piece = Vec::new();
            if (&mut file).take(1 << 20).read_to_end(&mut piece)? == 0 {
                return Ok(());
            }
            self.send(page, piece)?;
        }
    }
}

fn explain(error: &anyhow::Error) -> Error {
    let failure = failure(error);
    if stop::is_requested() {
        Error {
            message: "The bridge was stopped.".into(),
            ..failure
        }
    } else {
        failure
    }
}

pub async fn start(bridge: Arc<Bridge>, mut body: Incoming) -> Result<Reply, Refusal> {
    let size = body.size_hint().exact();
    let size = size.ok_or_else(|| {
        Refusal(
            StatusCode::LENGTH_REQUIRED,
            "A job must state its length.".into(),
        )
    })?;
    if size > max_bytes(&bridge) {
        let message = format!(
            "The files take {size} bytes, past the bridge's limit of {} MB. Raise --max-upload.",
            bridge.arguments.max_upload
        );
        return Err(Refusal(StatusCode::PAYLOAD_TOO_LARGE, message));
    }
    let (permit, job) = (
        bridge.jobs.clone().try_acquire_owned(),
        Job {
            bridge,
            started: Instant::now(),
        },
    );
    let stored = match permit {
        Ok(permit) => match job
            .store(&mut body)
            .await
            .context("The bridge could not store the files in its temporary folder")
        {
            Ok(scratch) => Ok((permit, scratch)),
            Err(error) => Err(Refusal(
                StatusCode::INSUFFICIENT_STORAGE,
                explain(&error).message,
            )),
        },
        Err(_) => {
            let message = format!(
                "The bridge is busy with {}, which is its limit. Try again when one is done.",
                Count(job.bridge.arguments.max_jobs as usize, "job")
            );
            Err(Refusal(StatusCode::TOO_MANY_REQUESTS, message))
        }
    };
    if stored.is_err() {
        // A browser shows a response only once it has sent all of its request.
        _ = timeout(PATIENCE, job.receive(&mut body, tokio::io::sink())).await;
    }
    let ((permit, scratch), (page, reply)) = (stored?, mpsc::channel(8));
    tokio::task::spawn_blocking(move || {
        let names = job.supervise(scratch.path(), &page);
        let delivered = names.map(|names| {
            names
                .iter()
                .try_for_each(|name| job.deliver(scratch.path(), name, &page))
        });
        drop(scratch);
        match delivered {
            Ok(Ok(())) => _ = job.say(&page, &Message::Answer(().into())),
            // The page sees that the results are cut short.
            Ok(Err(_)) => {}
            Err(error) => _ = job.say(&page, &Message::Error(explain(&error))),
        }
        drop(permit);
    });
    Ok(Reply(reply))
}
