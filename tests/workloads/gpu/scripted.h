/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/* For backends whose mock follows a struct mock_script. */
#ifndef GPU_SCRIPTED_H
#define GPU_SCRIPTED_H

#include "../../mocks/common/script.h"
#include "internal.h"

_Static_assert(GPU_HANG == MOCK_HANG && GPU_FAULT == MOCK_FAULT &&
		       GPU_FAULT_ADDRESS == MOCK_FAULT_ADDRESS,
	       "durations reach the mock unchanged");

static inline void write_script(struct mock_script *script, const struct gpu_job *job)
{
	*script =
		(struct mock_script){ .magic = MOCK_SCRIPT_MAGIC, .duration_us = job->duration_us };
}

static inline bool read_outcome(const struct mock_script *script, struct gpu_job *job)
{
	job->end_ns = __atomic_load_n(&script->end_ns, __ATOMIC_ACQUIRE);
	job->start_ns = script->start_ns;
	job->context = script->context;
	job->seqno = script->seqno;
	return job->end_ns != 0;
}

#endif
