//! Times `ordinate::compile` for the default target, on request, so that another compiler can be timed by turns with it.
//!
//! Each line of standard input names a program's file. The answer is a line with the seconds that one compilation took.

use ordinate::Target;
use ordinate::ir::Program;
use std::hint::black_box;
use std::time::Instant;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    for path in std::io::stdin().lines() {
        let program: Program = std::fs::read_to_string(path?)?.parse()?;
        let start = Instant::now();
        black_box(ordinate::compile(&program, Target::default())?);
        println!("{}", start.elapsed().as_secs_f64());
    }
    Ok(())
}
