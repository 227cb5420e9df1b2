// SPDX-License-Identifier: MIT OR GPL-2.0
/* The rings. What the driver emits up to each of its fences is one piece of work for an engine. */
#include "mock.h"

#define RING_DWORDS	    1024
#define KERNEL_JOB_US	    20
#define COPIED_BYTES_PER_US 8000
#define FAULTING_JOB_US	    1000

static uint unscripted_us = 1000;
module_param(unscripted_us, uint, 0644);
MODULE_PARM_DESC(unscripted_us, "Length of a user job that has no script, such as Mesa's");

static bool hang_needs_reset;
module_param(hang_needs_reset, bool, 0644);
MODULE_PARM_DESC(hang_needs_reset, "Let soft recovery fail, so that the driver resets the GPU");

struct ring_work {
	struct mock_work base;
	u64 *user_fence, user_sequence;
	u32 sequence;
	bool faults;
	u32 vmid, pasid;
};

struct mock_ring {
	struct mock_engine engine;
	struct amdgpu_ring *ring;
	struct ring_work draft;
	struct list_head emitted; /* the engine sees these once the write pointer moves */
	struct amdgpu_ring_funcs funcs;
};

static struct mock_ring *mock_of(struct amdgpu_ring *ring)
{
	return container_of((struct amdgpu_ring_funcs *)ring->funcs, struct mock_ring, funcs);
}

static void emit_ib(struct amdgpu_ring *ring, struct amdgpu_job *job, struct amdgpu_ib *ib,
		    u32 flags)
{
	struct ring_work *work = &mock_of(ring)->draft;
	struct mock_record *record = &work->base.record;

	if (!job || !job->base.s_fence)
		return; /* it bypassed the scheduler */
	record->context = job->base.s_fence->finished.context;
	record->seqno = job->base.s_fence->finished.seqno;
	record->from_user = job->vm;
	work->vmid = job->vmid;
	work->pasid = job->pasid;

	if (record->from_user) {
		work->base.duration_us = unscripted_us;
	} else {
		record->copied_bytes += mock_dma_copied_bytes(ib);
		work->base.duration_us = KERNEL_JOB_US + record->copied_bytes / COPIED_BYTES_PER_US;
	}
}

static void follow_script(struct ring_work *work)
{
	struct mock_script *script = (struct mock_script *)work->user_fence;

	if (!script || !IS_ALIGNED((unsigned long)script, sizeof(*script)) ||
	    script->magic != MOCK_SCRIPT_MAGIC)
		return;
	work->base.script = script;
	work->faults = script->duration_us == MOCK_FAULT;
	work->base.duration_us = work->faults ? FAULTING_JOB_US : script->duration_us;
}

static void emit_fence(struct amdgpu_ring *ring, u64 address, u64 sequence, unsigned int flags)
{
	struct mock_ring *mock = mock_of(ring);
	struct ring_work *work;

	if (!(flags & AMDGPU_FENCE_FLAG_INT)) {
		mock->draft.user_fence = mock_gart_to_cpu(ring->adev, address);
		mock->draft.user_sequence = sequence;
		follow_script(&mock->draft);
		return;
	}
	work = kmalloc(sizeof(*work), GFP_KERNEL | __GFP_NOFAIL);
	*work = mock->draft;
	work->sequence = sequence;
	list_add_tail(&work->base.link, &mock->emitted);
	mock->draft = (struct ring_work){};
}

static void set_wptr(struct amdgpu_ring *ring)
{
	struct mock_ring *mock = mock_of(ring);
	struct mock_work *work, *next;

	list_for_each_entry_safe(work, next, &mock->emitted, link) {
		list_del(&work->link);
		mock_engine_push(&mock->engine, work);
	}
}

static void finish(struct mock_engine *engine, struct mock_work *base)
{
	struct amdgpu_ring *ring = container_of(engine, struct mock_ring, engine)->ring;
	struct ring_work *work = container_of(base, struct ring_work, base);

	if (work->faults)
		mock_interrupt_fault(ring->adev, work->vmid, work->pasid, MOCK_FAULT_ADDRESS);
	if (work->user_fence)
		WRITE_ONCE(*work->user_fence, work->user_sequence);
	/* Before a reset, the driver moves the fence past all work by itself. */
	if ((s32)(work->sequence - READ_ONCE(*ring->fence_drv.cpu_addr)) > 0) {
		WRITE_ONCE(*ring->fence_drv.cpu_addr, work->sequence);
		mock_interrupt_fence(ring);
	}
	kfree(work);
}

static void soft_recovery(struct amdgpu_ring *ring, unsigned int vmid)
{
	if (!hang_needs_reset)
		mock_engine_abort(&mock_of(ring)->engine);
}

void mock_rings_reset(struct amdgpu_device *adev)
{
	int i;

	for (i = 0; i < adev->num_rings; i++)
		mock_engine_reset(&mock_of(adev->rings[i])->engine);
}

static const struct amdgpu_ring_funcs ring_funcs = {
	.emit_frame_size = 1,
	.emit_ib_size = 1,
	.emit_ib = emit_ib,
	.emit_fence = emit_fence,
	.set_wptr = set_wptr,
	.soft_recovery = soft_recovery,
	.get_rptr = NOTHING,
	.get_wptr = NOTHING,
	.emit_pipeline_sync = NOTHING,
	.emit_vm_flush = NOTHING,
	.emit_hdp_flush = NOTHING,
	.test_ring = NOTHING,
	.insert_nop = NOTHING,
	.pad_ib = NOTHING,
};

static int add_ring(struct amdgpu_device *adev, struct amdgpu_ring *ring,
		    enum amdgpu_ring_type type, const char *name)
{
	struct mock_ring *mock = devm_kzalloc(adev->dev, sizeof(*mock), GFP_KERNEL);

	if (!mock)
		return -ENOMEM;
	mock_engine_init(&mock->engine, dev_name(adev->dev), name, finish);
	INIT_LIST_HEAD(&mock->emitted);
	mock->ring = ring;
	mock->funcs = ring_funcs;
	mock->funcs.type = type;

	ring->funcs = &mock->funcs;
	strscpy(ring->name, name, sizeof(ring->name));
	return driver.amdgpu_ring_init(adev, ring, RING_DWORDS, NULL, 0, AMDGPU_RING_PRIO_DEFAULT,
				       NULL);
}

int mock_rings_init(struct amdgpu_device *adev)
{
	int error;

	adev->gfx.num_gfx_rings = 1;
	adev->gfx.num_compute_rings = 1;
	adev->sdma.num_instances = 1;
#if SINCE_7
	adev->gfx.gfx_supported_reset = AMDGPU_RESET_TYPE_SOFT_RECOVERY;
	adev->gfx.compute_supported_reset = AMDGPU_RESET_TYPE_SOFT_RECOVERY;
	adev->sdma.supported_reset = AMDGPU_RESET_TYPE_SOFT_RECOVERY;
#endif
	error = add_ring(adev, &adev->gfx.gfx_ring[0], AMDGPU_RING_TYPE_GFX, "gfx");
	if (error)
		return error;
	error = add_ring(adev, &adev->gfx.compute_ring[0], AMDGPU_RING_TYPE_COMPUTE, "comp_1.0.0");
	if (error)
		return error;
	return add_ring(adev, &adev->sdma.instance[0].ring, AMDGPU_RING_TYPE_SDMA, "sdma0");
}
