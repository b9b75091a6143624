//! Arguments that several verbs share, and how their values are spelled.

use super::dump::Dump;
use super::report::{Failure, tell};
use super::source::Source;
use clap::Args;
use ordinate::ir::{Contents, Dim, Program, Scalar, Sizes, Step};
use ordinate::runtime::Executable;
use ordinate::runtime::internal::Folder;
use ordinate::transforms::{Fuse, Pipeline};
use ordinate::{Cache, Compilation, Compiler, Target};
use std::fmt::Display;
use std::path::PathBuf;
use std::str::FromStr;

/// The most names that an error offers in place of a wrong one.
const MOST_LISTED: usize = 40;

/// Whole numbers separated by `x`, commas or spaces, as in `256x256` and `2,0,1`.
#[derive(Clone, Debug)]
pub struct Numbers<T>(pub Vec<T>);

impl<T> Numbers<T> {
    pub fn exactly<const N: usize>(self, what: &str) -> Result<[T; N], String> {
        self.0.try_into().map_err(|given: Vec<T>| {
            format!("{what} needs {N} numbers, separated by `x` or commas, and has {}", given.len())
        })
    }
}

impl<T: FromStr<Err: Display>> FromStr for Numbers<T> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number = |part: &str| part.parse().map_err(|error| format!("`{part}` is not a usable number: {error}"));
        let mut numbers = Vec::new();
        let has_names = text.contains(|c: char| c.is_alphabetic() && !c.eq_ignore_ascii_case(&'x'));
        // A name may hold an `x`. Among names, one separates only where there are no commas, and beside a digit or a capital.
        let is_plain = |c: Option<char>| c.is_some_and(|c| c.is_ascii_digit() || c.is_uppercase() || c == ' ');
        let separates = |&(at, c): &(usize, char)| match c {
            'x' if has_names => {
                let (before, after) = (text[..at].chars().next_back(), text[at + 1..].chars().next());
                !text.contains(',') && before.and(after).is_some() && (is_plain(before) || is_plain(after))
            }
            'x' | 'X' => !has_names,
            _ => c == ',' || c == '×',
        };
        let marked: String = text.char_indices().map(|own| if separates(&own) { ',' } else { own.1 }).collect();
        for part in marked.split(',') {
            if part.trim().is_empty() {
                return Err(format!("a number is missing in `{text}`"));
            }
            numbers.extend(part.split_whitespace().map(number).collect::<Result<Vec<T>, _>>()?);
        }
        Ok(Self(numbers))
    }
}

/// `NAME=VALUE`
pub fn named<T: FromStr<Err: Display>>(text: &str) -> Result<(String, T), String> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
    Ok((name.to_owned(), value.parse().map_err(|error| format!("bad value `{value}`: {error}"))?))
}

/// Refuses a list that gives one name twice, since one of the values would be ignored.
pub fn check_distinct<T>(flag: &str, pairs: &[(String, T)]) -> Result<(), Failure> {
    match pairs.iter().enumerate().find(|&(index, (name, _))| pairs[..index].iter().any(|(earlier, _)| earlier == name))
    {
        Some((_, (name, _))) => Err(Failure::bad_input(format!("{flag} gives `{name}` twice"))),
        None => Ok(()),
    }
}

pub fn find_dim(program: &Program, name: &str) -> Result<Dim, Failure> {
    program.find(name).ok_or_else(|| {
        let names: Vec<&str> = program.dims().take(MOST_LISTED).map(|dim| program[dim].name.as_str()).collect();
        Failure::bad_input(format!("the program has no dimension `{name}`; it has {}", names.join(", ")))
    })
}

/// The step with this name, or else this number.
pub fn find_step<'p>(program: &'p Program, name: &str) -> Result<&'p Step, Failure> {
    let steps = program.steps();
    let named: Vec<&Step> = steps.iter().filter(|step| step.body().is_some_and(|body| body.name == name)).collect();
    let problem = match (&named[..], name.parse().ok().and_then(|number: usize| steps.get(number))) {
        (&[only], _) | ([], Some(only)) => return Ok(only),
        ([], None) => "no step is",
        _ => "several steps are",
    };
    let listed = |(number, step): (usize, &Step)| Some(format!("{number} `{}`", step.body()?.name));
    let known: Vec<String> = steps.iter().enumerate().filter_map(listed).take(MOST_LISTED).collect();
    let known = if known.is_empty() { "none".to_owned() } else { known.join(", ") };
    Err(Failure::bad_input(format!("{problem} called `{name}`; the program's maps and kernels, by number: {known}")))
}

pub fn find_dims(program: &Program, names: &[String]) -> Result<Vec<Dim>, Failure> {
    names.iter().map(|name| find_dim(program, name)).collect()
}

#[derive(Args)]
pub struct CompileArguments {
    /// Do not run the prover, and so compile even what it would refute
    #[arg(long)]
    no_prove: bool,
    /// Make no fusion
    #[arg(long)]
    no_fusion: bool,
    /// Make no fusion across these temporaries, which `explain` names
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    keep: Vec<String>,
}

impl CompileArguments {
    /// Like [`compile`](Self::compile), for the executable alone. With the default settings it uses `cache`.
    pub fn executable(
        &self,
        cache: Option<Cache>,
        target: Target,
        source: &Source,
        program: &Program,
    ) -> Result<Executable, Failure> {
        let is_default = !(self.no_prove || self.no_fusion) && self.keep.is_empty();
        let Some(cache) = cache.filter(|_| is_default) else {
            return Ok(self.compile(Compiler::new(target), source, program)?.executable);
        };
        let cached = source.locate(cache.compile(program, target))?;
        source.warn_of(&cached.unproved);
        warn_of_idle_hints(&cached.idle_hints);
        Ok(cached.executable)
    }

    pub fn applied_to(&self, compiler: Compiler) -> Compiler {
        let fuse = if self.no_fusion { Fuse::off() } else { Fuse::default() };
        compiler.prove(!self.no_prove).fusion(self.keep.iter().fold(fuse, |fuse, name| fuse.keep(name)))
    }

    /// Compiles, and warns of whatever is left unproved, and of hints that went unused.
    pub fn compile(&self, compiler: Compiler, source: &Source, program: &Program) -> Result<Compilation, Failure> {
        let compilation = source.locate(self.applied_to(compiler).compile(program))?;
        source.warn_of(&compilation.unproved);
        warn_of_idle_hints(&compilation.idle_hints());
        Ok(compilation)
    }
}

fn warn_of_idle_hints(names: &[String]) {
    for name in names {
        tell(&format!("warning: the hint for `{name}` names no kernel, and has no effect; `explain` shows the names"));
    }
}

#[derive(Args)]
pub struct SizeArguments {
    /// Give a run-time size or a scalar its value
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = named::<String>)]
    values: Vec<(String, String)>,
}

fn scalar_type(program: &Program, name: &str) -> Option<Scalar> {
    program.buffers().find(|(_, info)| info.is_by_value && info.name == name).map(|(_, info)| info.scalar)
}

impl SizeArguments {
    /// The sizes that were given, each checked against its declaration.
    pub fn for_program(&self, program: &Program) -> Result<Sizes, Failure> {
        check_distinct("--set", &self.values)?;
        let size = |(name, text): &(String, String)| {
            let parameter = program.parameters().iter().find(|parameter| parameter.name == *name);
            let parameter = parameter.ok_or_else(|| {
                let scalars = program.buffers().filter(|own| own.1.is_by_value).map(|own| own.1.name.as_str());
                let names = Vec::from_iter(program.parameters().iter().map(|own| own.name.as_str()).chain(scalars));
                let known =
                    if names.is_empty() { String::new() } else { format!("; --set takes {}", names.join(", ")) };
                Failure::bad_input(format!("the program has no run-time size `{name}`{known}"))
            })?;
            let value = text
                .parse()
                .map_err(|error| Failure::bad_input(format!("bad value `{text}` for `{name}`: {error}")))?;
            parameter.check(value)?;
            Ok((name.clone(), value))
        };
        self.values.iter().filter(|given| scalar_type(program, &given.0).is_none()).map(size).collect()
    }

    /// The scalars that were given.
    pub fn scalars(&self, program: &Program) -> Result<Contents, Failure> {
        let scalar = |(name, text): &(String, String)| {
            let scalar = scalar_type(program, name)?;
            let bits = scalar.parse_value(&text.replace(['(', ')', ' '], "")).ok_or_else(|| {
                Failure::bad_input(format!("`{name}` has the type {scalar}, and `{text}` is no such value"))
            });
            Some(bits.map(|bits| (name.clone(), bits.to_le_bytes()[..scalar.bytes()].to_vec())))
        };
        self.values.iter().filter_map(scalar).collect()
    }

    /// The same, where every size needs a value.
    pub fn all_for_program(&self, program: &Program) -> Result<Sizes, Failure> {
        let sizes = self.for_program(program)?;
        match program.parameters().iter().map(|parameter| &parameter.name).find(|&name| !sizes.contains_key(name)) {
            Some(name) => {
                Err(Failure::bad_input(format!("run-time size `{name}` has no value; give it with --set {name}=VALUE")))
            }
            None => Ok(sizes),
        }
    }

    /// A map need not depend on every size, but one that is missing is the likeliest cause of its error.
    pub fn blame(&self, program: &Program, error: impl Into<Failure>) -> Failure {
        self.all_for_program(program).err().unwrap_or_else(|| error.into())
    }
}

#[derive(Args)]
pub struct ProgramArguments {
    /// A .ord file, or - for standard input
    #[arg(value_name = "PROGRAM")]
    pub path: PathBuf,
    /// The processor: gfx942 unless you name another, such as gfx1100 or sm_90. An unknown name lists them all
    #[arg(long)]
    pub target: Option<Target>,
    /// Put a PE on each rank of an MPI job, as in `mpirun -n 4 ordinate run PROGRAM --mpi`
    #[arg(long)]
    pub mpi: bool,
    /// Passes to run first, such as tile-copy,xcc-remap:dies=8
    #[arg(long, value_name = "A,B")]
    pub passes: Option<String>,
    /// Write the program into this folder before the first of those passes and after each, as text and as DOT
    #[arg(long, value_name = "DIR")]
    dump: Option<PathBuf>,
}

impl ProgramArguments {
    /// What to compile for, where no device has a say.
    pub fn target(&self) -> Target {
        let target = self.target.unwrap_or_default();
        if self.mpi { target.for_ranks() } else { target }
    }

    /// The program's text, and the program after the passes that were named, or after `otherwise` if none were.
    pub fn load(&self, otherwise: Pipeline) -> Result<(Source, Program), Failure> {
        let (source, program) = Source::load(&self.path)?;
        self.rewrite(&source, &program, self.target(), otherwise).map(|program| (source, program))
    }

    /// `program` after the passes that were named, or after `otherwise` if none were.
    pub fn rewrite(
        &self,
        source: &Source,
        program: &Program,
        target: Target,
        otherwise: Pipeline,
    ) -> Result<Program, Failure> {
        let (outcome, dump) = self.stages(source, program, target, otherwise)?;
        // The stages before a failure are the ones most worth seeing.
        dump.write().and(outcome)
    }

    /// Like [`rewrite`](Self::rewrite), and leaves the dump to the caller.
    pub fn stages(
        &self,
        source: &Source,
        program: &Program,
        target: Target,
        otherwise: Pipeline,
    ) -> Result<(Result<Program, Failure>, Dump<'_>), Failure> {
        let pipeline = self.passes.as_deref().map_or(Ok(otherwise), str::parse)?;
        let mut dump = Dump::new(self.dump.as_deref().map(|path| Folder { path, source: source.input.file }));
        dump.add("input", program);
        let mut rewritten = program.clone();
        let outcome = pipeline.run_observed(&mut rewritten, &target.machine(), |name, stage| dump.add(name, stage));
        dump.check().map(|()| (source.locate(outcome).map(|()| rewritten), dump))
    }
}
