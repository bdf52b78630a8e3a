//! Stopping cleanly. A request to stop ends the process at once, unless something has yet to be cleaned up.

use signal_hook::consts::signal;
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

static REQUESTED: AtomicBool = AtomicBool::new(false);
static HOLDS: AtomicUsize = AtomicUsize::new(0);

pub fn request() {
    REQUESTED.store(true, SeqCst);
    if HOLDS.load(SeqCst) == 0 {
        std::process::exit(announce().into());
    }
}

/// Returns the exit status. The terminal or the parent may be gone by now.
pub fn announce() -> u8 {
    _ = writeln!(std::io::stderr(), "error: interrupted");
    130
}

#[cfg(unix)]
fn is_ignored(signal: i32) -> bool {
    // SAFETY: all zeros are a valid `sigaction`, and with no new action the call only fills in the current one.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &raw mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

pub fn on_signals() -> std::io::Result<()> {
    let raised = Arc::new(AtomicBool::new(false));
    let watched = raised.clone();
    std::thread::Builder::new().spawn(move || {
        while !watched.load(SeqCst) {
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
        request();
    })?;
    #[cfg_attr(not(unix), expect(unused_mut))]
    let mut signals = vec![signal::SIGINT, signal::SIGTERM];
    #[cfg(unix)]
    {
        // `nohup` wants a hangup ignored.
        signals.extend(
            [signal::SIGHUP, signal::SIGQUIT, signal::SIGXCPU]
                .into_iter()
                .filter(|&signal| !is_ignored(signal)),
        );
        // With any handler, a write past the limit on a file's size fails as on a full disk, and does not kill.
        signal_hook::flag::register(signal::SIGXFSZ, Arc::default())?;
    }
    signals
        .into_iter()
        .try_for_each(|signal| signal_hook::flag::register(signal, raised.clone()).map(drop))
}

pub fn is_requested() -> bool {
    REQUESTED.load(SeqCst)
}

pub fn check() -> anyhow::Result<()> {
    anyhow::ensure!(!is_requested(), "interrupted");
    Ok(())
}

/// While one lives, the process stops only by unwinding from [`check`]. Keep it for longer than what it protects.
pub struct Hold(());

impl Hold {
    pub fn new() -> anyhow::Result<Hold> {
        HOLDS.fetch_add(1, SeqCst);
        let hold = Hold(());
        check().map(|()| hold)
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        HOLDS.fetch_sub(1, SeqCst);
    }
}
