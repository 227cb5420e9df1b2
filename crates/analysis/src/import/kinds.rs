//! Tells a file's kind by its first bytes.

use std::fmt;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Table,
    Json,
    Database,
}

/// The error for a file that is whole, but of a kind that cannot be imported. It names that kind.
#[derive(Debug)]
pub struct Foreign(pub &'static str);

impl fmt::Display for Foreign {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "it is {}", self.0)
    }
}

impl std::error::Error for Foreign {}

pub const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// Where each signature stands, and the kind of file that has it.
const SIGNATURES: [(usize, &[u8], &str); 10] = [
    (0, b"\x7fELF", "a program or a code object"),
    (257, b"ustar", "a tar archive, to be unpacked first"),
    (0, b"BZh", "packed with bzip2, to be unpacked first"),
    (0, b"NVIDIA Tegra Profiler", "a report of Nsight Systems"),
    (0, b"\xff\xfe", "UTF-16 text, to be saved as UTF-8"),
    (0, b"\xfe\xff", "UTF-16 text, to be saved as UTF-8"),
    (0, b"\x80", "a Python pickle, such as a memory snapshot"),
    (0, b"%PDF", "a PDF document"),
    (0, b"\x89PNG", "a picture"),
    (
        0,
        b"version https://git-lfs",
        "a Git LFS pointer, to be replaced with `git lfs pull`",
    ),
];

impl Kind {
    pub fn of(head: &[u8]) -> Result<Self, Foreign> {
        if head.starts_with(b"SQLite format 3\0") {
            return Ok(Self::Database);
        }
        for (offset, signature, kind) in SIGNATURES {
            if head
                .get(offset..)
                .is_some_and(|rest| rest.starts_with(signature))
            {
                return Err(Foreign(kind));
            }
        }
        // A Perfetto trace begins with the tag of a packet, which in text is an empty line.
        let is_binary = head.iter().take(256).any(|&byte| byte < b'\t');
        if head.starts_with(b"\n") && is_binary {
            return Err(Foreign(
                "a Perfetto trace, which `gputrace merge` takes as it is",
            ));
        }
        let text = head
            .strip_prefix(BYTE_ORDER_MARK)
            .unwrap_or(head)
            .trim_ascii_start();
        let second = text.get(1..).unwrap_or_default().trim_ascii_start().first();
        match (text.first(), second) {
            (Some(b'{'), Some(b'"' | b'}') | None) => Ok(Self::Json),
            (Some(b'['), Some(b'{' | b'[' | b']')) => {
                Err(Foreign("a JSON array, such as another tool's Chrome trace"))
            }
            (Some(b'<'), Some(b'!' | b'?' | b'h')) => Err(Foreign("HTML or XML")),
            _ => Ok(Self::Table),
        }
    }
}
