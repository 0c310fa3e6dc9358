//! The `milonga` command.

use std::process::ExitCode;

fn main() -> ExitCode {
    milonga::main()
}
