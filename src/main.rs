//! The `ordinate` command.

fn main() -> std::process::ExitCode {
    ordinate::cli::main(std::env::args_os().collect()).into()
}
