//! For benchmarks: `inference MODEL DATA` runs the first sample for each line that it reads, and prints the seconds.

use quantscope::library::Call;
use quantscope_core::api::Inference;
use quantscope_exec::exec::run_graph;
use std::time::Instant;

fn main() -> anyhow::Result<()> {
    let mut files = std::env::args_os().skip(1);
    let arguments = [
        "compare".into(),
        files.next().unwrap_or_default(),
        "--data".into(),
        files.next().unwrap_or_default(),
    ];
    let request = Call::parse(&arguments)?.request()?;
    let Inference { model, dataset, .. } =
        Inference::new(&request.inputs, &request.settings.options, false)?;
    let inputs = dataset.sample(0)?;
    for _ in std::io::stdin().lines() {
        let start = Instant::now();
        run_graph(&model.graph, inputs.clone())?;
        println!("{}", start.elapsed().as_secs_f64());
    }
    Ok(())
}
