//! The geometry of sliding windows, in any number of dimensions.
//!
//! Each channel is padded and split by stride into flat *planes*. There, one position of the
//! kernel (a *tap*) is a constant offset, so convolution and pooling are loops over plain slices.
//! The results come out with gaps between their rows, which are then dropped.

use crate::error::Result;
use crate::graph::{Padding, Window};
use crate::tensor::shape;
use quantscope_kernels::{Span, copy_spans};

/// One spatial axis. `i64` holds any product of two checked sizes.
#[derive(Clone, Copy, Debug)]
pub struct Axis {
    pub input: i64,
    pub kernel: i64,
    pub stride: i64,
    pub dilation: i64,
    pub before: i64,
    pub after: i64,
    pub output: i64,
}

impl Axis {
    pub fn reach(&self) -> i64 {
        (self.kernel - 1) * self.dilation + 1
    }

    /// How many of `count` places, a stride apart from `origin` on, lie below `end`.
    pub fn places_below(&self, origin: i64, count: i64, end: i64) -> i64 {
        ((end - origin + self.stride - 1) / self.stride).clamp(0, count)
    }

    /// The window's own numbers; `output` and automatic padding are left to the caller.
    pub fn read(window: &Window, input: &[usize], kernel: &[usize]) -> Result<Vec<Axis>> {
        let rank = input.len();
        let pads: &[usize] = if let Padding::Explicit(pads) = &window.padding {
            pads
        } else {
            &[]
        };
        let fits = |list: &[usize], length: usize| list.is_empty() || list.len() == length;
        ensure!(
            kernel.len() == rank
                && fits(&window.strides, rank)
                && fits(&window.dilations, rank)
                && fits(pads, 2 * rank),
            "its kernel, strides, dilations or pads do not fit {rank} spatial axes"
        );
        ensure!(
            window.kernel.is_empty() || window.kernel == kernel,
            "its kernel shape differs from its weight's"
        );
        let positive = kernel
            .iter()
            .chain(&window.strides)
            .chain(&window.dilations)
            .all(|&size| size > 0);
        ensure!(
            positive,
            "its kernel, strides and dilations must be positive"
        );
        shape::check_places(kernel)?;
        let at = |list: &[usize], index: usize, default: usize| {
            list.get(index).copied().unwrap_or(default) as i64
        };
        let axis = |i: usize| Axis {
            input: input[i] as i64,
            kernel: kernel[i] as i64,
            stride: at(&window.strides, i, 1),
            dilation: at(&window.dilations, i, 1),
            before: at(pads, i, 0),
            after: at(pads, rank + i, 0),
            output: 0,
        };
        Ok((0..rank).map(axis).collect())
    }

    pub fn slide(window: &Window, input: &[usize], kernel: &[usize]) -> Result<Vec<Axis>> {
        let mut axes = Axis::read(window, input, kernel)?;
        for axis in &mut axes {
            if let Padding::Same { extra_at_end } = window.padding {
                let outputs = (axis.input + axis.stride - 1) / axis.stride;
                let total = ((outputs - 1) * axis.stride + axis.reach() - axis.input).max(0);
                axis.before = if extra_at_end {
                    total / 2
                } else {
                    total - total / 2
                };
                axis.after = total - axis.before;
            }
            let slack = if window.round_up { axis.stride - 1 } else { 0 };
            let room = axis.before + axis.input + axis.after - axis.reach() + slack;
            ensure!(
                room >= 0,
                "its window {kernel:?} is larger than its padded input {input:?}"
            );
            axis.output = room / axis.stride + 1;
            if window.round_up
                && axis.output > 1
                && (axis.output - 1) * axis.stride >= axis.before + axis.input
            {
                axis.output -= 1;
            }
        }
        Ok(axes)
    }

    /// The remainders, by the stride, of the positions that taps read.
    fn phases(&self) -> Vec<i64> {
        let mut phases: Vec<i64> = (0..self.kernel)
            .map(|tap| tap * self.dilation % self.stride)
            .collect();
        tiny_sort::stable::sort(&mut phases);
        phases.dedup();
        phases
    }
}

/// Splits `[batch, channels, spatial…]`.
pub fn split_shape(shape: &[usize]) -> Result<(usize, usize, &[usize])> {
    match shape {
        [batch, channels, spatial @ ..] if !spatial.is_empty() => Ok((*batch, *channels, spatial)),
        _ => Err(invalid!("shape {shape:?} has no spatial axis")),
    }
}

pub struct Planes {
    /// Values in one channel's planes.
    pub length: usize,
    /// Each tap's offset, in the kernel's order.
    pub taps: Vec<usize>,
    /// Results per channel, with the gaps.
    pub gapped: usize,
    pub output: Vec<usize>,
    pub input_length: usize,
    step: usize,
    fills: Vec<Span>,
    rows: Vec<Span>,
}

impl Planes {
    pub fn new(axes: &[Axis]) -> Result<Planes> {
        let list =
            |size: fn(&Axis) -> i64| shape::sizes(&axes.iter().map(size).collect::<Vec<_>>());
        let (input, kernel, output) =
            (list(|a| a.input)?, list(|a| a.kernel)?, list(|a| a.output)?);
        let mut extents = list(|axis| axis.output + (axis.reach() - 1) / axis.stride)?;
        let (last, columns) = (axes.len() - 1, axes[axes.len() - 1]);
        let full_row = extents[last];
        if columns.stride == 1 {
            // One row's right padding can be the next row's left padding.
            let shared = (columns.input + columns.before.max(columns.after)).max(columns.output);
            extents[last] = shared.min(full_row as i64) as usize;
        }
        let plane = shape::count(&extents)? + full_row - extents[last];
        let phases: Vec<Vec<i64>> = axes.iter().map(Axis::phases).collect();
        let phase_counts: Vec<usize> = phases.iter().map(Vec::len).collect();
        let length = shape::count(&[shape::count(&phase_counts)?, plane])?;
        shape::check_places(&[&phase_counts, &extents[..last]].concat())?;
        let (pitches, phase_strides) = (shape::strides(&extents), shape::strides(&phase_counts));
        let input_strides = shape::strides(&input);
        let dot = |index: &[usize], strides: &[usize]| {
            index.iter().zip(strides).map(|(i, s)| i * s).sum::<usize>()
        };

        let mut taps = Vec::new();
        shape::for_each_index(&kernel, |tap| {
            let offset = |(i, axis): (usize, &Axis)| {
                let position = tap[i] as i64 * axis.dilation;
                let phase = phases[i].partition_point(|&phase| phase < position % axis.stride);
                phase * phase_strides[i] * plane + (position / axis.stride) as usize * pitches[i]
            };
            taps.push(axes.iter().enumerate().map(offset).sum());
        });

        let mut fills = Vec::new();
        shape::for_each_index(&phase_counts, |phase| {
            // Per axis: the first plane entry that holds input, the input index there, and how many follow.
            let (mut first, mut source, mut counts) = (Vec::new(), Vec::new(), Vec::new());
            for (i, axis) in axes.iter().enumerate() {
                let origin = phases[i][phase[i]] - axis.before;
                let entries_below =
                    |index: i64| axis.places_below(origin, extents[i] as i64, index);
                first.push(entries_below(0) as usize);
                source.push((origin + entries_below(0) * axis.stride).max(0) as usize);
                counts.push((entries_below(axis.input) - entries_below(0)) as usize);
            }
            if counts.contains(&0) {
                return;
            }
            shape::for_each_index(&counts[..last], |row| {
                let skipped = (0..last)
                    .map(|i| row[i] * axes[i].stride as usize * input_strides[i])
                    .sum::<usize>();
                let to =
                    dot(phase, &phase_strides) * plane + dot(&first, &pitches) + dot(row, &pitches);
                fills.push(Span {
                    from: dot(&source, &input_strides) + skipped,
                    to,
                    length: counts[last],
                });
            });
        });

        let mut rows: Vec<Span> = Vec::new();
        shape::for_each_index(&output[..last], |row| {
            rows.push(Span {
                from: dot(row, &pitches),
                to: rows.len() * output[last],
                length: output[last],
            });
        });
        let gapped = rows.last().map_or(0, |row| row.from + row.length);
        let input_length = input.iter().product();
        Ok(Planes {
            length,
            taps,
            gapped,
            output,
            input_length,
            step: columns.stride as usize,
            fills,
            rows,
        })
    }

    pub fn output_length(&self) -> usize {
        self.output.iter().product()
    }

    /// Whether a channel already is its own plane, as in an unpadded window of stride 1.
    pub fn is_input(&self) -> bool {
        let copied: usize = self.fills.iter().map(|span| span.length).sum();
        let in_place = self.step == 1 && self.fills.iter().all(|span| span.from == span.to);
        in_place && self.length == self.input_length && copied == self.length
    }

    /// Copies one channel in. The padding keeps whatever `planes` holds.
    pub fn fill<T: Copy>(&self, channel: &[T], planes: &mut [T]) {
        copy_spans(channel, self.step, &self.fills, planes);
    }

    /// Appends one channel's results without their gaps.
    pub fn append<T: Copy + Default>(&self, gapped: &[T], out: &mut Vec<T>) {
        let start = out.len();
        out.resize(start + self.output_length(), T::default());
        copy_spans(gapped, 1, &self.rows, &mut out[start..]);
    }
}
