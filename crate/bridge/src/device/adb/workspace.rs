//! Our own folder on the phone, which is all that is ever deleted there.

use super::client::{Client, quoted};
use super::results::{BUFFER, ETDUMP};
use super::runner::{PLACEHOLDERS, Runner};
use crate::child::{Event, Running};
use crate::stop::{self, Hold};
use anyhow::{Result, bail};
use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

const HOME: &str = "/data/local/tmp/quantscope";
pub const INPUT_LIST: &str = "input_list.txt";

/// Starts the line on which the owner says its process number.
const OWNER: &str = "owner:";

/// It is removed when this is dropped.
pub struct Workspace<'a> {
    client: &'a Client<'a>,
    folder: String,
    /// A shell on the phone that ends with the connection or with this process. The folder's name ends in its number.
    _owner: Running,
    _hold: Hold,
}

/// Stops the runner in the folder `$d`, if that number is still a process that works there, and removes the folder.
const REMOVE: &str = r#"p=$(cat "$d/runner.pid" 2>/dev/null) && [ "/proc/$p/cwd" -ef "$d" ] && kill -9 "$p"; rm -rf "$d""#;

/// Removes the folders of runs that could not clean up, as when the phone was unplugged: those whose owner is gone.
pub fn remove_abandoned(client: &Client) {
    let has_owner = r#"n=${d##*/}; grep -qs "${n%_*}" "/proc/${n##*_}/cmdline""#;
    client.clean_up(&format!(
        r#"for d in {HOME}/run_*; do [ -d "$d" ] || continue; {has_owner} || {{ {REMOVE}; }}; done"#
    ));
}

impl<'a> Workspace<'a> {
    pub fn create(client: &'a Client<'a>) -> Result<Workspace<'a>> {
        let (hold, stem) = (
            Hold::new()?,
            format!("{HOME}/run_{:016x}", getrandom::u64()?),
        );
        remove_abandoned(client);
        let (mut owner, started) = (
            client.start_shell(&format!(": {stem}; echo {OWNER}$$; read -r line"))?,
            Instant::now(),
        );
        let number: u32 = loop {
            stop::check()?;
            match owner.next()? {
                Event::Line(line) => match line
                    .strip_prefix(OWNER)
                    .and_then(|number| number.parse().ok())
                {
                    Some(number) => break number,
                    None => owner.remember(line),
                },
                Event::Quiet if started.elapsed() < client.settings.timeout() => {}
                _ => bail!(
                    "the phone did not start a shell. Plug it in again, and run again.{}",
                    owner.last_words()
                ),
            }
        };
        owner.grace = Duration::from_secs(1);
        let workspace = Workspace {
            client,
            folder: format!("{stem}_{number}"),
            _owner: owner,
            _hold: hold,
        };
        client.shell(
            "making its folder",
            &quoted(["mkdir", "-p", &workspace.folder])?,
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
                [
                    &["push".into()],
                    some,
                    &[format!("{}/", self.folder).into()],
                ]
                .concat(),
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
                .fold(text.clone(), |text, (name, value)| {
                    text.replace(&format!("{{{name}}}"), value)
                })
        };
        let arguments = Vec::from_iter(
            runner
                .arguments
                .iter()
                .chain(runner.dump_arguments.iter().filter(|_| dumps))
                .map(filled),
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
            quoted(
                ["exec", &program]
                    .into_iter()
                    .chain(arguments.iter().map(String::as_str)),
            )?,
        ]);
        let advice = if dumps && runner.writes_etdump() {
            " If its debug buffer was full, raise --debug-buffer."
        } else {
            ""
        };
        let finished = self.client.call_advising(
            &format!("running {}", runner.name()),
            ["shell", &steps.join(" && ")],
            advice,
        )?;
        Ok(finished.last_words)
    }

    /// Makes `outputs` inside `to`.
    pub fn pull(&self, to: &Path) -> Result<PathBuf> {
        let arguments: [OsString; 3] = [
            "pull".into(),
            format!("{}/outputs", self.folder).into(),
            std::path::absolute(to)?.into(),
        ];
        self.client.call("pulling the results", arguments)?;
        Ok(to.join("outputs"))
    }
}

impl Drop for Workspace<'_> {
    fn drop(&mut self) {
        if !self
            .client
            .clean_up(&format!("d={}; {REMOVE}", self.folder))
        {
            _ = writeln!(
                std::io::stderr(),
                "warning: {} could not be removed from the device. It is removed at the next contact.",
                self.folder
            );
        }
    }
}
