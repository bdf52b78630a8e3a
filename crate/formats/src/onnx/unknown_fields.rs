//! A protobuf message that keeps the fields that we do not declare, so that they are written back.

use prost::bytes::{Buf, BufMut};
use prost::encoding::{self, DecodeContext, WireType};
use prost::{DecodeError, Message};
use std::ops::{Deref, DerefMut};

pub trait Fields: Message {
    const TAGS: &[u32];
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct WithUnknownFields<F> {
    fields: F,
    /// Still encoded.
    others: Vec<u8>,
}

impl<F> WithUnknownFields<F> {
    /// The undeclared fields, read as another message.
    pub fn others<M: Message + Default>(&self) -> Option<M> {
        M::decode(&self.others[..]).ok()
    }
}

impl<F> From<F> for WithUnknownFields<F> {
    fn from(fields: F) -> Self {
        WithUnknownFields {
            fields,
            others: Vec::new(),
        }
    }
}

impl<F> Deref for WithUnknownFields<F> {
    type Target = F;

    fn deref(&self) -> &F {
        &self.fields
    }
}

impl<F> DerefMut for WithUnknownFields<F> {
    fn deref_mut(&mut self) -> &mut F {
        &mut self.fields
    }
}

impl<F: Fields> Message for WithUnknownFields<F> {
    fn encode_raw(&self, buffer: &mut impl BufMut) {
        self.fields.encode_raw(buffer);
        buffer.put_slice(&self.others);
    }

    fn merge_field(
        &mut self,
        tag: u32,
        wire_type: WireType,
        buffer: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        macro_rules! keep {
            ($kind:ident, $empty:expr) => {{
                let mut value = $empty;
                encoding::$kind::merge(wire_type, &mut value, buffer, context)?;
                encoding::$kind::encode(tag, &value, &mut self.others);
                Ok(())
            }};
        }
        match wire_type {
            _ if F::TAGS.contains(&tag) => self.fields.merge_field(tag, wire_type, buffer, context),
            WireType::Varint => keep!(uint64, 0),
            WireType::ThirtyTwoBit => keep!(fixed32, 0),
            WireType::SixtyFourBit => keep!(fixed64, 0),
            _ => keep!(bytes, Vec::<u8>::new()),
        }
    }

    fn encoded_len(&self) -> usize {
        self.fields.encoded_len() + self.others.len()
    }

    fn clear(&mut self) {
        self.fields.clear();
        self.others.clear();
    }
}
