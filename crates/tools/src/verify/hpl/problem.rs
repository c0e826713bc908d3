//! HPL's input, worked out from memory and cores, and its output.

use std::time::Duration;

/// Far below any real machine, so that only a hang reaches the time limit.
const MIN_FLOPS_PER_RANK: f64 = 2e9;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Problem {
    pub n: u64,
    pub nb: u64,
    pub p: u32,
    pub q: u32,
    /// A short problem is run several times, and the best result counts.
    pub times: usize,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Solution {
    pub gflops: f64,
    /// The residual was small enough, every time.
    pub is_right: bool,
}

impl Problem {
    /// The largest problem whose matrix fits in `mib`, on the squarest process grid.
    pub fn new(mib: f64, ranks: u32, nb: u32, times: usize) -> Self {
        let (ranks, nb) = (ranks.max(1), u64::from(nb.max(1)));
        let p = (1..=ranks.isqrt()).rfind(|p| ranks.is_multiple_of(*p));
        let p = p.unwrap_or(1);
        let n = (mib * f64::from(1 << 20) / 8.0).sqrt() as u64;
        Self {
            n: (n / nb).max(1) * nb,
            q: ranks / p,
            nb,
            p,
            times,
        }
    }

    pub fn time_limit(&self) -> Duration {
        let flops = (self.n as f64).powi(3) * 2.0 / 3.0 * self.times as f64;
        let seconds = flops / MIN_FLOPS_PER_RANK / f64::from(self.p * self.q);
        Duration::from_secs((seconds as u64).saturating_add(900))
    }

    /// As HPL.dat. HPC Challenge reads the same, and five more lines.
    pub fn input(&self) -> String {
        let Self { n, nb, p, q, times } = *self;
        let sizes = vec![n.to_string(); times].join(" ");
        format!(
            "Written by slurmyard verify\n\nout file\n6 standard output\n{times} sizes\n{sizes}\n1 block size\n{nb}\n\
             0 ranks by row\n1 grid\n{p}\n{q}\n16.0 largest residual\n1\n2 right-looking panels\n1\n4 smallest panel\n\
             1\n2 parts in recursion\n1\n1 Crout in recursion\n1\n1 modified ring\n1\n1 look-ahead\n2 mixed swap\n\
             64 swap threshold\n0 L1 transposed\n0 U transposed\n1 equilibration\n8 alignment\n\
             #\n0 more sizes for PTRANS\n0\n0 more block sizes\n0\n"
        )
    }

    /// `None` unless it solved this problem.
    pub fn solution(&self, output: &str) -> Option<Solution> {
        let speed = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
            [kind, n, _, _, _, _, gflops] if kind.starts_with('W') && n.parse() == Ok(self.n) => {
                gflops
                    .parse()
                    .ok()
                    .filter(|number: &f64| number.is_normal() && *number > 0.0)
            }
            _ => None,
        };
        let mut residuals = output
            .lines()
            .filter(|line| line.starts_with("||Ax-b||"))
            .peekable();
        residuals.peek()?;
        Some(Solution {
            gflops: output.lines().filter_map(speed).reduce(f64::max)?,
            is_right: residuals.all(|line| line.ends_with("PASSED")),
        })
    }
}

impl std::fmt::Display for Problem {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "N={} NB={} P={} Q={}", self.n, self.nb, self.p, self.q)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_matrix_fits_and_the_grid_is_nearly_square() {
        let of = |ranks| Problem::new(19_200.0, ranks, 192, 1).to_string();
        assert_eq!(of(48), "N=50112 NB=192 P=6 Q=8");
        assert_eq!(of(7), "N=50112 NB=192 P=1 Q=7");
    }

    #[test]
    fn one_wrong_residual_fails_it_and_none_is_no_result() {
        let problem = Problem::new(8.0, 1, 128, 2);
        let run = |gflops, word| {
            format!(
                "WR11C2R4  1024  128  1  1  0.10  {gflops}\n||Ax-b||_oo/(..)= 0.004 ...... {word}\n"
            )
        };
        let output = run("7.5e+00", "FAILED") + &run("8.0e+00", "PASSED");
        let (gflops, is_right) = (8.0, false);
        assert_eq!(
            problem.solution(&output),
            Some(Solution { gflops, is_right })
        );
        assert_eq!(
            problem.solution("WR11C2R4 1024 128 1 1 0.10 8.0e+00\n"),
            None
        );
    }
}
