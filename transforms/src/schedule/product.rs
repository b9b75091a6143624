//! A contraction, in a map or in a tile kernel, read as a matrix product. And the schedules of maps that have any.

use super::bound::tiles_to_sum;
use super::chain::{Link, link};
use super::instruction;
use super::matrix::MatrixTiling;
use super::{TileAxis, TileError, TileSchedule, greatest_points};
use crate::Machine;
use crate::analysis::{
    Addresses, Definitions, ScaledLoads, Strides, contractions, own_dims, points_between, store_conditions,
    summed_dims, typical_points,
};
use indexmap::IndexSet;
use ordinate_ir::{
    ContractHints, Dim, Domains, IndexBit, Kernel, MapError, MatrixInstruction, Op, OpKind, Panel, Program, Scalar,
    SumSplit, Value, View,
};

/// What a run-time size is taken to be, if its range allows.
const LIKELY_SIZE: u64 = 4096;
/// No more rows than this are few.
const FEW_ROWS: u64 = 64;
/// The lanes that run an instruction that reads LDS.
const GROUP: u32 = 128;

/// One of the two matrices that are multiplied.
#[derive(Clone)]
pub(crate) struct Operand {
    pub value: Value,
    /// Its dimensions of the result, slowest first.
    pub own: Vec<Dim>,
    /// Whether it runs through memory faster along the sum than along those.
    pub is_k_contiguous: bool,
    /// The elements along that faster axis that one aligned access can move.
    pub vector: u64,
    /// Whether it is a plain load, wide enough for an asynchronous copy.
    pub is_copyable: bool,
    /// Whether a bulk copy is likely to be able to fetch its tiles.
    pub is_boxed: bool,
    /// Whether a producer can, in that way or by asynchronous copies of whole vectors.
    pub is_produced: bool,
    /// Whether it lies in LDS as in memory, and is read [as columns](ordinate_ir::AccessMode::Columns).
    pub is_read_across: bool,
    /// The bytes from one of its rows in memory to the next.
    pub pitch: u64,
    /// The views that an instruction with scales loads by itself: those, and the elements if they are packed.
    pub scales: Option<View>,
    pub packed: Option<View>,
}

#[derive(Clone)]
pub(crate) struct Product {
    /// The instruction's `a` and `b`.
    pub operands: [Operand; 2],
    /// Whether those are the contraction's second and first.
    pub is_swapped: bool,
    /// Whether the result is stored with the contraction's first operand's dimensions fastest.
    pub are_rows_fastest: bool,
    /// Its place in a chain, with the side in the instruction's order.
    pub link: Option<Link>,
    /// Whether the instruction reads LDS, and the chain's `a` is the same in each turn of its loop. It then stays in LDS, and not in
    /// registers.
    pub is_stationary: bool,
    /// If `a` is computed from narrower elements, and `b` has so few rows that loading those is most of the work: how many of them
    /// make a vector. Each lane then loads and widens its own fragments.
    pub widened: Option<u64>,
    /// A power of two that divides the length of the sum.
    pub depth_divisor: u64,
    /// Slowest first.
    pub summed: Vec<Dim>,
    pub scalar: Scalar,
    /// The size of an element of the first store.
    pub stored_bytes: u64,
    /// Whether that is a scatter, which no bulk copy can make.
    pub is_scattered: bool,
    pub instruction: &'static MatrixInstruction,
    /// Its sizes are in the instruction's order too.
    pub hints: ContractHints,
}

fn strides_of(addresses: &mut Addresses<'_>, view: Option<&View>) -> Result<Strides, MapError> {
    view.map_or(Ok(Strides::default()), |view| addresses.strides(view))
}

fn first_store(body: &Kernel) -> Option<&View> {
    body.body.all_ops().find(|op| matches!(op.kind, OpKind::Store(_)))?.kind.view()
}

fn hints_of(op: &Op) -> ContractHints {
    if let OpKind::Contract(_, hints) = op.kind { hints } else { ContractHints::default() }
}

/// The instruction with scales that can take the contraction `op`, if that needs one, and the loads of its factors.
fn with_scales<'k>(
    addresses: &mut Addresses<'_>,
    (body, definitions): (&Kernel, &Definitions<'k>),
    op: &Op,
    (hints, level): (&ContractHints, Level),
    machine: &Machine,
) -> Result<Option<(&'static MatrixInstruction, [ScaledLoads<'k>; 2])>, MapError> {
    let [Some(a), Some(b)] = [0, 1].map(|side| ScaledLoads::of(body, definitions, op.operands[side])) else {
        return Ok(None);
    };
    let types = [a, b].map(|loads| body.type_of(loads.elements.results[0]).scalar);
    let is_needed = types[0] != types[1] || types[0].bits() < 8 || a.scales.or(b.scales).is_some();
    // A hint may name the factors in either order.
    let is_named = |wanted: &MatrixInstruction| {
        wanted.scales.is_some() && [types, [types[1], types[0]]].contains(&wanted.inputs())
    };
    let suits = |own: &&MatrixInstruction| {
        own.scales.is_some()
            && own.inputs() == types
            && hints.instruction.map_or(is_needed && instruction::has_room(own, hints), is_named)
    };
    let Some(instruction) = machine.matrix_instructions.iter().copied().find(suits) else { return Ok(None) };
    let (program, summed) = (addresses.program, summed_dims(addresses.program, op));
    let mut fastest =
        |loads: ScaledLoads<'_>| strides_of(addresses, loads.elements.kind.view()).map(|own| own.order(&summed).pop());
    let (Some(k), other) = (fastest(a)?, fastest(b)?) else { return Ok(None) };
    // Several dimensions are cut as one. Its blocks can then still be seen if the fastest has whole bits.
    let has_whole_bits = program.static_size(k).is_some_and(u64::is_power_of_two);
    if summed.len() > 1 && !(matches!(level, Level::Map) && other == Some(k) && has_whole_bits) {
        return Ok(None);
    }
    Ok((a.suit(addresses, body, (&summed, k))? && b.suit(addresses, body, (&summed, k))?)
        .then_some((instruction, [a, b])))
}

/// Where a contraction stands.
#[derive(Clone, Copy)]
enum Level {
    Map,
    /// A tile kernel, with its workitems if it says, and whether it has several products.
    Tile(Option<u32>, bool),
}

impl Product {
    /// Reads the contraction `op` of `body`, as if it had these hints.
    fn new(
        program: &Program,
        (body, domains): (&Kernel, &Domains),
        op: &Op,
        (mut hints, level): (ContractHints, Level),
        machine: &Machine,
    ) -> Result<Self, TileError> {
        let (definitions, mut addresses) = (Definitions::new(&body.body), Addresses::new(program));
        let mut read = |op: &Op| with_scales(&mut addresses, (body, &definitions), op, (&hints, level), machine);
        let mut scaled = read(op)?;
        // The products of a map share one instruction.
        for other in contractions(body).filter(|other| matches!(level, Level::Map) && other.results != op.results) {
            let Some((instruction, _)) = scaled else { break };
            if read(other)?.is_none_or(|own| own.0 != instruction) {
                scaled = None;
            }
        }
        let values = [0, 1].map(|side| scaled.map_or(op.operands[side], |own| own.1[side].elements.results[0]));
        let scalar = body.type_of(values[0]).scalar;
        // A computed operand is fetched in the way that suits its largest load.
        let loads: [Option<&Op>; 2] = [0, 1].map(|side| {
            let upstream = definitions.upstream([values[side]], |op| op.kind.is_elementwise()).into_iter();
            let loads = upstream.filter(|op| op.kind.view().is_some()).rev();
            loads.max_by_key(|op| typical_points(program, domains[op.results[0]].iter().copied()))
        });
        let views = loads.map(|load| load.and_then(|op| op.kind.view()));
        let strides = [strides_of(&mut addresses, views[0])?, strides_of(&mut addresses, views[1])?];
        let (own, summed) = (own_dims(op, domains), summed_dims(program, op));
        let summed = strides[usize::from(strides[1].least(&summed) < strides[0].least(&summed))].order(&summed);
        let stored = strides_of(&mut addresses, first_store(body))?;
        let mut operand = |side: usize| {
            let (value, own) = (values[side], strides[side].order(&own[side]));
            // Where neighbours along the sum share a byte, one step does not move the address.
            let reach = views[side].zip(summed.last()).filter(|&(_, &k)| strides[side].of(k) == 0);
            let shares_bytes = (1..16).contains(&reach.map_or(Ok(0), |(view, &k)| addresses.distance(view, k, 16))?);
            let is_k_contiguous = shares_bytes || strides[side].least(&summed) <= strides[side].least(&own);
            let along = views[side].zip(if is_k_contiguous { summed.last() } else { own.last() });
            let widest = machine.vector_elements(scalar.bytes()) as u64;
            let vector = along.map_or(Ok(1), |(view, &dim)| {
                if shares_bytes { Ok(widest) } else { addresses.aligned_run(view, dim, widest) }
            })?;
            let is_plain = loads[side]
                .is_some_and(|load| load.results[0] == value && (load.operands.is_empty() || machine.has_async_copies));
            let is_copyable = is_plain && !shares_bytes && vector * scalar.bytes() as u64 >= 4;
            let within =
                own.last().zip(summed.last()).map(|(&own, &k)| if is_k_contiguous { [own, k] } else { [k, own] });
            // A tile of several dimensions' rows is a box only if they follow each other, with no guard between them.
            let is_total = own.len() > 1 && views[side].map_or(Ok(false), |view| addresses.is_total(view))?;
            let is_one_run = |dims: &[Dim]| {
                let follows = |pair: &[Dim]| {
                    strides[side].of(pair[0])
                        == strides[side].of(pair[1]).saturating_mul(typical_points(program, [pair[1]]))
                };
                dims.len() < 2
                    || is_total && dims.windows(2).all(follows)
                    || typical_points(program, dims.last().copied()).is_multiple_of(Panel::BOX_ROWS)
            };
            let is_whole = |index: &Value| within.iter().flatten().all(|dim| !domains[*index].contains(dim));
            let is_boxed = machine.has_bulk_copies
                && loads[side].is_some_and(|load| load.operands.iter().all(is_whole))
                && is_copyable
                && is_one_run(&own)
                && views[side].zip(within).is_some_and(|(view, within)| {
                    addresses.has_boxes((view.buffer, view.path.to), &view.path.from, within, false)
                });
            let pitch = within.map_or(0, |[row, _]| strides[side].of(row).wrapping_mul(scalar.bytes() as u64));
            let scales = scaled.and_then(|own| own.1[side].scales?.kind.view()).cloned();
            let packed = views[side].filter(|_| scaled.is_some_and(|own| own.0.is_packed(side))).cloned();
            Ok::<_, MapError>(Operand {
                value,
                own,
                is_k_contiguous,
                vector,
                is_copyable,
                is_boxed,
                is_produced: is_boxed || machine.has_bulk_copies && is_copyable && vector == widest,
                is_read_across: false,
                pitch,
                scales,
                packed,
            })
        };
        let mut operands = [operand(0)?, operand(1)?];
        let link = matches!(level, Level::Tile(..)).then(|| link(program, (body, domains), op)).flatten();
        let mut widened = None;
        for side in (0..2).filter(|_| link.is_none() && scaled.is_none() && scalar.bytes() == 2) {
            let has_shape = operands[side].is_k_contiguous
                && hints.waves.is_none_or(|waves| waves[1 - side] == 1)
                && greatest_points(program, &own[1 - side]) <= FEW_ROWS
                && greatest_points(program, &own[side]) >= 16;
            let Some((view, &k)) = views[side].zip(summed.last()).filter(|_| has_shape) else { continue };
            // Several may share an element of the buffer.
            let bits = u128::from(program.buffer(view.buffer).scalar.bits()) * addresses.distance(view, k, 16)? / 16;
            if (1..=8).contains(&bits) {
                widened = Some((side, u64::from(machine.vector_bytes) * 8 / (bits.max(4) as u64).next_power_of_two()));
            }
        }
        let is_long = |dims: &[Dim]| widened.is_none() && greatest_points(program, dims) > Panel::ROWS / 2;
        let fills = |(axis, dims): (usize, &[Dim])| match (level, dims) {
            // Otherwise a narrow float would be widened, which takes longer than empty rows do.
            (Level::Map, _) if scalar.is_narrow() && axis < 2 && is_long(&own[1 - axis]) => true,
            (Level::Map, _) => is_long(dims),
            (Level::Tile(workitems, _), _) if link.is_some_and(|link| link.side == axis) => {
                let rows = greatest_points(program, dims).max(Panel::ROWS);
                workitems
                    .is_none_or(|count| count.is_multiple_of(GROUP) && rows >= Panel::ROWS * u64::from(count / GROUP))
                    && scalar.bytes() == 2
            }
            (Level::Tile(workitems, has_others), &[only]) if link.is_some() || workitems.is_none() && !has_others => {
                let least = if axis == 2 { Panel::of(scalar).columns } else { Panel::ROWS };
                program.static_size(only).is_some_and(|size| size.is_power_of_two() && size >= least)
            }
            _ => false,
        };
        // Only 16-bit panels can be read transposed.
        let fills_panels = [&own[0][..], &own[1], &summed].into_iter().enumerate().all(fills)
            && (scalar.bytes() == 2 || operands.iter().all(|own| own.is_k_contiguous));
        let mut instruction =
            scaled.map_or_else(|| instruction::choose(scalar, (&hints, fills_panels), machine), |own| Ok(own.0))?;
        for own in operands.iter_mut().filter(|_| machine.has_column_loads && instruction.lanes() > 1) {
            own.is_read_across = !own.is_k_contiguous && scalar.bytes() <= 2 && own.vector * scalar.bytes() as u64 >= 8;
        }
        // A lane gets neighbours in the result from the fragments of `b`. Where those cannot be neighbours, it does from the rows of `a`.
        let are_rows_fastest = stored.least(&own[0]) < stored.least(&own[1]);
        let mut is_swapped = are_rows_fastest != operands[usize::from(!are_rows_fastest)].is_read_across;
        // A chain's rows go along the axis that a result's lanes do not spread along first, if they are to stay in their lanes as `a`.
        let side = usize::from(instruction.fragments[2].lanes.first() == Some(&IndexBit::N(0)));
        let has_rows = |link: &Link| {
            let waves = if let Level::Tile(Some(count), _) = level { count as usize / instruction.lanes() } else { 1 };
            let rows = greatest_points(program, &own[link.side]).next_power_of_two() as usize;
            hints.waves.map_or(waves <= (rows / instruction.shape()[side]).max(1), |waves| waves[1 - link.side] == 1)
        };
        let link = link.filter(|link| instruction.lanes() > 1 && scaled.is_none() && has_rows(link));
        let is_stationary =
            instruction.reads_lds && link.is_some_and(|link| body.is_invariant_at(op, values[link.side]));
        if let Some(link) = link {
            is_swapped = link.side != side;
            let own = &mut operands[link.side];
            (own.is_copyable, own.is_produced, own.is_read_across) = (true, true, false);
        }
        let link = link.map(|link| Link { side, ..link });
        let widened =
            widened.filter(|_| instruction.lanes() > 1 && !instruction.reads_lds && instruction.input == scalar);
        if let Some((side, _)) = widened {
            (is_swapped, operands[side].is_copyable) = (side == 1, true);
        }
        let widened = widened.map(|own| own.1);
        let depth_divisor =
            summed.last().map_or(1, |&k| 1 << program.exprs().facts(program[k].size).divisor.trailing_zeros().min(16));
        if is_swapped {
            let is_mirror = |own: &&MatrixInstruction| own.inputs() == [instruction.second_input, instruction.input];
            if instruction.input != instruction.second_input {
                instruction = machine
                    .matrix_instructions
                    .iter()
                    .copied()
                    .find(is_mirror)
                    .ok_or(TileError::NotScaled(instruction.name))?;
            }
            operands.swap(0, 1);
            hints.tile.iter_mut().for_each(|tile| tile.swap(0, 1));
            hints.waves.iter_mut().chain(&mut hints.cluster).for_each(|pair| pair.swap(0, 1));
        }
        let stored_bytes = first_store(body).map_or(4, |view| program.buffer(view.buffer).scalar.bytes() as u64);
        Ok(Self {
            operands,
            is_swapped,
            are_rows_fastest,
            link,
            is_stationary,
            widened,
            depth_divisor,
            summed,
            scalar,
            stored_bytes,
            is_scattered: first_store(body).is_some_and(|view| !program.data_dims(&view.path.from).is_empty())
                && crate::analysis::unmasked_starts(program, body).is_none(),
            instruction,
            hints,
        })
    }

    /// Reads a contraction of a tile kernel. Its tile is that of its dimensions, rounded up to what the instruction needs.
    pub fn in_tile(
        program: &Program,
        (body, domains): (&Kernel, &Domains),
        op: &Op,
        workitems: Option<u32>,
        machine: &Machine,
    ) -> Result<Self, TileError> {
        let [rows, columns] = own_dims(op, domains);
        if let Some(&dim) = domains[op.results[0]].iter().find(|dim| !rows.contains(dim) && !columns.contains(dim)) {
            return Err(TileError::Batched(program[dim].name.clone()));
        }
        let mut hints = hints_of(op);
        let size = |dims: Vec<Dim>| greatest_points(program, &dims).next_power_of_two() as u32;
        hints.tile = Some([rows, columns, summed_dims(program, op)].map(size));
        let level = Level::Tile(workitems, contractions(body).count() > 1);
        let mut product = Self::new(program, (body, domains), op, (hints, level), machine)?;
        let columns = greatest_points(program, &product.operands[1].own);
        if product.instruction.reads_lds && columns.is_multiple_of(Panel::ROWS) {
            product.hints.tile.iter_mut().for_each(|tile| tile[1] = columns as u32);
        }
        Ok(product)
    }

    /// The sizes along the instruction's `m`, `n` and `k` that a schedule is chosen for.
    pub(super) fn likely_sizes(&self, program: &Program) -> [u64; 3] {
        self.dims().map(|dims| {
            let [least, greatest] = points_between(program, dims);
            LIKELY_SIZE.clamp(least, greatest.max(least)).clamp(1, 1 << 24)
        })
    }

    /// The dimensions along the instruction's `m`, `n` and `k`.
    pub fn dims(&self) -> [&[Dim]; 3] {
        [&self.operands[0].own, &self.operands[1].own, &self.summed]
    }

    /// A pair that is in the instruction's order, in the contraction's.
    pub(super) fn unswapped<T>(&self, [a, b]: [T; 2]) -> [T; 2] {
        if self.is_swapped { [b, a] } else { [a, b] }
    }

    /// The hints that make a tile kernel's contraction take this tiling.
    pub(super) fn hints_for(&self, tiling: &MatrixTiling) -> ContractHints {
        let mut hints = ContractHints::default();
        hints.instruction = Some(tiling.instruction);
        hints.waves = Some(self.unswapped(tiling.waves.map(|waves| waves as u32)));
        hints
    }
}

/// The products of a map, which share one tiling.
#[derive(Clone)]
pub(super) struct Products {
    pub all: Vec<Product>,
    pub lead: Product,
    pub batch: Vec<Dim>,
}

impl Products {
    /// `domain` is that of all the map's stores.
    pub fn new(
        program: &Program,
        body: &Kernel,
        domains: &Domains,
        domain: &[Dim],
        machine: &Machine,
    ) -> Result<Self, TileError> {
        let ops: Vec<&Op> = contractions(body).collect();
        let read = |op: &&Op| Product::new(program, (body, domains), op, (hints_of(ops[0]), Level::Map), machine);
        let all: Vec<Product> = ops.iter().map(read).collect::<Result<_, _>>()?;
        let mut lead = all[0].clone();
        let mut batch = strides_of(&mut Addresses::new(program), first_store(body))?.order(domain);
        batch.retain(|dim| lead.operands.iter().all(|operand| !operand.own.contains(dim)));
        lead.operands[0].is_copyable = all.iter().flat_map(|own| &own.operands).all(|operand| operand.is_copyable);
        lead.operands[0].is_produced = all.iter().flat_map(|own| &own.operands).all(|operand| operand.is_produced);
        // Tiles that are left out would upset both.
        if !store_conditions(body).is_empty() {
            lead.hints.split.get_or_insert(SumSplit::NONE);
            lead.hints.cluster.get_or_insert([1, 1]);
        }
        Ok(Self { all, lead, batch })
    }

    pub fn tiling(
        &self,
        program: &Program,
        pieces: u64,
        rank: usize,
        machine: &Machine,
    ) -> Result<MatrixTiling, TileError> {
        // Products that share an operand share its tiles in LDS, unless their instruction loads some by itself.
        let distinct = |side: usize| match self.lead.instruction.scales {
            Some(_) => self.all.len(),
            None => self.all.iter().map(|own| own.operands[side].value).collect::<IndexSet<Value>>().len(),
        };
        let counts = (self.all.len() as u64, [0, 1].map(|side| distinct(side) as u64));
        MatrixTiling::choose(
            program,
            &self.lead,
            counts,
            (greatest_points(program, &self.batch), pieces),
            rank,
            machine,
        )
    }

    /// Workgroups that run together share most if their tiles form a square, on one die. Returns the group and the dies.
    fn usual_order(&self, program: &Program, tiling: &MatrixTiling, machine: &Machine) -> Option<(u64, u32)> {
        let sizes = self.lead.dims().map(|dims| greatest_points(program, dims));
        let [rows, columns] =
            self.lead.unswapped([0, 1].map(|side| (sizes[side].div_ceil(tiling.tile[side]), tiling.tile[side])));
        let together = u64::from((machine.compute_units / machine.dies).max(1) * tiling.resident(machine));
        let group = 1 << (together * columns.1 / rows.1).isqrt().max(1).ilog2();
        let gains =
            rows.0 * columns.0 > together * u64::from(machine.dies) && rows.0 > 1 && columns.0 * group > together;
        gains.then_some(((group / self.lead.unswapped(tiling.cluster)[0]).max(1), machine.dies))
    }
}

/// `domain` is that of all the map's stores.
pub(super) fn schedule(
    program: &mut Program,
    body: &Kernel,
    domains: &Domains,
    domain: &[Dim],
    rank: usize,
    machine: &Machine,
) -> Result<TileSchedule, TileError> {
    let products = Products::new(program, body, domains, domain, machine)?;
    let tiling = products.tiling(program, 1, rank, machine)?;
    let order = products.usual_order(program, &tiling, machine);
    let Products { all: products, lead, batch } = products;
    let mut loops: Vec<TileAxis> = Vec::new();
    for summed in products.iter().map(|product| &product.summed).filter(|summed| !summed.is_empty()) {
        if loops.iter().all(|axis| !axis.members.contains(&summed[0])) {
            loops.push(TileAxis { members: summed.clone(), extent: tiling.tile[2] });
        }
    }
    let [rows, columns] = lead
        .unswapped([0, 1].map(|side| TileAxis { members: lead.operands[side].own.clone(), extent: tiling.tile[side] }));
    let mut hints = lead.hints_for(&tiling);
    (hints.stages, hints.group, hints.dies) = (Some(tiling.stages as u32), lead.hints.group, lead.hints.dies);
    if let Some((group, dies)) = order.filter(|_| hints.group.is_none() && hints.dies.is_none()) {
        (hints.group, hints.dies) = (Some(program.exprs_mut().constant(group.into())), Some(dies));
    }
    if lead.hints.cluster.is_some_and(|cluster| cluster != [1, 1]) && !machine.has_bulk_copies {
        return Err(TileError::NoClusters);
    }
    // A producer fetches the next tile's operands while this one is stored.
    let persistent = tiling.is_bulk.then(|| machine.compute_units * tiling.resident(machine));
    hints.workgroups = lead.hints.workgroups.or(persistent);
    hints.cluster = Some(lead.unswapped(tiling.cluster.map(|size| size as u32)));
    (hints.is_async, hints.is_ping_pong) = (lead.hints.is_async, lead.hints.is_ping_pong);
    let bound = match &loops[..] {
        [only] => tiles_to_sum(program, body, (&batch, &only.members), only.extent)?,
        _ => None,
    };
    let grid = vec![TileAxis { members: batch, extent: 1 }, rows, columns];
    Ok(TileSchedule {
        loops,
        bound,
        hints,
        resident: Some(tiling.resident(machine)),
        ..TileSchedule::new(grid, tiling.workitems())
    })
}
