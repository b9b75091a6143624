//! Lowering exchanges to LDS.

mod conflicts;
mod placement;

pub(crate) use placement::Placement;

use crate::{Machine, Pass};
use ordinate_ir::{BufferRole, Diagnostic, Dim, Exchange, KernelBuilder, OpKind, Program, Value};

/// Turns each exchange into a write to LDS, a barrier and a read.
///
/// The tile's order in LDS, its padding and the width of the accesses are chosen together, for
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

fn through_lds(builder: &mut KernelBuilder<'_>, exchange: &Exchange, value: Value, placement: &Placement) -> Value {
    let scalar = builder.current().type_of(value).scalar;
    let lds = builder.add_buffer("staging", BufferRole::Lds, scalar, [placement.elements()]);
    let (name, address) = (builder.buffer(lds).name.clone(), builder.buffer(lds).dim);
    let tile: Vec<Dim> = placement.order.iter().map(|&axis| exchange.tile[axis]).collect();
    match &placement.digits()[..] {
        [_] => drop(builder.flatten(tile, address)),
        digits => {
            let position = builder.dim(&format!("{name}.position"), placement.points);
            let parts: Vec<Dim> =
                digits.iter().map(|digit| builder.dim(&format!("{name}.by{}", digit.stride), digit.size)).collect();
            builder.flatten(tile, position);
            builder.tile(position, &parts);
            builder.join(parts, address, digits.iter().map(|digit| digit.stride), 0);
        }
    }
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
