fn main() -> std::process::ExitCode {
    cow_indexer::main()
}
