//! The `dunlin` command.

// Servers allocate and free arrays from many threads, where the system allocator is slow.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    dunlin::main()
}
