/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/* The backend for tests/mocks/amdgpu. A job's script lies at its user fence. */
#include <amdgpu_drm.h>
#include <err.h>
#include <errno.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "scripted.h"

#define PAGE_BYTES 4096
#define ENGINES	   3
/* The kernel lets a context have 32 unfinished jobs on an engine, so a reused slot is free. */
#define SLOTS	   (PAGE_BYTES / sizeof(struct mock_script))
#define IB_ADDRESS 0x10000000
#define IB_BYTES   32

/* In gpu_job.backend_data. */
enum { SEQUENCE, SLOT };

static const char *const engine_names[ENGINES] = { "gfx", "comp_1.0.0", "sdma0" };
static const uint32_t ip_types[ENGINES] = { AMDGPU_HW_IP_GFX, AMDGPU_HW_IP_COMPUTE,
					    AMDGPU_HW_IP_DMA };

struct engine {
	uint32_t script_buffer;
	struct mock_script *scripts;
	struct gpu_job *slot_owners[SLOTS];
	uint64_t submitted;
};

struct amdgpu {
	uint32_t context, ib_buffer;
	struct engine engines[ENGINES];
};

struct chunks {
	struct drm_amdgpu_cs_chunk items[4];
	uint64_t addresses[4];
	uint32_t count;
};

static uint32_t create_in(struct gpu *gpu, uint32_t domain, uint64_t bytes)
{
	union drm_amdgpu_gem_create create = {
		.in = { .bo_size = bytes, .alignment = PAGE_BYTES, .domains = domain },
	};

	gpu_ioctl(gpu->fd, DRM_IOCTL_AMDGPU_GEM_CREATE, &create);
	return create.out.handle;
}

static uint32_t create_page(struct gpu *gpu)
{
	return create_in(gpu, AMDGPU_GEM_DOMAIN_GTT, PAGE_BYTES);
}

static uint32_t create_vram_buffer(struct gpu *gpu, uint64_t bytes)
{
	return create_in(gpu, AMDGPU_GEM_DOMAIN_VRAM, bytes);
}

static void *map_page(struct gpu *gpu, uint32_t buffer)
{
	union drm_amdgpu_gem_mmap request = { .in.handle = buffer };
	void *page;

	gpu_ioctl(gpu->fd, DRM_IOCTL_AMDGPU_GEM_MMAP, &request);
	page = mmap(NULL, PAGE_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, gpu->fd,
		    request.out.addr_ptr);
	if (page == MAP_FAILED)
		err(1, "mmap");
	return page;
}

static void open_device(struct gpu *gpu)
{
	struct amdgpu *amdgpu = gpu->backend_data = gpu_allocate(sizeof(*amdgpu));
	union drm_amdgpu_ctx context = { .in.op = AMDGPU_CTX_OP_ALLOC_CTX };
	struct drm_amdgpu_gem_va mapping = {
		.handle = create_page(gpu),
		.operation = AMDGPU_VA_OP_MAP,
		.flags = AMDGPU_VM_PAGE_READABLE | AMDGPU_VM_PAGE_EXECUTABLE,
		.va_address = IB_ADDRESS,
		.map_size = PAGE_BYTES,
	};

	gpu_ioctl(gpu->fd, DRM_IOCTL_AMDGPU_CTX, &context);
	gpu_ioctl(gpu->fd, DRM_IOCTL_AMDGPU_GEM_VA, &mapping);
	amdgpu->context = context.out.alloc.ctx_id;
	amdgpu->ib_buffer = mapping.handle;
	for (struct engine *engine = amdgpu->engines; engine < amdgpu->engines + ENGINES;
	     engine++) {
		engine->script_buffer = create_page(gpu);
		engine->scripts = map_page(gpu, engine->script_buffer);
	}
}

static void close_device(struct gpu *gpu)
{
	struct amdgpu *amdgpu = gpu->backend_data;

	for (int i = 0; i < ENGINES; i++)
		munmap(amdgpu->engines[i].scripts, PAGE_BYTES);
}

static bool collect(struct gpu_job *job)
{
	struct amdgpu *amdgpu = job->gpu->backend_data;
	struct mock_script *scripts = amdgpu->engines[job->engine].scripts;

	return job->end_ns || read_outcome(&scripts[job->backend_data[SLOT]], job);
}

static uint32_t take_slot(struct engine *engine, struct gpu_job *job)
{
	uint32_t slot = engine->submitted++ % SLOTS;

	if (engine->slot_owners[slot] && !collect(engine->slot_owners[slot]))
		errx(1, "the mock never ran an earlier job");
	engine->slot_owners[slot] = job;
	job->backend_data[SLOT] = slot;
	write_script(&engine->scripts[slot], job);
	return slot;
}

static struct drm_amdgpu_fence fence_of(const struct gpu_job *job)
{
	const struct amdgpu *amdgpu = job->gpu->backend_data;

	return (struct drm_amdgpu_fence){
		.ctx_id = amdgpu->context,
		.ip_type = ip_types[job->engine],
		.seq_no = job->backend_data[SEQUENCE],
	};
}

static void add_chunk(struct chunks *chunks, uint32_t id, const void *data, size_t bytes)
{
	struct drm_amdgpu_cs_chunk *chunk = &chunks->items[chunks->count];

	chunk->chunk_id = id;
	chunk->length_dw = bytes / 4;
	chunk->chunk_data = (uintptr_t)data;
	chunks->addresses[chunks->count++] = (uintptr_t)chunk;
}

static void submit(struct gpu_job *job)
{
	struct gpu *gpu = job->gpu;
	struct amdgpu *amdgpu = gpu->backend_data;
	struct engine *engine = &amdgpu->engines[job->engine];
	struct drm_amdgpu_bo_list_entry buffers[] = { { .bo_handle = amdgpu->ib_buffer },
						      { .bo_handle = gpu->used_buffer } };
	struct drm_amdgpu_bo_list_in buffer_list = {
		.bo_number = gpu->used_buffer ? 2 : 1,
		.bo_info_size = sizeof(buffers[0]),
		.bo_info_ptr = (uintptr_t)buffers,
	};
	struct drm_amdgpu_cs_chunk_ib ib = {
		.va_start = IB_ADDRESS,
		.ib_bytes = IB_BYTES,
		.ip_type = ip_types[job->engine],
	};
	struct drm_amdgpu_cs_chunk_fence user_fence = {
		.handle = engine->script_buffer,
		.offset = take_slot(engine, job) * sizeof(struct mock_script),
	};
	struct drm_amdgpu_cs_chunk_dep dependency = { .ctx_id = amdgpu->context };
	struct chunks chunks = { 0 };
	union drm_amdgpu_cs request = {
		.in = { .ctx_id = amdgpu->context, .chunks = (uintptr_t)chunks.addresses },
	};

	add_chunk(&chunks, AMDGPU_CHUNK_ID_BO_HANDLES, &buffer_list, sizeof(buffer_list));
	add_chunk(&chunks, AMDGPU_CHUNK_ID_IB, &ib, sizeof(ib));
	add_chunk(&chunks, AMDGPU_CHUNK_ID_FENCE, &user_fence, sizeof(user_fence));
	if (job->after_syncobj) {
		add_chunk(&chunks, AMDGPU_CHUNK_ID_SYNCOBJ_IN, &job->after_syncobj,
			  sizeof(job->after_syncobj));
	} else if (job->after) {
		dependency.ip_type = ip_types[job->after->engine];
		dependency.handle = job->after->backend_data[SEQUENCE];
		add_chunk(&chunks, AMDGPU_CHUNK_ID_DEPENDENCIES, &dependency, sizeof(dependency));
	}
	request.in.num_chunks = chunks.count;

	job->submitted_ns = gpu_now_ns();
	gpu_ioctl(gpu->fd, DRM_IOCTL_AMDGPU_CS, &request);
	job->backend_data[SEQUENCE] = request.out.handle;
}

static void wait_cs(struct gpu_job *job)
{
	struct drm_amdgpu_fence fence = fence_of(job);
	union drm_amdgpu_wait_cs request = {
		.in = { .handle = fence.seq_no,
			.timeout = UINT64_MAX,
			.ip_type = fence.ip_type,
			.ctx_id = fence.ctx_id },
	};

	/* The wait for a hung job ends with that job's error. */
	while (ioctl(job->gpu->fd, DRM_IOCTL_AMDGPU_WAIT_CS, &request) < 0) {
		if (errno == EINTR)
			continue;
		if (job->duration_us != GPU_HANG)
			err(1, "DRM_IOCTL_AMDGPU_WAIT_CS");
		break;
	}
}

static int export_sync_file(struct gpu_job *job)
{
	union drm_amdgpu_fence_to_handle request = {
		.in = { .fence = fence_of(job), .what = AMDGPU_FENCE_TO_HANDLE_GET_SYNC_FILE_FD },
	};

	gpu_ioctl(job->gpu->fd, DRM_IOCTL_AMDGPU_FENCE_TO_HANDLE, &request);
	return request.out.handle;
}

static const struct gpu_backend amdgpu_backend = {
	.driver = "amdgpu",
	.engines = engine_names,
	.engine_count = ENGINES,
	.open = open_device,
	.close = close_device,
	.submit = submit,
	.collect = collect,
	.wait = wait_cs,
	.export_sync_file = export_sync_file,
	.create_buffer = create_page,
	.create_vram_buffer = create_vram_buffer,
};
GPU_BACKEND(amdgpu_backend);
