//! Which entries of the Gram matrix are the same moment.
//!
//! The entry of terms a and b is the sum of the monomial a·b. Sorting that monomial's variables
//! and cutting it in the middle gives one pair that stands for all pairs with the same product.

use super::shifts::Shifts;
use crate::terms::{Terms, Tree};

type Pairs = Vec<(u32, u32)>;

/// Returns the pairs to sum, and for each summed entry of the lower triangle its flat index and
/// its pair. Outputs are numbered after the terms. With `shifts`, entries that follow from others
/// are left out.
pub fn list(terms: &Terms, n_outputs: usize, shifts: Option<&Shifts>) -> (Pairs, Pairs) {
    let renamed = shifts.map(|shifts| terms.renamed(&shifts.ranks_by_lag()));
    let terms = renamed.as_ref().unwrap_or(terms);
    let tree = Tree::new(terms);
    let (count, size) = (terms.count(), terms.count() + n_outputs);
    let leads = |term: usize| shifts.is_none_or(|shifts| shifts.is_anchored(term));

    let (mut pairs, mut sources) = (Pairs::new(), Pairs::new());
    // One more than the position in `pairs`, by left side; rows are made when first needed.
    let mut seen = vec![Vec::<u32>::new(); size];
    let mut note = |a: usize, b: usize, pair: (u32, u32)| {
        let row = &mut seen[pair.0 as usize];
        row.resize(size, 0);
        if row[pair.1 as usize] == 0 {
            pairs.push(pair);
            row[pair.1 as usize] = pairs.len() as u32;
        }
        sources.push(((a.max(b) * size + a.min(b)) as u32, row[pair.1 as usize] - 1));
    };

    note(0, 0, (0, 0));
    let mut product = Vec::new();
    for a in (1..count).filter(|&a| leads(a)) {
        for b in (0..count).filter(|&b| b <= a || !leads(b)) {
            merge(terms.get(a), terms.get(b), &mut product);
            let (low, high) = product.split_at(product.len().div_ceil(2));
            note(a, b, tree.find(low).zip(tree.find(high)).unwrap_or((a as u32, b as u32)));
        }
    }
    for output in count..size {
        (0..=output).for_each(|other| note(output, other, (output as u32, other as u32)));
    }
    (pairs, sources)
}

#[inline]
fn merge(a: &[u32], b: &[u32], merged: &mut Vec<u32>) {
    merged.clear();
    let (mut i, mut j) = (0, 0);
    while i < a.len() && j < b.len() {
        let from_a = a[i] <= b[j];
        merged.push(if from_a { a[i] } else { b[j] });
        (i, j) = (i + usize::from(from_a), j + usize::from(!from_a));
    }
    a[i..].iter().chain(&b[j..]).for_each(|&variable| merged.push(variable));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::symmetry::{count, tuples};

    #[test]
    fn a_full_model_sums_each_monomial_once() {
        let mut terms = Terms::new(8);
        for order in 1..=3 {
            tuples(8, order).chunks(order).for_each(|term| terms.push(term.iter().copied()));
        }
        let (pairs, sources) = list(&terms, 0, None);
        assert_eq!(Some(pairs.len()), count(9, 6));
        assert_eq!(sources.len(), 165 * 166 / 2);
    }
}
