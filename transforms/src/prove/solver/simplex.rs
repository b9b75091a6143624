//! Whether linear inequalities have a rational solution, in exact integer arithmetic.
//!
//! A row says that a sum of the columns, plus its last entry, is not negative. A pivot makes a
//! row's own sum the variable of a column. Only signs matter, so rows may be scaled freely, and no
//! fraction is ever needed.

use ordinate_ir::internal::gcd;

const MOST_PIVOTS: usize = 400;

/// Afterwards, `column` stands for the sum of row `pivot`, and that row for the column's old variable.
fn pivot(rows: &mut [Vec<i128>], pivot: usize, column: usize) -> Option<()> {
    let (sign, scale) = (rows[pivot][column].signum(), rows[pivot][column].checked_abs()?);
    let mut solved = rows[pivot].iter().map(|entry| entry.checked_mul(-sign)).collect::<Option<Vec<_>>>()?;
    solved[column] = sign;
    for (_, row) in rows.iter_mut().enumerate().filter(|(index, row)| *index != pivot && row[column] != 0) {
        let factor = std::mem::take(&mut row[column]);
        let mut common = 0;
        for (entry, solved) in row.iter_mut().zip(&solved).filter(|(entry, solved)| **entry != 0 || **solved != 0) {
            *entry = entry.checked_mul(scale)?.checked_add(solved.checked_mul(factor)?)?;
            common = gcd(entry.unsigned_abs(), common);
        }
        if let Ok(common @ 2..) = i128::try_from(common) {
            row.iter_mut().for_each(|entry| *entry /= common);
        }
    }
    rows[pivot] = solved;
    Some(())
}

/// `true` only if the rows certainly have no solution. Overflow and too many pivots give `false`.
pub(super) fn is_infeasible(rows: Vec<Vec<i128>>, columns: usize) -> bool {
    decide(rows, columns).unwrap_or(false)
}

fn decide(mut rows: Vec<Vec<i128>>, columns: usize) -> Option<bool> {
    // The first variables are free, so the row that comes to define one constrains nothing.
    for column in 0..columns {
        let simplest =
            |&row: &usize| (rows[row][column].unsigned_abs(), rows[row].iter().filter(|&&entry| entry != 0).count());
        if let Some(row) = (0..rows.len()).filter(|&row| rows[row][column] != 0).min_by_key(simplest) {
            pivot(&mut rows, row, column)?;
            rows.remove(row);
        }
    }
    // Now no column may be negative. Always choosing the least name (Bland's rule) cannot cycle.
    let mut column_names: Vec<usize> = (0..columns).collect();
    let mut row_names: Vec<usize> = (columns..columns + rows.len()).collect();
    for _ in 0..MOST_PIVOTS {
        let Some(row) = (0..rows.len()).filter(|&row| rows[row][columns] < 0).min_by_key(|&row| row_names[row]) else {
            return Some(false);
        };
        let Some(column) =
            (0..columns).filter(|&column| rows[row][column] > 0).min_by_key(|&column| column_names[column])
        else {
            return Some(true);
        };
        pivot(&mut rows, row, column)?;
        std::mem::swap(&mut row_names[row], &mut column_names[column]);
    }
    None
}
