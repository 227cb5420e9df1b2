//! `record --rocprof`: runs the command under rocprofv3, and adds its files to the recording.

use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use gputrace_analysis::import::Import;
use gputrace_record::process::invoking_user;
use gputrace_trace::Item;
use gputrace_trace::perfetto::{Reader, Writer};
use nix::unistd::setfsuid;

use super::command::Command;
use super::{output::Output, selection};
use crate::cli::{import, say};

const PROGRAM: &str = "rocprofv3";
const OPTIONS: &str =
    "--kernel-trace --memory-copy-trace --hip-runtime-trace --marker-trace --output-format csv";

pub struct Rocprof {
    trace: PathBuf,
    /// Where rocprofv3 writes.
    folder: PathBuf,
    /// The command as the user gave it.
    target: String,
}

impl Rocprof {
    /// Puts rocprofv3 before `command`.
    pub fn wrap(
        command: &mut Vec<OsString>,
        counters: impl IntoIterator<Item = String>,
        trace: &Path,
        with_arguments: bool,
    ) -> Result<Self> {
        ensure!(
            trace != "-" && trace.metadata().ok().is_none_or(|file| file.is_file()),
            "--rocprof adds to the trace after the run, so it must be a file; name one with -o"
        );
        Output::check(trace, &[Command::new(command)?.program().into()])?;
        let target = selection::title(command, with_arguments);
        let installed = gputrace_record::vendor::rocm_folder()
            .join("bin")
            .join(PROGRAM);
        let program = ([PROGRAM.into(), installed.into_os_string()].into_iter())
            .find(|program| Command::new(std::slice::from_ref(program)).is_ok())
            .context(
                "--rocprof needs rocprofv3, which is neither in PATH nor in ROCm's folder; \
                 install rocprofiler-sdk, or set ROCM_PATH",
            )?;
        let name = format!("gputrace-rocprof-{}", std::process::id());
        let folder = std::path::absolute(trace.with_file_name(name))?;
        (fs::DirBuilder::new().mode(0o700).create(&folder)).with_context(|| {
            format!(
                "cannot make {}; choose another place with -o",
                folder.display()
            )
        })?;
        let rocprof = Self {
            trace: trace.into(),
            folder,
            target,
        };
        if let Some((uid, gid)) = invoking_user() {
            std::os::unix::fs::lchown(&rocprof.folder, Some(uid.into()), Some(gid.into()))?;
        }
        let mut words = vec![program];
        words.extend(OPTIONS.split(' ').map(OsString::from));
        words.extend(["-d".into(), rocprof.folder.clone().into()]);
        let mut counters = counters.into_iter().map(OsString::from).peekable();
        words.extend(counters.peek().map(|_| "--pmc".into()));
        words.extend(counters.chain(["--".into()]));
        command.splice(..0, words);
        Ok(rocprof)
    }

    /// Once the command has ended.
    pub fn import(&self, definitions: &[PathBuf]) -> Result<()> {
        self.try_import(definitions).with_context(|| {
            format!(
                "the recording is whole, but rocprofv3's files in {} are not in it",
                self.folder.display()
            )
        })?;
        Ok(fs::remove_dir_all(&self.folder)?)
    }

    fn try_import(&self, definitions: &[PathBuf]) -> Result<()> {
        // The folder is the user's, who must not get root to read a file through it.
        let own = invoking_user().map(|(uid, _)| setfsuid(uid));
        let rows = Import::tables_in(&self.folder);
        own.map(setfsuid);
        let mut rows = rows?;
        if rows.is_empty() {
            say("rocprofv3 wrote nothing: the command used no GPU through ROCm, or was killed");
            return Ok(());
        }
        let (mut output, file) = Output::create(&self.trace, &[])?;
        let retitle = |mut item: Result<Item>| {
            if let Ok(Item::Session(session)) = &mut item {
                session.target.clone_from(&self.target);
            }
            item
        };
        let open = || Ok(Reader::open(&self.trace)?.map(retitle));
        rows.join(open, definitions, &mut Writer::new(file))?;
        output.replace()?;
        import::announce(&rows);
        Ok(())
    }
}

impl Drop for Rocprof {
    /// Files that were not imported stay.
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.folder);
    }
}
