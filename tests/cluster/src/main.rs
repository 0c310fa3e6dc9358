//! The `milonga` command, for the tests beside it.

use std::process::ExitCode;

fn main() -> ExitCode {
    milonga::main()
}
