/* SPDX-License-Identifier: MIT OR GPL-2.0 */
/* The batch buffer that a workload hands to the mock, and in which it gets the truth back. */
#ifndef MOCK_I915_SCRIPT_H
#define MOCK_I915_SCRIPT_H

#include <linux/types.h>

/* MI_BATCH_BUFFER_END comes first, so that a script is also a valid, empty batch. */
#define MOCK_SCRIPT_MAGIC 0x4b434f4d05000000ULL
#define MOCK_SCRIPT_HANG  0xffffffffU

/* Starts on a page boundary. Times are CLOCK_BOOTTIME. */
struct mock_script {
	__u64 magic;
	__u32 duration_us;

	/* Written by the mock; end_ns last, when the seqno is written or the engine is reset. */
	__u32 seqno;
	__u64 context;
	__u64 start_ns;
	__u64 end_ns;
};

#endif
