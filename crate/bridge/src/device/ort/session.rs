//! Runs the samples, inside the worker.

use super::library::Runtime;
use super::{OrtSettings, PLAIN, TAPPED, Work, inputs_at, providers, values};
use crate::files;
use crate::progress::Progress;
use anyhow::{Context, Result};
use ort::session::Session;
use ort::session::builder::SessionBuilder;
use quantscope_core::api::{Manifest, NamedTensors, Npz, RunWarnings, result_path};
use quantscope_exec::tensor::Tensor;
use std::path::Path;

/// With its outputs that are tensors of numbers.
fn infer(session: &mut Session, inputs: &[(String, Tensor)]) -> Result<NamedTensors> {
    let inputs = inputs
        .iter()
        .map(|(name, tensor)| Ok((&**name, values::to_ort(tensor)?)));
    let outputs = session.run(inputs.collect::<Result<Vec<_>>>()?)?;
    let named = outputs.iter().filter_map(|(name, value)| {
        Some(values::from_ort(&value)?.map(|tensor| (name.into(), tensor)))
    });
    named.collect()
}

pub fn run(
    runtime: &Runtime,
    settings: &OrtSettings,
    work: &Work,
    folder: &Path,
) -> Result<Manifest> {
    let Work { provider, name, .. } = work;
    let builder = |leaves_nodes_to_cpu: bool| {
        let strict =
            (!leaves_nodes_to_cpu).then(|| ("session.disable_cpu_ep_fallback".into(), "1".into()));
        let mut builder = SessionBuilder::new(&runtime.environment)?;
        for (key, value) in strict.iter().chain(&settings.session_option) {
            builder = builder
                .with_config_entry(key, value)
                .map_err(ort::Error::<()>::from)?;
        }
        providers::add(runtime, settings, provider, builder)
    };
    let mut warnings = RunWarnings::default();
    let mut open = |file: &str| {
        let (path, is_cpu) = (folder.join(file), provider == "cpu");
        // The runtime says nothing when a provider declines nodes, unless it is forbidden to run them itself.
        if let Some(session) = (!is_cpu)
            .then(|| builder(false))
            .transpose()?
            .and_then(|mut strict| strict.commit_from_file(&path).ok())
        {
            return anyhow::Ok(session);
        }
        warnings.declining = (!is_cpu).then(|| provider.clone());
        let session = builder(true)?.commit_from_file(&path);
        session.map_err(|error| {
            anyhow::anyhow!(
                "{name}: ONNX Runtime cannot load it: {}",
                error.to_string().replace(&*path.to_string_lossy(), name)
            )
        })
    };
    let (mut plain, mut tapped) = (open(PLAIN)?, work.dumps.then(|| open(TAPPED)).transpose()?);

    let progress = Progress::new("Running on the device", work.samples)?;
    for sample in 0..work.samples {
        let archive = Npz::open(&files::peek(&inputs_at(folder, sample))?)?;
        let inputs = archive
            .keys
            .iter()
            .map(|key| Ok((key.clone(), archive.array(key)?.read(None)?)));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let context = || format!("{name}: ONNX Runtime failed on sample {sample}");
        let mut results = infer(&mut plain, &inputs).with_context(context)?;
        if let Some(tapped) = &mut tapped {
            let undisturbed =
                std::mem::replace(&mut results, infer(tapped, &inputs).with_context(context)?);
            warnings.compare(&undisturbed, &results);
        }
        files::write_arrays(&work.results.join(result_path(sample)), |add| {
            results
                .iter()
                .try_for_each(|(name, tensor)| Ok(add(name, tensor)?))
        })?;
        progress.advance(1);
    }
    Ok(Manifest::new(
        providers::describe(runtime, provider),
        warnings.sentences(),
    ))
}
