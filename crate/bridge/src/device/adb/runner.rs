//! The program that runs a model on a phone: ExecuTorch's for QNN, or one that a file describes.

use crate::device::settings::AdbSettings;
use crate::files;
use anyhow::{Context, Result, bail, ensure};
use quantscope_exec::limits::MAX_RECIPE_BYTES;
use serde::Deserialize;
use std::collections::{BTreeMap, HashSet};
use std::path::{Component, Path, PathBuf};

/// By Hexagon version.
const CHIPS: [(u32, &str); 6] = [
    (68, "SM8350 SA8295 SA8540 QCM6490"),
    (69, "SM8450 SM8475 SXR2230P"),
    (
        73,
        "SM8550 SM8635 SM7675 QCS9100 SA8255 SC8380XP SSG2115P SSG2125P SXR1230P",
    ),
    (75, "SM8650"),
    (79, "SM8750 SXR2330P"),
    (81, "SM8850 SM8845 SA8797 SC8480XP SAR2230P SW6100"),
];

/// What an argument may hold in braces.
pub const PLACEHOLDERS: [&str; 7] = [
    "model",
    "input_list",
    "outputs",
    "etdump",
    "debug_buffer",
    "debug_buffer_size",
    "folder",
];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Runner {
    pub program: PathBuf,
    /// Pushed beside it.
    #[serde(default)]
    pub files: Vec<PathBuf>,
    pub arguments: Vec<String>,
    /// Added when intermediate outputs are wanted.
    #[serde(default)]
    pub dump_arguments: Vec<String>,
    #[serde(default)]
    pub environment: BTreeMap<String, String>,
    /// Inside `{outputs}`: a file for each `{run}` and `{index}`, or a folder of named tensors for each `{run}`.
    #[serde(default = "usual_results")]
    pub results: String,
    /// Names and contents of small files that it wants beside it.
    #[serde(skip)]
    pub notes: Vec<(&'static str, &'static str)>,
}

fn usual_results() -> String {
    "output_{run}_{index}.raw".into()
}

fn words(text: &str) -> Vec<String> {
    text.split_whitespace().map(String::from).collect()
}

fn hexagon_version(soc: &str) -> Result<u32> {
    let soc = soc.trim().to_uppercase();
    // A chip's variants add letters to its name.
    let known = CHIPS
        .iter()
        .find(|(_, chips)| chips.split(' ').any(|chip| soc.starts_with(chip)));
    let version = known
        .map(|(version, _)| *version)
        .or_else(|| soc.strip_prefix('V')?.parse().ok());
    version.with_context(|| format!("the chip \"{soc}\" is not known. Name it with --soc, like SM8650, or give its Hexagon version, like v75."))
}

impl Runner {
    pub fn for_qnn(settings: &AdbSettings, soc: impl FnOnce() -> Result<String>) -> Result<Runner> {
        let (Some(sdk), Some(build)) = (&settings.qnn_sdk, &settings.executorch_build) else {
            bail!(
                "a phone needs a runner. Start quantscope with --qnn-sdk and --executorch-build, or with --runner."
            );
        };
        let version = hexagon_version(&settings.soc.clone().map_or_else(soc, Ok)?)?;
        let android = |name: &str| {
            sdk.join("lib/aarch64-android")
                .join(format!("libQnn{name}.so"))
        };
        let mut arguments = words(
            "--model_path {model} --output_folder_path {outputs} --input_list_path {input_list} --etdump_path {etdump}",
        );
        arguments.extend(settings.shared_buffer.then(|| "--shared_buffer".into()));
        Runner {
            program: build.join("examples/qualcomm/executor_runner/qnn_executor_runner"),
            files: vec![
                android("Htp"),
                sdk.join(format!("lib/hexagon-v{version}/unsigned/libQnnHtpV{version}Skel.so")),
                android(&format!("HtpV{version}Stub")),
                android("HtpPrepare"),
                android("System"),
                build.join("backends/qualcomm/libqnn_executorch_backend.so"),
            ],
            arguments: [arguments, words("--method_index 0 --iteration 1")].concat(),
            dump_arguments: words("--debug_output_path {debug_buffer} --dump_intermediate_outputs --debug_buffer_size {debug_buffer_size}"),
            environment: ["LD_LIBRARY_PATH", "ADSP_LIBRARY_PATH"].map(|name| (name.into(), ".".into())).into(),
            results: usual_results(),
            // It has the DSP log its errors.
            notes: vec![("qnn_executor_runner.farf", "0x0C\n")],
        }
        .checked()
    }

    /// Paths in it start from its own folder.
    pub fn read(path: &Path) -> Result<Runner> {
        let file = files::open(path)?;
        let read = || {
            let mut runner: Runner = toml::from_str(&file.read_text(MAX_RECIPE_BYTES)?)?;
            runner
                .files
                .iter_mut()
                .chain([&mut runner.program])
                .for_each(|listed| *listed = path.with_file_name("").join(&listed));
            runner.checked()
        };
        read().with_context(|| path.display().to_string())
    }

    fn checked(self) -> Result<Runner> {
        let missing = Vec::from_iter(
            self.pushed()
                .filter(|path| !path.is_file())
                .map(|path| format!("\n  {}", path.display())),
        );
        ensure!(
            missing.is_empty(),
            "the runner's files are missing:{}",
            missing.concat()
        );
        let mut names = HashSet::new();
        if let Some(twice) = self.pushed().find(|path| !names.insert(path.file_name())) {
            bail!(
                "{}: another of the runner's files has the same name",
                twice.display()
            );
        }
        for text in self
            .arguments
            .iter()
            .chain(&self.dump_arguments)
            .chain(self.environment.values())
        {
            let named = text
                .split('{')
                .skip(1)
                .filter_map(|rest| Some(rest.split_once('}')?.0));
            let is_a_name = |name: &&str| {
                !name.is_empty()
                    && name
                        .chars()
                        .all(|c| c.is_alphanumeric() || c == '_' || c == '-')
            };
            if let Some(unknown) = named
                .filter(is_a_name)
                .find(|name| !PLACEHOLDERS.contains(name))
            {
                bail!(
                    "{{{unknown}}} stands for nothing. Use one of {}.",
                    PLACEHOLDERS.join(", ")
                );
            }
        }
        let is_a_variable = |name: &String| {
            name.starts_with(|c: char| !c.is_ascii_digit())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        };
        if let Some(name) = self.environment.keys().find(|name| !is_a_variable(name)) {
            bail!("\"{name}\" cannot name a variable");
        }
        let stays_inside = Path::new(&self.results)
            .components()
            .all(|part| matches!(part, Component::Normal(_)));
        ensure!(
            self.results.contains("{run}") && stays_inside,
            "results must be a path inside {{outputs}}, with {{run}} in it"
        );
        Ok(self)
    }

    pub fn pushed(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.program].into_iter().chain(&self.files)
    }

    pub fn name(&self) -> String {
        self.program
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into()
    }

    pub fn writes_etdump(&self) -> bool {
        self.dump_arguments
            .iter()
            .any(|argument| argument.contains("{debug_buffer}"))
    }
}
