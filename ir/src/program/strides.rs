//! Giving an input or an output the strides that a caller's array has.

use super::Program;
use crate::{Buffer, Diagnostic, Dim, Role, Step};

impl Program {
    /// Replaces an input or an output of constant shape by one of rank 1 with the same name, in which the elements lie at these strides.
    /// The new buffer starts at the element with the lowest address. Each access gets the strides as one more transform, and nothing is copied.
    ///
    /// ```
    /// use ordinate_ir::{Program, Scalar, Sizes};
    ///
    /// let mut program = Program::new();
    /// let (x, y) = (program.input("x", Scalar::U8, [3]), program.output("y", Scalar::U8, [3]));
    /// let i = program.dim("i", 3);
    /// let [source, destination] = [x, y].map(|buffer| program.row_major(buffer, [i]));
    /// program.copy(source, destination);
    /// program.set_strides(x, &[-2])?;
    ///
    /// let mut contents = [("x".to_owned(), vec![1, 2, 3, 4, 5]), ("y".to_owned(), vec![0; 3])].into();
    /// program.evaluate(&Sizes::new(), &mut contents)?;
    /// assert_eq!(contents["y"], [5, 3, 1]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn set_strides(&mut self, buffer: Buffer, strides: &[i64]) -> Result<Buffer, Diagnostic> {
        let info = self.buffer(buffer).clone();
        let refuse =
            |why: &dyn std::fmt::Display| Diagnostic::new(None, format!("`{}` cannot take strides: {why}", info.name));
        let size = |&size| self.exprs().range(size).single().filter(|&size| size > 0);
        let shape: Vec<i128> = info
            .shape
            .iter()
            .map(size)
            .collect::<Option<_>>()
            .ok_or_else(|| refuse(&"a size is 0, or given at launch"))?;
        let obstacles = [
            (
                !info.role.is_visible() || shape.is_empty() || strides.len() != shape.len(),
                "it is no input or output of that rank",
            ),
            (info.is_packed(), "its elements share bytes"),
            (self.pes().is_some(), "the program has PEs"),
            (info.alias.is_some() || self.buffers().any(|own| own.1.alias == Some(buffer)), "it shares its memory"),
        ];
        obstacles.iter().find(|own| own.0).map_or(Ok(()), |own| Err(refuse(&own.1)))?;
        let views = self.steps().iter().flat_map(Step::accesses).filter(|own| own.0.buffer == buffer);
        views
            .map(|own| self.route_of(&own.0.path))
            .try_for_each(|route| route.map(drop))
            .map_err(|error| refuse(&error))?;

        let reaches = Vec::from_iter(shape.iter().zip(strides).map(|(size, &stride)| (size - 1) * i128::from(stride)));
        let offset: i128 = reaches.iter().map(|&reach| (-reach).max(0)).sum();
        let span = self.exprs_mut().constant(reaches.iter().map(|reach| reach.abs()).sum::<i128>() + 1);
        self.buffers[buffer.index()].precondition = None;
        let strided = self.replace_for_host(buffer, info.scalar, vec![span]);
        for mut step in self.take_steps() {
            step.edit_views(|view| {
                let Some(route) = self.route_of(&view.path).ok().filter(|_| view.buffer == buffer) else { return };
                let element = self.splice(&route, &view.path.from)[0];
                self.set_role(element, Role::Linear);
                let axes: Vec<Dim> = shape.iter().map(|&size| self.dim("axis", size)).collect();
                self.tile(element, &axes);
                (view.buffer, view.path.to) = (strided, self.add_dim(&info.name, Role::User, span));
                self.join(axes, view.path.to, strides.iter().copied(), offset);
            });
            self.push(step);
        }
        self.prune().map(|()| strided).map_err(|error| refuse(&error))
    }
}
