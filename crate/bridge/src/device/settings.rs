//! The flags that name every program, library and path which a device uses. No request can change them.

use serde::{Deserialize, Serialize};
use std::path::PathBuf;
use std::time::Duration;

#[derive(Clone, clap::Args, Serialize, Deserialize)]
#[command(next_help_heading = "Devices")]
pub struct Settings {
    /// How long one step on a device may take: loading, a sample, a batch or a transfer
    #[arg(long, value_name = "SECONDS", default_value_t = 600, value_parser = clap::value_parser!(u32).range(1..))]
    timeout: u32,
    #[command(flatten)]
    pub ort: OrtSettings,
    #[command(flatten)]
    pub adb: AdbSettings,
}

impl Settings {
    pub fn timeout(&self) -> Duration {
        Duration::from_secs(self.timeout.into())
    }
}

#[derive(Clone, clap::Args, Serialize, Deserialize)]
#[command(next_help_heading = "ONNX Runtime")]
pub struct OrtSettings {
    /// Its library, version 1.22 or later [default: that of Python's onnxruntime, else the system's]
    #[arg(long, value_name = "FILE", env = "ORT_DYLIB_PATH")]
    pub ort_library: Option<PathBuf>,
    /// The library of a plug-in provider, such as QNN. May be repeated
    #[arg(long, value_name = "[NAME=]FILE")]
    pub ort_plugin: Vec<String>,
    /// Passed to the provider. May be repeated
    #[arg(long, value_name = "[PROVIDER:]KEY=VALUE", value_parser = key_and_value)]
    pub provider_option: Vec<(String, String)>,
    /// Passed to the session. May be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_and_value)]
    pub session_option: Vec<(String, String)>,
}

#[derive(Clone, clap::Args, Serialize, Deserialize)]
#[command(next_help_heading = "Android")]
pub struct AdbSettings {
    /// The adb client
    #[arg(long, value_name = "FILE", default_value = "adb")]
    pub adb: PathBuf,
    /// The machine whose adb server has the device
    #[arg(long, value_name = "HOST[:PORT]")]
    pub adb_host: Option<String>,
    /// Qualcomm's SDK
    #[arg(long, value_name = "DIR", env = "QNN_SDK_ROOT")]
    pub qnn_sdk: Option<PathBuf>,
    /// The folder of an Android build of ExecuTorch, with its QNN backend
    #[arg(long, value_name = "DIR")]
    pub executorch_build: Option<PathBuf>,
    /// The chip, like SM8650, or its Hexagon version, like v75 [default: as the device says]
    #[arg(long, value_name = "NAME")]
    pub soc: Option<String>,
    /// Share inputs and outputs with the HTP. The program must be compiled for it
    #[arg(long)]
    pub shared_buffer: bool,
    /// The runner's buffer for intermediate outputs, which must hold one inference's
    #[arg(long, value_name = "MB", default_value_t = 100, value_parser = clap::value_parser!(u64).range(1..=2147))]
    pub debug_buffer: u64,
    /// A TOML file that describes another runner than ExecuTorch's for QNN
    #[arg(long, value_name = "FILE")]
    pub runner: Option<PathBuf>,
}

fn key_and_value(text: &str) -> Result<(String, String), &'static str> {
    let split = text.split_once('=').filter(|(key, _)| !key.is_empty());
    split
        .map(|(key, value)| (key.into(), value.into()))
        .ok_or("write it as KEY=VALUE")
}
