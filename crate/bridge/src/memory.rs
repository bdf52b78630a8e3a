//! Running out of memory is an error like any other.

use crate::files;
use quantscope_exec::tensor::shape::may_fail;
use quantscope_kernels::Watched;
use std::io::Write;
use std::sync::LazyLock;

// The system's gives large tensors back at once, and threads then wait on each other for fresh pages.
#[global_allocator]
static ALLOCATOR: Watched<mimalloc::MiMalloc> = Watched {
    allocator: mimalloc::MiMalloc,
    on_failure,
};

/// Anything but a tensor would abort.
fn on_failure() {
    if may_fail() {
        return;
    }
    let mut stderr = std::io::stderr().lock();
    // With that lock held, no other thread that runs out ends the process meanwhile.
    files::remove_temporaries();
    _ = write!(stderr, "error: ");
    files::first_opened().inspect(|path| _ = write!(stderr, "{}: ", path.display()));
    _ = writeln!(
        stderr,
        "there is no memory left. Use fewer --threads, a smaller input or a larger machine."
    );
    std::process::exit(2);
}

/// The machine's memory and its swap, or its container's.
static MACHINE: LazyLock<[u64; 2]> = LazyLock::new(|| {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    let container = system.cgroup_limits().map(|limits| limits.total_memory);
    match container.filter(|&container| container < system.total_memory()) {
        Some(container) => [container, 0],
        None => [system.total_memory(), system.total_swap()],
    }
});

/// What this process may use without swapping.
pub fn available() -> u64 {
    #[cfg(unix)]
    if let Some(limit) = rustix::process::getrlimit(rustix::process::Resource::Data).current {
        return limit.min(MACHINE[0]);
    }
    MACHINE[0]
}

/// To nine tenths of what the machine has. Linux promises more, and kills the process that comes for it.
#[cfg(target_os = "linux")]
pub fn limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    // What the allocator asks for ahead of need, which counts against the limit but takes no memory.
    const RESERVED: u64 = 1 << 30;
    let (old, most) = (
        getrlimit(Resource::Data),
        MACHINE.iter().sum::<u64>() / 10 * 9 + RESERVED,
    );
    if MACHINE[0] > 0 {
        _ = setrlimit(
            Resource::Data,
            Rlimit {
                current: Some(old.current.unwrap_or(most).min(most)),
                ..old
            },
        );
    }
}
