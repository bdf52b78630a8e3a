//! Findings in plain words.

use crate::compare::decibels;
use crate::quant_type::Range;
use crate::report::view::{in_decibels, short};
use crate::report::{Cause, Finding, Layer, Real};
use crate::simulate::ObservedStats;
use crate::spec::BiasOverflow;
use crate::words::Count;

pub fn finding(
    cause: Cause,
    [tensor, layer]: [&str; 2],
    evidence: String,
    sqnr_db: Real,
) -> Finding {
    let (message, repair) = match cause {
        Cause::MaskConstant => (
            "A mask's huge constant sets the range of the scores, so the real scores fall into a few steps.",
            "Use a mask constant like -32 or -64, or keep the masking and the softmax in float.",
        ),
        Cause::ConcatRange => (
            "A Concat joins values of very different size under one scale, which wipes out the small ones.",
            "Make each part a separate output, rescale the parts to one range, or keep the Concat in 16 bits.",
        ),
        Cause::ActivationOutlier => (
            "A few channels are far larger than the others and set the scale, so the others get few steps.",
            "Equalize the channels into the weights on either side, or keep this tensor in 16 bits.",
        ),
        Cause::WeightRange => (
            "The weight's scale does not fit its channels.",
            "Quantize it per channel, with min-max ranges. If the backend cannot, equalize the channels across layers.",
        ),
        Cause::BiasOverflow => (
            "A bias overflows its integer type and is clipped. Its scale is the input's scale times the weight's.",
            "Widen the weight's scale in those channels until the bias fits, or keep the layer in float.",
        ),
        Cause::Clipping => (
            "The range is too narrow for this data, so values are clipped.",
            "Calibrate again on data like this, with min-max or a higher percentile.",
        ),
        Cause::UnusedRange => (
            "The range is far wider than any value in this data, so few steps are in use.",
            "Look for a stray sample in the calibration data, or calibrate by percentile or MSE.",
        ),
        Cause::InputRange => (
            "This input is not in the range that the model was calibrated for.",
            "Preprocess the calibration data and the real inputs alike. Check for 0 to 1 against 0 to 255, and for normalizing twice.",
        ),
        Cause::Fp16Overflow => (
            "Values overflow fp16 and become infinite.",
            "Keep this layer in float32, with those that read its large values, or scale the values down first.",
        ),
        Cause::DeviceMismatch => (
            "The device computes this layer differently from the quantized model, given the same inputs.",
            "Run the layer on the CPU, and check how its attributes, layout and scales were converted. Quantizing again will not help.",
        ),
    };
    Finding {
        cause,
        tensor: tensor.into(),
        layer: layer.into(),
        message: message.into(),
        evidence,
        repair: repair.into(),
        sqnr_db,
        ..Finding::default()
    }
}

fn number(value: f32) -> String {
    short(value.into())
}

fn span(range: Range) -> String {
    format!("{} to {}", number(range.low), number(range.high))
}

fn steps(range: Range, step: f32) -> String {
    match range.width() / step {
        ..1.0 => "less than one step".into(),
        ..1.5 => "1 step".into(),
        steps => format!("{steps:.0} steps"),
    }
}

pub fn harm(now: f64, repaired: Option<f64>) -> String {
    let after = repaired.map_or(String::new(), |repaired| {
        format!(" The repair would make that {}.", in_decibels(repaired))
    });
    match now {
        f64::NEG_INFINITY => "With this quantizer alone, the output is not finite.".into(),
        _ => format!(
            "With this quantizer alone, the output has {} SQNR.{after}",
            in_decibels(now)
        ),
    }
}

pub fn mask(held: Range, step: f32, bulk: Range) -> String {
    format!(
        "The range reaches {}, while the scores run from {}, which is {}.",
        number(held.low),
        span(bulk),
        steps(bulk, step)
    )
}

pub fn concat(whole: Range, part: Range, step: f32) -> String {
    format!(
        "The whole runs from {}, and one part from {}, which is {}.",
        span(whole),
        span(part),
        steps(part, step)
    )
}

pub fn outlier([large, all]: [usize; 2], axis: usize, [peak, usual]: [f32; 2]) -> String {
    format!(
        "{large} of the {all} entries of axis {axis} stand out and reach {}, while a quarter stay within {}.",
        number(peak),
        number(usual)
    )
}

pub fn clipping(held: Range, observed: &ObservedStats) -> String {
    let share = short(100.0 * observed.clipped / observed.count);
    format!(
        "The range is {}, but values run from {}, and {share}% of them are clipped.",
        span(held),
        span(observed.range)
    )
}

pub fn unused(held: Range, observed: Range, step: f32) -> String {
    format!(
        "The range is {}, but values run from {}, which is {}.",
        span(held),
        span(observed),
        steps(observed, step)
    )
}

/// With each channel's loss as it is, and with a fitting scale.
pub fn weight(name: &str, scales: usize, losses: [&[f64]; 2]) -> String {
    // Not the worst channel, which is often a dead one that no scale fits.
    let gain = |[now, then]: &[f64; 2]| now / then.max(1e-12);
    let channels = losses[0]
        .iter()
        .zip(losses[1])
        .map(|(&now, &then)| [now, then]);
    let most = channels
        .max_by(|a, b| gain(a).total_cmp(&gain(b)))
        .unwrap_or_default();
    let [now, then] = most.map(|loss| in_decibels(decibels(loss)));
    format!(
        "\"{name}\" has {} for {}. The channel that suffers most has {now} SQNR, and would have {then} with its own scale.",
        Count(scales, "scale"),
        Count(losses[0].len(), "channel")
    )
}

pub fn overflow(
    BiasOverflow {
        channels,
        bias,
        limit,
    }: &BiasOverflow,
) -> String {
    format!(
        "It happens in {}. One has a bias of {}, and its integers reach {}.",
        Count(*channels, "channel"),
        short(*bias),
        short(*limit)
    )
}

pub fn half(name: &str, range: Range) -> String {
    format!(
        "\"{name}\" reaches {}, and fp16 ends at 65504.",
        number(range.magnitude())
    )
}

pub fn device(layer: &Layer) -> String {
    let sqnr = layer
        .device_own
        .as_ref()
        .map_or(f64::NAN, |scores| scores.judged().sqnr_db.0);
    let steps = layer.device_steps.map_or(String::new(), |steps| {
        format!(", or {} steps, where rounding explains 2", short(steps.0))
    });
    format!(
        "The two results of this {} agree to {}{steps}.",
        layer.operators(),
        in_decibels(sqnr)
    )
}
