// A pass is mostly small allocations, and the system's allocator spends a third of the CPU on them.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    fairlead::main()
}
