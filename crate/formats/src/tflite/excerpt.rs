//! A part of a model as a model of its own.

use super::schema::{damaged, field};
use super::signature::Signature;
use super::{Arithmetic, build, read};
use crate::error::Result;
use crate::flatbuffers::tflite::{
    Buffer, Model, Operator, OperatorCode, QuantizationDetails, SubGraph, Tensor,
};
use crate::graph::Node;
use crate::source::File;
use indexmap::IndexSet;

/// The operators that make `output` from `inputs`, in order.
fn needed(operators: Vec<Operator>, inputs: &[i32], output: i32) -> Vec<Operator> {
    let (mut wanted, mut kept) = (vec![output], Vec::new());
    for operator in operators.into_iter().rev() {
        if operator
            .outputs
            .iter()
            .flatten()
            .any(|result| wanted.contains(result) && !inputs.contains(result))
        {
            wanted.extend(operator.inputs.iter().flatten());
            kept.push(operator);
        }
    }
    kept.reverse();
    kept
}

/// planus would put it before the root's offset, and not after. The new header keeps everything aligned.
fn with_identifier(flatbuffer: &[u8], identifier: &[u8; 4]) -> Vec<u8> {
    const HEADER: u32 = 16;
    let root = flatbuffer
        .first_chunk()
        .map_or(0, |&offset| u32::from_le_bytes(offset))
        + HEADER;
    [&root.to_le_bytes()[..], identifier, &[0; 8], flatbuffer].concat()
}

/// The tensors are named as in the imported graph. Its inputs become `input_0` and so on, and its one output `output`.
pub fn excerpt(
    file: &File,
    signature: Option<&str>,
    inputs: &[&str],
    output: &str,
) -> Result<Vec<u8>> {
    read(file, |schema| {
        let (signature, mut importer) = (
            Signature::choose(schema, signature)?,
            build::Importer::new(schema, Some(Arithmetic::Float)),
        );
        let graph = importer.subgraph(&signature)?;
        let calls_another =
            |node: &Node| matches!(&*node.op, "IF" | "WHILE" | "STABLEHLO_COMPOSITE");
        supported!(
            !graph.nodes.iter().any(calls_another),
            "a model with IF, WHILE or composites cannot be cut"
        );
        let index_of = |name: &str| {
            importer
                .tensor_indices
                .get(name)
                .map(|&index| index as i32)
                .ok_or_else(damaged)
        };
        let (inputs, output) = (
            inputs
                .iter()
                .map(|name| index_of(name))
                .collect::<Result<Vec<_>>>()?,
            index_of(output)?,
        );
        let table = schema.subgraph(signature.subgraph)?;
        let SubGraph {
            tensors, operators, ..
        } = field(table.try_into())?;
        let (tensors, mut operators) = (
            tensors.unwrap_or_default(),
            needed(operators.unwrap_or_default(), &inputs, output),
        );

        let mut kept = IndexSet::<i32>::from_iter(inputs.iter().copied().chain([output]));
        let renumber = |kept: &mut IndexSet<i32>, index: &mut i32| {
            *index = if *index < 0 {
                -1
            } else {
                kept.insert_full(*index).0 as i32
            }
        };
        let mut codes = IndexSet::new();
        for operator in &mut operators {
            operator.opcode_index = codes.insert_full(operator.opcode_index).0 as u32;
            operator
                .inputs
                .iter_mut()
                .chain(&mut operator.outputs)
                .chain(&mut operator.intermediates)
                .flatten()
                .for_each(|index| renumber(&mut kept, index));
        }
        let (mut cut, mut buffers) = (Vec::<Tensor>::new(), vec![Buffer::default()]);
        while let Some(&index) = kept.get_index(cut.len()) {
            let mut tensor = tensors.get(index as usize).ok_or_else(damaged)?.clone();
            if let Some(
                QuantizationDetails::Blockwise(blocks)
                | QuantizationDetails::CircleBlockwise(blocks),
            ) = tensor
                .quantization
                .as_mut()
                .and_then(|params| params.details.as_mut())
            {
                [&mut blocks.scales, &mut blocks.zero_points]
                    .into_iter()
                    .for_each(|index| renumber(&mut kept, index));
            }
            let data = schema
                .tensor(table, index as usize)?
                .bytes
                .map(|bytes| bytes.read_all())
                .transpose()?;
            tensor.buffer = data.as_ref().map_or(0, |_| buffers.len() as u32);
            buffers.extend(data.map(|data| Buffer {
                data: Some(data),
                ..Buffer::default()
            }));
            match cut.len() {
                place if place < inputs.len() => {
                    tensor.name = Some(format!("input_{place}").into())
                }
                place if place == inputs.len() => tensor.name = Some("output".into()),
                _ => {}
            }
            cut.push(tensor);
        }
        let all_codes = field(schema.model.operator_codes())?;
        let code = |index: u32| -> Result<OperatorCode> {
            field(
                field(
                    all_codes
                        .and_then(|all| all.get(index as usize))
                        .ok_or_else(damaged)?,
                )?
                .try_into(),
            )
        };
        let count = inputs.len() as i32;
        let model = Model {
            version: field(schema.model.version())?,
            operator_codes: Some(codes.into_iter().map(code).collect::<Result<_>>()?),
            subgraphs: Some(vec![SubGraph {
                tensors: Some(cut),
                inputs: Some((0..count).collect()),
                outputs: Some(vec![count]),
                operators: Some(operators),
            }]),
            buffers: Some(buffers),
            ..Model::default()
        };
        Ok(with_identifier(
            planus::Builder::new().finish(&model, None),
            if schema.is_circle { b"CIR0" } else { b"TFL3" },
        ))
    })
}
