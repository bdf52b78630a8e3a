//! Running out of memory is an error like any other.

use crate::files;
use quantscope_exec::tensor::shape::may_fail;
use quantscope_kernels::Watched;
use std::io::Write;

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

/// To nine tenths of what the machine or its container has. Linux promises more, and kills the process that comes for it.
#[cfg(target_os = "linux")]
pub fn limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    // What the allocator asks for ahead of need, which counts against the limit but takes no memory.
    const RESERVED: u64 = 1 << 30;
    let system = rustix::system::sysinfo();
    let machine = (system.totalram as u64 + system.totalswap as u64) * u64::from(system.mem_unit);
    let container = std::fs::read_to_string("/sys/fs/cgroup/memory.max")
        .ok()
        .and_then(|text| text.trim().parse().ok());
    let (old, most) = (
        getrlimit(Resource::Data),
        machine.min(container.unwrap_or(machine)) / 10 * 9 + RESERVED,
    );
    _ = setrlimit(
        Resource::Data,
        Rlimit {
            current: Some(old.current.unwrap_or(most).min(most)),
            ..old
        },
    );
}
