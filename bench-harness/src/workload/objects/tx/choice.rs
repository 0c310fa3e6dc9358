//! Which keys a transaction takes.

use rand::Rng;
use rand::rngs::SmallRng;
use rand_distr::Zipf;
use serde::{Deserialize, Serialize};

/// The skew of YCSB's workloads.
const THETA: f64 = 0.99;

/// How often each key is chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Distribution {
    /// Every key is as likely
    Uniform,
    /// A few keys are hot: Zipf's law, with an exponent of 0.99
    Zipf,
}

/// Draws the numbers of keys.
pub(super) struct Chooser {
    keys: u64,
    zipf: Option<Zipf<f64>>,
}

impl Chooser {
    pub(super) fn new(keys: u64, distribution: Distribution) -> Self {
        let zipf = || Zipf::new(keys as f64, THETA).expect("there is a key");
        Self { keys, zipf: (distribution == Distribution::Zipf).then(zipf) }
    }

    pub(super) fn one(&self, random: &mut SmallRng) -> u64 {
        match &self.zipf {
            Some(zipf) => (random.sample(zipf) as u64).clamp(1, self.keys) - 1,
            None => random.random_range(0..self.keys),
        }
    }

    /// There must be at least `N` keys.
    pub(super) fn distinct<const N: usize>(&self, random: &mut SmallRng) -> [u64; N] {
        let (mut chosen, mut count) = ([0; N], 0);
        while count < N {
            chosen[count] = self.one(random);
            count += usize::from(!chosen[..count].contains(&chosen[count]));
        }
        chosen
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    #[test]
    fn a_transaction_never_takes_a_key_twice() {
        for distribution in [Distribution::Uniform, Distribution::Zipf] {
            let mut all = Chooser::new(6, distribution).distinct(&mut SmallRng::seed_from_u64(1));
            all.sort();
            assert_eq!(all, [0, 1, 2, 3, 4, 5]);
        }
    }

    #[test]
    fn the_first_of_ten_thousand_zipf_keys_is_a_tenth_of_the_draws() {
        let chooser = Chooser::new(10_000, Distribution::Zipf);
        let mut random = SmallRng::seed_from_u64(1);
        let firsts = (0..100_000).filter(|_| chooser.one(&mut random) == 0).count();
        assert!((9_400..10_200).contains(&firsts), "{firsts}");
    }
}
