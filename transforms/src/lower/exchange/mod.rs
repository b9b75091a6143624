//! Lowering exchanges to registers, shuffles or LDS.

mod cluster;
mod lanes;
mod lds;

pub(crate) use lds::{Placement, Staging};

use crate::{Machine, Pass};
use cluster::{Crossing, Shares};
use indexmap::IndexMap;
use lanes::LanePlan;
use ordinate_ir::internal::ExchangeTables;
use ordinate_ir::{
    AccessMode, Buffer, Diagnostic, Dim, Exchange, Kernel, KernelBuilder, Means, Op, OpKind, Path, Program, Role,
    Scalar, Value, View,
};
use rustc_hash::FxHashMap;

/// Carries out each exchange by the cheapest means: renaming registers, shuffles, or LDS.
///
/// In LDS, the tile's order, its padding or swizzle and the width of the accesses are chosen together, for
/// the fewest instructions that the machine's bank model finds free of conflicts. A kernel's exchanges share
/// their LDS.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct LowerExchanges;

impl LowerExchanges {
    pub(crate) const NAME: &str = "lower-exchanges";
}

enum Plan {
    Lanes(LanePlan),
    Lds {
        placement: Placement,
        /// The least power of two such that no element leaves its group of that many workitems.
        reach: u32,
        /// In a kernel across a cluster.
        shares: Option<Shares>,
        /// With the workgroup that each point lies in.
        staging: Option<(Staging, Option<Dim>)>,
    },
}

/// The reach of a scatter: workitems that share an anchor may send to each other.
fn scatter_reach(layouts: &ExchangeTables, workitems: usize) -> u32 {
    let mut first_at: FxHashMap<u64, usize> = FxHashMap::default();
    let mut differences = 0;
    for side in [&layouts.source, &layouts.target] {
        for (workitem, held) in side.chunks(side.len() / workitems).enumerate() {
            for &position in held.iter().flatten() {
                differences |= workitem ^ *first_at.entry(layouts.anchor(position)).or_insert(workitem);
            }
        }
    }
    (differences as u32 + 1).next_power_of_two()
}

/// Whether no exchange stands in a loop or a branch.
fn is_straight(kernel: &Kernel) -> bool {
    let mut inner = kernel.body.ops.iter().flat_map(|op| op.kind.blocks()).flat_map(|block| block.all_ops());
    inner.all(|op| !matches!(op.kind, OpKind::Exchange(_)))
}

impl Plan {
    /// How it crosses the cluster, if it goes through the LDS that the kernel's exchanges share.
    fn crossing(&self) -> Option<Crossing> {
        let Self::Lds { shares, .. } = self else { return None };
        Some(shares.as_ref().map_or(Crossing::Local, |shares| shares.crossing))
            .filter(|own| !matches!(own, Crossing::Broadcast(_)))
    }

    fn new(
        program: &Program,
        kernel: &Kernel,
        (exchange, scalar): (&Exchange, Scalar),
        machine: &Machine,
    ) -> Result<Self, String> {
        let workitems = kernel.workitems();
        let layouts = program.exchange_tables(kernel, exchange).map_err(|error| error.to_string())?;
        let through_lds = |reach: u32| {
            let shares =
                (kernel.across > 1).then(|| Shares::new(kernel, &layouts, scalar.bytes() as u64, is_straight(kernel)));
            let own = shares.as_ref().map(|shares| shares.tables(layouts.clone()));
            let (own, bytes) = (own.as_ref().unwrap_or(&layouts), scalar.bytes());
            let placement = match shares.as_ref().map_or(Crossing::Local, |shares| shares.crossing) {
                crossing @ (Crossing::Send(_) | Crossing::Plain(_)) => {
                    Placement::choose_remote(own, workitems, bytes, crossing.is_remote()[0], machine)
                }
                Crossing::Local | Crossing::Broadcast(_) => {
                    Placement::choose_thoroughly(own, workitems, bytes, machine.lds_bytes, machine)
                }
            };
            Ok(Self::Lds { placement, reach, shares, staging: None })
        };
        if !layouts.scattered_axes.is_empty() {
            return through_lds(scatter_reach(&layouts, workitems));
        }
        let holders = program.holders(exchange, &layouts.source, &layouts.target).map_err(|error| error.to_string())?;
        let moves = lanes::Moves::new(&holders, layouts.source.len() / workitems, workitems);
        let reach = moves.reach();
        let by_lanes = || LanePlan::new(&moves, machine.wave_size);
        match exchange.means {
            Some(Means::Lanes) if reach > machine.wave_size => Err(format!(
                "the exchange cannot go via lanes: it moves data within groups of {reach} workitems, and the target's waves have {}",
                machine.wave_size
            )),
            Some(Means::Lanes) => by_lanes()
                .map(Self::Lanes)
                .ok_or_else(|| "the exchange cannot go via lanes: it differs from wave to wave".to_owned()),
            Some(_) => through_lds(reach),
            None => {
                by_lanes().filter(LanePlan::beats_lds).map_or_else(|| through_lds(reach), |plan| Ok(Self::Lanes(plan)))
            }
        }
    }
}

fn send(builder: &mut KernelBuilder<'_>, mut view: View, value: Value, elements: u32) {
    view.mode = AccessMode::Async;
    builder.store(view, value);
    builder.op(OpKind::Collect(elements), &[]);
}

/// Sends a whole tile to each workgroup of a cluster. It has LDS of its own, so nothing is waited for first.
fn broadcast(
    builder: &mut KernelBuilder<'_>,
    (exchange, value): (&Exchange, Value),
    (placement, shares): (&Placement, &Shares),
    elements: u32,
) -> Value {
    let (scalar, count) = (builder.type_of(value).scalar, builder.current().across);
    let program = builder.program_mut();
    let (tile, _) = shares.cut(program, &exchange.tile);
    let (staging, member) = (
        Staging::placed(program, ("totals", scalar), &tile, placement, 1),
        program.add_dim("member", Role::Register, count),
    );
    let sources = Path::new([&[member], &exchange.source[..]].concat(), staging.within);
    let mut written = staging.view(program, sources, None, placement.write_width);
    let read = staging.view(program, Path::new(&exchange.target, staging.within), None, placement.read_width);
    written.peer = Some(member);
    let copies = builder.pack(vec![value; count as usize]);
    send(builder, written, copies, elements);
    builder.load(read)
}

/// The plans of one kernel's distinct exchanges, and what has been emitted of them.
#[derive(Default)]
struct KernelPlans {
    plans: IndexMap<(Exchange, Scalar), Plan>,
    /// For each exchange that is left, the last first, its [crossing](Plan::crossing).
    left: Vec<Option<Crossing>>,
    /// Whether a barrier of the cluster can be started as soon as an exchange has been read.
    may_arrive: bool,
    /// Whether the kernel has barriers of its own, which an `arrive` that is left over would weaken.
    ends_in_barrier: bool,
    /// Whether other workgroups may still be reading this one's LDS.
    is_read_remotely: bool,
    /// The buffer whose memory they all use, once there is one.
    memory: Option<Buffer>,
}

impl KernelPlans {
    fn new(program: &Program, kernel: &Kernel, machine: &Machine) -> Result<Self, Diagnostic> {
        let is_barrier = |op: &Op| matches!(op.kind, OpKind::Barrier | OpKind::Arrive);
        let mut later = kernel.body.all_ops().skip_while(|op| !is_barrier(op)).peekable();
        let ends_in_barrier = later.peek().is_some();
        let may_arrive = is_straight(kernel) && later.all(|op| !matches!(op.kind, OpKind::Exchange(_)));
        let mut this = Self { may_arrive, ends_in_barrier, ..Self::default() };
        for op in kernel.body.all_ops() {
            let OpKind::Exchange(exchange) = &op.kind else { continue };
            let key = (exchange.clone(), kernel.type_of(op.operands[0]).scalar);
            if !this.plans.contains_key(&key) {
                let plan = Plan::new(program, kernel, (exchange, key.1), machine);
                this.plans.insert(key.clone(), plan.map_err(|message| Diagnostic::new(op.origin.position, message))?);
            }
            this.left.push(this.plans[&key].crossing());
        }
        this.left.reverse();
        Ok(this)
    }

    fn emit(&mut self, builder: &mut KernelBuilder<'_>, op: &Op, exchange: &Exchange, machine: &Machine) -> Value {
        let (value, scalar) = (op.operands[0], builder.current().type_of(op.operands[0]).scalar);
        let is_alone = self.plans.values().filter(|plan| matches!(plan, Plan::Lds { .. })).count() == 1;
        let crossing = self.left.pop().flatten().unwrap_or(Crossing::Local);
        let [writes_out, reads_out] = crossing.is_remote();
        let (placement, reach, shares, staging) = match &mut self.plans[&(exchange.clone(), scalar)] {
            Plan::Lanes(plan) => return plan.emit(builder, value),
            Plan::Lds { placement, shares: Some(shares), .. }
                if let Crossing::Broadcast(elements) = shares.crossing =>
            {
                return broadcast(builder, (exchange, value), (placement, shares), elements);
            }
            Plan::Lds { placement, reach, shares, staging } => (placement, *reach, shares, staging),
        };
        let wait = |builder: &mut KernelBuilder<'_>, is_local: bool, crosses: bool| match builder.current() {
            _ if crosses => builder.barrier(),
            _ if is_local && reach <= machine.wave_size => builder.group_barrier(reach),
            kernel if kernel.across > 1 => builder.group_barrier(kernel.workgroup_size() as u32),
            _ => builder.barrier(),
        };
        // Otherwise a fast wave could overwrite what a slow one has yet to read. Another exchange
        // deals the memory out to the waves in another way.
        if self.memory.is_some() || !builder.enclosing_loops().is_empty() {
            wait(builder, is_alone, writes_out || self.is_read_remotely);
        }
        let program = builder.program_mut();
        let (staging, member) = staging.get_or_insert_with(|| {
            let (tile, member) = shares.as_ref().map(|shares| shares.cut(program, &exchange.tile)).unzip();
            let tile = tile.as_ref().unwrap_or(&exchange.tile);
            (Staging::placed(program, ("staging", scalar), tile, placement, 1), member)
        });
        let owner = *self.memory.get_or_insert(staging.buffer);
        if owner != staging.buffer {
            program.alias(staging.buffer, owner);
        }
        let [mut written, mut read] =
            [(&exchange.source, placement.write_width), (&exchange.target, placement.read_width)]
                .map(|(layout, width)| staging.view(program, Path::new(layout, staging.within), None, width));
        (written.peer, read.peer) = (member.filter(|_| writes_out), member.filter(|_| reads_out));
        if let Crossing::Send(elements) = crossing {
            send(builder, written, value, elements);
        } else {
            builder.store_with(written, value, op.indices());
            wait(builder, true, writes_out || reads_out);
        }
        let result = builder.load(read);
        let next = self.left.iter().flatten().next_back();
        let may_arrive = self.may_arrive && (next.is_some() || !self.ends_in_barrier);
        self.is_read_remotely = reads_out && may_arrive;
        if may_arrive && (reads_out || next.is_some_and(|next| next.is_remote()[0])) {
            builder.arrive();
        } else if reads_out {
            builder.barrier();
        }
        result
    }
}

impl Pass for LowerExchanges {
    fn name(&self) -> &str {
        Self::NAME
    }

    fn applies_to(&self, program: &Program) -> bool {
        program.kernels().any(|kernel| kernel.body.all_ops().any(|op| matches!(op.kind, OpKind::Exchange(_))))
    }

    fn run(&self, program: &mut Program, machine: &Machine) -> Result<(), Diagnostic> {
        let mut kernels: Vec<KernelPlans> =
            program.kernels().map(|kernel| KernelPlans::new(program, kernel, machine)).collect::<Result<_, _>>()?;
        program.rewrite_ops(|builder, op| {
            let OpKind::Exchange(exchange) = &op.kind else { return Ok(None) };
            let kernel = kernels.iter_mut().find(|kernel| !kernel.left.is_empty());
            Ok(kernel.map(|kernel| vec![kernel.emit(builder, op, exchange, machine)]))
        })
    }
}
