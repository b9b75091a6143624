//! The programs of the two suites, and their inputs of integers.

use super::Row;
use super::definitions::{self, Definition};
use crate::cli::arguments::named;
use crate::cli::report::Failure;
use ordinate::generate::{Attention, Size};
use ordinate::ir::{Interval, Program, Scalar, Sizes};
use std::collections::BTreeMap;
use std::error::Error;
use std::fmt;

macro_rules! examples {
    ($($name:ident),*) => { [$((stringify!($name), include_str!(concat!("../../graphs/", stringify!($name), ".ord")), definitions::$name as Definition)),*] };
}
const EXAMPLES: [(&str, &str, Definition); 6] =
    examples!(window_attention, paged_attention, gated, quantised, experts, convolution);

/// The experts' shares of the rows, in turn. Each row goes to two.
const SHARES: [usize; 8] = [27, 5, 14, 9, 2, 21, 16, 6];

enum Source {
    Attention(Attention),
    Example(Box<Program>),
}

pub struct Problem {
    pub kind: &'static str,
    pub scalar: Scalar,
    pub sizes: BTreeMap<String, usize>,
    pub definition: Definition,
    source: Source,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.scalar)?;
        self.sizes.iter().try_for_each(|(name, size)| write!(f, " {name}={size}"))
    }
}

impl Problem {
    pub fn attention(row: &Row<'_>) -> Result<Self, Box<dyn Error>> {
        let count = |column: &str| row.get::<std::num::NonZeroU32>(column);
        let size = |column: &str| count(column).map(|own| Size::Fixed(own.get().into()));
        let (scalar, causal) = (row.optional("type")?.unwrap_or(Scalar::Bf16), row.get::<usize>("causal")?);
        if causal > 1 {
            return Err("`causal` is 0 or 1".into());
        }
        let mut attention =
            Attention::new(size("batch")?, count("heads")?, [size("queries")?, size("keys")?], count("depth")?, scalar);
        (attention.kv_heads, attention.is_causal) = (count("kv_heads")?, causal == 1);
        attention.program()?;
        let mut sizes = BTreeMap::from([("causal".to_owned(), causal)]);
        for (name, column) in
            [("B", "batch"), ("H", "heads"), ("G", "kv_heads"), ("Q", "queries"), ("K", "keys"), ("D", "depth")]
        {
            sizes.insert(name.to_owned(), row.get(column)?);
        }
        Ok(Self {
            kind: "attention",
            scalar,
            sizes,
            definition: definitions::attention,
            source: Source::Attention(attention),
        })
    }

    pub fn example(row: &Row<'_>) -> Result<Self, Box<dyn Error>> {
        let wanted: String = row.get("kind")?;
        let Some(&(kind, text, definition)) = EXAMPLES.iter().find(|own| own.0.eq_ignore_ascii_case(&wanted)) else {
            return Err(format!("unknown kind `{wanted}`; there are {}", EXAMPLES.map(|own| own.0).join(", ")).into());
        };
        let (program, sizes) = (text.parse::<Program>()?, row.get::<String>("sizes")?);
        let sizes: BTreeMap<String, usize> = sizes.split_whitespace().map(named).collect::<Result<_, _>>()?;
        if let Some(name) = sizes.keys().find(|&name| program.parameters().iter().all(|own| own.name != *name)) {
            return Err(format!("`{kind}` has no size `{name}`").into());
        }
        program.check_sizes(&sizes.iter().map(|(name, &size)| (name.clone(), size as i128)).collect())?;
        Ok(Self { kind, scalar: Scalar::Bf16, sizes, definition, source: Source::Example(Box::new(program)) })
    }

    /// The program, and the sizes to launch it with.
    pub fn program(&self, is_at_launch: bool) -> Result<(Program, Sizes), Failure> {
        let program = match &self.source {
            Source::Attention(own) if is_at_launch => {
                let mut own = own.clone();
                (own.batch, own.lengths) = ("B".into(), ["Q".into(), "K".into()]);
                own.program()?
            }
            Source::Attention(own) => own.program()?,
            Source::Example(program) if is_at_launch => (**program).clone(),
            Source::Example(program) => {
                let mut fixed = program.parameters().to_vec();
                for own in &mut fixed {
                    own.multiple = self.sizes[&own.name] as u64;
                    own.range = Interval::new(own.multiple.into(), own.multiple.into());
                }
                program.narrowed(&fixed).map_err(ordinate::Error::from)?
            }
        };
        let sizes = program.parameters().iter().map(|own| (own.name.clone(), self.sizes[&own.name] as i128)).collect();
        Ok((program, sizes))
    }

    /// The rows of each expert, or the keys of each sequence.
    pub fn counts(&self) -> Vec<i32> {
        let size = |name: &str| self.sizes[name];
        let shares = |count: usize| SHARES.into_iter().cycle().take(count);
        let counts: Vec<usize> = match self.kind {
            "experts" => shares(size("E"))
                .map(|own| (2 * size("T") * own / shares(size("E")).sum::<usize>()).min(size("C")))
                .collect(),
            "paged_attention" => shares(size("B")).map(|own| 16 * size("P") * (own + 73) / 100).collect(),
            _ => Vec::new(),
        };
        counts.into_iter().map(|own| own as i32).collect()
    }

    /// The elements of an input of `i32`. Rows and pages are scattered.
    pub fn indices(&self, buffer: &str, elements: usize) -> Vec<i32> {
        let scattered = |size: &str| {
            (0..elements).map(|own| ((own + own / self.sizes[size]) * 1_000_003 % self.sizes[size]) as i32).collect()
        };
        match buffer {
            "rows" => scattered("T"),
            "pages" => scattered("C"),
            _ => self.counts(),
        }
    }

    /// The multiplications and additions of its products, but for what is masked.
    pub fn operations(&self) -> f64 {
        let product = |names: &str| names.split(' ').map(|name| self.sizes[name] as f64).product::<f64>();
        let counted = self.counts().into_iter().map(f64::from).sum::<f64>();
        2.0 * match self.kind {
            "attention" => {
                let seen = |query: usize| definitions::visible_keys(&self.sizes, query) as f64;
                2.0 * product("B H D") * (0..self.sizes["Q"]).map(seen).sum::<f64>()
            }
            "window_attention" => {
                256.0 * product("B H") * (1..=self.sizes["N"]).map(|own| own.min(self.sizes["W"]) as f64).sum::<f64>()
            }
            "paged_attention" => 1024.0 * product("G") * counted,
            "gated" => 2.0 * product("M N K"),
            "experts" => counted * product("N K"),
            "convolution" => 9.0 * product("B H W C C"),
            _ => product("M N K"),
        }
    }
}
