//! The two views of a bulk copy between a tile's place in device memory and its panels in LDS.

use crate::analysis::DimSubstitution;
use crate::lower::Staging;
use ordinate_ir::{AccessMode, Axis, Dim, Expr, MapError, Panel, Path, Program, Role, View};

/// A tile whose rows run through memory.
pub(super) struct BoxedTile<'s> {
    /// The dimensions along its rows and its columns, which lead to `staging`.
    pub dims: [Dim; 2],
    pub staging: &'s Staging,
    /// Whether only the rows of one panel follow each other there.
    pub is_transposed: bool,
}

impl BoxedTile<'_> {
    /// The views of device memory and of LDS. `far` starts at the tile's dimensions among others. With `sharers`, each of so many
    /// neighbours in a grid of that size copies a part of each box for all.
    pub fn views(
        &self,
        program: &mut Program,
        far: &View,
        stage: Option<Dim>,
        sharers: Option<(u32, Expr)>,
    ) -> Result<[View; 2], MapError> {
        let [height, width] = self.dims.map(|dim| program.static_size(dim).unwrap_or(1));
        let (columns, parts) =
            (Panel::of(program.buffer(far.buffer).scalar).columns, sharers.map_or(1, |own| u64::from(own.0)));
        let most = if self.is_transposed { Panel::ROWS } else { Panel::BOX_ROWS * parts };
        let fits = |rows: &u64| height.is_multiple_of(*rows) && *rows <= most;
        let rows = (1..=height / Panel::ROWS).map(|panels| panels * Panel::ROWS).rfind(fits).unwrap_or(Panel::ROWS);
        let [down, across] =
            [height / rows, width / columns].map(|count| program.add_dim("box", Role::Register, count));
        let [row, column] =
            [("box.row", rows / parts), ("box.column", columns)].map(|(name, size)| program.dim(name, size));
        let (mut starts, mut digits) = (vec![down, across], vec![down]);
        if let Some((count, grid)) = sharers {
            let (workgroup, member) =
                (program.add_dim("workgroup", Role::Workgroup(Axis::X), grid), program.dim("member", count));
            let formulas = program.formulas([workgroup], |id| vec![id[0] % count]);
            program.custom([workgroup], [member], formulas, None);
            starts.insert(0, workgroup);
            digits.push(member);
        }
        let [points, corners] = [(); 2].map(|()| self.dims.map(|dim| program.dim_like(dim)));
        program.flatten([&digits[..], &[row]].concat(), points[0]);
        program.flatten([across, column], points[1]);
        program.join(&digits, corners[0], [rows, rows / parts].into_iter().take(digits.len()), 0);
        program.join([across], corners[1], [columns], 0);

        let at = |dims: [Dim; 2], starts: Vec<Dim>| DimSubstitution {
            dims: self.dims.into_iter().zip(dims).collect(),
            starts,
            ..DimSubstitution::default()
        };
        let mut far = at(points, [&starts[..], &[row, column]].concat()).view(program, far)?;
        far.path.from.sort_by_key(|&dim| program[dim].role.is_plain());
        let mut corner = at(corners, starts).path(program, &Path::new(self.dims, self.staging.within))?;
        corner.from.extend(stage);
        let mut near = self.staging.view(program, corner, stage, 1);
        (far.mode, near.mode) = (AccessMode::Bulk, if parts > 1 { AccessMode::Multicast } else { AccessMode::Panels });
        (far.max_vector, near.max_vector) = (None, None);
        Ok([far, near])
    }
}
