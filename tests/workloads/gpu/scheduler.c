/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/* The backend for tests/mocks/scheduler. */
#include <drm.h>
#include <err.h>
#include <stdlib.h>
#include <unistd.h>

#include "../../mocks/scheduler/uapi.h"
#include "scripted.h"

/* In gpu_job.backend_data. A syncobj keeps the fence, as descriptors would run out. */
enum { SYNCOBJ, SCRIPT };

static const char *const engine_names[] = MOCK_SCHEDULER_RINGS;

static struct mock_script *script_of(const struct gpu_job *job)
{
	return (struct mock_script *)(uintptr_t)job->backend_data[SCRIPT];
}

static int export_syncobj(struct gpu *gpu, uint32_t syncobj)
{
	struct drm_syncobj_handle request = {
		.handle = syncobj,
		.flags = DRM_SYNCOBJ_HANDLE_TO_FD_FLAGS_EXPORT_SYNC_FILE,
	};

	gpu_ioctl(gpu->fd, DRM_IOCTL_SYNCOBJ_HANDLE_TO_FD, &request);
	return request.fd;
}

static int export_sync_file(struct gpu_job *job)
{
	return export_syncobj(job->gpu, job->backend_data[SYNCOBJ]);
}

static void submit(struct gpu_job *job)
{
	struct mock_script *script = aligned_alloc(sizeof(*script), sizeof(*script));
	struct drm_mock_submit request = {
		.script = (uintptr_t)script,
		.ring = job->engine,
		.after = -1,
	};

	if (!script)
		err(1, "aligned_alloc");
	if (job->after_syncobj)
		request.after = export_syncobj(job->gpu, job->after_syncobj);
	else if (job->after)
		request.after = export_sync_file(job->after);
	write_script(script, job);
	job->submitted_ns = gpu_now_ns();
	gpu_ioctl(job->gpu->fd, DRM_IOCTL_MOCK_SUBMIT, &request);

	job->backend_data[SCRIPT] = request.script;
	job->backend_data[SYNCOBJ] = gpu_sync_file_to_syncobj(job->gpu->fd, request.finished);
	close(request.finished);
	if (job->after)
		close(request.after);
}

static bool collect(struct gpu_job *job)
{
	return read_outcome(script_of(job), job);
}

static void wait_in_driver(struct gpu_job *job)
{
	struct drm_mock_wait request = { .sync_file = export_sync_file(job) };

	gpu_ioctl(job->gpu->fd, DRM_IOCTL_MOCK_WAIT, &request);
	close(request.sync_file);
}

static void free_scripts(struct gpu *gpu)
{
	for (struct gpu_job *job = gpu->jobs; job; job = job->next)
		free(script_of(job));
}

static const struct gpu_backend scheduler_backend = {
	.driver = MOCK_SCHEDULER_NAME,
	.engines = engine_names,
	.engine_count = MOCK_SCHEDULER_RING_COUNT,
	.close = free_scripts,
	.submit = submit,
	.collect = collect,
	.wait = wait_in_driver,
	.export_sync_file = export_sync_file,
};
GPU_BACKEND(scheduler_backend);
