use crate::choice::{finite, one_of};
use crate::compare::Models;
use crate::files::{self, Kind};
use crate::making::{Making, save};
use crate::recipe::RecipeArguments;
use anyhow::{Result, ensure};
use quantscope_core::api::{Job, Notice, Operation, Request};
use quantscope_report::recipe::Scheme;
use quantscope_report::tuning::{Teacher, Tuning};
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Arguments {
    /// The float model, in ONNX
    float: PathBuf,
    /// A quantized model to train. Without one, --scheme says how the float one is quantized, and with no scheme it is not
    #[arg(conflicts_with_all = ["scheme", "recipe"])]
    quantized: Option<PathBuf>,
    /// The model to write
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Save all that is needed to resume, after each epoch
    #[arg(long, value_name = "FILE")]
    checkpoint: Option<PathBuf>,
    /// Go on from a checkpoint, with the same files and recipe
    #[arg(long, value_name = "FILE")]
    resume: Option<PathBuf>,
    /// Draw the loss as SVG, after each epoch
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
    #[command(flatten)]
    tuning: TuningArguments,
    #[command(flatten)]
    recipe: RecipeArguments,
    #[command(flatten)]
    pub making: Making,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Training")]
struct TuningArguments {
    #[arg(long, value_name = "N", default_value_t = Tuning::default().epochs)]
    epochs: usize,
    /// AdamW's, at its peak
    #[arg(long, value_name = "RATE", value_parser = finite, default_value_t = Tuning::default().learning_rate)]
    learning_rate: f64,
    #[arg(long, value_name = "SAMPLES", default_value_t = Tuning::default().batch_size)]
    batch_size: usize,
    /// So many batches make one step
    #[arg(long, value_name = "N", default_value_t = Tuning::default().accumulation)]
    accumulation: usize,
    /// Biases and norms have none
    #[arg(long, value_name = "DECAY", value_parser = finite, default_value_t = Tuning::default().weight_decay)]
    weight_decay: f64,
    /// The rate rises from zero over these [default: a tenth of all]
    #[arg(long, value_name = "N")]
    warmup_steps: Option<usize>,
    /// The rate then falls as this power of the steps that are left: 1 is linear, and 0 constant
    #[arg(long, value_name = "POWER", value_parser = finite, default_value_t = Tuning::default().decay_power)]
    decay_power: f64,
    /// Clip the gradient to this norm. 0 clips nothing
    #[arg(long, value_name = "NORM", value_parser = finite, default_value_t = Tuning::default().max_grad_norm)]
    max_grad_norm: f64,
    /// Train only these: the name of a node or a weight, a pattern with * and ?, or op:TYPE. May be repeated
    #[arg(long, value_name = "LAYERS")]
    train: Vec<String>,
    /// Do not train these. May be repeated
    #[arg(long, value_name = "LAYERS")]
    freeze: Vec<String>,
    /// Do not learn the quantizers' scales
    #[arg(long)]
    fixed_scales: bool,
    /// The labels, or the float model's outputs [default: labels if the data has them]
    #[arg(long, value_parser = one_of::<Teacher>())]
    learn_from: Option<Teacher>,
    /// Take the samples in the order of the data
    #[arg(long)]
    no_shuffle: bool,
    /// Of the shuffle
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u32,
}

impl TuningArguments {
    fn tuning(&self) -> Tuning {
        let &TuningArguments {
            epochs,
            learning_rate,
            batch_size,
            accumulation,
            weight_decay,
            warmup_steps,
            decay_power,
            max_grad_norm,
            fixed_scales,
            no_shuffle,
            seed,
            ..
        } = self;
        let (train, freeze, learn_from) = (
            self.train.clone(),
            self.freeze.clone(),
            self.learn_from.unwrap_or_default(),
        );
        Tuning {
            epochs,
            learning_rate,
            batch_size,
            accumulation,
            weight_decay,
            warmup_steps,
            decay_power,
            max_grad_norm,
            train,
            freeze,
            fixed_scales,
            learn_from,
            no_shuffle,
            seed,
        }
    }
}

impl Arguments {
    /// What is written after each epoch.
    pub fn kept_files(&self) -> [(Option<&PathBuf>, Kind); 2] {
        [
            (self.checkpoint.as_ref(), Kind::Checkpoint),
            (self.plot.as_ref(), Kind::LossPlot),
        ]
    }

    pub fn keep(
        &self,
        Notice {
            training,
            checkpoint,
        }: Notice,
    ) -> Result<()> {
        self.checkpoint
            .iter()
            .zip(checkpoint)
            .try_for_each(|(path, bytes)| files::write(path, bytes))?;
        self.plot
            .iter()
            .try_for_each(|path| files::write(path, training.plot()))
    }

    pub fn request(&self) -> Result<Request> {
        let Making { data, task, .. } = &self.making;
        let mut recipe = Box::new(self.recipe.recipe(data.options(), task.task)?);
        if !self.recipe.states_scheme() {
            recipe.scheme = Scheme::Float;
        }
        ensure!(
            !recipe.correct_bias,
            "--correct-bias does not apply, since training moves the biases itself."
        );
        let operation = Operation::Tune {
            recipe,
            tuning: self.tuning.tuning(),
            checkpoints: self.checkpoint.is_some(),
        };
        let models = Models::of(&self.float, self.quantized.as_deref());
        let mut request = self
            .making
            .request(&models, &self.output, |_| Ok(operation))?;
        // It is not protected as an input, since it may also be the checkpoint that is written.
        request.inputs.checkpoint = self.resume.as_deref().map(files::peek).transpose()?;
        Ok(request)
    }
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let Arguments {
        output,
        plot,
        making,
        ..
    } = arguments;
    let mut job = Job::new(arguments.request()?, &|| {})?;
    let [checkpoint, plot_file] = arguments.kept_files();
    making.report.check(&[
        (Some(output), Kind::model_at(output)),
        checkpoint,
        plot_file,
    ])?;

    let on_epoch = |notice: Notice| {
        if let Some((number, epoch)) = notice.training.epochs.iter().enumerate().next_back() {
            eprintln!("Epoch {number}: {} on the held-out samples.", epoch.words());
        }
        arguments.keep(notice)
    };
    let outcome = making.threads.drive(&mut job, |_| Ok(()), on_epoch)?;
    save(&outcome, output, None)?;
    let training = outcome
        .model
        .as_ref()
        .and_then(|model| model.summary.training.clone())
        .unwrap_or_default();
    plot.iter()
        .try_for_each(|path| files::write(path, training.plot()))?;
    let status = making.present(job, outcome)?;
    Ok(if training.diverged_at.is_some() {
        ExitCode::FAILURE
    } else {
        status
    })
}
