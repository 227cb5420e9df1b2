/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/*
 * Scripted GPU work for tests, through the real ioctls of a driver on mock hardware.
 * Times are CLOCK_BOOTTIME nanoseconds. Any failure prints its cause and exits with status 1.
 * A handle may be shared by threads.
 */
#ifndef GPU_H
#define GPU_H

#include <stdint.h>
#include <stdio.h>

struct gpu;
struct gpu_job;

/* Durations with a special meaning. A backend that cannot play one refuses it. */
#define GPU_HANG	  UINT32_MAX	   /* never finishes, so the driver's timeout runs */
#define GPU_FAULT	  (UINT32_MAX - 1) /* raises a page fault at GPU_FAULT_ADDRESS */
#define GPU_FAULT_ADDRESS 0xdead000ULL

enum gpu_wait_path {
	GPU_WAIT_DRIVER, /* the driver's own ioctl */
	GPU_WAIT_SYNCOBJ,
	GPU_WAIT_TIMELINE,
	GPU_WAIT_SYNC_FILE, /* poll */
	GPU_WAIT_DMA_BUF,   /* poll */
	GPU_WAIT_PATHS
};

/* As the wait record spells them: driver, syncobj, timeline, sync-file, dma-buf. */
extern const char *const gpu_wait_path_names[GPU_WAIT_PATHS];

/* Opens a DRM node; its driver's name chooses the backend. */
struct gpu *gpu_open(const char *node);

/* Queues a job that holds an engine for duration_us, once `after` (or NULL) has finished. */
struct gpu_job *gpu_submit(struct gpu *gpu, unsigned engine, uint32_t duration_us,
			   struct gpu_job *after);

/* The kind of fence through which a job depends on `after`. */
enum gpu_container {
	GPU_CONTAINER_NONE,
	GPU_CONTAINER_TIMELINE,
	GPU_CONTAINER_MERGED, /* with the job that `after` itself depends on */
};

/* For the jobs that are submitted from now on. */
void gpu_depend_through(struct gpu *gpu, enum gpu_container container);

/* Blocks in the kernel until the job has finished. */
void gpu_wait(struct gpu_job *job, enum gpu_wait_path path);

/* A buffer in video memory that lives as long as the handle. Too many cause evictions. */
uint32_t gpu_create_vram_buffer(struct gpu *gpu, uint64_t bytes);

/* Jobs submitted from now on need this buffer (0: none), so the driver moves it back if evicted. */
void gpu_use_buffer(struct gpu *gpu, uint32_t buffer);

/*
 * Sleeps until every job has finished, without waiting on any fence, appends the records to
 * the named files (NULL: none, "-": standard output), and frees the handle and its jobs.
 * An empty file gets the header first, so processes can share one.
 *
 * jobs:  pid tid engine context seqno submitted_ns start_ns end_ns
 * waits: tid path context seqno begin_ns end_ns
 */
void gpu_close(struct gpu *gpu, const char *jobs_tsv, const char *waits_tsv);

/* Opens a record for appending, locked until closed. Writes the header if the file is empty. */
FILE *gpu_open_record(const char *path, const char *header);
void gpu_close_record(FILE *file, const char *path);

uint64_t gpu_now_ns(void);
void gpu_sleep_until(uint64_t time_ns);

#endif
