//! Other programs, run so that they cannot hang the command or outlive it.

use crate::stop::{self, Hold};
use anyhow::{Context, Result};
use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

const TICK: Duration = Duration::from_millis(5);
const LINES_KEPT: usize = 12;
const MAX_LINE_BYTES: u64 = 1 << 20;

pub struct Running {
    child: Child,
    lines: mpsc::Receiver<String>,
    last_lines: VecDeque<String>,
    /// How long it may take to clean up, once its input is closed.
    pub grace: Duration,
    _hold: Option<Hold>,
}

pub enum Event {
    /// From its output or its error stream.
    Line(String),
    Quiet,
    Exited(ExitStatus),
}

impl Running {
    pub fn start(command: &mut Command) -> Result<Running> {
        // There is no hold to be had while cleaning up after a stop.
        let (hold, (output, writer)) = (Hold::new().ok(), std::io::pipe()?);
        // In a group of its own, Ctrl-C reaches it only through us.
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(command, 0);
        let spawned = command
            .stdin(Stdio::piped())
            .stdout(writer.try_clone()?)
            .stderr(writer)
            .spawn();
        // The command holds the pipe open otherwise.
        command.stdout(Stdio::null()).stderr(Stdio::null());
        let child = spawned.with_context(|| {
            format!("{}: it cannot be started", command.get_program().display())
        })?;
        let (sender, lines) = mpsc::sync_channel(64);
        std::thread::spawn(move || {
            let (mut output, mut line) = (BufReader::new(output), Vec::new());
            while (&mut output)
                .take(MAX_LINE_BYTES)
                .read_until(b'\n', &mut line)
                .is_ok_and(|count| count > 0)
                && sender
                    .send(String::from_utf8_lossy(&line).trim_end().into())
                    .is_ok()
            {
                line.clear();
            }
        });
        Ok(Running {
            child,
            lines,
            last_lines: VecDeque::new(),
            grace: Duration::ZERO,
            _hold: hold,
        })
    }

    /// Returns within a moment.
    pub fn next(&mut self) -> Result<Event> {
        let status = self.child.try_wait()?;
        // What it wrote last may still be on its way, and a daemon that it started may keep the pipe open.
        match (
            self.lines
                .recv_timeout(if status.is_some() { 100 * TICK } else { TICK }),
            status,
        ) {
            (Ok(line), _) => Ok(Event::Line(line)),
            (_, Some(status)) => Ok(Event::Exited(status)),
            (Err(mpsc::RecvTimeoutError::Timeout), None) => Ok(Event::Quiet),
            (Err(mpsc::RecvTimeoutError::Disconnected), None) => {
                std::thread::sleep(TICK / 5);
                Ok(Event::Quiet)
            }
        }
    }

    pub fn remember(&mut self, line: String) {
        self.last_lines
            .extend((!line.is_empty()).then(|| line.chars().take(400).collect()));
        if self.last_lines.len() > LINES_KEPT {
            self.last_lines.pop_front();
        }
    }

    /// To end a message with.
    pub fn last_words(&self) -> String {
        self.last_lines
            .iter()
            .map(|line| format!("\n  {line}"))
            .collect()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        drop(self.child.stdin.take());
        let end = Instant::now() + self.grace;
        while Instant::now() < end
            && self
                .next()
                .is_ok_and(|event| !matches!(event, Event::Exited(_)))
        {}
        if self.child.try_wait().is_ok_and(|status| status.is_none()) {
            #[cfg(unix)]
            {
                use rustix::process::{Pid, Signal, kill_process_group};
                _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
            }
            _ = self.child.kill();
            _ = self.child.wait();
        }
    }
}

pub struct Finished {
    /// `None` if it ran out of time.
    pub status: Option<ExitStatus>,
    /// The first thousand.
    pub lines: Vec<String>,
    pub last_words: String,
}

impl Finished {
    pub fn succeeded(&self) -> bool {
        self.status.is_some_and(|status| status.success())
    }
}

/// Runs a command to its end. One that cleans up is not interrupted.
pub fn run(command: &mut Command, limit: Duration, cleans_up: bool) -> Result<Finished> {
    let (mut running, started, mut lines) = (Running::start(command)?, Instant::now(), Vec::new());
    drop(running.child.stdin.take());
    let status = loop {
        if !cleans_up {
            stop::check()?;
        }
        match running.next()? {
            Event::Exited(status) => break Some(status),
            _ if started.elapsed() > limit => break None,
            Event::Line(line) => {
                lines.extend((lines.len() < 1000).then(|| line.clone()));
                running.remember(line);
            }
            Event::Quiet => {}
        }
    };
    Ok(Finished {
        status,
        lines,
        last_words: running.last_words(),
    })
}
