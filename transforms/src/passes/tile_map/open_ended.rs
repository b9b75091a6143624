//! The kernel of a pointwise map whose sizes are given at launch.

use crate::passes::tensor::{Addresses, Group, Misfit, Site, common_domain, first_store, place_pointwise};
use ordinate_ir::{Axis, Program, Role, TensorMap};

const WORKITEMS: u32 = 256;
/// Several loads in flight hide each other's latency.
const TURNS: u32 = 4;

pub(super) fn kernel(program: &mut Program, map: &TensorMap) -> Result<(), Misfit> {
    if !map.is_pointwise() {
        return Err(Misfit::Shape("a `contract` is left; run `tile-contract` first"));
    }
    let domain = common_domain(program, map, &[])?;
    let strides = first_store(map).map(|view| Addresses::new(program).strides(view)).transpose()?;
    let points = Group::new(program, domain, &strides.unwrap_or_default());
    let workgroups = points.tiles(program, (TURNS * WORKITEMS).into());
    let workgroup = program.add_dim("workgroup", Role::Workgroup(Axis::X), workgroups);
    let turn = program.add_dim("turn", Role::Register, TURNS);
    let lane = program.add_dim("lane", Role::Workitem(Axis::X), WORKITEMS);
    let mut site = Site { starts: vec![workgroup, lane, turn], ..Site::default() };
    points.derive(program, &[workgroup, turn, lane], &mut site);
    Ok(program.kernel(map.name(), workgroups, WORKITEMS, |builder| {
        place_pointwise(builder, map, (&site, TURNS as usize), |_| None)
    })?)
}
