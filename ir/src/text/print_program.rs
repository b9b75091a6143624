//! Printing programs.

use super::TEXT_VERSION;
use crate::words::commas;
use crate::words::{keyword_of, quoted};
use crate::{
    AccessMode, Affine, Block, BufferInfo, BufferRole, Comparison, ContractHints, CoordGraph, Dim, Expr, Extent,
    Formulas, Kernel, Loop, Mma, Op, OpKind, Path, Precondition, Program, Reduction, Scope, Shuffle, Step, Strategy,
    Swizzle, Table, TensorCopy, TensorDft, TransformId, TransformKind, Value, View,
};
use rustc_hash::FxHashMap;
use std::fmt;

impl CoordGraph {
    fn sizes(&self, sizes: &[Expr]) -> String {
        commas(sizes.iter().map(|&size| self.exprs().display(size)))
    }

    fn affine_text(&self, map: &Affine) -> String {
        let strides = self.sizes(&map.strides);
        match self.exprs().value(map.offset) {
            Some(0) => format!("strides ({strides})"),
            _ => format!("strides ({strides}) offset {}", self.exprs().display(map.offset)),
        }
    }

    /// What follows a transform's two sides, one entry for each line.
    pub(crate) fn attribute_lines(&self, kind: &TransformKind) -> Vec<String> {
        let show = |expr: Expr| self.exprs().display(expr);
        match kind {
            TransformKind::PassThrough | TransformKind::Flatten | TransformKind::Broadcast | TransformKind::Flip => {
                Vec::new()
            }
            TransformKind::Slice(slice) => vec![format!("offset {}", show(slice.offset))],
            TransformKind::Rotate(rotate) => vec![format!("by {}", show(rotate.by))],
            TransformKind::Custom(custom) => {
                let inverse = custom.inverse.iter().map(|inverse| ("inverse", inverse));
                let line = |(keyword, formulas): (&str, &Formulas)| match self.exprs().value(formulas.valid) {
                    Some(1) => format!("{keyword} {}", self.sizes(&formulas.values)),
                    _ => format!("{keyword} {} where {}", self.sizes(&formulas.values), show(formulas.valid)),
                };
                [("forward", &custom.forward)].into_iter().chain(inverse).map(line).collect()
            }
            TransformKind::Swizzle(Swizzle { mask, shift }) => vec![format!("mask {mask:#x} shift {shift}")],
            TransformKind::Join(map) => vec![self.affine_text(map)],
            TransformKind::PiecewiseAffineJoin(pieces) => pieces
                .iter()
                .map(|piece| {
                    let ranges =
                        commas(piece.ranges.iter().map(|range| format!("{}..{}", show(range.start), show(range.end))));
                    format!("({ranges}) {}", self.affine_text(&piece.map))
                })
                .collect(),
        }
    }

    fn transform_text(&self, id: TransformId) -> String {
        let (head, lines) = (self.describe(id), self.attribute_lines(&self[id].kind));
        match self[id].kind {
            TransformKind::PiecewiseAffineJoin(_) | TransformKind::Custom(_) => {
                format!("{head} {{\n  {}\n}}", lines.join("\n  "))
            }
            _ => [vec![head], lines].concat().join(" "),
        }
    }

    fn path_text(&self, path: &Path) -> String {
        format!("{}[{}]", self.names(&[path.to]), self.names(&path.from))
    }
}

/// A kernel's values, numbered in the order in which its text defines them.
pub(crate) struct ValueNames(FxHashMap<Value, usize>);

impl ValueNames {
    pub fn of(kernel: &Kernel) -> Self {
        Self(kernel.body.all_ops().flat_map(Op::defined).zip(0..).collect())
    }

    pub fn list(&self, values: &[Value]) -> String {
        commas(
            values.iter().map(|value| self.0.get(value).map_or("%undefined".to_owned(), |number| format!("%{number}"))),
        )
    }
}

/// The leading axes, without those at the end that have size 1.
fn used_axes<T>(axes: &[T; 3], is_one: impl Fn(&T) -> bool) -> &[T] {
    &axes[..=axes.iter().rposition(|size| !is_one(size)).unwrap_or(0)]
}

impl Program {
    /// A view as the text form writes it.
    #[doc(hidden)]
    pub fn view_text(&self, view: &View) -> String {
        let info = self.buffer(view.buffer);
        let mut text = format!("{}[{}]", quoted(&info.name), self.names(&view.path.from));
        if view.path.to != info.dim {
            text += &format!(" via {}", self.names(&[view.path.to]));
        }
        if let Some(peer) = view.peer {
            text += &format!(" at {}", self.names(&[peer]));
        }
        if let Some(elements) = view.max_vector {
            text += &format!(" vector {elements}");
        }
        if view.mode != AccessMode::Plain && view.mode.atomic().is_none() {
            text += &format!(" {}", keyword_of(&AccessMode::KEYWORDS, view.mode));
        }
        text
    }

    fn contract_attributes(&self, over: &[Dim], hints: &ContractHints) -> String {
        let attributes = [
            (!over.is_empty()).then(|| format!(" over {}", self.list(over))),
            hints.tile.map(|tile| format!(" tile ({})", commas(tile))),
            hints.waves.map(|waves| format!(" waves ({})", commas(waves))),
            hints.stages.map(|stages| format!(" stages {stages}")),
            hints.is_async.then(|| " async".to_owned()),
            hints.is_ping_pong.then(|| " pingpong".to_owned()),
            hints.instruction.map(|instruction| format!(" instruction {}", instruction.name)),
            hints.group.map(|group| format!(" group {}", self.sizes(&[group]))),
            hints.dies.map(|dies| format!(" dies {dies}")),
            hints.split.map(|split| format!(" split {split}")),
            hints.workgroups.map(|count| format!(" workgroups {count}")),
            hints.cluster.map(|cluster| format!(" cluster ({})", commas(cluster))),
        ];
        attributes.into_iter().flatten().collect()
    }

    fn copy_text(&self, copy: &TensorCopy) -> String {
        format!("copy {} -> {}", self.view_text(&copy.source), self.view_text(&copy.destination))
    }

    fn dft_text(&self, dft: &TensorDft) -> String {
        let [from, to] = [0, 1].map(|side| self.list(&dft.axes.iter().map(|axis| axis[side]).collect::<Vec<_>>()));
        let [source, destination] = [&dft.source, &dft.destination].map(|view| self.view_text(view));
        let to = if from == to { String::new() } else { format!(" to {to}") };
        format!("dft {} {source} -> {destination} over {from}{to}", dft.direction)
    }

    /// A step, up to its body.
    pub(crate) fn step_head(&self, step: &Step) -> String {
        match step {
            Step::Copy(copy) => self.copy_text(copy),
            Step::Dft(dft) => self.dft_text(dft),
            Step::Collective(step) => self.collective_text(&step.collective),
            Step::Map(map) => format!("map {}", quoted(map.name())),
            Step::Tile(tile) => self.kernel_head(
                &tile.kernel,
                tile.workitems.map(|count| format!(" workitems {count}")).unwrap_or_default(),
            ),
            Step::Kernel(kernel) => {
                self.kernel_head(kernel, format!(" block ({})", commas(used_axes(&kernel.block, |&size| size == 1))))
            }
        }
    }

    fn kernel_head(&self, kernel: &Kernel, workitems: String) -> String {
        let grid = self.sizes(used_axes(&kernel.grid, |&size| self.exprs().value(size) == Some(1)));
        let resident = kernel.resident.map(|workgroups| format!(" resident {workgroups}")).unwrap_or_default();
        let cluster = if kernel.cluster == 1 { String::new() } else { format!(" cluster {}", kernel.cluster) };
        let across = if kernel.across == 1 { String::new() } else { format!(" across {}", kernel.across) };
        format!("kernel {} grid ({grid}){workitems}{across}{resident}{cluster}", quoted(&kernel.name))
    }

    fn loop_head(&self, op: &Op, head: &Loop, body: &Block, names: &ValueNames) -> String {
        let name = |value: Value| names.list(&[value]);
        let pairs = body.parameters.iter().zip(&op.operands);
        let carried = commas(pairs.map(|(&carried, &first)| format!("{} = {}", name(carried), name(first))));
        let [first, end] = op.bounds();
        let parts = [
            Some(format!("{} {}", if head.is_conditional { "while" } else { "for" }, self.names(&[head.dim]))),
            first.map(|first| format!(" from {}", name(first))),
            end.map(|end| format!(" to {}", name(end))),
            head.stages.map(|stages| format!(" stages {stages}")),
            head.is_async.then(|| " async".to_owned()),
            head.is_ping_pong.then(|| " pingpong".to_owned()),
            (!carried.is_empty()).then(|| format!(" carry {carried}")),
        ];
        parts.into_iter().flatten().collect()
    }

    /// An operation, up to its first block.
    pub(crate) fn op_head(&self, op: &Op, names: &ValueNames) -> String {
        let operands = names.list(&op.operands[..op.operands.len() - op.indices().len()]);
        let mut action = match &op.kind {
            OpKind::Constant(scalar, bits) => format!("const {scalar} {}", scalar.format(*bits)),
            OpKind::Coordinate(scalar, path) => format!("coordinate {scalar} {}", self.path_text(path)),
            OpKind::Valid(path) => format!("valid {}", self.path_text(path)),
            OpKind::Load(view) => format!("load {}", self.view_text(view)),
            OpKind::Store(view) | OpKind::Atomic(view) => {
                let keyword = view.mode.atomic().map_or_else(|| "store".to_owned(), |op| format!("atomic {op}"));
                format!("{keyword} {operands} -> {}", self.view_text(view))
            }
            OpKind::ArgReduce(extreme, over) => format!("reduce {extreme} {operands} over {}", self.list(over)),
            OpKind::ScanOver(op, over) => format!("scan {op} {operands} over {}", self.list(over)),
            OpKind::Bitcast(scalar) => format!("bitcast {scalar} {operands}"),
            OpKind::Exchange(exchange) => {
                let [source, target] = [&exchange.source, &exchange.target].map(|dims| self.names(dims));
                let means = exchange.means.map(|means| format!(" via {means}")).unwrap_or_default();
                format!("exchange {operands} over {} from [{source}] to [{target}]{means}", self.list(&exchange.tile))
            }
            OpKind::Shuffle(Shuffle { kind, width }) => format!("shuffle {kind} {operands} width {width}"),
            OpKind::Reduce(Reduction { op, extent, width }) => {
                format!("{} {op} {operands} width {width}", keyword_of(&Extent::KEYWORDS, *extent))
            }
            OpKind::ReduceOver(op, over) => format!("reduce {op} {operands} over {}", self.list(over)),
            OpKind::Layout(layout) => format!("layout {operands} {}", self.layout_text(layout)),
            OpKind::AwaitBulk => "await bulk".to_owned(),
            OpKind::Producer(_) => "producer".to_owned(),
            OpKind::Fill(ring, _) => format!("fill {}", self.names(&[*ring])),
            OpKind::Receive(ring) => format!("receive {}", self.names(&[*ring])),
            OpKind::Release(ring, 0) => format!("release {}", self.names(&[*ring])),
            OpKind::Release(ring, kept) => format!("release {} keep {kept}", self.names(&[*ring])),
            OpKind::AsyncCopy(views) | OpKind::BulkCopy(views) => {
                format!("copy {} -> {}", self.view_text(&views[0]), self.view_text(&views[1]))
            }
            OpKind::GroupBarrier(width) => format!("barrier width {width}"),
            OpKind::Barrier => "barrier".to_owned(),
            OpKind::Collect(elements) => format!("collect {elements}"),
            OpKind::Arrive => "arrive".to_owned(),
            OpKind::Collective(call, Scope::Workgroup) => self.collective_text(call),
            OpKind::Collective(call, Scope::Wave(wave)) => format!("{} wave {wave}", self.collective_text(call)),
            OpKind::Await(unfinished) => format!("await {unfinished}"),
            OpKind::AwaitMma(unfinished) => format!("await mma {unfinished}"),
            OpKind::Finish => format!("finish {operands}"),
            OpKind::LdsMma(Mma { instruction, steps }, views) => {
                let (first, sums) = operands.split_at(operands.rfind('%').unwrap_or(0));
                let views = crate::words::commas(views.iter().map(|view| self.view_text(view)));
                format!("mma {} {first}{views}, {sums} steps {steps}", instruction.name)
            }
            OpKind::Mma(Mma { instruction, steps: 1 }) => format!("mma {} {operands}", instruction.name),
            OpKind::Mma(Mma { instruction, steps }) => format!("mma {} {operands} steps {steps}", instruction.name),
            OpKind::Contract(over, hints) => format!("contract {operands}{}", self.contract_attributes(over, hints)),
            OpKind::Arithmetic(op) => format!("{op} {operands}"),
            OpKind::Compare(op) => format!("{} {operands}", keyword_of(&Comparison::KEYWORDS, *op)),
            OpKind::Select => format!("select {operands}"),
            OpKind::Convert(scalar) => format!("convert {scalar} {operands}"),
            OpKind::Complex => format!("complex {operands}"),
            OpKind::Real => format!("real {operands}"),
            OpKind::Imag => format!("imag {operands}"),
            OpKind::Dft(direction, axis, radices) => {
                let radices =
                    if radices.is_empty() { String::new() } else { format!(" radices ({})", commas(radices)) };
                format!("dft {direction} {operands} over {}{radices}", self.names(&[*axis]))
            }
            OpKind::Relabel(relabel) => {
                let (axes, to) = (self.list(&relabel.axes), self.list(&relabel.to));
                format!("relabel {operands} over {axes} at {to}[{}]", self.names(&relabel.from))
            }
            OpKind::Extract(index) => format!("extract {index} {operands}"),
            OpKind::Pack => format!("pack {operands}"),
            OpKind::For(head, body) => self.loop_head(op, head, body, names),
            OpKind::If(..) => format!("if {operands}"),
        };
        if !op.indices().is_empty() {
            action += &format!(" with {}", names.list(op.indices()));
        }
        if op.results.is_empty() { action } else { format!("{} = {action}", names.list(&op.results)) }
    }

    fn write_block(&self, f: &mut fmt::Formatter<'_>, block: &Block, names: &ValueNames, depth: usize) -> fmt::Result {
        let indent = "  ".repeat(depth);
        f.write_str(" {\n")?;
        for op in &block.ops {
            write!(f, "{indent}  {}", self.op_head(op, names))?;
            for (index, inner) in op.kind.blocks().into_iter().enumerate() {
                if index > 0 {
                    if inner.ops.is_empty() && inner.yields.is_empty() {
                        continue;
                    }
                    f.write_str(" else")?;
                }
                self.write_block(f, inner, names, depth + 1)?;
            }
            writeln!(f)?;
        }
        if !block.yields.is_empty() {
            writeln!(f, "{indent}  yield {}", names.list(&block.yields))?;
        }
        write!(f, "{indent}}}")
    }

    fn declarations(&self) -> [Vec<String>; 5] {
        let parameters = self.parameters().iter().map(|parameter| {
            let declared =
                format!("param {}: {}..={}", quoted(&parameter.name), parameter.range.lo, parameter.range.hi);
            if parameter.multiple == 1 { declared } else { format!("{declared} multiple {}", parameter.multiple) }
        });
        let parameters =
            parameters.chain(self.requirements().iter().map(|own| format!("require {}", self.sizes(&[own.0]))));
        let buffers = self.buffers_with_owners_first().map(|(_, info)| {
            if info.is_by_value {
                return format!("scalar {}: {}", quoted(&info.name), info.scalar);
            }
            let align = if info.alignment == BufferInfo::ALIGNMENT {
                String::new()
            } else {
                format!(" align {}", info.alignment)
            };
            let role = keyword_of(&BufferRole::KEYWORDS, info.role);
            let alias =
                info.alias.map(|owner| format!(" alias {}", quoted(&self.buffer(owner).name))).unwrap_or_default();
            let table = match info.table {
                None => String::new(),
                Some(Table::Roots { order, step }) => format!(" = roots {order} step {step}"),
                Some(Table::Chirp(direction)) => format!(" = chirp {direction}"),
                Some(Table::ChirpSpectrum(direction, length)) => format!(" = chirp_spectrum {direction} {length}"),
                Some(Table::Powers(base)) => format!(" = powers {base}"),
                Some(Table::PowersSpectrum(direction, base)) => format!(" = powers_spectrum {direction} {base}"),
            };
            let precondition = match info.precondition {
                None => String::new(),
                Some(Precondition::Below(bound)) => format!(" below {bound}"),
                Some(Precondition::Permutation(length)) => format!(" permutation {length}"),
            };
            format!(
                "{role} {}: {}[{}]{alias}{align}{table}{precondition}",
                quoted(&info.name),
                info.scalar,
                self.sizes(&info.shape)
            )
        });
        let dims = self.dims().filter(|&dim| self.buffer_of(dim).is_none());
        let dims = dims.map(|dim| {
            format!("{} {}: {}", self[dim].role.keyword(), self.names(&[dim]), self.sizes(&[self[dim].size]))
        });
        let transforms = self.transforms().map(|id| self.transform_text(id));
        let claims = self
            .claims()
            .iter()
            .map(|claim| format!("bijection {} -> {}", self.list(&claim.from), self.list(&claim.to)));
        [parameters.collect(), buffers.collect(), dims.collect(), transforms.collect(), claims.collect()]
    }
}

/// The text form.
impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "ordinate {TEXT_VERSION}")?;
        if let Some(pes) = self.pes() {
            writeln!(f, "\npes {}{}", pes.count, if pes.is_spread { " spread" } else { "" })?;
        }
        if self.strategy() != Strategy::default() {
            writeln!(f, "\nstrategy \"{}\"", self.strategy())?;
        }
        self.kernel_hints().try_for_each(|(name, hint)| writeln!(f, "hint {}{hint}", quoted(name)))?;
        for section in self.declarations().iter().filter(|section| !section.is_empty()) {
            writeln!(f, "\n{}", section.join("\n"))?;
        }
        for step in self.steps() {
            write!(f, "\n{}", self.step_head(step))?;
            if let Some(kernel) = step.body() {
                self.write_block(f, &kernel.body, &ValueNames::of(kernel), 0)?;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}
