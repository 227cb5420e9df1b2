//! A capture's file, whatever it is packed in, as text that can be read more than once.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use gputrace_trace::text::printable;

use super::line::{self, Line};

/// What tells a file's kind is within this much of its start.
const HEAD_BYTES: u64 = 256 << 10;
const TRACE_DAT: &[u8] = b"\x17\x08\x44tracing";

/// trace-cmd 3.1 prints either whole names or the flags of each event, so each pass asks for its own.
#[derive(Clone, Copy, PartialEq)]
pub enum Pass {
    Names,
    Flags,
}

pub type Reader<'a> = &'a mut dyn FnMut(&mut dyn BufRead) -> Result<()>;

/// Text that can be read from its start again.
pub trait Capture {
    fn read(&self, pass: Pass, reader: Reader) -> Result<()>;

    /// The name of its `trace_clock`, which only a `trace.dat` holds.
    fn clock(&self) -> Option<String> {
        None
    }
}

impl Capture for &[u8] {
    fn read(&self, _: Pass, reader: Reader) -> Result<()> {
        reader(&mut &**self)
    }
}

pub struct Input {
    file: File,
    /// The start of its content, unpacked.
    head: Vec<u8>,
}

impl Input {
    /// `-` is standard input. What comes through a pipe is kept in a temporary file.
    pub fn open(path: &Path) -> Result<Self> {
        let is_stdin = path == Path::new("-");
        let mut file = File::open(if is_stdin {
            "/dev/stdin".as_ref()
        } else {
            path
        })?;
        if !has_fixed_content(&file) {
            file = keep(&mut file)?;
        }
        let mut head = Vec::new();
        (unpack(&file)?.take(HEAD_BYTES).read_to_end(&mut head)).context("cannot unpack it")?;
        ensure!(
            !head.starts_with(b"PERFILE2"),
            "it is perf's own format; import the output of `perf script --ns --show-lost-events -F +pid`"
        );
        ensure!(
            !head.starts_with(b"PK\x03\x04"),
            "it is a zip archive; unzip it and import the file inside"
        );
        if head.starts_with(TRACE_DAT) {
            // trace-cmd needs to seek in it.
            let mut magic = [0; TRACE_DAT.len()];
            file.rewind()?;
            if file.read_exact(&mut magic).is_err() || magic != TRACE_DAT {
                file = keep(&mut unpack(&file)?)?;
            }
        }
        Ok(Self { file, head })
    }

    /// Whether it is ftrace's, judged by its content.
    pub fn is_capture(&self) -> bool {
        let text = String::from_utf8_lossy(&self.head);
        let is_ftraces = |text: &str| {
            text.starts_with("# tracer: ")
                || matches!(line::parse(text), Line::Event(..) | Line::Cpus(_))
        };
        self.head.starts_with(TRACE_DAT) || text.lines().any(is_ftraces)
    }

    /// Its content, unpacked.
    pub fn content(&self) -> Result<impl BufRead> {
        Ok(BufReader::with_capacity(1 << 16, unpack(&self.file)?))
    }

    /// The start of its content, unpacked.
    pub fn head(&self) -> &[u8] {
        &self.head
    }

    /// How many of the file's own bytes [`Self::content`] has taken so far, and how many there are.
    pub fn position(&self) -> io::Result<(u64, u64)> {
        Ok(((&self.file).stream_position()?, self.file.metadata()?.len()))
    }

    fn read_through_trace_cmd(&self, pass: Pass, reader: Reader) -> Result<()> {
        let mut complaints = tempfile::tempfile()?;
        let mut command = Command::new("trace-cmd");
        // Without its plugins it prints the kernel's own formats.
        command.args(["report", "-N", "-t", "-i", "/dev/stdin"]);
        command.args((pass == Pass::Flags).then_some("-l"));
        command.stdin(self.file.try_clone()?);
        command.stdout(Stdio::piped());
        let mut child = match command.stderr(complaints.try_clone()?).spawn() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => bail!(
                "it is a trace.dat, and trace-cmd is not in PATH to read it; install the package \
                 trace-cmd, or import the output of `trace-cmd report -t` from another machine"
            ),
            spawned => spawned.context("cannot run trace-cmd")?,
        };
        let output = child.stdout.take().context("trace-cmd has no output")?;
        let mut output = BufReader::with_capacity(1 << 16, output);
        // trace-cmd 3.1 prints nothing and succeeds if a file ends within its header.
        let has_printed = output.fill_buf().is_ok_and(|bytes| !bytes.is_empty());
        let read = reader(&mut output);
        // This ends a trace-cmd that has more to print.
        drop(output);
        let status = child.wait()?;
        read.context("as `trace-cmd report -N -t` prints it")?;
        let mut text = Vec::new();
        complaints.rewind()?;
        complaints.take(1024).read_to_end(&mut text)?;
        let text = String::from_utf8_lossy(&text);
        ensure!(
            status.success() && has_printed,
            "trace-cmd cannot read it ({status}); it is damaged, or needs another version of trace-cmd. {}",
            printable(&text.split_whitespace().collect::<Vec<_>>().join(" "))
        );
        Ok(())
    }
}

impl Capture for Input {
    fn clock(&self) -> Option<String> {
        let mut file = (self.file.try_clone().ok()).filter(|_| self.head.starts_with(TRACE_DAT))?;
        file.rewind().ok()?;
        let mut command = Command::new("trace-cmd");
        command.args(["dump", "--clock", "-i", "/dev/stdin"]);
        let listed = String::from_utf8(command.stdin(file).output().ok()?.stdout).ok()?;
        // It lists the clocks as tracefs does, with the chosen one in brackets.
        let mut words = listed.split_whitespace();
        words.find_map(|word| Some(word.strip_prefix('[')?.strip_suffix(']')?.into()))
    }

    fn read(&self, pass: Pass, reader: Reader) -> Result<()> {
        match self.head.starts_with(TRACE_DAT) {
            true => self.read_through_trace_cmd(pass, reader),
            false => reader(&mut self.content()?),
        }
    }
}

/// tracefs gives its files a size of 0, and other content each time that they are read.
fn has_fixed_content(file: &File) -> bool {
    file.metadata()
        .is_ok_and(|found| found.is_file() && found.len() > 0)
}

fn keep(content: &mut dyn Read) -> Result<File> {
    let folder = std::env::temp_dir();
    let copy = tempfile::tempfile().and_then(|mut file| io::copy(content, &mut file).map(|_| file));
    copy.with_context(|| format!("cannot make a plain copy of it in {}", folder.display()))
}

fn unpack(file: &File) -> Result<Box<dyn Read + Send>> {
    let mut file = BufReader::new(file.try_clone()?);
    file.rewind()?;
    Ok(match file.fill_buf()? {
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(file)),
        [0xfd, b'7', b'z', b'X', b'Z', ..] => {
            Box::new(liblzma::bufread::XzDecoder::new_multi_decoder(file))
        }
        [0x28, 0xb5, 0x2f, 0xfd, ..] => Box::new(zstd::Decoder::with_buffer(file)?),
        _ => Box::new(file),
    })
}
