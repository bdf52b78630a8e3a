//! This command as its own child, for work that may hang, crash or run out of memory. It reports in lines of JSON.

use crate::child::{Event, Running};
use crate::{files, stop};
use anyhow::{Context, Result, bail};
use quantscope_exec::error::{Error, ErrorKind};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::ffi::OsString;
use std::io::Write;
use std::path::Path;
use std::process::Command;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

/// Libraries write to the same streams.
const MARK: &str = "quantscope:";
const TASK: &str = "task.json";

static IS_WORKER: AtomicBool = AtomicBool::new(false);
static LAUNCHER: OnceLock<Vec<OsString>> = OnceLock::new();

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Message {
    Progress {
        doing: String,
        done: u64,
        samples: u64,
    },
    /// A diagnosis has left its comparison in the folder.
    Compared,
    /// To the page: so many bytes follow this line.
    Part {
        name: String,
        bytes: u64,
    },
    Answer(serde_json::Value),
    Error(Error),
}

pub fn launch_by(launcher: Vec<OsString>) {
    _ = LAUNCHER.set(launcher);
}

fn own_command() -> Result<Command> {
    let Some((program, arguments)) = LAUNCHER.get().and_then(|launcher| launcher.split_first())
    else {
        return Ok(Command::new(
            std::env::current_exe().context("the command's own file is missing")?,
        ));
    };
    let mut command = Command::new(program);
    command.args(arguments);
    Ok(command)
}

/// With its kind, if the core gave it one.
pub fn failure(error: &anyhow::Error) -> Error {
    let kind = error
        .downcast_ref::<Error>()
        .map_or(ErrorKind::Invalid, |cause| cause.kind);
    Error {
        kind,
        message: format!("{error:#}"),
    }
}

/// Does nothing unless this process is a worker.
pub fn tell(message: &Message) {
    if let (true, Ok(json)) = (
        IS_WORKER.load(Ordering::Relaxed),
        serde_json::to_string(message),
    ) {
        _ = std::io::stdout().write_all(format!("\n{MARK}{json}\n").as_bytes());
    }
}

/// The worker's side. It stops when its input closes, as it also does if its parent dies.
pub fn work<T: DeserializeOwned, A: Serialize>(
    folder: &Path,
    work: impl FnOnce(T) -> Result<A>,
) -> Result<()> {
    IS_WORKER.store(true, Ordering::Relaxed);
    std::thread::spawn(|| {
        _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
        stop::request();
    });
    let answer = work(serde_json::from_slice(&std::fs::read(folder.join(TASK))?)?);
    tell(&match answer {
        Ok(answer) => Message::Answer(serde_json::to_value(answer)?),
        Err(error) => Message::Error(failure(&error)),
    });
    Ok(())
}

pub struct Worker {
    pub running: Running,
    /// What to call it in a message.
    name: &'static str,
}

impl Worker {
    /// `subcommand` is the hidden one that does this kind of task.
    pub fn start(
        name: &'static str,
        subcommand: &str,
        folder: &Path,
        task: &impl Serialize,
    ) -> Result<Worker> {
        files::write(&folder.join(TASK), serde_json::to_vec(task)?)?;
        let mut command = own_command()?;
        // Whatever it makes is then removed with the folder, however it ends.
        command
            .arg(subcommand)
            .arg(folder)
            .env("TMPDIR", folder)
            .env("ORT_DISABLE_TELEMETRY", "1");
        Ok(Worker {
            running: Running::start(&mut command)?,
            name,
        })
    }

    /// Calls `watch` every moment, with any progress. An error from that ends the worker.
    pub fn finish<A: DeserializeOwned>(
        mut self,
        mut watch: impl FnMut(Option<Message>) -> Result<()>,
    ) -> Result<A> {
        loop {
            stop::check()?;
            let mut progress = None;
            match self.running.next()? {
                Event::Line(line) => {
                    match line
                        .strip_prefix(MARK)
                        .and_then(|json| serde_json::from_str(json).ok())
                    {
                        Some(Message::Answer(answer)) => {
                            return Ok(serde_json::from_value(answer)?);
                        }
                        Some(Message::Error(error)) => return Err(error.into()),
                        Some(message) => progress = Some(message),
                        None => self.running.remember(line),
                    }
                }
                Event::Exited(status) => {
                    bail!(
                        "{} crashed or ran out of memory ({status}).{}",
                        self.name,
                        self.running.last_words()
                    )
                }
                Event::Quiet => {}
            }
            watch(progress)?;
        }
    }
}
