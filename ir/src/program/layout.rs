//! Which workitem holds which point of an exchanged tile.

use super::{Exchange, Kernel};
use crate::{CoordGraph, Dim, MapError, Role, Sizes, try_for_each_point, unflatten};

impl Kernel {
    /// The x, y and z ids of the workitem with this flat id.
    pub fn workitem_ids(&self, workitem: usize) -> [i128; 3] {
        let [x, y, _] = self.block.map(|size| size as usize);
        [workitem % x, workitem / x % y, workitem / (x * y)].map(|id| id as i128)
    }
}

/// Both layouts of an [`Exchange`], enumerated.
///
/// Each has an entry for every element of every workitem, workitem by workitem: the row-major
/// position in the tile, or `None` where the layout is not valid.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Layouts {
    /// The sizes of the tile's dimensions.
    pub shape: Vec<i128>,
    /// What the operand holds.
    pub source: Vec<Option<u64>>,
    /// What the result holds.
    pub target: Vec<Option<u64>>,
}

impl CoordGraph {
    /// The sizes of `dims`, taking 1 for any that is not a constant.
    pub fn static_shape(&self, dims: &[Dim]) -> Vec<i128> {
        dims.iter().map(|&dim| self.static_size(dim).unwrap_or(1).into()).collect()
    }

    /// Enumerates an exchange of a verified kernel. It fails if a layout leaves the tile, or the
    /// target asks for a point that the source does not hold.
    pub fn layouts(&self, kernel: &Kernel, exchange: &Exchange) -> Result<Layouts, MapError> {
        let shape = self.static_shape(&exchange.tile);
        let source = self.layout(kernel, &exchange.source, &exchange.tile, &shape)?;
        let target = self.layout(kernel, &exchange.target, &exchange.tile, &shape)?;
        let mut held: Vec<u64> = source.iter().flatten().copied().collect();
        held.sort_unstable();
        match target.iter().flatten().find(|position| held.binary_search(position).is_err()) {
            Some(&position) => {
                Err(MapError::NotHeld { tile: self.list(&exchange.tile), point: unflatten(position.into(), &shape) })
            }
            None => Ok(Layouts { shape, source, target }),
        }
    }

    fn layout(
        &self,
        kernel: &Kernel,
        from: &[Dim],
        tile: &[Dim],
        shape: &[i128],
    ) -> Result<Vec<Option<u64>>, MapError> {
        let mut map = self.map(&self.route(from, tile)?)?.bind(&Sizes::new())?;
        let registers = self.static_shape(&self.registers(from));
        let (mut positions, mut point) = (Vec::new(), Vec::new());
        for workitem in 0..kernel.workitems() {
            let ids = kernel.workitem_ids(workitem);
            try_for_each_point(&registers, |element| {
                let mut element = element.iter().copied();
                point.clear();
                point.extend(from.iter().filter_map(|&dim| match self[dim].role {
                    Role::Workitem(axis) => Some(ids[axis as usize]),
                    _ => element.next(),
                }));
                let position = map.eval(&point)?.map(|image| self.position_in(tile, shape, image));
                positions.push(position.transpose()?);
                Ok::<_, MapError>(())
            })?;
        }
        Ok(positions)
    }

    fn position_in(&self, tile: &[Dim], shape: &[i128], point: &[i128]) -> Result<u64, MapError> {
        tile.iter().zip(shape).zip(point).try_fold(0, |position: u64, ((&dim, &size), &value)| {
            if (0..size).contains(&value) {
                Ok(position * size as u64 + value as u64)
            } else {
                Err(MapError::OutOfRange { name: self[dim].name.clone(), value, allowed: format!("in 0..{size}") })
            }
        })
    }
}
