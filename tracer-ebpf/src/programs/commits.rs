//! A client's commits, as it sends them and as its display server reads them.

use core::{mem::offset_of, ptr};

use aya_ebpf::{
    bindings::pt_regs,
    helpers::generated::bpf_probe_read_kernel,
    macros::{fentry, map, raw_tracepoint},
    maps::{LruHashMap, PerCpuArray},
    programs::{FEntryContext, RawTracePointContext},
};
use gputrace_ebpf::{
    program::Program,
    record::{CommitRecord, flag, kind},
    tally::Class,
    wire::{MAX_BYTES, Messages, Step, begins_with_message},
};
use gputrace_primitives::Pid;

use crate::{
    kernel::{at_most, read},
    memory::UserMemory,
    output::{Output, is_recording},
    task::{Task, UserRegisters, is_target},
};

const LIMIT: u64 = MAX_BYTES as u64;
/// libwayland writes up to two pieces at once, and libxcb three.
const MAX_SEGMENTS: u64 = 4;
const MAX_MESSAGES: u32 = 128;

/// Which program scans. The lowest bit is the index of its buffer, as a sender and a reader can
/// preempt each other.
const SENDING: u32 = 0;
const READING: u32 = 1;
const SENT: u32 = 2;

#[repr(C)]
struct Scratch {
    messages: Messages,
    /// The verifier bounds an offset and a length apart, so there must be room for both.
    spare: [u8; MAX_BYTES],
}

#[map]
static MESSAGE_SCRATCH: PerCpuArray<Scratch> = PerCpuArray::with_max_entries(2, 0);

/// The sockets on which commits have been sent.
#[map]
static CLIENT_SOCKETS: LruHashMap<u64, u32> = LruHashMap::with_max_entries(1024, 0);

/// The processes that have read one. Xwayland passes them on, so their own commits count too.
#[map]
static SERVERS: LruHashMap<Pid, u32> = LruHashMap::with_max_entries(256, 0);

#[inline(always)]
pub fn is_server(pid: Pid) -> bool {
    SERVERS.get_ptr(pid).is_some()
}

#[inline(always)]
fn scratch(direction: u32) -> Option<&'static mut Scratch> {
    // SAFETY: the buffer is this CPU's and this program's, and the kernel nests no program in itself.
    Some(unsafe { &mut *MESSAGE_SCRATCH.get_ptr_mut(direction & 1)? })
}

/// This function's tracepoint would come after the server has been woken.
#[fentry(function = "unix_stream_sendmsg")]
fn on_socket_send(ctx: FEntryContext) -> u32 {
    let length = ctx.arg::<u64>(2);
    if !may_hold_commits(length) {
        return 0;
    }
    // As plain numbers, which the verifier lets a function take.
    let arguments = [ctx.arg::<u64>(0), ctx.arg::<u64>(1)];
    let [socket, message]: [u64; 2] = read(&raw const arguments as u64);
    let vector: u64 = read(at!(message, socket.message_vector));
    let segments: u64 = read(at!(message, socket.message_segments));
    // An `iov_iter` holds a single user buffer in place of its vector, which is in the kernel.
    gather(segments, |index| match vector.cast_signed() < 0 {
        true => read(vector + 16 * index),
        false => [vector, length],
    });
    scan(SENDING, read(at!(socket, socket.socket_sk)));
    0
}

/// `sock_send_length`, for kernels that refuse the program above. The server may have read the
/// commit by now, so it tells of a frame but not of its way to the screen.
#[raw_tracepoint]
fn on_socket_sent(ctx: RawTracePointContext) -> u32 {
    const WRITEV: u64 = 20;
    const SENDMSG: u64 = 46;
    const AF_UNIX: u16 = 1;
    let (socket, length) = (ctx.arg::<u64>(0), ctx.arg::<u64>(1) as i32);
    let (registers, memory) = (UserRegisters::current(), UserMemory::Current);
    if length <= 0
        || !may_hold_commits(length as u64)
        || read::<u16>(at!(socket, socket.sk_family)) != AF_UNIX
        || registers.is_32_bit()
    {
        return 0;
    }
    let argument = registers.get(offset_of!(pt_regs, rsi));
    let (vector, segments) = match registers.get(offset_of!(pt_regs, orig_rax)) {
        WRITEV => (argument, registers.get(offset_of!(pt_regs, rdx))),
        // `msg_iov` and `msg_iovlen`.
        SENDMSG => (memory.word(argument + 16), memory.word(argument + 24)),
        _ => return 0,
    };
    gather(segments, |index| {
        [0, 8].map(|field| memory.word(vector + 16 * index + field))
    });
    scan(SENT, socket);
    0
}

#[inline(always)]
fn may_hold_commits(length: u64) -> bool {
    let pid = Task::current().pid();
    length.is_multiple_of(4) && is_recording() && (is_target(pid) || is_server(pid))
}

/// Copies what is being sent. `segment` gives each piece's address and size.
#[inline(always)]
fn gather(segments: u64, segment: impl Fn(u64) -> [u64; 2]) {
    let Some(scratch) = scratch(SENDING) else {
        return;
    };
    let mut filled = 0;
    for index in 0..segments.min(MAX_SEGMENTS) {
        let [from, size] = segment(index);
        if index == 0 && size >= LIMIT && !begins_with_message(UserMemory::Current.word(from)) {
            break;
        }
        let offset = at_most::<LIMIT>(filled);
        let size = at_most::<LIMIT>(size.min(LIMIT - offset));
        // SAFETY: `spare` follows `words`, so there is room for any such offset and size.
        unsafe {
            let to = ptr::from_mut(scratch)
                .cast::<u8>()
                .add(offset_of!(Messages, words));
            UserMemory::Current.copy(to.add(offset as usize), size, from);
        }
        filled += size;
    }
    scratch.messages.start(filled as u32);
}

/// `skb_copy_datagram_iovec`, which `unix_stream_read_actor` reaches for each write that is read.
#[raw_tracepoint]
fn on_socket_read(ctx: RawTracePointContext) -> u32 {
    let skb: u64 = ctx.arg(0);
    let sender: u64 = read(at!(skb, socket.skb_sk));
    if CLIENT_SOCKETS.get_ptr(sender).is_some()
        && let Some(Scratch { messages, .. }) = scratch(READING)
    {
        let whole: u32 = read(at!(skb, socket.skb_length));
        let paged: u32 = read(at!(skb, socket.skb_paged_length));
        let size = at_most::<LIMIT>(whole.wrapping_sub(paged).into()) as u32;
        let from: u64 = read(at!(skb, socket.skb_data));
        // SAFETY: the helper checks the address, and `words` has room for `size` bytes.
        unsafe { bpf_probe_read_kernel(messages.words.as_mut_ptr().cast(), size, from as _) };
        messages.start(size);
        scan(READING, sender);
    }
    0
}

#[inline(always)]
fn scan(direction: u32, socket: u64) {
    for _ in 0..MAX_MESSAGES {
        if scan_message(direction, socket) == 0 {
            break;
        }
    }
}

/// Returns 0 after the last. Exported, so that the verifier checks it once and not for each message.
#[inline(never)]
#[unsafe(no_mangle)]
fn scan_message(direction: u32, socket: u64) -> u32 {
    let commit = match scratch(direction).map(|scratch| scratch.messages.step()) {
        Some(Step::Commit(commit)) => commit,
        Some(Step::Other) => return 1,
        Some(Step::End) | None => return 0,
    };
    let task = Task::current();
    let pid = task.pid();
    let (output, kind) = if direction == SENDING {
        if CLIENT_SOCKETS.get_ptr(socket).is_none() {
            let _ = CLIENT_SOCKETS.insert(socket, 0, 0);
        }
        (Output::open(Program::SocketSend), kind::COMMIT_SENT)
    } else if direction == SENT {
        (Output::open(Program::SocketSent), kind::COMMIT_SENT)
    } else {
        if !is_server(pid) {
            let _ = SERVERS.insert(pid, 0, 0);
        }
        (Output::open(Program::SocketRead), kind::COMMIT_READ)
    };
    if let Some(mut output) = output {
        let record = CommitRecord {
            header: output.header(kind, u8::from(is_target(pid)) * flag::TARGET, task.tid()),
            socket,
            commit,
            pid,
            padding: 0,
        };
        output.send(Class::Jobs, &record);
    }
    1
}
