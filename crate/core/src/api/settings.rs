//! How the files of a request are read, whatever is done with them.

use crate::data::DataOptions;
use crate::report::Quantization;
use serde::Deserialize;

#[derive(Clone, Default, Deserialize)]
#[cfg_attr(feature = "typescript", derive(tsify::Tsify))]
#[serde(default, deny_unknown_fields)]
pub struct RequestSettings {
    pub options: DataOptions,
    /// How the quantized model was generated, if that was by an earlier request.
    pub generated: Option<Quantization>,
    /// Where a generated model will be. Weights that are too large for it go beside it, with `.data` added to its name.
    pub output_path: String,
}
