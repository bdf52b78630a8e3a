//! Fused attention: ONNX's Attention, and onnxruntime's Attention, MultiHeadAttention and GroupQueryAttention.

use super::Op;
use super::heads::{integer, merge, reshaped, split};
use super::rotary::Rotation;
use crate::error::Result;
use crate::formulas::{diagonals, rms_normalize};
use crate::graph::{Binary, Compare, Expr, Indexing, Primitive, Reduce, Unary};
use crate::tensor::DType;

/// Queries, keys and values, each as `[batch, heads, tokens, size]`. Neighbouring query heads may share a head of keys.
struct Heads<'a>([Expr<'a>; 3]);

impl<'a> Heads<'a> {
    /// Queries or their weights, with the heads that share keys as one.
    fn grouped(&self, op: &Op<'a>, x: Expr<'a>) -> Expr<'a> {
        reshaped(
            x,
            &[x.size(0), self.0[1].size(1), integer(op, -1), x.size(3)],
        )
    }

    fn ungrouped(&self, x: Expr<'a>) -> Expr<'a> {
        reshaped(x, &[self.0[0].sizes(0, 3), x.size(3)])
    }

    fn scores(&self, op: &Op<'a>, scale: Option<f64>) -> Expr<'a> {
        let [query, key, _] = self.0;
        let products = self.ungrouped(self.grouped(op, query).matmul(key, true));
        scale.map_or_else(
            || products / query.size(3).cast_like(query).unary(Unary::Sqrt),
            |scale| products * scale,
        )
    }

    fn mixed(&self, op: &Op<'a>, weights: Expr<'a>) -> Expr<'a> {
        self.ungrouped(self.grouped(op, weights).matmul(self.0[2], false))
    }

    /// How many places each key is after each query, where the queries follow so many earlier tokens.
    fn leads(&self, earlier: Expr<'a>) -> Expr<'a> {
        diagonals(self.0[0].size(2), self.0[1].size(2)) - earlier
    }

    /// With the cached keys and values before its own. Also returns how many those are.
    fn after(self, op: &Op<'a>, [keys, values]: [Option<Expr<'a>>; 2]) -> (Heads<'a>, Expr<'a>) {
        let [query, key, value] = self.0;
        let joined = |past: Option<Expr<'a>>, own| past.map_or(own, |past| past.join(2, &[own]));
        (
            Heads([query, joined(keys, key), joined(values, value)]),
            keys.map_or(integer(op, 0), |keys| keys.size(2)),
        )
    }
}

fn softmax(scores: Expr) -> Expr {
    scores.apply(
        Primitive::Softmax {
            axis: -1,
            log: false,
        },
        &[],
    )
}

fn capped<'a>(op: &Op<'a>, scores: Expr<'a>) -> Result<Expr<'a>> {
    let cap = op.float("softcap", 0.0)?;
    Ok(if cap > 0.0 {
        (scores / cap).unary(Unary::Tanh) * cap
    } else {
        scores
    })
}

/// Masks the keys that are further ahead of a query, or further behind it.
fn windowed<'a>(
    mut scores: Expr<'a>,
    leads: Expr<'a>,
    [ahead, behind]: [Option<i64>; 2],
) -> Expr<'a> {
    for (distances, most) in [(leads, ahead), (leads * -1.0, behind)] {
        if let Some(most) = most {
            scores = distances
                .compare(Compare::LessOrEqual, most as f64)
                .select(scores, f64::NEG_INFINITY);
        }
    }
    scores
}

/// onnxruntime takes 0 for the usual scale.
fn contrib_scale(op: &Op) -> Result<Option<f64>> {
    Ok(op.optional_float("scale")?.filter(|&scale| scale != 0.0))
}

fn per_row(x: Expr) -> Expr {
    x.cast(DType::I64).reshape_to(&[-1, 1, 1, 1])
}

/// As numbers to add. Keys past its end are masked.
fn standard_mask<'a>(op: &Op<'a>, mask: Expr<'a>, scores: Expr<'a>) -> Expr<'a> {
    // A bool mask says which keys count. Only a bool stays 1 when made from 2.
    let is_bool = op
        .body
        .scalar(DType::F32, 2.0)
        .cast_like(mask)
        .cast(DType::F32)
        .compare(Compare::Equal, 1.0);
    let numbers = mask.cast_like(scores);
    let added = is_bool.select(numbers.unary(Unary::Log), numbers);
    let lacking = mask.sizes(0, -1).join(0, &[scores.size(3) - mask.size(-1)]);
    added.join(
        -1,
        &[added
            .literal(f64::NEG_INFINITY)
            .apply(Primitive::Expand, &[lacking])],
    )
}

pub fn standard<'a>(op: &Op<'a>) -> Result<Vec<Expr<'a>>> {
    op.ignore(&["softmax_precision"]);
    let count = |name: &str| {
        Ok::<_, crate::error::Error>(op.optional_int(name)?.filter(|&count| count > 0))
    };
    let (query, shared) = (op.input(0)?, count("kv_num_heads")?);
    let own = Heads([
        split(op, query, count("q_num_heads")?),
        split(op, op.input(1)?, shared),
        split(op, op.input(2)?, shared),
    ]);
    let (heads, cached) = own.after(op, [op.optional(4), op.optional(5)]);
    let lengths = op.optional(6).map(per_row);
    let leads = heads.leads(lengths.map_or(cached, |lengths| lengths - heads.0[0].size(2)));

    let scaled = heads.scores(op, op.optional_float("scale")?);
    let limited = capped(op, scaled)?;
    let mask = op.optional(3).map(|mask| standard_mask(op, mask, limited));
    let [right, left] = [
        op.int("right_window_size", -1)?,
        op.int("left_window_size", -1)?,
    ]
    .map(|size| (size >= 0).then_some(size));
    let ahead = if op.flag("is_causal", false)? {
        Some(0)
    } else {
        right
    };
    let mut masked = windowed(limited.plus(mask), leads, [ahead, left]);
    if let Some(lengths) = lengths {
        masked = lengths
            .above(masked.size(3).counting())
            .select(masked, f64::NEG_INFINITY);
    }
    let weights = if mask.or(lengths).is_some() {
        // A query with no key at all gives zeros.
        let is_blind = masked
            .reduce(Reduce::Max, integer(op, 3))
            .compare(Compare::Equal, f64::NEG_INFINITY);
        let has_keys = is_blind.negated();
        has_keys.select(softmax(has_keys.select(masked, 0.0)), 0.0)
    } else {
        softmax(masked)
    };
    let mode = op.size("qk_matmul_output_mode", 0)?;
    let stage = [scaled, limited, masked, weights].get(mode).copied();
    let stage = stage.ok_or_else(|| invalid!("qk_matmul_output_mode={mode} does not exist"))?;
    Ok(vec![
        merge(op, heads.mixed(op, weights), query),
        heads.0[1],
        heads.0[2],
        stage,
    ])
}

/// Which keys count. With one axis it has where each row ends, and then perhaps where each starts.
fn key_padding<'a>(op: &Op<'a>, mask: Expr<'a>, scores: Expr<'a>) -> Expr<'a> {
    let (has_lengths, one) = (
        mask.shape().shape().compare(Compare::Equal, 1.0),
        integer(op, 1),
    );
    let (batch, keys) = (scores.size(0), scores.size(3).counting());
    let sizes = [
        mask.size(0),
        one,
        integer(op, -1),
        has_lengths.select(one, mask.size(-1)),
    ];
    let mask = reshaped(mask.cast(DType::I64), &sizes);
    let rows = |first: Expr<'a>| mask.apply(Primitive::Slice, &[first, first + batch]);
    let has_starts = mask
        .size(0)
        .compare(Compare::Equal, batch * 2.0)
        .cast(DType::I64);
    let is_started = (rows(batch * has_starts) * has_starts).compare(Compare::LessOrEqual, keys);
    rows(integer(op, 0))
        .above(keys * has_lengths.cast(DType::I64))
        .binary(Binary::And, is_started)
}

/// What the two older operators of onnxruntime share, from the scores to the mixed values.
fn attend<'a>(
    op: &Op<'a>,
    heads: &Heads<'a>,
    cached: Expr<'a>,
    [mask, bias]: [Option<Expr<'a>>; 2],
) -> Result<Expr<'a>> {
    let mut scores = heads.scores(op, contrib_scale(op)?).plus(bias);
    let filter = op.float("mask_filter_value", -10000.0)?;
    if let Some(mask) = mask {
        scores = key_padding(op, mask, scores).select(scores, scores + filter);
    }
    let ahead = op.flag("unidirectional", false)?.then_some(0);
    Ok(heads.mixed(
        op,
        softmax(windowed(scores, heads.leads(cached), [ahead, None])),
    ))
}

/// onnxruntime's Attention, which has the projections inside. Its cache is the keys and the values, stacked.
pub fn packed<'a>(op: &Op<'a>) -> Result<Vec<Expr<'a>>> {
    // Its CPU provider has neither.
    op.only("do_rotary", 0)?;
    op.only("past_present_share_buffer", 0)?;
    op.ignore(&["rotary_embedding_dim"]);
    let (x, count) = (op.input(0)?, op.required_int("num_heads")?);
    let projected = x.matmul(op.input(1)?, false).plus(op.optional(2));
    let widths = op
        .ints("qkv_hidden_sizes")?
        .map(|widths| op.body.integers(&widths));
    let parts = op.body.step(
        Primitive::Split { axis: -1, parts: 3 },
        &[Some(projected), widths],
        3,
    );
    let past = [0, 1].map(|part| {
        op.optional(4)
            .map(|past| past.slice(0, part, part + 1).squeeze(0))
    });
    let (heads, cached) =
        Heads([0, 1, 2].map(|part| split(op, parts[part], Some(count)))).after(op, past);
    let mut results = vec![merge(
        op,
        attend(op, &heads, cached, [op.optional(3), op.optional(5)])?,
        x,
    )];
    results.extend(
        (op.wanted_outputs() > 1)
            .then(|| heads.0[1].unsqueeze(0).join(0, &[heads.0[2].unsqueeze(0)])),
    );
    Ok(results)
}

pub fn multi_head<'a>(op: &Op<'a>) -> Result<Vec<Expr<'a>>> {
    supported!(
        op.inputs.iter().skip(8).all(Option::is_none),
        "a shared cache buffer is not supported"
    );
    let (query, count) = (op.input(0)?, op.required_int("num_heads")?);
    // From `[batch, tokens, heads, parts, size]`.
    let unpacked =
        |packed: Expr<'a>, part: i64| packed.slice(3, part, part + 1).reshape_to(&[0, 0, -1]);
    let mut given = match (op.optional(1), op.optional(2)) {
        (Some(key), Some(value)) => [query, key, value],
        (Some(packed), None) => [query, unpacked(packed, 0), unpacked(packed, 1)],
        (None, _) => [0, 1, 2].map(|part| unpacked(query, part)),
    };
    let layout = given[0];
    given = given.map(|x| split(op, x, Some(count)));
    if let Some(bias) = op.optional(3) {
        let width = layout.size(2);
        // Keys and values that come with a head axis have had their bias.
        let is_due = op
            .optional(1)
            .unwrap_or(layout)
            .shape()
            .shape()
            .compare(Compare::Equal, 4.0)
            .negated()
            .cast_like(bias);
        let ends = [integer(op, 0), width, width * 2.0, bias.size(0)];
        for (index, x) in given.iter_mut().enumerate() {
            let own = bias
                .apply(Primitive::Slice, &[ends[index], ends[index + 1]])
                .reshape_to(&[count, 1, -1]);
            *x = *x + if index == 0 { own } else { own * is_due };
        }
    }
    let (heads, cached) = Heads(given).after(op, [op.optional(6), op.optional(7)]);
    let mixed = attend(op, &heads, cached, [op.optional(4), op.optional(5)])?;
    Ok(vec![merge(op, mixed, layout), heads.0[1], heads.0[2]])
}

/// Each row keeps so many `earlier` entries of the buffer, then takes its new ones, and has zeros up to `length`.
fn written<'a>(
    op: &Op<'a>,
    past: Option<Expr<'a>>,
    new: Expr<'a>,
    earlier: Expr<'a>,
    length: Expr<'a>,
) -> Expr<'a> {
    // An empty cache may have been given any size of head.
    let past = past.map_or(new.slice(2, 0, 0), |past| {
        reshaped(past, &[new.sizes(0, 2), past.size(2), new.size(3)])
    });
    let zeros = new.literal(0.0).apply(
        Primitive::Expand,
        &[new.sizes(0, 2).join(0, &[integer(op, 1), new.size(3)])],
    );
    let places = length.binary(Binary::Max, past.size(2)).counting();
    let later = (places - earlier).binary(Binary::Min, new.size(2)) + past.size(2);
    let sources = earlier.above(places).select(places, later).unsqueeze(2);
    let by_place = past.join(2, &[new, zeros]).transpose(&[0, 2, 1, 3]);
    by_place
        .apply(
            Primitive::Gather(Indexing::Coordinates { batch_axes: 1 }),
            &[sources],
        )
        .transpose(&[0, 2, 1, 3])
}

/// The new queries, keys and values, normalized and rotated.
fn grouped_heads<'a>(op: &Op<'a>, earlier: Expr<'a>) -> Result<[Expr<'a>; 3]> {
    let (query, own, shared) = (
        op.input(0)?,
        op.size("num_heads", 0)? as i64,
        op.size("kv_num_heads", 0)? as i64,
    );
    let mut heads = match op.optional(1) {
        Some(key) => [(query, own), (key, shared), (op.input(2)?, shared)]
            .map(|(x, count)| split(op, x, Some(count))),
        None => {
            let ends = [
                0,
                own,
                own.saturating_add(shared),
                own.saturating_add(shared.saturating_mul(2)),
            ];
            let packed = split(op, query, Some(ends[3]));
            [0, 1, 2].map(|part| packed.slice(1, ends[part], ends[part + 1]))
        }
    };
    let (epsilon, is_interleaved) = (
        op.float("qk_norm_epsilon", 1e-6)?,
        op.flag("rotary_interleaved", false)?,
    );
    let positions = op.optional(9).unwrap_or(earlier + query.size(1).counting());
    let rotation = match op.flag("do_rotary", false)? {
        true => Some(Rotation::at(
            [op.input(7)?, op.input(8)?],
            Some(positions),
            is_interleaved,
        )),
        false => None,
    };
    for (x, (weight, name)) in heads
        .iter_mut()
        .zip([(14, "q_norm_epsilon"), (15, "k_norm_epsilon")])
    {
        let epsilon = op.float(name, epsilon)?;
        *x = op
            .optional(weight)
            .map_or(*x, |weight| rms_normalize(*x, -1, epsilon) * weight);
        *x = rotation.as_ref().map_or(*x, |rotation| {
            rotation.apply(op, x.unsqueeze(3)).reshape(x.shape())
        });
    }
    Ok(heads)
}

pub fn group_query<'a>(op: &Op<'a>) -> Result<Vec<Expr<'a>>> {
    supported!(
        op.optional(12).or(op.optional(13)).is_none(),
        "a quantized cache is not supported"
    );
    supported!(op.optional(16).is_none(), "query_seqlens is not supported");
    op.ignore(&["k_quant_type", "v_quant_type", "kv_cache_bit_width"]);
    op.only("sliding_window_cache", 0)?;
    op.only("qk_output", 0)?;
    let (query, total) = (op.input(0)?, op.input(6)?.cast(DType::I64).reshape_to(&[1]));
    let (tokens, lengths) = (
        query.size(1),
        op.input(5)?.cast(DType::I64).reshape_to(&[-1, 1]) + 1.0,
    );
    // A first prompt starts at 0, however much of it is padding.
    let earlier = total.above(tokens).select(lengths - tokens, 0.0);
    let [own, key, value] = grouped_heads(op, earlier)?;
    let heads = Heads([
        own,
        written(op, op.optional(3), key, earlier, total),
        written(op, op.optional(4), value, earlier, total),
    ]);

    let mut scores = capped(op, heads.scores(op, contrib_scale(op)?))?;
    if let Some(bias) = op.optional(10) {
        scores = scores + standard_mask(op, bias, scores);
    }
    let window = op.int("local_window_size", -1)?;
    let reach = [
        op.flag("causal", true)?.then_some(0),
        (window > 0).then(|| window - 1),
    ];
    scores = windowed(scores, heads.leads(per_row(earlier)), reach);
    if reach[0].is_none() {
        scores = per_row(lengths)
            .above(scores.size(3).counting())
            .select(scores, f64::NEG_INFINITY);
    }
    // A sink takes a share of the weight, and has no value.
    let is_smooth = op.int("smooth_softmax", 0)? == 1;
    let sinks = op.optional(11).or(is_smooth.then(|| scores.literal(0.0)));
    let weights = sinks.map_or_else(
        || softmax(scores),
        |sinks| {
            let column = sinks.reshape_to(&[-1, 1, 1]).apply(
                Primitive::Expand,
                &[scores.sizes(0, 3).join(0, &[integer(op, 1)])],
            );
            softmax(scores.join(3, &[column])).slice(3, 0, -1)
        },
    );
    Ok(vec![
        merge(op, heads.mixed(op, weights), query),
        heads.0[1],
        heads.0[2],
    ])
}
