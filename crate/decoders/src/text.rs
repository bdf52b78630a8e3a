use crate::guarded;
use tokenizers::EncodeInput;
#[cfg(target_family = "wasm")]
use wasm_bindgen::prelude::wasm_bindgen;

#[cfg_attr(target_family = "wasm", wasm_bindgen)]
pub struct Tokenizer(tokenizers::Tokenizer);

#[cfg_attr(target_family = "wasm", wasm_bindgen)]
impl Tokenizer {
    /// From the text of a `tokenizer.json`.
    #[cfg_attr(target_family = "wasm", wasm_bindgen(constructor))]
    pub fn new(json: &str) -> Result<Tokenizer, String> {
        guarded(|| {
            let mut tokenizer: tokenizers::Tokenizer = json.parse()?;
            tokenizer.with_padding(None).with_truncation(None)?;
            Ok(Tokenizer(tokenizer))
        })
    }

    /// Without special tokens.
    pub fn decode(&self, ids: &[u32]) -> Result<String, String> {
        guarded(|| self.0.decode(ids, true))
    }

    /// Five numbers for each token, with nothing cut or padded: its id; its type id; its text, as
    /// 1 or 2, or 0 for a mark that the tokenizer adds; and the bytes where it starts and ends there.
    pub fn encode(&self, first: &str, second: Option<String>) -> Result<Vec<u32>, String> {
        guarded(|| {
            let input = second.map_or(EncodeInput::from(first), |second| (first, second).into());
            let encoding = self.0.encode(input, true)?;
            let token = |(index, text): (usize, Option<usize>)| {
                let (start, end) = encoding.get_offsets()[index];
                let text = text
                    .filter(|_| encoding.get_special_tokens_mask()[index] == 0)
                    .map_or(0, |text| text + 1);
                [
                    encoding.get_ids()[index],
                    encoding.get_type_ids()[index],
                    text as u32,
                    start as u32,
                    end as u32,
                ]
            };
            Ok(encoding
                .get_sequence_ids()
                .into_iter()
                .enumerate()
                .flat_map(token)
                .collect())
        })
    }
}
