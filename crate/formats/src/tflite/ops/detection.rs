//! TFLite_Detection_PostProcess, which ends the SSD and EfficientDet models.

use super::{Lowered, Op};
use crate::error::Result;
use crate::graph::{Binary, Edge, Expr, Primitive, Reduce, Role, Unary};
use crate::tensor::DType;
use crate::tflite::schema::CUSTOM_PREFIX;
use flexbuffers::Reader;

/// Its options are a FlexBuffer's map.
fn option(op: &Op, name: &'static str, default: Option<f64>) -> Result<f64> {
    let map = Reader::get_root(op.operator.custom_options).and_then(|root| root.get_map());
    let stated = map
        .and_then(|map| map.index(name))
        .ok()
        .map(|value| value.get_bool().map_or(value.as_f64(), f64::from));
    Ok(op.note(
        name,
        stated
            .or(default)
            .ok_or_else(|| invalid!("its option {name} is missing"))?,
    ))
}

/// From offsets to the anchors' centres and sizes, to corners. Each pair has y first.
fn boxes<'a>(op: &Op<'a>) -> Result<Expr<'a>> {
    let (offsets, anchors) = (op.input(0)?.squeeze(0), op.input(2)?);
    let offset = |place: i64, name| {
        option(op, name, None).map(|scale| offsets.slice(1, place, place + 1) / scale)
    };
    let (centres, sizes) = (anchors.slice(1, 0, 2), anchors.slice(1, 2, 4));
    let centres = offset(0, "y_scale")?.join(1, &[offset(1, "x_scale")?]) * sizes + centres;
    let halves = offset(2, "h_scale")?
        .join(1, &[offset(3, "w_scale")?])
        .unary(Unary::Exp)
        * sizes
        * 0.5;
    Ok((centres - halves).join(1, &[centres + halves]))
}

/// The boxes, their classes and their scores, padded with zeros; and how many they are.
fn detections<'a>(op: &Op<'a>) -> Result<Vec<Expr<'a>>> {
    let (boxes, most) = (boxes(op)?, option(op, "max_detections", None)?);
    // A first class that is left over is the background.
    let scores = op
        .input(1)?
        .squeeze(0)
        .slice(1, -option(op, "num_classes", None)? as i64, i64::MAX)
        .transpose(&[1, 0]);
    let is_by_class = option(op, "use_regular_nms", Some(0.0))? != 0.0;
    supported!(
        is_by_class || option(op, "max_classes_per_detection", Some(1.0))? == 1.0,
        "several classes for one box are not supported"
    );
    let (rivals, each) = match is_by_class {
        true => (scores, option(op, "detections_per_class", Some(100.0))?),
        false => (scores.reduce(Reduce::Max, op.body.integers(&[0])), most),
    };
    // Here a score at the threshold counts.
    let least = (option(op, "nms_score_threshold", None)? as f32).next_down();
    let limits = [
        (DType::I64, each),
        (DType::F32, option(op, "nms_iou_threshold", None)?),
        (DType::F32, least.into()),
    ];
    let arguments = Vec::from_iter(
        [rivals.unsqueeze(0)]
            .into_iter()
            .chain(limits.map(|(dtype, limit)| op.body.scalar(dtype, limit))),
    );
    let kept = boxes.unsqueeze(0).apply(
        Primitive::NonMaxSuppression {
            centre_boxes: false,
        },
        &arguments,
    );
    let [classes, anchors] = [1, 2].map(|column| kept.slice(1, column, column + 1).squeeze(1));
    let kept_scores = rivals
        .reshape_to(&[-1])
        .gather(0, classes * rivals.size(1) + anchors);
    let count = kept.size(0).binary(Binary::Min, most);
    let best = op.body.step(
        Primitive::TopK {
            axis: 0,
            largest: true,
        },
        &[Some(kept_scores), Some(count)],
        2,
    );
    let anchors = anchors.gather(0, best[1]);
    let classes = match is_by_class {
        true => classes.gather(0, best[1]),
        false => scores
            .apply(
                Primitive::ArgExtreme {
                    largest: true,
                    axis: 0,
                    keep_axis: false,
                    last_tie: false,
                },
                &[],
            )
            .gather(0, anchors),
    };
    let (axis, pads) = (
        op.body.integers(&[0]),
        op.body
            .integers(&[0])
            .join(0, &[count.literal(most) - count]),
    );
    let padded = |rows: Expr<'a>| {
        rows.apply_optional(
            Primitive::Pad(Edge::Constant),
            &[Some(pads), None, Some(axis)],
        )
        .unsqueeze(0)
    };
    Ok(vec![
        padded(boxes.gather(0, anchors)),
        padded(classes),
        padded(best[0]),
        count,
    ])
}

pub fn lower<'a>(op: &Op<'a>) -> Lowered<'a> {
    if op.name.strip_prefix(CUSTOM_PREFIX) != Some("TFLite_Detection_PostProcess") {
        return Ok(None);
    }
    op.is("DetectionPostProcess", Role::Select);
    detections(op).map(Some)
}
