//! Does with a heap of files all that the page would, after one of them has been mutated. `run.py` lays out the
//! cases: an input's first byte picks one, and the rest takes the place of its `member`.

use quantscope_core::api::{
    DataOptions, Decoders, FileRole, Inputs, Job, Operation, ReadArray, Request, RequestSettings,
    Spot, TextCodec, identify,
};
use quantscope_exec::error::Result;
use quantscope_exec::source::File;
use quantscope_formats::executorch::pte::Signature;
use quantscope_report::Report;
use quantscope_report::render::{csv, svg, text};
use quantscope_report::scene::Outline;
use quantscope_report::view::{Scale, View};
use std::io::{Cursor, Read, Write};
use std::path::Path;
use std::sync::{Arc, LazyLock};

struct Case {
    files: Vec<(String, Vec<u8>)>,
    /// A file, and then the way down through the zips inside it.
    member: Vec<String>,
}

static CASES: LazyLock<Vec<Case>> = LazyLock::new(|| {
    let folder = std::env::var("FUZZ_CASES").expect("run.py sets FUZZ_CASES");
    let read = |index: usize| {
        let own = Path::new(&folder).join(index.to_string());
        let list = std::fs::read_to_string(own.with_extension("txt")).ok()?;
        let (member, names) = list.split_once('\n')?;
        let files = names
            .lines()
            .map(|name| (name.into(), std::fs::read(own.join(name)).unwrap()));
        Some(Case {
            files: files.collect(),
            member: member.split('!').map(String::from).collect(),
        })
    };
    (0..).map_while(read).collect()
});

/// Images, tokenizers and HDF5 are read by other people's libraries.
struct NoDecoders;

impl Decoders for NoDecoders {
    fn image_size(&self, _: &[u8]) -> Result<Vec<u32>, String> {
        Err(String::new())
    }

    fn image_pixels(&self, _: &[u8], _: u32, _: u32, _: &str) -> Result<Vec<u8>, String> {
        Err(String::new())
    }

    fn hdf5(&self, _: &File) -> Result<(String, ReadArray), String> {
        Err(String::new())
    }

    fn mask_classes(&self, _: &[u8]) -> Result<Vec<u16>, String> {
        Err(String::new())
    }

    fn waveform(&self, _: Vec<u8>, _: u32) -> Result<Vec<f32>, String> {
        Err(String::new())
    }

    fn log_mel(&self, _: &[f32], _: u32, _: usize, _: usize, _: usize) -> Result<Vec<f32>, String> {
        Err(String::new())
    }

    fn tokenizer(&self, _: &str) -> Result<Box<dyn TextCodec>, String> {
        Err(String::new())
    }
}

/// A zip is packed again, so that its checksums do not turn every mutation away.
fn replaced(original: &[u8], way: &[String], content: &[u8]) -> Vec<u8> {
    let Some((wanted, rest)) = way.split_first() else {
        return content.into();
    };
    let mut old = zip::ZipArchive::new(Cursor::new(original)).unwrap();
    let mut new = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for index in 0..old.len() {
        let (mut entry, mut bytes) = (old.by_index(index).unwrap(), Vec::new());
        entry.read_to_end(&mut bytes).unwrap();
        let name = entry.name().unwrap().to_string();
        new.start_file(
            &name,
            zip::write::SimpleFileOptions::default()
                .compression_method(zip::CompressionMethod::Stored),
        )
        .unwrap();
        new.write_all(&if name == *wanted {
            replaced(&bytes, rest, content)
        } else {
            bytes
        })
        .unwrap();
    }
    new.finish().unwrap().into_inner()
}

fn show(report: &Report) -> Result<()> {
    let (scale, outline) = (
        Scale::new(report, View::default()),
        Outline::new(&report.graph)?,
    );
    svg::render(
        report,
        (&outline, &outline.lay_out(&outline.every_group())?),
        &scale,
    );
    text::render(
        report,
        &scale,
        text::Length {
            is_verbose: true,
            top: None,
        },
    );
    csv::render(report, &scale).map(drop)
}

fn work(inputs: Inputs) -> Result<()> {
    let options = DataOptions {
        samples: Some(1),
        ..DataOptions::default()
    };
    if inputs.saved_report.is_some() {
        return show(&Report::from_json(&inputs.read_saved_report()?)?);
    }
    if !inputs.visq_results.is_empty() {
        return inputs.read_visq_results(&options).map(drop);
    }
    if let Some(program) = &inputs.program {
        return Signature::read(&program.file).map(drop);
    }
    let operation = match inputs.recipe {
        Some(_) => Operation::Quantize {
            recipe: Box::new(inputs.read_recipe()?),
        },
        None => Operation::Diagnose { samples: None },
    };
    let settings = RequestSettings {
        options,
        ..RequestSettings::default()
    };
    let mut job = Job::new(
        Request {
            inputs,
            operation,
            settings,
        },
        &|| {},
    )?;
    let outcome = job.finish()?;
    let Some(report) = &outcome.report else {
        return job.score(outcome).map(drop);
    };
    if let Some(layer) = report.layers.last() {
        _ = job.comparison()?.inspect(&Spot {
            tensor: layer.tensor.clone(),
            sample: 0,
            comparison: Default::default(),
            axis: None,
        });
    }
    show(report)
}

pub fn try_input(input: &[u8]) {
    let Some((&choice, content)) = input.split_first() else {
        return;
    };
    let Case { files, member } = &CASES[usize::from(choice) % CASES.len()];
    let open = |(name, bytes): &(String, Vec<u8>)| {
        File::from_bytes(
            name,
            if *name == member[0] {
                replaced(bytes, &member[1..], content)
            } else {
                bytes.clone()
            },
        )
    };
    let mut files = Vec::from_iter(files.iter().map(open));
    let mut roles = Vec::from_iter(identify(&files).iter().map(|found| found.role));
    // Alone, a model is compared with itself.
    if let [FileRole::Float | FileRole::Quantized] = roles[..] {
        (files, roles) = (
            vec![files[0].clone(); 2],
            vec![FileRole::Float, FileRole::Quantized],
        );
    }
    _ = work(Inputs::from_roles(files, &roles, Arc::new(NoDecoders)));
}
