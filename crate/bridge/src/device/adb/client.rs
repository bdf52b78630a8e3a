//! The adb client.

use crate::child::{self, Finished};
use crate::device::Settings;
use anyhow::{Context, Result, bail};
use std::ffi::OsStr;
use std::process::Command;
use std::time::Duration;

/// A line of `adb devices -l`.
pub struct Attached {
    pub serial: String,
    /// `device` when it is ready.
    state: String,
    pub model: String,
}

impl Attached {
    pub fn check_ready(&self) -> Result<()> {
        let advice = match &*self.state {
            "device" => return Ok(()),
            "unauthorized" => "Unlock it, and allow USB debugging.",
            _ => "Plug it in again, and see what `adb devices` says.",
        };
        bail!("adb:{} is not ready: adb says \"{}\". {advice}", self.serial, self.state)
    }
}

pub struct Client<'a> {
    pub settings: &'a Settings,
    pub serial: Option<String>,
}

/// A command line for the device's shell, in which each word is only ever a word.
pub fn quoted<'a>(words: impl IntoIterator<Item = &'a str>) -> Result<String> {
    Ok(shlex::try_join(words)?)
}

impl Client<'_> {
    fn command(&self) -> Command {
        let mut command = Command::new(&self.settings.adb.adb);
        if let Some(host) = &self.settings.adb.adb_host {
            match host.rsplit_once(':').filter(|(name, _)| !name.contains(':') || name.ends_with(']')) {
                Some((name, port)) => command.args(["-H", name, "-P", port]),
                None => command.args(["-H", host]),
            };
        }
        command.args(self.serial.iter().flat_map(|serial| ["-s", serial]));
        command
    }

    /// `doing` names the step, as in "while pushing the inputs".
    pub fn call<S: AsRef<OsStr>>(
        &self,
        doing: &str,
        arguments: impl IntoIterator<Item = S>,
    ) -> Result<Finished> {
        self.call_advising(doing, arguments, "")
    }

    /// `advice` is for a step that fails though the phone is there.
    pub fn call_advising<S: AsRef<OsStr>>(
        &self,
        doing: &str,
        arguments: impl IntoIterator<Item = S>,
        advice: &str,
    ) -> Result<Finished> {
        let limit = self.settings.timeout();
        let finished = child::run(self.command().args(arguments), limit, false)?;
        let (name, said) = (
            self.serial.as_ref().map_or("adb".into(), |serial| format!("adb:{serial}")),
            &finished.last_words,
        );
        match finished.status {
            Some(status) if status.success() => Ok(finished),
            None => bail!(
                "{name} did not finish {doing} in {} s, and was stopped. If it needs longer, raise --timeout.{said}",
                limit.as_secs()
            ),
            Some(_) if self.is_gone() => {
                bail!("{name} was disconnected while {doing}. Plug it in, and run again.{said}")
            }
            Some(status) => bail!("{name} failed while {doing} ({status}).{advice}{said}"),
        }
    }

    pub fn shell(&self, doing: &str, line: &str) -> Result<Finished> {
        self.call(doing, ["shell", line])
    }

    /// Also after an interrupt. Returns whether it worked.
    pub fn clean_up(&self, line: &str) -> bool {
        child::run(self.command().args(["shell", line]), Duration::from_secs(5), true)
            .is_ok_and(|done| done.succeeded())
    }

    fn is_gone(&self) -> bool {
        let is_here =
            |device: &Attached| Some(&device.serial) == self.serial.as_ref() && device.check_ready().is_ok();
        self.serial.is_some() && attached(self.settings).is_ok_and(|devices| !devices.iter().any(is_here))
    }
}

pub fn attached(settings: &Settings) -> Result<Vec<Attached>> {
    let listed = Client { settings, serial: None }.call("listing devices", ["devices", "-l"]);
    let lines = listed
        .context("phones cannot be looked for. Install Android's platform tools, or name adb with --adb")?
        .lines;
    let device = |line: &String| {
        let mut words = line.split_whitespace();
        let serial = words.next().filter(|&first| first != "*")?.into();
        let state = Vec::from_iter(words.clone().take_while(|word| !word.contains(':'))).join(" ");
        let model = words
            .find_map(|word| word.strip_prefix("model:"))
            .unwrap_or("an Android device")
            .replace('_', " ");
        Some(Attached { serial, state, model })
    };
    Ok(lines
        .iter()
        .skip_while(|line| !line.starts_with("List of devices"))
        .skip(1)
        .filter_map(device)
        .collect())
}
