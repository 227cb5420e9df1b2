// SPDX-License-Identifier: MIT OR Apache-2.0
/* The i915 backend. Each job has a batch buffer and a syncobj of its own. */
#include <err.h>
#include <i915_drm.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "../../mocks/i915/script.h"
#include "backend.h"

#define BUFFER_SIZE 4096

_Static_assert(GPU_HANG == MOCK_SCRIPT_HANG, "a hang's duration is passed on as it is");

static const char *const engine_names[] = { "rcs0", "bcs0", "vcs0", "vecs0" };
static const uint64_t engine_flags[] = { I915_EXEC_RENDER, I915_EXEC_BLT,
					 I915_EXEC_BSD | I915_EXEC_BSD_RING1, I915_EXEC_VEBOX };

struct __attribute__((may_alias)) job_handles {
	struct mock_script *script;
	uint32_t batch, syncobj;
};

_Static_assert(sizeof(struct job_handles) <= sizeof(((struct gpu_job *)0)->backend_data),
	       "the handles live in the job");

static struct job_handles *handles(struct gpu_job *job)
{
	return (struct job_handles *)job->backend_data;
}

static void create_context(struct gpu *gpu)
{
	struct drm_i915_gem_context_create_ext create = { 0 };
	uint32_t *context = malloc(sizeof(*context));

	if (!context)
		err(1, "malloc");
	gpu_ioctl(gpu->fd, DRM_IOCTL_I915_GEM_CONTEXT_CREATE_EXT, &create);
	*context = create.ctx_id;
	gpu->backend_data = context;
}

static uint32_t create_buffer(struct gpu *gpu)
{
	struct drm_i915_gem_create create = { .size = BUFFER_SIZE };

	gpu_ioctl(gpu->fd, DRM_IOCTL_I915_GEM_CREATE, &create);
	return create.handle;
}

static void *map_buffer(struct gpu *gpu, uint32_t handle)
{
	struct drm_i915_gem_mmap_offset map = { .handle = handle, .flags = I915_MMAP_OFFSET_WB };
	void *memory;

	gpu_ioctl(gpu->fd, DRM_IOCTL_I915_GEM_MMAP_OFFSET, &map);
	memory = mmap(NULL, BUFFER_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, gpu->fd, map.offset);
	if (memory == MAP_FAILED)
		err(1, "cannot map a batch buffer");
	return memory;
}

static void prepare(struct gpu_job *job)
{
	struct job_handles *own = handles(job);
	struct drm_syncobj_create syncobj = { 0 };

	if (job->duration_us == GPU_FAULT)
		errx(1, "the i915 mock raises no page faults");

	gpu_ioctl(job->gpu->fd, DRM_IOCTL_SYNCOBJ_CREATE, &syncobj);
	own->syncobj = syncobj.handle;
	own->batch = create_buffer(job->gpu);
	own->script = map_buffer(job->gpu, own->batch);
	own->script->magic = MOCK_SCRIPT_MAGIC;
	own->script->duration_us = job->duration_us;
}

static void submit(struct gpu_job *job)
{
	prepare(job);

	struct drm_i915_gem_exec_object2 batch = { .handle = handles(job)->batch };
	struct drm_i915_gem_exec_fence fences[] = {
		{ handles(job)->syncobj, I915_EXEC_FENCE_SIGNAL },
		{ job->after ? handles(job->after)->syncobj : 0, I915_EXEC_FENCE_WAIT },
	};
	struct drm_i915_gem_execbuffer2 exec = {
		.buffers_ptr = (uintptr_t)&batch,
		.buffer_count = 1,
		.cliprects_ptr = (uintptr_t)fences,
		.num_cliprects = job->after ? 2 : 1,
		.flags = engine_flags[job->engine] | I915_EXEC_FENCE_ARRAY,
		.rsvd1 = *(uint32_t *)job->gpu->backend_data,
	};

	if (job->after_syncobj)
		fences[1].handle = job->after_syncobj;
	job->submitted_ns = gpu_now_ns();
	gpu_ioctl(job->gpu->fd, DRM_IOCTL_I915_GEM_EXECBUFFER2, &exec);
}

static bool collect(struct gpu_job *job)
{
	struct mock_script *script = handles(job)->script;

	if (!script)
		return true;
	if (!__atomic_load_n(&script->end_ns, __ATOMIC_ACQUIRE))
		return false;

	job->context = script->context;
	job->seqno = script->seqno;
	job->start_ns = script->start_ns;
	job->end_ns = script->end_ns;
	munmap(script, BUFFER_SIZE);
	handles(job)->script = NULL;
	return true;
}

static void gem_wait(struct gpu_job *job)
{
	struct drm_i915_gem_wait wait = { .bo_handle = handles(job)->batch, .timeout_ns = -1 };

	gpu_ioctl(job->gpu->fd, DRM_IOCTL_I915_GEM_WAIT, &wait);
}

static int export_sync_file(struct gpu_job *job)
{
	struct drm_syncobj_handle export = {
		.handle = handles(job)->syncobj,
		.flags = DRM_SYNCOBJ_HANDLE_TO_FD_FLAGS_EXPORT_SYNC_FILE,
	};

	gpu_ioctl(job->gpu->fd, DRM_IOCTL_SYNCOBJ_HANDLE_TO_FD, &export);
	return export.fd;
}

static const struct gpu_backend i915 = {
	.driver = "i915",
	.engines = engine_names,
	.engine_count = sizeof(engine_names) / sizeof(*engine_names),
	.open = create_context,
	.submit = submit,
	.collect = collect,
	.wait = gem_wait,
	.export_sync_file = export_sync_file,
	.create_buffer = create_buffer,
};
GPU_BACKEND(i915);
