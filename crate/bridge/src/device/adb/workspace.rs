//! Our own folder on the phone, which is all that is ever deleted there.

use super::client::{Client, quoted};
use super::results::{BUFFER, ETDUMP};
use super::runner::{PLACEHOLDERS, Runner};
use crate::stop::Hold;
use anyhow::Result;
use std::cell::Cell;
use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};

const HOME: &str = "/data/local/tmp/quantscope";
pub const INPUT_LIST: &str = "input_list.txt";

/// It is removed when this is dropped.
pub struct Workspace<'a> {
    client: &'a Client<'a>,
    folder: String,
    may_be_running: Cell<bool>,
    _hold: Hold,
}

impl<'a> Workspace<'a> {
    pub fn create(client: &'a Client<'a>) -> Result<Workspace<'a>> {
        let folder = format!("{HOME}/run_{:016x}", getrandom::u64()?);
        let workspace = Workspace { client, folder, may_be_running: Cell::new(false), _hold: Hold::new()? };
        // A run whose phone was unplugged could not clean up.
        let stale = quoted([
            "find",
            HOME,
            "-mindepth",
            "1",
            "-maxdepth",
            "1",
            "-name",
            "run_*",
            "-mmin",
            "+1440",
            "-exec",
            "rm",
            "-rf",
            "{}",
            ";",
        ])?;
        client.shell(
            "making its folder",
            &format!("{stale} 2>/dev/null; {}", quoted(["mkdir", "-p", &workspace.folder])?),
        )?;
        Ok(workspace)
    }

    pub fn push<'p>(&self, what: &str, paths: impl IntoIterator<Item = &'p PathBuf>) -> Result<()> {
        // An absolute path cannot be taken for a flag.
        let paths = paths
            .into_iter()
            .map(|path| Ok(std::path::absolute(path)?.into()))
            .collect::<Result<Vec<OsString>>>()?;
        for some in paths.chunks(64) {
            self.client.call(
                &format!("pushing {what}"),
                [&["push".into()], some, &[format!("{}/", self.folder).into()]].concat(),
            )?;
        }
        Ok(())
    }

    /// Returns the runner's last words.
    pub fn execute(&self, runner: &Runner, model: &str, dumps: bool) -> Result<String> {
        let (folder, program) = (&self.folder, format!("./{}", runner.name()));
        let outputs = format!("{folder}/outputs");
        let size = (self.client.settings.adb.debug_buffer * 1_000_000).to_string();
        let values: [&str; PLACEHOLDERS.len()] = [
            model,
            INPUT_LIST,
            &outputs,
            &format!("{outputs}/{ETDUMP}"),
            &format!("{outputs}/{BUFFER}"),
            &size,
            folder,
        ];
        let filled = |text: &String| {
            PLACEHOLDERS
                .iter()
                .zip(values)
                .fold(text.clone(), |text, (name, value)| text.replace(&format!("{{{name}}}"), value))
        };
        let arguments = Vec::from_iter(
            runner.arguments.iter().chain(runner.dump_arguments.iter().filter(|_| dumps)).map(filled),
        );
        let mut steps = vec![
            quoted(["cd", folder])?,
            quoted(["rm", "-rf", &outputs])?,
            quoted(["mkdir", &outputs])?,
            quoted(["chmod", "+x", &program])?,
        ];
        for (name, value) in &runner.environment {
            steps.push(format!("export {name}={}", quoted([&*filled(value)])?));
        }
        steps.extend([
            "echo $$ >runner.pid".into(),
            quoted(["exec", &program].into_iter().chain(arguments.iter().map(String::as_str)))?,
        ]);
        let advice = if dumps && runner.writes_etdump() {
            " If its debug buffer was full, raise --debug-buffer."
        } else {
            ""
        };
        self.may_be_running.set(true);
        let finished = self.client.call_advising(
            &format!("running {}", runner.name()),
            ["shell", &steps.join(" && ")],
            advice,
        )?;
        self.may_be_running.set(false);
        Ok(finished.last_words)
    }

    /// Makes `outputs` inside `to`.
    pub fn pull(&self, to: &Path) -> Result<PathBuf> {
        let arguments: [OsString; 3] =
            ["pull".into(), format!("{}/outputs", self.folder).into(), std::path::absolute(to)?.into()];
        self.client.call("pulling the results", arguments)?;
        Ok(to.join("outputs"))
    }
}

impl Drop for Workspace<'_> {
    fn drop(&mut self) {
        let Ok(folder) = quoted([&*self.folder]) else { return };
        // Only if that number is still a process that works in our folder.
        let kill =
            format!("p=$(cat {folder}/runner.pid) && [ /proc/\"$p\"/cwd -ef {folder} ] && kill -9 \"$p\"; ");
        if !self
            .client
            .clean_up(&format!("{}rm -rf {folder}", if self.may_be_running.get() { &kill } else { "" }))
        {
            _ = writeln!(
                std::io::stderr(),
                "warning: {} could not be removed from the device. A later run removes it, after a day.",
                self.folder
            );
        }
    }
}
