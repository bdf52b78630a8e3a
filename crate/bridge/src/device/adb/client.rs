//! The adb client.

use crate::child::{self, Finished, Running};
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

const STATES: [&str; 12] = [
    "device",
    "offline",
    "unauthorized",
    "authorizing",
    "connecting",
    "detached",
    "bootloader",
    "recovery",
    "rescue",
    "sideload",
    "host",
    "unknown",
];
/// Advice follows it, in words that depend on the system.
const NO_PERMISSIONS: &str = "no permissions";

impl Attached {
    /// A serial may hold spaces, and a bare USB address may follow the state. So the state is known by its name.
    fn parse(line: &str) -> Option<Attached> {
        let line = Some(line.replace('\t', " ")).filter(|line| !line.starts_with('*'))?;
        let words = Vec::from_iter(line.split(' '));
        let named = || {
            let place = words
                .iter()
                .rposition(|word| STATES.contains(word))
                .filter(|&place| place > 0);
            let place = place
                .or_else(|| Some(1 + words.iter().skip(1).position(|word| !word.is_empty())?))?;
            Some((words[..place].join(" "), words[place]))
        };
        let denied = line
            .split_once(&format!(" {NO_PERMISSIONS}"))
            .map(|(serial, _)| (serial.into(), NO_PERMISSIONS));
        let (serial, state) = denied.or_else(named)?;
        let model = words
            .iter()
            .rev()
            .find_map(|word| word.strip_prefix("model:"))
            .unwrap_or("an Android device");
        Some(Attached {
            serial: serial.trim_end().into(),
            state: state.into(),
            model: model.replace('_', " "),
        })
    }

    pub fn check_ready(&self) -> Result<()> {
        let advice = match &*self.state {
            "device" => return Ok(()),
            "unauthorized" => "Unlock it, and allow USB debugging.",
            NO_PERMISSIONS => "Let your user open the USB device, as with a udev rule.",
            _ => "Plug it in again, and see what `adb devices` says.",
        };
        bail!(
            "adb:{} is not ready: adb says \"{}\". {advice}",
            self.serial,
            self.state
        )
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
            match host
                .rsplit_once(':')
                .filter(|(name, _)| !name.contains(':') || name.ends_with(']'))
            {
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
            self.serial
                .as_ref()
                .map_or("adb".into(), |serial| format!("adb:{serial}")),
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

    /// A shell that stays until its input closes.
    pub fn start_shell(&self, line: &str) -> Result<Running> {
        Running::start(self.command().args(["shell", line]))
    }

    /// Also after an interrupt. Returns whether it worked.
    pub fn clean_up(&self, line: &str) -> bool {
        child::run(
            self.command().args(["shell", line]),
            Duration::from_secs(5),
            true,
        )
        .is_ok_and(|done| done.succeeded())
    }

    fn is_gone(&self) -> bool {
        let is_here = |device: &Attached| {
            Some(&device.serial) == self.serial.as_ref() && device.check_ready().is_ok()
        };
        self.serial.is_some()
            && attached(self.settings).is_ok_and(|devices| !devices.iter().any(is_here))
    }
}

pub fn attached(settings: &Settings) -> Result<Vec<Attached>> {
    let listed = Client {
        settings,
        serial: None,
    }
    .call("listing devices", ["devices", "-l"]);
    let lines = listed
        .context(
            "phones cannot be looked for. Install Android's platform tools, or name adb with --adb",
        )?
        .lines;
    Ok(lines
        .iter()
        .skip_while(|line| !line.starts_with("List of devices"))
        .skip(1)
        .filter_map(|line| Attached::parse(line))
        .collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_read_as_adb_writes_them() {
        let wireless = "adb-R5CX1-aBcDeF (2)._adb-tls-connect._tcp";
        let cases = [
            (
                "R5CX1                  device usb:1-1 product:e3q model:SM_S928B device:e3q transport_id:1"
                    .into(),
                "R5CX1",
                "device",
            ),
            ("R5CX1   device 3-1 product:e3q model:SM_S928B device:e3q".into(), "R5CX1", "device"),
            (format!("{wireless} device product:e3q model:SM_S928B"), wireless, "device"),
            ("10.0.0.2:5555\toffline".into(), "10.0.0.2:5555", "offline"),
            ("(no serial number)     unauthorized 1-2".into(), "(no serial number)", "unauthorized"),
            (
                "R5CX1  no permissions (missing udev rules? the device is locked); see [help] usb:1-1".into(),
                "R5CX1",
                "no permissions",
            ),
            ("R5CX1  novel usb:1-1".into(), "R5CX1", "novel"),
        ];
        for (line, serial, state) in cases {
            let found = Attached::parse(&line).expect("it is a device");
            assert_eq!((&*found.serial, &*found.state), (serial, state));
        }
        assert!(
            Attached::parse("").is_none()
                && Attached::parse("* daemon started successfully").is_none()
        );
    }
}
