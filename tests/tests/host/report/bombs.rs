//! Small files that would take gigabytes if they were believed.

use std::io::Write;
use std::process::Command;

use anyhow::Result;
use flate2::{Compression, Crc, write::ZlibEncoder};

use super::scene::Scene;

const MEMORY_CAP: usize = 256 << 20;
// Field numbers, as Perfetto's schema has them.
const PACKET: usize = 1;
const FTRACE_EVENTS: usize = 1;
const INTERNED_DATA: usize = 12;
const COMPRESSED_PACKETS: usize = 50;
const CHECKSUM: usize = 47003;

fn varint(number: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    prost::encode_length_delimiter(number, &mut bytes).unwrap();
    bytes
}

fn integer(number: usize, value: usize) -> Vec<u8> {
    [varint(number << 3), varint(value)].concat()
}

fn field(number: usize, parts: &[&[u8]]) -> Vec<u8> {
    let bytes = parts.concat();
    [varint(number << 3 | 2), varint(bytes.len()), bytes].concat()
}

fn chunk(packets: &[u8]) -> Vec<u8> {
    let mut encoder = ZlibEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(packets).unwrap();
    let compressed = encoder.finish().unwrap();
    let (packet, mut crc) = (field(COMPRESSED_PACKETS, &[&compressed]), Crc::new());
    crc.update(&packet);
    let key = varint(CHECKSUM << 3 | 5);
    field(PACKET, &[&packet, &key, &crc.sum().to_le_bytes()])
}

#[test]
fn a_bomb_is_refused_within_a_memory_cap() -> Result<()> {
    let interned = |parts: &[&[u8]]| field(PACKET, &[&field(INTERNED_DATA, parts)]);
    let string = |table, id, text: &[u8]| field(table, &[&integer(1, id), &field(2, &[text])]);
    let (path, build_id) = (string(17, 1, &[b'x'; 1 << 20]), string(16, 2, b"id"));
    let mapping = |id| field(19, &[&integer(1, id), &integer(2, 2), &integer(7, 1)]);
    let mappings: Vec<u8> = (0..50_000).flat_map(mapping).collect();
    let empty_events = field(FTRACE_EVENTS, &[&field(2, &[]).repeat(7 << 20)]);
    for (bomb, cause) in [
        (chunk(&vec![0; 64 << 20]), "a chunk unpacks to more than"),
        ([vec![0x0a], varint(1 << 34)].concat(), "a packet claims"),
        (
            chunk(&field(PACKET, &[&empty_events])),
            "more than 524288 fields",
        ),
        (
            chunk(&interned(&[&path, &build_id, &mappings])),
            "a segment interns more than",
        ),
    ] {
        let mut scene = Scene::new("game");
        scene.items.truncate(1);
        let trace = scene.file();
        (std::fs::File::options().append(true).open(&trace)?).write_all(&bomb)?;
        let ended = Command::new("prlimit")
            .arg(format!("--data={MEMORY_CAP}"))
            .arg(gputrace_tests::gputrace())
            .arg("report")
            .arg(trace.path())
            .output()?;
        let said = String::from_utf8_lossy(&ended.stderr);
        assert!(
            ended.status.code() == Some(1) && said.contains(cause),
            "{cause}: {said}"
        );
    }
    Ok(())
}
