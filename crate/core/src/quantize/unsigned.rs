//! The last step of writing a model, whether it was edited or quantized afresh.

use super::GeneratedModel;
use crate::error::Result;
use crate::formats::onnx::{Encoded, OnnxModel};
use crate::formats::{Format, format_of};
use crate::recipe::Recipe;
use crate::report::Change;
use crate::source::File;

impl GeneratedModel {
    /// With the same values.
    pub fn with_uint8_codes(&self, external_location: &str) -> Result<GeneratedModel> {
        let Encoded {
            model,
            external,
            hoisted,
        } = self.encoded.clone();
        let [file, external] =
            [model, external.unwrap_or_default()].map(|bytes| File::from_bytes("", bytes));
        supported!(
            format_of(&file) == Some(Format::Onnx),
            "only an ONNX model's int8 codes can be stored as uint8"
        );
        let mut onnx = OnnxModel::read(&file, &|_| Ok(external.clone()))?;
        onnx.int8_to_uint8()
            .map_err(|error| error.within("its int8 codes cannot be stored as uint8"))?;
        let encoded = Encoded {
            hoisted,
            ..onnx.encode(external_location)?
        };
        let mut summary = self.summary.clone();
        (summary.recipe.int8_to_uint8, summary.bytes) = (true, encoded.size());
        summary.changes.push(Change {
            what: "Stored as uint8".into(),
            names: vec!["all int8 codes".into()],
        });
        Ok(GeneratedModel { encoded, summary })
    }

    pub(crate) fn in_types_of(
        self,
        recipe: &Recipe,
        external_location: &str,
    ) -> Result<GeneratedModel> {
        match recipe.int8_to_uint8 {
            true => self.with_uint8_codes(external_location),
            false => Ok(self),
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::error::Result;
    use crate::exec::run_graph;
    use crate::formats::onnx::OnnxModel;
    use crate::model::Model;
    use crate::tensor::DType;
    use crate::testing::{Net, floats};

    fn unsigned(net: &Net) -> Result<OnnxModel> {
        let mut onnx = OnnxModel::read(&net.file(), &|_| Err(invalid!("it has no neighbours")))?;
        onnx.int8_to_uint8().map(|()| onnx)
    }

    fn with_weight() -> Net {
        Net::new(&[1, 2]).int8_weight("w", &floats(&[2, 1], &[-127.0, 3.0]), 1.0)
    }

    #[test]
    fn codes_rise_by_128_and_values_stay() {
        let net = with_weight()
            .qdq("x", 0.5, "rounded")
            .node("MatMul", &["rounded", "w"], "y");
        let onnx = unsigned(&net).unwrap();
        let codes = onnx.constant("w_codes").unwrap();
        assert_eq!(codes.values::<u8>().unwrap(), [1, 131]);
        assert_eq!(onnx.constant("rounded_zero").unwrap().dtype(), DType::U8);
        let graph = Model::from_onnx("net.onnx", &onnx).unwrap().graph;
        // -100 is clipped to -64.
        let results = run_graph(&graph, vec![floats(&[1, 2], &[-100.0, 1.1])]).unwrap();
        assert_eq!(results[0].to_vec::<f32>().unwrap(), [64.0 * 127.0 + 3.0]);
    }

    #[test]
    fn int8_that_is_read_as_a_number_is_refused() {
        assert!(unsigned(&with_weight().node("Abs", &["w_codes"], "y")).is_err());
    }
}
