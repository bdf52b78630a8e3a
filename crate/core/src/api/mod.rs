//! What the command, the bridge's server, the wasm engine and the npm package all call.
//!
//! A host builds a [`Request`], makes a [`Job`] of it, and drives that until it has an [`Outcome`]. The job asks for passes
//! over the samples, which the host shares out among its threads or workers.

mod detect;
mod inference;
mod inputs;
mod job;
mod lessons;
mod reproducer;
mod request;
mod session;
mod settings;

pub use detect::{FileRole, Identified, Medium, ModelFacts, identify, is_report, tools_for};
pub use inference::Inference;
pub use inputs::{FileFinder, Inputs, ModelFile};
pub use job::{Job, Step};
pub use request::{Operation, Outcome, Request};
pub use settings::RequestSettings;

pub use crate::compare::{Comparison, Spot, output_sqnr_db};
pub use crate::data::{
    Attempt, CustomMetric, DataFile, DataOptions, Dataset, Decoders, GroundTruth, Npz, NpzWriter,
    Purpose, ReadArray, TextCodec, npy_bytes,
};
pub use crate::device::{NamedTensors, Program, RunArchive, RunWarnings, Workload};
pub use crate::diagnose::DEFAULT_HARM_SAMPLES;
pub use crate::dump::{DumpPart, Manifest, PartKind, input_path, members_of, result_path};
pub use crate::engine::{Engine, Notice, PassRequest, PreparedPass, SampleResult};
pub use crate::fix::Export;
pub use crate::model::Model;
pub use crate::quantize::GeneratedModel;
pub use crate::reproduce::REPRODUCER_TITLE;
