/// A backfill's large, short-lived buffers leave glibc's heaps half empty, and the process twice its size.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    cow_indexer::main()
}
