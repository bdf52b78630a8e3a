//! What a recipe means in quantizers: those that Quantscope would place, or changes to the user's own.

use super::promote::Levels;
use super::{Goal, Means};
use crate::align::Quantizer;
use crate::diagnose::channel_axis;
use crate::error::Result;
use crate::exec::constant_operand;
use crate::graph::Graph;
use crate::grids::{Format, Range};
use crate::lab::{Calibrated, Pool, Subject};
use crate::quantize::{Preparation, Prepared};
use crate::recipe::{Calibration, Recipe};
use crate::report::{QuantizerKind, Tool};
use crate::simulate::{Layers, Place, Seen, Site};
use crate::tensor::{DType, Granularity};
use std::sync::Arc;

/// A refitted range leaves this much room for other samples.
const HEADROOM: f32 = 1.1;

pub struct Design {
    pub sites: Vec<Site>,
    pub layers: Arc<Layers>,
    /// Without one, the sites are on the float model as it is.
    pub prepared: Option<Arc<Prepared>>,
    /// Some tensors stay in float, though the recipe does not say so.
    pub leaves_floats: bool,
}

impl Design {
    pub fn preparation(&self) -> Option<Preparation> {
        self.prepared.as_ref().map(|prepared| prepared.preparation.clone())
    }
}

pub struct Space<'a> {
    pool: &'a Pool,
    goal: &'a Goal,
    /// The last two, so that a preparation that is turned down costs no second calibration.
    calibrations: Vec<Calibrated>,
    /// For each of the user's sites.
    seen: Vec<Seen>,
}

fn with_bits(format: Format, bits: Option<u32>) -> Format {
    match (bits, format.code.is_signed()) {
        (None, _) => format,
        (Some(8), is_signed) => Format { code: if is_signed { DType::I8 } else { DType::U8 }, ..format },
        (_, is_signed) => Format { code: if is_signed { DType::I16 } else { DType::U16 }, ..format },
    }
}

fn stored(graph: &Graph, site: &Site, recipe: &Recipe, bits: Option<u32>) -> Option<Site> {
    let (Place::Operand(id, operand), grid) = (site.edits[0].place, site.grid()?) else { return None };
    let own = constant_operand(graph, &graph.nodes[id], operand)?;
    let is_one = grid.granularity == Granularity::Tensor;
    let axis = channel_axis(&graph.nodes[id], operand, own.rank()).filter(|_| !(is_one && recipe.per_tensor));
    if bits.is_none() && !(is_one && axis.is_some()) {
        return None;
    }
    let granularity = axis.map_or(Granularity::Tensor, |axis| Granularity::Channel { axis });
    let grid =
        with_bits(Format::of_grid(grid), bits).grid_of(&own.cast(DType::F32).ok()?, granularity).ok()?;
    Some(site.requantized(Quantizer::Static(grid)))
}

fn computed(site: &Site, seen: &Seen, refits: bool, bits: Option<u32>) -> Option<Site> {
    let format = site.grid().map_or(Format { code: DType::U8, symmetric: false }, Format::of_grid);
    let held = site.grid().map(Range::of_grid);
    let fitted = seen.range.scaled(HEADROOM);
    let misfits = |held: Range| {
        seen.range.union(held).width() > HEADROOM * held.width() || 2.0 * fitted.width() < held.width()
    };
    let is_refitted =
        refits && seen.range.width() > 0.0 && fitted.width().is_finite() && held.is_some_and(misfits);
    let range = held.filter(|_| !is_refitted).unwrap_or(fitted);
    // At 16 bits, one is well spent on room for other samples.
    let range = if bits.is_some() { range.union(seen.range).scaled(2.0) } else { range };
    (is_refitted || bits.is_some())
        .then(|| site.requantized(Quantizer::Static(with_bits(format, bits).grid(range))))
}

impl<'a> Space<'a> {
    pub fn new(pool: &'a Pool, goal: &'a Goal) -> Space<'a> {
        Space { pool, goal, calibrations: Vec::new(), seen: Vec::new() }
    }

    /// It observes enough for every recipe that edits the float model in the same way.
    async fn calibrated(&mut self, recipe: &Recipe) -> Result<&Calibrated> {
        let widest = Recipe {
            per_tensor: recipe.per_tensor && recipe.equalize,
            calibration: Calibration::Mse,
            correct_bias: self.goal.allows(Means::BiasCorrection),
            layers: Vec::new(),
            ..recipe.clone()
        };
        let known = self.calibrations.iter().position(|own| own.prepared.preparation.recipe == widest);
        let calibrated = match known {
            Some(known) => self.calibrations.remove(known),
            None => self.pool.calibrate(&widest).await?,
        };
        self.calibrations.truncate(1);
        self.calibrations.insert(0, calibrated);
        Ok(&self.calibrations[0])
    }

    pub async fn design(&mut self, recipe: &Recipe, subject: &Subject) -> Result<Design> {
        if self.goal.tool == Tool::Quantscope {
            let Calibrated { prepared, statistics } = self.calibrated(recipe).await?;
            let (sites, layers, leaves_floats) = prepared.design(recipe, statistics)?;
            return Ok(Design {
                sites,
                layers: Arc::new(layers),
                prepared: Some(prepared.clone()),
                leaves_floats,
            });
        }
        let (twin, graph) = (self.pool.lab.twin()?, &self.pool.lab.comparison()?.float().graph);
        if self.seen.is_empty() {
            self.seen = self
                .pool
                .estimate(subject, &twin.sites, 0)
                .await?
                .into_iter()
                .map(|(_, seen)| seen)
                .collect();
        }
        let levels = Levels::new(&twin.layers, &recipe.layers);
        let changed = |(site, seen): (&Site, &Seen)| {
            let bits = levels.of_site(graph, &twin.layers, site);
            let changed = match site.kind {
                _ if bits == Some(32) => return None,
                QuantizerKind::Activation => computed(site, seen, recipe.headroom, bits),
                QuantizerKind::Weight => stored(graph, site, recipe, bits),
                // A bias that is added by a node of its own may have as few bits as an activation.
                QuantizerKind::Bias if bits.is_some() => return None,
                QuantizerKind::Bias => None,
            };
            Some(changed.unwrap_or_else(|| site.clone()))
        };
        let sites = twin.sites.iter().zip(&self.seen).filter_map(changed).collect();
        Ok(Design { sites, layers: twin.layers.clone(), prepared: None, leaves_floats: false })
    }
}
