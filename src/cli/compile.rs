//! `ordinate compile`

use super::arguments::{CompileArguments, ProgramArguments};
use super::report::{Failure, Report};
use super::source::Source;
use clap::ValueEnum;
use ordinate::Compiler;
use ordinate::runtime::internal::Folder;
use ordinate::transforms::Pipeline;
use serde_json::json;
use std::path::PathBuf;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Listing {
    /// module.ord, the program after the last pass
    Ir,
    /// module.ll
    Llvm,
    /// module.s
    Asm,
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  ordinate compile transpose.ord -o out --emit llvm,asm
  ordinate gen fft --length 256x256 | ordinate compile - --target sm_90 -o out")]
pub struct Compile {
    #[command(flatten)]
    program: ProgramArguments,
    #[command(flatten)]
    settings: CompileArguments,
    /// The folder to write into
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    /// Listings to write as well
    #[arg(long, value_delimiter = ',')]
    emit: Vec<Listing>,
}

impl Compile {
    pub fn execute(self) -> Result<Report, Failure> {
        let (source, program) = Source::load(&self.program.path)?;
        let target = self.program.target();
        let compiler = Compiler::new(target).listings(self.emit.iter().any(|listing| !matches!(listing, Listing::Ir)));
        // The dump waits, so that nothing is written if the output folder is refused.
        let (rewritten, dump) = self.program.stages(&source, &program, target, Pipeline::new())?;
        let compilation = rewritten.and_then(|program| self.settings.compile(compiler, &source, &program));
        let compilation = compilation.or_else(|failure| dump.write().and(Err(failure)))?;
        let file = |listing: &Listing| match listing {
            Listing::Ir => Some(("module.ord", compilation.program.to_string())),
            Listing::Llvm => Some(("module.ll", compilation.listings.as_ref()?.llvm.clone())),
            Listing::Asm => Some(("module.s", compilation.listings.as_ref()?.assembly.clone())),
        };
        let (executable, listings) = (
            &compilation.executable,
            Listing::value_variants().iter().filter(|own| self.emit.contains(own)).filter_map(file).collect::<Vec<_>>(),
        );
        let others: Vec<(&str, &[u8])> = listings.iter().map(|(name, text)| (*name, text.as_bytes())).collect();
        executable.save_in(Folder { path: &self.output, source: source.input.file }, &others)?;
        dump.write()?;
        let manifest = &executable.manifest;
        let mut files = vec![manifest.module.as_str(), "manifest.json"];
        files.extend(executable.constants.keys().map(String::as_str));
        files.extend(others.iter().map(|other| other.0));
        let text = format!("compiled for {target}: {} in {}\n", files.join(", "), self.output.display());
        Ok(Report::new(
            text,
            json!({ "target": target.name(), "files": files, "launches": manifest.launches.len(), "kernels": manifest.kernels }),
        ))
    }
}
