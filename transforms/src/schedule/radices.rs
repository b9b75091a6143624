//! The ways of splitting a length into butterflies that one workitem computes.

/// With repeats, least first.
pub(crate) fn prime_factors(mut number: u64) -> Vec<u64> {
    let (mut factors, mut trial) = (Vec::new(), 2);
    while number > 1 {
        if trial * trial > number {
            trial = number;
        }
        if number.is_multiple_of(trial) {
            number /= *factors.push_mut(trial);
        } else {
            trial += 1;
        }
    }
    factors
}

/// The largest prime butterfly for complex elements of this size. It holds its inputs and its outputs
/// at once, so another may be half as large again.
fn largest_radix(element_bytes: u64) -> u64 {
    if element_bytes > 8 { 20 } else { 32 }
}

/// Whether butterflies alone make up this length.
pub(crate) fn is_direct(length: u64, element_bytes: u64) -> bool {
    prime_factors(length).last().is_none_or(|&largest| largest <= largest_radix(element_bytes))
}

/// The arithmetic instructions of a butterfly, for each of its points.
pub(super) fn instructions(radix: u64) -> f64 {
    let of_prime = |prime: u64| if prime == 2 { 2.0 } else { prime as f64 + 1.0 };
    let factors = prime_factors(radix);
    factors.iter().copied().map(of_prime).sum::<f64>() + 0.45 * factors.len().saturating_sub(1) as f64
}

/// The splits into fewest radices and into one more, each with the largest first.
pub(super) fn factorisations(length: u64, element_bytes: u64) -> Vec<Vec<u64>> {
    fn extend(rest: u64, largest: u64, room: u32, chosen: &mut Vec<u64>, found: &mut Vec<Vec<u64>>) {
        if rest == 1 {
            return found.push(chosen.clone());
        }
        for radix in
            (2..=largest).rev().filter(|&radix| rest.is_multiple_of(radix) && radix.saturating_pow(room) >= rest)
        {
            chosen.push(radix);
            extend(rest / radix, radix, room - 1, chosen, found);
            chosen.pop();
        }
    }
    if !is_direct(length, element_bytes) {
        return Vec::new();
    }
    let with_room = |room: u32| {
        let mut found = Vec::new();
        extend(length, largest_radix(element_bytes) * 3 / 2, room, &mut Vec::new(), &mut found);
        found
    };
    (1..=length.ilog2()).find(|&room| !with_room(room).is_empty()).map_or_else(Vec::new, |fewest| with_room(fewest + 1))
}

/// The stage before which a DFT crosses a cluster. The radices before it make the rows of a matrix and the rest its columns, and the
/// workgroups must divide both. It has these `columns` if it can, and is otherwise the nearest to a square.
pub(crate) fn crossing(radices: &[u64], workgroups: u64, columns: Option<u64>) -> Option<usize> {
    let sides = |stage: usize| [&radices[..stage], &radices[stage..]].map(|own| own.iter().product::<u64>());
    let stages = (1..radices.len()).filter(|&stage| sides(stage).iter().all(|side| side.is_multiple_of(workgroups)));
    stages.max_by_key(|&stage| (Some(sides(stage)[1]) == columns, sides(stage).into_iter().min()))
}
