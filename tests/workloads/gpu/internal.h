/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/* What the library's own files share. */
#ifndef GPU_INTERNAL_H
#define GPU_INTERNAL_H

#include "backend.h"

struct gpu_wait {
	struct gpu_wait *next;
	const struct gpu_job *job;
	enum gpu_wait_path path;
	pid_t tid;
	uint64_t begin_ns, end_ns;
};

/* Zeroed memory, or the end of the process. */
void *gpu_allocate(size_t bytes);

/* A new syncobj that holds the sync file's fence. */
uint32_t gpu_sync_file_to_syncobj(int fd, int sync_file);

/* A new syncobj that holds the job's fence in the container that its handle asks for, or 0. */
uint32_t gpu_contain(struct gpu_job *job);

void gpu_write_jobs(const struct gpu *gpu, const char *path);
void gpu_write_waits(const struct gpu *gpu, const char *path);

#endif
