//! Checks what a runner wrote, since it can exit with 0 and write nothing, and files that under the samples' numbers.

use super::Runner;
use crate::device::Run;
use crate::files;
use anyhow::{Context, Result, ensure};
use quantscope_core::api::npy_bytes;
use quantscope_exec::words::Count;
use quantscope_formats::executorch::etdump::EtDump;
use std::ops::Range;
use std::path::Path;

pub const ETDUMP: &str = "etdump.etdp";
pub const BUFFER: &str = "debug_output.bin";

/// `input_gradients` has the results of `samples`, numbered from 0. It is inside the run's folder.
pub fn keep_outputs(
    run: &Run,
    runner: &Runner,
    input_gradients: &Path,
    samples: Range<usize>,
) -> Result<()> {
    let signature = run.workload.program.signature.as_ref();
    let outputs = signature.map_or(run.workload.model.graph.outputs.len(), |signature| {
        signature.outputs.len()
    });
    for (number, sample) in samples.enumerate() {
        let pattern = runner.results.replace("{run}", &number.to_string());
        if !pattern.contains("{index}") {
            let folder = input_gradients.join(&pattern);
            ensure!(
                files::inside(&folder).is_ok_and(|found| !found.is_empty()),
                "it wrote no {pattern} for sample {sample}"
            );
            std::fs::rename(folder, run.folder.join(format!("Result_{sample}")))?;
            continue;
        }
        for index in 0..outputs {
            let name = pattern.replace("{index}", &index.to_string());
            let file = files::peek(&input_gradients.join(&name))
                .ok()
                .with_context(|| format!("it wrote no {name} for sample {sample}"))?;
            let (slot, size) = (
                signature.map(|signature| &signature.outputs[index]),
                file.size(),
            );
            let kept = run.folder.join(format!("output_{sample}_{index}.raw"));
            let Some(slot) = slot.filter(|slot| !slot.is_dynamic) else {
                ensure!(
                    size > 0,
                    "it wrote an empty {name} for sample {sample}. The device may be full"
                );
                std::fs::rename(input_gradients.join(&name), kept)?;
                continue;
            };
            ensure!(
                size == slot.bytes(),
                "it wrote {size} bytes to {name}, where {} {:?} takes {}. The device may be full",
                slot.dtype,
                slot.shape,
                slot.bytes()
            );
            files::write(
                &kept.with_extension("npy"),
                npy_bytes(&slot.read_result(&file)?)?,
            )?;
        }
    }
    Ok(())
}

/// Returns how many bytes of the buffer were used.
pub fn keep_etdump(run: &Run, input_gradients: &Path, samples: Range<usize>) -> Result<u64> {
    let (events, buffer) = (input_gradients.join(ETDUMP), input_gradients.join(BUFFER));
    ensure!(
        events.is_file() && buffer.is_file(),
        "it wrote no dump. Build it with EXECUTORCH_ENABLE_EVENT_TRACER, or ask for outputs only"
    );
    let dump = EtDump::read(&files::peek(&events)?).context(ETDUMP)?;
    let (inferences, bytes) = (dump.runs.len(), dump.buffer_bytes());
    ensure!(
        inferences == samples.len(),
        "it dumped {} for {}",
        Count(inferences, "inference"),
        Count(samples.len(), "sample")
    );
    let size = buffer.metadata()?.len();
    ensure!(
        size >= bytes,
        "it wrote {size} bytes to {BUFFER}, where its tensors take {bytes}. The device may be full"
    );
    std::fs::OpenOptions::new()
        .write(true)
        .open(&buffer)?
        .set_len(bytes)?;
    let folder = run.folder.join(format!("run_{}", samples.start));
    files::create_folder(&folder)?;
    std::fs::rename(events, folder.join(ETDUMP))?;
    std::fs::rename(buffer, folder.join(BUFFER))?;
    Ok(bytes)
}
