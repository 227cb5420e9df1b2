/* SPDX-License-Identifier: MIT OR GPL-2.0 */
/* Memory that a workload shares with a mock: what a job should do, and what it did. */
#ifndef MOCK_SCRIPT_H
#define MOCK_SCRIPT_H

#include <linux/types.h>

#define MOCK_SCRIPT_MAGIC 0x4d4f434bu

/* Durations with a special meaning. */
#define MOCK_HANG	   0xffffffffu
#define MOCK_FAULT	   0xfffffffeu
#define MOCK_FAULT_ADDRESS 0xdead000ull

/* Aligned so that it never straddles a page. */
struct mock_script {
	__u64 user_fence; /* amdgpu's, whose address is how that mock finds the script */
	__u32 magic;
	__u32 duration_us;

	/* Written by the mock when the job ends, end_ns last. CLOCK_BOOTTIME. */
	__u64 context, seqno;
	__u64 start_ns, end_ns;
} __attribute__((aligned(64)));

#endif
