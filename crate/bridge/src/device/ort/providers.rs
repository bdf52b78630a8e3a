//! Execution providers: those that announce their devices, as plug-ins do, and older ones that are built in.

use super::OrtSettings;
use super::library::Runtime;
use crate::device::Found;
use anyhow::{Result, bail};
use ort::ep::{self, ArbitrarilyConfigurableExecutionProvider, ExecutionProvider};
use ort::memory::DeviceType;
use ort::session::builder::SessionBuilder;

type Options = [(String, String)];

struct BuiltIn {
    name: &'static str,
    is_available: fn() -> ort::Result<bool>,
    add: fn(&mut SessionBuilder, &Options) -> ort::Result<()>,
}

const fn built_in<P: ExecutionProvider + ArbitrarilyConfigurableExecutionProvider + Default>()
-> BuiltIn {
    BuiltIn {
        name: P::NAME,
        is_available: P::is_available,
        add: |builder, options| {
            let configure = |provider: P, (key, value): &(String, String)| {
                provider.with_arbitrary_config(key, value)
            };
            options
                .iter()
                .fold(P::default(), configure)
                .register(builder)
        },
    }
}

const BUILT_IN: [BuiltIn; 9] = [
    built_in::<ep::Azure>(),
    built_in::<ep::CoreML>(),
    built_in::<ep::CUDA>(),
    built_in::<ep::OpenVINO>(),
    built_in::<ep::QNN>(),
    built_in::<ep::TensorRT>(),
    built_in::<ep::Vitis>(),
    built_in::<ep::WebGPU>(),
    built_in::<ep::XNNPACK>(),
];

/// `qnn` for `QNNExecutionProvider`.
pub fn short_name(name: &str) -> String {
    name.to_lowercase().replace("executionprovider", "")
}

fn available() -> impl Iterator<Item = &'static BuiltIn> {
    BUILT_IN
        .iter()
        .filter(|provider| (provider.is_available)().unwrap_or(false))
}

fn names(runtime: &Runtime) -> Vec<String> {
    let announced = runtime
        .environment
        .devices()
        .filter_map(|device| device.ep().ok());
    let mut names: Vec<String> = announced
        .chain(available().map(|provider| provider.name))
        .map(short_name)
        .collect();
    names.sort_by_key(|name| (name != "cpu", name.clone()));
    names.dedup();
    // Every wheel has this one, and it computes nothing.
    names.retain(|name| name != "azure");
    names
}

pub fn describe(runtime: &Runtime, provider: &str) -> String {
    format!("{}, {provider} provider", runtime.name)
}

pub fn list(runtime: &Runtime) -> Vec<Found> {
    let found = |name: &String| Found {
        spec: format!("ort:{name}"),
        description: describe(runtime, name),
    };
    names(runtime).iter().map(found).collect()
}

/// Fails, and does not leave the work to the CPU, if there is no such provider.
pub fn add(
    runtime: &Runtime,
    settings: &OrtSettings,
    provider: &str,
    mut builder: SessionBuilder,
) -> Result<SessionBuilder> {
    let applies = |(key, value): &(String, String)| match key.split_once(':') {
        Some((owner, key)) => (short_name(owner) == provider).then(|| (key.into(), value.clone())),
        None => Some((key.clone(), value.clone())),
    };
    let options: Vec<(String, String)> = settings
        .provider_option
        .iter()
        .filter_map(applies)
        .collect();
    let announced = runtime
        .environment
        .devices()
        .filter(|device| device.ep().is_ok_and(|name| short_name(name) == provider));
    let preferred = [DeviceType::NPU, DeviceType::GPU, DeviceType::CPU];
    let device = announced.min_by_key(|device| {
        preferred
            .iter()
            .position(|&kind| kind == device.hardware_device().ty())
    });
    match (
        device,
        available().find(|built_in| short_name(built_in.name) == provider),
    ) {
        _ if provider == "cpu" => {}
        (Some(device), _) => {
            let name = device.ep()?;
            let options = Vec::from_iter(
                options
                    .into_iter()
                    .map(|(key, value)| (format!("{name}.{key}"), value)),
            );
            builder = builder
                .with_devices([device], Some(&options))
                .map_err(ort::Error::<()>::from)?;
        }
        (None, Some(built_in)) => (built_in.add)(&mut builder, &options)?,
        (None, None) => bail!(
            "{} has no provider \"{provider}\", only {}. Name a plug-in's library with --ort-plugin.",
            runtime.name,
            names(runtime).join(", ")
        ),
    }
    Ok(builder)
}
