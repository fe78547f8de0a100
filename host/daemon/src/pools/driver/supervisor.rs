//! `quarterdeck supervise`: runs a driver's program, and ends it when the daemon has gone.
//!
//! The daemon holds this process's standard input. However the daemon ends, the kernel closes that,
//! and the program is interrupted, so that it can save its state and unlock, and then killed.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_current_process_group, kill_process};

pub(super) const GRACE: Duration = Duration::from_secs(5);
/// For output that is still in the pipes. Something that the program left running may hold them open.
const LINGER: Duration = Duration::from_secs(2);

/// The status for a program that a signal ended.
pub(super) const KILLED: u8 = 137;

#[derive(clap::Args)]
pub struct Args {
    /// Held until the program has ended, so that a new daemon waits for the old one's.
    #[arg(long)]
    lock: PathBuf,
    /// The program's standard input.
    #[arg(long)]
    input: String,
    program: OsString,
    #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
    arguments: Vec<OsString>,
}

enum Ending {
    Program(io::Result<std::process::ExitStatus>),
    Daemon,
}

/// It must lead its own process group. Returns the program's status.
pub fn run(args: &Args) -> Result<u8> {
    let (tell, endings) = mpsc::channel();
    let tell_of_daemon = tell.clone();
    thread::spawn(move || {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        tell_of_daemon.send(Ending::Daemon)
    });
    let lock = File::options().create(true).append(true).open(&args.lock);
    let _lock = lock
        .and_then(|it| it.lock().map(|()| it))
        .with_context(|| format!("locking {}", args.lock.display()))?;
    if endings.try_recv().is_ok() {
        return Ok(KILLED);
    }
    let mut command = Command::new(&args.program);
    command
        .args(&args.arguments)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let spawned = command.spawn();
    let mut child = spawned.with_context(|| format!("starting {}", args.program.display()))?;
    let (id, input) = (Pid::from_child(&child), child.stdin.take());
    let _ = input.map(|mut input| input.write_all(args.input.as_bytes()));
    let (relaying, relayed) = mpsc::channel();
    relay(child.stdout.take(), io::stdout(), relaying.clone());
    relay(child.stderr.take(), io::stderr(), relaying);
    thread::spawn(move || tell.send(Ending::Program(child.wait())));

    if let Ending::Program(status) = endings.recv()? {
        let _ = relayed.recv_timeout(LINGER);
        return Ok(status?.code().map_or(KILLED, |code| code as u8));
    }
    let _ = kill_process(id, Signal::INT);
    let _ = endings.recv_timeout(GRACE);
    kill_current_process_group(Signal::KILL)?;
    Ok(KILLED)
}

/// It reads on once the daemon has gone, since a broken pipe would end the program before it could
/// save anything.
fn relay(
    from: Option<impl Read + Send + 'static>,
    mut to: impl Write + Send + 'static,
    until_done: mpsc::Sender<()>,
) {
    let Some(mut from) = from else { return };
    thread::spawn(move || {
        let _ = io::copy(&mut from, &mut to).and_then(|_| to.flush());
        let _ = io::copy(&mut from, &mut io::sink());
        drop(until_done);
    });
}
