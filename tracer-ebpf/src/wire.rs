//! Finds the requests that give a display server a new picture, in what a client writes to its
//! socket. So frames are seen whatever library or language sends them, and only these few numbers
//! leave the kernel.
//!
//! A connection may be older than the recording, so the meanings of its object ids and extension
//! opcodes are unknown. Requests are told by their shapes: Wayland's `wl_surface.attach` followed
//! by `commit` (protocol/wayland.xml), and X11's `PresentPixmap` (presentproto.txt).

use bytemuck::{Pod, Zeroable};

/// So much of a write is looked at. It is the size of libwayland's buffer.
pub const MAX_BYTES: usize = 4096;
const MAX_WORDS: usize = MAX_BYTES / 4;
/// A window and its subsurfaces may all be attached to before the first is committed.
const MAX_ATTACHED: usize = 4;

/// A Wayland message's second word: its size in bytes, and its opcode.
const ATTACH: u32 = 20 << 16 | 1;
const COMMIT: u32 = 8 << 16 | 6;
/// The two requests of `wp_fifo_v1`.
const SET_BARRIER: u32 = 8 << 16;
const WAIT_BARRIER: u32 = 8 << 16 | 1;

/// An X11 request's first word without its major opcode: its length in words, and its minor opcode.
const PRESENT_PIXMAP: u32 = 18 << 8 | 1;
const PRESENT_PIXMAP_SYNCED: u32 = 22 << 8 | 5;
const OPTION_ASYNC: u32 = 1;

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
pub struct Commit {
    /// The `wl_surface` or the X window.
    pub surface: u32,
    /// Tells it from its neighbours: the `wl_buffer`, or the request's serial.
    pub token: u32,
    /// The low bits of the refresh that an X11 client asks for, or 0 for any.
    pub target_msc: u32,
    /// Non-zero if a Wayland client asks that the commit before this one be shown first.
    pub has_barrier: u16,
    pub is_x11: u16,
}

/// One write, which is read a message at a time.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Messages {
    /// In words, as is `length`.
    position: u32,
    length: u32,
    /// The latest surfaces that were given a buffer, each with that buffer.
    attached: [[u32; 2]; MAX_ATTACHED],
    attachments: u32,
    has_barrier: u32,
    pub words: [u32; MAX_WORDS],
}

pub enum Step {
    Commit(Commit),
    Other,
    End,
}

/// From a message's first two words: whether it is Wayland's, and its length in words. A Wayland
/// message begins with an object's id, which is small or else the server's own. An X11 request has
/// its length in the same high bits.
#[inline(always)]
fn header(first: u32, second: u32) -> (bool, u32) {
    match first >> 16 {
        0 | 0xff00.. => (true, second >> 18),
        x11_length => (false, x11_length),
    }
}

/// Whether a write that begins with these eight bytes is worth reading. One full of pixels is not.
#[inline(always)]
pub fn begins_with_message(start: u64) -> bool {
    let (_, length) = header(start as u32, (start >> 32) as u32);
    (1..=MAX_WORDS as u32).contains(&length)
}

impl Messages {
    /// Begins at the first of `words`, of which so many bytes are filled.
    #[inline(always)]
    pub fn start(&mut self, bytes: u32) {
        (self.position, self.length) = (0, bytes.min(MAX_BYTES as u32) / 4);
        (self.attached, self.has_barrier) = (Zeroable::zeroed(), 0);
    }

    #[inline(always)]
    pub fn step(&mut self) -> Step {
        let (is_wayland, length) = header(self.word(0), self.word(1));
        if length == 0 || self.position + length > self.length {
            return Step::End;
        }
        let commit = if is_wayland {
            self.wayland()
        } else {
            self.x11()
        };
        self.position += length;
        commit.map_or(Step::Other, Step::Commit)
    }

    #[inline(always)]
    fn word(&self, index: u32) -> u32 {
        self.words[(self.position + index) as usize % MAX_WORDS]
    }

    #[inline(always)]
    fn wayland(&mut self) -> Option<Commit> {
        let object = self.word(0);
        match self.word(1) {
            ATTACH => {
                self.attachments = self.attachments.wrapping_add(1);
                self.attached[self.attachments as usize % MAX_ATTACHED] = [object, self.word(2)];
            }
            SET_BARRIER if self.word(2) == object && self.word(3) == WAIT_BARRIER => {
                self.has_barrier = 1;
            }
            COMMIT => {
                let attached = self.attached.iter_mut().find(|known| known[0] == object)?;
                let [_, buffer] = core::mem::take(attached);
                // No buffer hides the window.
                return (buffer != 0).then(|| Commit {
                    surface: object,
                    token: buffer,
                    has_barrier: core::mem::take(&mut self.has_barrier) as u16,
                    ..Commit::zeroed()
                });
            }
            _ => {}
        }
        None
    }

    #[inline(always)]
    fn x11(&self) -> Option<Commit> {
        let options_at = match self.word(0) >> 8 {
            PRESENT_PIXMAP => 10,
            PRESENT_PIXMAP_SYNCED => 14,
            _ => return None,
        };
        let (window, pixmap, options) = (self.word(1), self.word(2), self.word(options_at));
        let is_extension = self.word(0) & 0x80 != 0;
        let is_id = |id: u32| id != 0 && id >> 29 == 0;
        (is_extension && is_id(window) && is_id(pixmap) && options < 0x100).then(|| Commit {
            surface: window,
            token: self.word(3),
            target_msc: match options & OPTION_ASYNC {
                0 => self.word(options_at + 2),
                _ => 0,
            },
            has_barrier: 0,
            is_x11: 1,
        })
    }
}
