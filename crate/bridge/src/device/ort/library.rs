//! Finding and loading the user's own ONNX Runtime.

use super::OrtSettings;
use crate::child;
use anyhow::{Context, Result, anyhow};
use ort::environment::Environment;
use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

/// It imports nothing of the package, and does not look in the current folder, which may be a download.
const ASK_PYTHON: &str = "import sys; sys.path[:] = filter(None, sys.path); import importlib.util as u; \
    print(u.find_spec('onnxruntime').submodule_search_locations[0])";

fn in_the_wheel(python: &str) -> Option<PathBuf> {
    let finished = child::run(
        Command::new(python).args(["-c", ASK_PYTHON]),
        Duration::from_secs(20),
        false,
    )
    .ok()?;
    let folder = Path::new(finished.lines.last().filter(|_| finished.succeeded())?).join("capi");
    // The name has a version in it, on either side of the suffix.
    let is_library = |name: &str| {
        name.starts_with(&format!("{DLL_PREFIX}onnxruntime.")) && name.contains(DLL_SUFFIX)
    };
    let mut entries = folder.read_dir().ok()?.flatten();
    entries
        .find(|entry| is_library(&entry.file_name().to_string_lossy()))
        .map(|entry| entry.path())
}

pub fn find(settings: &OrtSettings) -> Result<PathBuf> {
    Ok(match &settings.ort_library {
        Some(path) => path
            .canonicalize()
            .with_context(|| format!("{}: it cannot be opened", path.display()))?,
        None => ["python3", "python"]
            .into_iter()
            .find_map(in_the_wheel)
            .unwrap_or_else(|| format!("{DLL_PREFIX}onnxruntime{DLL_SUFFIX}").into()),
    })
}

pub struct Runtime {
    pub environment: Environment,
    /// With its version, if the file's name has that.
    pub name: String,
}

impl Runtime {
    pub fn load(library: &Path, settings: &OrtSettings) -> Result<Runtime> {
        let builder = ort::init_from(library).map_err(|error| {
            anyhow!("ONNX Runtime 1.22 or later cannot be loaded ({error}). Run `pip install onnxruntime`, or name its library with --ort-library.")
        })?;
        let environment = builder.with_telemetry(false).build()?;
        for plugin in &settings.ort_plugin {
            let named = plugin
                .split_once('=')
                .filter(|_| !Path::new(plugin).exists());
            let stem = Path::new(plugin)
                .file_stem()
                .unwrap_or_default()
                .to_string_lossy();
            let (name, path) = named.unwrap_or((
                stem.split_once("providers_")
                    .map_or(&stem, |(_, name)| name),
                plugin,
            ));
            let context = || format!("{path}: it cannot be loaded as a provider");
            environment
                .register_ep_library(name, std::fs::canonicalize(path).with_context(context)?)
                .with_context(context)?;
        }
        let file = library.file_name().unwrap_or_default().to_string_lossy();
        let version: Vec<&str> = file
            .split('.')
            .filter(|part| part.parse::<u32>().is_ok())
            .collect();
        Ok(Runtime {
            environment,
            name: format!("ONNX Runtime {}", version.join("."))
                .trim_end()
                .into(),
        })
    }
}
