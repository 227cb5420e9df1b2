/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/* What a driver's backend gives the library. Backends report failure with err(3). */
#ifndef GPU_BACKEND_H
#define GPU_BACKEND_H

#include <pthread.h>
#include <stdbool.h>
#include <sys/types.h>

#include "gpu.h"

struct gpu_job {
	/* Set by the library, before submit. */
	struct gpu *gpu;
	struct gpu_job *next; /* in order of submission */
	struct gpu_job *after;
	uint32_t after_syncobj; /* holds a container with the fence of `after`, or is 0 */
	unsigned engine;
	uint32_t duration_us;
	pid_t tid;
	/* Read just before submit. A backend that prepares at length reads it again. */
	uint64_t submitted_ns;

	uint64_t backend_data[2];

	/* Set by the backend, from the mock's own record. */
	uint64_t context, seqno; /* of the finished fence */
	uint64_t start_ns, end_ns;
};

struct gpu {
	int fd;
	const struct gpu_backend *backend;
	void *backend_data;   /* from malloc; the library frees it */
	uint32_t used_buffer; /* see gpu_use_buffer */

	/* The library's own. */
	enum gpu_container container;
	pthread_mutex_t lock;
	struct gpu_job *jobs, **jobs_end;
	struct gpu_wait *waits, **waits_end;
};

struct gpu_backend {
	const char *driver;	    /* as DRM_IOCTL_VERSION names it */
	const char *const *engines; /* the kernel's ring names */
	unsigned engine_count;

	void (*open)(struct gpu *gpu); /* may be NULL */
	/* Called with gpu->lock held. */
	void (*submit)(struct gpu_job *job);
	/* Fills in the mock's record, or says that there is none yet. Must not touch the fence. */
	bool (*collect)(struct gpu_job *job);

	/* The driver's own wait ioctl. This and those below may be NULL. */
	void (*wait)(struct gpu_job *job);
	/* A new sync file of the job's finished fence. The other wait paths are built on it. */
	int (*export_sync_file)(struct gpu_job *job);
	/* The GEM handle of a new buffer that can be exported as a dma-buf. */
	uint32_t (*create_buffer)(struct gpu *gpu);
	uint32_t (*create_vram_buffer)(struct gpu *gpu, uint64_t bytes);
	/* Frees what the backend holds: a mapping would keep the DRM file open. */
	void (*close)(struct gpu *gpu);
};

/* Link a backend's file in, and the library finds it. */
#define GPU_BACKEND(backend)                                                                       \
	static const struct gpu_backend *const registered_##backend                                \
		__attribute__((used, section("gpu_backends"))) = &backend

/* An ioctl that must succeed; retried when interrupted. */
#define gpu_ioctl(fd, request, argument) gpu_ioctl_named(fd, request, argument, #request)
void gpu_ioctl_named(int fd, unsigned long request, void *argument, const char *name);

#endif
