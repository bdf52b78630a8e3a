use crate::files::RunFolder;
use crate::samples::{DataArguments, LiteArguments, warn_of_unused};
use crate::threads::Threads;
use anyhow::Result;
use quantscope_core::compare::on_sample;
use quantscope_core::exec::visit_real_values;
use quantscope_core::graph::ValueId;
use quantscope_core::report::render::text::printable;
use quantscope_core::words::Count;
use std::collections::BTreeSet;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Arguments {
    model: PathBuf,
    /// The folder that gets 0.npz, 1.npz…, keyed by tensor name. They replace all of an earlier run there
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Save the inputs and every tensor computed from them, and not only the outputs
    #[arg(long)]
    all_tensors: bool,
    #[command(flatten)]
    lite: LiteArguments,
    #[command(flatten)]
    threads: Threads,
    #[command(flatten)]
    data: DataArguments,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let model = arguments.lite.load(&arguments.model)?;
    if let Some(refusal) = model.refusal() {
        return Err(refusal.into());
    }
    let (data, graph) = (&arguments.data, &model.graph);
    let dataset = data.open(&model, &data.data, &data.options(), Vec::new())?;
    let computed =
        (0..graph.values.len()).filter(|&value| arguments.all_tensors && graph.constant(value).is_none());
    let values = Vec::from_iter(computed.chain(graph.outputs.iter().copied()).collect::<BTreeSet<ValueId>>());
    warn_of_unused(&dataset);
    let results = RunFolder::open(&arguments.out)?;

    arguments.threads.for_each_sample("Running", dataset.count, |sample| {
        results.write(sample, |add| {
            let ran = visit_real_values(graph, dataset.sample(sample)?, &values, |value, tensor| {
                add(graph.name(value), &tensor)
            });
            Ok(ran.map_err(|error| on_sample(error.within(&model.path), &dataset.label(sample)))?)
        })
    })?;
    results.keep(dataset.count)?;
    let summary = format!(
        "Wrote {} to {}. Data: {}",
        Count(dataset.count, "sample"),
        arguments.out.display(),
        dataset.reading
    );
    _ = writeln!(std::io::stdout(), "{}", printable(&summary));
    Ok(ExitCode::SUCCESS)
}
