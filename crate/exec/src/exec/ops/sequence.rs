use crate::error::Result;
use crate::graph::SequenceStep;
use crate::tensor::{DType, Tensor, shape};

/// `places` is one more than the length where the end counts too.
fn position(given: Option<&Tensor>, length: usize, places: usize) -> Result<usize> {
    let stated = given.map_or(Ok(places as i64 - 1), Tensor::item::<i64>)?;
    let from_start = if stated < 0 {
        stated + length as i64
    } else {
        stated
    };
    let place = usize::try_from(from_start)
        .ok()
        .filter(|&place| place < places);
    place.ok_or_else(|| invalid!("a sequence of {length} has no position {stated}"))
}

fn split(whole: &Tensor, sizes: Option<&Tensor>, axis: i64, keep_axis: bool) -> Result<Tensor> {
    let axis = shape::axis(axis, whole.rank())?;
    let length = whole.shape()[axis];
    shape::check_places(&[length])?;
    let lengths = match sizes {
        Some(sizes) if sizes.rank() > 0 => shape::sizes(&sizes.to_vec()?)?,
        _ => {
            let each = shape::size(sizes.map_or(Ok(1), Tensor::item)?)?.max(1);
            Vec::from_iter(
                (0..length)
                    .step_by(each)
                    .map(|start| each.min(length - start)),
            )
        }
    };
    ensure!(
        lengths.iter().map(|&size| size as u64).sum::<u64>() == length as u64,
        "its parts do not add up to {length}"
    );
    let (mut start, mut items) = (0, Vec::new());
    for size in lengths {
        let item = whole.narrow(axis, start, size)?;
        let mut shape = item.shape().to_vec();
        if sizes.is_none() && !keep_axis {
            shape.remove(axis);
        }
        items.push(item.reshape(&shape)?);
        start += size;
    }
    Tensor::sequence(whole.dtype(), items)
}

pub fn apply(step: SequenceStep, arguments: Vec<Tensor>) -> Result<Tensor> {
    let first = arguments
        .first()
        .ok_or_else(|| invalid!("a required input is missing"))?;
    let length = first.item_shapes().map(<[_]>::len);
    let all = || first.items(0..length.clone()?);
    match step {
        SequenceStep::Construct => Tensor::sequence(first.dtype(), arguments.clone()),
        SequenceStep::Split { axis, keep_axis } => split(first, arguments.get(1), axis, keep_axis),
        SequenceStep::HasElement => Ok(Tensor::scalar(
            DType::Bool,
            (!first.is_empty_optional()).into(),
        )),
        SequenceStep::Length => Ok(Tensor::scalar(DType::I64, length? as f64)),
        SequenceStep::At => {
            let place = position(arguments.get(1), length.clone()?, length?)?;
            Ok(first.items(place..place + 1)?.remove(0))
        }
        SequenceStep::Insert => {
            let (mut items, item) = (
                all()?,
                arguments
                    .get(1)
                    .ok_or_else(|| invalid!("there is nothing to insert"))?,
            );
            items.insert(
                position(arguments.get(2), items.len(), items.len() + 1)?,
                item.clone(),
            );
            Tensor::sequence(item.dtype(), items)
        }
        SequenceStep::Erase => {
            let mut items = all()?;
            items.remove(position(arguments.get(1), items.len(), items.len())?);
            Tensor::sequence(first.dtype(), items)
        }
        SequenceStep::Concat {
            axis,
            is_new_axis: false,
        } => Tensor::concat(&all()?, axis),
        SequenceStep::Concat {
            axis,
            is_new_axis: true,
        } => {
            let stacked = Tensor::stack(&all()?)?;
            let mut order = Vec::from_iter(1..stacked.rank());
            order.insert(shape::axis(axis, stacked.rank())?, 0);
            stacked.transpose(&order)
        }
    }
}
