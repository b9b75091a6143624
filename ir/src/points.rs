//! Row-major enumeration of the points of a box.

/// Calls `visit` on every point of `shape`, the last index fastest, until it fails.
///
/// An empty list has one point, and a shape with a size of zero has none.
pub fn try_for_each_point<E>(shape: &[i128], mut visit: impl FnMut(&[i128]) -> Result<(), E>) -> Result<(), E> {
    if shape.iter().any(|&size| size <= 0) {
        return Ok(());
    }
    let mut point = vec![0; shape.len()];
    loop {
        visit(&point)?;
        let Some(axis) = (0..shape.len()).rfind(|&axis| point[axis] + 1 < shape[axis]) else {
            return Ok(());
        };
        point[axis] += 1;
        point[axis + 1..].fill(0);
    }
}

/// The number of points of `shape`, or `i128::MAX` if there are more.
pub fn count_points(shape: &[i128]) -> i128 {
    shape.iter().fold(1, |count, &size| count.saturating_mul(size.max(0)))
}

/// The point of `shape` that comes at `position` in row-major order. Every size must be positive.
pub fn unflatten(mut position: i128, shape: &[i128]) -> Vec<i128> {
    let mut point = vec![0; shape.len()];
    for (index, &size) in point.iter_mut().zip(shape).rev() {
        *index = position % size;
        position /= size;
    }
    point
}
