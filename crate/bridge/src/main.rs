fn main() -> std::process::ExitCode {
    quantscope::main(std::env::args_os(), None)
}
