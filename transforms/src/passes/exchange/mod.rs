//! Lowering exchanges to LDS.

mod conflicts;
mod placement;
mod swizzles;

pub(crate) use placement::Placement;

use crate::{Machine, Pass};
use ordinate_ir::{BufferRole, CoordGraph, Diagnostic, Dim, Exchange, KernelBuilder, OpKind, Program, Value};
use placement::Spread;

/// Turns each exchange into a write to LDS, a barrier and a read.
///
/// The tile's order in LDS, its padding or swizzle and the width of the accesses are chosen together, for
/// the fewest instructions that the machine's bank model finds free of conflicts.
#[derive(Clone, Copy, Debug, Default)]
pub struct LowerExchanges;

impl LowerExchanges {
    pub(crate) const NAME: &str = "lower-exchanges";
}

impl Pass for LowerExchanges {
    fn name(&self) -> &str {
        Self::NAME
    }

    fn run(&self, program: &mut Program, machine: &Machine) -> Result<(), Diagnostic> {
        program.rewrite_ops(|builder, op| {
            let OpKind::Exchange(exchange) = &op.kind else { return Ok(None) };
            let (kernel, value) = (builder.current(), op.operands[0]);
            let layouts = builder
                .layouts(kernel, exchange)
                .map_err(|error| Diagnostic::new(op.origin.position, error.to_string()))?;
            let placement =
                Placement::choose(&layouts, kernel.workitems(), kernel.type_of(value).scalar.bytes(), machine);
            Ok(Some(vec![through_lds(builder, exchange, value, &placement)]))
        })
    }
}

/// Adds the transforms from the tile's dimensions, slowest first, to their LDS address.
fn lay_out(graph: &mut CoordGraph, tile: &[Dim], address: Dim, placement: &Placement) {
    let (name, points) = (graph[address].name.clone(), placement.points);
    let part = |graph: &mut CoordGraph, suffix: &str, size: u32| graph.dim(&format!("{name}.{suffix}"), size);
    if placement.spread == Spread::Dense {
        graph.flatten(tile, address);
        return;
    }
    let mut position = part(graph, "position", points);
    graph.flatten(tile, position);
    match placement.spread {
        Spread::Dense => {}
        Spread::Padded { period, gap } => {
            let digits = [part(graph, "row", points.div_ceil(period)), part(graph, "column", period)];
            graph.tile(position, digits);
            graph.join(digits, address, [period + gap, 1], 0);
        }
        Spread::Swizzled { ref swizzles, .. } => {
            if placement.elements() != points {
                let in_whole_rows = part(graph, "position", placement.elements());
                graph.slice(position, in_whole_rows, 0);
                position = in_whole_rows;
            }
            for (done, &swizzle) in (1..).zip(swizzles) {
                let next = if done == swizzles.len() { address } else { part(graph, "swizzled", placement.elements()) };
                graph.swizzle(position, next, swizzle.mask, swizzle.shift);
                position = next;
            }
        }
    }
}

fn through_lds(builder: &mut KernelBuilder<'_>, exchange: &Exchange, value: Value, placement: &Placement) -> Value {
    let scalar = builder.current().type_of(value).scalar;
    let lds = builder.add_buffer("staging", BufferRole::Lds, scalar, [placement.elements()]);
    let tile: Vec<Dim> = placement.order.iter().map(|&axis| exchange.tile[axis]).collect();
    let address = builder.buffer(lds).dim;
    lay_out(builder, &tile, address, placement);
    let [written, read] =
        [(&exchange.source, placement.write_width), (&exchange.target, placement.read_width)].map(|(layout, width)| {
            let mut view = builder.view(lds, layout);
            view.max_vector = Some(width as u32);
            view
        });
    // Otherwise a fast wave could overwrite what a slow one has yet to read from the last iteration.
    if !builder.enclosing_loops().is_empty() {
        builder.barrier();
    }
    builder.store(written, value);
    builder.barrier();
    builder.load(read)
}
