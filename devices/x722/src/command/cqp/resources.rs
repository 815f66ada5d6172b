//! How many objects the RDMA engine has, and where the driver is to put them.

use firmware_model::memory::GuestMemory;

use crate::defs::*;
use crate::hmc::{BASE_UNIT, PAGE_LIST_ENTRIES, PageLists, SEGMENT_SIZE};
use crate::interrupts::VECTORS;

pub const QPS: u32 = 16_384;
pub const CQS: u32 = 2 * QPS;
pub const STAGS: u32 = 1 << 16;
const SEGMENTS: u32 = 64;

/// Each word of a buffer, as its two halves.
type Words = [[u32; 2]; 16];

fn write(memory: &GuestMemory, input: BufferCommand, words: &[[u32; 2]]) -> Outcome {
    let bytes: Vec<_> = words
        .as_flattened()
        .iter()
        .flat_map(|it| it.to_le_bytes())
        .collect();
    require(memory.write(input.address(), &bytes).is_ok())?;
    done()
}

/// Each count comes with the logarithm of a size. The driver backs them all, so they have one byte.
pub fn query(memory: &GuestMemory, input: BufferCommand) -> Outcome {
    const BLOCK_SIZE: u32 = 1024;
    let (hash_multiplier, timer_bucket) = (1, 1);
    let mut words = Words::default();
    words[0] = [0, SEGMENTS];
    words[1] = [QPS, 0];
    words[2] = [CQS, 0];
    // Hash entries, neighbours and STags.
    words[4] = [QPS, 0];
    words[5] = [4096, 0];
    words[6] = [STAGS, 0];
    // Sends and reads in flight, each with its free list, and timers.
    words[7..11].copy_from_slice(&[
        [2048 * QPS, 0],
        [2 * QPS, BLOCK_SIZE],
        [128 * QPS, 0],
        [QPS, BLOCK_SIZE],
    ]);
    words[11] = [QPS, 0];
    words[14] = [PAGE_LIST_ENTRIES as u32, 0];
    words[15] = [hash_multiplier << 16 | VECTORS as u32, timer_bucket];
    write(memory, input, &words)
}

/// Gives a base to each count that the driver has chosen. Page lists start a segment of their own.
pub fn commit(memory: &GuestMemory, input: BufferCommand, lists: &mut PageLists) -> Outcome {
    const PORT_BITMAP: usize = 5;
    const FREE_LISTS: [usize; 2] = [8, 10];
    const PAGE_LISTS: usize = 14;
    let mut bytes = [[0; 4]; 32];
    require(
        memory
            .read(input.address(), bytes.as_flattened_mut())
            .is_ok(),
    )?;
    let mut words: Words = std::array::from_fn(|index| [u32::from_le_bytes(bytes[2 * index]), 0]);
    let mut end = 0;
    for (index, [count, base]) in words[..PAGE_LISTS].iter_mut().enumerate() {
        *base = (end / BASE_UNIT) as u32;
        let size = match index {
            PORT_BITMAP => 8192,
            _ if FREE_LISTS.contains(&index) => 4 * u64::from(*count),
            _ => u64::from(*count),
        };
        end += size.next_multiple_of(BASE_UNIT);
    }
    lists.base = end.next_multiple_of(SEGMENT_SIZE);
    words[PAGE_LISTS][1] = (lists.base / BASE_UNIT) as u32;
    write(memory, input, &words)
}

/// The one feature is the firmware's version, 0.2.
pub fn features(memory: &GuestMemory, input: BufferCommand) -> Outcome {
    write(memory, input, &[[2, 1]])
}

pub fn update_segments(
    memory: &GuestMemory,
    input: UpdateSegments,
    lists: &mut PageLists,
) -> Outcome {
    const FUNCTION_BITS: u64 = 0x3f;
    let mut listed = vec![SegmentEntry::default().0; input.entry_count().into()];
    require(
        memory
            .read(input.list() & !FUNCTION_BITS, listed.as_flattened_mut())
            .is_ok(),
    )?;
    let optional = [input.second(), input.third()]
        .into_iter()
        .filter(SegmentEntry::is_valid);
    let entries = [input.first()]
        .into_iter()
        .chain(optional)
        .chain(listed.into_iter().map(SegmentEntry));
    entries.for_each(|entry| lists.segments.set(entry));
    done()
}
